"""From a photon's birth to its arrival."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.simulation.optics.tracer import TIMED_PHOTON, trace_in_time
from photopeak.simulation.timing.births import UNSEEN
from photopeak.simulation.timing.colours import Colour


def trace_from_points(colour: Colour, flashes: Array, deadline_ps: float) -> Array:
    """The photons of all the flashes, one flash after the other, born at time 0."""
    photons, flashes = np.zeros(flashes["photons"].sum(), TIMED_PHOTON), flashes.copy()
    photons["deadline_ps"], photons["channel"] = deadline_ps, UNSEEN
    flashes["row"] = np.cumsum(flashes["photons"]) - flashes["photons"]
    trace_in_time(colour.optics, colour.ps_per_mm, flashes, photons)
    return photons
