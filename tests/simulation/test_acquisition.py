import numpy as np
import pytest
from conftest import assert_share
from scipy import stats

import photopeak

# Every photon of this beam stops in the camera, so the rate of events is the activity.
SOFT = {"kind": "pencil", "energy_kev": 20}


def run(activity, count=40_000, optics="none", **changes):
    changes = {f"acquisition.{key}": value for key, value in changes.items()} | {"sensor.noise": False}
    return photopeak.simulate("anger", SOFT, count, optics=optics, activity_bq=activity, set=changes)


def test_slow_events_come_as_a_poisson_process():
    events = photopeak.simulate("block", "point:0,0,0", optics="none", activity_bq=100, seconds=1000)
    times = np.unique(events["time_ns"]) / 1e9
    assert 999 < times[-1] < 1000 and abs(events.info["primaries"] - 100_000) < 4 * np.sqrt(100_000)
    assert stats.kstest(np.diff(times) * len(times) / 1000, "expon").pvalue > 1e-3


@pytest.mark.parametrize("activity", [3e4, 3e5, 1e6])
@pytest.mark.parametrize("paralysable", [False, True])
def test_dead_time_losses_follow_the_textbook(activity, paralysable):
    events, load = run(activity, dead_time_ns=1500, paralysable=paralysable), activity * (1000 + 1500) * 1e-9
    expected = activity * (np.exp(-load) if paralysable else 1 / (1 + load))
    assert len(events) / events.info["seconds"] == pytest.approx(expected, rel=4 / np.sqrt(len(events)))


def test_pile_up_adds_the_light_that_comes_within_the_gate():
    events = run(5e5, 10_000, "trace")
    assert_share(np.sum(events["piled_kev"] == 0), len(events), np.exp(-0.5))
    within_gate_ns = 1000 - 230 * (1 - np.exp(-1000 / 230))
    assert events["piled_kev"].mean() == pytest.approx(20 * 5e-4 * within_gate_ns, rel=0.06)  # 4 standard errors
    light, alone = events["light"].sum(axis=1), events["piled_kev"] == 0
    assert light.mean() / light[alone].mean() == pytest.approx(1 + events["piled_kev"].mean() / 20, rel=0.005)


def test_randoms_come_at_twice_the_window_times_the_singles_rates(heads):
    changes = {"acquisition.coincidence_ns": 20, "sensor.gate_ns": 1, "acquisition.energy_window_kev": [120, 200]}
    single = {"kind": "points", "points_mm": [[0, 0, 0]], "energy_kev": 140}
    events = photopeak.simulate(heads, single, 400_000, optics="none", activity_bq=2e6, set=changes)
    rates = np.bincount(events["module"]) / events.info["seconds"]
    randoms = (np.diff(events["event_id"]) == 0) & (np.diff(events["module"]) != 0)
    assert (np.diff(events["decay_id"])[randoms] > 0).all()
    expected = 2 * 20e-9 * rates.prod() * events.info["seconds"]
    assert abs(randoms.sum() - expected) < 4 * np.sqrt(expected)


def test_the_energy_window_sees_the_energy_resolution():
    sigma = 0.1 * np.sqrt(511 * 20) / 2.355
    events = run(None, energy_window_kev=[20 - sigma, 20 + sigma], energy_resolution=0.1)
    assert len(events) / events.info["primaries"] == pytest.approx(0.6827, abs=0.012)  # 1% scatter back out
