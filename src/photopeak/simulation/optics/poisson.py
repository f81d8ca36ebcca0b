"""Poisson counts for a whole light pattern at once, by inversion without branches."""

import numpy as np
from numpy import float32 as f32

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, subroutine
from photopeak.simulation.base.random import unit_interval
from photopeak.simulation.base.series import HALF, ONE, TWO, ZERO, negative_log, root
from photopeak.simulation.optics.lanes import LANES, lanes_between, pack, pack_places

# Below this mean the distribution is summed. Above it a normal deviate is corrected for skew, which gets
# every probability right to 0.001.
_SUMMED_BELOW = f32(5)
_SUMMED_BELOW_BITS = int(_SUMMED_BELOW.view(np.int32))
# From each term of the series to the next but one. Beyond 18 counts lies one draw in a million.
_RATIOS = tuple((f32(1 / (k * (k - 1))), f32(1 / (k * (k + 1)))) for k in range(2, 20, 2))


@inline
def _normal_quantile(u: f32) -> f32:
    """Abramowitz and Stegun, 26.2.23: good to 0.0005."""
    t = root(TWO * negative_log(min(u, ONE - u)))
    above = f32(2.515517) + t * (f32(0.802853) + t * f32(0.010328))
    z = t - above / (ONE + t * (f32(1.432788) + t * (f32(0.189269) + t * f32(0.001308))))
    return z if u > HALF else -z


@inline
def _exp(mean: f32) -> f32:
    """Up to _SUMMED_BELOW: a series for the eighth root, grouped so that its terms do not wait for each other."""
    x = mean * f32(1 / 8)
    q = x * x
    low, high = (
        (ONE + x) + q * (HALF + x * f32(1 / 6)),
        f32(1 / 24) + x * f32(1 / 120) + q * (f32(1 / 720) + x * f32(1 / 5040)),
    )
    y = low + q * q * (high + q * q * f32(1 / 40320))
    y *= y
    y *= y
    return y * y


@inline
def _small_count(mean: f32, target: f32) -> np.int32:
    """How many partial sums of exp(mean)'s series stay below the target."""
    square, even, odd, count = mean * mean, ONE, mean, np.int32(0)
    for even_ratio, odd_ratio in _RATIOS:
        count += np.int32(target > even)
        target -= even + odd
        count += np.int32(target > ZERO)
        even, odd = even * (square * even_ratio), odd * (square * odd_ratio)
    return count


@inline
def _large_count(mean: f32, u: f32) -> f32:
    z, spread = _normal_quantile(u), root(mean)
    count = mean + spread * z + (z * z + TWO) * f32(1 / 6) - z * (z * z + TWO) / (f32(72) * spread)
    return count if count > ZERO else ZERO


@inline
def draw_count(mean: f32, bits: np.uint32) -> np.int32:
    """What `draw_counts` gives for one mean."""
    u = unit_interval(bits)
    return _small_count(mean, u * _exp(mean)) if mean < _SUMMED_BELOW else np.int32(_large_count(mean, u))


@subroutine
def draw_counts(means: Array, bits: Array, targets: Array, chosen: Array, counts: Array) -> None:
    """`targets` and `chosen` are scratch. All have a length of whole vectors."""
    size = np.uint64(len(means))
    for k in range(size):
        targets[k] = unit_interval(bits[k]) * _exp(min(means[k], _SUMMED_BELOW))
    for k in range(size):
        counts[k] = _small_count(means[k], targets[k])

    # Few channels are bright, so they are gathered first.
    bright, as_bits = np.uint64(0), means.view(np.int32)
    for k in range(np.uint64(0), size, np.uint64(LANES)):
        lanes, count = lanes_between(as_bits, k, _SUMMED_BELOW_BITS, 2**31 - 1)
        pack_places(chosen, bright, k, lanes)
        pack(targets, bright, means, k, lanes)
        pack(bits, bright, bits, k, lanes)
        bright += count
    for k in range(bright):
        targets[k] = _large_count(targets[k], unit_interval(bits[k]))
    for k in range(bright):
        counts[chosen[k]] = np.int32(targets[k])
