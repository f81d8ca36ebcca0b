"""The energy window that lines went through: as given, or else as their own energies show it."""

import math
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array

_PEAK_KEV = 511.0
_PEAK_REACH_KEV = 150.0  # on each side
_BLURRED_SHARE = 0.2  # a blur puts up to half of the peak above 511 keV, and pile-up far less
_SHARP_KEV = 1.0  # an energy this near to 511 keV is that, but for rounding
_FEWEST_ENDS, _FEWEST_BINS = 100, 4  # that show a spectrum, and a peak's width


class EnergyWindow(NamedTuple):
    low_kev: float
    high_kev: float = math.inf
    sigma_kev: float = 0.0  # of a measured energy, at 511 keV

    def accepts(self, deposits_kev: Array, random: np.random.Generator) -> Array:
        """Which true deposits are measured to lie inside. The blur goes as the root of the energy."""
        blur = self.sigma_kev * np.sqrt(deposits_kev / _PEAK_KEV) * random.standard_normal(len(deposits_kev))
        return (np.maximum(deposits_kev + blur, 0) >= self.low_kev) & (deposits_kev + blur <= self.high_kev)


def energy_window(
    energies_kev: Array | None, low_kev: float | None, high_kev: float | None, usual_low_kev: float
) -> EnergyWindow:
    """A limit that is not known is taken from the ends of the spectrum; `usual_low_kev` serves if there is none."""
    energies = np.empty(0) if energies_kev is None else energies_kev[np.isfinite(energies_kev)]
    if len(energies) < _FEWEST_ENDS or not energies.max() > _PEAK_KEV - _PEAK_REACH_KEV:  # or they are not in keV
        return EnergyWindow(usual_low_kev if low_kev is None else low_kev, high_kev or math.inf)
    highest = float(energies.max())
    is_inferred = low_kev is None
    if low_kev is None:
        low_kev = float(np.clip(np.floor(energies.min()), 0, _PEAK_KEV - _SHARP_KEV))
    excess = energies[np.abs(energies - _PEAK_KEV) < _PEAK_REACH_KEV] - _PEAK_KEV
    above = excess[excess > _SHARP_KEV]
    if len(above) <= _BLURRED_SHARE * len(excess) or len(np.unique(above)) < _FEWEST_BINS:
        return EnergyWindow(low_kev, high_kev or math.inf)
    # Scatter only lowers an energy, so the peak's upper half shows the blur alone. Any upper limit cuts it short.
    excess, reach = excess[excess > 0], min(highest - _PEAK_KEV, _PEAK_REACH_KEV)
    sigmas = np.geomspace(_SHARP_KEV, _PEAK_REACH_KEV / 2, 400)
    areas = sigmas * [math.erf(reach / sigma / math.sqrt(2)) for sigma in sigmas]
    sigma = sigmas[np.argmin(np.mean(excess**2) / (2 * sigmas**2) + np.log(areas))]
    return EnergyWindow(low_kev, high_kev or (highest if is_inferred else math.inf), float(sigma))
