"""The energy that an electron carries out of its crystal.

Its light is placed where it starts. For its escape it flies straight, in a random direction, as far as
slowing.py's walk gets on average, and loses energy evenly on the way.
"""

import math
from typing import Any

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.lookup import find_cell
from photopeak.simulation.base.matter import Matter
from photopeak.simulation.base.random import draw_direction
from photopeak.simulation.base.rays import chord
from photopeak.simulation.base.vectors import Vector, along, dot
from photopeak.simulation.gamma.slowing import step_at

_LEAST_KEV = 150.0  # slower electrons get under 0.03 mm in a scintillator


@inline
def _to_pixel_wall(half_pixel: float, axis: Any, point: Vector, direction: Vector) -> tuple[float, float]:
    """The distance to the wall along one axis of the lattice, and the path through the filler behind it."""
    place, climb = (dot(axis, point) + axis[3]) % 1 - 0.5, dot(axis, direction)
    return (half_pixel - place * math.copysign(1.0, climb)) / abs(climb), (1 - 2 * half_pixel) / abs(climb)


@inline
def kept_share(matter: Matter, reaches: Array, state: Array, c: int, point: Vector, kev: float) -> float:
    """The share of its energy that an electron from cell `c` leaves in scintillator. `point` is in its module."""
    if kev < _LEAST_KEV:
        return 1.0
    step, direction = step_at(kev), draw_direction(state)
    by_step, k = reaches[matter.cells[c].material], max(int(step), 0)  # extrapolated above the table
    reach = by_step[k] + (step - k) * (by_step[k + 1] - by_step[k])
    _, leave, hole_from, hole_to = chord(matter.cells[c], matter.slabs[c], point, direction)
    lost = reach - (hole_from if hole_to > hole_from else leave)
    if lost > 0 and len(matter.cells) > 1 and find_cell(matter, along(point, direction, leave + 1e-4)) != NONE:
        return 1.0  # the next cell is the same crystal, which only light sees as two
    if c < len(matter.lattice):  # past the filler, it carries on in the next pixel
        lattice = matter.lattice[c]
        along_u, along_v = (
            _to_pixel_wall(lattice.half_pixel[0], lattice.u, point, direction),
            _to_pixel_wall(lattice.half_pixel[1], lattice.v, point, direction),
        )
        wall, filler = along_u if along_u[0] < along_v[0] else along_v
        lost = max(lost, min(reach - wall, filler * by_step[k] / reaches[lattice.filler, k]))
    return 1 - min(max(lost / reach, 0.0), 1.0)
