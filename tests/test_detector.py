import numpy as np
import pytest

import photopeak
from photopeak import InputError, load_detector


def test_annpet_channels_lie_where_the_geant4_case_has_them():
    f, i, j = np.indices((14, 4, 16)).reshape(3, -1)
    a, u, apothem = 2 * np.pi * f / 14, (i - 1.5) * 4.4, 39.979
    expected = [apothem * np.cos(a) - u * np.sin(a), apothem * np.sin(a) + u * np.cos(a), (j - 7.5) * 4.4]
    assert np.allclose(load_detector("annpet").readout.positions, np.transpose(expected), atol=1e-3)


def test_box_faces_are_numbered_back_left_right_top_bottom(heads):
    changes = {
        "crystal.size_mm": [52, 13, 52],
        "crystal.centre_mm": [0, 32.7, 0],
        "sensor.pitch_mm": 3.25,
        "sensor.active_mm": 3.0,
        "faces.top": "sensor",
        "faces.bottom": "sensor",
    }
    positions = load_detector(heads, changes).readout.positions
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
    assert load_detector(heads, {"crystal.size_mm.0": side}).field_of_view.radius_mm == pytest.approx(20)
    with pytest.raises(InputError, match="modules 0 and 1 overlap"):
        load_detector(heads, {"crystal.size_mm.0": side + 0.01})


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
        ("crystal.material", "LYS0", "no .materials.LYS0."),
        ("materials.LYSO.formula", "LYSO!", "materials.LYSO.formula"),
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


def test_a_cut_off_description_is_refused_or_complete(tmp_path):
    text, path = photopeak.new("annpet"), tmp_path / "cut.toml"
    for end in range(0, text.index("refractive_index = 1.41"), 13):
        path.write_text(text[:end])
        with pytest.raises(InputError, match=r"cut\.toml"):
            load_detector(path)
