"""Calibrating a real module, against simulated ones whose faults are known."""

import numpy as np
import pytest
from conftest import EXAMPLES

import photopeak
from photopeak import InputError
from photopeak.metrics.beam_width import beam_errors
from photopeak.positioning.lab import corrections, twin
from photopeak.positioning.lab.channel_calibration import Neighbourhood
from photopeak.positioning.lab.flood import equalise, survey_flood
from photopeak.positioning.lab.spectrum import find_photopeak
from photopeak.positioning.lab.stage import fit_stage, hold_out, number_beams
from photopeak.positioning.lab.voxels import Voxels
from photopeak.positioning.networks import loop
from photopeak.positioning.windows import Windows
from photopeak.workflows import lab_calibration

DESCRIBED = EXAMPLES / "two-blocks.toml"
HIDDEN = {"materials.LYSO.photons_per_mev": 20_000, "surfaces.teflon.reflectivity": 0.85, "crystal.roughness_deg": 6}
GAINS = np.random.default_rng(0).normal(1, 0.15, 36)
SOLID = photopeak.load_detector(DESCRIBED).solid


@pytest.fixture(scope="module")
def flood():
    return photopeak.simulate(DESCRIBED, "flood", 24_000, set=HIDDEN, seed=5)


@pytest.fixture(scope="module")
def channels():
    return Neighbourhood(Windows(photopeak.load_detector(DESCRIBED), conditioned=True))


def readings(light, threshold=5):
    return 0.07 * GAINS * light * (light >= threshold) * (np.arange(36) != 14)


def gain_error(conditioning):
    ratio = (conditioning.gain / GAINS)[conditioning.live]
    return ratio.std() / ratio.mean()


@pytest.mark.parametrize("unit", [1e-4, 1, 3e5])
def test_the_photopeak_is_found_among_noise_triggers_and_a_higher_line(unit):
    random = np.random.default_rng(0)
    parts = random.exponential(8, 30_000), random.uniform(0, 340, 8000), random.normal(511, 26, 6000)
    above = random.uniform(0, 1060, 2500), random.normal(1275, 45, 500), [1e6]
    peak = find_photopeak(unit * np.concatenate([*parts, *above]))
    assert peak.centre == pytest.approx(511 * unit, rel=0.005) and peak.sigma == pytest.approx(26 * unit, rel=0.1)


def test_pedestals_and_dead_and_hot_channels_of_a_dense_readout(flood, channels):
    random, light = np.random.default_rng(1), flood["light"][:10_000]
    pedestals = random.normal(200, 20, 36)
    signal = GAINS * light
    signal[:, 3], signal[:, 20] = 0, random.exponential(300, len(light))
    survey = survey_flood(channels, np.rint(signal + pedestals + random.normal(0, 2, light.shape)), 511, "flood")
    assert (survey.dead.tolist(), survey.hot.tolist()) == ([3], [20])
    assert np.abs(survey.conditioning.pedestal - pedestals)[survey.conditioning.live].max() < 2  # the noise
    assert gain_error(survey.conditioning) < 0.15 / 2


@pytest.mark.parametrize("threshold", [0, 5])
def test_gains_need_neither_an_even_flood_nor_a_low_threshold(flood, channels, threshold):
    light, x = flood["light"], flood["first_position"][:, 0]
    uneven = np.random.default_rng(2).random(len(x)) < 0.6 + 0.03 * x  # from 0.2 to 1
    measured = readings(light[:16_000][uneven[:16_000]], threshold)
    survey = survey_flood(channels, measured, 511, "flood")
    # The block's mirror images make up for the twin's few events, whose noise alone would give gains 4 +- 1% off.
    others = light[16_000:].astype("f4").reshape(-1, 6, 6)
    mirrored = np.concatenate([np.flip(others, axes) for axes in ((), 1, 2, (1, 2))])
    twin_light = np.concatenate([mirrored, mirrored.transpose(0, 2, 1)]).reshape(-1, 36)
    matched = equalise(survey.conditioning, measured, 511, twin_light, is_fitted=True)
    assert survey.dead.tolist() == [14] and gain_error(matched) < 0.15 / 3


@pytest.mark.parametrize(("pitch_mm", "first_mm"), [(4.2, 0.0), (4.2, 0.9), (5.0, 0.0)])
def test_gains_are_found_from_beams_on_the_sensors_borders_or_beside_their_middles(flood, channels, pitch_mm, first_mm):
    from_beams = (flood["first_position"][:, ::2] - first_mm + pitch_mm / 2) % pitch_mm - pitch_mm / 2
    in_beams = np.all(np.abs(from_beams) < 0.75, axis=1)
    measured, twin_light = readings(flood["light"][in_beams]), flood["light"].astype("f4")[:, ::-1]
    survey = survey_flood(channels, measured, 511, "scan", is_scan=True)
    matched = equalise(survey.conditioning, measured, 511, twin_light, is_fitted=True, is_scan=True)
    # Four zones and two slopes are not fitted, which leaves that many of 35 parts of the gains' variance.
    assert gain_error(matched) < 0.15 * np.hypot(np.sqrt(6 / 35), 1 / 3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x[:, np.random.default_rng(0).permutation(36)], "channel map"),
        (lambda x: 500 - x, "Turn their sign"),
        (lambda x: x[:500], "500 events"),
        (lambda x: x * (np.arange(36) < 12), "never change"),
    ],
)
def test_a_flood_that_cannot_be_right_is_refused(flood, change, words):
    with pytest.raises(InputError, match=words):
        photopeak.train(DESCRIBED, flood=change(readings(flood["light"][:5000])))


def test_a_flood_alone_gives_a_model_as_good_as_the_truth_does(tmp_path, flood, brief_calibration, monkeypatch):
    events = {
        "light": readings(flood["light"]),
        "position": flood["first_position"],
        "deposit_kev": flood["deposit_kev"],
    }
    known, test = (
        {name: column[rows] for name, column in events.items()} for rows in (slice(20_000), slice(20_000, None))
    )
    path = tmp_path / "model.safetensors"
    monkeypatch.setattr(twin, "_MOST_TRACED", 1000)  # only the photons' statistics tell the light yield
    monkeypatch.setattr(lab_calibration, "_MOST_TWIN_EVENTS", 40_000)  # tracing them takes most of the time
    monkeypatch.setattr(loop, "_MOST_EPOCHS", 8)
    options = {"source": "flood", "optics": "trace"}  # a brief calibration's light table is too noisy to match
    model = photopeak.train(DESCRIBED, flood=known["light"][:10_000], minutes=1000, output=path, **options)
    monkeypatch.setattr(loop, "_MOST_EPOCHS", 12)  # as many examples
    oracle = photopeak.train(DESCRIBED, known, set={"sensor.gain_spread": 0.15}, minutes=1000)
    found = photopeak.position(path, test)
    ours, best = (photopeak.measure("position", x)["mae_mm"] for x in (found, photopeak.position(oracle, test)))
    assert all(ours[axis] < 1.2 * best[axis] for axis in best)
    assert np.array_equal(found["position"], photopeak.position(model, test)["position"], equal_nan=True)

    report = model.info["modules"]["0"]
    assert report["twin"]["materials.LYSO.photons_per_mev"] == pytest.approx(20_000, rel=0.25)  # described: 32,000
    assert report["mismatch"]["twin"] < report["mismatch"]["described"] / 2
    for low, high in ((200, 330), (510, 512)):
        band = (test["deposit_kev"] > low) & (test["deposit_kev"] < high)
        assert np.median(found["energy_kev"][band] / test["deposit_kev"][band]) == pytest.approx(1, abs=0.04)
    windowed = photopeak.position(model, test, window_kev=(400, 650))
    outside = (found["energy_kev"] < 400) | (found["energy_kev"] > 650)
    assert np.array_equal(np.isnan(windowed["position"][:, 0]), outside)
    assert windowed.info["events_outside_window"] + windowed.info["events_without_light"] == outside.sum()
    with pytest.raises(InputError, match="module 1, and the model was calibrated only for 0"):
        photopeak.position(model, test | {"module": np.ones(4000, int)})
    assert len(photopeak.show(path, output=tmp_path / "steps.png").figure.subfigs[0].axes) > 12


def test_a_layout_and_labels_without_depth_are_enough(tmp_path, flood, monkeypatch):
    monkeypatch.setattr(loop, "_MOST_EPOCHS", 12)
    layout = {"crystal": {"width_mm": 25.2, "thickness_mm": 8, "length_mm": 25.2}, "sensor": {"pitch_mm": 4.2}}
    light, true = readings(flood["light"]), flood["first_position"][:, ::2]
    stage = np.round(true / 1.5) * 1.5 + [40, 20]  # its x and y, on a grid that is as fine as the beam is wide
    model = photopeak.train(layout, {"light": light[:20_000], "position": stage[:20_000]}, beam_mm=1.5, minutes=1000)
    report = model.info["modules"]["0"]
    assert report["not_learned"] == ["depth"] and report["scan"]["stage_offset_mm"] == pytest.approx(
        [40, 0, 20], abs=0.4
    )
    found = photopeak.position(model, {"light": light[20_000:], "position": true[20_000:]})
    errors = photopeak.measure("position", found)["mae_mm"]
    assert set(errors) == {"tangential", "axial", "mean"} and errors["mean"] < 4.2 / 4
    assert np.nanmax(np.abs(found["position"][:, 1])) < 1e-3 and np.nanmin(found["sigma"][:, 1]) > 2
    for refused in (lambda: photopeak.simulate(layout), lambda: photopeak.train(layout, flood=light)):
        with pytest.raises(InputError, match="layout"):
            refused()


def scan(steps, offset, background=20):
    """Labels, beam numbers and rough positions of a fan beam 1 mm wide, with 1,000 rays a step."""
    random = np.random.default_rng(3)
    x = np.repeat(steps, 1000) + random.uniform(-0.5, 0.5, 1000 * len(steps))
    hit = np.abs(x) < 12.6
    labels = np.full((hit.sum() + background * len(steps), 3), np.nan)
    labels[:, 0] = np.concatenate([np.repeat(steps, 1000)[hit], np.repeat(steps, background)]) + offset
    seen = np.concatenate([0.7 * x[hit] + 0.4, random.uniform(-8, 8, background * len(steps))])
    return labels, number_beams(labels), np.column_stack([seen, 0 * seen, 0 * seen])


@pytest.mark.parametrize(
    ("steps", "offset", "expected", "tolerance"),
    [
        (np.arange(-15, 15, 0.5), 31.3, 31.3, 0.05),
        (np.arange(-15.3, 16, 1), 0.6, 0.6, 0.1),
        (np.arange(-15, 16, 5.0), 0, 0, 0),  # the edges allow the labels as they are
        (np.arange(-10, 11, 5.0), 0, 0, 0),
        (np.arange(-10, 11, 5.0), -25, -25, 0.7),  # only the light can tell
    ],
)
def test_the_stages_offset(steps, offset, expected, tolerance):
    assert fit_stage(SOLID, *scan(steps, offset), 2.5, 1, "scan").offset[0] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("factor", [-1, 0.1])
def test_a_stage_that_runs_backwards_or_in_cm_is_refused(factor):
    labels, beams, rough = scan(np.arange(-10, 11, 1.0), 0)
    with pytest.raises(InputError, match="as the label x rises"):
        fit_stage(SOLID, factor * labels, beams, rough, 2.5, 1, "scan")


def test_whole_beam_positions_from_inside_the_scan_are_held_out():
    labels, beams, _ = scan(np.arange(-10, 11, 1.0), 0)
    held = hold_out(labels, beams, 0)
    assert len(np.unique(labels[held, 0])) == 3 and np.abs(labels[held, 0]).max() < 10
    assert not np.isin(labels[held, 0], labels[~held, 0]).any()


def test_the_sensors_offset_is_found_under_a_sloping_flux():
    random = np.random.default_rng(4)
    twin, true = random.uniform(-12.6, 12.6, (2, 400_000, 3))
    measured = true[random.random(len(true)) < 0.8 + 0.01 * true[:, 0]] - [0.5, 0, 0]
    assert corrections.sensor_offset(SOLID, measured, twin) == pytest.approx([0.5, 0, 0], abs=0.08)


def test_energy_is_calibrated_by_position():
    random, voxels = np.random.default_rng(5), Voxels(SOLID)
    points = random.uniform(SOLID.hull.min(axis=0), SOLID.hull.max(axis=0), (40_000, 3))
    true = np.where(random.random(len(points)) < 0.6, 511, random.uniform(0, 340, len(points)))
    seen = true * random.normal(1, 0.04, len(true)) * 3 * (1 + 0.1 * np.cos(points[:, 0] / 5) + 0.01 * points[:, 1])
    factors = corrections.energy_factors(voxels, points[:30_000], seen[:30_000], 511)
    peak = (seen * Voxels.look_up(factors, voxels.cells(points)))[30_000:][true[30_000:] == 511]
    assert peak.mean() == pytest.approx(511, rel=0.005) and peak.std() / 511 < 1.1 * 0.04


@pytest.mark.parametrize("is_slit", [False, True])
def test_the_beams_width_is_taken_out_of_errors_with_tails(is_slit):
    random, count = np.random.default_rng(6), 100_000
    own = random.normal(0, np.where(random.random(count) < 0.7, 0.35, 2))
    round_beam = np.sqrt(random.random(count)) * np.cos(random.uniform(0, 2 * np.pi, count))
    errors = own + 0.75 * (random.uniform(-1, 1, count) if is_slit else round_beam)
    found = beam_errors(np.column_stack([errors, errors * (np.nan if is_slit else 1)]), ("x", "z"), 1.5)["x"]
    assert found["mae_mm"] > 1.15 * np.abs(own).mean()
    assert found["mae_without_beam_mm"] == pytest.approx(np.abs(own).mean(), rel=0.02)
    gaussian = beam_errors(random.normal(0, 0.5, (count, 1)), ("x",), 0)["x"]
    assert gaussian["fwhm_without_beam_mm"] == pytest.approx(2.355 * 0.5, rel=0.04)
