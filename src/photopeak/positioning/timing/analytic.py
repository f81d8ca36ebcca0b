"""The estimators that a formula gives: a mean of the earliest stamps, weighted by a power of their charges."""

import numpy as np

from photopeak._core.any_array import from_each_row, library_of, rising_order
from photopeak._core.arrays import Array
from photopeak.data.table import Batch
from photopeak.positioning.timing.examples import Examples, spread
from photopeak.positioning.timing.hits import MOST_HITS

_POWERS = 0.0, 0.5, 1.0, 2.0, 3.0, 4.0


def weighted_means(hits: Batch, power: float) -> Array:
    """[event, k]: of the earliest k + 1 stamps, or of all if there are fewer. The first column is the first stamp."""
    xp, order = library_of(hits["charge"]), rising_order(hits["stamp_ps"], MOST_HITS)
    stamps_ps, charge = (from_each_row(hits[name], order) for name in ("stamp_ps", "charge"))
    with np.errstate(invalid="ignore"):
        weights = xp.where(charge > 0, (charge / hits["charge"][:, :1]) ** power, 0)
        return (weights * xp.nan_to_num(stamps_ps)).cumsum(axis=1) / weights.cumsum(axis=1)


def best_weighting(examples: Examples, only_first: bool) -> tuple[float, int, float]:
    """The least spread of the errors, and the number of stamps and the power that give it."""
    found = []
    for power in _POWERS[:1] if only_first else _POWERS:
        means = weighted_means(examples.hits, power).T[: 1 if only_first else None]
        found += [(spread(examples.errors(mean)), k + 1, power) for k, mean in enumerate(means)]
    return min(found)
