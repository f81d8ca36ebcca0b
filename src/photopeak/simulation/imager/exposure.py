"""What a scan's source delivers and what the detector accepts of it, from the description."""

import math
from typing import NamedTuple

from photopeak._core.errors import InputError
from photopeak.detector.isotopes import ISOTOPES, POSITRON
from photopeak.detector.model import Detector
from photopeak.detector.schema import ScanSource
from photopeak.simulation.base.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from photopeak.simulation.optics.bands import Bands
from photopeak.simulation.optics.electron_response import REFERENCE_KEV, electron_response

FULL_SCAN_SECONDS = 15.0
_WINDOW = 0.8, 1.2  # of the main line
_X_RAYS_BELOW_KEV = 50.0  # they are no isotope's main line, however many


class Exposure(NamedTuple):
    activity_bq: float
    distance_mm: float
    per_mm2_s: float  # photons of all lines, at the detector
    window_kev: tuple[float, float]


def photon_lines(isotope: str) -> list[tuple[float, float]]:
    """Photons per decay, and their keV."""
    emissions = ISOTOPES[isotope].emissions
    return [(2 * e.chance, ELECTRON_KEV) if e.kind == POSITRON else (e.chance, e.kev) for e in emissions]


def main_line_kev(isotope: str) -> float:
    return max(photon_lines(isotope), key=lambda line: (line[1] > _X_RAYS_BELOW_KEV, *line))[1]


def exposure(detector: Detector, isotope: str) -> Exposure:
    settings, line = detector.description.scan, main_line_kev(isotope)
    own = settings.sources.get(isotope, ScanSource())
    activity = settings.activity_bq or own.activity_bq
    photons = activity * sum(chance for chance, _ in photon_lines(isotope))
    window = own.window_kev or (round(_WINDOW[0] * line), round(_WINDOW[1] * line))
    return Exposure(activity, settings.distance_mm, photons / (4 * math.pi * settings.distance_mm**2), window)


def resolution_at_662(detector: Detector, isotope: str) -> float:
    """The relative FWHM which, scaled as one over the energy's root, gives the width of the isotope's main line.

    Unless the description states it, it is that of the detected photons' number and of the crystal itself.
    """
    description, kev = detector.description, main_line_kev(isotope)
    if description.scan.energy_resolution is not None:
        return description.scan.energy_resolution
    bands, crystal, sensor = Bands(detector), description.scintillator, description.sensor
    counted = bands.survival.sum() * bands.probe()[0]
    if sensor.noise:
        counted *= -math.expm1(-sensor.gate_ns / crystal.decay_ns)
    if (detected := kev * crystal.photons_per_mev / 1000 * counted) < 1:
        raise InputError(
            f"{detector.origin}: the detector sees less than one photon of a {kev:g} keV gamma ray. Raise sensor.pde "
            f"or materials.{description.crystal.material}.photons_per_mev, or give scan.energy_resolution."
        )
    excess = (sensor.excess_noise or 1 / (1 - sensor.crosstalk - sensor.afterpulse)) if sensor.noise else 1.0
    statistical = FWHM_PER_SIGMA * math.sqrt((excess + counted * (crystal.resolution_scale**2 - 1)) / detected)
    intrinsic = electron_response(crystal).fwhm(kev) if description.crystal.light == "real" else 0.0
    return math.hypot(statistical, intrinsic) * math.sqrt(kev / REFERENCE_KEV)
