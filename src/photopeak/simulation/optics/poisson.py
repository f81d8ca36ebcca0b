"""Poisson counts for a whole light pattern at once, by inversion without branches."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, subroutine
from photopeak.simulation.base.lane_arrays import count_true, lane_numbers, load, pack, store
from photopeak.simulation.base.lanes import LANES, Real, Whole, as_int, multiply_add, spread, where
from photopeak.simulation.base.series import HALF, ONE, TWO, ZERO, at_least, at_most, cubic, negative_log, root

# Below this mean the distribution is summed. Above it a normal deviate is corrected for skew, which gets
# every probability right to 0.001.
_SUMMED_BELOW = f32(5)
_MOST_SUMMED = 18  # beyond lies one draw in a million
_FIRST_SUMMED = 4  # most channels stop short of this


class Lists(NamedTuple):
    """Scratch for some of a pattern's channels, with LANES to spare."""

    columns: Array
    means: Array
    chances: Array
    counts: Array


def new_lists(width: int) -> Lists:
    return Lists(*(np.zeros(width + LANES, kind) for kind in (np.int32, f32, f32, np.int32)))


@inline
def _normal_quantile(u: Real) -> Real:
    """Abramowitz and Stegun, 26.2.23: good to 0.0005."""
    t = root(TWO * negative_log(at_most(u, ONE - u)))
    above = multiply_add(multiply_add(f32(0.010328), t, f32(0.802853)), t, f32(2.515517))
    z = t - above / cubic(t, ONE, f32(1.432788), f32(0.189269), f32(0.001308))
    return where(u > HALF, z, -z)


@inline
def _exp(mean: Real) -> Real:
    """Up to _SUMMED_BELOW: a series for the eighth root, grouped so that its terms do not wait for each other."""
    x = at_most(mean, _SUMMED_BELOW) * f32(1 / 8)
    fourth = (x * x) * (x * x)
    high = cubic(x, f32(1 / 24), f32(1 / 120), f32(1 / 720), f32(1 / 5040))
    y = multiply_add(multiply_add(fourth, f32(1 / 40320), high), fourth, cubic(x, ONE, ONE, HALF, f32(1 / 6)))
    y *= y
    y *= y
    return y * y


@inline
def _small_count(mean: Real, target: Real, most: int) -> Whole:
    """How many partial sums of exp(mean)'s series stay below the target, up to `most`."""
    term, count = spread(ONE, mean), spread(0, mean)
    for k in range(1, most + 1):
        target -= term
        count = count - where(target > ZERO, -1, 0)
        term *= mean * (ONE / f32(k))
    return count


@inline
def _large_count(mean: Real, z: Real) -> Whole:
    deviation, skew = root(mean), multiply_add(z, z, TWO)
    count = multiply_add(deviation, z, mean) + skew * (f32(1 / 6) - z / (f32(72) * deviation))
    return as_int(at_least(count, ZERO))


@inline
def draw_count(mean: f32, chance: f32) -> Whole:
    """What `draw_counts` gives for one mean."""
    if mean < _SUMMED_BELOW:
        return _small_count(mean, chance * _exp(mean), _MOST_SUMMED)
    return _large_count(mean, _normal_quantile(chance))


@inline
def _note(lists: Lists, listed: int, k: int, mean: Real, chance: Real, is_chosen: Whole) -> int:
    pack(lists.columns, listed, lane_numbers() + k, is_chosen)
    pack(lists.means, listed, mean, is_chosen)
    pack(lists.chances, listed, chance, is_chosen)
    return int(listed + count_true(is_chosen))


@subroutine
def draw_counts(means: Array, chances: Array, lists: Lists, counts: Array) -> None:
    """`counts` is of int32. It, `means` and the uniform `chances` have a length of whole lanes."""
    for k in range(0, len(means), LANES):
        store(lists.chances, k, load(chances, k) * _exp(load(means, k)))
    for k in range(0, len(means), LANES):
        store(counts, k, _small_count(load(means, k), load(lists.chances, k), _FIRST_SUMMED))

    # The few channels that need more are packed together first.
    listed = 0
    for k in range(0, len(means), LANES):
        mean = load(means, k)
        is_unfinished = (load(counts, k) == _FIRST_SUMMED) | (mean >= _SUMMED_BELOW)
        listed = _note(lists, listed, k, mean, load(chances, k), is_unfinished)
    for k in range(0, listed, LANES):
        mean = at_most(load(lists.means, k), _SUMMED_BELOW)
        store(lists.counts, k, _small_count(mean, load(lists.chances, k) * _exp(mean), _MOST_SUMMED))
    for k in range(0, listed, LANES):
        store(lists.chances, k, _normal_quantile(load(lists.chances, k)))
    for k in range(0, listed, LANES):
        mean = load(lists.means, k)
        large = _large_count(mean, load(lists.chances, k))
        store(lists.counts, k, where(mean < _SUMMED_BELOW, load(lists.counts, k), large))
    for k in range(np.uint32(listed)):
        counts[np.uint32(lists.columns[k])] = lists.counts[k]
