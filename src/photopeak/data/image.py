"""Images on a grid that is aligned with the scanner's axes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from photopeak.arrays import Array


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    voxel_mm: Array
    origin_mm: Array  # the centre of voxel (0, 0, 0)

    def centres(self, axis: int) -> Array:
        return self.origin_mm[axis] + self.voxel_mm[axis] * np.arange(self.shape[axis])


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    values: Array  # [x, y, z]
    grid: Grid
    info: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Image({' x '.join(map(str, self.grid.shape))} voxels of {self.grid.voxel_mm[0]:g} mm)"
