"""How far from their decays an isotope's positrons annihilate in water."""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.cached_tables import cached_table, table_name
from photopeak._core.jit import kernel
from photopeak.detector.isotopes import POSITRONS
from photopeak.detector.model import load_detector
from photopeak.simulation.base.matter import Matter, compile_matter
from photopeak.simulation.base.random import EVENTS, start_stream
from photopeak.simulation.gamma.positrons import solid_walls, stop_positron
from photopeak.simulation.gamma.slowing import slowing_steps
from photopeak.simulation.sources.decays import QUANTILES, compile_emissions

_HISTORIES, _KEPT = 100_000, 2000


def positron_distances(isotope: str) -> Array:
    """Evenly spaced quantiles, in mm."""

    def make() -> Array:
        detector = load_detector("block")  # any will do, since a positron outside all matter is in open water
        spectrum = compile_emissions([POSITRONS[isotope]])["spectrum"][0]
        kev = np.interp((np.arange(_HISTORIES) + 0.5) / _HISTORIES, np.linspace(0, 1, QUANTILES), spectrum)
        steps, distances = slowing_steps([detector.description.materials["water"]]), np.empty(_HISTORIES)
        _stop(compile_matter(detector, []), steps, solid_walls(1), np.zeros(2, np.uint32), kev, distances)
        return np.quantile(distances, (np.arange(_KEPT) + 0.5) / _KEPT)

    return cached_table(table_name("positrons", __name__, isotope), make)


@kernel
def _stop(matter: Matter, steps: Array, walls: Array, state: Array, kev: Array, distances: Array) -> None:
    for k in range(len(kev)):
        start_stream(state, 0, EVENTS, k)
        x, y, z = stop_positron(matter, steps, walls, state, (0.0, 0.0, 0.0), kev[k])[0]
        distances[k] = math.sqrt(x * x + y * y + z * z)
