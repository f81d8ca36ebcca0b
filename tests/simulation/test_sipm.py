import json
from pathlib import Path

import numpy as np
import pytest

import photopeak
from photopeak.simulation.readout.sipm import Sipms

# The sensor of SimSiPM's own benchmark, on light that decays in 40 ns.
SENSOR = {
    "active_mm": 3,
    "pitch_mm": 3.2,
    "pde": 1,
    "gate_ns": 300,
    "dark_khz_per_mm2": 500 / 9,
    "crosstalk": 0.1,
    "afterpulse": 0.03,
}
SIMSIPM = json.loads((Path(__file__).parents[1] / "data" / "simsipm" / "moments.json").read_text())
QUIET = {"dark_khz_per_mm2": 0, "crosstalk": 0, "afterpulse": 0, "cell_gain_spread": 0, "gate_ns": 5000}


def charges(photons, rows=400, **sensor):
    detector = photopeak.load_detector("block", {"sensor": SENSOR | sensor, "materials.LYSO.decay_ns": 40})
    light, zeros = np.full((rows, detector.channels), photons, np.uint16), np.zeros(rows, int)
    return Sipms(detector, 20_000).charges(light, np.arange(rows), zeros, zeros, 0, 0).astype(float)


@pytest.mark.parametrize(
    ("photons", "recovery_from"),
    [(1, "last"), (10, "last"), (100, "last"), (1000, "last"), (3000, "first"), (10_000, "first")],
)
def test_charge_matches_simsipm(photons, recovery_from):
    """SimSiPM counts a cell's recovery from its first avalanche, which shows once cells fire three times."""
    ours, theirs = charges(photons, recovery_from=recovery_from), SIMSIPM[str(photons)]
    assert ours.mean() == pytest.approx(theirs["mean"], rel=0.02)
    assert ours.std() == pytest.approx(theirs["sd"], rel=0.05)


@pytest.mark.parametrize("photons", [5, 900, 15_000])
def test_cells_that_never_recover_saturate_like_balls_in_boxes(photons):
    found, cells = charges(photons, **QUIET | {"recovery_ns": 1e5}), 3600
    empty, both_empty = (1 - 1 / cells) ** photons, (1 - 2 / cells) ** photons
    variance = cells * (empty + (cells - 1) * both_empty - cells * empty**2)
    assert found.mean() == pytest.approx(cells * (1 - empty), rel=0.01)
    assert found.std() == pytest.approx(np.sqrt(variance), rel=0.05, abs=0.01)


def test_crosstalk_follows_borels_distribution():
    found = np.rint(charges(1, **QUIET | {"crosstalk": 0.1}))
    assert [np.mean(found == 1), np.mean(found == 2)] == pytest.approx([np.exp(-0.1), 0.1 * np.exp(-0.2)], abs=0.004)


def test_dark_counts_add_their_rate_times_the_gate():
    assert charges(0, **QUIET | {"dark_khz_per_mm2": 100}).mean() == pytest.approx(0.9e-3 * 5000, rel=0.01)


def test_gains_noise_threshold_and_dead_channels():
    found = charges(100, **QUIET, gain_spread=0.15, electronic_noise_pe=4, dead_channels=[7], dead_fraction=0.1)
    live = found[:, found.any(axis=0)]
    assert not found[:, 7].any() and 0.82 < live.shape[1] / found.shape[1] < 0.97
    assert live.mean(axis=0).std() / live.mean() == pytest.approx(0.15, abs=0.03)
    assert live.std(axis=0).mean() == pytest.approx(np.hypot(4, charges(100, **QUIET).std()), rel=0.02)
    cut = charges(0, **QUIET, electronic_noise_pe=2, threshold_pe=2)
    assert np.mean(cut > 0) == pytest.approx(0.1587, abs=0.005) and cut[cut != 0].min() >= 2


def test_noise_acts_on_the_same_photons_that_ideal_counts_show():
    noisy, ideal = (photopeak.simulate("onchip", events=100, set={"sensor.noise": on})["light"] for on in (True, False))
    assert ideal.dtype.kind == "u" and np.corrcoef(noisy.ravel(), ideal.ravel())[0, 1] > 0.99
