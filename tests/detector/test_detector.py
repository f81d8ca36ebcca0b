import numpy as np
import pytest
from conftest import EXAMPLES

import photopeak
from photopeak import InputError, load_detector


def test_annpet_channels_lie_where_the_geant4_case_has_them():
    f, i, j = np.indices((14, 4, 16)).reshape(3, -1)
    a, u, apothem = 2 * np.pi * f / 14, (i - 1.5) * 4.4, 39.979
    expected = [apothem * np.cos(a) - u * np.sin(a), apothem * np.sin(a) + u * np.cos(a), (j - 7.5) * 4.4]
    assert np.allclose(load_detector("annpet").readout.positions, np.transpose(expected), atol=1e-3)


def test_box_faces_are_numbered_back_left_right_top_bottom():
    positions = load_detector("onchip").readout.positions
    corners = {
        0: (-24.375, 39.2, -50.375),
        1: (-24.375, 39.2, -47.125),
        512: (-26, 27.825, -50.375),
        640: (26, 27.825, -50.375),
        768: (-24.375, 27.825, 52.1),
        895: (24.375, 37.575, -52.1),
    }
    assert len(positions) == 896 and np.allclose(positions[list(corners)], list(corners.values()))


def test_modules_turn_about_x_then_y_then_z(heads):
    heads["modules"] = [{"rotate_deg": [90, 0, 90], "shift_mm": [1, 2, 3]}]
    moved = load_detector(heads).placement.copies(np.eye(3))[0] - [1, 2, 3]
    assert np.allclose(moved, [[0, 1, 0], [0, 0, 1], [1, 0, 0]])


def test_modules_may_touch_and_their_bounding_boxes_may_overlap(heads):
    heads["modules"] = [{"rotate_deg": [0, 0, 60 * k]} for k in range(6)]
    side = 2 * 20 * np.tan(np.pi / 6)
    assert load_detector(heads, {"crystal.width_mm": side}).field_of_view.radius_mm == pytest.approx(20)
    with pytest.raises(InputError, match="modules 0 and 1 overlap"):
        load_detector(heads, {"crystal.width_mm": side + 0.01})


def test_a_new_description_loads_as_its_preset_even_from_notepad(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(photopeak.new("annpet"), "utf-8-sig", newline="\r\n")
    assert load_detector(path).tables() == load_detector("annpet").tables() | {"name": "mine"}


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("sensor.pdf", 0.4, "sensor.pdf is not a known key.*pde"),
        ("crystal.lenght_mm", 10, "crystal.lenght_mm is not a known key.*length_mm"),
        ("materials.LYSO.index", 2, "materials.LYSO.index is not a known key.*refractive_index"),
        ("modules", [{"shift": 1}], "modules.0.shift is not a known key.*shift_mm"),
        ("sensors.pde", 0.4, "sensors is not a known key"),
        ("sensor.pde", 50, "sensor.pde is 50.*less than or equal to 1"),
        ("sensor.pde", "0,5", "sensor.pde is '0,5'"),
        ("sensor.pde.x", 1, "no such place"),
        ("crystal.length_mm", float("nan"), "crystal.length_mm is nan"),
        ("crystal.bore_radius_mm", 45, "bore_radius_mm = 45 cuts through"),
        ("crystal.shape", "sphere", "'sphere' is not known"),
        ("crystal.material", "LYS0", "no material 'LYS0'. Did you mean 'LYSO'"),
        ("materials.LYSO.formula", "LYSO!", "materials.LYSO.formula"),
        ("sensor.part", "S14160-3050", "Did you mean 'S14160-3050HS'"),
        ("sensor.pde", [0.3, 0.4], "sensor.pde has 2 values"),
        ("sensor.dead_channels", [896], "0 to 895"),
        ("sensor.coupling", "lead", "materials.lead.refractive_index"),
        ("surfaces.mirror.kind", "black", "surfaces.mirror: .*reflectivity"),
        ("guide", {"material": "PMMA", "thickness": 1}, "guide.thickness is not a known key.*thickness_mm"),
        ("guide", {"material": "PMMA", "thickness_mm": 1}, "an annulus takes none"),
        ("repeat.rows", 2, "modules 0 and 1 overlap"),
        ("sources.beam.energy_kev", 5, "sources.beam.energy_kev is 5"),
        ("sensor.active_mm", 5, "overlap"),
        ("sensor.grid.facets", [5, 16], "overhang"),
        ("crystal.length_mm", 3, "overhang"),
        ("faces.bore", "mirorr", "Did you mean 'mirror'"),
        ("faces.bore", "sensor", "flat"),
        ("faces.side", "black", "faces.side is not a face"),
        ("faces.facets", "black", "sees no light"),
        ("modules", [{}, {"shift_mm": [0, 0, 70]}], "overlap"),
    ],
)
def test_a_bad_description_names_its_file_and_field(key, value, words):
    with pytest.raises(InputError, match=f"^(annpet: |--set ).*{words}"):
        load_detector("annpet", {key: value})


def test_a_description_that_lacks_a_needed_part_is_refused(tmp_path):
    text, path = photopeak.new("annpet"), tmp_path / "cut.toml"
    for end in range(0, text.index("S14160"), 13):
        path.write_text(text[:end])
        with pytest.raises(InputError, match=r"cut\.toml"):
            load_detector(path)


@pytest.mark.parametrize(("part", "thickness", "channels"), [(3, 13, 896), (3, 26, 1280), (4, 13, 504), (6, 26, 320)])
def test_onchip_refits_its_sensors_and_keeps_its_bore(part, thickness, channels):
    detector = load_detector("onchip", {"sensor.part": f"S14160-{part}050HS", "crystal.thickness_mm": thickness})
    assert detector.channels == channels and detector.field_of_view.radius_mm == pytest.approx(26.2)


def test_tapered_blocks_close_a_ring_that_boxes_would_overlap():
    ring = EXAMPLES / "tapered-ring.toml"
    assert load_detector(ring).modules == 20
    with pytest.raises(InputError, match="overlap"):
        load_detector(ring, {"crystal.front_width_mm": 31})


def test_a_round_face_keeps_only_the_sensors_that_fit():
    positions = load_detector(EXAMPLES / "cylinder.toml").readout.positions
    assert len(positions) == 32 and np.hypot(np.abs(positions[:, 0]) + 3, np.abs(positions[:, 2]) + 3).max() <= 25.4


@pytest.mark.parametrize("material", ["LYSO", "LSO", "BGO", "GAGG", "NaI", "CsI", "LaBr3", "CeBr3"])
def test_every_scintillator_gives_its_yield(material):
    detector = load_detector("anger", {"crystal.material": material, "sensor.noise": False})
    events = photopeak.simulate(detector, "beam", 50)
    expected = events["deposit_kev"].sum() * detector.description.scintillator.photons_per_mev / 1000
    assert abs(events["fates"].sum() - expected) < 4 * np.sqrt(expected)
