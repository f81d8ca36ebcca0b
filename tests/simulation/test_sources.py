import h5py
import numpy as np
import pytest
from conftest import GEANT4, assert_share
from scipy import stats
from scipy.spatial.distance import pdist

import photopeak
from photopeak import Image
from photopeak.data.image import Grid
from photopeak.detector.isotopes import ISOTOPES
from photopeak.simulation.gamma.positrons import stop_positron
from photopeak.simulation.sources.decays import compile_emissions
from photopeak.simulation.sources.emitters import draw_decay
from photopeak.workflows.sources import build_simulator

# So thick and long that it stops nearly all of a decay.
WELL = {"crystal.facet_width_mm": 200, "crystal.length_mm": 2000, "crystal.bore_radius_mm": 20, "sensor.pitch_mm": 100}


def transport_of(source, detector="annpet"):
    return build_simulator(photopeak.load_detector(detector), source, "none", 0)._transport


def rays(source, detector="annpet", count=5000):
    transport, state = transport_of(source, detector), np.array([1, 2], np.uint32)
    drawn = [draw_decay(state, transport.source, transport.matter)[1:3] for _ in range(count)]
    return np.transpose(drawn, (1, 0, 2))


def assert_uniform(values):
    assert stats.kstest(values, "uniform").pvalue > 1e-3


def test_volume_sources_fill_their_shapes_evenly():
    points, directions = rays({"kind": "sphere", "radius_mm": 4, "centre_mm": [1, 2, 3]})
    assert_uniform((np.linalg.norm(points - [1, 2, 3], axis=1) / 4) ** 3)
    assert_uniform((directions[:, 0] + 1) / 2)
    points, _ = rays("fov")
    assert_uniform((np.hypot(points[:, 0], points[:, 1]) / 27) ** 2)
    assert_uniform(points[:, 2] / 72 + 0.5)
    points, _ = rays({"kind": "line", "from_mm": [0, 0, -5], "to_mm": [10, 0, 15]})
    assert_uniform(points[:, 0] / 10)
    assert np.allclose(points[:, 2], 2 * points[:, 0] - 5)


def test_beams_keep_their_shapes():
    points, directions = rays({"kind": "pencil", "diameter_mm": 2}, "block")
    assert np.allclose(directions, [0, 1, 0]) and np.allclose(points[:, 1], 62)
    assert_uniform(points[:, 0] ** 2 + points[:, 2] ** 2)
    fan = {"kind": "fan", "centre_mm": [0, 0, 0], "direction": [0, 3, 0], "across": [0, 1, 1], "angle_deg": 40}
    points, directions = rays(fan, "block")
    assert np.allclose(directions[:, 0], 0)
    assert_uniform(np.degrees(np.arctan2(directions[:, 2], directions[:, 1])) / 40 + 0.5)
    assert_uniform(points[:, 0] + 0.5)
    points, directions = rays({"kind": "flood", "distance_mm": 9000 / 5}, "anger")
    assert_uniform(directions[:, 0] / directions[:, 1] * 1800 / 100 + 0.5)


def test_a_phantoms_later_volumes_replace_earlier_ones():
    volumes = [
        {"shape": "box", "size_mm": [20, 20, 20], "concentration": 1},
        {"shape": "sphere", "radius_mm": 4, "centre_mm": [5, 0, 0], "concentration": 8},
        {"shape": "cylinder", "radius_mm": 3, "length_mm": 10, "centre_mm": [-5, 0, 0], "concentration": 0},
    ]
    points, _ = rays({"kind": "phantom", "volumes": volumes})
    ball, rod = 4 / 3 * np.pi * 64, np.pi * 90
    assert_share(
        np.sum(np.linalg.norm(points - [5, 0, 0], axis=1) < 4), len(points), 8 * ball / (8000 + 7 * ball - rod)
    )
    assert not np.any((np.hypot(points[:, 0] + 5, points[:, 1]) < 3) & (np.abs(points[:, 2]) < 5))


def test_rods_stand_two_diameters_apart_inside_their_cylinder():
    source = transport_of({"kind": "rods", "diameters_mm": [1, 1.5, 2, 2.5], "radius_mm": 12}).source
    for e, diameter in enumerate([1, 1.5, 2, 2.5]):
        centres = source.sites["centre"][source.sites["emitter"] == e]
        assert pdist(centres).min() == pytest.approx(2 * diameter)
        assert np.linalg.norm(centres, axis=1).max() <= 12 - diameter


def test_voxels_emit_by_their_values_from_where_the_affine_puts_them(tmp_path):
    values = np.zeros((3, 4, 5))
    values[0, 3, 1], values[2, 0, 4] = 1, 3
    photopeak.save(Image(values, Grid(values.shape, np.array([2.0, 1, 3]), np.array([-5.0, 2, 0]))), tmp_path / "a.nii")
    (tmp_path / "source.toml").write_text('kind = "voxels"\nactivity_file = "a.nii"')
    points, _ = rays(tmp_path / "source.toml")
    weak, strong = (np.all(np.abs(points - centre) <= [1, 0.5, 1.5], axis=1) for centre in ([-5, 5, 3], [-1, 2, 12]))
    assert (weak | strong).all()
    assert_share(strong.sum(), len(points), 0.75)


@pytest.mark.parametrize("as_voxels", [False, True])
def test_a_phantom_attenuates_by_beers_law(tmp_path, as_voxels):
    """Water attenuates 100 keV by 0.1707 per cm (NIST)."""
    source = {"kind": "points", "points_mm": [[0, 0, 0]], "energy_kev": 100}
    source["volumes"] = [
        {"shape": "sphere", "radius_mm": 18, "material": "lead"},
        {"shape": "sphere", "radius_mm": 18, "material": "water"},
    ]
    if as_voxels:  # the same mass, as a smaller ball of twice the density
        x, y, z = np.indices((101, 101, 101)) * 0.2 - 10
        grid, radius = Grid(x.shape, np.full(3, 0.2), np.full(3, -10.0)), np.sqrt(x * x + y * y + z * z)
        photopeak.save(Image(2.0 * (radius < 9), grid), tmp_path / "density.nii")
        photopeak.save(Image(1.0 * (radius < 0.1), grid), tmp_path / "activity.nii")
        source = {"kind": "voxels", "energy_kev": 100} | {
            f"{n}_file": str(tmp_path / f"{n}.nii") for n in ("activity", "density")
        }
    events = photopeak.simulate("annpet", source, 30_000, optics="none", set=WELL)
    assert_share(np.sum(events["origin"] == 0), events.info["primaries"], np.exp(-0.1707 * 1.8))


@pytest.mark.parametrize(
    ("isotope", "kev_per_decay"),  # the sum of each line's energy times its yield
    [
        ("Tc-99m", 125.0),
        ("Cs-137", 564.9),
        ("Co-57", 120.4),
        ("Co-60", 2503.7),
        ("Am-241", 22.0),
        ("Na-22", 2193.1),
        ("F-18", 988.6),
        ("Ga-68", 943.1),
    ],
)
def test_a_well_counter_collects_each_isotopes_photons(isotope, kev_per_decay):
    events = photopeak.simulate("annpet", isotope, 50_000, optics="none", set=WELL)
    kev = events["deposit_kev"].sum(dtype=float) + (
        events["partner_deposit_kev"].sum(dtype=float) if events.info["paired"] else 0
    )
    assert kev / events.info["primaries"] == pytest.approx(kev_per_decay, rel=0.015)


@pytest.mark.parametrize("isotope", ["F-18", "Ga-68"])
def test_positron_range_matches_geant4(isotope):
    transport, state = transport_of(isotope), np.array([1, 2], np.uint32)
    spectrum = compile_emissions(ISOTOPES[isotope].emissions)["spectrum"][0]
    energies = np.interp((np.arange(10_000) + 0.5) / 10_000, np.linspace(0, 1, len(spectrum)), spectrum)
    ends = [
        stop_positron(transport.matter, transport.steps, transport.walls, state, (0.0, 0.0, 0.0), kev)[0]
        for kev in energies
    ]
    with h5py.File(GEANT4 / f"positron-range-{isotope.lower().replace('-', '')}.h5") as file:
        assert energies.mean() == pytest.approx(file.attrs["mean_positron_energy"], rel=0.02)
        assert np.linalg.norm(ends, axis=1).mean() == pytest.approx(file.attrs["mean_distance"], rel=0.1)
        assert np.std(ends) == pytest.approx(file.attrs["rms_x"], rel=0.1)


def test_annihilation_photons_are_half_a_degree_from_collinear():
    """In a ring this wide the positron's range no longer shows."""
    wide = {
        "crystal.facets": 64,
        "crystal.facet_width_mm": 196,
        "crystal.bore_radius_mm": 1950,
        "crystal.length_mm": 400,
    }
    events = photopeak.simulate("annpet", "F-18", 20_000, optics="none", set=wide | {"sensor.pitch_mm": 100})
    a, b = (events[name] for name in ("first_position", "partner_first_position"))
    tilt = np.degrees(a[:, 2] / np.linalg.norm(a, axis=1) + b[:, 2] / np.linalg.norm(b, axis=1))
    assert 2.355 * stats.iqr(tilt, scale="normal", nan_policy="omit") == pytest.approx(0.5, rel=0.05)


def test_lutetium_glows_at_its_known_rate_with_its_known_energy():
    events = photopeak.simulate("annpet", "background", 50_000, optics="none", set={"sensor.gate_ns": 1})
    cubic_cm = (14 * 18.25 * 39.979 / 2 - np.pi * 900) * 72 / 1000
    lutetium_grams = cubic_cm * 7.1 * 0.7145
    assert len(events) / events.info["seconds"] == pytest.approx(52.1 * lutetium_grams, rel=0.025)
    assert (events["origin"] == 2).all() and events["deposit_kev"].max() < 1195
    assert np.mean(events["deposit_kev"] > 597) > 0.5  # mostly the whole cascade, with the beta on top
