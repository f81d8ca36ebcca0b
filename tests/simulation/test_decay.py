"""A source that decays while its events are timed."""

import numpy as np
import pytest
from scipy import stats

import photopeak
from photopeak.data.events import BACKGROUND
from photopeak.simulation.readout.digitizer import Digitizer

RATE, HALF_LIFE_S = 2000.0, 10.0
LIFE_S = HALF_LIFE_S / np.log(2)


def digitized(count, batches=1, background=False):
    """Each decay lights two modules. With a background, every other one is the crystal's."""
    detector = photopeak.load_detector("block", {"acquisition.background": background})
    ids = np.repeat(np.arange(count), 2)
    columns = {"event_id": ids, "module": np.tile([0, 4], count), "deposit_kev": np.full(2 * count, 511, "f4")}
    columns["origin"] = (BACKGROUND * background * (ids % 2)).astype("u1")
    digitizer = Digitizer(detector, RATE, 0, half_life_s=HALF_LIFE_S)
    parts = [
        digitizer({name: column[rows] for name, column in columns.items()})
        for rows in np.split(np.arange(2 * count), batches)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in ("time_ns", "origin")}, digitizer


def test_decays_follow_the_exponential_law_until_the_source_is_spent():
    events, digitizer = digitized(40_000)
    seconds, atoms = events["time_ns"][::2] / 1e9, RATE * LIFE_S
    assert digitizer.time_ns == np.inf and abs(len(seconds) - atoms) < 4 * np.sqrt(atoms)
    assert stats.kstest(seconds / LIFE_S, "expon").pvalue > 1e-3


def test_the_crystals_background_keeps_its_rate():
    events = digitized(60_000, background=True)[0]
    seconds, is_own = events["time_ns"][::2] / 1e9, events["origin"][::2] == BACKGROUND
    assert np.array_equal(events["time_ns"][::2], events["time_ns"][1::2])  # a decay is kept or dropped whole
    assert stats.kstest(seconds[is_own] / seconds[-1], "uniform").pvalue > 1e-3
    assert stats.kstest(seconds[~is_own] / LIFE_S, stats.truncexpon(seconds[-1] / LIFE_S).cdf).pvalue > 1e-3


@pytest.mark.parametrize("background", [False, True])
def test_times_do_not_depend_on_the_batches(background):
    one, many = (digitized(6000, batches, background)[0]["time_ns"] for batches in (1, 12))
    assert np.array_equal(one, many)
