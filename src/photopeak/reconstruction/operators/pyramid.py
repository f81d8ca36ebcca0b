"""An image at several blurs, each on a grid just fine enough for it: Burt and Adelson's Gaussian pyramid."""

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.data.image import Grid

_MARGIN = 4  # a coarser level is wider by half of this, so that the blur loses nothing


def level_grids(grid: Grid, levels: int) -> list[Grid]:
    grids = [grid]
    while len(grids) < levels:
        shape, voxel, origin = grids[-1].shape, grids[-1].voxel_mm, grids[-1].origin_mm
        grids.append(Grid(tuple(map(_halved, shape)), 2 * voxel, origin - 2 * voxel))
    return grids


def level_sigmas(voxel_mm: float, levels: int) -> Array:
    """How far each level spreads a line sideways, in mm: the filters before it, and Joseph's interpolation."""
    squares = 4.0 ** np.arange(levels)
    return voxel_mm * np.sqrt((squares - 1) / 3 + squares / 6)


def reduce(image: Array) -> Array:
    """The next level: filtered by (1, 4, 6, 4, 1) / 16, with every second voxel kept."""
    for axis in range(3):
        shape = (*image.shape[:axis], _halved(image.shape[axis]), *image.shape[axis + 1 :])
        fine, image = np.ascontiguousarray(image), np.empty(shape, f32)
        (_reduce if axis < 2 else _reduce_last)(_around(fine, axis), _around(image, axis))
    return image


def expand_onto(coarse: Array, fine: Array) -> None:
    """Add the adjoint of `reduce` to `fine`."""
    for axis in (2, 1, 0):
        shape = (*coarse.shape[:axis], *fine.shape[axis:])
        finer = np.zeros(shape, f32) if axis else fine
        (_expand if axis < 2 else _expand_last)(_around(coarse, axis), _around(finer, axis))
        coarse = finer


def _halved(size: int) -> int:
    return (size + _MARGIN + 1) // 2


def _around(image: Array, axis: int) -> Array:
    """[before, axis, after], without the last if there is none."""
    before = int(np.prod(image.shape[:axis]))
    return image.reshape((before, image.shape[axis], -1) if axis < 2 else (before, -1))


_TAPS = tuple(f32(tap / 16) for tap in (1, 4, 6, 4, 1))  # coarse voxel k reads the fine ones from 2k - 4 to 2k


@kernel
def _reduce(fine: Array, coarse: Array) -> None:
    for i in range(len(fine)):
        for k in range(coarse.shape[1]):
            row = coarse[i, k]
            for n in range(u64(len(row))):
                row[n] = 0
            for j in range(max(2 * k - 4, 0), min(2 * k + 1, fine.shape[1])):
                tap, source = _TAPS[2 * k - j], fine[i, j]
                for n in range(u64(len(row))):
                    row[n] += tap * source[n]


@kernel
def _expand(coarse: Array, fine: Array) -> None:
    for i in range(len(fine)):
        for j in range(fine.shape[1]):
            row = fine[i, j]
            for k in range((j + 1) // 2, j // 2 + 3):
                tap, source = _TAPS[2 * k - j], coarse[i, k]
                for n in range(u64(len(row))):
                    row[n] += tap * source[n]


@kernel
def _reduce_last(fine: Array, coarse: Array) -> None:
    size = fine.shape[1]
    for i in range(len(fine)):
        a = b = c = f32(0)
        for k in range(coarse.shape[1]):
            d = fine[i, 2 * k - 1] if 0 < 2 * k <= size else f32(0)
            e = fine[i, 2 * k] if 2 * k < size else f32(0)
            coarse[i, k] = _TAPS[0] * (a + e) + _TAPS[1] * (b + d) + _TAPS[2] * c
            a, b, c = c, d, e


@kernel
def _expand_last(coarse: Array, fine: Array) -> None:
    one, two = u64(1), u64(2)
    for i in range(len(fine)):
        row, source = fine[i], coarse[i]
        for k in range(u64((len(row) + 1) // 2)):
            row[two * k] += _TAPS[0] * (source[k] + source[k + two]) + _TAPS[2] * source[k + one]
        for k in range(u64(len(row) // 2)):
            row[two * k + one] += _TAPS[1] * (source[k + one] + source[k + two])
