"""The Cramer-Rao bound on an event's time (Seifert et al., Phys. Med. Biol. 57 (2012) 1797).

Photons that arrive at the rate r(t) carry the information I = integral of r'^2 / r, and no unbiased estimator has a
variance below 1 / I. Here each channel counts alone, and the place of the flash is known, since an estimator may know
both. Every photon has its own stamp, with the sensor's jitter but no dark counts.
"""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.model import Detector
from photopeak.detector.timing_constants import channel_timing, crystal_timing
from photopeak.simulation.base.constants import FWHM_PER_SIGMA
from photopeak.simulation.optics.bands import Bands
from photopeak.simulation.optics.tracer import FLASH
from photopeak.simulation.timing.births import UNSEEN, unborn_share
from photopeak.simulation.timing.colours import Colours
from photopeak.simulation.timing.transit import trace_from_points

_PHOTONS = 30_000  # of each colour, from each point
_BINS, _BINS_IN_A_JITTER, _FINEST_PS = 2048, 4, 1.0


def ctr_bound_ps(information: float) -> float:
    """FWHM, for two detectors that each have this information."""
    return FWHM_PER_SIGMA * math.sqrt(2 / information)


def time_information(detector: Detector, points: Array, kev: float) -> Array:
    """Per ps squared, for `kev` left at each of the points in the module's frame."""
    bands, crystal = Bands(detector), crystal_timing(detector)
    colours, jitter_ps = Colours(bands, crystal), max(channel_timing(detector).sptr_ps / FWHM_PER_SIGMA, _FINEST_PS)
    born = detector.description.scintillator.photons_per_mev / 1000 * kev * bands.survival
    means = np.append(born, colours.cerenkov_photons(np.array([kev])))
    bin_ps = max(jitter_ps / _BINS_IN_A_JITTER, 4 * crystal.rise_ps / _BINS)
    # Transforms are twice as long as the histograms, so that nothing wraps round.
    frequencies = np.fft.rfftfreq(2 * _BINS, bin_ps)
    jitter = np.exp(-2 * (np.pi * jitter_ps * frequencies) ** 2 - 2j * np.pi * frequencies * 6 * jitter_ps)
    births = np.fft.rfft(-np.diff(unborn_share(crystal, bin_ps * np.arange(_BINS + 1))), 2 * _BINS)

    random, information = np.random.default_rng(0), []
    for point, cell in zip(points, detector.solid.contains(points, 1e-3), strict=True):
        flash, transforms = np.zeros(1, FLASH), np.zeros((detector.channels, len(frequencies)), complex)
        flash["at"], flash["cell"], flash["photons"] = point, cell, _PHOTONS
        for k, (colour, mean) in enumerate(zip(colours.all, means, strict=True)):
            flash["key"] = random.integers(2**32, size=2)
            photons = trace_from_points(colour, flash, bin_ps * (_BINS - 1))
            photons = photons[photons["channel"] != UNSEEN]
            places = photons["channel"] * _BINS + (photons["time_ps"] / bin_ps).astype(int)
            counts = np.bincount(places, minlength=detector.channels * _BINS).reshape(-1, _BINS)
            emission = births if k < colours.scintillation_bands else 1
            transforms += np.fft.rfft(counts * (mean / _PHOTONS), 2 * _BINS) * emission
        information.append(_fisher_information(np.fft.irfft(transforms * jitter)[:, :_BINS], bin_ps))
    return np.array(information)


def _fisher_information(counts: Array, bin_ps: float) -> float:
    """Per ps squared, from the mean photons in each bin of time, which is the last axis."""
    return float(4 * np.sum(np.diff(np.sqrt(np.maximum(counts, 0))) ** 2) / bin_ps**2)
