"""Real scintillators, photomultipliers and APDs, slabs and multiplexed readout."""

import numpy as np
import pytest
from conftest import EXAMPLES, assert_share

import photopeak
from photopeak import InputError, load_detector
from photopeak.detector.spectra import pde_by_band
from photopeak.detector.symmetry import mirror_signs
from photopeak.simulation.optics.electron_response import electron_response
from photopeak.simulation.readout.sipm import Sipms

CUBE = {
    "crystal": {"shape": "box", "material": "NaI", "width_mm": 10, "thickness_mm": 10, "length_mm": 10},
    "faces": dict.fromkeys(("front", "left", "right", "top", "bottom"), "black") | {"back": "sensor"},
    "sensor": {"pitch_mm": 10, "active_mm": 10, "pde": 0.05},
}


def photons_born(material, kev, events=2000, **changes):
    source, changes = {"kind": "pencil", "energy_kev": kev}, changes | {"crystal.material": material}
    found = photopeak.simulate(CUBE, source, events, set=changes)
    return found["fates"].sum(axis=1)[found["deposit_kev"] > kev - 0.1]


@pytest.mark.parametrize(("material", "kev", "published"), [("NaI", 20, 1.17), ("NaI", 100, 1.11)])
def test_the_yield_of_gamma_rays_follows_the_published_curve(material, kev, published):
    relative = photons_born(material, kev).mean() / kev / (photons_born(material, 662).mean() / 662)
    assert relative == pytest.approx(published, abs=0.025)


def test_lyso_gives_57_percent_of_its_stated_yield_at_10_kev():
    assert photons_born("LYSO", 10).mean() / (10 * 32) == pytest.approx(0.57, abs=0.02)


def test_the_intrinsic_resolution_is_the_width_of_an_absorbed_662_kev_gamma_ray():
    changes = {"materials.own": {"formula": "BaF2", "density_g_cm3": 4.9, "refractive_index": 1.5}}
    changes |= {"materials.own.photons_per_mev": 10_000, "materials.own.intrinsic_resolution": 0.08}
    born = photons_born("own", 662, 8000, **changes)
    expected = np.hypot(0.08 / 2.355, 6620**-0.5)
    assert born.std() / born.mean() == pytest.approx(expected, rel=4 / np.sqrt(2 * len(born)))


def test_delta_rays_spread_the_light_as_tracks_drawn_one_by_one_do():
    from photopeak.simulation.optics import electron_response as model

    material = load_detector("block", {"materials.LYSO.intrinsic_resolution": None}).description.scintillator
    response, (stopping, landau, excitation) = electron_response(material), model._stopping_mev_cm(material)
    random, start, light = np.random.default_rng(0), 200.0, np.zeros(4000)

    def mean_light(kev):
        return kev * np.interp(kev, model._KEV, response.relative_yield)

    for kev in np.arange(start - 1, 1, -2):  # each 2 keV of the track has a Poisson number of hard collisions
        rate = 2 * np.interp(kev, model._KEV, landau / stopping) * max(1 / excitation - 2 / kev, 0)
        track = np.repeat(np.arange(len(light)), random.poisson(rate, len(light)))
        delta = 1 / random.uniform(2 / kev, max(1 / excitation, 2 / kev), len(track))  # Rutherford's spectrum
        light += np.bincount(track, mean_light(delta) + mean_light(kev - delta) - mean_light(kev), len(light))
    # Moller's exchange terms, which this leaves out, take a few percent.
    assert 2.355 * light.std() / mean_light(start) == pytest.approx(response.fwhm(start), rel=0.08)


def test_a_wrapped_lyso_block_has_the_width_that_labs_measure():
    events = photopeak.simulate("block", "beam", 2000)
    first, middle, third = np.percentile(events["light"].sum(axis=1)[events["deposit_kev"] > 510.9], [25, 50, 75])
    assert 0.09 < 2.355 * (third - first) / 1.349 / middle < 0.13


@pytest.mark.parametrize(
    ("name", "changes", "light"),
    [
        *((paper, {}, "ideal") for paper in ("annpet", "onchip", "imager4pi")),
        ("block", {}, "real"),
        ("block", {"sensor.noise": False}, "ideal"),
        ("block", {"materials.LYSO.resolution_scale": 4}, "ideal"),
        ("block", {"sensor.noise": False, "crystal.light": "real"}, "real"),
        (CUBE, {}, "real"),
    ],
)
def test_light_is_real_unless_the_description_says_otherwise_and_stays_so_when_stored(name, changes, light):
    detector = load_detector(name, changes)
    assert detector.description.crystal.light == light
    assert load_detector(detector.tables()).description == detector.description


def test_a_description_that_the_first_release_stored_keeps_its_ideal_light():
    tables = load_detector("block").tables()
    del tables["crystal"]["light"], tables["sensor"]["spectral_response"]
    assert load_detector(tables).description.crystal.light == "ideal"


def test_emission_meets_the_spectral_response():
    def pde(**changes):
        return pde_by_band(load_detector("block", changes).description)[0]

    assert pde(**{"crystal.material": "CsI", "materials.CsI.emission_fwhm_nm": 0}) == pytest.approx(0.37)
    half = {"sensor.spectral_response": [[419.99, 0], [420.01, 1]]}  # half of LYSO's band lies on either side
    assert pde(**half) == pytest.approx(0.25)
    assert pde(**{"crystal.material": "CsI", "sensor.pde": 0.3}) == 0.3


@pytest.mark.parametrize(("part", "excess", "noise"), [("R6236", 1.15, 0), ("S8550", 2.0, 10)])
@pytest.mark.parametrize("photons", [3, 5000])
def test_a_photomultiplier_or_apd_has_its_excess_noise(part, excess, noise, photons):
    sensor = {"part": part, "pitch_mm": 10, "active_mm": 10, "gate_ns": 230}
    rows, share = np.arange(40_000), 1 - np.exp(-1)
    light = np.full((len(rows), 1), photons, np.uint16)
    charge = Sipms(load_detector(CUBE | {"sensor": sensor}), 6000).charges(light, rows, 0 * rows, 0 * rows, 0, 0)
    variance = photons * share * (excess - 1) + photons * share * (1 - share) + noise**2
    assert charge.mean() == pytest.approx(photons * share, abs=4 * np.sqrt(variance / len(rows)))
    assert charge.var() == pytest.approx(variance, rel=4 * np.sqrt(3 / len(rows)))


def test_a_round_sensor_sees_its_solid_angle():
    changes = {"sensor.shape": "round", "sensor.coupling_mm": 0, "materials.grease.refractive_index": 1.85}
    counts = photopeak.flash(CUBE, (0, 0, 0), 200_000, set=changes | {"materials.NaI.absorption_length_mm": 1e9})
    assert_share(counts["counts"].sum(), 200_000, (1 - np.cos(np.pi / 4)) / 2)


def test_a_white_dead_area_in_a_white_box_loses_no_light():
    white = {"surfaces.black": {"kind": "diffuse", "reflectivity": 1.0}, "materials.NaI.absorption_length_mm": 1e12}
    white |= {"sensor.active_mm": 5}
    black, returned = (
        photopeak.flash(CUBE, (0, 0, 0), 20_000, set=white | {"sensor.dead_area_reflectivity": r})["counts"].sum()
        for r in (0.0, 1.0)
    )
    assert black < 0.3 * 20_000 and returned == 20_000


def test_slabs_keep_their_light_until_the_reflector_ends():
    def rows(**changes):
        counts = photopeak.flash(EXAMPLES / "slabs.toml", (-2, 0, 0), 100_000, set=changes)["counts"]
        return counts.reshape(8, 8).sum(axis=1) / counts.sum()

    whole, partial = rows(), rows(**{"crystal.reflector_mm": 10, "crystal.glue": "epoxy"})
    assert whole[3] > 0.95 and 0.2 < partial[3] < 0.8 and partial[2] == pytest.approx(partial[4], rel=0.1)


def test_a_reflector_that_ends_early_changes_no_gamma_rays_energy():
    def share(**changes):
        events = photopeak.simulate(EXAMPLES / "slabs.toml", "beam", 200_000, optics="none", set=changes)
        return np.sum(events["deposit_kev"] > 510.9)

    assert_share(share(**{"crystal.reflector_mm": 3}), 200_000, share() / 200_000)


def test_a_light_guide_tells_four_pixels_on_one_sensor_apart():
    places = load_detector(EXAMPLES / "light-sharing.toml").readout.positions[:, 0]
    flashes = (
        photopeak.flash(EXAMPLES / "light-sharing.toml", (x, 0, 1.6), 30_000)["counts"] for x in (-1.6, 1.6, 4.8)
    )
    assert np.all(np.diff([np.average(places, weights=counts) for counts in flashes]) > 1)


@pytest.mark.parametrize(
    ("readout", "signals"),
    [({"signals": "rows_columns"}, 16), ({"signals": "anger"}, 4), ({"matrix": np.eye(3, 64).cumsum(1) - 0.5}, 3)],
)
def test_a_multiplexed_pattern_holds_the_signals_and_nothing_else(readout, signals):
    from photopeak.simulation.readout.multiplexer import Multiplexer

    changes = {"readout": {key: np.asarray(value).tolist() for key, value in readout.items()}}
    matrix = load_detector("block", changes).readout.matrix
    plain, summed = (photopeak.simulate("block", "beam", 20, set=given)["light"] for given in ({}, changes))
    assert matrix.shape == (signals, 64) and np.allclose(summed @ matrix.T, plain @ matrix.T, atol=0.01)
    unseen = 20 * np.linalg.svd(matrix)[2][-1]
    assert np.allclose(Multiplexer(matrix).patterns(plain + unseen), summed, atol=0.01)


def test_a_lopsided_matrix_has_no_mirror_images():
    assert len(mirror_signs(load_detector("block", {"readout.signals": "anger"}))) == 4
    assert len(mirror_signs(load_detector("block", {"readout.matrix": np.eye(3, 64).tolist()}))) == 1


def test_a_trigger_on_the_sum_drops_just_the_faint_events():
    every, kept = (
        photopeak.simulate("block", "beam", count, set={"sensor.noise": False, "readout.trigger_photons": least})
        for count, least in ((200, 0), (50, 3000))
    )
    assert np.array_equal(kept["light"], every["light"][every["light"].sum(axis=1) >= 3000][:50])
    with pytest.raises(InputError, match="trigger_photons = 1e\\+06 stops all"):
        photopeak.simulate("block", set={"readout.trigger_photons": 1e6})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"readout.matrix": [[1, 0, 1]]}, "a weight for each of the 64 sensors"),
        ({"sensor.kind": "pmt"}, "excess_noise is missing"),
        ({"sensor.excess_noise": 2}, "a SiPM gets its excess noise from crosstalk"),
        ({"sensor.spectral_response": [[500, 1], [400, 1]]}, "rising wavelengths"),
        ({"crystal.reflector": "esr"}, "Set crystal.pieces"),
        ({"crystal.reflector": "est", "crystal.pieces": [2, 1, 1], "crystal.glue": "air"}, "reflector: there is no"),
        ({"scan.sources": {"Cs137": {}}}, "Did you mean 'Cs-137'"),
    ],
)
def test_an_impossible_detector_is_refused(changes, words):
    with pytest.raises(InputError, match=words):
        load_detector("block", changes)
