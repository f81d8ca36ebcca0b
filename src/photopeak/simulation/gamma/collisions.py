"""Where a ray next meets an atom.

Each cell and part on the ray, and the phantom, draws its own free path, and the nearest wins. That is exact, and
nothing is stepped across a boundary, so no ray can stick on one. Where the material varies within a region,
paths are drawn for the densest and the surplus collisions are passed over (Woodcock tracking).
"""

import math

from photopeak._core.arrays import Array
from photopeak._core.jit import START, inline, subroutine
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.lookup import find_material, in_pixel
from photopeak.simulation.base.matter import Matter
from photopeak.simulation.base.parts import collide_in_part
from photopeak.simulation.base.random import draw_exponential, draw_uniform
from photopeak.simulation.base.rays import chord, clip, move_to_module, next_module, turn_to_module
from photopeak.simulation.base.vectors import Vector, along

PHANTOM = -2  # in place of a module's number


@subroutine
def _in_phantom(
    phantom: Array, density: Array, attenuation: Array, state: Array, point: Vector, direction: Vector, limit: float
) -> tuple[float, int]:
    distance, box, densest = 0.0, phantom[0], attenuation[len(attenuation) - 1]
    for k in range(3):
        distance, limit = clip(distance, limit, point[k] - box.centre[k], direction[k], -box.half[k], box.half[k])
    while distance < limit:
        distance += draw_exponential(state) / densest
        if distance < limit:
            material, relative = find_material(phantom, density, along(point, direction, distance))
            if material != NONE and draw_uniform(state) * densest < relative * attenuation[material]:
                return distance, material
    return math.inf, NONE


@inline
def next_collision(
    matter: Matter, attenuation: Array, state: Array, point: Vector, direction: Vector
) -> tuple[float, int, int, int]:
    """The distance, the module (or PHANTOM, or NONE), the material, and the cell (NONE unless it scintillates)."""
    nearest, found_module, found_material, found_cell = math.inf, NONE, NONE, NONE
    m = next_module(matter.modules, START, point, direction)
    while m < len(matter.modules):
        module = matter.modules[m]
        start, heading = move_to_module(module, point), turn_to_module(module, direction)
        stays_in_cell = False
        for c in range(len(matter.cells)):
            cell = matter.cells[c]
            distance, leave, hole_from, hole_to = chord(cell, matter.slabs[c], start, heading)
            starts_in_cell = distance == 0 and hole_from == hole_to
            material, lit = cell.material, c if cell.scintillates else NONE
            densest = attenuation[material]
            if c < len(matter.lattice):
                densest = max(densest, attenuation[matter.lattice[c].filler])
            while distance < min(leave, nearest):
                distance += draw_exponential(state) * (1 / densest)
                if distance > hole_from:
                    distance += hole_to - hole_from
                if distance >= min(leave, nearest):
                    break
                if c < len(matter.lattice):
                    lit = c if in_pixel(matter.lattice[c], along(start, heading, distance)) else NONE
                    material = matter.lattice[c].filler if lit == NONE else cell.material
                    if attenuation[material] < densest and draw_uniform(state) * densest > attenuation[material]:
                        continue
                nearest, found_module, found_material, found_cell = distance, m, material, lit
                stays_in_cell = starts_in_cell
        for p in range(0 if stays_in_cell else len(matter.parts)):  # no part reaches into a cell
            part = matter.parts[p]
            distance = collide_in_part(
                part, matter.patterns, attenuation[part.material], state, start, heading, nearest
            )
            if distance < nearest:
                nearest, found_module, found_material, found_cell = distance, m, part.material, NONE
        m = next_module(matter.modules, m + 1, point, direction)
    if len(matter.phantom):
        distance, material = _in_phantom(matter.phantom, matter.density, attenuation, state, point, direction, nearest)
        if material != NONE:
            return distance, PHANTOM, material, NONE
    return nearest, found_module, found_material, found_cell
