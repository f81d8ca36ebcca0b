"""What went wrong in a scan: dead and hot bins, and directions whose exposure was not the stated one."""

import numpy as np
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak.calibration.exposure import Exposure
from photopeak.calibration.neighbours import neighbouring_bins
from photopeak.data.sky_grid import local_weights

_DEAD, _HOT = 0.02, 2.5  # of the level that a bin should have
_SURE_COUNTS = 15  # a live bin that should get this many is empty once in three million scans
_ALIKE = 0.25  # the most spread of the bins' log gains between units of one design
_NEAR = 8
_LEAST_SLIP, _SLIP_SIGMAS = 0.12, 6.0
_BINS_ENOUGH = 2000
_BLANK = 0.03


def faulty_bins(
    exposure: Exposure, rates: Array, bins: tuple[int, ...], reference: Array | None
) -> tuple[Array, Array]:
    """Dead and hot, judged by the neighbours, and by any `reference` rates in which NaN marks its own faults."""
    totals, seconds = exposure.counts.sum(axis=0, dtype=float), float(exposure.seconds.sum())
    levels = (rates * exposure.seconds).sum(axis=0, dtype=float)
    floors = np.quantile(rates, 0.1, axis=0) * seconds  # noise triggers come whatever the direction
    if sum(n > 1 for n in bins) > 1:
        around = np.sort(np.nan_to_num(neighbouring_bins(np.array([levels, floors]), bins), nan=-1), axis=0)
        present = np.sum(around[:, 0] >= 0, axis=0)
        # The second highest floor and second lowest level, so that two faults side by side do not hide each other.
        high = around[-1, 0], np.where(present > 3, around[-2, 1], around[-1, 1])
        low = around[np.minimum(len(around) - present + 1, len(around) - 1), 0, np.arange(len(levels))]
    else:
        high = tuple(np.quantile([levels, floors], 0.98, axis=1, method="lower"))
        low = np.quantile(levels, 0.1, method="higher")
    dead = (totals <= _DEAD * low) & (low > _SURE_COUNTS)
    steady = floors > levels / 2
    hot = (levels > _HOT * high[0] + _SURE_COUNTS) | ((floors > _HOT * high[1] + _SURE_COUNTS) & steady)
    if reference is not None:
        theirs = (reference * exposure.seconds).sum(axis=0, dtype=float)
        gains = np.log((levels + 1) / (theirs + 1e-30))
        if np.isfinite(gains).any() and np.nanmedian(np.abs(gains - np.nanmedian(gains))) < _ALIKE:
            expected = theirs * np.exp(np.nanmedian(gains))
            dead |= (totals <= _DEAD * expected) & (expected > _SURE_COUNTS)
            hot |= (levels > _HOT * expected + _SURE_COUNTS) & steady
    return dead, hot & ~dead


def exposure_ratios(directions: Array, which: Array, exposure: Exposure, rates: Array) -> Array:
    """For each row of a scan, its true exposure over the stated one: mostly 1, and 0 if it is blank.

    A slip scales every bin alike. A sharp shadow does not, so each bin counts as far as the neighbouring
    directions agree about it. `rates` are first estimates for the distinct `directions`, and `which` is each row's.
    """
    exposure_ratio, bins = np.ones(len(which)), slice(None, None, rates.shape[1] // _BINS_ENOUGH + 1)
    if len(directions) < 3 * _NEAR:
        return exposure_ratio
    rates, seconds, background = rates[:, bins], exposure.seconds, exposure.background[:, bins]
    net = exposure.counts[:, bins] - background
    around = rates[KDTree(directions).query(directions, _NEAR + 1)[1].T[1:]]
    usual = np.median(around, axis=0)  # which a slip next door does not move
    scatter = (np.quantile(np.abs(around - usual), 0.7, axis=0)[which] * seconds) ** 2 + background + 0.3

    def scales(rows: Array | slice, expected: Array) -> tuple[Array, Array]:
        weights = expected / (expected + scatter[rows])
        power = np.sum(weights * expected, axis=1, dtype=float) + 1e-30
        noise = np.sqrt(np.sum(weights**2 * (expected + background[rows]), axis=1, dtype=float))
        return np.sum(weights * net[rows], axis=1, dtype=float) / power, noise / power

    found, noise = scales(slice(None), usual[which] * seconds)
    typical = np.median(found)
    least = np.maximum(_LEAST_SLIP, _SLIP_SIGMAS * np.hypot(noise, 1.4826 * np.median(np.abs(found - typical))))
    suspects = np.flatnonzero(np.abs(found - typical) > least)
    sound = np.setdiff1d(np.arange(len(directions)), which[suspects])
    if len(suspects) and len(sound) > len(directions) / 2:
        # A median is biased on a slope, so the suspects are tried again against an interpolation of the others.
        expected = np.maximum(local_weights(directions[sound], directions[which[suspects]]) @ rates[sound], 0)
        again = scales(suspects, expected * seconds[suspects])[0]
        for k in np.flatnonzero(np.bincount(which)[which[suspects]] > 2):  # repeats are better witnesses still
            level = np.median(found[which == which[suspects[k]]])
            again[k] = found[suspects[k]] / level if level > _BLANK else again[k]
        exposure_ratio[suspects] = np.where(np.abs(again - 1) > least[suspects], again * (again > _BLANK), 1)
    return exposure_ratio
