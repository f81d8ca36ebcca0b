"""One data set in every form in which a lab saves it, and the tables that must not be misread."""

import gzip
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io

import photopeak
from photopeak import InputError, Lines, PhotopeakWarning
from photopeak.data import sorting
from photopeak.formats.base import delimited

FORMS = [kind + packed for kind in (".csv", ".tsv", ".parquet", ".feather", ".xlsx") for packed in ("", ".gz")]
SINCE_1970_NS = 1_790_000_000_123_456_789


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 20_000)
    monkeypatch.setattr(sorting, "_RUN_BYTES", 20_000)


def saved(name, columns):
    columns = {key: np.asarray(values).tolist() for key, values in columns.items()}
    path, rows = Path(name.removesuffix(".gz")), [list(columns), *zip(*columns.values(), strict=True)]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
    elif path.suffix == ".feather":
        pyarrow.feather.write_feather(pyarrow.table(columns), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [["Run of Monday"], [], *rows]:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".npz":
        np.savez(path, **columns)
    else:
        path.write_text("".join(("," if path.suffix == ".csv" else "\t").join(map(str, row)) + "\n" for row in rows))
    if name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(path.read_bytes()))
    return name


@pytest.mark.parametrize("form", FORMS)
def test_hits_a_map_gains_and_beams_give_the_same_in_every_form(form):
    random = np.random.default_rng(FORMS.index(form))
    light, channels, gains = random.integers(1, 900, (12, 16)), 100 + random.permutation(16), random.integers(1, 9, 16)
    event, sensor = np.divmod(random.permutation(light.size), 16)
    hits = {"index": range(light.size), "Event No": event, "Ch": channels[sensor]}
    saved(f"hits{form}", hits | {"Charge (ADC)": (light * gains + 50)[event, sensor]})
    places = {"index": range(16)[::-1], "channel": channels, "row": np.arange(16) // 4, "col": np.arange(16) % 4}
    events = photopeak.convert(
        f"hits{form}",
        map=saved(f"map{form}", places),
        gains=saved(f"gains{form}", {"Channel": channels, "Gain [ADC/pe]": gains, "Pedestal (ADC)": [50] * 16}),
        positions=saved(f"beams{form}", {"File": [f"hits{form}"], "X (cm)": [1.5], "z / mm": [-2]}),
    )
    assert np.allclose(events["light"], light) and events.info["columns_left_out"] == ["index"]
    assert np.array_equal(events["first_position"][0], [15, np.nan, -2], equal_nan=True)


@pytest.mark.parametrize("form", [*FORMS[::2], ".npz"])
@pytest.mark.parametrize(
    ("heading", "ends", "mm"), [("{a}{k}", "12", 1), ("{a}_{k} [cm]", "01", 10), ("Pos{a}{k}", "AB", 1)]
)
def test_lines_under_other_headings(form, heading, ends, mm):
    points = np.random.default_rng(0).normal(0, 30, (20, 6)).round(4)
    columns = dict(zip((heading.format(a=a, k=k) for k in ends for a in "xyz"), points.T, strict=True))
    columns |= {"E1 (MeV)": [0.5] * 20, "E2 (MeV)": [0.4] * 20, "is_delayed": np.arange(20) < 3, "weight": [2] * 20}
    with pytest.warns(PhotopeakWarning, match="weight"):
        lines = photopeak.load(saved(f"lines{form}", columns))
    assert np.allclose(lines["endpoints"], mm * points) and np.allclose(lines["energies_kev"], [500, 400])
    assert lines["delayed"].sum() == 3 and lines.info["columns_left_out"] == ["weight"]


def test_light_is_the_family_of_numbered_charges():
    light, order = np.random.default_rng(0).integers(1, 900, (10, 12)), sorted(range(12), key=str)
    columns = {
        f"{word}{k}{unit}": light[:, k] + (word == "t") for word, unit in (("t", ""), ("ch", "_adc")) for k in order
    }
    with pytest.warns(PhotopeakWarning, match="t0, .* and 1 more"):
        events = photopeak.load(saved("a.csv", columns | {"sum": light.sum(axis=1)}))
    assert np.array_equal(events["light"], light)


@pytest.mark.parametrize(
    "names", ["u1 v1 w1 u2 v2 w2", "evt det pulse height", "t0 t1 t2 t3 t4", "q0 q1 q2 q3 tot0 tot1 tot2 tot3"]
)
def test_columns_that_do_not_say_that_they_are_light_are_refused(names):
    with pytest.raises(InputError, match=names.split()[0]):
        photopeak.load(saved("a.csv", {name: [1.5, 2.5] for name in names.split()}))


@pytest.mark.parametrize(
    "text",
    [
        '"x1" "y1" "z1" "x2" "y2" "z2"\n' + "".join(f'"{k + 1}" {k}.5 2 3 4 5 6\n' for k in range(9)),
        "x1,y1,z1,x2,y2,z2\n" + "".join(f"r{k},{k}.5,2,3,4,5,6\n" for k in range(9)),
        ",0,1,2,3,4,5\n" + "".join(f"{k},{k}.5,2,3,4,5,6\n" for k in range(9)),
        "0,1,2,3,4,5\n" + "".join(f"{k}.5,2,3,4,5,6\n" for k in range(9)),
        "".join(f"{k},{k}.5,2,3,4,5,6\n" for k in range(9)),
    ],
)
def test_row_names_and_index_columns_are_no_data(text):
    Path("a.csv").write_text(text)
    assert photopeak.load("a.csv")["endpoints"].tolist() == [[k + 0.5, 2, 3, 4, 5, 6] for k in range(9)]


def test_a_matrix_with_a_column_for_each_line():
    ends = np.random.default_rng(0).normal(0, 30, (500, 6))
    scipy.io.savemat("a.mat", {"ends": ends.T})
    assert np.array_equal(photopeak.load("a.mat")["endpoints"], ends)


@pytest.mark.parametrize(("separator", "mark"), [(",", ","), (";", "."), ("\t", ","), (";", " "), (";", "'")])
@pytest.mark.parametrize("plain_rows", [0, 9000])
def test_grouped_digits_are_refused_however_far_down(separator, mark, plain_rows):
    grouped = f'"1{mark}234"' if mark == separator else f"1{mark}234"
    rows = [[f"ch{k}" for k in range(4)], *[["987"] * 4] * plain_rows, *[[grouped] * 4] * 5]
    Path("a.csv").write_text("".join(separator.join(row) + "\n" for row in rows))
    with pytest.raises(InputError, match=f"line {plain_rows + 2}.* digit grouping"):
        photopeak.load("a.csv")


@pytest.mark.parametrize(
    ("form", "unit"), [(".csv", "ns"), (".csv", "ps"), (".tsv", "s"), (".parquet", "ns"), (".npz", "ns")]
)
def test_times_since_1970_and_long_event_numbers_keep_every_digit(form, unit):
    ns = np.repeat(100 * np.arange(30), 2) + np.tile([0, 3], 30)
    exact = [SINCE_1970_NS + int(t) for t in ns]
    times = {"ns": exact, "ps": [1000 * t for t in exact], "s": [Decimal(t) / 10**9 for t in exact]}[unit]
    hits = photopeak.load(saved(f"hits{form}", {f"time_{unit}": times, "channel": [0, 1] * 30, "charge": ns + 1}))
    assert np.array_equal(hits["light"].ravel(), ns + 1) and hits.info["time_origin_s"] == SINCE_1970_NS // 10**9
    assert np.allclose(hits["time_ns"], SINCE_1970_NS % 10**9 + ns[::2], rtol=0, atol=1e-3)
    events = photopeak.load(saved(f"a{form}", {"event": exact, f"time_{unit}": times, "x": ns, "y": ns, "z": ns}))
    assert events["event_id"].tolist() == exact and np.allclose(np.diff(events["time_ns"]), np.diff(ns), atol=1e-3)


def test_modules_recorded_side_by_side_share_their_clock():
    for module in (0, 1):  # the second starts two seconds later
        times = [SINCE_1970_NS + 10**9 * k + module for k in range(2 * module, 6)]
        columns = {"time_ns": times, "module": [module] * len(times)} | {axis: [0] * len(times) for axis in "xyz"}
        photopeak.convert(saved(f"{module}.csv", columns), output=f"{module}.h5")
    for names in (["0.csv", "1.csv"], ["0.h5", "1.h5"]):
        assert photopeak.convert(*names, coincidence_ns=5)["event_id"].tolist() == [0, 1, 2, 2, 3, 3, 4, 4, 5, 5]


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("events", [3, 400])
def test_hits_whose_event_numbers_start_again(timed, events):
    light = np.random.default_rng(0).integers(1, 900, (3 * events, 8))
    event, channel = np.divmod(np.arange(light.size), 8)
    columns = {"event": event % events, "channel": channel, "charge": light.ravel()}
    found = photopeak.load(saved("a.csv", columns | ({"time_us": 1000 * event} if timed else {})))
    assert np.array_equal(found["light"], light) and found.info["jobs"] == 3


@pytest.mark.parametrize("by", ["event", "time_ns"])
def test_hits_that_were_saved_channel_by_channel(by):
    light = np.random.default_rng(0).integers(1, 900, (6000, 3))
    channel, event = np.divmod(np.arange(light.size), len(light))
    columns = {by: 1000 * event, "channel": channel, "charge": light[event, channel]}
    assert np.array_equal(photopeak.load(saved("a.csv", columns))["light"], light)


@pytest.mark.parametrize("seed", range(6))
def test_sorted_rows_are_all_there_in_order_and_no_key_is_split(seed):
    random = np.random.default_rng(seed)
    keys = random.integers(10 ** (1 + seed), size=5000 * (1 + seed))
    keys = np.sort(keys) if seed == 3 else keys
    rows = np.array_split(np.arange(len(keys)), 40)
    batches = list(sorting.sorted_rows(({"key": keys[part], "row": part} for part in rows), "key"))
    found = np.concatenate([batch["row"] for batch in batches])
    assert np.array_equal(keys[found], np.sort(keys)) and len(set(found)) == len(keys)
    assert sum(len(set(batch["key"])) for batch in batches) == len(set(keys))


@pytest.mark.parametrize("suffix", [".csv.gz", ".feather"])
def test_further_formats_are_written(suffix):
    lines = Lines({"endpoints": np.arange(12, dtype="f4").reshape(2, 6) + 0.5, "event_id": 2**60 + np.arange(2)})
    photopeak.save(lines, f"a{suffix}")
    assert all(np.array_equal(photopeak.load(f"a{suffix}")[name], lines[name]) for name in lines.names)


def test_an_unknown_format_is_named_before_the_output_is():
    Path("a.dcm").write_text("?")
    with pytest.raises(InputError, match=r"a\.dcm: the format \.dcm is not known"):
        photopeak.convert("a.dcm", output="a.nii")


def test_petsys_compact_files_of_first_hits_its_steps_and_its_generated_map():
    Path("one.dat").write_text("".join(f"1\n{10**9 * k}\t5.5\t{k % 4}\n" for k in range(20)))
    with pytest.raises(InputError, match="writeMultipleHits"):
        photopeak.load("one.dat")
    hits = np.array([(10**9, 2.5, 65), (10**9, 1.5, 64)], [("time", "<i8"), ("charge", "<f4"), ("channel", "<i4")])
    hits.tofile("run.ldat")
    Path("run.lidx").write_text("0\t16\t1.0\t0.0\n16\t32\t2.0\t0.0\n")
    Path("map.tsv").write_text("".join(f"0\t0\t1\t{k}\t0\t0\t0\t0.0\t0.0\t0.0\n" for k in range(4)))
    with pytest.warns(PhotopeakWarning) as caught:
        assert photopeak.convert("run.ldat", map="map.tsv")["light"].tolist() == [[1.5, 2.5, 0, 0]]
    assert all(any(words in str(warning.message) for warning in caught) for words in ("2 steps", "no places"))


def test_a_workbooks_cover_sheet_is_passed_over():
    book = openpyxl.Workbook()
    book.active.append(["Run", 17])
    page = book.create_sheet("lines")
    for row in (["x1", "y1", "z1", "x2", "y2", "z2"], [7, 2, 3, 4, 5, 6], [8, 2, 3, 4, 5, 6]):
        page.append(row)
    book.save("a.xlsx")
    with pytest.warns(PhotopeakWarning, match="only 'lines' is read"):
        assert photopeak.load("a.xlsx")["endpoints"][:, 0].tolist() == [7, 8]


def test_gates_text_without_names_is_not_taken_for_light():
    np.savetxt("gateCoincidences.dat", np.random.default_rng(0).normal(0, 50, (20, 46)))
    with pytest.raises(InputError, match="GATE's ASCII output"):
        photopeak.load("gateCoincidences.dat")


def test_petsys_text_with_a_gap_in_its_first_row_is_not_taken_for_light():
    rows = [f"2\t{k % 2}\t{10**6 * (k // 2) + k}\t{2.5 if k else 'nan'}\t{k % 2}\n" for k in range(30)]
    Path("a.dat").write_text("".join(rows))
    with pytest.raises(InputError, match="line 1 is damaged"):
        photopeak.load("a.dat")


@pytest.mark.parametrize("signals", ["rows_columns", "anger"])
def test_a_multiplexed_readouts_signals_become_the_patterns_that_the_simulator_gives(signals):
    from photopeak.simulation.readout.multiplexer import Multiplexer

    options = {"detector": "block", "set": {"readout.signals": signals}}
    matrix = photopeak.load_detector("block", options["set"]).readout.matrix
    light = np.random.default_rng(0).exponential(20, (30, 64))
    np.save("dense.npy", read := light @ matrix.T)
    event, channel = np.indices(read.shape).reshape(2, -1)
    np.savez("hits.npz", event_id=event, channel=channel, charge=read.ravel())
    for name in ("dense.npy", "hits.npz"):
        assert np.allclose(photopeak.convert(name, **options)["light"], Multiplexer(matrix).patterns(light), atol=0.01)


@pytest.mark.parametrize("by", ["event_id", "time_ns"])
def test_a_hit_that_comes_late_finds_its_event_after_others_were_written(by):
    light = np.random.default_rng(0).uniform(1, 9, (80_000, 4)).astype("f4")
    event, channel = np.roll(np.indices(light.shape).reshape(2, -1), -1, axis=1)  # the first hit is last
    np.savez("hits.npz", channel=channel, charge=light[event, channel], **{by: 100 * event})
    Path("map.csv").write_text("channel,sensor\n0,0\n1,1\n2,2\n3,3\n")
    found = photopeak.convert("hits.npz", map="map.csv", output="out.h5")
    assert np.array_equal(found["light"], light) and found.info["hits"] == light.size


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.feather"])
def test_no_table_replaces_its_input_or_its_map(name):
    photopeak.convert(np.ones((3, 4)), output=name)
    before = Path(name).read_bytes()
    for given, options in ((name, {}), (np.ones((3, 4)), {"map": name})):
        with pytest.raises(InputError, match="also an input"):
            photopeak.convert(given, output=name, force=True, **options)
    assert Path(name).read_bytes() == before
