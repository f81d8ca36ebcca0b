"""Slabs, pixels and stacks as lattices: against a cell for each piece, and against what symmetry demands."""

import numpy as np
import pytest
from conftest import EXAMPLES, assert_share, chi_square_per_bin

import photopeak
from photopeak import InputError, load_detector
from photopeak.detector import shapes
from photopeak.metrics.crystal_identification import crystal_identification
from photopeak.simulation.optics.cell_exit import copy_bounds
from photopeak.simulation.optics.faces import compile_optics

SHARING = EXAMPLES / "light-sharing.toml"
GLUED = {
    "crystal": {"shape": "box", "material": "LYSO", "width_mm": 5, "thickness_mm": 4, "length_mm": 3.5}
    | {"pieces": [3, 2, 4], "glue": "epoxy", "glue_mm": 0.6, "roughness_deg": 5, "front_mm": 7},
    "guide": {"material": "glass", "thickness_mm": 1.5},
    "faces": {"back": "sensor", "front": "teflon", "left": "esr", "right": "black", "top": "sensor", "bottom": "paint"},
    "sensor": {"pitch_mm": 3, "active_mm": 2.8, "pde": 0.4},
}


def with_a_cell_for_each_piece(tables, monkeypatch):
    def cells(box, depths, guide, front_guide):
        spans = load.solid.spans
        return shapes._glued_cells(box, load.solid.centre, [spans[axis].ravel() for axis in (0, 2, 1)], guide)

    load = load_detector(tables)
    monkeypatch.setattr(shapes, "lattice_cells", cells)
    return load, load_detector(tables)


@pytest.mark.parametrize("at", [(0.5, 8, 2), (-7.5, 14, -7), (2.8, 9, 0)])  # the last lies where two joints cross
def test_a_lattice_carries_light_as_separate_cells_do(monkeypatch, at):
    lattice, separate = with_a_cell_for_each_piece(GLUED, monkeypatch)
    assert (len(lattice.solid.cells), len(separate.solid.cells)) == (10, 140)
    flashes = [photopeak.flash(detector, at, 200_000, seed=k) for k, detector in enumerate((lattice, separate))]
    ours, theirs = (np.append(flash["counts"], list(flash["budget"].values())[1:]) for flash in flashes)
    assert chi_square_per_bin(ours, 1, theirs) < 1 + 4 * np.sqrt(2 / len(ours))


def test_a_lattice_stops_gamma_rays_as_separate_cells_do(monkeypatch):
    source, edges = {"kind": "parallel", "direction": [1, 2, -1], "energy_kev": 140.0}, [0, 60, 100, 139.9, 141]
    runs = [
        photopeak.simulate(d, source, 30_000, optics="none") for d in with_a_cell_for_each_piece(GLUED, monkeypatch)
    ]
    ours, theirs = (np.histogram(run["deposit_kev"], edges)[0] for run in runs)
    assert chi_square_per_bin(ours, runs[1].info["primaries"] / runs[0].info["primaries"], theirs) < 4


@pytest.mark.parametrize("pixel_mm", [1.0, 1.2])  # the second leaves no filler
def test_each_of_64_by_64_pixels_keeps_its_light(pixel_mm):
    changes = {"crystal.pixels": [64, 64], "crystal.pixel_mm": pixel_mm, "crystal.pitch_mm": 1.2, "parts": []}
    sensor = {"pitch_mm": 1.2, "active_mm": 1.1, "pde": 0.3, "coupling_mm": 0}
    detector = load_detector(EXAMPLES / "coded-mask.toml", changes | {"sensor": sensor})
    events = photopeak.simulate(detector, {"kind": "beam", "energy_kev": 25.0}, 500)
    pixels = detector.solid.piece_numbers(events["centroid"]) @ [64, 1, 0]
    is_alone = np.all(events["centroid"] == events["first_position"], axis=1)
    assert len(detector.solid.cells) == 1 and is_alone.mean() > 0.9 and pixels.max() > 4000
    assert np.array_equal(events["light"][np.arange(500), pixels][is_alone], events["light"].sum(axis=1)[is_alone])


def test_each_of_the_imagers_bars_has_its_planes_to_the_last_bit():
    row = compile_optics(load_detector("imager4pi")).rows[0, 0]
    for middle in (np.arange(16) - 7.5) * 4.2:
        found = copy_bounds(row, np.float32(middle))
        assert np.array_equal(found, np.float32([middle - 4.05 / 2, middle + 4.05 / 2]))


def test_a_pixel_shares_its_light_alike_in_a_small_array_and_in_one_of_64_by_64():
    small, large = (
        photopeak.flash(SHARING, (1.6, 0, 1.6), 50_000, set={"crystal.pieces": [n, 1, n]}, seed=n)["counts"]
        for n in (16, 64)
    )
    middles = small.reshape(8, 8)[3:6, 3:6], large.reshape(32, 32)[15:18, 15:18]
    assert chi_square_per_bin(middles[0].ravel(), 1, middles[1].ravel()) < 3


def test_a_staggered_pixel_lights_the_four_behind_it_equally():
    changes = {"crystal.pieces": [4, 2, 4], "crystal.staggered": True, "crystal.front_layer_mm": 5, "guide": None}
    changes |= {"crystal.glue": "epoxy", "sensor": {"pitch_mm": 3.2, "active_mm": 3.1, "pde": 0.4}}
    detector = load_detector(SHARING, changes)
    front, back = (photopeak.flash(detector, at, 40_000)["counts"] for at in ((3.2, -8, 0), (4.8, 3, 1.6)))
    behind = front.reshape(4, 4)[2:, 1:3]
    for count in behind.flat:
        assert_share(count, behind.sum(), 1 / 4)
    assert behind.sum() > 0.7 * front.sum() and back.reshape(4, 4)[3, 2] > 0.6 * back.sum()
    points = np.array([[3.2, -8, 0], [4.8, 3, 1.6], [-6.2, -8, -4]])
    assert detector.solid.piece_numbers(points).tolist() == [[2, 1, 0], [3, 2, 1], [0, 0, 0]]
    assert (detector.solid.contains(points) >= 0).tolist() == [True, True, False]


def test_a_guide_on_top_of_the_crystals_own_stuff_is_more_crystal():
    plain = {"crystal.front_mm": 58.0, "crystal.thickness_mm": 20.0, "repeat.ring": 1}
    guided = {"front_guide": {"material": "LYSO", "thickness_mm": 4.0}, "repeat.ring": 1}
    flashes = (photopeak.flash("block", (9, 64, -3), 200_000, set=s, seed=k) for k, s in enumerate((plain, guided)))
    assert chi_square_per_bin(next(flashes)["counts"], 1, next(flashes)["counts"]) < 1 + 4 * np.sqrt(2 / 64)


def test_a_guide_on_top_makes_the_shared_light_tell_the_depth():
    changes = {"front_guide": {"material": "glass", "thickness_mm": 1.0}, "guide": None, "crystal.roughness_deg": 20}
    flashes = [photopeak.flash(SHARING, (1.6, y, 1.6), 20_000, set=changes)["counts"] for y in (-6, 0, 6)]
    assert np.all(np.diff([counts.max() / counts.sum() for counts in flashes]) > 0.02)


def test_crystal_identification_counts_the_right_pixels_and_layers():
    solid = load_detector(SHARING, {"crystal.pieces": [8, 2, 8]}).solid
    true = np.tile([1.6, 5.0, 1.6], (4, 1))
    estimated = true + np.array([[1.5, 9, -1.5], [1.7, 0, 0], [0, -6, 0], [0, 0, 50]])
    assert crystal_identification(solid, estimated, true) == {"crystal": 0.25, "within_one": 0.75, "layer": 0.75}
    assert crystal_identification(load_detector("block").solid, estimated, true) == {}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"crystal.pieces": [200, 1, 200]}, "pieces makes too many"),
        ({"crystal.staggered": True}, "staggered needs two layers"),
        ({"crystal.front_layer_mm": 4}, "front_layer_mm needs several layers"),
        ({"crystal.pieces": [8, 2, 8], "crystal.staggered": True, "faces.left": "sensor"}, "faces.left: sensors need"),
        ({"front_guide": {"material": "lead", "thickness_mm": 1}}, "front_guide.material: light must cross"),
    ],
)
def test_an_impossible_stack_is_refused(changes, words):
    with pytest.raises(InputError, match=words):
        load_detector(SHARING, changes)
