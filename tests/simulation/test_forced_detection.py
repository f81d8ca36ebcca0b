"""Forced detection must change no mean."""

import numpy as np
import pytest
from conftest import EXAMPLES

import photopeak
from photopeak import InputError, load_detector
from photopeak.workflows.sources import build_simulator

CAMERA = EXAMPLES / "collimated-camera.toml"
# Coarse and leaky, so that unforced rays count too, and many of them from outside the cone.
LEAKY = {"parts.0.holes": {"kind": "lattice", "size_mm": 4.0, "pitch_mm": 4.3}, "modules": [{"rotate_deg": [0, 0, 30]}]}
POINT = {"kind": "points", "points_mm": [[30, -60, 10]], "energy_kev": 208.0}
IN_WATER = {"kind": "sphere", "centre_mm": [30, -60, 10], "radius_mm": 25, "material": "water", "energy_kev": 140.5}


@pytest.mark.parametrize(
    ("detector", "changes", "source", "photons_per_primary"),
    [
        (CAMERA, LEAKY, POINT, 1),
        (CAMERA, LEAKY, IN_WATER, 1),
        (EXAMPLES / "nai-probe.toml", {}, POINT | {"isotope": "Tc-99m", "energy_kev": None}, 0.89),
        (EXAMPLES / "nai-probe.toml", {}, IN_WATER, 1),
    ],
)
def test_forced_rays_give_the_unforced_spectrum(detector, changes, source, photons_per_primary):
    rates, variances, kev = [], [], source["energy_kev"] or 140.5
    for is_forced, count in ((False, 3000), (True, 30_000)):
        given = source | {"forced_detection": is_forced}
        events = photopeak.simulate(detector, given, count, optics="none", set=changes)
        photons = events.info["primaries"] * (1 if is_forced else photons_per_primary)
        _, first, copies = np.unique(events["centroid"], axis=0, return_index=True, return_counts=True)
        for sums, power in ((rates, 1), (variances, 2)):
            weights = (copies / photons) ** power
            sums.append(np.histogram(events["deposit_kev"][first] / kev, [0, 0.6, 0.99, 1.01], weights=weights)[0])
    assert np.all(np.abs(rates[0] - rates[1]) < 4 * np.sqrt(sum(variances)))


def test_forced_events_do_not_depend_on_how_the_primaries_are_divided():
    simulator = build_simulator(load_detector(CAMERA, LEAKY), IN_WATER | {"forced_detection": True}, "none", 3)
    whole = simulator.events(range(200_000))
    parts = [simulator.events(range(*ends)) for ends in ((0, 1), (1, 70_001), (70_001, 70_008), (70_008, 200_000))]
    assert len(whole["event_id"]) > 200 and np.all(np.diff(whole["event_id"]) > 0)
    for name in ("event_id", "deposit_kev"):
        assert np.array_equal(whole[name], np.concatenate([part[name] for part in parts]))


@pytest.mark.parametrize(
    ("source", "changes", "words"),
    [
        ({"activity_bq": 1e6}, {}, "neither first_module_only nor activity_bq"),
        ({}, {"acquisition.gantry_deg": [0, 90]}, "gantry_deg"),
        ({}, {"modules": [{"shift_mm": [0, 99, 0]}], "repeat.ring": 2}, "look in several"),
    ],
)
def test_what_cannot_be_forced_is_refused(source, changes, words):
    with pytest.raises(InputError, match=words):
        photopeak.simulate(CAMERA, POINT | {"forced_detection": True} | source, set=changes, optics="none")
