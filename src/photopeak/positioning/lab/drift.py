"""A gain that drifts while a flood is taken, as a sensor's does with its temperature."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.positioning.lab.channel_calibration import PEAK_BAND
from photopeak.positioning.lab.spectrum import find_photopeak

_EVENTS_IN_A_STRETCH, _MOST_STRETCHES = 800, 24
_SIGNIFICANT = 4  # standard errors
_ERROR_OF_A_PEAK = 1.7  # of its centre, over that of a plain mean: the cut round it moves with the noise


def gains_in_time(anchors: Array, totals: Array, moments: Array) -> Array | None:
    """Each event's gain, by the photopeak of those near it in time. None if the peak stays within its errors.

    `moments` need only rise with the time.
    """
    # A source that is moved about must not pass for a drift, so each anchor's own brightness is taken out.
    totals = totals / find_photopeak(totals).centre
    in_band = (totals > PEAK_BAND[0]) & (totals < PEAK_BAND[1])
    totals = totals / ((np.bincount(anchors, totals * in_band) + 1) / (np.bincount(anchors, in_band) + 1))[anchors]
    order = np.argsort(moments)
    stretches = np.array_split(order, int(np.clip(len(order) // _EVENTS_IN_A_STRETCH, 1, _MOST_STRETCHES)))
    if len(stretches) < 3 or not all(np.any(totals[rows] > 0) for rows in stretches):
        return None
    peaks = [find_photopeak(totals[rows]) for rows in stretches]
    centres, sigma = np.array([peak.centre for peak in peaks]), np.median([peak.sigma for peak in peaks])
    in_peak = np.mean([np.sum(np.abs(totals[rows] - c) < 2 * sigma) for rows, c in zip(stretches, centres, strict=True)])
    chance, freedom = (_ERROR_OF_A_PEAK * sigma) ** 2 / max(in_peak, 1), len(centres) - 1
    if not centres.var(ddof=1) > chance * (1 + _SIGNIFICANT * np.sqrt(2 / freedom)):
        return None
    # What chance would give of the spread is taken off.
    gains = 1 + (centres / centres.mean() - 1) * (1 - chance / centres.var(ddof=1))
    return np.interp(moments, [np.median(moments[rows]) for rows in stretches], gains).astype(np.float32)
