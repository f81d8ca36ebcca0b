"""A detector's timing, with all that its [timing] table leaves out filled in."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.fields import in_band
from photopeak.detector.library import library
from photopeak.detector.model import Detector
from photopeak.detector.timing import Timing

LIGHT_MM_PER_PS = 0.299792458
_USUAL_NOISE_PE = 0.03


@dataclass(frozen=True)
class CrystalTiming:
    """The index follows Sellmeier's formula with one resonance, which the refractive and the group index fix."""

    rise_ps: float
    decays: tuple[tuple[float, float], ...]  # ns, and shares that add up to 1
    cutoff_nm: float | None  # None without Cerenkov light
    wavelength_nm: float  # of the scintillation, at which the next two hold
    index: float
    group_index: float

    def indices(self, wavelengths_nm: Array) -> tuple[Array, Array]:
        """The refractive index and the group index at other wavelengths."""
        susceptibility = self.index**2 - 1
        steepness = (self.group_index - self.index) * self.index / max(susceptibility, 1e-9)
        nearness = steepness / (1 + steepness) * (self.wavelength_nm / wavelengths_nm) ** 2
        squared = 1 + susceptibility / (1 + steepness) / (1 - nearness)
        return np.sqrt(squared), np.sqrt(squared) * (1 + (1 - 1 / squared) * nearness / (1 - nearness))


@dataclass(frozen=True)
class ChannelTiming:
    """A sensor and its discriminator. Pulse heights are in those of one photoelectron."""

    sptr_ps: float
    counts_photons: bool  # or else it triggers on the leading edge of their summed pulse
    threshold_pe: float
    pulse_rise_ps: float
    pulse_fall_ps: float
    noise_pe: float
    dark_per_ps: float
    lead_ps: float
    window_ps: float
    walk_ps: float
    bin_ps: float


@cache
def _library() -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("timing_library.toml").read_text("utf-8"))


def _stated(detector: Detector) -> Timing:
    return detector.description.timing or Timing()


def crystal_timing(detector: Detector) -> CrystalTiming:
    description, stated = detector.description, _stated(detector)
    name, material = description.crystal.material, description.scintillator
    known = _library()["materials"].get(name, {})
    needed = ["rise_ps", "group_index", *(["cutoff_nm"] if stated.cerenkov else [])]
    if not known and (missing := [f"timing.{key}" for key in needed if getattr(stated, key) is None]):
        raise InputError(
            f"{detector.origin}: the library has no timing data for the material {name}. Set {', '.join(missing)}."
        )
    has_usual_decay = bool(known) and material.decay_ns == library()["materials"][name]["decay_ns"]
    decays = stated.decays or (known["decays"] if has_usual_decay else [(material.decay_ns, 1.0)])
    bands = range(len(description.wavelengths_nm))
    index = float(np.dot(description.emission, [in_band(material.refractive_index or [], band) for band in bands]))
    wavelength_nm = float(np.dot(description.emission, description.wavelengths_nm))
    crystal = CrystalTiming(
        known["rise_ps"] if stated.rise_ps is None else stated.rise_ps,
        tuple((decay_ns, share / sum(share for _, share in decays)) for decay_ns, share in decays),
        (stated.cutoff_nm or known["cutoff_nm"]) if stated.cerenkov else None,
        material.emission_peak_nm or wavelength_nm if len(bands) == 1 else wavelength_nm,
        index,
        stated.group_index or index + known["dispersion"],
    )
    if crystal.group_index < index:
        raise InputError(f"{detector.origin}: timing.group_index is below the refractive index, {index:g}. Raise it.")
    with np.errstate(invalid="ignore"):
        if crystal.cutoff_nm and not 1 <= crystal.indices(np.array(crystal.cutoff_nm))[0] <= 5:
            raise InputError(
                f"{detector.origin}: with a group index of {crystal.group_index:g}, the crystal cannot be clear at "
                f"{crystal.cutoff_nm:g} nm. Raise timing.cutoff_nm, or lower timing.group_index."
            )
    return crystal


def channel_timing(detector: Detector) -> ChannelTiming:
    sensor, stated = detector.description.sensor, _stated(detector)
    sptr_ps = _library()["sptr_ps"].get(sensor.part or "") if stated.sptr_ps is None else stated.sptr_ps
    if sptr_ps is None:
        raise InputError(
            f"{detector.origin}: there are no timing data for {sensor.part or 'its sensor'}. Set timing.sptr_ps to "
            f"the single-photon time resolution (FWHM), or sensor.part to one of: {', '.join(_library()['sptr_ps'])}."
        )
    if detector.readout.matrix is not None:
        raise InputError(
            f"{detector.origin}: time stamps need a discriminator on each sensor, and [readout] sums the sensors. "
            'Set readout.signals = "sensors".'
        )
    rise_ns, counts_photons = stated.pulse_rise_ns or sensor.rise_ns, stated.trigger == "photon"
    if rise_ns >= stated.pulse_fall_ns and not counts_photons:
        raise InputError(f"{detector.origin}: timing.pulse_fall_ns must exceed the rise, {rise_ns:g} ns. Raise it.")
    usual_noise_pe = _USUAL_NOISE_PE if sensor.noise else 0.0
    return ChannelTiming(
        sptr_ps,
        counts_photons,
        stated.threshold_pe or (1.0 if counts_photons else 0.5),  # the first photon
        1000 * rise_ns,
        1000 * stated.pulse_fall_ns,
        usual_noise_pe if stated.noise_pe is None else stated.noise_pe,
        sensor.noise * sensor.dark_counts_per_ns / 1000,
        1000 * stated.lead_ns,
        1000 * stated.window_ns,
        stated.walk_ps,
        stated.bin_ps,
    )


def channel_skews_ps(detector: Detector) -> Array:
    """[module, channel]: the fixed delays of the manufactured copy that `sensor.unit` names."""
    random = np.random.default_rng([detector.description.sensor.unit, 1])
    return random.normal(0, _stated(detector).skew_ps, (detector.modules, detector.channels))
