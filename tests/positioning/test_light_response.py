"""What a flood tells of the light response and of the readout, against closed forms."""

import numpy as np
import pytest
from conftest import EXAMPLES
from scipy.spatial import KDTree

import photopeak
from photopeak.positioning.lab.channel_calibration import Neighbourhood
from photopeak.positioning.lab.flood import survey_flood
from photopeak.positioning.lab.response import Response
from photopeak.positioning.lab.spectrum import find_photopeak
from photopeak.positioning.windows import Windows

DETECTOR = photopeak.load_detector(EXAMPLES / "two-blocks.toml")


def flood(seed, events, power, haze):
    """Flashes of 511 keV, whose light falls as a power of the distance. Also gives their light without noise."""
    random, hull = np.random.default_rng(seed), DETECTOR.solid.hull
    points = random.uniform(hull.min(axis=0), hull.max(axis=0), (events, 3)).astype("f4")
    mean = (np.sum((points[:, None] - DETECTOR.readout.positions) ** 2, axis=2) + 9) ** (-power / 2)
    mean = 511 * ((1 - haze) * mean / mean.sum(axis=1, keepdims=True) + haze / DETECTOR.channels)
    truth = {"first_position": points, "centroid": points, "second_position": np.full_like(points, np.nan)}
    return truth | {"deposit_kev": np.full(events, 511.0), "light": random.poisson(4 * mean).astype("f4") / 4}, mean


@pytest.mark.parametrize(("power", "haze"), [(4, 0.3), (2.5, 0.0)])
def test_the_flood_corrects_a_wrong_light_response(power, haze):
    (twin, _), (measured, _) = flood(0, 4000, 3.2, 0.05), flood(1, 4000, power, haze)
    roots = np.sqrt(twin["light"])
    components = np.linalg.svd(roots - roots.mean(axis=0), full_matrices=False)[2][:8].T
    tree = KDTree(roots @ components)

    def locate(light):
        return twin["centroid"][tree.query(np.sqrt(light.clip(0)) @ components, 4)[1]].mean(axis=1)

    response = Response(DETECTOR, 511, 0)
    assert response.fit(measured["light"], twin, 0.25, lambda light: light, locate) > 1
    (truth, wanted), described = flood(2, 500, power, haze), flood(2, 500, 3.2, 0.05)[1]
    learnt = np.mean([response.light(truth) for _ in range(30)], axis=0)
    assert np.abs(learnt - wanted).mean() < np.abs(described - wanted).mean() / 2


@pytest.mark.parametrize("readout", ["plain", "whole numbers", "clipped", "brightest"])
def test_a_twin_is_clipped_and_cut_as_the_readout_is(readout):
    light = flood(0, 3000, 3, 0.1)[0]["light"] + np.random.default_rng(1).random((3000, 36), "f4")
    cut = {
        "plain": light,
        "whole numbers": np.rint(light),
        "clipped": np.minimum(light, 60),
        "brightest": light * (light >= np.sort(light, axis=1)[:, [-12]]),
    }[readout]
    found = survey_flood(Neighbourhood(Windows(DETECTOR, conditioned=True)), cut, 511, "flood").conditioning
    assert (found.ceiling is not None, found.brightest is not None) == (readout == "clipped", readout == "brightest")
    assert np.allclose(found(light), found(cut), atol=1e-3) or readout == "whole numbers"


@pytest.mark.parametrize("resolution", [0.1, 0.35, 0.5])
def test_the_energy_resolution_follows_the_data(resolution):
    random = np.random.default_rng(0)
    energies = np.concatenate([np.full(20_000, 511), random.uniform(0, 340, 10_000)])
    peak = find_photopeak(energies * random.normal(1, resolution / 2.355, len(energies)))
    assert peak.resolution == pytest.approx(resolution, rel=0.1)
