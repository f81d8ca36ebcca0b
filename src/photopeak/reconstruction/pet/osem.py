"""List-mode MLEM with ordered subsets."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak._core.progress import progress
from photopeak.data.image import Grid
from photopeak.reconstruction.mlem import mlem_updates
from photopeak.reconstruction.operators.projector import Block, LineProjector

_BACKGROUND_QUANTILE, _ABOVE_BACKGROUND = 0.35, 6.0
_FEWEST_LINES, _LEAST_SHARE = 25, 7e-4  # in 3 x 3 x 3 voxels
_SUBJECT_SHARE = 0.65


def osem_updates(
    projector: LineProjector, blocks: Sequence[Block], sensitivity: Array, start: Array, subsets: int
) -> Iterator[Array]:
    """The sorted lines are dealt out in turn, so each subset covers all places and directions."""
    turns = itertools.cycle(range(subsets))

    def ratio(image: Array) -> Array:
        return projector.back_ratio(image, blocks, next(turns), subsets)

    return mlem_updates(ratio, sensitivity / np.float32(subsets), start)


def osem(
    projector: LineProjector, blocks: Sequence[Block], sensitivity: Array, start: Array, updates: int, subsets: int
) -> Array:
    images = osem_updates(projector, blocks, sensitivity, start, subsets)
    with progress("Reconstructing", updates) as done:
        for update in range(updates):
            image = next(images)
            done(update + 1)
    return image


def share_walked(grid: Grid, tof_sigma_mm: float) -> float:
    """Of its way across the grid, how much a line with such a time of flight takes."""
    return min(6 * tof_sigma_mm / float(np.ptp(grid.box, axis=0)[:2].max()), 1.0)


def usual_subsets(lines: int, projector: LineProjector, tof_sigma_mm: float = math.inf) -> int:
    """A voxel that no line of a subset meets is lost for good, which a blur makes less likely."""
    voxels_per_line = (30 if projector.has_psf else 4) * share_walked(projector.grid, tof_sigma_mm)
    each = max(math.prod(projector.grid.shape) / voxels_per_line, 30_000)
    return int(np.clip(lines // each, 1, np.clip(lines // 1_000_000, 8, 32)))


def active_voxels(image: Array, sensitivity: Array) -> Array:
    """Where a coarse image stands out from the background of stray lines, with a margin of a voxel."""
    lines, seen = (27 * ndimage.uniform_filter(x, 3, mode="constant") for x in (image * sensitivity, sensitivity))
    central, total = sensitivity > 0.3 * sensitivity.max(), np.vdot(image, sensitivity)
    background_level = np.quantile(lines[central] / seen[central], _BACKGROUND_QUANTILE) * seen
    active = (lines > _ABOVE_BACKGROUND * background_level + max(_FEWEST_LINES, _LEAST_SHARE * total)) & (
        sensitivity > 0
    )
    # If much is left over, that background was the subject.
    return active if np.vdot(image * active, sensitivity) > _SUBJECT_SHARE * total else sensitivity > 0
