"""Hit lists, maps, gains and beam positions. PETsys files are written here as its DataFileWriter.cpp writes them."""

import struct
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import scipy.io
import tifffile

import photopeak
from photopeak import InputError
from photopeak.formats.base import delimited, hits
from photopeak.formats.daq import petsys
from photopeak.formats.native import tables
from photopeak.formats.plain import arrays

SENSORS = 64
IDS = np.random.default_rng(0).permutation(2 * SENSORS).reshape(2, SENSORS) + np.array([[0], [131072]])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that events straddle blocks, and tables go to disk."""
    for module in (arrays, hits, petsys):
        monkeypatch.setattr(module, "BLOCK_HITS", 1000)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 20_000)
    monkeypatch.setattr(tables, "_MOST_BYTES_HELD", 50_000)


@pytest.fixture(scope="module")
def light():
    """[event, module, sensor]: quarters, which every format holds exactly, and some below 0."""
    random = np.random.default_rng(1)
    values = random.integers(-8, 400, (150, 2, SENSORS)) / 4 * (random.random((150, 2, SENSORS)) < 0.4)
    return values.astype("f4")


@pytest.fixture
def channel_map(tmp_path):
    rows = [f"{IDS[m, s]},{m},{s}" for m in range(2) for s in range(SENSORS)]
    (tmp_path / "map.csv").write_text("\n".join(["channel,module,sensor", *rows]))
    return tmp_path / "map.csv"


def side(light, event, module):
    """Time, energy and channel of each hit."""
    sensors = np.flatnonzero(light[event, module])
    return [
        (10**12 + 10**7 * event + 37 * k, float(light[event, module, s]), int(IDS[module, s]))
        for k, s in enumerate(sensors)
    ]


def petsys_rows(light, layout):
    for event in range(len(light)):
        a, b = side(light, event, 0), side(light, event, 1)
        if layout == "singles":
            yield from (("qfi", hit) for hit in a + b)
        elif layout == "group":
            yield from (("BBqfi", (len(x), j, *hit)) for x in (a, b) for j, hit in enumerate(x))
        elif layout == "coincidence":
            pairs = [(m, n) for m in range(len(a)) for n in range(len(b)) if not (m and n)]
            yield from (("BBqfi" * 2, (len(a), m, *a[m], len(b), n, *b[n])) for m, n in pairs)
        else:
            for sides in [(a, b)] if layout == "compact coincidence" else [(a,), (b,)]:
                yield "B" * len(sides), tuple(map(len, sides))
                yield from (("qfi", hit) for x in sides for hit in x)


def write_petsys(path, light, layout):
    rows = list(petsys_rows(light, layout))
    if path.suffix == ".ldat":
        path.write_bytes(b"".join(struct.pack("<" + kinds, *row) for kinds, row in rows))
    else:
        path.write_text(
            "".join("\t".join(f"{x:f}" if isinstance(x, float) else str(x) for x in row) + "\n" for _, row in rows)
        )
    return path


LAYOUTS = ["singles", "group", "coincidence", "compact group", "compact coincidence"]


@pytest.mark.parametrize("suffix", [".ldat", ".dat"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_petsys_layout_gives_the_patterns(tmp_path, light, channel_map, layout, suffix):
    path = write_petsys(tmp_path / f"run{suffix}", light, layout)
    events = photopeak.convert(path, map=channel_map, coincidence_ns=5 if "group" in layout else None)
    assert np.array_equal(events["light"], light.reshape(-1, SENSORS))
    assert np.array_equal(events["module"], np.tile([0, 1], len(light)))
    assert np.array_equal(events["event_id"], np.repeat(np.arange(len(light)), 2))
    assert np.allclose(events["time_ns"], 1e9 + 1e4 * events["event_id"], rtol=0, atol=1e-3)
    assert events.info["hits"] == np.count_nonzero(light) and events.info["events"] == 2 * len(light)


@pytest.mark.parametrize("suffix", [".ldat", ".dat"])
@pytest.mark.parametrize("layout", LAYOUTS[1:])
@pytest.mark.parametrize("whole_records", [False, True])
def test_a_cut_off_petsys_file_is_named_with_its_row(tmp_path, light, channel_map, layout, suffix, whole_records):
    path = write_petsys(tmp_path / f"run{suffix}", light, layout)
    data = path.read_bytes()
    last = data[:-1].rindex(b"\n") + 1 if suffix == ".dat" else -{"group": 18, "coincidence": 36}.get(layout, 16)
    path.write_bytes(data[: last if whole_records else -9])
    with pytest.raises(InputError, match=rf"run\{suffix}, (record|line|hit) \d+.*cut off"):
        photopeak.convert(path, map=channel_map, output=tmp_path / "out.h5")
    assert not list(tmp_path.glob("*out.h5"))


def test_a_channel_missing_from_the_map_is_named_and_one_left_out_is_counted(tmp_path, light, channel_map):
    path, rows = write_petsys(tmp_path / "run.ldat", light, "group"), channel_map.read_text().splitlines()
    channel_map.write_text("\n".join(rows[:-1]))
    record = 1 + [row[-1] for _, row in petsys_rows(light, "group")].index(IDS[1, -1])
    with pytest.raises(InputError, match=f"run.ldat, record {record}: channel {IDS[1, -1]} is not in .*map.csv"):
        photopeak.convert(path, map=channel_map)
    channel_map.write_text("\n".join(rows[: SENSORS + 1] + [f"{number},0,-1" for number in IDS[1]]))
    events = photopeak.convert(path, map=channel_map)
    assert np.array_equal(events["light"], light[:, 0])
    assert (events.info["hits_left_out"], events.info["events_left_out"]) == (np.count_nonzero(light[:, 1]), len(light))


def test_petsys_files_of_first_hits_alone_are_refused(tmp_path, light, channel_map):
    rows = [row for _, row in petsys_rows(light, "group") if row[1] == 0]
    (tmp_path / "run.ldat").write_bytes(b"".join(struct.pack("<BBqfi", *row) for row in rows))
    with pytest.raises(InputError, match="writeMultipleHits"):
        photopeak.convert(tmp_path / "run.ldat", map=channel_map)


def write_columns(path, columns):
    if path.suffix == ".csv":
        rows = [",".join(map(str, row)) for row in zip(*columns.values(), strict=True)]
        path.write_text("\n".join([",".join(columns), *rows]))
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
    elif path.suffix == ".npy":
        np.save(path, np.rec.fromarrays(list(columns.values()), names=list(columns)))
    elif path.suffix == ".npz":
        np.savez(path, **columns)
    elif path.suffix == ".mat":
        scipy.io.savemat(path, columns)
    else:
        with h5py.File(path, "w") as file:
            file.create_group("run").update(columns)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npy", ".npz", ".mat", ".h5"])
@pytest.mark.parametrize("by", ["event_id", "scattered", "time_ns", "Time"])
def test_hit_lists_in_every_container(tmp_path, light, suffix, by):
    event, sensor = np.nonzero(light[:, 0])
    columns = {"Channel": sensor, "charge": light[event, 0, sensor], "x_mm": event / 2}
    random = np.random.default_rng(2)
    if "ime" in by:
        columns[by] = (1e5 * event + 3 * random.random(len(event))) * (1 if by == "time_ns" else 1e-9)
    else:
        order = random.permutation(len(event)) if by == "scattered" else slice(None)
        columns = {name: values[order] for name, values in (columns | {"event_id": 3 * event}).items()}
    events = photopeak.load(write_columns(tmp_path / f"hits{suffix}", columns))
    assert np.array_equal(events["light"], light[:, 0])
    assert np.array_equal(events["first_position"][:, 0], np.arange(len(light)) / 2)
    assert np.isnan(events["first_position"][:, 1:]).all()


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5"])
def test_dense_patterns_under_other_names(tmp_path, light, suffix):
    path = write_columns(tmp_path / f"run{suffix}", {"ADC": light[:, 0], "X": np.array([1.5]), "Z": np.arange(150.0)})
    events = photopeak.load(path)
    assert np.array_equal(events["light"], light[:, 0])
    assert np.array_equal(events["first_position"][7], [1.5, np.nan, 7], equal_nan=True)


def test_a_hit_listed_twice_counts_once_and_a_second_hit_adds(tmp_path):
    (tmp_path / "hits.csv").write_text("event,time_ns,channel,charge\n0,1,3,5\n0,1,3,5\n0,2,7,1.5\n0,9,7,2\n")
    events = photopeak.convert(tmp_path / "hits.csv")
    assert events["light"].tolist() == [[0, 0, 0, 5, 0, 0, 0, 3.5]]
    assert (events.info["hits_repeated"], events.info["hits_summed"]) == (1, 1)


def test_the_sensors_places_are_not_taken_for_labels(tmp_path):
    (tmp_path / "hits.csv").write_text("event,channel,charge,x\n0,0,5,-3.1\n0,1,2,3.1\n")
    with pytest.raises(InputError, match="x differs between the hits"):
        photopeak.convert(tmp_path / "hits.csv")


def as_people_save(text, seed):
    random = np.random.default_rng(seed)
    separator = random.choice([";", "\t"])
    lines = [line.replace(",", separator).replace(".5", ",5").replace(".25", ",25") for line in text.splitlines()]
    lines[0] = lines[0].upper() if seed % 2 else lines[0].title()
    lines.insert(2, separator * lines[0].count(separator) * (seed % 2))
    return "\ufeff" + "\r\n".join(["Channel map and gain of run 7", ""][: seed % 3] + lines) + "\r\n"


@pytest.mark.parametrize("seed", [None, *range(6)])
def test_a_scan_with_a_map_gains_and_a_side_table_however_they_were_saved(tmp_path, light, seed):
    def saved(name, rows):
        text = "\n".join(rows)
        (tmp_path / name).write_text(text if seed is None else as_people_save(text, seed), "utf-8")
        return tmp_path / name

    (tmp_path / "scan").mkdir()
    for k in range(3):
        rows = [f"{e},{IDS[0, s]},{light[e, 0, s] // 1 + 0.5}" for e, s in np.argwhere(light[:50, 0])]
        saved(f"scan/Run {k}.csv", ["event,channel,charge", *rows])
    events = photopeak.convert(
        tmp_path / "scan",
        map=saved("map.csv", ["channel,row,column", *(f"{IDS[0, s]},{s // 8 + 1},{s % 8 + 1}" for s in range(64))]),
        gains=saved("gains.csv", ["channel,gain,pedestal", *(f"{IDS[0, s]},{s + 0.5},1.25" for s in range(64))]),
        positions=saved("scan/where.csv", ["file,y_mm", *(f"run {k}.csv,{k - 1.5}" for k in range(3))]),
        axes="x,-z",
    )
    expected = (light[:50, 0] // 1 + 0.5 - 1.25) / (np.arange(64) + 0.5) * (light[:50, 0] != 0)
    assert np.allclose(events["light"], np.tile(expected, (3, 1)))
    assert np.array_equal(events["first_position"][::50, 2], [1.5, 0.5, -0.5])
    assert len(np.unique(events["event_id"])) == 150


@pytest.mark.parametrize(
    "rows",
    [
        [f"{IDS[0, s]} {s}" for s in range(64)],
        ["DAQ no.,SiPM", *(f"{IDS[0, s]},{s}" for s in range(64))],
        ["channel;x (mm);z (mm)", *(f"{IDS[0, s]};{6.25 * (s // 8 - 3.5)};{6.25 * (s % 8 - 3.5)}" for s in range(64))],
        [
            "# port slave chip",
            *(f"0\t0\t{IDS[0, s] // 64}\t{IDS[0, s] % 64}\t4\t{s // 8 + 8}\t{s % 8}\t0.0\t0.0\t0.0" for s in range(64)),
        ],
    ],
)
def test_other_forms_of_a_map_also_order_dense_patterns(tmp_path, light, rows):
    (tmp_path / "map.tsv").write_text("\n".join(rows))
    np.save(tmp_path / "dense.npy", light[:, 0, np.argsort(IDS[0])])
    events = photopeak.convert(tmp_path / "dense.npy", map=tmp_path / "map.tsv", detector="block")
    assert np.array_equal(events["light"], light[:, 0])


@pytest.mark.parametrize(
    ("name", "position"),
    [
        ("x-12.5_z3", [-12.5, np.nan, 3]),
        ("lyso_50x50_run2_X_1,5mm_Y=m2p25", [1.5, -2.25, np.nan]),
        ("x10y20_coinc", [10, 20, np.nan]),
        ("fan_posZ+1.5cm", [np.nan, np.nan, 15]),
    ],
)
def test_positions_in_names(tmp_path, light, name, position):
    np.save(tmp_path / f"{name}.npy", light[:, 0])
    assert np.array_equal(photopeak.convert(tmp_path)["first_position"][0], position, equal_nan=True)


@pytest.mark.parametrize(
    ("option", "text", "words"),
    [
        ("map", "channel,sensor\n0,0\n1,1\n1,2\n", "table.csv, line 4: channel 1 comes a second time"),
        ("map", "channel,sensor\n0,0\n1,0\n", "table.csv, line 3: sensor 0 has a second channel"),
        ("map", "channel,sensor\n0,1\n1,64\n", "table.csv, line 3: sensor is 64"),
        ("map", "0,1,2\n1,1,3\n", "no names"),
        ("gains", "channel,gain\n0,1\n", "hits.csv, line 3: channel 1 is not in .*table.csv"),
        ("gains", "channel,gain\n0,1\n1,\n", "table.csv, line 3: gain is nan"),
        ("positions", "file,x_mm,z_mm\nhits.csv,left,3\n", "table.csv, line 2, x_mm: 'left'"),
        ("positions", "file,x_mm,z_mm\nother.csv,1,3\n", "hits.csv is not in .*table.csv"),
    ],
)
def test_a_bad_side_table_names_the_place(tmp_path, option, text, words):
    (tmp_path / "hits.csv").write_text("event,channel,charge\n0,0,1.5\n0,1,2.5\n")
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        photopeak.convert(tmp_path / "hits.csv", detector="block", **{option: tmp_path / "table.csv"})


@pytest.mark.parametrize("odd", ["xleft_z3", "x1.2.3_z3", "x1_x2"])
def test_a_name_without_a_readable_position_is_named(tmp_path, light, odd):
    for name in ("x1_z3", odd):
        np.save(tmp_path / f"{name}.npy", light[:, 0])
    with pytest.raises(InputError, match=f"{odd}.npy: "):
        photopeak.convert(tmp_path)


def test_commands_read_hit_lists_directly(cli, light, channel_map):
    model = photopeak.train("block", photopeak.simulate("block", "flood", 300), method="com")
    photopeak.save(model, "model.safetensors")
    write_petsys(Path("run.ldat"), light, "coincidence")
    words = "position", "model.safetensors", "run.ldat", "--no-pairs", "-o", "out.csv"
    assert "--map" in cli(*words).error
    assert cli(*words, "--map", channel_map, "--json").json["hits"] == np.count_nonzero(light)
    expected = photopeak.position(model, light.reshape(-1, SENSORS))["position"]
    assert np.allclose(photopeak.load("out.csv")["position"], expected, atol=1e-4)


def test_memory_does_not_grow_with_a_hit_list(tmp_path, light, channel_map):
    data, peaks = write_petsys(tmp_path / "run.ldat", light, "group").read_bytes(), []
    for copies in (2, 20):
        (tmp_path / "run.ldat").write_bytes(data * copies)
        tracemalloc.start()
        photopeak.convert(tmp_path / "run.ldat", map=channel_map, output=tmp_path / f"{copies}.h5")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + len(data) * 18 / 10


@pytest.mark.parametrize("turned", [False, True])
def test_the_annpet_papers_tiffs_become_facet_0_and_its_neighbours(tmp_path, turned):
    image = np.arange(192, dtype=np.uint16).reshape(12, 16) * 300
    tifffile.imwrite(tmp_path / "x5_y-2_z34.5.tif", image.T if turned else image)
    events = photopeak.convert(tmp_path, axes="z,y,x")
    ring = events["light"].reshape(14, 4, 16)
    assert np.array_equal(np.vstack([ring[13], ring[0], ring[1]]), image) and ring.sum() == image.sum()
    assert events["first_position"].tolist() == [[34.5, -2, 5]]
