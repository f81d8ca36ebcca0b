"""Passive parts against closed forms, and the housed probe against its measured efficiency."""

import h5py
import numpy as np
import pytest
from conftest import EXAMPLES, GEANT4, assert_share, chi_square_per_bin

import photopeak
from photopeak import InputError, load_detector
from photopeak.detector.parts import Mask
from photopeak.report.part_holes import in_hole

CAMERA = {
    "crystal": {"shape": "box", "material": "BGO", "width_mm": 80, "thickness_mm": 5, "length_mm": 80, "front_mm": 30},
    "faces": dict.fromkeys(("front", "left", "right", "top", "bottom"), "black") | {"back": "sensor"},
    "sensor": {"pitch_mm": 10, "active_mm": 9, "pde": 0.4},
}
PLATE = {"shape": "plate", "material": "tungsten", "width_mm": 80, "length_mm": 80, "thickness_mm": 2, "front_mm": 0}
OPAQUE_KEV = 20.0  # 8 micrometres of tungsten stop most


def seen(parts, source, events, **tables):
    found = photopeak.simulate(CAMERA | {"parts": parts} | tables, source, events, optics="none")
    return found["centroid"][:, [0, 2]].astype(float), found.info["primaries"]


def point_at(y, kev=OPAQUE_KEV):
    return {"kind": "points", "points_mm": [[0, y, 0]], "energy_kev": kev, "forced_detection": True}


@pytest.mark.parametrize(
    ("shape", "hole_area", "cell_area", "variance"),
    [("hexagon", 0.75**0.5, 0.75**0.5, 5 / 72), ("round", np.pi / 4, 0.75**0.5, 1 / 16), ("square", 1, 1, 1 / 12)],
)
def test_a_parallel_hole_collimator_has_its_closed_form_sensitivity_and_resolution(
    shape, hole_area, cell_area, variance
):
    size, pitch, length = 3.0, 3.4, 25.0
    holes = {"kind": "lattice", "shape": shape, "size_mm": size, "pitch_mm": pitch}
    points, primaries = seen([PLATE | {"thickness_mm": length, "holes": holes}], point_at(-150), 4000)
    assert_share(4000, primaries, (hole_area * size**2) ** 2 / (4 * np.pi * length**2 * cell_area * pitch**2))
    # The point's image is the hole's autocorrelation, enlarged by the distance over the hole's length.
    assert points.std() == pytest.approx(np.sqrt(2 * variance) * size * 180 / length, rel=0.03)


def test_a_pinhole_has_its_closed_form_sensitivity_and_image():
    holes, source = {"kind": "pinhole", "diameter_mm": 4.0}, point_at(-19) | {"points_mm": [[10, -19, 0]]}
    points, primaries = seen([PLATE | {"holes": holes}], source, 6000)
    assert_share(6000, primaries, 4.0**2 / (16 * 20**2) * np.cos(np.arctan(10 / 20)) ** 3)
    assert np.median(points[:, 0]) == pytest.approx(-10 * 29 / 20, abs=0.4)
    assert points[:, 1].std() == pytest.approx(4.0 * 49 / 20 / 4, rel=0.03)


def test_a_mask_casts_its_pattern_and_turns_with_its_module():
    pattern = ["100", "110"]
    mask = PLATE | {"holes": {"kind": "mask", "pattern": pattern, "pitch_mm": 10}}
    beam = {"kind": "beam", "energy_kev": OPAQUE_KEV}
    points, primaries = seen([mask], beam, 3000, modules=[{"rotate_deg": [20, 30, 90], "shift_mm": [5, 6, 7]}])
    counts = np.histogram2d(*points.T, [[-10, 0, 10], [-15, -5, 5, 15]])[0]
    assert np.array_equal(counts > 100, [[digit == "1" for digit in row] for row in pattern])
    assert_share(3000, primaries, 300 / 80**2)


@pytest.mark.parametrize(
    "holes",
    [
        *({"kind": "lattice", "shape": shape, "size_mm": 5, "pitch_mm": 8} for shape in ("hexagon", "round", "square")),
        {"kind": "mask", "mura": 5, "shape": "round", "size_mm": 7, "pitch_mm": 9},
        {"kind": "pinhole", "diameter_mm": 20},
    ],
)
def test_rays_pass_just_where_the_picture_shows_holes(holes):
    plate = PLATE | {"holes": holes, "width_mm": 99, "length_mm": 99, "shift_mm": [2, 0, -3]}
    points, primaries = seen([plate], {"kind": "beam", "energy_kev": OPAQUE_KEV}, 3000)
    part = load_detector(CAMERA | {"parts": [plate]}).description.parts[0]
    assert in_hole(part, np.insert(points, 1, 1.0, axis=1)).mean() > 0.98  # a few scatter on their way
    everywhere = np.random.default_rng(0).uniform([-40, 1, -40], [40, 1, 40], (400_000, 3))
    assert_share(3000, primaries, in_hole(part, everywhere).mean())


@pytest.mark.parametrize("side", [5, 11, 13])
def test_a_mura_decodes_to_a_single_peak(side):
    pattern = Mask(kind="mask", mura=side, pitch_mm=1).is_open
    decoder = 2.0 * pattern - 1
    decoder[0, 0] = 1
    image = np.fft.ifft2(np.fft.fft2(pattern) * np.fft.fft2(decoder).conj()).real.ravel()
    assert image[0] == pytest.approx((side**2 - 1) / 2) and np.abs(image[1:]).max() < 1e-9


@pytest.mark.parametrize(("kev", "thickness", "cm2_per_g"), [(100.0, 0.2, 5.549), (3000.0, 20.0, 0.04234)])
def test_a_shells_wall_attenuates_as_nist_says(kev, thickness, cm2_per_g):
    """Far enough from the crystal that scattered rays miss it. The ray crosses the front and the back wall."""
    shell = {"shape": "cylinder", "material": "lead", "diameter_mm": 60, "thickness_mm": 50, "front_mm": -20_000}
    pencil = {"kind": "pencil", "energy_kev": kev}
    bare, shielded = (seen(parts, pencil, 10_000)[1] for parts in ([], [shell | {"wall_mm": thickness / 2}]))
    assert bare / shielded == pytest.approx(np.exp(-cm2_per_g * 11.35 * thickness / 10), rel=4 * (2 / 10_000) ** 0.5)


def test_a_lead_plate_fluoresces():
    detector = CAMERA | {"parts": [PLATE | {"material": "lead", "thickness_mm": 0.3, "front_mm": 29}]}
    kev = photopeak.simulate(detector, {"kind": "pencil", "energy_kev": 100.0}, 3000, optics="none")["deposit_kev"]
    assert np.mean(np.abs(kev - 74.97) < 0.05) > 0.05  # lead's K-alpha 1


@pytest.mark.parametrize(("kev", "measured", "allowed"), [(59.5, 2.77e-3, 0.1), (661.7, 1.222e-3, 0.05)])
def test_the_housed_probe_has_its_measured_efficiency(kev, measured, allowed):
    events = photopeak.simulate(EXAMPLES / "nai-probe.toml", point_at(-250, kev), 20_000, optics="none")
    half_width = 0.064 / 2 * np.sqrt(662 * kev)  # a measured peak also holds rays that lost less in the housing
    assert np.sum(events["deposit_kev"] > kev - half_width) / events.info["primaries"] == pytest.approx(
        measured, rel=allowed
    )


@pytest.mark.parametrize(
    ("case", "row", "half_image_mm", "allowed"),
    [
        ("nai-probe", 0, 32, 0.02),
        ("nai-probe", 1, 32, 0.02),
        ("nai-probe", 2, 32, 0.04),  # at 1,333 keV the straight-line electrons take 2.7% too much from the peak
        ("coded-mask", 0, 17.6, 0.02),
        ("collimated-camera", 0, 50, 0.02),
    ],
)
def test_full_energy_counts_among_passive_parts_match_geant4(case, row, half_image_mm, allowed):
    with h5py.File(GEANT4 / f"{case}.h5") as file:
        (kev, *point), emitted = file["gammas"][row].tolist(), file["emitted"][row]
        image = file["image"][row].astype(float)
    source = {"kind": "points", "points_mm": [point], "energy_kev": kev, "forced_detection": True}
    found = photopeak.simulate(EXAMPLES / f"{case}.toml", source, 150_000, optics="none")
    scale, shares = emitted / found.info["primaries"], found["deposit_kev"] / kev
    edges = np.linspace(-half_image_mm, half_image_mm, len(image) + 1)
    ours = np.histogram2d(*found["centroid"][shares > 0.95][:, [0, 2]].T, [edges, edges])[0]
    assert ours.sum() * scale == pytest.approx(image.sum(), rel=allowed)
    assert chi_square_per_bin(ours.ravel(), scale, image.ravel()) <= 2


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([PLATE | {"front_mm": 28.01}], "parts.0 overlaps the crystal"),
        ([PLATE | {"thickness_mm": 60, "width_mm": 90, "length_mm": 90}], "parts.0 overlaps the crystal"),
        ([PLATE, PLATE | {"front_mm": 1.99}], "parts.0 overlaps parts.1"),
        ([PLATE | {"holes": {"kind": "lattice", "size_mm": 2, "pitch_mm": 1.5}}], "parts.0.holes: size_mm = 2 exceeds"),
        ([PLATE | {"holes": {"kind": "mask", "mura": 9, "pitch_mm": 1}}], "not a prime"),
        ([PLATE | {"holes": {"kind": "mask", "mura": 11, "pitch_mm": 8}}], "holes need 88 x 88 mm"),
        ([PLATE | {"holes": {"kind": "mask", "pattern": ["10", "1"], "pitch_mm": 1}}], "equal length"),
        ([PLATE | {"holes": {"kind": "pinhole", "diameter": 1}}], "parts.0.holes.diameter is not a known.*diameter_mm"),
        ([PLATE | {"wall_mm": 1}], "walls meet"),
        ([PLATE | {"material": "led"}], "parts.0.material.*Did you mean 'lead'"),
        ([PLATE | {"height_mm": 1}], "parts.0.height_mm is not a known key.*thickness_mm"),
    ],
)
def test_an_impossible_part_is_refused(parts, words):
    with pytest.raises(InputError, match=words):
        load_detector(CAMERA | {"parts": parts})


def test_parts_may_touch_but_not_reach_into_the_next_module():
    ring = CAMERA | {"repeat": {"ring": 4}, "crystal": CAMERA["crystal"] | {"front_mm": 42}}
    assert load_detector(ring | {"parts": [PLATE | {"front_mm": 40}]}).field_of_view.radius_mm == pytest.approx(40)
    with pytest.raises(InputError, match=r"parts\.0 overlaps parts\.0 of the next module"):
        load_detector(ring | {"parts": [PLATE | {"front_mm": 38}]})
