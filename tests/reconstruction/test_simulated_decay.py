from dataclasses import replace

import numpy as np
import pytest

import photopeak
from photopeak import InputError, Lines

ACTIVITY_BQ, HALF_LIFE_S = 2500, 122.24
SOURCE = {"kind": "points", "points_mm": [[6, -4, 2]], "isotope": "O-15", "activity_bq": ACTIVITY_BQ}


@pytest.fixture(scope="module")
def lines():
    return photopeak.convert(photopeak.simulate("block", SOURCE, optics="none", seconds=2 * HALF_LIFE_S), pairs=True)


def frames_bq(lines):
    image = photopeak.reconstruct(lines, frames=2, voxel_mm=3, iterations=5)
    return image.values.sum(axis=(0, 1, 2)) * 0.027, image.info["decay_corrected"]


def test_a_simulated_source_decays_and_its_frames_give_the_activity_at_the_start(lines):
    early, late = np.histogram(lines["time_ns"], 2)[0]
    assert abs(early - 2 * late) < 4 * np.sqrt(early + 4 * late)
    found, is_corrected = frames_bq(lines)
    assert is_corrected and found == pytest.approx([ACTIVITY_BQ] * 2, rel=0.05)


def test_lines_of_a_source_that_was_simulated_as_steady_stay_uncorrected(lines):
    steady = Lines(lines.read(slice(None)), acquisition=replace(lines.acquisition, source_decays=None))
    found, is_corrected = frames_bq(steady)
    assert not is_corrected and found == pytest.approx(ACTIVITY_BQ / np.log(2) * np.array([1 / 2, 1 / 4]), rel=0.05)


def test_nu4_takes_the_mean_activity_also_after_a_cut(lines):
    late = lines.select(lines["time_ns"] > 1e9 * HALF_LIFE_S)
    whole, part = (photopeak.measure("nu4-sensitivity", given)["points"][0] for given in (lines, late))
    assert whole["cps_per_bq"] == pytest.approx(whole["counts"] / lines.acquisition.decays, rel=0.01)
    assert part["cps_per_bq"] == pytest.approx(whole["cps_per_bq"], rel=4 / np.sqrt(part["counts"]))


def test_more_events_than_the_source_has_decays_are_refused():
    with pytest.raises(InputError, match="has all decayed"):
        photopeak.simulate("block", SOURCE | {"activity_bq": 1}, 1000, optics="none")
