import nibabel
import numpy as np
import pytest
from conftest import SHARED

import photopeak
from photopeak import Image, InputError, Lines
from photopeak.data.image import Grid
from photopeak.data.true_lines import true_lines
from photopeak.reconstruction.pet.field import interpolate
from photopeak.reconstruction.pet.sensitivity import geometric_sensitivity, sensitivity_grid
from photopeak.simulation.gamma.pair_efficiency import PairEfficiency

POINTS = np.array([[0, 0, 0], [17, -8, 3], [-6, 11, -26]])  # no mirror or turn maps them onto themselves


def lines_of(detector, source, events=None, **options):
    return photopeak.convert(photopeak.simulate(detector, source, events, optics="none", **options), pairs=True)


def water(radius, length, **more):
    return {"kind": "cylinder", "radius_mm": radius, "length_mm": length, "material": "water", **more}


def misplaced(image, points):
    peaks = np.array([peak["position_mm"] for peak in photopeak.measure("fwhm", image)["peaks"][: len(points)]])
    return np.linalg.norm(peaks[:, None] - points, axis=2).min(axis=0).max()


def parts_of_cylinder(image, radius, length):
    """The means of its core, its mantle, and its two ends."""
    x, y, z = np.ix_(*image.grid.axes)
    r, z = np.broadcast_arrays(np.hypot(x, y) / (radius - 2), z / (length / 2 - 2))
    inside = (r < 1) & (abs(z) < 1)
    return np.array([image.values[inside & part].mean() for part in (r < 0.7, r > 0.7, z < -0.4, z > 0.4)])


@pytest.fixture(scope="module")
def point_lines():
    return lines_of("annpet", {"kind": "points", "points_mm": POINTS.tolist()}, 200_000)


@pytest.fixture(scope="module")
def annpet_sensitivity():
    annpet = photopeak.load_detector("annpet")
    view = annpet.field_of_view
    return sensitivity_grid(view).axes, geometric_sensitivity(PairEfficiency(annpet, 0, 1).along_lines, view, 1)


@pytest.mark.parametrize("point", [(0, 0, 0), (20, 5, 10), (-5, 0, 30)])
def test_sensitivity_matches_transport(annpet_sensitivity, point):
    events = photopeak.simulate("annpet", {"kind": "points", "points_mm": [point]}, 200_000, optics="none")
    pairs = np.sum((events["partner_event_class"] > 0) & (events["event_class"] > 0))
    axes, values = annpet_sensitivity
    expected = interpolate(values, axes, np.array(point, float)[:, None]).item()
    # The model does not follow the 6% of photons that Rayleigh scattering turns by a few degrees.
    assert pairs / events.info["primaries"] == pytest.approx(expected, rel=4 / np.sqrt(pairs) + 0.02)


def test_equal_points_come_back_equally_strong_and_in_place_in_nifti(point_lines, tmp_path):
    photopeak.reconstruct(point_lines, voxel_mm=1, iterations=8, seconds=10, output=tmp_path / "image.nii")
    file = nibabel.load(tmp_path / "image.nii")
    for x, y, z in np.rint(nibabel.affines.apply_affine(np.linalg.inv(file.affine), POINTS)).astype(int):
        bq = file.get_fdata()[x - 2 : x + 3, y - 2 : y + 3, z - 2 : z + 3].sum() / 1000
        assert bq == pytest.approx(point_lines.info["primaries"] / 3 / 10, rel=0.08)
    assert misplaced(photopeak.load(tmp_path / "image.nii"), POINTS) < 0.1


@pytest.mark.parametrize("method", ["fbp", "fbp2d", "sart"])
def test_each_method_puts_the_points_in_place(point_lines, method):
    assert misplaced(photopeak.reconstruct(point_lines, method=method, bin_mm=1), POINTS) < 0.4


def test_the_saved_sinogram_gives_the_points_back(point_lines, tmp_path):
    photopeak.reconstruct(point_lines, bin_mm=1, max_angle_deg=10, output=tmp_path / "lines.hs")
    assert misplaced(photopeak.reconstruct(tmp_path / "lines.hs", method="fbp"), POINTS) < 0.6


def test_sart_in_a_plane_shows_the_points_along_the_third_axis(point_lines):
    image = photopeak.reconstruct(point_lines, method="sart", plane="yz")
    assert image.grid.shape == (1, 400, 400)
    assert photopeak.measure("line-fwhm", image)["largest_offset_mm"] < 0.2


@pytest.mark.parametrize(("detector", "radius", "length"), [("annpet", 18, 44), ("onchip", 16, 60)])
def test_a_water_cylinder_is_flat_and_has_its_activity(detector, radius, length):
    lines = lines_of(detector, water(radius, length), 1_200_000)
    true = 1000 * lines.info["primaries"] / 100 / (np.pi * radius**2 * length)
    for options in ({"voxel_mm": 1.5}, {"method": "fbp", "bin_mm": 1.5}):
        image = photopeak.reconstruct(lines, seconds=100, **options)
        assert image.info["units"] == "Bq/ml" and 0.15 < image.info["scatter_share"] < 0.35
        # 5%, and three standard errors of a part's mean
        assert parts_of_cylinder(image, radius, length) / true == pytest.approx(1, abs=0.05 + 0.025)
    bare = photopeak.reconstruct(lines, seconds=100, voxel_mm=1.5, iterations=5, mu_map="none")
    assert parts_of_cylinder(bare, radius, length)[0] < 0.92 * true


def test_an_attenuation_map_may_be_per_mm_or_per_cm(tmp_path):
    lines = lines_of("annpet", water(12, 30, centre_mm=[6, 0, 4]), 100_000)
    grid = Grid((60, 60, 60), np.ones(3), np.full(3, -29.5))
    x, y, z = np.ix_(*grid.axes)
    inside, totals = (np.hypot(x - 6, y) < 12) & (abs(z - 4) < 15), []
    for per_water in (0.0096, 0.096):
        photopeak.save(Image(np.maximum(inside, 0.001) * per_water, grid), tmp_path / "mu.nii", force=True)
        options = {"mu_map": tmp_path / "mu.nii", "seconds": 1, "voxel_mm": 2, "iterations": 5}
        image = photopeak.reconstruct(lines["endpoints"], "annpet", **options)
        (region,) = photopeak.measure("activity", image, source=water(15, 36, centre_mm=[6, 0, 4]))["regions"]
        totals.append(region["mean_times_ml"])
    assert totals == pytest.approx([lines.info["primaries"]] * 2, rel=0.05)
    with pytest.raises(InputError, match="water has"):
        photopeak.reconstruct(lines, mu_map=Image(inside * 1000.0, grid))
    beside = (np.hypot(x + 16, y) < 5) & (abs(z + 20) < 5)
    with pytest.raises(InputError, match="misses the subject"):
        photopeak.reconstruct(lines, mu_map=Image(beside * 0.0096, grid))


def test_randoms_and_dead_time_are_corrected_by_simulation():
    activity, changes = 2e6, {"acquisition.coincidence_ns": 200}
    source = {"kind": "sphere", "radius_mm": 6, "activity_bq": activity}
    events = photopeak.simulate("onchip", source, optics="none", seconds=0.15, set=changes)
    # Unlike `convert`, and like `position`, this counts the energy that piled up.
    lines = Lines(true_lines(events.read(slice(None)), photopeak.load_detector("onchip"), 200)[0], events.info)
    assert len(lines) < 0.8 * 0.25 * activity * 0.15  # a quarter of the decays would give a line
    image = photopeak.reconstruct(lines, voxel_mm=1.5, iterations=20)
    (region,) = photopeak.measure("activity", image, source={"kind": "sphere", "radius_mm": 10})["regions"]
    assert image.info["random_share"] > 0.05 and region["mean_times_ml"] == pytest.approx(activity, rel=0.05)


def test_delayed_lines_take_the_randoms_out(point_lines):
    ends, random = point_lines["endpoints"], np.random.default_rng(0)
    strays = [np.hstack([random.permutation(ends[:, :3]), random.permutation(ends[:, 3:])]) for _ in range(2)]
    everything = np.vstack([ends, *strays])
    lines = Lines({"endpoints": everything, "delayed": 1 * (np.arange(len(everything)) >= 2 * len(ends))})
    clean, noisy, mended = (
        photopeak.reconstruct(given, "annpet", voxel_mm=2, iterations=20)
        for given in (ends, everything[: 2 * len(ends)], lines)
    )
    assert mended.info["lines_delayed"] == len(ends)
    assert abs(mended.values.sum() - clean.values.sum()) < 0.3 * (noisy.values.sum() - clean.values.sum())


def test_a_measured_normalisation_evens_out_a_weak_stretch_of_the_ring():
    def weakened(lines):
        ends = lines["endpoints"]
        is_weak = ((ends[:, 0::3] > 0) & (ends[:, 2::3] > 0)).any(axis=1)
        return lines.select(~is_weak | (np.random.default_rng(0).random(len(ends)) < 0.5))

    scan = weakened(lines_of("annpet", "fov", 1_200_000, seed=1))
    lines = weakened(lines_of("annpet", {"kind": "cylinder", "radius_mm": 15, "length_mm": 40}, 500_000))
    plain, evened = (
        parts_of_cylinder(photopeak.reconstruct(lines, voxel_mm=2, iterations=10, normalisation=given), 15, 40)
        for given in (None, scan)
    )
    assert plain[3] / plain[2] < 0.85 and evened[3] / evened[2] == pytest.approx(1, abs=0.06)


def test_frames_follow_the_activity_in_time(cli):
    lines = lines_of("annpet", {"kind": "sphere", "radius_mm": 3, "activity_bq": 5e4}, seconds=4)
    seconds = lines["time_ns"] / 1e9
    kept = lines.select((seconds < 1) | ((seconds > 2) & (np.arange(len(lines)) % 2 == 0)))
    # The activity is to change, whereas `select` would record a loss of lines.
    photopeak.save(Lines(kept.read(slice(None)), acquisition=lines.acquisition), "lines.h5")
    made = cli("reconstruct", "lines.h5", "--frames", "0,1,2,4", "--voxel-mm", 2, "-o", "image.nii", "--json").json
    assert made["lines_per_frame"][1] == 0 and nibabel.load("image.nii").shape[3] == 3
    labels = Grid((3, 3, 3), np.full(3, 14.0), np.full(3, -14.0))
    photopeak.save(Image(np.pad([[[7.0]]], 1), labels), "labels.nii")
    (region,) = cli("measure", "activity", "image.nii", "labels.nii", "-o", "curve.png", "--json").json["regions"]
    assert region["region"] == "7" and region["mean_times_ml"] == pytest.approx([5e4, 0, 2.5e4], rel=0.06)


def test_sigmas_sharpen_the_image_and_an_isotope_takes_out_its_range():
    lines = lines_of("annpet", {"kind": "points", "points_mm": [[3, 0, 0]], "isotope": "Ga-68"}, 60_000)
    sigmas = np.where(np.arange(len(lines)) % 3, 2.0, 0.2)[:, None] * np.ones(6)
    errors = sigmas * np.random.default_rng(0).normal(size=sigmas.shape)
    blurred = Lines({"endpoints": lines["endpoints"] + errors, "sigmas": sigmas})
    shares = []
    for options in ({"uncertainty": False}, {}, {"isotope": "Ga-68"}):
        image = photopeak.reconstruct(blurred, "annpet", voxel_mm=0.5, iterations=20, **options)
        core = {"kind": "sphere", "radius_mm": 1.1, "centre_mm": [3, 0, 0]}
        (region,) = photopeak.measure("activity", image, source=core)["regions"]
        shares.append(region["mean_times_ml"] / (image.values.sum() * image.grid.voxel_mm3 / 1000))
    assert 1.2 * shares[0] < shares[1] < shares[2] / 1.3


def test_two_heads_work_fixed_or_turning_and_fbp_refuses_missing_angles(heads):
    points = np.array([[4, -3, 2], [-5, 6, -3]])
    source = {"kind": "points", "points_mm": points.tolist()}
    fixed = lines_of(heads, source, 100_000)
    assert misplaced(photopeak.reconstruct(fixed, voxel_mm=1), points) < 0.3
    with pytest.raises(InputError, match="needs lines at all angles"):
        photopeak.reconstruct(fixed, method="fbp")

    turning = lines_of(heads, source, 200_000, set={"acquisition.gantry_deg": list(range(0, 180, 20))})
    assert misplaced(photopeak.reconstruct(turning, method="fbp", bin_mm=1), points) < 0.3
    # A lab's file: the description has no angles, and the endpoints are where the heads would be at rest.
    turn = np.exp(-1j * np.radians(turning["gantry_deg"]))[:, None] * (
        turning["endpoints"][:, 0::3] + 1j * turning["endpoints"][:, 1::3]
    )
    at_rest = np.stack([turn.real, turn.imag, turning["endpoints"][:, 2::3]], axis=-1).reshape(-1, 6)
    lines = Lines({"endpoints": at_rest, "gantry_deg": turning["gantry_deg"]})
    image = photopeak.reconstruct(lines, heads, voxel_mm=1, seconds=1)
    for point in points.tolist():
        (region,) = photopeak.measure("activity", image, source={"kind": "sphere", "radius_mm": 3, "centre_mm": point})[
            "regions"
        ]
        assert region["mean_times_ml"] == pytest.approx(turning.info["primaries"] / 2, rel=0.1)
    with pytest.raises(InputError, match="gantry_deg"):
        photopeak.reconstruct(turning["endpoints"], heads)
    with pytest.raises(InputError, match=r"fit no cylinder.*--detector"):
        photopeak.reconstruct(fixed["endpoints"])


def test_lines_without_a_description_get_a_cylinder_or_a_refusal(point_lines):
    ends = point_lines["endpoints"]
    image = photopeak.reconstruct(ends, voxel_mm=1, iterations=5)
    assumed = image.info["assumed_cylinder"]
    assert 30 < assumed["radius_mm"] < 40 and assumed["z_mm"] == pytest.approx([-36, 36], abs=0.5)
    assert misplaced(image, POINTS) < 0.2
    for bad, words in [
        (ends / 1000, "in mm"),
        (ends[:, [2, 1, 0, 5, 4, 3]], "z as the scanner's axis"),
        (ends + np.tile([6, 0, 0], 2), "x = y = 0"),
    ]:
        with pytest.raises(InputError, match=words):
            photopeak.reconstruct(bad)


@pytest.mark.parametrize("method", ["mlem", "fbp"])
def test_safirs_point_lands_in_place(method):
    folder = SHARED / "reference" / "public" / "stir-safir-listmode"
    if not folder.exists():
        pytest.skip("STIR's data stays outside the repository, and ../shared is absent")
    words = np.fromfile(folder / "point_5.clm.safir", "<u8", offset=32)
    words, crystals = words[words >> 63 == 0], np.loadtxt(folder / "crystal_map_front.txt")
    places = np.zeros((91, 180, 3))
    places[crystals[:, 0].astype(int), crystals[:, 1].astype(int)] = crystals[:, 2:]
    ends = np.hstack([places[words >> ring & 255, words >> crystal & 65535] for ring, crystal in ((0, 16), (8, 32))])
    image = photopeak.reconstruct(Lines({"endpoints": ends, "delayed": words >> 62 & 1}), method=method)
    assert image.info["assumed_cylinder"]["radius_mm"] == pytest.approx(63.02, abs=0.01)
    assert misplaced(image, np.array([[4.6, 0, 0]])) < 0.5


def test_useless_lines_are_counted_and_wrong_units_refused():
    good, outside = [[-35, 0, 0, 35, 0, 0]] * 5, [[-35, 0, 90, 35, 0, 90]]
    lines = np.array([*good, *outside, [np.nan] * 6, [35, 0, 0] * 2], float)
    info = photopeak.reconstruct(lines, "annpet", voxel_mm=2).info
    counted = [info[key] for key in ("lines", "lines_outside_field", "lines_not_finite", "lines_of_zero_length")]
    assert counted == [5, 1, 1, 1]
    for bad, words in [
        (lines / 10, "Give them in mm"),
        (np.array(outside), "no line crosses"),
        (lines[6:], "every line"),
    ]:
        with pytest.raises(InputError, match=words):
            photopeak.reconstruct(bad, "annpet", voxel_mm=2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "fbp", "iterations": 3}, "iterations is not for fbp"),
        ({"field_mm": [5, -5, 0, 1, 0, 1]}, "from and to"),
        ({"field_mm": [500, 510, 0, 9, 0, 9]}, "outside the field of view"),
        ({"voxel_mm": 0.01}, "at most 100,000,000"),
        ({"method": "fbp", "bin_mm": 0.01, "voxel_mm": 1}, "wider bins"),
        ({"frames": 3}, "no times"),
        ({"isotope": "F18"}, "Did you mean 'F-18'"),
        ({"background": "counts.npy"}, "--matrix"),
    ],
)
def test_options_that_cannot_work_are_refused(point_lines, options, words):
    with pytest.raises(InputError, match=words):
        photopeak.reconstruct(point_lines, **options)
