"""Find how a readout's charge bends, as time over threshold does, from events without labels.

The curve is exponential, which is exact for the time over threshold of a pulse that decays so. Its bend is the
logarithm of its slope at a typical event's brightest reading. Two laws fix it. Light is proportional to energy, so
patterns have the same shape in the photopeak and below it; that finds the pedestal, and a strong bend. And
counting noise grows as the light does, which finds a mild bend once the light response is known.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.positioning.lab.channel_calibration import PEAK_BAND, ChannelCalibration, ring_shares

_LOW_BAND = 0.3, 0.62  # of the photopeak, up to just under its Compton edge
_FEWEST_IN_BAND = 150
_BENDS, _TRIAL_BEND = np.arange(0.5, 6.1, 0.5), 0.1
LEAST_BEND = 0.3  # under which a readout counts as linear
STRONG_BEND = 3.5  # from which on the shapes' estimate stands, since the noise then tells less than they do
# Compton events strike only once, and nearer the far face. That raises their anchor's share by about so much.
_SHARPER_BY_NATURE = 0.15
_MODEL_ERROR = 0.03  # of a share's spread from event to event
_PEDESTAL_SPREAD, _TRIAL_PEDESTAL = 0.3, -0.3  # of a channel's mean light, and of that spread


class _Trend(NamedTuple):
    """From the photopeak to the band below it."""

    change: Array  # of each ring's mean share of the light, and of the share of channels that are silent
    peak: Array  # those shares in the photopeak
    covariance: Array
    below_peak: float  # events in the band, for each in the photopeak


def _trend(conditioning: ChannelCalibration, light: Array, kev: float) -> _Trend | None:
    _, totals, shares = ring_shares(conditioning.channels, light)
    shares = np.column_stack([shares, np.mean(light == 0, axis=1)])
    low, peak = (shares[(totals > a * kev) & (totals < b * kev)].astype(float) for a, b in (_LOW_BAND, PEAK_BAND))
    if min(len(low), len(peak)) < _FEWEST_IN_BAND:
        return None
    covariance = np.cov(low.T) * (2 / len(low) + _MODEL_ERROR**2)
    covariance += np.diag(0.02 * np.diag(covariance) + 1e-9)  # the shares add up to 1
    return _Trend(low.mean(axis=0) - peak.mean(axis=0), peak.mean(axis=0), covariance, len(low) / len(peak))


def _typical_top(conditioning: ChannelCalibration, readings: Array) -> float:
    zero = conditioning.pedestal if conditioning.zero is None else conditioning.zero
    return float(np.quantile(np.max((readings - zero)[:, conditioning.live], axis=1), 0.75))


def can_bend(conditioning: ChannelCalibration) -> bool:
    """A readout that clips is taken to measure charge. A multiplexed one's patterns are not its own readings."""
    return conditioning.ceiling is None and conditioning.channels.windows.detector.readout.matrix is None


def bend_of(conditioning: ChannelCalibration, readings: Array) -> float:
    return 0.0 if conditioning.curvature is None else conditioning.curvature[0] * _typical_top(conditioning, readings)


def bent(conditioning: ChannelCalibration, readings: Array, bend: float, kev: float) -> ChannelCalibration:
    """With this bend in place of its own."""
    if bend > 0:
        if conditioning.zero is None:
            conditioning = replace(conditioning, zero=conditioning.pedestal, pedestal=0 * conditioning.pedestal)
        conditioning = replace(conditioning, curvature=np.array([bend / _typical_top(conditioning, readings)]))
    elif conditioning.zero is not None:
        pedestal = conditioning.pedestal + conditioning.zero
        conditioning = replace(conditioning, pedestal=pedestal, zero=None, curvature=None)
    return conditioning.with_peak_at(kev, readings)


def roughly_straightened(conditioning: ChannelCalibration, readings: Array, kev: float) -> ChannelCalibration:
    """If the Compton events are far too sharp, with the least bend that mends it. This needs no simulation."""

    def excess(trial: ChannelCalibration) -> float:
        trend = _trend(trial, trial(readings), kev)
        return np.nan if trend is None else trend.change[0] / trend.peak[0]

    best, least = conditioning, excess(conditioning)
    for bend in _BENDS if least > 2 * _SHARPER_BY_NATURE else ():
        if (found := excess(trial := bent(conditioning, readings, bend, kev))) < least:
            best, least = trial, found
        if least < _SHARPER_BY_NATURE:
            break
    return best


def noise_per_bend(bend: float, levels: Array, typical: float) -> Array:
    """How fast more bend raises the logarithm of the variance of readings, against that of `typical` ones.

    `levels` are their light, as shares of a typical event's brightest.
    """
    bend = max(bend, 1e-3)
    readings = np.log1p(np.expm1(bend) * np.append(levels, typical)) / bend
    # The slope counts twice in the variance, and the mean, at which that is compared, takes back a part.
    rates = 2 * readings - (readings / -np.expm1(-bend * readings.clip(1e-6)) - 1 / bend)
    return rates[:-1] - rates[-1]


def with_pedestal_like(
    conditioning: ChannelCalibration, readings: Array, simulated: Array, kev: float, damping: float
) -> ChannelCalibration:
    """One step of the pedestal, towards patterns that change with energy as the `simulated` ones do.

    Only a threshold hides it. A readout without one shows it in the dim channels, which has been seen to. The
    simulated light has yet to go through the readout.
    """
    if not conditioning.has_threshold:
        return conditioning
    bend = bend_of(conditioning, readings)
    unit_kev = _PEDESTAL_SPREAD * kev / conditioning.channels.belongs.sum(axis=1).mean()
    unit = unit_kev * conditioning.gain[conditioning.live].mean() * conditioning.live

    def raised(by: float) -> ChannelCalibration:
        return replace(conditioning, pedestal=conditioning.pedestal + by * unit).with_peak_at(kev, readings)

    def gap(trial: ChannelCalibration, light: Array) -> tuple[Array, Array] | None:
        own, wanted = _trend(trial, trial(readings), kev), _trend(trial, trial.censored(light.copy()), kev)
        # A flood that was cut to its photopeak has only strays below it.
        if not (own and wanted) or own.below_peak < wanted.below_peak / 2:
            return None
        return own.change - wanted.change, own.covariance

    # The response would follow a lower pedestal in the photopeak, and give each channel more in proportion to energy.
    lowered = raised(_TRIAL_PEDESTAL)
    more = -_TRIAL_PEDESTAL * unit_kev * simulated.sum(axis=1, keepdims=True) / kev
    followed = (simulated + more) * (conditioning.gain.sum() / lowered.gain.sum())
    now, lower = gap(raised(0), simulated), gap(lowered, followed.astype(np.float32))
    steeper = gap(bent(conditioning, readings, bend + _TRIAL_BEND, kev), simulated)
    if not (now and lower and steeper):
        return conditioning
    # The bend is fitted only to take up what is not the pedestal's, such as a wrong spread in depth.
    slopes = np.column_stack([(lower[0] - now[0]) / _TRIAL_PEDESTAL, (steeper[0] - now[0]) / _TRIAL_BEND])
    weighed = np.linalg.solve(now[1], slopes).T
    from_zero = np.array([conditioning.pedestal[conditioning.live].mean() / unit.max(), 0])
    step = np.linalg.solve(weighed @ slopes + np.eye(2), -weighed @ now[0] - from_zero)[0]
    under_threshold = np.median(conditioning.above_pedestal(conditioning.threshold)[conditioning.live]) / unit.max()
    return raised(min(damping * np.clip(step, -1, 1), under_threshold))
