"""From deposited energy to flashes of light."""

import math

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.schema import Material
from photopeak.jit import kernel
from photopeak.simulation.optics import FLASH
from photopeak.simulation.random import (
    LIGHT,
    draw_binomial,
    draw_bits,
    draw_normal,
    draw_poisson,
    start_stream,
)


def scintillate(
    deposits: Array, rows: Array, crystal: Material, pde: float, seed: int, purpose: int
) -> tuple[Array, Array]:
    """One flash for each deposit, and how many photons the PDE took from it.

    The PDE acts at birth, so that no time goes into photons that would not count.
    """
    flashes, missed = np.zeros(len(deposits), FLASH), np.zeros(len(deposits), np.int64)
    flashes["at"], flashes["cell"], flashes["row"] = deposits["at"], deposits["cell"], rows
    per_kev, scale = crystal.photons_per_mev / 1000, crystal.resolution_scale
    _count_photons(deposits, per_kev, scale, pde, seed, purpose + LIGHT, np.zeros(2, np.uint32), flashes, missed)
    return flashes, missed


@kernel
def _count_photons(
    deposits: Array,
    per_kev: float,
    resolution_scale: float,
    pde: float,
    seed: int,
    purpose: int,
    state: Array,
    flashes: Array,
    missed: Array,
) -> None:
    for d in range(len(deposits)):
        if d == 0 or deposits[d].primary != deposits[d - 1].primary:
            start_stream(state, seed, purpose, deposits[d].primary)
        mean = deposits[d].kev * per_kev
        if mean > 10:  # Geant4's rule
            born = max(int(mean + resolution_scale * math.sqrt(mean) * draw_normal(state) + 0.5), 0)
        else:
            born = draw_poisson(state, mean)
        flash = flashes[d]
        flash.photons = draw_binomial(state, born, pde)
        flash.key[0], flash.key[1] = draw_bits(state), draw_bits(state)
        missed[d] = born - flash.photons
