"""When each deposit was made: the gamma ray's flight, from the decay and on from one interaction to the next.

The way to the first deposit is taken as straight, which is too short for a ray that scattered in the phantom.
"""

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.data.events import ABSORBED
from photopeak.detector.timing_constants import LIGHT_MM_PER_PS
from photopeak.simulation.base.random import start_stream
from photopeak.simulation.base.rays import move_to_scanner
from photopeak.simulation.base.vectors import along, dot
from photopeak.simulation.gamma.transport import Transport
from photopeak.simulation.sources.emitters import draw_decay


def flight_ps(transport: Transport, seed: int, purpose: int, deposits: Array) -> Array:
    """For each deposit, the time since its decay."""
    path_mm = np.zeros(len(deposits))
    _measure_paths(transport, seed, purpose, np.zeros(2, np.uint32), deposits, path_mm)
    return path_mm / LIGHT_MM_PER_PS


@kernel
def _measure_paths(
    transport: Transport, seed: int, purpose: int, state: Array, deposits: Array, path_mm: Array
) -> None:
    birth, modules = (0.0, 0.0, 0.0), transport.matter.modules
    for d in range(len(deposits)):
        deposit = deposits[d]
        if d == 0 or deposit.primary != deposits[d - 1].primary:
            start_stream(state, seed, purpose, deposit.primary)
            birth = draw_decay(state, transport.source, transport.matter)[1]
        here = move_to_scanner(modules[deposit.module], deposit.at)
        step = along(here, birth, -1.0)
        path_mm[d] = dot(step, step) ** 0.5
        # The same gamma ray comes from its last scatter. An X-ray comes from the nearest of the ray's interactions.
        before, nearest_mm = d - 1, np.inf
        while before >= 0 and deposits[before].primary == deposit.primary:
            other = deposits[before]
            if other.kind and other.is_partner == deposit.is_partner:
                step = along(here, move_to_scanner(modules[other.module], other.at), -1.0)
                distance_mm = dot(step, step) ** 0.5
                if distance_mm < nearest_mm and not (deposit.kind and other.kind == ABSORBED):
                    path_mm[d], nearest_mm = path_mm[before] + distance_mm, distance_mm
                if deposit.kind:
                    break
            before -= 1
