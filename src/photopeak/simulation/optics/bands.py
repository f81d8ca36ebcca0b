"""A detector's optics over all its wavelength bands."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.model import Detector
from photopeak.detector.spectra import pde_by_band
from photopeak.simulation.optics.faces import DETECTED, FATES, FIRST_CHANNEL, Optics, compile_optics
from photopeak.simulation.optics.tracer import FLASH, new_tally, trace

Tracer: TypeAlias = Callable[[Optics, Array, Array], int]

_PROBE_POINTS = 256


class Bands:
    def __init__(self, detector: Detector) -> None:
        if detector.description.layout_only:
            raise InputError(
                f"{detector.origin}: sensor.pde is missing, so the description is a layout and has no optics to "
                "simulate. Add sensor.pde or sensor.part, crystal.material and [faces]."
            )
        self.detector = detector
        self.emission = np.array(detector.description.emission)
        self.optics = [compile_optics(detector, band) for band in range(len(self.emission))]
        # The chance that a photon is born in each band and survives the PDE.
        self.survival = self.emission * pde_by_band(detector.description)

    def flash(
        self, points: Array, cells: Array, photons: int, weights: Array, *entropy: int, trace: Tracer = trace
    ) -> tuple[Array, int]:
        """A tally's row for each point, and the steps taken. `weights` share the photons among the bands."""
        random, steps = np.random.default_rng(entropy), 0
        tally, flashes = new_tally(len(points), self.detector.channels), np.zeros(len(points), FLASH)
        flashes["at"], flashes["cell"], flashes["row"] = points, cells, np.arange(len(points))
        shared = random.multinomial(photons, weights / weights.sum(), len(points))
        for optics, flashes["photons"] in zip(self.optics, shared.T, strict=True):
            flashes["key"] = random.integers(2**32, size=(len(points), 2))
            steps += trace(optics, flashes, tally)
        return tally, steps

    def probe(self) -> tuple[float, float]:
        """The share of light that reaches a sensor, and a photon's mean steps. Refuses a blind detector."""
        points, cells, _ = self.detector.solid.sample_crystal(4 * _PROBE_POINTS)
        for photons in (8, 128):
            tally, steps = self.flash(points, cells, photons, self.emission, 0)
            fates = split_tally(tally)[1].sum(axis=0)
            if fates[DETECTED]:
                return fates[DETECTED] / fates.sum(), steps / fates.sum()
        mends = {
            "bulk": "are absorbed in the crystal. Raise its absorption_length_mm",
            "gap": "fall between the sensors. Raise sensor.active_mm",
        }
        mend = mends.get(FATES[fates.argmax()], "end elsewhere. Check [faces] and sensor.coupling")
        raise InputError(
            f"{self.detector.origin}: the detector sees no light: none of {fates.sum():,} photons is detected, "
            f"and most {mend}."
        )


def split_tally(tally: Array, count_type: type = np.uint32) -> tuple[Array, Array]:
    """Counts [row, channel] and fates [row, fate]."""
    counts: Array = tally[:, FIRST_CHANNEL:].astype(count_type)
    fates = tally[:, :FIRST_CHANNEL].astype(np.uint32)
    fates[:, DETECTED] = counts.sum(axis=1, dtype=np.uint32)
    return counts, fates
