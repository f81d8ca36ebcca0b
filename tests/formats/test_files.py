import h5py
import nibabel
import numpy as np
import pytest

import photopeak
from photopeak import Events, Image, InputError, Lines
from photopeak.data.image import Grid

ENDS = ["x1_mm", "y1_mm", "z1_mm", "x2_mm", "y2_mm", "z2_mm"]
TABLES = [".h5", ".npz", ".csv", ".parquet", ".npy"]


@pytest.fixture(scope="module")
def few(beam_events):
    return beam_events.select(np.arange(len(beam_events)) < 40)


@pytest.mark.parametrize("suffix", TABLES)
def test_events_and_lines_survive_every_format(tmp_path, few, suffix):
    lines = Lines(
        {"endpoints": np.random.default_rng(0).normal(0, 30, (25, 6)).astype("f4"), "event_id": np.arange(25)}
    )
    for table, kept in ((few, ["light", "first_position", "deposit_kev"]), (lines, ["endpoints", "event_id"])):
        path = tmp_path / f"{table.KIND}{suffix.upper()}"
        photopeak.save(table, path)
        back = photopeak.load(path)
        assert type(back) is type(table)
        for name in kept[:1] if suffix == ".npy" else kept:
            assert np.array_equal(back[name].astype("f4"), table[name].astype("f4"), equal_nan=True)


def test_a_streamed_npy_is_what_numpy_reads(tmp_path, beam_events):
    photopeak.simulate("annpet", "beam", len(beam_events), seed=1, output=tmp_path / "light.npy")
    assert np.array_equal(np.load(tmp_path / "light.npy"), beam_events["light"])


def test_our_format_says_what_it_is_and_refuses_a_later_version(tmp_path, few):
    path = tmp_path / "events.h5"
    photopeak.save(few, path)
    with h5py.File(path, "r+") as file:
        assert (file.attrs["photopeak_kind"], file["first_position"].attrs["units"]) == ("events", "mm")
        file.attrs["format_version"] = "2"
    with pytest.raises(InputError, match="Upgrade"):
        photopeak.load(path)


@pytest.mark.parametrize("seed", range(60))
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, seed):
    random = np.random.default_rng(seed)

    def chance():
        return random.random() < 0.5

    values, separator = random.normal(0, 30, (12, 6)).round(4), random.choice(list(",;\t |"))
    comma, quoted, order = chance(), chance(), random.permutation(6)
    quoted = quoted or (comma and separator == ",")
    header = chance()
    rows = [[str(v).replace(".", "," if comma else ".") for v in (row[order] if header else row)] for row in values]
    if header:
        rows.insert(0, [ENDS[k].upper() if chance() else ENDS[k] for k in order])
    if header and separator != " " and chance():  # the index that pandas writes, and a column of notes
        rows = [["" if k == 0 else str(k), *row, "note"] for k, row in enumerate(rows)]
    end = separator if chance() else ""
    lines = [separator.join(f'"{cell}"' if quoted else cell for cell in row) + end for row in rows]
    if chance():
        lines.insert(4, separator * 5 if chance() else "")
    if chance():
        lines[:0] = ["Run 12 at 20 \N{DEGREE SIGN}C", ""]
    path = tmp_path / "lines.csv"
    path.write_text(
        "\n".join(lines), random.choice(["utf-8", "utf-8-sig", "cp1252"]), newline="\r\n" if chance() else "\n"
    )
    assert np.allclose(photopeak.load(path)["endpoints"], values)


def test_channels_are_ordered_by_their_numbers_and_labels_may_be_empty(tmp_path):
    names = sorted(f"ch{k}" for k in range(12))
    path = tmp_path / "light.csv"
    path.write_text(
        f"X (mm),y_mm,z_mm,{','.join(names)},operator\n" + f"1,2,,{','.join(n[2:] for n in names)}.0,me\n" * 3
    )
    events = photopeak.load(path)
    assert np.array_equal(events["light"][0], np.arange(12))
    assert np.array_equal(events["first_position"][0], [1, 2, np.nan], equal_nan=True)


def test_a_header_of_channel_numbers_is_no_event(tmp_path):
    path = tmp_path / "light.csv"
    path.write_text(",0,1,2,3,4,5,6,7\n0,9,8,7,6,5,4,3,2\n1,1,1,1,1,1,1,1,1\n")
    assert photopeak.load(path)["light"].tolist() == [[9, 8, 7, 6, 5, 4, 3, 2], [1] * 8]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no rows"),
        (",".join(ENDS), "no row of numbers"),
        (",".join(ENDS) + "\n1,2,3,4,5,6.5\n1,2,x,4,5,6\n", "line 3, z1_mm: 'x'"),
        (",".join(ENDS) + "\n1,2,x,4,5,6\n1,2,3,4,5,6.5\n", "line 2, z1_mm: 'x'"),
        (",".join(ENDS) + "\n1,2,3,4,5,6.5\n1,2,3,4,5,6.5\n1,2,3", "line 4 has 3 values"),
        (",".join(ENDS[:5]) + "\n1,2,3,4,5.5\n", "no column z2_mm"),
        (",".join(ENDS) + "\n1,2,3,4,5,6.5\n#N/A,2,3,4,5,6\n1,2,3,4,5,6.5\n", "line 3, x1_mm: '#N/A'"),
        (",".join(ENDS) + "\n" + "cm," * 5 + "cm\n1,2,3,4,5,6.5\n", "line 2 is a row of units"),
        ("5;7;1.234;9;2;2;2;2\n" * 3, "thousands separator"),
        ("x_mm,x_mm,y_mm,z_mm\n1,1,2,3\n", "two columns"),
    ],
)
def test_a_bad_table_names_the_place(tmp_path, text, words):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(InputError, match=f"bad.csv.*{words}"):
        photopeak.load(tmp_path / "bad.csv")


@pytest.mark.parametrize("suffix", [*TABLES, ".safetensors", ".nii", ".nii.gz"])
@pytest.mark.parametrize("share", [0.0, 0.01, 0.6])
def test_a_cut_off_file_is_refused(tmp_path, few, com_file, suffix, share):
    image = Image(np.random.default_rng(0).random((20, 20, 20)), Grid((20, 20, 20), np.ones(3), np.zeros(3)))
    path = tmp_path / f"cut{suffix}"
    photopeak.save(few if suffix in TABLES else image if "nii" in suffix else photopeak.load(com_file), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"cut{suffix}"):
        photopeak.load(path)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    np.savez(tmp_path / "objects.npz", light=np.array([{}], object))
    for name in ("objects.npy", "objects.npz"):
        with pytest.raises(InputError, match=name):
            photopeak.load(tmp_path / name)


def test_columns_must_fit_each_other():
    with pytest.raises(InputError, match="first_position has 2 rows and light has 3"):
        Events({"light": np.ones((3, 8)), "first_position": np.ones((2, 3))})
    with pytest.raises(InputError, match="rows x 3"):
        Events({"light": np.ones((3, 8)), "first_position": np.ones((3, 2))})


def test_nifti_keeps_places_also_when_others_flip_the_axes(tmp_path):
    values = np.zeros((4, 5, 6), "f4")
    values[1, 3, 4] = 7
    photopeak.save(Image(values, Grid(values.shape, np.array([1, 2, 0.5]), np.array([-3, 1, 10]))), tmp_path / "a.nii")
    file = nibabel.load(tmp_path / "a.nii")
    assert np.allclose(file.affine @ [1, 3, 4, 1], [-2, 7, 12, 1])
    nibabel.save(file.as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "b.nii")
    back = photopeak.load(tmp_path / "b.nii")
    assert np.array_equal(back.values, values) and np.allclose(back.grid.origin_mm, [-3, 1, 10])
