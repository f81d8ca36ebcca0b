"""From deposited energy to light, with every photon traced."""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.simulation.base.random import draw_binomial, draw_bits, draw_normal, draw_poisson, start_stream
from photopeak.simulation.optics.bands import Bands, Tracer
from photopeak.simulation.optics.tracer import FLASH, new_tally


def traced_light(
    trace: Tracer, bands: Bands, deposits: Array, rows: Array, events: int, seed: int, purpose: int
) -> tuple[Array, Array]:
    """The events' tally, and how many photons the PDE took from each.

    The PDE acts at birth, so that no time goes into photons that would not count.
    """
    crystal = bands.detector.description.scintillator
    flashes, missed = np.zeros((len(bands.optics), len(deposits)), FLASH), np.zeros(len(deposits), np.int64)
    flashes["at"], flashes["cell"], flashes["row"] = deposits["at"], deposits["cell"], rows
    per_kev, state = crystal.photons_per_mev / 1000, np.zeros(2, np.uint32)
    _count_photons(deposits, per_kev, crystal.resolution_scale, bands.survival, seed, purpose, state, flashes, missed)
    tally = new_tally(events, bands.detector.channels)
    for optics, in_band in zip(bands.optics, flashes, strict=True):
        trace(optics, in_band, tally)
    return tally, np.bincount(rows, missed, events)


@kernel
def _count_photons(
    deposits: Array,
    per_kev: float,
    resolution_scale: float,
    survival: Array,
    seed: int,
    purpose: int,
    state: Array,
    flashes: Array,
    missed: Array,
) -> None:
    for d in range(len(deposits)):
        if d == 0 or deposits[d].primary != deposits[d - 1].primary:
            start_stream(state, seed, purpose, deposits[d].primary)
        mean, unspent = deposits[d].kev * per_kev, 1.0
        if mean > 10:  # Geant4's rule
            missed[d] = max(int(mean + resolution_scale * math.sqrt(mean) * draw_normal(state) + 0.5), 0)
        else:
            missed[d] = draw_poisson(state, mean)
        for band in range(len(survival)):
            flash = flashes[band, d]
            flash.photons = draw_binomial(state, missed[d], min(survival[band] / max(unspent, 1e-12), 1.0))
            flash.key[0], flash.key[1] = draw_bits(state), draw_bits(state)
            missed[d] -= flash.photons
            unspent -= survival[band]
