"""A grid over a module, on which corrections that depend on position are kept."""

import numpy as np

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
        return np.clip(np.nan_to_num((points - self.low) / self.step), 0, self.shape - 1).astype(int)

    @staticmethod
    def look_up(values: Array, cells: Array) -> Array:
        return values[tuple(np.minimum(cells, np.subtract(values.shape[:3], 1)).T)]
