"""The kinds of light in a crystal: the scintillation's bands, and then some of Cerenkov light.

An electron's Cerenkov photons follow Frank and Tamm's formula along its whole track, on Bethe's stopping power. They
leave at once from where it starts, in any direction, since it has scattered widely within a tenth of its range.
"""

import math
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.fields import in_band
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.timing_constants import LIGHT_MM_PER_PS, CrystalTiming
from photopeak.simulation.base.constants import ELECTRON_KEV, FINE_STRUCTURE
from photopeak.simulation.gamma.slowing import STEPS, kev_at, slowing_steps
from photopeak.simulation.optics.bands import Bands
from photopeak.simulation.optics.faces import Optics, compile_optics

LONGEST_NM = 850.0  # beyond which no sensor responds
_CERENKOV_BANDS, _WAVELENGTHS_IN_A_BAND = 3, 16
_ELECTRON_KEV = np.arange(5.0, 4000, 5)


class Colour(NamedTuple):
    optics: Optics
    ps_per_mm: Array  # [cell], at the group velocity


class Colours:
    def __init__(self, bands: Bands, crystal: CrystalTiming) -> None:
        detector, self._crystal = bands.detector, crystal
        self.scintillation_bands = len(bands.optics)
        dispersion = crystal.group_index - crystal.index
        self.all = [_colour(detector, band, dispersion) for band in range(len(bands.optics))]
        self._born = self._counted = np.zeros((0, len(_ELECTRON_KEV)))
        if crystal.cutoff_nm:
            self._add_cerenkov_light(detector, crystal.cutoff_nm)

    def cerenkov_photons(self, electron_kev: Array, counted: bool = True) -> Array:
        """[Cerenkov band, electron]: the mean number born; if `counted`, only those that survive the PDE."""
        means = [np.interp(electron_kev, _ELECTRON_KEV, row) for row in (self._counted if counted else self._born)]
        return np.reshape(means, (len(means), len(electron_kev)))

    def _add_cerenkov_light(self, detector: Detector, cutoff_nm: float) -> None:
        description, count = detector.description, _CERENKOV_BANDS * _WAVELENGTHS_IN_A_BAND
        step_per_nm = (1 / cutoff_nm - 1 / LONGEST_NM) / count  # the spectrum is nearly even in wave number
        wavelengths_nm = 1 / (1 / LONGEST_NM + step_per_nm * (np.arange(count) + 0.5))
        index, group_index = self._crystal.indices(wavelengths_nm)
        beta_squared = 1 - 1 / (1 + _ELECTRON_KEV / ELECTRON_KEV) ** 2
        per_mm = 2e6 * math.pi * FINE_STRUCTURE * step_per_nm * (1 - 1 / np.outer(index**2, beta_squared)).clip(0)
        born = np.cumsum(per_mm * _track_mm(detector), axis=1)
        counted = born * _pde(detector, wavelengths_nm)[:, None]
        self._born, self._counted = (x.reshape(_CERENKOV_BANDS, -1, x.shape[1]).sum(axis=1) for x in (born, counted))
        for part in np.split(np.arange(count), _CERENKOV_BANDS):
            band = int(np.abs(np.subtract(description.wavelengths_nm, wavelengths_nm[part].mean())).argmin())
            key = f"materials.{description.crystal.material}.refractive_index"
            tinted = load_detector(detector, {key: float(index[part].mean())})
            self.all.append(_colour(tinted, band, float(np.mean(group_index[part] - index[part]))))


def _colour(detector: Detector, band: int, dispersion: float) -> Colour:
    """Glue and light guides are thin, and their dispersion is left out."""
    materials = detector.description.materials
    group_indices = [
        in_band(materials[cell.material].refractive_index or [], band) + dispersion * cell.scintillates
        for cell in detector.solid.cells
    ]
    return Colour(compile_optics(detector, band), np.array(group_indices, np.float32) / LIGHT_MM_PER_PS)


def _track_mm(detector: Detector) -> Array:
    """The path on which an electron slows down from each of _ELECTRON_KEV to the one below."""
    edges_kev = np.array([kev_at.py_func(step) for step in range(STEPS + 1)])[::-1]  # type: ignore[attr-defined]
    mm_per_kev = slowing_steps([detector.description.scintillator])[0, ::-1, 0] / np.diff(edges_kev)
    middles_kev = np.sqrt(edges_kev[1:] * edges_kev[:-1])
    return np.interp(_ELECTRON_KEV, middles_kev, mm_per_kev) * np.diff(_ELECTRON_KEV, prepend=0)


def _pde(detector: Detector, wavelengths_nm: Array) -> Array:
    sensor, bands_nm = detector.description.sensor, np.array(detector.description.wavelengths_nm)
    order = np.argsort(bands_nm)
    pde = np.interp(wavelengths_nm, bands_nm[order], [in_band(sensor.pde, int(band)) for band in order])
    if sensor.spectral_response is None:
        return pde
    return pde * np.interp(wavelengths_nm, *np.transpose(sensor.spectral_response))
