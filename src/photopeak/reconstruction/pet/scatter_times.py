"""Where along a line its scatter's times of flight lie, from simulated scatter of about the same direction.

One image would not do. A line through the subject has its scatter there, while the space around it is filled by the
lines that pass it by.
"""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.reconstruction.operators.projector import Block, LineProjector
from photopeak.reconstruction.pet.field import smoothed
from photopeak.reconstruction.pet.system_model import SystemModel

_DIRECTIONS = 10  # in half a turn about z
_SMOOTHING_VOXELS = 0.6


class ScatterTimes:
    """`offsets_mm` is where exact times place the simulated lines' [n, 6] decays, as in `Block.tof`."""

    def __init__(self, endpoints: Array, offsets_mm: Array, model: SystemModel) -> None:
        grid = model.coarse_grid
        self._projector, self._images = LineProjector(grid, model.threads), []
        seen = model.sensitivity(grid, normalised=False, attenuated=False)
        lines = Block.of(endpoints, np.column_stack(np.broadcast_arrays(offsets_mm, 1e-3)))
        for rows in _by_direction(endpoints):
            counts = self._projector.back([np.ones(len(rows))], [lines.take(rows)])
            places = np.divide(counts, seen, out=np.zeros_like(counts), where=seen > 0)
            self._images.append(smoothed(places, seen, _SMOOTHING_VOXELS))

    def density(self, block: Block) -> Array:
        """Per mm, of each line's own time among its scatter's. It is 1 for a line without a time."""
        density = np.ones(len(block.psfs), np.float32)
        for image, rows in zip(self._images, _by_direction(block.endpoints), strict=True):
            rows = rows[block.tof[rows, 1] > 0]
            lines = Block.of(block.endpoints[rows], block.tof[rows])
            timed, whole = self._projector.forward(image, [lines, lines.untimed])
            density[rows] = timed / (whole + np.float32(1e-30))
        return density


def _by_direction(endpoints: Array) -> list[Array]:
    turns = np.arctan2(endpoints[:, 4] - endpoints[:, 1], endpoints[:, 3] - endpoints[:, 0]) / np.pi
    directions = np.floor(turns * _DIRECTIONS) % _DIRECTIONS
    return [np.flatnonzero(directions == k) for k in range(_DIRECTIONS)]
