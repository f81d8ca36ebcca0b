import numpy as np
import pytest
from scipy import ndimage

import photopeak
from photopeak import Image, InputError, Lines
from photopeak.data.image import Grid
from photopeak.data.true_lines import true_lines
from photopeak.detector.phantoms import nu4_image_quality, paint, rod_centres
from photopeak.detector.sources import Rods, Volume

FWHM, FWTM = 2.3548, 4.2919  # of a Gaussian, in sigmas


def centred(shape, voxel):
    return Grid(shape, np.full(3, voxel), -voxel * (np.array(shape) - 1) / 2)


def spot(centre, sigmas, degrees=0.0):
    """A Gaussian whose first axis points `degrees` from x."""
    grid = Grid((90, 90, 90), np.full(3, 0.1), np.round(centre) - 4.5)
    x, y, z = np.ix_(*(axis - at for axis, at in zip(grid.axes, centre, strict=True)))
    turned = (x + 1j * y) * np.exp(-1j * np.radians(degrees))
    return Image(
        np.exp(-((turned.real / sigmas[0]) ** 2 + (turned.imag / sigmas[1]) ** 2 + (z / sigmas[2]) ** 2) / 2), grid
    )


def test_a_gaussians_place_and_width_are_recovered():
    centre, sigmas = np.array([1.33, -2.1, 0.65]), np.array([0.6, 0.4, 0.8])
    (peak,) = photopeak.measure("fwhm", spot(centre, sigmas))["peaks"]
    assert peak["position_mm"] == pytest.approx(centre, abs=0.002)
    assert peak["fwhm_mm"] == pytest.approx(FWHM * sigmas, rel=0.01)


@pytest.mark.parametrize("degrees", [0, 90, 215])
def test_nu4_widths_are_radial_and_tangential_wherever_the_source_lies(degrees):
    centre, sigmas = (
        [15 * np.cos(np.radians(degrees)), 15 * np.sin(np.radians(degrees)), 18.03],
        np.array([0.6, 0.3, 0.45]),
    )
    (point,) = photopeak.measure("nu4-resolution", spot(centre, sigmas, degrees))["points"]
    assert point["position_mm"] == pytest.approx(centre, abs=0.01) and point["voxels_fine_enough"]
    assert list(point["fwhm_mm"].values()) == pytest.approx(FWHM * sigmas, rel=0.02)
    assert list(point["fwtm_mm"].values()) == pytest.approx(FWTM * sigmas, rel=0.02)


def test_the_intrinsic_width_is_what_the_reconstruction_does_not_explain():
    (point,) = photopeak.measure("intrinsic", spot([5, 0, 0], [0.5] * 3), spot([5, 0, 0], [0.3, 0.4, 0.3]))["points"]
    assert list(point["intrinsic_fwhm_mm"].values()) == pytest.approx(FWHM * np.array([0.4, 0.3, 0.4]), rel=0.01)


def test_line_profiles_stand_above_their_background():
    image = spot([0, 10, 0], [0.25] * 3)
    result = photopeak.measure("line-fwhm", Image(image.values + 0.5, image.grid), source="point:0,10,0.1")
    assert result["mean_fwhm_mm"] == pytest.approx(FWHM * np.hypot(0.25, 0.05), rel=0.02)
    assert result["largest_offset_mm"] == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("is_moved", [False, True])
def test_the_image_quality_phantom_is_found_and_measured(is_moved, tmp_path):
    grid, sigma = centred((110, 110, 160), 0.4), 0.8
    volumes = [Volume(**volume) for volume in nu4_image_quality()["volumes"]]
    values = paint([(volume, volume.concentration) for volume in volumes], grid.axes, 3)
    if is_moved:
        values = np.roll(ndimage.rotate(values[..., ::-1], 50, reshape=False, order=1), (5, -4, 7), (0, 1, 2))
    values = 0.1 + 0.9 * ndimage.gaussian_filter(values, sigma / 0.4)
    values *= 1 + 0.02 * np.random.default_rng(0).normal(size=grid.shape)
    result = photopeak.measure("nu4-quality", Image(values, grid), output=tmp_path / "regions.png")
    assert result["uniformity"]["sd_percent"] == pytest.approx(2, rel=0.03)
    blurred_disc = 1 - np.exp(-((np.arange(1, 6) / 2) ** 2) / (2 * (sigma**2 + 0.4**2 / 12)))
    assert [rod["recovery_coefficient"] for rod in result["rods"]] == pytest.approx(0.1 + 0.9 * blurred_disc, abs=0.03)
    assert [cold["ratio"] for cold in result["spill_over"].values()] == pytest.approx([0.1, 0.1], abs=0.005)
    assert (tmp_path / "regions.png").read_bytes().startswith(b"\x89PNG")


def test_an_image_of_something_else_is_not_taken_for_the_phantom():
    with pytest.raises(InputError, match="does not show"):
        photopeak.measure("nu4-quality", spot([0, 0, 0], [0.5] * 3))


def test_spheres_get_their_contrast_and_snr():
    grid, volumes = (
        centred((41, 41, 361), 0.1),
        photopeak.load_detector("onchip").description.sources["spheres"].volumes,
    )
    wider = [(v.model_copy(update={"radius_mm": v.radius_mm + 0.2}), v.concentration) for v in volumes[1:]]
    values = paint(wider, grid.axes) + 9 * np.random.default_rng(0).normal(size=grid.shape)
    for sphere in photopeak.measure("spheres", Image(values, grid), source="spheres", detector="onchip")["spheres"]:
        assert sphere["contrast"] == pytest.approx(9, rel=0.01) and sphere["snr_db"] == pytest.approx(40, abs=0.1)


def test_rods_get_their_peak_to_valley():
    grid, rods = centred((300, 300, 5), 0.1), Rods(kind="rods")
    volumes = [
        (Volume(shape="cylinder", centre_mm=tuple(centre), radius_mm=diameter / 2, length_mm=10), diameter)
        for diameter, centres in zip(rods.diameters_mm, rod_centres(rods), strict=True)
        for centre in centres
    ]
    found = photopeak.measure("rods", Image(1 + paint(volumes, grid.axes), grid), source="rods")["rods"]
    assert [rod["peak_to_valley"] for rod in found] == pytest.approx(1 + np.array(rods.diameters_mm))


def test_nu4_sensitivity_counts_the_net_lines_that_pass_the_source():
    random = np.random.default_rng(0)
    way = random.normal(size=(1300, 3))
    through = np.tile([0.0, 0, 7], (1300, 1))
    through[1000:1200, :2] = 20 * way[1000:1200, [1, 0]] * [1, -1] / np.hypot(*way[1000:1200, :2].T)[:, None]
    lines = Lines({"endpoints": np.hstack([through - way, through + way]), "delayed": 1 * (np.arange(1300) >= 1200)})
    (point,) = photopeak.measure("nu4-sensitivity", lines, activity_bq=1000, seconds=10)["points"]
    assert point["position_mm"] == pytest.approx([0, 0, 7], abs=0.05) and point["counts"] == 900
    assert point["absolute_percent"] == pytest.approx(9 / 0.906)
    background = Lines({"endpoints": lines["endpoints"][:100]}, {"seconds": 20})
    (point,) = photopeak.measure("nu4-sensitivity", lines, activity_bq=1000, seconds=10, background=background)[
        "points"
    ]
    assert point["counts"] == 850
    with pytest.raises(InputError, match="--activity-bq"):
        photopeak.measure("nu4-sensitivity", lines)


def test_na_22_is_found_at_the_scanners_end_where_most_lines_are_stray():
    events = photopeak.simulate("annpet", "nu4-point:0,0,30", 40_000, optics="none")
    lines = Lines(true_lines(events.read(slice(None)), photopeak.load_detector("annpet"), 200)[0], events.info)
    assert photopeak.measure("nu4-sensitivity", lines)["points"][0]["position_mm"] == pytest.approx([0, 0, 30], abs=0.2)


def test_count_rates_of_a_line_source_on_a_level_background(tmp_path):
    random = np.random.default_rng(0)

    def scan(activity_bq, trues, scattered, randoms):
        """Views of a source 10 mm off the axis. The other lines are even within 20.5 mm of the axis."""
        angle = random.uniform(0, np.pi, trues + scattered + 2 * randoms)
        offset = random.uniform(-20.5, 20.5, len(angle))
        offset[:trues] = 10 * np.cos(angle[:trues]) + random.normal(0, 0.8, trues)
        middle = np.column_stack([offset * np.cos(angle), offset * np.sin(angle), random.uniform(-30, 30, len(angle))])
        way = 60 * np.column_stack([-np.sin(angle), np.cos(angle), random.uniform(-0.2, 0.2, len(angle))])
        delayed = 1 * (np.arange(len(angle)) >= len(angle) - randoms)
        columns = {"endpoints": np.hstack([middle - way, middle + way]), "delayed": delayed}
        return Lines(columns, {"seconds": 2, "activity_bq": activity_bq})

    scans = scan(4e6, 30_000, 7500, 60_000), scan(1e6, 20_000, 5000, 2000), scan(2e6, 32_000, 8000, 10_000)
    result = photopeak.measure("nu4-count-rate", *scans, output=tmp_path / "rates.png")
    assert result["scatter_fraction_percent"] == pytest.approx(20, abs=1.2)
    assert result["peak_necr_cps"] == pytest.approx(32_000**2 / 50_000 / 2, rel=0.04)
    assert result["peak_necr_at_bq"] == 2e6 and result["points"][2]["random_cps"] == pytest.approx(30_000, rel=0.001)
