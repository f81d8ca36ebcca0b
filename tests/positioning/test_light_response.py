"""What a flood tells of the light response and of the readout, against closed forms."""

import numpy as np
import pytest
from conftest import EXAMPLES

import photopeak
from photopeak.positioning.lab import response
from photopeak.positioning.lab.channel_calibration import Neighbourhood
from photopeak.positioning.lab.drift import gains_in_time
from photopeak.positioning.lab.flood import survey_flood
from photopeak.positioning.lab.light_model import LightModel, can_model
from photopeak.positioning.lab.pieces import piece_cells
from photopeak.positioning.lab.spectrum import find_photopeak
from photopeak.positioning.windows import Windows
from photopeak.simulation.readout.multiplexer import Multiplexer

DETECTOR = photopeak.load_detector(EXAMPLES / "two-blocks.toml")
ANGER = photopeak.load_detector(EXAMPLES / "two-blocks.toml", {"readout.signals": "anger"})
SLABS, PIXELS = (photopeak.load_detector(EXAMPLES / f"{name}.toml") for name in ("slabs", "light-sharing"))


def flood(seed, events, power, haze, detector=DETECTOR):
    """Flashes whose light falls as a power of the distance, a third of them under 511 keV. Also gives it without noise.

    The light of a slab or a pixel comes from its middle.
    """
    random, hull = np.random.default_rng(seed), detector.solid.hull
    low, high = hull.min(axis=0), hull.max(axis=0) - [0, detector.solid.guide_mm, 0]
    points = random.uniform(low, high, (events, 3)).astype("f4")
    pieces, lamps = np.array(detector.description.crystal.pieces[::2]), points.copy()
    middles = low[::2] + (piece_cells(detector, points) + 0.5) / pieces * (high - low)[::2]
    lamps[:, ::2] = np.where(pieces > 1, middles, points[:, ::2])
    if pieces.max() > 1:
        lamps[:, 1] = high[1] - (high[1] - lamps[:, 1]) / 8
    kev = np.where(random.random(events) < 1 / 3, random.uniform(100, 340, events), 511)
    mean = (np.sum((lamps[:, None] - detector.readout.positions) ** 2, axis=2) + 9) ** (-power / 2)
    mean = kev[:, None] * ((1 - haze) * mean / mean.sum(axis=1, keepdims=True) + haze / detector.channels)
    truth = {"first_position": points, "centroid": points, "second_position": np.full_like(points, np.nan)}
    light = random.poisson(4 * mean) + random.normal(0, 0.3, mean.shape)
    return truth | {"deposit_kev": kev, "light": light.astype("f4") / 4}, mean


def surveyed(readings, detector=DETECTOR):
    return survey_flood(Neighbourhood(Windows(detector, conditioned=True)), readings, 511, "flood", True).conditioning


def position_error(light, true, templates, places):
    """The mean absolute one across the face, of the template that is most like each pattern."""
    roots = np.sqrt(templates / templates.sum(axis=1, keepdims=True), dtype="f4")
    return np.abs(places[np.argmax(np.sqrt(light.clip(0)) @ roots.T, axis=1)] - true)[:, ::2].mean()


@pytest.mark.parametrize(
    ("detector", "power", "haze", "readout"),
    [
        (DETECTOR, 4.5, 0.3, "linear"),
        (DETECTOR, 4.5, 0.3, "time over threshold"),
        (SLABS, 5, 0.2, "linear"),
        (PIXELS, 2.2, 0.1, "linear"),
        (ANGER, 4.5, 0.4, "summed"),
    ],
    ids=["block", "time over threshold", "slabs", "pixels", "anger"],
)
def test_the_flood_corrects_a_wrong_light_response(detector, power, haze, readout, monkeypatch):
    monkeypatch.setattr(response, "_MOST_FITTED", 2500)
    monkeypatch.setattr(response, "_ROUNDS", 12)
    matrix = detector.readout.matrix
    patterns = np.asarray if matrix is None else Multiplexer(matrix).patterns

    def read(charge):
        if readout == "summed":  # through four unequal amplifiers
            return patterns((charge @ matrix.T * [1.1, 1, 1, 0.9]) @ np.linalg.pinv(matrix).T)
        return 7 * charge if readout == "linear" else np.log(np.maximum(charge, 1))

    twin, charge = flood(0, 10_000, 3.2, 0.05, detector)[0], flood(1, 4000, power, haze, detector)[0]["light"]
    learnt, readings = response.Response(detector, 511, 0, patterns), read(charge)
    assert learnt.fit(surveyed(readings, detector), readings, twin, 0.25, np.inf)
    assert (learnt.conditioning.curvature is None) == (readout != "time over threshold")

    (flashes, wanted), described = flood(2, 6000, power, haze, detector), flood(2, 6000, 3.2, 0.05, detector)[1]
    test = flood(3, 2000, power, haze, detector)[0]
    light, true, places = test["light"], test["first_position"], flashes["first_position"]
    found = learnt.light(flashes | {"deposit_kev": 1000 * flashes["deposit_kev"]}).clip(0)  # too bright for noise
    wanted, described = patterns(wanted).clip(0), patterns(described).clip(0)
    error = position_error(learnt.conditioning(read(light)), true, found, places)
    # A flood alone is to come within 25% of the truth's error. So many events measure each error to 2%.
    assert error < 1.25 * position_error(patterns(light), true, wanted, places)
    if readout != "time over threshold":  # whose light has the curve's error too
        assert np.abs(found / 1000 - wanted).mean() < np.abs(described - wanted).mean() / 2
    if readout != "summed":
        dim, bright = (np.mean(learnt.conditioning(readings)[np.abs(charge / level - 1) < 0.1]) for level in (10, 100))
        # A strong bend is found in steps of a tenth of this one. Left as it is, time over threshold would give 0.3.
        assert np.log10(bright / dim) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", ["two-blocks", "cylinder", "slabs", "light-sharing"])
def test_the_models_score_is_the_adjoint_of_its_light(name):
    detector, random = photopeak.load_detector(EXAMPLES / f"{name}.toml"), np.random.default_rng(0)
    model = LightModel(detector)
    model.set_knots(random.random(model.knots.shape))
    places, values = random.random((50, 3), "f4") * model.size, random.random((50, detector.channels))
    assert can_model(detector)
    assert np.sum(model.mean(places) * values) / 50 == pytest.approx(np.sum(model.score(places, values) * model.knots))


@pytest.mark.parametrize("readout", ["plain", "whole numbers", "clipped", "brightest"])
def test_a_twin_is_clipped_and_cut_as_the_readout_is(readout):
    light = flood(0, 3000, 3, 0.1)[0]["light"].clip(0) + np.random.default_rng(1).random((3000, 36), "f4")
    cut = {
        "plain": light,
        "whole numbers": np.rint(light),
        "clipped": np.minimum(light, 60),
        "brightest": light * (light >= np.sort(light, axis=1)[:, [-12]]),
    }[readout]
    found = surveyed(cut)
    assert (found.ceiling is not None, found.brightest is not None) == (readout == "clipped", readout == "brightest")
    assert np.allclose(found(light), found(cut), atol=1e-3) or readout == "whole numbers"


@pytest.mark.parametrize("events", [5000, 25_000])
@pytest.mark.parametrize("cause", ["nothing", "drift", "a source that moves"])
def test_a_drift_is_found_and_nothing_else_is_taken_for_one(cause, events):
    random, moments = np.random.default_rng(events), np.arange(events)
    true = np.where(random.random(events) < 0.6, 511, random.uniform(0, 340, events)) * random.normal(1, 0.05, events)
    gains = np.linspace(0.95, 1.05, events) if cause != "nothing" else np.ones(events)
    anchors = moments * 20 // events if cause == "a source that moves" else random.integers(20, size=events)
    found = gains_in_time(anchors, true * gains, moments)
    assert np.abs(found - gains).mean() < 0.005 if cause == "drift" else found is None


@pytest.mark.parametrize("resolution", [0.1, 0.35, 0.5])
def test_the_energy_resolution_follows_the_data(resolution):
    random = np.random.default_rng(0)
    energies = np.concatenate([np.full(20_000, 511), random.uniform(0, 340, 10_000)])
    peak = find_photopeak(energies * random.normal(1, resolution / 2.355, len(energies)))
    assert peak.resolution == pytest.approx(resolution, rel=0.1)
