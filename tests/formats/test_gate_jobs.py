"""GATE's output as runs, jobs, threads and layers split it."""

from pathlib import Path

import numpy as np
import pytest
import uproot
from test_gate import write_trees

import photopeak
from photopeak import InputError
from photopeak.data import sorting
from photopeak.data.table import concatenate, take
from photopeak.formats.external import gate


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gate, "_STEP", 700)
    monkeypatch.setattr(sorting, "_RUN_BYTES", 20_000)


def singles(seed, pairs, start_s=0.0):
    """A job of one second. The two ends of a pair are opposite each other."""
    random = np.random.default_rng(seed)
    ends = random.normal(size=(pairs, 1, 3))
    ends = (70 * ends / np.linalg.norm(ends, axis=2, keepdims=True) * [[1], [-1]]).reshape(-1, 3)
    rows = {f"PostPosition_{axis}": ends[:, k] for k, axis in enumerate("XYZ")}
    rows["GlobalTime"] = np.repeat(1e9 * (start_s + np.sort(random.random(pairs))), 2) + np.tile([0, 0.3], pairs)
    events = np.sort(random.choice(3 * pairs, pairs, replace=False))
    return rows | {"TotalEnergyDeposit": np.full(2 * pairs, 0.511), "EventID": np.repeat(events, 2)}


def coincidences(rows):
    return {
        name.replace("_", f"{k}_") if "_" in name else f"{name}{k}": values[k - 1 :: 2]
        for name, values in rows.items()
        for k in (1, 2)
    }


def layouts(pairs):
    """Trees, and the seconds that they cover."""
    a, b, later = singles(0, pairs), singles(1, pairs), singles(1, pairs, 1.0)
    whole = singles(2, 2 * pairs)
    is_odd, in_layer = whole["EventID"] % 2 == 1, np.random.default_rng(3).random(4 * pairs) < 0.5
    return {
        "jobs": ({"Singles": concatenate([a, b])}, 2),
        "runs without RunID": ({"Singles": concatenate([a, later])}, 2),
        "threads": ({"Singles": concatenate([take(whole, is_odd), take(whole, ~is_odd)])}, 1),
        "shuffled": ({"Singles": take(whole, np.random.default_rng(4).permutation(4 * pairs))}, 1),
        "a tree for each run": ({"Singles_run0": a, "Singles_run1": b}, 2),
        "a tree for each thread": ({"Singles_0": a, "Singles_1": b}, 1),
        "a tree for each layer": ({"Singles_LYSO": take(whole, in_layer), "Singles_BGO": take(whole, ~in_layer)}, 1),
    }


@pytest.mark.parametrize("window_ns", [None, 1.0])
@pytest.mark.parametrize("pairs", [60, 1500])
@pytest.mark.parametrize("layout", layouts(5))
def test_every_pair_is_found_and_the_time_adds_up(layout, pairs, window_ns):
    trees, seconds = layouts(pairs)[layout]
    lines = photopeak.convert(write_trees("a.root", **trees), pairs=True, coincidence_ns=window_ns)
    assert len(lines) == 2 * pairs and np.allclose(lines["endpoints"][:, :3], -lines["endpoints"][:, 3:])
    assert np.ptp(lines["time_ns"]) / 1e9 == pytest.approx(seconds, rel=6 / pairs)


def test_singles_without_event_numbers_are_paired_by_time():
    rows = {name: values for name, values in singles(0, 50).items() if name != "EventID"}
    assert len(photopeak.convert(write_trees("a.root", Singles=rows), pairs=True, coincidence_ns=1)) == 50


def test_the_steps_of_one_digitizer_need_a_choice():
    rows = singles(0, 50)
    blurred = take(rows | {"PostPosition_X": rows["PostPosition_X"] + 2}, slice(0, None, 3))
    with pytest.raises(InputError, match="Choose one"):
        photopeak.load(write_trees("a.root", Singles_adder=rows, Singles_window=blurred))


def test_delayed_lines_stay_delayed_and_add_no_time():
    prompts, late = coincidences(singles(0, 200)), coincidences(singles(1, 30))
    write_trees("prompts.root", Coincidences=prompts, delay=take(late, slice(0)))
    write_trees("late.root", delay=late)
    write_trees("none.root", Coincidences=take(late, slice(0)))
    write_trees("both.root", Coincidences=prompts, delay=late)
    for names in (["prompts.root", "none.root", "late.root"], ["none.root", "late.root", "prompts.root"]):
        lines = photopeak.convert(*names)
        assert (len(lines), lines["delayed"].sum()) == (230, 30) and lines["time_ns"].max() < 1e9
        assert lines.acquisition.seconds == pytest.approx(1, abs=0.03)
    assert photopeak.convert("both.root", tree="delay")["delayed"].all()
    with pytest.raises(InputError, match="mix delayed"):
        photopeak.convert("both.root", output="a.npy")


@pytest.mark.parametrize("name", ["a.csv", "a.npy"])
def test_a_tree_that_was_saved_as_a_table(name):
    rows = coincidences(singles(0, 20))
    np.save("a.npy", np.rec.fromarrays(list(rows.values()), names=list(rows)))
    np.savetxt("a.csv", np.transpose(list(rows.values())), delimiter=",", header=",".join(rows), comments="")
    table, tree = photopeak.load(name), photopeak.load(write_trees("a.root", Coincidences=rows))
    assert table.names == tree.names and all(np.allclose(table[column], tree[column]) for column in tree.names)


def test_hits_of_two_runs_without_runid_stay_two():
    hits = {"PostPosition_X": [0.0] * 2, "PostPosition_Y": [70.0] * 2, "PostPosition_Z": [0.0] * 2}
    hits |= {"TotalEnergyDeposit": [0.511] * 2, "EventID": [0, 0], "GlobalTime": [0.0, 1e9]}
    assert photopeak.convert(write_trees("a.root", Hits=hits), detector="block")["deposit_kev"].tolist() == [511, 511]


def test_a_killed_jobs_file_is_called_that():
    uproot.recreate("killed.root").close()
    with Path("killed.root").open("ab") as file:
        file.write(Path(write_trees("a.root", Singles=singles(0, 50))).read_bytes()[2000:])
    with pytest.raises(InputError, match="not closed"):
        photopeak.load("killed.root")
