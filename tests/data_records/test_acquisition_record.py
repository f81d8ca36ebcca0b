"""Cuts and joins keep the record of an acquisition true, and results say where they came from."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import photopeak
from photopeak import Acquisition, InputError, Lines
from photopeak.data.coincidences import CoincidenceWindow


def timed_lines(count, seconds, seed=0, start_s=0):
    rng = np.random.default_rng(seed)
    columns = {
        "endpoints": rng.normal(0, 20, (count, 6)),
        "energies_kev": rng.uniform(200, 600, (count, 2)),
        "time_ns": 1e9 * (start_s + np.sort(rng.uniform(0, seconds, count))),
    }
    return Lines(columns, acquisition=Acquisition(seconds=seconds, start_ns=1e9 * start_s, threshold_kev=200))


@pytest.mark.parametrize("count", [2000, 50_000])
def test_a_cut_on_time_shortens_and_a_cut_on_energy_does_not(count):
    lines = timed_lines(count, 10)
    seconds, spacing = lines["time_ns"] / 1e9, 10 / count
    late = lines.select(seconds > 6).acquisition
    assert (late.seconds, late.start_ns / 1e9, late.kept_share) == pytest.approx((4, 6, 1), abs=10 * spacing)
    holed = lines.select(np.abs(seconds - 5) > 1).acquisition
    assert np.ravel(holed.pauses_ns) / 1e9 == pytest.approx([4, 6], abs=10 * spacing)
    assert holed.seconds == pytest.approx(8, abs=20 * spacing)
    window = lines.select(np.all(np.abs(lines["energies_kev"] - 450) < 100, axis=1)).acquisition
    assert (window.seconds, window.kept_share) == (10, 1) and window.window_kev == pytest.approx((350, 550), abs=2)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_a_random_cut_is_an_even_loss(share):
    lines = timed_lines(20_000, 10)
    keep = np.random.default_rng(1).random(len(lines)) < share
    assert lines.select(keep).acquisition == replace(lines.acquisition, kept_share=keep.mean())


@pytest.mark.parametrize("suffix", [".h5", ".csv"])
def test_runs_whose_clocks_start_again_are_joined_end_to_end(tmp_path, suffix):
    for k in range(3):
        photopeak.save(timed_lines(3000, 10, k), tmp_path / f"{k}{suffix}")
    joined = photopeak.convert(tmp_path)
    assert joined.acquisition.seconds == pytest.approx(30, abs=0.1) and np.all(np.diff(joined["time_ns"]) >= 0)


def test_runs_on_one_clock_keep_their_times_and_the_gap_is_a_pause(tmp_path):
    parts = timed_lines(500, 10, start_s=100), timed_lines(500, 5, start_s=20)
    for name, lines in zip("ab", parts, strict=True):
        photopeak.save(lines, tmp_path / f"{name}.h5")
    joined = photopeak.convert(tmp_path)
    assert np.array_equal(joined["time_ns"], np.concatenate([lines["time_ns"] for lines in parts]))
    assert joined.acquisition == Acquisition(seconds=15, start_ns=20e9, pauses_ns=((25e9, 100e9),), threshold_kev=200)


def test_modules_that_were_recorded_side_by_side_stay_in_coincidence(tmp_path):
    times = 1e3 * np.arange(200.0)
    for module in range(2):
        columns = {"position": np.zeros((200, 3)), "time_ns": times + module, "module": np.full(200, module)}
        photopeak.save(photopeak.Events(columns), tmp_path / f"{module}.h5")
    joined = photopeak.convert(tmp_path, coincidence_ns=5)
    assert np.array_equal(np.unique(joined["event_id"], return_counts=True)[1], np.full(200, 2))


def test_a_warning_reaches_python_json_and_the_file(cli):
    photopeak.save(lines := timed_lines(100, 1), "a.h5")
    photopeak.save(Lines(lines.read(slice(None)), acquisition=replace(lines.acquisition, threshold_kev=350)), "b.h5")
    with pytest.warns(photopeak.PhotopeakWarning, match="differ in threshold_kev"):
        (printed,) = cli("convert", "a.h5", "b.h5", "-o", "c.h5", "--json").json["warnings"]
    joined = photopeak.load("c.h5")
    assert joined.info["warnings"] == [printed] and joined.acquisition.threshold_kev is None


def test_the_image_of_a_cut_has_the_same_activity(com_file):
    source = {"kind": "sphere", "radius_mm": 6, "activity_bq": 2e4}
    lines = photopeak.position(com_file, photopeak.simulate("annpet", source, 16_000, seed=3))
    seconds = lines["time_ns"] / lines["time_ns"].max()
    cuts = [seconds >= 0, seconds > 0.5, np.arange(len(lines)) % 2 == 0]
    whole, *parts = (photopeak.reconstruct(lines.select(keep), voxel_mm=2).values.sum() for keep in cuts)
    # The lines' own noise, and as much again for the simulated share that is detected.
    assert parts == pytest.approx([whole] * 2, rel=4 * np.sqrt(2 / len(lines)))


def test_a_window_is_opened_by_one_event_and_not_drawn_out_by_the_next():
    assert CoincidenceWindow(5).ids(np.array([0.0, 4, 8, 12]), np.arange(4)).tolist() == [0, 0, 2, 2]
    times = np.cumsum(np.random.default_rng(0).exponential(4, 3000))
    expected, opener = [], 0
    for k, time in enumerate(times):
        opener = k if time > times[opener] + 5 else opener
        expected.append(opener)
    window = CoincidenceWindow(5)
    found = [window.ids(times[rows], rows) for rows in np.array_split(np.arange(len(times)), 17)]
    assert np.concatenate(found).tolist() == expected


def test_an_image_can_be_traced_to_the_seed_of_its_events(cli, com_file):
    cli("simulate", "annpet", "--source", "point:3,0,0", "--events", 1500, "--seed", 7, "-o", "e.h5")
    cli("position", com_file, "e.h5", "--threshold-kev", 250, "-o", "l.h5")
    cli("reconstruct", "l.h5", "--voxel-mm", 2, "-o", "i.nii")
    image = photopeak.load("i.nii").info["provenance"]
    lines = image["made_from"]["l.h5"]
    assert image["inputs"] == {"l.h5": Path("l.h5").stat().st_size} and image["settings"]["voxel_mm"] == 2
    assert lines["settings"]["threshold_kev"] == 250 and lines["made_from"]["e.h5"]["settings"]["seed"] == 7
    assert lines["made_from"][str(com_file)]["command"] == "train" and image["versions"]["numpy"] == np.__version__


def test_a_record_that_makes_no_sense_is_refused():
    with pytest.raises(InputError, match="seconds in its info"):
        Lines({"endpoints": np.zeros((1, 6))}, {"seconds": -1})
