"""A slow change of the whole imager's rate during a scan: a drifting gain, or a decay that the scan does not state."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from photopeak._core.arrays import Array
from photopeak.calibration.exposure import Exposure
from photopeak.data.sky_grid import distinct_directions, local_weights, summing

_FEWEST_ROWS, _DEGREE = 24, 3
_MARGIN = 1.5  # over the best of the shifted residuals, which is about 3 sigma


class Drift(NamedTuple):
    factors: Array  # for each row, its rate over that at the scan's start
    limit: float | None  # the least steady change over the whole scan that would have shown; None if none would


def find_drift(directions: Array, exposure: Exposure, times: Array) -> Drift:
    """The log of a row's total rate is smooth over the sky, plus a polynomial in its time.

    Only rows that are near in the sky and far apart in time tell the two apart: repeats, or the two ends of a turn.
    An edge in the imager's own response can do the same, so the fit must beat those to its own residuals, moved
    along the scan by any number of rows.
    """
    order = np.argsort(times, stable=True)
    totals = (exposure.counts - exposure.background).sum(axis=1, dtype=float)[order]
    distinct, which = distinct_directions(directions[order])
    none = Drift(np.ones(len(times)), None)
    if len(distinct) < _FEWEST_ROWS or totals.min() <= 0 or not np.ptp(times):
        return none
    logs = np.log(totals / exposure.seconds[order, 0])
    terms = legendre.legvander(2 * (times - times.min()) / np.ptp(times) - 1, _DEGREE)[:, 1:]
    contrasts = _against_others(distinct, which, np.column_stack([logs, terms[order]]))
    contrasts *= (totals / np.sqrt(exposure.counts.sum(axis=1, dtype=float)[order]))[:, None]

    found = none
    residuals = contrasts[:, 0] - contrasts[:, 1:] @ np.linalg.lstsq(contrasts[:, 1:], contrasts[:, 0])[0]
    for degree in range(1, _DEGREE + 1):
        columns = contrasts[:, 1 : degree + 1]
        fitted = np.linalg.lstsq(columns, contrasts[:, 0])[0]
        newest = columns[:, -1] - columns[:, :-1] @ np.linalg.lstsq(columns[:, :-1], columns[:, -1])[0]
        shifted = np.fft.irfft(np.fft.rfft(residuals) * np.fft.rfft(newest).conj(), len(newest))
        least = _MARGIN * np.abs(shifted).max() / (newest @ newest + 1e-300)
        if degree == 1:
            found = found._replace(limit=float(2 * least) if 2 * least < 1 else None)
        if abs(fitted[-1]) > least:
            found = found._replace(factors=np.exp((terms - terms[order[0]])[:, :degree] @ fitted))
    return found


def _against_others(distinct: Array, which: Array, values: Array) -> Array:
    """Each row less the mean of its direction's, or if it has no repeats, less an interpolation of the others."""
    repeats = np.bincount(which)
    means = summing(which, len(distinct)) @ values / repeats[:, None]
    others = np.where(repeats[:, None] > 1, means, local_weights(distinct, distinct, leave_out=True) @ means)
    return values - others[which]
