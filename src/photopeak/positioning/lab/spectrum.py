"""Find the photopeak in a spectrum of any unit."""

from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array

FWHM_PER_SIGMA = 2.3548
_BIN, _SMOOTHING_BINS = 0.01, 4  # of the logarithm
_CUT, _SPREAD_WITHIN_CUT = 2.0, 0.8796  # a Gaussian's, in sigmas
_ROUNDS = 10
_WIDEST = 0.12  # of the centre: a sigma whose cut stays short of the Compton edge


class Peak(NamedTuple):
    centre: float
    sigma: float

    @property
    def resolution(self) -> float:
        """The FWHM over the centre."""
        return FWHM_PER_SIGMA * self.sigma / self.centre


def find_photopeak(signals: Array) -> Peak:
    """The peak that holds the most signal, which passes over both noise triggers and weak lines above it."""
    logs = np.log(signals[signals > 0], dtype=float)
    bins = ((logs - logs.min()) / _BIN).astype(int)
    reach = np.arange(-3 * _SMOOTHING_BINS, 3 * _SMOOTHING_BINS + 1)
    weights = np.exp(np.minimum(logs, np.quantile(logs, 0.95)))  # a few huge values make no peak
    density = np.convolve(np.bincount(bins, weights), np.exp(-0.5 * (reach / _SMOOTHING_BINS) ** 2))
    centre = float(np.exp(logs.min() + _BIN * (density.argmax() + reach[0] + 0.5)))
    sigma = 0.06 * centre
    for _ in range(_ROUNDS):
        near = signals[np.abs(signals - centre) <= _CUT * sigma]
        if len(near) < 2:
            break
        centre = float(near.mean(dtype=float))
        sigma = min(float(near.std(dtype=float)) / _SPREAD_WITHIN_CUT, _WIDEST * centre)
    return Peak(centre, sigma) if sigma < _WIDEST * centre else Peak(centre, max(_upper_width(signals, centre), sigma))


def _upper_width(signals: Array, centre: float) -> float:
    """The sigma of a peak whose lower side runs into the Compton edge, from its upper side alone."""
    above, sigma = signals[signals > centre] - centre, _WIDEST * centre
    for _ in range(_ROUNDS):
        if len(near := above[above <= _CUT * sigma]) < 2:
            break
        sigma = min(float(np.sqrt(np.mean(near**2, dtype=float))) / _SPREAD_WITHIN_CUT, centre)
    return sigma
