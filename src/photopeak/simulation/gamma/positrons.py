"""A positron's way to its annihilation, as a condensed random walk.

It turns once in each step of slowing.py, at a random point of the step, by that step's mean angle.
"""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, subroutine
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.lookup import find_material
from photopeak.simulation.base.matter import Matter
from photopeak.simulation.base.random import deflect, draw_direction, draw_uniform
from photopeak.simulation.base.vectors import Vector, along
from photopeak.simulation.gamma.collisions import PHANTOM, next_collision
from photopeak.simulation.gamma.slowing import STEPS, kev_at, step_at

NON_COLLINEARITY_RAD = math.radians(0.5) / 2.355  # 0.5 degrees FWHM, in each of two directions
_VACUUM_STEPS_PER_MM = 10.0


def solid_walls(materials: int) -> Array:
    """Attenuations with which `next_collision` finds the first matter on a ray."""
    return np.append(np.full(materials, 1e4), _VACUUM_STEPS_PER_MM)


@inline
def _turn_cosine(state: Array, mean: float) -> float:
    """Henyey and Greenstein's distribution, which has this mean."""
    ratio = (1 - mean * mean) / (1 - mean + 2 * mean * draw_uniform(state))
    return min(max((1 + mean * mean - ratio * ratio) / (2 * mean), -1.0), 1.0)


@subroutine
def stop_positron(
    matter: Matter, steps: Array, walls: Array, state: Array, point: Vector, kev: float
) -> tuple[Vector, int, int, float]:
    """Where it annihilates; the module that it hit, or PHANTOM, or NONE if it flew off; the cell; the keV left.

    One born outside any phantom is taken to be in water, the last material of `steps`.
    """
    in_open_water = find_material(matter.phantom, matter.density, point)[0] == NONE
    direction, progress = draw_direction(state), step_at(kev)
    while progress < STEPS:
        material, density = len(steps) - 1, 1.0
        if not in_open_water:
            material, density = find_material(matter.phantom, matter.density, point)
        if material == NONE:
            distance, module, _, cell = next_collision(matter, walls, state, point, direction)
            point = along(point, direction, distance)
            if module != PHANTOM:
                return point, module, cell, kev_at(progress)
            continue
        step = int(math.floor(progress))  # noqa: RUF046, since on a GPU the floor is a float
        # Above the table the stopping power is level, so a step grows with the energy, and its deflection shrinks.
        row, growth = max(step, 0), kev_at(min(step, 0)) / kev_at(0)
        share = min(step + 1 - progress, max(density, 0.01))  # thin matter takes no longer strides
        length, hinge = share * growth * steps[material, row, 0] / density, draw_uniform(state)
        point = along(point, direction, hinge * length)
        direction = deflect(state, direction, _turn_cosine(state, math.exp(-share * steps[material, row, 1] / growth)))
        point = along(point, direction, (1 - hinge) * length)
        progress += share + 1e-12
    return point, PHANTOM, NONE, 0.0
