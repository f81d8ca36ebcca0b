import numpy as np
import pytest

import photopeak
from photopeak import Image, InputError
from photopeak.data.image import Grid
from photopeak.reconstruction.mlem import mlem
from photopeak.reconstruction.projector import LineProjector
from photopeak.simulation.sensitivity import pair_sensitivity

GRID = Grid((40, 50, 30), np.array([1.0, 0.7, 1.3]), np.array([-20.0, -17, -19]))


def random_lines(count, reach):
    random = np.random.default_rng(0)
    through, direction = random.uniform(-reach, reach, (count, 3)), random.normal(size=(count, 3))
    direction[:3] = np.eye(3)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    return np.hstack([through - 80 * direction, through + 80 * direction]), through, direction


def true_lines(events):
    both = events["partner_event_class"] > 0
    lines = np.hstack([events["first_position"], events["partner_first_position"]])
    return lines[both & (events["event_class"] > 0)]


def test_projections_of_a_gaussian_match_the_closed_form():
    centre, sigma = np.array([2.0, -1, 3]), 4.0
    x, y, z = (np.exp(-((GRID.centres(k) - centre[k]) ** 2) / (2 * sigma**2)) for k in range(3))
    lines, through, direction = random_lines(300, 8)
    miss = np.linalg.norm(np.cross(centre - through, direction), axis=1)
    expected = np.sqrt(2 * np.pi) * sigma * np.exp(-(miss**2) / (2 * sigma**2))
    found = LineProjector(lines, GRID, 2).forward(np.einsum("i,j,k->ijk", x, y, z))
    # Linear interpolation is off by at most h^2 / 8 times the curvature, on each of two axes.
    assert np.abs(found - expected).max() < (1.3**2 + 1) / 8 / sigma**2 * expected.max()


def test_back_projection_is_the_adjoint_also_for_rays_that_clip_or_miss():
    projector, (x, y) = (
        LineProjector(random_lines(2000, 30)[0], GRID, 3),
        np.random.default_rng(1).random((2, *GRID.shape)),
    )
    along_x, along_y = projector.forward(x), projector.forward(y)
    hit = along_x > 0
    assert 0 < hit.sum() < len(hit)
    assert np.vdot(y, projector.back_project_ratio(x)) == pytest.approx(np.sum(along_y[hit] / along_x[hit]), rel=1e-4)


def test_mlem_solves_a_small_system():
    matrix, truth = np.random.default_rng(0).random((30, 4)) ** 3, np.array([5, 0.5, 2, 9])
    found = mlem(lambda x: matrix.T @ (matrix @ truth / (matrix @ x)), matrix.sum(axis=0), 500)
    assert found == pytest.approx(truth, rel=1e-3)


@pytest.mark.parametrize("point", [(0, 0, 0), (20, 5, 10), (-5, 0, 30)])
def test_sensitivity_matches_transport(point):
    events = photopeak.simulate("annpet", {"kind": "points", "points_mm": [point]}, 200_000, optics="none")
    pairs = len(true_lines(events))
    expected = pair_sensitivity(photopeak.load_detector("annpet"), np.array([point]), 1)[0]
    # The quadrature does not follow the 6% of photons that Rayleigh scattering turns by a few degrees.
    assert pairs / events.info["primaries"] == pytest.approx(expected, rel=4 / np.sqrt(pairs) + 0.02)


def test_equal_points_come_back_in_place_and_equally_strong():
    points = np.array([[0, 0, 0], [17, -8, 3], [-6, 11, -26]])
    events = photopeak.simulate("annpet", {"kind": "points", "points_mm": points.tolist()}, 200_000, optics="none")
    image = photopeak.reconstruct(true_lines(events), "annpet", voxel_mm=1, iterations=8)
    peaks = np.array([peak["position_mm"] for peak in photopeak.measure("fwhm", image)["peaks"]])
    assert len(peaks) == 3 and np.linalg.norm(peaks[:, None] - points, axis=2).min(axis=0).max() < 0.1
    corners = np.rint(points - image.grid.origin_mm).astype(int) - 2
    for x, y, z in corners:
        assert image.values[x : x + 5, y : y + 5, z : z + 5].sum() == pytest.approx(
            events.info["primaries"] / 3, rel=0.08
        )


def test_useless_lines_are_counted_and_wrong_units_refused():
    good, outside = [[-35, 0, 0, 35, 0, 0]] * 5, [[-35, 0, 90, 35, 0, 90]]
    lines = np.array([*good, *outside, [np.nan] * 6, [35, 0, 0] * 2], float)
    info = photopeak.reconstruct(lines, "annpet", voxel_mm=2, iterations=1).info
    counted = [info[key] for key in ("lines", "lines_outside_field", "lines_not_finite", "lines_of_zero_length")]
    assert counted == [5, 1, 1, 1]
    for bad, words in [
        (lines / 10, "Give them in mm"),
        (np.array(outside), "no line crosses"),
        (lines[6:], "every line"),
    ]:
        with pytest.raises(InputError, match=words):
            photopeak.reconstruct(bad, "annpet", voxel_mm=2)


def test_a_gaussians_place_and_width_are_recovered():
    centre, sigmas = np.array([1.3, -2.1, 0.65]), np.array([3.0, 2.0, 4.0])
    x, y, z = (np.exp(-((GRID.centres(k) - centre[k]) ** 2) / (2 * sigmas[k] ** 2)) for k in range(3))
    (peak,) = photopeak.measure("fwhm", Image(np.einsum("i,j,k->ijk", x, y, z), GRID))["peaks"]
    assert peak["position_mm"] == pytest.approx(centre, abs=0.02)
    assert peak["fwhm_mm"] == pytest.approx(2.3548 * sigmas, rel=0.01)
