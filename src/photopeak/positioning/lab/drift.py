"""A gain that drifts while a flood is taken, as a sensor's does with its temperature."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.positioning.lab.channel_calibration import PEAK_BAND
from photopeak.positioning.lab.spectrum import Peak, find_photopeak

_EVENTS_IN_A_STRETCH, _MOST_STRETCHES = 800, 24
_SIGNIFICANT = 4  # standard errors
_STEPS = 4
_ERROR_OF_A_PEAK = 1.5  # of its centre, over that of a plain mean: the cut round it moves with the noise


def _nearest_peak(totals: Array, start: Peak) -> tuple[float, int]:
    """Its centre and its events. A search from afresh could find another peak among so few."""
    centre = start.centre
    for _ in range(_STEPS):
        near = totals[np.abs(totals - centre) < 2 * start.sigma]
        centre = float(near.mean()) if len(near) else centre
    return centre, len(near)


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
    if len(stretches) < 3:
        return None
    peak = find_photopeak(totals)
    centres, counts = np.transpose([_nearest_peak(totals[rows], peak) for rows in stretches])
    chance, freedom = (_ERROR_OF_A_PEAK * peak.sigma) ** 2 / max(counts.mean(), 1), len(centres) - 1
    if not centres.var(ddof=1) > chance * (1 + _SIGNIFICANT * np.sqrt(2 / freedom)):
        return None
    # What chance would give of the spread is taken off.
    gains = 1 + (centres / centres.mean() - 1) * (1 - chance / centres.var(ddof=1))
    return np.interp(moments, [np.median(moments[rows]) for rows in stretches], gains).astype(np.float32)
