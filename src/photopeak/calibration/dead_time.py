"""A readout's dead time, from the gaps between its events."""

import numpy as np

from photopeak._core.arrays import Array

MOST_GAPS = 2_000_000
_SHARES = np.array([0.1, 0.2])  # of the gaps: short enough that a changing rate hardly bends their distribution
_FEWEST_VALUES = 30  # different ones among the gaps between those shares; a clock with fewer is too coarse
_SURE = 4.0  # sigmas


def dead_time_s(gaps_s: Array) -> float | None:
    """None if the gaps are too few, or too coarse, to tell; 0 if they show none.

    Events that come at random have exponential gaps, and a dead time adds itself to each. So the short gaps'
    distribution is followed back to where it starts. For chips that are dead each on its own, that gives the time
    which loses as many events, as long as they lose under a tenth.
    """
    if not len(gaps_s):
        return None
    short, longer = np.quantile(gaps_s, _SHARES)
    between = gaps_s[(gaps_s > short) & (gaps_s < longer)]
    # Rounding makes many values of one tick, so they are told apart only to a thousandth of their range.
    if len(np.unique(np.round(1000 * (between - short) / (longer - short + 1e-300)))) < _FEWEST_VALUES:
        return None
    first, second = -np.log1p(-_SHARES)
    mean = (longer - short) / (second - first)
    found, error = short - first * mean, mean * np.sqrt(second / len(gaps_s))
    return float(found) if found > _SURE * error else 0.0
