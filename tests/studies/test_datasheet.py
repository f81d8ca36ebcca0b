"""The report's opening table, against closed forms."""

from types import SimpleNamespace

import numpy as np
import pytest
from conftest import EXAMPLES
from scipy.optimize import brentq

import photopeak
from photopeak.detector.library import library
from photopeak.detector.nominal import SOURCED, nominal_constants
from photopeak.report.summary import plus_minus
from photopeak.studies.datasheet.bench import Bench
from photopeak.studies.datasheet.counting import Counter
from photopeak.studies.datasheet.resolutions import energy_entry, position_entries
from photopeak.studies.datasheet.system import collimated_entry
from photopeak.studies.scales import Scale

SOFT = {"sources.beam": {"kind": "beam", "energy_kev": 20.0}}  # nothing lets it through, and iodine has no K X-ray yet
PLATE = {"shape": "plate", "material": "tungsten", "width_mm": 100, "length_mm": 100, "front_mm": -40.0}


def bench_of(detector, changes=None):
    return Bench(photopeak.load_detector(detector, changes))


def agrees(entry, expected, model_error=0.0):
    return abs(entry.value - expected) < 4 * entry.error + model_error * expected


@pytest.mark.parametrize(("dead_ns", "paralysable"), [(0, False), (4000, False), (4000, True)])
def test_a_bare_camera_counts_its_solid_angle_and_loses_what_its_dead_time_predicts(dead_ns, paralysable):
    bench = bench_of("anger", SOFT | {"acquisition.dead_time_ns": dead_ns, "acquisition.paralysable": paralysable})
    sensitivity, rate = Counter(bench, 0.0, 20_000, 0, 1).entries()
    assert agrees(sensitivity, 1e6 * np.arcsin(50**2 / (50**2 + 100**2)) / np.pi, 0.015)  # Rayleigh sends 1% back

    def kept(per_ns):
        load = per_ns * (1000 + dead_ns)
        return np.exp(-per_ns * 1000) * (np.exp(-load) if paralysable else 1 / (1 + load))

    assert agrees(rate, 0.8e6 * brentq(lambda per_ns: kept(per_ns) - 0.8, 0, 1))
    assert rate.error < 0.02 * rate.value


def test_a_scanners_coincidences_are_lost_as_in_a_simulation_at_that_activity(heads):
    sensitivity, rate = Counter(bench_of(heads), 0.0, 40_000, 0, 1).entries()
    activity_bq = 1000 * rate.value / 0.8 / (sensitivity.value / 100)
    events = photopeak.simulate(heads, "point:0,0,0", 40_000, optics="none", activity_bq=activity_bq, seed=1)
    is_clean = (np.abs(events["deposit_kev"] - 511) <= 102) & (events["piled_kev"] == 0)
    pairs = np.sum(np.bincount(events["decay_id"][is_clean]) == 2)
    kcps = pairs / events.acquisition.seconds / 1000
    assert rate.value == pytest.approx(kcps, rel=4 * np.sqrt(2 / pairs))


def test_a_round_crystal_stops_every_soft_photon_that_meets_it():
    assert agrees(Counter(bench_of(EXAMPLES / "cylinder.toml", SOFT), 0.0, 5000, 0, 1).efficiency(), 100, 0.05)


def flawless_chain():
    """Its network knows the truth, so that only the collimator blurs."""

    def simulate(source, events, detector):
        return photopeak.simulate(detector, source, events, optics="none")

    def position(model, events, pairs):
        return {"position": events["first_position"], "energy_kev": events["deposit_kev"]}

    scale = Scale(20_000, 0, 0, 0)
    return SimpleNamespace(simulate=simulate, position=position, model=lambda *_: None, scale=scale, seed=0)


def test_a_pinholes_resolution_is_that_of_its_projected_disc():
    pinhole = PLATE | {"thickness_mm": 2.0, "holes": {"kind": "pinhole", "diameter_mm": 8.0}, "shift_mm": [5, 0, 0]}
    bench = bench_of("anger", SOFT | {"parts": [pinhole]})
    assert not bench.bare.description.parts
    # A disc's projection is half as high at 0.866 of its width.
    assert agrees(collimated_entry(bench, flawless_chain()), 0.866 * 8 * (101 + 39) / 39, 0.02)


def test_a_masks_resolution_is_the_angle_of_one_element():
    entry = collimated_entry(bench_of(EXAMPLES / "coded-mask.toml", SOFT), flawless_chain())
    assert agrees(entry, np.degrees(3.2 / 41), 0.03)


def test_a_camera_is_tested_at_its_own_sources_energy():
    bench = bench_of(EXAMPLES / "collimated-camera.toml", {"repeat.ring": 2, "modules": [{"shift_mm": [0, 150, 0]}]})
    assert bench.line_kev == 140.5 and bench.detector.sees_pairs and not bench.is_pet


def test_widths_are_those_of_the_errors_and_a_guess_is_no_resolution():
    bench, random = bench_of("anger"), np.random.default_rng(0)
    true = random.uniform([-40, 0, -40], [40, 9.5, 40], (20_000, 3))
    found = true + random.normal(0, [1, 0, 2], true.shape)
    found[:, 1] = random.normal(4.75, 0.1, len(true))
    kev = np.full(len(true), 140.5)
    rows = {"position": found, "first_position": true, "energy_kev": kev, "deposit_kev": kev}
    tangential, axial, depth = position_entries(bench, rows)
    assert agrees(tangential, 2.355) and agrees(axial, 4.71) and tangential.error < 0.05 * tangential.value
    assert depth.value is None and "a guess does as well" in depth.how


@pytest.mark.parametrize("cells", [1e6, 2000])
def test_neither_saturation_nor_a_stronger_peak_passes_for_the_energy_resolution(tmp_path, cells):
    random = np.random.default_rng(0)
    kev = np.repeat([511.0, 40.0], 10_000)
    photons = random.normal(5 * kev, 5 * np.sqrt(511 * kev) * 0.1 / 2.355)
    light = -cells * np.expm1(-photons / cells)
    columns = {"light": light[:, None], "deposit_kev": kev, "fates": photons[:, None]}
    entry = energy_entry(bench_of(EXAMPLES / "pixel.toml"), photopeak.Events(columns), None, tmp_path / "a.png")
    assert agrees(entry, 10.0)


def test_a_slabs_energy_is_corrected_along_it_too(tmp_path):
    random = np.random.default_rng(0)
    places = random.uniform(-9, 9, (20_000, 3))
    kev = random.normal(511, 51.1 / 2.355, len(places))
    light = kev * (1 + places[:, 2] / 20)
    columns = {"light": light[:, None], "deposit_kev": np.full(len(kev), 511.0)}
    bench = bench_of(EXAMPLES / "slabs.toml", {"sensor.noise": False})
    entry = energy_entry(bench, photopeak.Events(columns), {"position": places, "energy_kev": kev}, tmp_path / "a.png")
    assert agrees(entry, 10.0) and "no clear peak" in entry.how


def test_a_probes_report_says_what_it_cannot_measure(tmp_path):
    results = photopeak.run(EXAMPLES / "nai-probe.toml", output=tmp_path, scale=Scale(2000, 0, 0, 0))
    entries = {entry["key"]: entry for entry in results["datasheet"]["entries"]}
    assert {entries[key]["value"] for key in ("spatial_fwhm_mm", "depth_fwhm_mm", "ctr_fwhm_ps")} == {None}
    energy = entries["energy_fwhm_percent"]
    assert abs(energy["value"] - 6.4) < 4 * energy["error"]  # as measured
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index(plus_minus(energy["value"], energy["error"])) < page.index("sensor.pde") < page.index("<h2>")


def test_a_constant_is_nominal_until_it_is_changed_or_has_a_source():
    def nominal(changes):
        return nominal_constants(photopeak.load_detector("block", changes), is_timed=True)

    usual = nominal({"materials.LYSO.absorption_length_mm": 400})
    assert {"materials.LYSO.absorption_length_mm", "surfaces.teflon.reflectivity", "timing.sptr_ps"} <= usual.keys()
    assert not {"materials.LYSO.photons_per_mev", "sensor.pde", "surfaces.ground_teflon.reflectivity"} & usual.keys()
    assert usual["timing.group_index"] > 1.8
    own = nominal({"materials.LYSO.absorption_length_mm": 300, "timing.sptr_ps": 99, "sensor.part": "MicroFJ-30035"})
    assert "sensor.pde" in own and not {"materials.LYSO.absorption_length_mm", "timing.sptr_ps"} & own.keys()
    assert SOURCED.keys() <= library()["materials"].keys() | library()["parts"].keys()


@pytest.mark.parametrize(
    ("value", "error", "text"), [(1.2345, 0.034, "1.23 0.03"), (10.77, 0.12, "10.77 0.12"), (53_912, 420, "53,900 400")]
)
def test_a_value_has_the_digits_that_its_error_allows(value, error, text):
    assert plus_minus(value, error).split() == text.replace(" ", " \N{PLUS-MINUS SIGN} ").split()
