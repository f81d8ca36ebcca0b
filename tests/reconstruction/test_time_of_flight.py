"""benchmarks/pet_tof.py is the large version."""

import numpy as np
import pytest
from scipy import stats

import photopeak
from photopeak import InputError, Lines
from photopeak._core.errors import PhotopeakWarning
from photopeak.api.reconstruct import pet_problem
from photopeak.data.image import Grid
from photopeak.reconstruction.operators.linear import Projection
from photopeak.reconstruction.operators.projector import Block, LineProjector

LIGHT_MM_PER_PS = 0.299792458
GRID = Grid((40, 51, 30), np.array([1.0, 0.7, 1.3]), np.array([-20.0, -17, -19]))
RADIUS_MM, LENGTH_MM = 300, 200


def timed_lines(decays, fwhm_ps, random):
    """To a cylinder, with the times that light takes to each end."""
    way, ends, arrivals = random.normal(size=decays.shape) * [1, 1, 0.2], [], []
    way /= np.linalg.norm(way, axis=1, keepdims=True)
    for ray in (way, -way):
        a, b = np.sum(ray[:, :2] ** 2, axis=1), np.sum((ray * decays)[:, :2], axis=1)
        distance = (np.sqrt(b**2 - a * (np.sum(decays[:, :2] ** 2, axis=1) - RADIUS_MM**2)) - b) / a
        ends.append(decays + ray * distance[:, None])
        arrivals.append(distance / LIGHT_MM_PER_PS)
    sigmas = fwhm_ps / 2.355 * random.choice([0.7, 1.3], len(way))
    lines = {"endpoints": np.hstack(ends), "tof_ps": random.normal(arrivals[0] - arrivals[1], sigmas)}
    is_seen = np.all(np.abs(lines["endpoints"][:, 2::3]) < LENGTH_MM / 2, axis=1)
    return {name: column[is_seen] for name, column in (lines | {"tof_sigma_ps": sigmas}).items()}


def in_cylinder(random, count, radius, x):
    r, angle = radius * np.sqrt(random.random(count)), random.uniform(0, 2 * np.pi, count)
    return np.column_stack([x + r * np.cos(angle), r * np.sin(angle), random.uniform(-40, 40, count)])


@pytest.fixture(scope="module")
def scan():
    random = np.random.default_rng(0)
    return timed_lines(in_cylinder(random, 10_000, 70, 40), 200, random)


def test_a_gaussian_gives_the_closed_form_at_each_time():
    random, centre, own = np.random.default_rng(0), np.array([2.0, -1, 3]), 3.5
    through, way = random.uniform(-6, 6, (400, 3)), random.normal(size=(400, 3))
    way /= np.linalg.norm(way, axis=1, keepdims=True)
    places, sigmas = random.uniform(-10, 10, 400), random.uniform(0.05, 8, 400)
    ends = np.hstack([through - 60 * way, through + 90 * way])
    tof_ps, sigma_ps = ((60 + places) - (90 - places)) / LIGHT_MM_PER_PS, 2 * sigmas / LIGHT_MM_PER_PS
    x, y, z = (np.exp(-((GRID.centres(k) - centre[k]) ** 2) / (2 * own**2)) for k in range(3))
    found = Projection.along(ends, GRID, tof_ps=tof_ps, tof_sigma_ps=sigma_ps).forward(np.einsum("i,j,k", x, y, z))
    miss = np.linalg.norm(np.cross(centre - through, way), axis=1)
    along = stats.norm.pdf(places, np.sum((centre - through) * way, axis=1), np.hypot(own, sigmas))
    # Linear interpolation is off by at most h^2 / 8 times the curvature, on each of three axes.
    tolerance = np.sum(GRID.voxel_mm**2) / 8 / own**2
    assert found == pytest.approx(np.sqrt(2 * np.pi) * own * np.exp(-(miss**2) / 2 / own**2) * along, abs=tolerance)


@pytest.mark.parametrize("sigma_mm", [0.01, 2, 30])
def test_all_times_together_give_the_plain_integral(sigma_mm):
    """Which is why the sensitivity needs no times."""
    image, offsets = np.random.default_rng(1).random(GRID.shape), np.arange(-150, 150, 0.05)
    ends, projector = np.tile([-40, -9, 5, 45, 14, -8], (len(offsets), 1)), LineProjector(GRID, 1)
    timed, plain = projector.forward(
        image, [Block.of(ends, np.c_[offsets, 0 * offsets + sigma_mm]), Block.of(ends[:1])]
    )
    assert 0.05 * timed.sum() == pytest.approx(plain[0], rel=1e-3)


def test_the_adjoint_holds_with_blurs_and_with_lines_that_have_no_time():
    random, psfs = np.random.default_rng(2), np.array([[1, 0, 0], [0.2, 0.5, 0.3]])
    tof = np.c_[random.uniform(-40, 40, 20_000), random.choice([0, 0.1, 3, 20], 20_000)]
    tof[:2, 0] = 1e30, -1e30
    block = Block.of(random.uniform(-40, 40, (20_000, 6)), tof)
    block = block._replace(psfs=random.integers(2, size=20_000, dtype="u1"), additive=random.random(20_000, "f4"))
    projector, (x, y), weights = LineProjector(GRID, 2, psfs), random.random((2, *GRID.shape)), random.random(20_000)
    (along_x,), (along_y,), (plain,) = (
        projector.forward(image, [lines]) for image, lines in ((x, block), (y, block), (x, block.untimed))
    )
    assert np.array_equal(along_x[tof[:, 1] == 0], plain[tof[:, 1] == 0])
    assert np.vdot(x, projector.back([weights], [block])) == pytest.approx(along_x @ weights, rel=1e-5)
    expected = np.sum(along_y / (along_x + block.additive), dtype=float)
    assert np.vdot(y, projector.back_ratio(x, [block])) == pytest.approx(expected, rel=1e-5)


def test_times_lower_the_variance_by_the_textbook_factor():
    """For fine detail, the variance at equal resolution goes as one over the Fisher information of a voxel."""
    random, radius = np.random.default_rng(3), 120
    lines = timed_lines(in_cylinder(random, 150_000, radius, 0), 200, random)
    information = []
    for tof in (True, False):
        problem = pet_problem(lines, voxel_mm=8, tof=tof)
        x, y, z = np.ix_(*problem.grid.axes)
        truth, spots = (np.hypot(x, y) < radius) & (np.abs(z) < 40), (x == 0) & (y == 0) & (np.abs(z) < 20)
        expected, along = problem.projection.forward(truth), problem.projection.forward(spots)
        information.append(np.sum((along[along > 0] / expected[along > 0]) ** 2))
    sigmas_mm = np.hypot(200 / 2.355 * np.array([0.7, 1.3]) * LIGHT_MM_PER_PS / 2, 8 / np.sqrt(3))  # with the voxel's
    textbook = np.mean(2 * radius / (2 * np.sqrt(np.pi) * sigmas_mm))
    assert information[0] / information[1] == pytest.approx(textbook, rel=0.1)


def test_randoms_are_spread_over_the_coincidence_window():
    random = np.random.default_rng(4)
    trues = timed_lines(in_cylinder(random, 50_000, 70, 40), 300, random)
    count, ends = len(trues["tof_ps"]), trues["endpoints"]
    wide = timed_lines(in_cylinder(random, 400_000, 280, 0), 300, random)["endpoints"][: 4 * count]
    randoms = {"endpoints": wide, "tof_ps": random.uniform(-2000, 2000, len(wide))}
    both = {name: np.concatenate([trues[name], randoms[name]]) for name in randoms}
    both["delayed"] = 1 * (np.arange(len(both["tof_ps"])) >= count + len(wide) // 2)
    options = {"voxel_mm": 10, "iterations": 10, "tof_fwhm_ps": 300}
    means = []
    for lines in ({"endpoints": ends, "tof_ps": trues["tof_ps"]}, both):
        image = photopeak.reconstruct(lines, **options)
        x, y, z = np.ix_(*image.grid.axes)
        means.append(image.values[(np.hypot(x - 40, y) < 55) & (np.abs(z) < 30)].mean())
    assert image.info["random_share"] > 0.6 and means[1] == pytest.approx(means[0], rel=0.025)


def test_lines_without_a_time_or_a_width_still_count(scan):
    lines = {name: column.copy() for name, column in scan.items()}
    lines["tof_ps"][:1000], lines["tof_sigma_ps"][1000:3000] = np.nan, np.nan
    options, count = {"voxel_mm": 10, "iterations": 3}, len(lines["tof_ps"])
    with pytest.warns(PhotopeakWarning, match="2,000 lines have no width.*--tof-fwhm-ps"):
        partly = photopeak.reconstruct(lines, **options)
    filled = photopeak.reconstruct(lines, tof_fwhm_ps=200, **options)
    without = photopeak.reconstruct(lines, tof=False, **options)
    assert (partly.info["lines_with_tof"], filled.info["lines_with_tof"]) == (count - 3000, count - 1000)
    assert filled.info["tof_fwhm_ps"] == pytest.approx(200, rel=0.02) and not without.info["time_of_flight"]
    assert np.array_equal(without.values, photopeak.reconstruct(lines["endpoints"], **options).values)
    assert partly.values.sum() == pytest.approx(without.values.sum(), rel=0.03)


@pytest.mark.parametrize(
    ("time", "width", "options", "words"),
    [
        (-1, 1, {}, "flight have the wrong sign. Give tof_ps in ps, as the arrival at end 1 minus"),
        (1e-3, 1, {}, r"look like ns\. "),
        (-1e-12, 1, {}, "look like seconds, and have the wrong sign"),
        (0, 1, {}, "the same in all lines"),
        (1, 0, {}, "tof_sigma_ps is 0 in line 0.*--tof-fwhm-ps"),
        (1e-3, 1e-3, {}, "looks like another unit"),
        (1, 1, {"tof_fwhm_ps": 0}, "tof_fwhm_ps is 0"),
        (1, 1, {"tof_fwhm_ps": 0.2}, "ps. Give one like 200"),
        (1, 1, {"tof_fwhm_ps": 200, "tof": False}, "--no-tof"),
        (1, 1, {"tof_fwhm_ps": 200, "method": "fbp"}, "not for fbp"),
    ],
)
def test_wrong_times_are_refused(scan, time, width, options, words):
    lines = scan | {"tof_ps": time * scan["tof_ps"], "tof_sigma_ps": width * scan["tof_sigma_ps"]}
    with pytest.raises(InputError, match=words):
        photopeak.reconstruct(Lines(lines), **options)


def test_a_width_that_is_too_narrow_is_doubted_and_one_without_times_refused(scan):
    with pytest.warns(PhotopeakWarning, match="wider than their stated 50 ps"):
        pet_problem({name: scan[name] for name in ("endpoints", "tof_ps")}, tof_fwhm_ps=50, voxel_mm=20)
    with pytest.raises(InputError, match="has no times of flight"):
        photopeak.reconstruct(scan["endpoints"], tof_fwhm_ps=200)


def test_scatter_is_taken_out_by_its_times_too():
    """The times come from the straight ways from a known point, as `simulate` knows nothing of them here."""
    point, water = np.array([15.0, -8, 2]), {"shape": "cylinder", "radius_mm": 50, "length_mm": 48, "material": "water"}
    source = {"kind": "points", "points_mm": [point.tolist()], "volumes": [water]}
    lines = photopeak.convert(photopeak.simulate("block", source, 120_000, optics="none"), pairs=True)
    ways = np.linalg.norm(lines["endpoints"].reshape(-1, 2, 3) - point, axis=2)
    times = np.random.default_rng(5).normal((ways[:, 0] - ways[:, 1]) / LIGHT_MM_PER_PS, 150 / 2.355)
    timed = Lines({"endpoints": lines["endpoints"], "tof_ps": times}, acquisition=lines.acquisition)
    image = photopeak.reconstruct(timed, tof_fwhm_ps=150, seconds=1, voxel_mm=3, iterations=10)
    assert image.info["scatter_share"] > 0.3
    assert image.values.sum() * 0.027 == pytest.approx(lines.acquisition.decays, rel=0.06)
