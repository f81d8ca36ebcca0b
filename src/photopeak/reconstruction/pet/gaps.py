"""Sinogram bins in and beside the gaps between modules, by normalised convolution (Knutsson and Westin).

Dividing such a bin's few counts by its small and uncertain efficiency would draw streaks along the gaps. It borrows
what it lacks from the views on either side instead.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel

_REACH_DEG = 3.0  # over which a view's weight falls by e
_FULL = 0.8  # of its neighbours' efficiency, from which a bin stands by itself
_LEAST_EFFICIENCY = 0.2  # of the usual one; where the neighbours have less, as at a scanner's ends, nothing is known
_LEAST_SUPPORT = 0.02  # the mean efficiency within reach; what is left in the middle of a gap of 24 degrees


def fill_gaps(values: Array, efficiency: Array) -> None:
    """Divide `values` [plane, view, bin] in place by their `efficiency`, which is 1 for a usual bin.

    Bins too far from any that was measured become NaN. The views span 180 degrees.
    """
    views, bins = values.shape[1:]
    decay = f32(math.exp(-180 / views / _REACH_DEG))
    _fill(values, np.ascontiguousarray(efficiency, f32), decay, np.zeros((3, views + 1, bins), f32))


@kernel
def _fill(values: Array, efficiency: Array, decay: f32, sums: Array) -> None:
    """`sums` takes the values, efficiencies and their squares over the views before; its last row, those after."""
    views, bins = values.shape[1], u64(values.shape[2])
    least = f32(_LEAST_SUPPORT) * (f32(1) + decay) / (f32(1) - decay)
    for plane in range(len(values)):
        for view in range(views - 1):
            for k in range(bins):
                own = efficiency[plane, view, k]
                sums[0, view + 1, k] = decay * (sums[0, view, k] + values[plane, view, k])
                sums[1, view + 1, k] = decay * (sums[1, view, k] + own)
                sums[2, view + 1, k] = decay * (sums[2, view, k] + own * own)
        for k in range(bins):
            sums[0, views, k] = sums[1, views, k] = sums[2, views, k] = 0
        for view in range(views - 1, -1, -1):
            for k in range(bins):
                value, own = values[plane, view, k], efficiency[plane, view, k]
                sums[0, views, k] = decay * sums[0, views, k] + value
                sums[1, views, k] = decay * sums[1, views, k] + own
                sums[2, views, k] = decay * sums[2, views, k] + own * own
                support = sums[1, view, k] + sums[1, views, k]
                mean = (sums[0, view, k] + sums[0, views, k]) / support
                typical = (sums[2, view, k] + sums[2, views, k]) / support
                full = max(own, f32(_FULL) * typical)
                is_known = support > least and typical > f32(_LEAST_EFFICIENCY)
                values[plane, view, k] = (value + (full - own) * mean) / full if is_known else f32(np.nan)
