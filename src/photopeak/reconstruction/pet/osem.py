"""List-mode MLEM with ordered subsets, and when to stop it."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak._core.progress import progress
from photopeak.reconstruction.mlem import mlem_updates
from photopeak.reconstruction.operators.projector import Block, LineProjector

_BACKGROUND_QUANTILE, _ABOVE_BACKGROUND = 0.35, 6.0
_FEWEST_LINES, _LEAST_SHARE = 25, 7e-4  # in 3 x 3 x 3 voxels
_SUBJECT_SHARE = 0.65
_FEWEST_UPDATES, _MOST_UPDATES = 10, 120
_HELD_SHARE, _MOST_HELD = 0.1, 100_000
# If the held lines are best predicted after at least so many updates, the image gets so many. A few fixed stops keep
# similar scans comparable: a stop that followed the noise would add its own scatter to every contrast.
_STOPS = {0: 4, 10: 15, 22: 50, 40: _MOST_UPDATES}
_LEAST_GAIN = 2.0  # of log likelihood: less may be chance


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


def usual_subsets(lines: int, projector: LineProjector) -> int:
    """A voxel that no line of a subset meets is lost for good, which a blur makes less likely."""
    voxels_per_line = 30 if projector.has_psf else 4
    each = max(math.prod(projector.grid.shape) // voxels_per_line, 30_000)
    return int(np.clip(lines // each, 1, np.clip(lines // 1_000_000, 8, 32)))


def stopping_point(
    projector: LineProjector, blocks: Sequence[Block], sensitivity: Array, start: Array, subsets: int
) -> tuple[Array, int, int]:
    """Begin without some of the lines, and see after how many updates these are best predicted.

    Returns the image so far, its updates, and the iterations with all lines that should follow.
    """
    lines = sum(len(block.endpoints) for block in blocks)
    most = int(np.clip(15 * (lines / 12_500) ** 0.42, _FEWEST_UPDATES, _MOST_UPDATES))
    share, random = min(_HELD_SHARE, _MOST_HELD / lines), np.random.default_rng(0)
    rows = [np.sort(random.choice(len(b.endpoints), int(share * len(b.endpoints)), replace=False)) for b in blocks]
    held = [block.take(part) for block, part in zip(blocks, rows, strict=True)]
    share = sum(map(len, rows)) / lines
    for block, part in zip(blocks, rows, strict=True):
        block.additive[part] = np.inf  # which gives them no weight
    best, best_update = -np.inf, 0
    with progress("Finding when to stop", most) as done:
        for update, image in enumerate(osem_updates(projector, blocks, sensitivity * (1 - share), start, subsets), 1):
            # A line that the image cannot explain must not outweigh the rest.
            expected = np.concatenate(
                [p + b.additive for p, b in zip(projector.forward(image, held), held, strict=True)]
            )
            floor = 1e-3 * expected.sum() / max(len(expected), 1) + 1e-30
            likelihood = np.log(expected + floor).sum(dtype=float) - share * np.sum(image * sensitivity, dtype=float)
            if likelihood > best + _LEAST_GAIN:
                best, best_update = likelihood, update
            done(update)
            total = min(max(stop for least, stop in _STOPS.items() if best_update >= least), most)
            if total == most or update >= 1.3 * best_update + 2:
                break
    for block, part, kept in zip(blocks, rows, held, strict=True):
        block.additive[part] = kept.additive
    if total < 1.3 * update:  # the held lines would have too little say
        return start, 0, math.ceil(total / subsets)
    # In subsets without a blur, a voxel may have lost its few lines meanwhile.
    return np.maximum(image, 1e-3 * start), update, max(round((total - update) / subsets), 1)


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
