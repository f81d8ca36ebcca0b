"""Which bins lie side by side: those next to each other along an axis of the counts' own shape."""

import numpy as np

from photopeak._core.arrays import Array


def neighbouring_bins(values: Array, bins: tuple[int, ...]) -> Array:
    """From [..., bin] to [side, ..., bin], with NaN beyond an edge."""
    shaped = values.reshape(-1, *(n for n in bins if n > 1))
    sides = np.full((2 * (shaped.ndim - 1), *shaped.shape), np.nan, np.float32)
    for axis in range(1, shaped.ndim):
        source, before, after = (np.moveaxis(x, axis, 0) for x in (shaped, sides[2 * axis - 2], sides[2 * axis - 1]))
        before[1:], after[:-1] = source[:-1], source[1:]
    return sides.reshape(len(sides), *values.shape)
