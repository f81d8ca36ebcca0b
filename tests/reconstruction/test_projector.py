import tracemalloc

import numpy as np
import pytest

from photopeak.data.image import Grid
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.reconstruction.mlem import mlem
from photopeak.reconstruction.operators.projector import Block, LineProjector, line_integrals
from photopeak.reconstruction.operators.psf import ERROR_SHARES, ERROR_WIDTHS, ROWS, error_scales_mm, psf_weights
from photopeak.reconstruction.pet.fbp import fbp

GRID = Grid((40, 51, 30), np.array([1.0, 0.7, 1.3]), np.array([-20.0, -17, -19]))
BLURS = np.array([[1, 0, 0], [0.2, 0.5, 0.3], [0, 0, 1]])


def random_lines(count, reach):
    random = np.random.default_rng(0)
    through, direction = random.uniform(-reach, reach, (count, 3)), random.normal(size=(count, 3))
    direction[:3] = np.eye(3)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    return np.hstack([through - 80 * direction, through + 80 * direction]), through, direction


def gaussian(grid, centre, sigma):
    x, y, z = (np.exp(-((grid.centres(k) - centre[k]) ** 2) / (2 * sigma**2)) for k in range(3))
    return np.einsum("i,j,k->ijk", x, y, z)


def test_projections_of_a_gaussian_match_the_closed_form():
    centre, sigma = np.array([2.0, -1, 3]), 4.0
    lines, through, direction = random_lines(300, 8)
    miss = np.linalg.norm(np.cross(centre - through, direction), axis=1)
    expected = np.sqrt(2 * np.pi) * sigma * np.exp(-(miss**2) / (2 * sigma**2))
    found = line_integrals(gaussian(GRID, centre, sigma), GRID, lines, 2)
    # Linear interpolation is off by at most h^2 / 8 times the curvature, on each of two axes.
    assert np.abs(found - expected).max() < (1.3**2 + 1) / 8 / sigma**2 * expected.max()


def test_a_uniform_box_gives_its_chords_also_to_rays_that_clip_an_edge():
    lines, through, direction = random_lines(20_000, 26)

    def chords(margin):
        with np.errstate(divide="ignore"):
            walls = (GRID.box + margin * GRID.voxel_mm * [[-1], [1]] - through[:, None]) / direction[:, None]
        return np.maximum(walls.max(axis=1).min(axis=1) - walls.min(axis=1).max(axis=1), 0)

    found, step = line_integrals(np.ones(GRID.shape), GRID, lines, 1), 1 / np.abs(direction / GRID.voxel_mm).max(axis=1)
    # Interpolation spreads each wall over a voxel, and the planes sample a chord to within a step.
    assert np.all((found >= chords(-0.5) - step - 1e-3) & (found <= chords(0.5) + step + 1e-3))
    assert np.all(found[chords(0.5) == 0] == 0)
    clips = (chords(0) > 0) & (chords(0) < 5)
    assert clips.sum() > 500 and found[clips].mean() == pytest.approx(chords(0)[clips].mean(), abs=0.1 * step.mean())
    # From one wall to the opposite one, it is exact.
    ends = np.array([[-30, -3, 2, 30, 4, -5], [1, -30, 2, -6, 30, 3], [4, 0, 30, -3, 1, -30]], float)
    way = ends[:, 3:] - ends[:, :3]
    exact = np.ptp(GRID.box, axis=0) * np.linalg.norm(way, axis=1) / np.abs(np.diag(way))
    assert line_integrals(np.ones(GRID.shape), GRID, ends, 1) == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("psfs", [BLURS[:1, :1], BLURS], ids=["plain", "blurred"])
def test_back_projection_is_the_adjoint_also_for_rays_that_clip_or_miss(psfs):
    random, lines = np.random.default_rng(1), random_lines(30_000, 32)[0]
    lines[-1, 3:] = lines[-1, :3]
    block = Block(
        lines.astype("f4"), random.integers(len(psfs), size=len(lines), dtype="u1"), random.random(len(lines), "f4")
    )
    projector, (x, y), weights = (
        LineProjector(GRID, 3, psfs),
        random.random((2, *GRID.shape)),
        random.random(len(lines)),
    )
    (along_x,), (along_y,) = projector.forward(x, [block]), projector.forward(y, [block])
    assert 0.2 < np.mean(along_x > 0) < 0.95 and along_x[-1] == 0
    assert np.vdot(x, projector.back([weights], [block])) == pytest.approx(along_x @ weights, rel=1e-5)
    in_subsets = sum(projector.back_ratio(x, [block], subset, 3) for subset in range(3))
    assert np.vdot(y, in_subsets) == pytest.approx(np.sum(along_y / (along_x + block.additive), dtype=float), rel=1e-5)


def with_peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_64_threads_project_as_one_does_without_an_image_each():
    grid, random = Grid((120, 40, 40), np.array([0.4, 1, 1]), np.array([-24.0, -20, -20])), np.random.default_rng(2)
    lines = random_lines(150_000, 20)[0]
    tof = np.column_stack([random.uniform(-9, 9, len(lines)), random.choice([0, 4], len(lines))])
    block = Block.of(lines, tof)._replace(psfs=random.integers(3, size=len(lines), dtype="u1"))
    block.additive[:], image = random.random(len(lines)), random.uniform(0.5, 1, grid.shape).astype("f4")

    def project(threads):
        projector = LineProjector(grid, threads, BLURS)
        projector.piece_lines = 1000  # so that there are pieces for all
        return projector.back([block.additive], [block]), projector.back_ratio(image, [block], 1, 2)

    alone, (shared, peak) = project(1), with_peak_bytes(lambda: project(64))
    assert all(np.abs(a - b).max() < 1e-4 * a.max() for a, b in zip(alone, shared, strict=True))
    # Eight copies, which their slabs' borders and the coarser levels double; and the lines' ratios.
    assert peak < 32 * image.nbytes


def test_64_threads_filter_and_backproject_onto_one_image():
    random, grid = np.random.default_rng(0), Grid((200, 200, 15), np.array([0.1, 0.1, 1]), np.array([-10.0, -10, -7]))
    segments = [Segment(k, k, random.random((15 - abs(k), 128, 21), "f4")) for k in (-1, 0, 1)]
    sinogram = Sinogram(segments, 1.0, 35.0, 1.0, 15)
    alone, (shared, peak) = fbp(sinogram, grid, 1), with_peak_bytes(lambda: fbp(sinogram, grid, 64))
    assert np.array_equal(alone, shared) and peak < 8 * alone.nbytes


def test_a_sigma_counts_for_less_among_far_sharper_lines_than_among_its_like():
    among_sharp, alone = (error_scales_mm(np.bincount(rows, minlength=ROWS)) for rows in ([24, 24, 36], [36]))
    assert among_sharp[24] == alone[24] < among_sharp[36] < 0.7 * alone[36]


def test_each_line_is_blurred_by_its_own_errors_and_the_positrons():
    grid, rows, own = Grid((91,) * 3, np.full(3, 0.2), np.full(3, -9.0)), [22, 32], 0.4
    positrons = np.linalg.norm(np.random.default_rng(0).normal(0, 0.3, (2000, 3)), axis=1)
    counts = np.bincount(rows, minlength=ROWS)
    weights = psf_weights(0.2, counts, positrons, 0.0)
    lines, through, direction = random_lines(4000, 1.2)
    miss = np.linalg.norm(np.cross(through, direction), axis=1)
    for row in rows:
        block = Block.of(lines)._replace(psfs=np.full(len(lines), row, "u1"))
        (found,) = LineProjector(grid, 1, weights).forward(gaussian(grid, [0, 0, 0], own), [block])
        variances = own**2 + 0.3**2 + (error_scales_mm(counts)[row] * ERROR_WIDTHS) ** 2
        expected = (
            np.sqrt(2 * np.pi) * own**3 * np.exp(-(miss[:, None] ** 2) / 2 / variances) @ (ERROR_SHARES / variances)
        )
        # The pyramid has only one width to an octave, which mixes any other to about a tenth.
        assert np.sqrt(np.mean((found - expected) ** 2)) < 0.1 * expected.max()


def test_mlem_solves_a_small_system():
    matrix, truth = np.random.default_rng(0).random((30, 4)) ** 3, np.array([5, 0.5, 2, 9])
    found = mlem(lambda x: matrix.T @ (matrix @ truth / (matrix @ x)), matrix.sum(axis=0), 500)
    assert found == pytest.approx(truth, rel=1e-3)
