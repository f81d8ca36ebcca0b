"""Images on a grid that is aligned with the scanner's axes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.acquisition import FROM_INFO, Acquisition, described


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    voxel_mm: Array
    origin_mm: Array  # the centre of voxel (0, 0, 0)

    def centres(self, axis: int) -> Array:
        return self.origin_mm[axis] + self.voxel_mm[axis] * np.arange(self.shape[axis])

    @property
    def axes(self) -> list[Array]:
        return [self.centres(axis) for axis in range(3)]

    @property
    def box(self) -> Array:
        """[2, 3]: the lowest and the highest corner."""
        return self.origin_mm + self.voxel_mm * np.array([[-0.5] * 3, np.subtract(self.shape, 0.5)])

    @property
    def voxel_mm3(self) -> float:
        return float(np.prod(self.voxel_mm))


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """Voxel `values` on a `grid`, which is in mm in the scanner's frame. `info["units"]` says if they are in Bq/ml."""

    values: Array  # [x, y, z]; or [x, y, z, frame], with the frames' edges in `acquisition.frames_s`
    grid: Grid
    info: dict[str, Any] = field(default_factory=dict)
    acquisition: Acquisition = FROM_INFO

    def __post_init__(self) -> None:
        info, acquisition = described(self.info, self.acquisition, "the image")
        vars(self).update(info=info, acquisition=acquisition)  # past the freezing

    def over_all_frames(self) -> "Image":
        """The mean over time."""
        if self.values.ndim == 3:
            return self
        weights = np.diff(self.acquisition.frames_s or np.arange(self.values.shape[3] + 1)).astype(np.float32)
        return Image(self.values @ (weights / weights.sum()), self.grid, self.info, self.acquisition)

    def __repr__(self) -> str:
        frames = f", {self.values.shape[3]} frames" if self.values.ndim == 4 else ""
        return f"Image({' x '.join(map(str, self.grid.shape))} voxels of {self.grid.voxel_mm[0]:g} mm{frames})"
