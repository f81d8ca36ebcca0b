"""Timing behind `train` and `position`, on one simulated bench."""

import copy

import numpy as np
import pytest
from conftest import HEADS

import photopeak
from photopeak.data.events import Events
from photopeak.detector.model import load_detector
from photopeak.detector.timing_constants import channel_skews_ps
from photopeak.positioning.timing.timer import Timer

# Few and large sensors on black, thick blocks, which are quick to trace.
BENCH = copy.deepcopy(HEADS) | {"timing": {"sptr_ps": 80, "trigger": "photon"}}
BENCH["crystal"] = {
    "shape": "box",
    "material": "LYSO",
    "front_mm": 40,
    "thickness_mm": 24,
    "width_mm": 24,
    "length_mm": 24,
}
BENCH["faces"] |= {"left": "black", "right": "black"}
BENCH["sensor"] |= {"pitch_mm": 6.0, "active_mm": 5.8}
FAULTS = {"timing.skew_ps": 300, "timing.walk_ps": 2000}
PLACES = (0, -15, 0), (0, 15, 0)
PATIENT = {"minutes": 1000, "steps": 350}


@pytest.fixture(scope="module")
def labelled():
    return photopeak.simulate(BENCH, "beam", 9000, timing=True, seed=1)


@pytest.fixture(scope="module")
def untimed_model(labelled):
    return photopeak.train(BENCH, labelled, method="centroid", timing=False)


def lab_run(place, seed, events=5000, **settings):
    made = photopeak.simulate(
        BENCH, {"kind": "points", "points_mm": [place]}, events, timing=True, seed=seed, set=settings
    )
    batch = made.read(slice(None), ["event_id", "module", "time_ns", "light", "stamps_ps"])
    return batch | {"time_ns": batch["time_ns"] + 1e12 + 1e4 * batch["event_id"]}


@pytest.fixture(scope="module")
def runs():
    return [lab_run(place, 10 + k, **FAULTS) for k, place in enumerate(PLACES)]


def test_the_network_beats_the_formulas_but_not_the_bound_and_knows_its_errors(labelled, untimed_model, tmp_path):
    test, found = photopeak.simulate(BENCH, "beam", 5000, timing=True, seed=2), {}
    for method in ("first", "weighted", "network"):
        file = tmp_path / f"{method}.safetensors"
        photopeak.train(BENCH, labelled, positioning=untimed_model, time_method=method, output=file, **PATIENT)
        found[method] = photopeak.measure("timing", photopeak.position(file, test, pairs=False))
        assert found[method]["within_sigma"] == pytest.approx(0.683, abs=0.06)  # 4 sigma, with the 1,350 held out
    widths = {method: figures["ctr_fwhm_ps"] for method, figures in found.items()}
    assert widths["first"] == pytest.approx(photopeak.measure("timing", test)["ctr_fwhm_ps"], rel=0.01)
    assert found["network"]["cramer_rao_ps"] < widths["network"] < 0.9 * min(widths["first"], widths["weighted"])
    assert Timer.of(untimed_model) is None


def test_a_network_that_has_not_learnt_gives_way_to_the_formula(labelled, untimed_model):
    model = photopeak.train(BENCH, labelled, positioning=untimed_model, minutes=1000, steps=1)
    assert model.info["timing"]["method"] == "weighted" and Timer.of(model).network is None


def test_skews_and_walk_are_calibrated_without_true_times(labelled, untimed_model, runs):
    options = {"positioning": untimed_model, "time_method": "weighted"}
    calibrated = photopeak.train(BENCH, coincidences=list(map(Events, runs)), at=PLACES, **options)
    skews = channel_skews_ps(load_detector(BENCH, FAULTS))
    assert np.std(Timer.of(calibrated).arrays["skew_ps"] - skews) < 0.1 * skews.std()

    def measured(model, **settings):
        lines = photopeak.position(model, Events(lab_run((0, 5, 0), 7, **settings)))
        return photopeak.measure("timing", lines, source="point:0,5,0", window_kev=(200, 2000))

    flawless, mended = measured(photopeak.train(BENCH, labelled, **options)), measured(calibrated, **FAULTS)
    assert mended["ctr_rms_ps"] < 1.05 * flawless["ctr_rms_ps"] and abs(mended["bias_ps"]) < 20


def test_a_ring_s_lines_point_at_their_source_in_time_and_claim_no_duration():
    options = {"source": "point:12,0,0", "minutes": 1000}
    model = photopeak.train("annpet", method="com", time_method="first", examples=1000, optics="trace", **options)
    lines = photopeak.position(model, photopeak.simulate("annpet", options["source"], 700, timing=True, seed=1))
    ways = np.linalg.norm(lines["endpoints"].reshape(-1, 2, 3) - [12, 0, 0], axis=2)
    expected_ps, is_timed = (ways[:, 0] - ways[:, 1]) / 0.2998, np.isfinite(lines["tof_ps"])
    slope = np.median(lines["tof_ps"][is_timed] * np.sign(expected_ps[is_timed])) / np.median(np.abs(expected_ps))
    assert slope == pytest.approx(1, abs=0.5) and "time_ns" not in lines and np.all(lines["tof_sigma_ps"][is_timed] > 0)


def test_stamps_stay_unused_by_a_model_that_has_no_timing(labelled, untimed_model):
    assert "arrival_ps" not in photopeak.position(untimed_model, Events(labelled.read(slice(100))), pairs=False)


@pytest.mark.parametrize(
    ("change", "at", "words"),
    [
        (lambda run: run, PLACES[::-1], "Check the signs"),
        (lambda run: run | {"stamps_ps": run["stamps_ps"] / 1000}, PLACES, "stamps_ps in ps"),
        (lambda run: run | {"stamps_ps": run["stamps_ps"] + 1e15}, PLACES, "beyond a millisecond"),
        (lambda run: run | {"stamps_ps": run["stamps_ps"][:, :3]}, PLACES, "has 3 channels"),
        (lambda run: {name: x[:300] for name, x in run.items()}, PLACES, "timing needs 500"),
        (lambda run: {name: x for name, x in run.items() if name != "stamps_ps"}, PLACES, "has no stamps_ps"),
        (lambda run: run, None, "Give --at"),
        (lambda run: run, PLACES[:1], "one place for each"),
    ],
)
def test_a_calibration_refuses_what_cannot_be_right(untimed_model, runs, change, at, words):
    given = [Events(change(run)) for run in runs]
    with pytest.raises(photopeak.InputError, match=words):
        photopeak.train(BENCH, coincidences=given, at=at, positioning=untimed_model, time_method="first")


def test_a_sweep_over_a_timing_key_reports_the_time_resolution(tmp_path):
    options = {"method": "centroid", "examples": 1000, "test_events": 800, "source": "beam", "minutes": 1000}
    sharp, blurred = photopeak.sweep(BENCH, {"timing.sptr_ps": [50, 1000]}, output=tmp_path, **options)["points"]
    assert sharp["cramer_rao_ps"] < sharp["ctr_fwhm_ps"] < 0.7 * blurred["ctr_fwhm_ps"]
    assert "ctr fwhm (ps)" in (tmp_path / "report.html").read_text("utf-8")
