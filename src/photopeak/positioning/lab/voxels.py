"""A grid over a module, on which corrections that depend on position are kept."""

import numpy as np

from photopeak._core.any_array import as_type, library_of, like, look_up
from photopeak._core.arrays import Array
from photopeak.detector.solid import Solid

_MOST_ALONG_AN_AXIS = 48


class Voxels:
    def __init__(self, solid: Solid) -> None:
        self.low, size = solid.hull.min(axis=0), np.ptp(solid.hull, axis=0)
        self.shape = np.ceil(_MOST_ALONG_AN_AXIS * size / size.max() - 1e-6).astype(int)
        self.step = size / self.shape

    def centres(self, axis: int) -> Array:
        return self.low[axis] + self.step[axis] * (np.arange(self.shape[axis]) + 0.5)

    def cells(self, points: Array) -> Array:
        """[point, axis]: the nearest voxel; any, for NaN."""
        xp, steps = library_of(points), (points - like(points, self.low)) / like(points, self.step)
        return as_type(xp.minimum(xp.where(steps > 0, steps, 0), like(points, self.shape - 1.0)), "int64")

    @staticmethod
    def look_up(values: Array, cells: Array) -> Array:
        _, ny, nz = shape = np.array(values.shape[:3], np.int64)
        cells = library_of(cells).minimum(cells, like(cells, shape - 1))
        flat = (cells[:, 0] * int(ny) + cells[:, 1]) * int(nz) + cells[:, 2]
        return look_up(values.reshape(-1, *values.shape[3:]), flat)
