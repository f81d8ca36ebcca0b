import h5py
import numpy as np
import pytest
from conftest import EXAMPLES, GEANT4, chi_square_per_bin
from scipy import stats

import photopeak
from photopeak.detector.schema import Material
from photopeak.simulation.base.matter import compile_matter
from photopeak.simulation.base.random import deflect
from photopeak.simulation.base.rays import chord
from photopeak.simulation.gamma import interactions
from photopeak.simulation.gamma.cross_sections import energy_bin, gamma_tables


def tables_of(formula, density=1.0):
    return gamma_tables([Material(formula=formula, density_g_cm3=density, refractive_index=1)])


@pytest.mark.parametrize(
    ("formula", "kev", "cm2_per_g"),  # NIST's tables of mass attenuation coefficients (Hubbell and Seltzer)
    [
        ("H2O", 10, 5.329),
        ("H2O", 100, 0.1707),
        ("H2O", 1250, 0.06323),
        ("Pb", 80, 2.419),
        ("Pb", 100, 5.549),
        ("Pb", 500, 0.1614),
        ("Pb", 1250, 0.05876),
    ],
)
def test_attenuation_matches_nist(formula, kev, cm2_per_g):
    assert 10 * tables_of(formula).attenuation[energy_bin(kev), 0] == pytest.approx(cm2_per_g, rel=0.004)


@pytest.mark.parametrize("kev", [140.0, 511.0, 1332.0])
def test_compton_scattering_on_hydrogen_follows_klein_nishina(kev):
    tables, state = tables_of("H"), np.array([3, 4], np.uint32)
    draws = [
        interactions.sample_compton(state, kev, tables.momentum_squared, tables.binding[0, 0]) for _ in range(40_000)
    ]
    scattered, cosine = np.transpose(draws)
    assert np.allclose(1 / scattered - 1 / kev, (1 - cosine) / 510.99895)
    axis = np.linspace(-1, 1, 2001)
    kept = 1 / (1 + kev / 511 * (1 - axis))
    density = kept**2 * (kept + 1 / kept - 1 + axis**2)
    assert stats.kstest(cosine, lambda c: np.interp(c, axis, density.cumsum() / density.sum())).pvalue > 1e-3


def test_rayleigh_scattering_becomes_thomsons_for_long_waves():
    tables, state = tables_of("Pb"), np.array([3, 4], np.uint32)
    cosine = [
        interactions.sample_rayleigh(state, 0.1, tables.momentum_squared, tables.rayleigh[0, 0]) for _ in range(20_000)
    ]
    assert stats.kstest(cosine, lambda c: (3 * c + c**3 + 4) / 8).pvalue > 1e-3


def test_deflection_keeps_the_angle_and_the_length():
    state = np.array([3, 4], np.uint32)
    for direction in [(0.0, 0.0, 1.0), (0.0, 0.0, -1.0), (0.6, 0.0, -0.8), (2 / 3, -1 / 3, 2 / 3)]:
        turned = np.array([deflect(state, direction, 0.3) for _ in range(2000)])
        assert np.allclose(turned @ direction, 0.3) and np.allclose(np.linalg.norm(turned, axis=1), 1)
        assert np.abs(turned.mean(axis=0) - 0.3 * np.array(direction)).max() < 4 * np.sqrt(0.5 / 2000)


@pytest.mark.parametrize("name", ["annpet", EXAMPLES / "cylinder.toml", EXAMPLES / "tapered-ring.toml"])
def test_chords_match_points_sampled_along_the_ray(name):
    detector, random = photopeak.load_detector(name), np.random.default_rng(2)
    geometry, steps = compile_matter(detector, []), np.arange(0.005, 200, 0.01)
    directions = [*np.eye(3), *random.normal(size=(60, 3))]
    for point, direction in zip(
        detector.solid.centre + random.uniform(-1, 1, (63, 3)) * detector.solid.hull.std(axis=0) * 1.5,
        directions,
        strict=True,
    ):
        direction = direction / np.linalg.norm(direction)
        enter, leave, hole_from, hole_to = chord(geometry.cells[0], geometry.slabs[0], tuple(point), tuple(direction))
        inside = detector.solid.contains(point + np.outer(steps, direction)) == 0
        assert max(leave - enter - (hole_to - hole_from), 0) == pytest.approx(0.01 * inside.sum(), abs=0.03)


@pytest.fixture(scope="module")
def many():
    return photopeak.simulate("annpet", "beam", 400_000, optics="none", seed=3)


def test_events_match_geant4(many, geant4_events):
    theirs = photopeak.load(geant4_events)
    assert len(many) / many.info["primaries"] == pytest.approx(len(theirs) / theirs.info["primaries"], abs=0.015)
    for cut in (0, 200):
        shares = [np.bincount(e["event_class"][e["deposit_kev"] > cut]) for e in (many, theirs)]
        assert shares[0] / shares[0].sum() == pytest.approx(shares[1] / shares[1].sum(), abs=0.015)

    def quantities(events):
        flight = np.linalg.norm(events["second_position"] - events["first_position"], axis=1)
        return np.minimum(events["deposit_kev"], 510), events["first_position"][:, 0], flight[flight > 0]

    for ours, reference in zip(quantities(many), quantities(theirs), strict=True):
        assert stats.ks_2samp(ours, reference).pvalue > 1e-3

    # The escape peaks of lutetium's K X-rays.
    ours, reference = (np.mean(np.abs(e["deposit_kev"] - 454) < 8) for e in (many, theirs))
    assert abs(ours - reference) < 4 * np.sqrt(ours / len(theirs))


def test_light_of_events_matches_geant4(beam_events, geant4_events):
    with h5py.File(geant4_events) as file:
        theirs = file["counts"][:].reshape(-1, 896)
    for reduce in (np.sum, np.max):
        assert stats.ks_2samp(reduce(beam_events["light"], axis=1), reduce(theirs, axis=1)).pvalue > 1e-3


def test_classes_agree_with_the_recorded_interactions(many):
    classes, deposit = many["event_class"], many["deposit_kev"]
    has_second = np.isfinite(many["second_position"][:, 0])
    assert not has_second[classes == 1].any() and has_second[classes == 3].all()
    assert deposit.max() < 511.001 and np.median(deposit[classes == 1]) == pytest.approx(511, abs=1e-3)
    assert (photopeak.load_detector("annpet").solid.contains(many["first_position"], 1e-4) == 0).all()


@pytest.mark.parametrize("kev", [10, 30, 140, 3000])
def test_first_interactions_are_exponential_in_depth(heads, kev):
    """In hydrogen nothing but Compton scattering and absorption matters."""
    heads["materials"]["LYSO"] |= {"formula": "H", "density_g_cm3": 10}
    beam = {"kind": "beam", "energy_kev": kev, "centre_mm": [0, 0, 8], "direction": [0, 2, 0]}
    events = photopeak.simulate(heads, beam, 20_000, optics="none")
    first = events["first_position"][(events["module"] == 0) & (events["event_class"] > 0)]
    depth = first[np.hypot(first[:, 0], first[:, 2] - 8) < 1e-4, 1] - 20
    mu = tables_of("H", 10).attenuation[energy_bin(kev), 0]
    assert stats.kstest(depth, stats.truncexpon(10 * mu, scale=1 / mu).cdf).pvalue > 1e-3
    assert events["deposit_kev"].max() <= kev * (1 + 1e-6)


def test_pairs_cross_two_modules_of_glued_blocks(heads):
    heads["modules"][1]["shift_mm"] = [0, -3, 1]
    events = photopeak.simulate(heads, "point:2,0,-1", 20_000)
    detector, ids = photopeak.load_detector(heads), events["event_id"]
    first = np.flatnonzero(np.diff(ids) == 0)
    ends = detector.placement.to_scanner(events["first_position"], events["module"])
    a, b = ends[first], ends[first + 1]
    miss = np.linalg.norm(np.cross([2, 0, -1] - a, b - a), axis=1) / np.linalg.norm(b - a, axis=1)
    assert len(first) > 1000 and np.mean(miss < 1e-3) > 0.75  # the rest scattered on the way
    assert set(detector.solid.contains(events["first_position"], 1e-9)) - {-1} == {0, 2}  # never the glue
    assert np.array_equal(events["fates"][:, 0], events["light"].sum(axis=1))


@pytest.mark.parametrize("direction", range(8))
@pytest.mark.parametrize("kev", [140, 662])
def test_the_imagers_counts_match_geant4(kev, direction):
    with h5py.File(GEANT4 / f"imager-{kev}keV.h5") as file:
        theirs, primaries = file["counts"][direction].astype(float), file.attrs["n_primaries"]
        source = {
            "kind": "parallel",
            "energy_kev": file.attrs["energy"],
            "direction": list(-file["source_direction"][direction]),
        }
        window = {"acquisition.energy_window_kev": list(file.attrs["window"])}
    events = photopeak.simulate("imager4pi", source, int(5 * theirs.sum()), optics="none", set=window)
    ours = np.histogramdd(events["centroid"], (16, 16, 5), [(-33.6, 33.6), (-33.6, 33.6), (-10, 10)])[0]
    scale = primaries / events.info["primaries"]
    assert ours.sum() * scale == pytest.approx(theirs.sum(), rel=0.02)
    assert chi_square_per_bin(ours, scale, theirs) <= 2


@pytest.mark.parametrize("thickness", [13, 26])
@pytest.mark.parametrize("emitted", ["pairs", "f18"])
def test_onchip_sensitivity_matches_geant4(emitted, thickness):
    source = photopeak.load_detector("onchip").tables()["sources"]["line"]
    source["isotope"], positrons = ("F-18", 0.9673) if emitted == "f18" else (None, 1)
    events = photopeak.simulate("onchip", source, 1_000_000, optics="none", set={"crystal.thickness_mm": thickness})
    with h5py.File(GEANT4 / f"onchip-sensitivity-{emitted}-{thickness}mm.h5") as file:
        for threshold, theirs in zip(file["thresholds"], file["fraction_two_or_more"], strict=True):
            modules_hit = np.bincount(events["event_id"][events["deposit_kev"] > threshold])
            assert np.sum(modules_hit >= 2) / events.info["primaries"] / positrons == pytest.approx(theirs, abs=0.01)


def test_onchip_events_match_geant4(geant4_events):
    ours = photopeak.simulate("onchip", "beam", 8000, set={"sensor.noise": False})
    with h5py.File(geant4_events.with_name("onchip.h5")) as file:
        faces = [file[f"counts_{face}"][:].sum(axis=(1, 2)) for face in ("back", "left", "right", "top", "bottom")]
        assert len(ours) / ours.info["primaries"] == pytest.approx(len(faces[0]) / file.attrs["n_primaries"], abs=0.025)
    for light, theirs in zip(np.split(ours["light"], [512, 640, 768, 832], axis=1), faces, strict=True):
        assert stats.ks_2samp(light.sum(axis=1), theirs).pvalue > 1e-3
