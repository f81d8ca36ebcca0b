"""Find how a readout's charge bends, as time over threshold does, from events without labels.

Light is proportional to energy, so a pattern has the same shape at any energy. A readout that compresses large charges
makes the photopeak's patterns flatter than the Compton events' below it. A wrong pedestal does the same to the dim
channels. The curve is exponential, which is exact for the time over threshold of a pulse that decays so.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.positioning.lab.channel_calibration import PEAK_BAND, ChannelCalibration, ring_shares

_LOW_BAND = 0.3, 0.62  # of the photopeak, up to just under its Compton edge
_FEWEST_IN_BAND = 150
# A bend is the logarithm of the curve's slope at a typical event's brightest reading.
_BENDS, _TRIAL_BEND = np.arange(0.25, 6, 0.25), 0.1
_SHARPER_BY_NATURE = 0.15  # of the anchor's share: Compton events strike only once, and nearer the far face
_MODEL_ERROR = 0.03  # of a share's spread from event to event
_PEDESTAL_SPREAD = 0.3  # of a channel's mean light


class _Trend(NamedTuple):
    """From the photopeak to the band below it."""

    change: Array  # of each ring's mean share of the light
    peak: Array  # those shares in the photopeak
    covariance: Array
    below_peak: float  # events in the band, for each in the photopeak


def _trend(conditioning: ChannelCalibration, light: Array, kev: float) -> _Trend | None:
    _, totals, shares = ring_shares(conditioning.channels, light)
    low, peak = (shares[(totals > a * kev) & (totals < b * kev)].astype(float) for a, b in (_LOW_BAND, PEAK_BAND))
    if min(len(low), len(peak)) < _FEWEST_IN_BAND:
        return None
    covariance = np.cov(low.T) * (2 / len(low) + _MODEL_ERROR**2)
    covariance += np.diag(0.02 * np.diag(covariance) + 1e-9)  # the shares add up to 1
    return _Trend(low.mean(axis=0) - peak.mean(axis=0), peak.mean(axis=0), covariance, len(low) / len(peak))


def _typical_top(conditioning: ChannelCalibration, readings: Array) -> float:
    zero = conditioning.pedestal if conditioning.zero is None else conditioning.zero
    return float(np.quantile(np.max((readings - zero)[:, conditioning.live], axis=1), 0.75))


def bend_of(conditioning: ChannelCalibration, readings: Array) -> float:
    return 0.0 if conditioning.curvature is None else conditioning.curvature[0] * _typical_top(conditioning, readings)


def _bent(conditioning: ChannelCalibration, readings: Array, bend: float, kev: float) -> ChannelCalibration:
    if conditioning.zero is None and bend > 0:
        conditioning = replace(conditioning, zero=conditioning.pedestal, pedestal=0 * conditioning.pedestal)
    if conditioning.zero is not None:
        conditioning = replace(conditioning, curvature=np.array([max(bend, 1e-4) / _typical_top(conditioning, readings)]))
    return conditioning.with_peak_at(kev, readings)


def roughly_straightened(conditioning: ChannelCalibration, readings: Array, kev: float) -> ChannelCalibration:
    """The least bend with which the Compton events are not plainly sharper. It needs no simulation."""

    def excess(trial: ChannelCalibration) -> float:
        trend = _trend(trial, trial(readings), kev)
        return np.nan if trend is None else (trend.change[0] - 3 * np.sqrt(trend.covariance[0, 0])) / trend.peak[0]

    if not excess(conditioning) > _SHARPER_BY_NATURE:
        return conditioning
    trials = (_bent(conditioning, readings, bend, kev) for bend in _BENDS)
    return next((trial for trial in trials if excess(trial) < _SHARPER_BY_NATURE / 3), conditioning)


def straightened(
    conditioning: ChannelCalibration, readings: Array, simulated: Array, kev: float, damping: float
) -> ChannelCalibration:
    """One step of the bend and the pedestal, towards patterns that change with energy as the `simulated` ones do."""
    bend = bend_of(conditioning, readings)
    pedestal_kev = _PEDESTAL_SPREAD * kev / conditioning.channels.belongs.sum(axis=1).mean()

    def changed(more_bend: float, more_pedestal: float) -> ChannelCalibration:
        gain = conditioning.gain[conditioning.live].mean()
        pedestal = conditioning.pedestal + more_pedestal * pedestal_kev * gain * conditioning.live
        return _bent(replace(conditioning, pedestal=pedestal), readings, bend + more_bend, kev)

    trials = changed(0, 0), changed(_TRIAL_BEND, 0), changed(0, -0.3)
    now, bent, lower = (_trend(trial, trial(readings), kev) for trial in trials)
    wanted = _trend(conditioning, simulated, kev)
    # A flood that was cut to its photopeak has only strays below it.
    if not (now and bent and lower and wanted) or now.below_peak < wanted.below_peak / 2:
        return conditioning
    slopes = np.column_stack([(bent.change - now.change) / _TRIAL_BEND, (lower.change - now.change) / -0.3])
    weighed = np.linalg.solve(now.covariance, slopes).T
    normal, target = weighed @ slopes + np.eye(2), weighed @ (wanted.change - now.change)
    step = np.linalg.solve(normal, target)
    # A readout counts as linear until it is clearly not.
    if bend + step[0] < (0 if bend else 3 * np.sqrt(np.linalg.inv(normal)[0, 0])):
        step = np.array([-bend, (target[1] + normal[1, 0] * bend) / normal[1, 1]])
    return changed(*damping * step.clip(-1, 1))
