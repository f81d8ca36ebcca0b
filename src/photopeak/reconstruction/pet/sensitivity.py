"""The chance that a decay gives a line, against where it happens: the projector's adjoint over the scanner's lines.

The lines are drawn in parallel bundles, one voxel apart. Joseph's weights then add up to the same in every voxel, so
that only the directions are a sample. Those come from Sobol's sequence, folded by the scanner's symmetries.
"""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.image import Grid, Image
from photopeak.detector.placement import FieldOfView, turned
from photopeak.reconstruction.operators.projector import Block, LineProjector
from photopeak.reconstruction.pet.field import lattice_grid, transform_axes, usual_voxel_mm, view_box, widened

LineFunction = Callable[[Array], Array]  # of lines [n, 6]

# These set the cost and the sampling noise, which is under 1% in a voxel.
_MOST_VOXELS, _FACTOR_VOXELS = 1_200_000, 60_000
_FOLDED_LINES, _MOST_LINES, _FACTOR_LINES = 32_000_000, 6_000_000, 800_000  # that are detected
_DIRECTIONS_AT_ONCE, _MOST_DIRECTIONS = 64, 8192
_LEAST_SENSITIVITY = 0.05  # of the best; below it one stray line would make a hot spot
_SEED = 0
_IDENTITY = np.eye(3)[None]


def sensitivity_grid(view: FieldOfView) -> Grid:
    voxel_mm = max(usual_voxel_mm(view), float(np.cbrt(np.ptp(view_box(view), axis=0).prod() / _MOST_VOXELS)))
    return lattice_grid(view, voxel_mm, widened(view_box(view), voxel_mm))


def geometric_sensitivity(efficiency: LineFunction, view: FieldOfView, threads: int | None) -> Array:
    """The share of each place's pairs that are detected, on `sensitivity_grid`."""
    grid, group = sensitivity_grid(view), _symmetries(efficiency, view)
    projector, total, directions = LineProjector(grid, threads), np.zeros(grid.shape, np.float32), 0
    wanted = min(_FOLDED_LINES // len(group), _MOST_LINES)
    for endpoints, weights in scanner_lines(efficiency, view, grid, wanted, group):
        total += projector.back([weights], [Block.of(endpoints)])
        directions += _DIRECTIONS_AT_ONCE
    return sum((_moved(total, matrix) for matrix in group), 0 * total) / np.float32(
        len(group) * directions * grid.voxel_mm3
    )


def mean_over_lines(
    factor: LineFunction, efficiency: LineFunction, view: FieldOfView, box: Array, threads: int | None
) -> Image:
    """The mean of a factor, such as attenuation, over the detected lines through each place in a box.

    It is the ratio of two backprojections of the same lines, in which most of their sampling noise cancels.
    """
    voxel_mm = float(np.cbrt(np.ptp(box, axis=0).prod() / _FACTOR_VOXELS))
    grid = lattice_grid(view, voxel_mm, widened(box, voxel_mm))
    projector, (weighed, plain) = LineProjector(grid, threads), np.zeros((2, *grid.shape), np.float32)
    for endpoints, weights in scanner_lines(efficiency, view, grid, _FACTOR_LINES):
        blocks = [Block.of(endpoints)]
        weighed += projector.back([weights * factor(endpoints)], blocks)
        plain += projector.back([weights], blocks)
    return Image(np.divide(weighed, plain, out=np.ones_like(plain), where=plain > 0), grid)


def scanner_lines(
    efficiency: LineFunction, view: FieldOfView, grid: Grid, wanted: int, group: Array = _IDENTITY
) -> Iterator[tuple[Array, Array]]:
    """Lines [n, 6] through a grid of cubes, and their weights, some directions at a time until there are enough.

    A weight is the line's efficiency, times the area that it stands for, over the density of its direction.
    """
    samples = _samples(group)
    for _ in range(_MOST_DIRECTIONS // _DIRECTIONS_AT_ONCE):
        bundles = [_bundle(view, grid, *sample) for sample in itertools.islice(samples, _DIRECTIONS_AT_ONCE)]
        endpoints, weights = map(np.concatenate, zip(*bundles, strict=True))
        weights *= efficiency(endpoints)
        yield endpoints[weights > 0], weights[weights > 0]
        if (wanted := wanted - int(np.count_nonzero(weights))) <= 0:
            return


def _samples(group: Array) -> Iterator[tuple[Array, float, Array]]:
    """Directions, their weights and their bundles' offsets. Of directions that the group makes equal, one is drawn."""
    from scipy.stats import qmc  # slow to import, and a cached sensitivity does not need it

    def has(matrix: Array) -> bool:
        return bool(np.all(group == matrix, axis=(1, 2)).any())

    is_mirrored = has(np.diag([-1, 1, 1])) or has(np.diag([1, -1, 1]))
    widest = np.pi / (1 if not is_mirrored else 4 if has(np.eye(3)[[1, 0, 2]]) else 2)
    lowest = 0 if has(np.diag([1, 1, -1])) else -1
    # Steps of an irrational angle would be simpler, but keep in step with some numbers of modules.
    for share, turn, *offsets in qmc.Sobol(4, rng=_SEED).random(_MOST_DIRECTIONS).tolist():
        place = lowest + (1 - lowest) * share
        z = place * abs(place)  # crowded towards 0, since only level lines serve a scanner's ends
        run, angle = math.sqrt(1 - z * z), widest * turn
        yield np.array([run * math.cos(angle), run * math.sin(angle), z]), 2 * abs(place), np.array(offsets)


def _bundle(view: FieldOfView, grid: Grid, direction: Array, weight: float, offsets: Array) -> tuple[Array, Array]:
    """The lines of one direction that cross both the grid and the bore. Those above each other follow each other."""
    run, voxel = math.hypot(*direction[:2]), grid.voxel_mm[0]
    ahead, slope = direction[:2] / run, direction[2] / run
    across, main = np.array([-ahead[1], ahead[0]]), int(abs(ahead[1]) > abs(ahead[0]))
    step_across, step_up = voxel * abs(ahead[main]), voxel * max(1, abs(slope / ahead[main]))
    corners = np.array(list(itertools.product(*widened(grid.box, voxel)[:, :2].T)))
    low, high = np.clip(np.sort(corners @ across)[[0, -1]], -view.radius_mm, view.radius_mm)
    sideways = np.arange(low + offsets[0] * step_across, high, step_across)
    # The heights are where a line is nearest to the axis, but form a lattice on the planes that the projector steps by.
    shifts = (offsets[1] + slope * sideways * across[main] / ahead[main] / step_up) % 1
    steps = np.arange(math.ceil((view.z_high_mm - view.z_low_mm) / step_up))
    heights = view.z_low_mm + step_up * (shifts[:, None] + steps)
    rise = abs(slope) * np.sqrt(view.radius_mm**2 - sideways**2)[:, None]
    lowest = np.maximum(view.z_low_mm + rise, grid.box[0, 2] - voxel - rise)
    highest = np.minimum(view.z_high_mm - rise, grid.box[1, 2] + voxel + rise)
    columns, rows = np.nonzero((heights > lowest) & (heights < highest))
    middles = np.empty((len(rows), 3), np.float32)
    middles[:, :2], middles[:, 2] = np.outer(sideways, across)[columns], heights[columns, rows]
    reach = (direction * (view.radius_mm + 2 * voxel) / run).astype(np.float32)
    weights = np.full(len(rows), weight * step_across * step_up * run, np.float32)
    return np.hstack([middles - reach, middles + reach]), weights


def _symmetries(efficiency: LineFunction, view: FieldOfView) -> Array:
    """[n, 3, 3]: those mirrors and quarter turns about the field's middle that change no line's efficiency."""
    grid, middle = lattice_grid(view, view.radius_mm / 6), view_box(view).mean(axis=0)
    endpoints = np.concatenate([lines for lines, _ in scanner_lines(efficiency, view, grid, 4000)])
    ends, own = endpoints.reshape(-1, 3) - middle, efficiency(endpoints)
    candidates = [
        np.eye(3)[order] * signs for order in ([0, 1, 2], [1, 0, 2]) for signs in itertools.product((1, -1), repeat=3)
    ]
    changes = [np.abs(efficiency((ends @ m.T + middle).reshape(-1, 6)) - own).sum() for m in candidates]
    return np.array(candidates)[np.array(changes) <= 1e-3 * own.sum()]


def _moved(values: Array, matrix: Array) -> Array:
    axes = np.abs(matrix).argmax(axis=1)
    return np.flip(values.transpose(axes), tuple(np.flatnonzero(matrix.sum(axis=1) < 0).tolist()))


def averaged_over_stops(still: Image, gantry_deg: Array) -> Image:
    """The mean of the image, turned about z to each of the angles."""
    from scipy import sparse  # only a gantry needs it

    grid, (nx, ny, _) = still.grid, still.grid.shape
    points = np.stack(np.meshgrid(*grid.axes[:2], [0.0], indexing="ij"), axis=-1).reshape(-1, 3)
    planes, total = still.values.reshape(nx * ny, -1), np.zeros((nx * ny, grid.shape[2]), np.float32)
    for angle in gantry_deg:
        place = np.clip(((turned(points, -angle) - grid.origin_mm) / grid.voxel_mm)[:, :2], 0, (nx - 1.001, ny - 1.001))
        (i, j), (u, v) = place.astype(int).T, (place % 1).astype(np.float32).T
        weights = np.column_stack([(1 - u) * (1 - v), (1 - u) * v, u * (1 - v), u * v]).ravel()
        voxels = ((i * ny + j)[:, None] + [0, 1, ny, ny + 1]).ravel()
        total += sparse.csr_array((weights, voxels, 4 * np.arange(nx * ny + 1)), (nx * ny, nx * ny)) @ planes
    return Image(total.reshape(grid.shape) / len(gantry_deg), grid)


def blurred(known: Image, sigmas_mm: Array, shares: Array) -> Image:
    """By a mixture of Gaussians. No line passes beyond the scanner's ends, whereas sideways the image goes on."""
    from scipy import special  # slow to import, and only a blur needs it

    total = np.zeros_like(known.values)
    for sigma_mm, share in zip(sigmas_mm[shares > 0], shares[shares > 0], strict=True):
        sigma = sigma_mm / known.grid.voxel_mm[0]
        # Lindeberg's discrete Gaussian, which keeps its variance when that is under a voxel's.
        profile = special.ive(np.arange(max(total.shape)), sigma**2).astype(np.float32)
        profile *= profile > 1e-9  # denormal numbers are very slow
        taps = [profile[np.abs(np.arange(n)[:, None] - np.arange(n))] for n in total.shape]
        sideways = [matrix / matrix.sum(axis=1, keepdims=True) for matrix in taps[:2]]
        total += np.float32(share) * transform_axes(known.values, [*sideways, taps[2]])
    return Image(total, known.grid)


def sensitivity_image(known: Image, view: FieldOfView, grid: Grid) -> Array:
    """On another grid, whose voxels take in as much as the projector's do there. It is 0 outside the field of view."""
    tents = []
    for axis, (own, other) in enumerate(zip(known.grid.voxel_mm, grid.voxel_mm, strict=True)):
        width = math.sqrt(max(other**2 - own**2, own**2))
        pad = math.ceil(width / own)
        nodes = known.grid.origin_mm[axis] + own * np.arange(-pad, known.grid.shape[axis] + pad)
        tent = np.maximum(1 - np.abs(grid.centres(axis)[:, None] - nodes) / width, 0)
        tents.append((tent[:, pad:-pad] / np.maximum(tent.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32))
    image, (x, y, z) = transform_axes(known.values, tents), grid.axes
    image *= image > _LEAST_SENSITIVITY * known.values.max()
    image[np.hypot(x[:, None], y) >= view.radius_mm] = 0
    image[..., (z < view.z_low_mm - 1e-6) | (z > view.z_high_mm + 1e-6)] = 0
    return image
