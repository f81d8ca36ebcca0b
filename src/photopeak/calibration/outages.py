"""Bins that fall silent together for part of a scan, as when a readout chip drops out."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from photopeak._core.arrays import Array
from photopeak.calibration.exposure import Exposure

_CHANCE = 1e-3  # that a sound scan is said to have an outage
_TELLING_COUNTS = 3.0  # a bin that should get fewer says little by being empty
_BLOCK, _MOST_TRIES = 8, 24


class Outage(NamedTuple):
    rows: Array
    bins: Array


def find_outages(exposure: Exposure, order: Array, which: Array) -> list[Outage]:
    """`order` puts the rows in the order of their times, and `which` numbers their directions.

    A shadow also empties bins. So a bin is expected to count only as much as in its darkest stretches elsewhere,
    and the bins must stop and start at once, where a shadow creeps over them.
    """
    counts, seconds = exposure.counts[order], exposure.seconds[order, 0].astype(float)
    lit = counts.any(axis=1)  # a blank row is a fault of another kind
    counts, seconds, order = counts[lit], seconds[lit], order[lit]
    rows, found = len(counts), []
    if rows < 3 * _BLOCK:
        return []
    # The run of empty rows that each empty place lies in.
    index, clock = np.arange(rows, dtype=np.int32)[:, None], np.append(0, seconds.cumsum())
    starts = np.maximum.accumulate(np.where(counts > 0, index + 1, 0))
    ends = np.minimum.accumulate(np.where(counts > 0, index, rows)[::-1])[::-1]
    usual = np.quantile(_block_rates(counts, seconds, _BLOCK), 0.75, axis=0)
    missing = ((clock[ends] - clock[starts]) * usual).astype(np.float32) * (counts == 0)
    is_dark = missing > np.log(missing.size / _CHANCE)
    for _ in range(_MOST_TRIES):
        row, seed = np.unravel_index(missing.argmax(), missing.shape)
        if missing[row, seed] < _TELLING_COUNTS:
            break
        # Chance lengthens some bins' runs, so the outage is the part that nearly all of them share.
        middle = (starts[row, seed] + ends[row, seed] - 1) // 2
        alike = missing[middle] / (usual + 1e-30) >= missing[middle, seed] / usual[seed] / 2
        start, end = int(np.quantile(starts[middle, alike], 0.9)), int(np.quantile(ends[middle, alike], 0.1))
        is_silent, was_open = ~counts[start:end].any(axis=0), missing[middle] > 0
        missing[start:end, is_silent] = missing[starts[row, seed] : ends[row, seed], seed] = 0
        # The same bins may fail again. That is believed only of an imager whose other bins are never dark.
        has_shadows = is_silent.sum() < 2 or is_dark[:, ~is_silent].any()
        others = np.r_[:start, end:rows] if has_shadows else np.flatnonzero(counts[:, is_silent].any(axis=1))
        # Many rows in one direction, as at a grid's pole, are dark together in any shadow.
        repeats = np.bincount(which[order[start:end]], minlength=1)
        is_one_place = 2 * repeats.max() > max(end - start, 2) and repeats.argmax() not in which[order[others]]
        if is_one_place or len(others) < 2 * _BLOCK:
            continue
        block = min(max(end - start, _BLOCK), len(others) // 2)
        darkest = _block_rates(counts[others], seconds[others], block).min(axis=0)
        # A bin that is also dark elsewhere, at other times than the rest, is one that shadows reach.
        elsewhere = is_dark[others] & ((ends[others] <= middle) | (starts[others] > middle))
        expected = darkest * (clock[end] - clock[start]) * ~elsewhere.any(axis=0)
        is_telling = (expected > _TELLING_COUNTS) & (was_open | ~is_silent)
        silent = np.count_nonzero(is_silent & is_telling)
        group = is_silent & is_telling
        is_sudden = _is_sudden(counts[:, group].sum(axis=1), seconds, start, end, darkest[group].sum())
        if silent and is_sudden and gammainc(silent, np.exp(-expected[is_telling]).sum()) < _CHANCE / rows**2:
            found.append(Outage(order[start:end], np.flatnonzero(is_silent & was_open)))
            for k in found[-1].bins:
                missing[starts[middle, k] : ends[middle, k], k] = 0
    return found


def _is_sudden(counts: Array, seconds: Array, start: int, end: int, darkest: float) -> bool:
    """A rate that falls evenly to nothing has, in its last row, at most a third of that two rows before.

    Nor is it then near the `darkest` rate of the rest of the scan.
    """
    sides = [(last, before) for last, before in ((start - 1, start - 3), (end, end + 2)) if 0 <= before < len(counts)]
    rates = counts / seconds
    slack = 2 * np.sqrt(counts + 1) / seconds
    return all(
        rates[last] + slack[last] > rates[before] / 2
        and rates[[last, (last + before) // 2, before]].mean() > darkest / 2
        for last, before in sides
    )


def _block_rates(counts: Array, seconds: Array, size: int) -> Array:
    edges = np.arange(0, len(counts) - size + 1, size)
    return np.add.reduceat(counts, edges) / np.add.reduceat(seconds, edges)[:, None]
