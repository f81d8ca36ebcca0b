"""Nothing of a user's is lost, and a file from a stranger leads to no other file."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

import photopeak
from photopeak import InputError
from photopeak._core.files import file_digest
from photopeak.data.image import Grid
from photopeak.data.true_lines import true_lines

BRIEF = {"method": "com", "examples": 1000, "test_events": 200, "source": "beam"}
ENDS = np.random.default_rng(0).normal(0, 20, (50, 6))
IMAGE = photopeak.Image(np.ones((8, 8, 8), "f4"), Grid((8, 8, 8), np.full(3, 2.0), np.full(3, -7.0)))


@pytest.fixture(autouse=True)
def empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("inbox").mkdir()
    Path("private").mkdir()


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("way", ["itself", "folder", "symlink", "hard link", "loaded", "dots"])
def test_an_input_is_never_the_output(way):
    photopeak.save(photopeak.Lines({"endpoints": ENDS}), "inbox/a.h5")
    Path("soft.h5").symlink_to("inbox/a.h5")
    os.link("inbox/a.h5", "hard.h5")
    given = {"itself": "inbox/a.h5", "folder": "inbox", "symlink": "soft.h5", "hard link": "hard.h5"}
    given |= {"dots": "private/../inbox/a.h5", "loaded": photopeak.load("inbox/a.h5")}
    before = contents()
    with pytest.raises(InputError, match="also an input"):
        photopeak.convert(given[way], output="inbox/a.h5", force=True)
    assert contents() == before


def test_nor_is_a_file_that_a_header_or_a_phantom_names():
    photopeak.save(IMAGE, "a.hv")
    Path("a.hv").rename("b.hv")  # it still names a.v
    photopeak.save(IMAGE, "density.nii")
    Path("phantom.toml").write_text('kind = "voxels"\nactivity_file = "density.nii"\ndensity_file = "density.nii"\n')
    lines = true_lines(
        photopeak.simulate("annpet", "fov", 2000, optics="none").read(slice(None)),
        photopeak.load_detector("annpet"),
        200,
    )[0]
    before = contents()
    with pytest.raises(InputError, match=r"a\.v exists, and is not the data file of a\.hv"):
        photopeak.convert("b.hv", output="a.hv", force=True)
    with pytest.raises(InputError, match="also an input"):
        photopeak.reconstruct(lines, "annpet", mu_map="phantom.toml", output="density.nii", force=True)
    assert contents() == before


def test_force_deletes_what_the_run_made_and_nothing_else(heads):
    mine = [Path("inbox", name) for name in ("notes.txt", "section-1.png", "points/mine.json")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    photopeak.sweep(heads, {"minutes": [1, 2]}, output="inbox", **BRIEF)
    photopeak.sweep(heads, {"minutes": [3]}, output="inbox", force=True, seed=1, **BRIEF)
    assert all(path.read_text() == "mine" for path in mine) and len(list(Path("inbox/points").iterdir())) == 2


@pytest.mark.parametrize("name", ["table.csv", "settings.json"])
def test_a_users_file_with_one_of_our_names_stops_the_run(heads, name):
    Path("inbox", name).write_text('{"seed": "mine"}')
    before = contents()
    with pytest.raises(InputError, match=f"{name} is in the way"):
        photopeak.sweep(heads, {"minutes": [1]}, output="inbox", force=True, **BRIEF)
    assert contents() == before


def test_an_edited_result_is_kept_and_a_folder_without_a_ledger_still_resumes(heads):
    photopeak.sweep(heads, {"minutes": [1]}, output="inbox", **BRIEF)
    for path in [Path("inbox/.photopeak-made.jsonl"), *Path("inbox/points").iterdir()]:
        path.unlink()
    assert len(photopeak.sweep(heads, {"minutes": [1]}, output="inbox", **BRIEF)["points"]) == 1
    Path("inbox/table.csv").write_text("with my remarks")
    with pytest.raises(InputError, match="changed since"):
        photopeak.sweep(heads, {"minutes": [1]}, output="inbox", force=True, **BRIEF)
    assert Path("inbox/table.csv").read_text() == "with my remarks"


def test_a_ledger_cannot_name_files_outside_its_folder(heads):
    Path("private/a.txt").write_text("mine")
    Path("inbox/.photopeak-made.jsonl").write_text(json.dumps(["../private/a.txt", file_digest(Path("private/a.txt"))]))
    photopeak.sweep(heads, {"minutes": [1]}, output="inbox", force=True, **BRIEF)
    assert Path("private/a.txt").exists()


@pytest.mark.parametrize("stamped", [False, True])
@pytest.mark.parametrize("way", ["storage", "link", "virtual", "soft link to link"])
def test_hdf5_leads_to_no_other_file(way, stamped):
    other = str(Path("private/other.h5").resolve())
    with h5py.File(other, "w") as file:
        file["x"] = ENDS
    with h5py.File("inbox/a.h5", "w") as file:
        if stamped:
            file.attrs.update(photopeak_kind="lines", format_version=1, photopeak_version="0", info="{}")
        if way == "storage":
            file.create_dataset("endpoints", (5, 6), "u1", external=[(other, 0, 30)])
        elif way == "virtual":
            layout = h5py.VirtualLayout(ENDS.shape, "f8")
            layout[:] = h5py.VirtualSource(other, "x", ENDS.shape)
            file.create_virtual_dataset("endpoints", layout)
        elif way == "link":
            file["endpoints"] = h5py.ExternalLink(other, "x")
        else:
            file["group/inner"] = h5py.ExternalLink(other, "x")
            file["endpoints"] = h5py.SoftLink("/group/inner")
    with pytest.raises(InputError, match="another file"):
        photopeak.load("inbox/a.h5")


@pytest.mark.parametrize("name", ["../private/a.v", "{}/private/a.v", "link.v"])
def test_an_interfile_header_reads_only_from_its_own_folder(name):
    photopeak.save(IMAGE, "private/a.hv")
    Path("inbox/link.v").symlink_to("../private/a.v")
    Path("inbox/a.hv").write_text(Path("private/a.hv").read_text().replace(":= a.v", f":= {name.format(Path.cwd())}"))
    with pytest.raises(InputError, match="in its folder"):
        photopeak.load("inbox/a.hv")


def test_a_header_that_was_moved_with_its_data_still_opens():
    photopeak.save(IMAGE, "inbox/a.hv")
    Path("inbox/a.hv").write_text(Path("inbox/a.hv").read_text().replace(":= a.v", r":= C:\scans\a.v"))
    assert np.array_equal(photopeak.load("inbox/a.hv").values, IMAGE.values)


def test_a_stored_detector_is_never_a_path():
    Path("private/my.toml").write_text(photopeak.new("block"))
    path = str(Path("private/my.toml").resolve())
    stamps = {"photopeak_kind": "model", "format_version": "1", "photopeak_version": "0"}
    save_file({"a": np.zeros(1)}, "inbox/m.safetensors", stamps | {"detector": json.dumps(path)})
    with h5py.File("inbox/a.h5", "w") as file:
        file.attrs.update(stamps | {"photopeak_kind": "lines"}, info=json.dumps({"detector": path}))
        file["endpoints"] = ENDS
    for name in ("inbox/m.safetensors", "inbox/a.h5"):
        with pytest.raises(InputError, match="not a file's name"):
            photopeak.load(name)


def test_lines_lead_only_to_the_density_image_that_made_them(com_file):
    photopeak.save(IMAGE, "private/density.nii")
    source = {"kind": "voxels", "activity_file": "private/density.nii", "density_file": "private/density.nii"}
    photopeak.position(com_file, photopeak.simulate("annpet", source, 1500), output="inbox/lines.h5")
    options = {"voxel_mm": 2, "iterations": 1, "scatter": False}
    assert "phantom" in photopeak.reconstruct("inbox/lines.h5", **options).info["attenuation"]
    photopeak.save(photopeak.Image(2 * IMAGE.values, IMAGE.grid), "private/density.nii", force=True)
    with pytest.raises(InputError, match="not in its folder"):
        photopeak.reconstruct("inbox/lines.h5", **options)
