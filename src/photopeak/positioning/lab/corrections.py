"""Smooth corrections to an estimator's answers, from a flood or from beams."""

import itertools

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak.data.table import Batch
from photopeak.detector.solid import Solid
from photopeak.positioning.lab.spectrum import find_photopeak
from photopeak.positioning.lab.voxels import Voxels

_EVENTS_IN_A_PEAK = 300  # which set how far the energy map is smoothed
# A rim must hold the blur of the edge, and any more only adds counting noise. The share is of the crystal's width.
_RIM_MM, _MOST_RIM_SHARE = 2.5, 0.1
_RIM_ERROR_MM, _MOST_SENSOR_OFFSET_MM = 0.1, 1.5
_FEWEST_IN_A_MEDIAN, _MOST_MEDIANS = 20, 600
_BESIDE_THE_BEAM_MM = 0.75


def face_axes(solid: Solid) -> list[int]:
    """The two axes of a block's frame that lie across its face. A ring has none."""
    return [] if solid.is_ring else np.abs(solid.frames[0, :2]).argmax(axis=1).tolist()


def energy_factors(voxels: Voxels, positions: Array, energies: Array, kev: float, pieces: Array | None = None) -> Array:
    """What brings the photopeak to `kev` in each voxel: found coarsely first, then in as much detail as there is.

    `pieces` numbers each voxel's slab or pixel, each of which has a brightness of its own.
    """
    cells = np.ravel_multi_index(voxels.cells(positions).T, voxels.shape)
    factors = np.full(voxels.shape, kev / find_photopeak(energies).centre)
    finest = np.cbrt(_EVENTS_IN_A_PEAK * np.prod(voxels.shape * voxels.step) / len(energies) / 0.5) / (
        2 * np.sqrt(np.pi)
    )
    for width, reach in ((4, 0.2), (2, 0.2), (1, 0.15), (1, 0.12)):
        if pieces is not None:
            ratio, own, count = energies * factors.ravel()[cells] / kev, pieces.ravel()[cells], pieces.max() + 1
            weight = np.abs(ratio - 1) < reach
            factors /= (
                1 + (np.bincount(own, weight * (ratio - 1), count) / (np.bincount(own, weight, count) + 1))[pieces]
            )
        ratio = energies * factors.ravel()[cells] / kev
        weight, sigma = np.abs(ratio - 1) < reach, np.maximum(width * finest / voxels.step, 0.7)
        events, excess = (
            gaussian_filter(np.bincount(cells, w, factors.size).reshape(factors.shape), sigma, mode="constant")
            for w in (weight, weight * (ratio - 1))
        )
        factors /= 1 + excess / (events + 5 / np.prod(2.5 * sigma))  # where there are few events, little changes
    return (factors * kev / find_photopeak(energies * factors.ravel()[cells]).centre).astype(np.float32)


def energy_curve(estimated: Array, true: Array, kev: float) -> Array:
    """From a twin's events: the median estimate at each true energy, with the photopeak at `kev`."""
    edges = kev * np.array([0.05, 0.15, 0.3, 0.45, 0.6, 0.7])
    bands = [(true > low) & (true <= high) for low, high in itertools.pairwise(edges)]
    scale = kev / find_photopeak(estimated).centre
    knots = [(scale * np.median(estimated[b]), np.median(true[b])) for b in bands if b.sum() >= _FEWEST_IN_A_MEDIAN]
    curve = np.array([(0, 0), *(knot for knot in knots if 0 < knot[0] < 0.75 * kev), (0.8 * kev, 0.8 * kev)]).T
    return np.maximum.accumulate(curve, axis=1)


def sensor_offset(solid: Solid, measured: Array, twin: Array) -> Array:
    """[3]: how far the sensors lie from where the description has them, by the flood's image of the crystal's edges.

    Positions follow the sensors, so one rim then holds more events than the density beside it leads one to expect,
    and the other fewer. A flux that slopes across the crystal does no harm.
    """
    offset = np.zeros(3)
    for axis, (low, high) in zip(face_axes(solid), solid.local_bounds.T, strict=False):
        half = (high - low) / 2
        edge = 1 - min(_RIM_MM / half, 2 * _MOST_RIM_SHARE)
        (left, right, error), (twin_left, twin_right, _) = (
            half * _rim_widths((points[:, axis] - solid.centre[axis]) / half, edge) for points in (measured, twin)
        )
        found, missing = (left - twin_left - right + twin_right) / 2, twin_left - left + twin_right - right
        reaches_edges = max(abs(found), abs(missing)) < _MOST_SENSOR_OFFSET_MM
        chance = error**2 + _RIM_ERROR_MM**2
        if reaches_edges and found**2 > chance:  # what chance would give of its square is taken off
            offset[axis] = found * (1 - chance / found**2)
    return offset


def _rim_widths(x: Array, edge: float) -> Array:
    """How wide each rim, edge < |x| < 1, would be at the density inside it, and the error of half their difference."""
    inner = x[np.abs(x) < edge]
    count = max(len(inner), 1)
    slope = np.clip(3 * inner.sum() / count / edge**2, -0.9, 0.9)
    left, right = (np.sum(s * x >= edge) * 2 * edge / count / (1 + s * slope * (1 + edge) / 2) for s in (-1, 1))
    return np.array([left, right, np.sqrt(((1 - edge) * edge + 3 * (1 - edge) ** 2 / edge**2) / count)])


def beam_shifts(solid: Solid, found: Array, labels: Array, twin: Batch) -> Array:
    """[voxel of each axis, 3]: a field that takes the `found` positions of beams to their `labels`.

    An estimator is biased even on its own `twin`, most at the edges, and rightly so. Only the excess is corrected.
    """
    voxels, axes = Voxels(solid), face_axes(solid)
    shape = [voxels.shape[axis] if axis in axes else 1 for axis in range(3)]
    grid = np.stack(np.meshgrid(*(voxels.centres(a)[:n] for a, n in enumerate(shape)), indexing="ij"), axis=-1)
    shifts, stretch = np.zeros((*shape, 3), np.float32), np.ptp(solid.hull, axis=0)[axes].max(initial=1) / 4
    # A fan beam is split into stretches along its line.
    keys = np.where(np.isfinite(labels), labels, 1e6 + (found - voxels.low) // stretch)[:, axes]
    _, group, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    members = [
        rows for rows in np.split(np.argsort(group.ravel()), counts.cumsum()) if len(rows) >= _FEWEST_IN_A_MEDIAN
    ]
    members = [members[k] for k in np.random.default_rng(0).permutation(len(members))[:_MOST_MEDIANS]]
    tree = KDTree(twin["first_position"][:, axes])
    for axis in axes:
        places, excess, variance = [], [], []
        for rows in (rows for rows in members if np.isfinite(labels[rows[0], axis])):
            label, place = labels[rows[0]], np.median(found[rows], axis=0)
            is_pencil = np.isfinite(label[axes]).all()
            reach = _BESIDE_THE_BEAM_MM if is_pencil else stretch / 2
            near = np.array(tree.query_ball_point(np.where(np.isfinite(label), label, place)[axes], reach, np.inf), int)
            near = near[np.abs(twin["first_position"][near, axis] - label[axis]) <= _BESIDE_THE_BEAM_MM]
            if len(near) >= _FEWEST_IN_A_MEDIAN:
                errors = found[rows, axis] - label[axis], (twin["position"] - twin["first_position"])[near, axis]
                places.append(place[axes])
                excess.append(np.median(errors[1]) - np.median(errors[0]))
                variance.append(sum(np.ptp(np.quantile(e, [0.25, 0.75])) ** 2 / len(e) for e in errors) + 1e-4)
        if places:
            at = grid[..., axes].reshape(-1, 2)
            shifts[..., axis] = _smooth(np.array(places), np.array(excess), np.array(variance), at, stretch).reshape(
                shape
            )
    return shifts


def _smooth(places: Array, values: Array, variance: Array, at: Array, length: float) -> Array:
    """A Gaussian process, with the size and reach of its ripples chosen by their likelihood."""

    def covariance(a: Array, size: float, reach: float) -> Array:
        return 1 + size**2 * np.exp(-0.5 * np.sum((a[:, None] - places) ** 2, axis=2) / reach**2)

    fits = []
    for size, reach, scatter in itertools.product(
        (0.05, 0.15, 0.5), length * np.array([0.3, 0.6, 1.5]), (0.02, 0.1, 0.5)
    ):
        factor = cho_factor(covariance(places, size, reach) + np.diag(variance + scatter**2))
        weights = cho_solve(factor, values)
        fits.append((values @ weights + 2 * np.log(np.diag(factor[0])).sum(), size, reach, weights))
    _, size, reach, weights = min(fits, key=lambda fit: fit[0])
    return covariance(at, size, reach) @ weights
