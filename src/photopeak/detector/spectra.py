"""Where a scintillator's emission meets a sensor's spectral response."""

import math
from statistics import NormalDist

import numpy as np

from photopeak.detector.fields import in_band
from photopeak.detector.schema import Description

_QUANTILES = 64


def pde_by_band(description: Description) -> list[float]:
    """The chance that a photon of each band counts, once it has reached a sensor. A single band holds all the light."""
    sensor, crystal, bands = description.sensor, description.scintillator, description.wavelengths_nm
    pde = [in_band(sensor.pde, band) for band in range(len(bands))]
    if sensor.spectral_response is None or description.crystal.light == "ideal":
        return pde
    known_nm, response = np.transpose(sensor.spectral_response)
    if len(bands) > 1 or crystal.emission_peak_nm is None:
        return (pde * np.interp(bands, known_nm, response)).tolist()
    # An emission band is Gaussian in photon energy, which gives it a tail towards the red.
    spread = crystal.emission_fwhm_nm / crystal.emission_peak_nm / math.sqrt(8 * math.log(2))
    energies = 1 + spread * np.array([NormalDist().inv_cdf((k + 0.5) / _QUANTILES) for k in range(_QUANTILES)])
    wavelengths = crystal.emission_peak_nm / np.maximum(energies, 1e-3)
    return [pde[0] * float(np.interp(wavelengths, known_nm, response).mean())]
