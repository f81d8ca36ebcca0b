"""The levels of an image pyramid in one flat array, each within a border, as the projector's kernels take them."""

from collections.abc import Sequence

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.parallel import share_of
from photopeak.data.image import Grid
from photopeak.reconstruction.operators.joseph import BORDER, LAYOUT


class Bordered:
    """Of the grids, or of one of so many slabs across their x axes. `levels` are views of `voxels`, less the borders.

    A projection onto a slab is that slab of the projection onto the whole.
    """

    def __init__(self, grids: Sequence[Grid], slab: int = 0, slabs: int = 1) -> None:
        self.planes = [share_of(grid.shape[0], slab, slabs) for grid in grids]
        shapes = [(own.stop - own.start, *grid.shape[1:]) for grid, own in zip(grids, self.planes, strict=True)]
        padded = np.add(shapes, 2 * BORDER)
        starts = np.append(0, np.cumsum(padded.prod(axis=1)))
        self.voxels, self.layouts = np.zeros(starts[-1], np.float32), np.zeros(len(grids), LAYOUT)
        self.levels: list[Array] = []
        for k, (grid, shape) in enumerate(zip(grids, padded, strict=True)):
            origin = grid.origin_mm + grid.voxel_mm * (np.array([self.planes[k].start, 0, 0]) - BORDER)
            self.layouts[k] = origin, 1 / grid.voxel_mm, shape, (shape[1] * shape[2], shape[2], 1), starts[k]
            self.levels.append(self.voxels[starts[k] : starts[k + 1]].reshape(shape)[(slice(BORDER, -BORDER),) * 3])
