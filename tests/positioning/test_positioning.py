import numpy as np
import pytest

import photopeak
from photopeak import Events, InputError, Lines
from photopeak.metrics.position_error import miss_distances
from photopeak.positioning.windows import Windows
from photopeak.workflows.training import trained_model


def trained(detector, source, events, steps):
    """Ended by its number of steps, so that the result does not depend on the machine's speed."""
    return photopeak.train(
        detector, photopeak.simulate(detector, source, events, seed=100), minutes=3.9, threads=1, steps=steps
    )


@pytest.fixture(scope="module")
def beam_model():
    return trained("annpet", "beam", 50_000, 800)


@pytest.fixture(scope="module")
def imaging_model():
    return trained("annpet", "fov", 40_000, 600)


def test_a_briefly_trained_network_halves_the_papers_centre_of_mass_error(beam_model, beam_events):
    found = photopeak.position(beam_model, beam_events)
    result = photopeak.measure("position", found)
    assert result["mae_mm"]["mean"] < (1.22 + 1.04 + 2.79) / 6
    assert result["classes"]["photoelectric"]["mae_mm"]["mean"] < 0.25  # the paper's network
    # Four standard errors of this sample and of the one that sigma was calibrated on.
    assert result["within_one_sigma"] == pytest.approx(0.6827, abs=4 * 0.47 * np.sqrt(1 / 4000 + 1 / 5000))
    assert result["within_95_interval"] == pytest.approx(0.95, abs=4 * 0.22 * np.sqrt(1 / 4000 + 1 / 5000))
    assert result["surest_half_mae_mm"] < result["mae_mm"]["mean"] / 2
    scattered = 1 - result["classes"]["photoelectric"]["events"] / result["events"]
    assert result["compton_flag_right"] > scattered + 0.1  # what always saying yes would get
    assert np.median(found["energy_kev"][found["deposit_kev"] > 510]) == pytest.approx(511, rel=0.02)


def test_the_network_does_as_well_on_geant4s_events_as_on_ours(beam_model, beam_events, geant4_events):
    ours, theirs = (
        photopeak.measure("position", photopeak.position(beam_model, e)) for e in (beam_events, geant4_events)
    )
    noise = np.hypot(ours["mae_standard_error_mm"], theirs["mae_standard_error_mm"])
    assert abs(ours["mae_mm"]["mean"] - theirs["mae_mm"]["mean"]) < 4 * noise


def test_a_field_of_view_model_turns_with_the_ring(imaging_model, beam_events):
    light, angle = beam_events["light"][:500], 2 * np.pi * 5 / 14
    turn = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    here, there = (photopeak.position(imaging_model, x)["position"] for x in (light, np.roll(light, 5 * 64, axis=1)))
    assert np.mean(np.abs(here @ turn.T - there).max(axis=1) < 1e-3) > 0.99  # the rest tie for brightest


@pytest.mark.parametrize("name", ["annpet", "heads"])
def test_mirrored_windows_are_the_windows_of_mirrored_flashes(heads, name):
    detector = photopeak.load_detector(heads if name == "heads" else name)
    windows, point = Windows(detector), np.array([33, 5, 9] if name == "annpet" else [7, 26, 9])
    light = photopeak.flash(detector, point, 2_000_000)["counts"][None]
    anchor = windows.brightest(light)
    mirrors = list(zip(*windows.mirrors(), strict=True))
    assert len(mirrors) == 4
    for slots, anchors, signs in mirrors:
        image = windows.to_module(windows.to_local(point[None], anchor) * signs, anchors[anchor])
        mirrored = photopeak.flash(detector, image[0], 2_000_000, seed=1)["counts"][None]
        expected = windows.cut(mirrored, anchors[anchor])
        ours = windows.cut(light, anchor)[:, slots]
        assert np.all(np.abs(ours - expected) <= 5 * np.sqrt(ours + expected))
        ours, expected = windows.surroundings(light, anchor), windows.surroundings(mirrored, anchors[anchor])
        assert np.all(np.abs(ours[:, windows.mirrored_surroundings(signs)] - expected) <= 5 * np.sqrt(expected + 1))


def test_unequal_faces_break_a_mirror(heads):
    assert len(Windows(photopeak.load_detector(heads, {"faces.top": "bare"})).mirrors()[0]) == 2


def test_centre_of_mass_and_k_over_i_by_hand(com_file):
    light = np.zeros((1, 14, 4, 16))
    light[0, 0, 2, 8], light[0, 0, 1, 8], light[0, 0, 2, 9], light[0, 7, 0, 0] = 60, 30, 10, 5
    # Two standard deviations are 4.03 mm across and 2.64 mm along, so only the peak is within them.
    assert photopeak.position(com_file, light)["position"][0] == pytest.approx([39.979, 0.88, 2.64], abs=1e-3)
    light[0, 0, 1, 8] = 50  # now they are 4.34 and 2.43 mm
    light[0, 13, 3, 8] = 20  # at -11.65 mm, on the facet before: this widens them to take in the 50
    tangential = (70 * 2.2 - 50 * 2.2 - 20 * 11.65) / 140
    expected = [30 + 9.979 * 60 / 110, tangential, 2.2 + 4.4 / 14]
    assert photopeak.position(com_file, light)["position"][0] == pytest.approx(expected, abs=1e-3)


def test_both_photons_are_found_from_the_light_alone(imaging_model):
    events = photopeak.simulate("annpet", "point:15,-5,10", 5000, seed=2)
    lines = photopeak.position(imaging_model, events)
    blind = photopeak.position(imaging_model, events["light"], pairs=True)
    assert isinstance(lines, Lines) and np.array_equal(lines["endpoints"], blind["endpoints"])
    true_pairs = events["event_id"][events["partner_deposit_kev"] >= 200]
    assert np.isin(true_pairs, lines["event_id"]).mean() > 0.95
    assert np.isin(lines["event_id"], true_pairs).mean() > 0.95
    assert np.median(miss_distances(lines["endpoints"], np.array([[15, -5, 10]]))) < 1


def test_two_modules_go_from_light_to_an_image(heads):
    heads["modules"] += [{"rotate_deg": [0, 0, 90]}, {"rotate_deg": [0, 0, 270]}]
    model, events = trained(heads, "fov", 20_000, 500), photopeak.simulate(heads, "point:3,-2,4", 10_000)
    shuffled = Events({name: events[name][::-1] for name in ("light", "event_id", "module")})
    lines = photopeak.position(model, shuffled)
    assert len(lines) == len(photopeak.position(model, events)) > 500
    peak = photopeak.measure("fwhm", photopeak.reconstruct(lines, iterations=5))["peaks"][0]
    assert peak["position_mm"] == pytest.approx([3, -2, 4], abs=0.25)  # a voxel


def test_a_saved_model_gives_the_same_answers(tmp_path, beam_model, beam_events):
    photopeak.save(beam_model, tmp_path / "model.safetensors")
    before, after = (photopeak.position(m, beam_events) for m in (beam_model, tmp_path / "model.safetensors"))
    for name in ("position", "sigma", "sigma_95", "compton", "energy_kev"):
        assert np.array_equal(before[name], after[name], equal_nan=True)


def test_dark_and_negative_patterns_keep_their_rows(beam_model, beam_events):
    light = beam_events["light"][:3].astype(float)
    light[1], light[2, 500] = 0, -3
    found = photopeak.position(beam_model, light)
    assert np.isnan(found["position"][:, 0]).tolist() == [False, True, False]
    assert found.info["events_without_light"] == 1


def test_a_model_refuses_light_that_is_not_its_detectors(com_file):
    other = photopeak.simulate("annpet", events=5, set={"crystal.bore_radius_mm": 25})
    for light, words in [
        (other, "crystal or sensors differ"),
        (np.ones((5, 192)), "192 channels, but annpet has 896"),
        (np.ones((5, 16, 56)), "16 x 56 channels"),
        (np.zeros((5, 896)), "no event has any light"),
    ]:
        with pytest.raises(InputError, match=words):
            photopeak.position(com_file, light)


def test_training_refuses_labels_outside_the_crystal(beam_events):
    with pytest.raises(InputError, match="in mm in the module's frame"):
        photopeak.train("annpet", {"light": beam_events["light"], "position": beam_events["first_position"] / 10})


def test_errors_are_measured_in_the_frame_of_the_facet_that_was_hit():
    angle = 2 * np.pi * 3 / 14
    outwards, round_the_ring = np.array([np.cos(angle), np.sin(angle), 0]), np.array([-np.sin(angle), np.cos(angle), 0])
    true = np.tile(35 * outwards, (3, 1))
    found = true + 0.1 * round_the_ring + [0, 0, 0.2] - 0.6 * outwards
    found[2] += 50
    events = Events({"position": found, "first_position": true, "deposit_kev": [511, 200, 199]})
    result = photopeak.measure("position", events, detector="annpet")
    assert result["mae_mm"] == pytest.approx({"tangential": 0.1, "axial": 0.2, "depth": 0.6, "mean": 0.3})
    assert result["bias_mm"]["depth"] == pytest.approx(-0.6) and result["events_below_threshold"] == 1


@pytest.mark.parametrize("suffix", [".h5", ".npz", ".csv"])
def test_a_photon_that_scatters_between_modules_is_no_pair(tmp_path, heads, suffix):
    model, path = photopeak.train(heads, method="com"), tmp_path / f"beam{suffix}"
    photopeak.simulate(heads, {"kind": "pencil", "centre_mm": [0, 0, 8]}, 1000, output=path)
    found = photopeak.position(model, path)
    assert isinstance(found, Events) and len(found) == 1000 and found["module"].any()


def test_a_network_still_learns_after_a_wait_for_kernels_and_tables(monkeypatch):
    def after_an_hour(detector, labelled, floods, options, start, output):
        return trained_model(detector, labelled, floods, options, start - 3600, output)

    monkeypatch.setattr("photopeak.api.train.trained_model", after_an_hour)
    assert photopeak.train("anger", minutes=30, examples=1000, steps=20).info["steps"] == 20
