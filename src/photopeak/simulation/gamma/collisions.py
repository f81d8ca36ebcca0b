"""Where a ray next meets an atom.

Each cell on the ray, and the phantom, draws its own free path, and the nearest wins. That is exact, and
nothing is stepped across a boundary, so no ray can stick on one. Where the material varies within a region,
paths are drawn for the densest and the surplus collisions are passed over (Woodcock tracking).
"""

import math
from typing import Any

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel, subroutine
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.matter import Matter
from photopeak.simulation.base.random import draw_exponential, draw_uniform
from photopeak.simulation.base.rays import chord, clip, may_hit, move_to_module, turn_to_module
from photopeak.simulation.base.vectors import along, dot
from photopeak.simulation.base.volumes import holds, in_unit_cube
from photopeak.simulation.gamma.interactions import Vector

PHANTOM = -2  # in place of a module's number


@inline
def find_pixel(lattice: Any, point: Vector) -> int:
    """The pixel that holds a point of a module, or NONE in the filler."""
    u, v = dot(lattice.u, point) + lattice.u[3], dot(lattice.v, point) + lattice.v[3]
    if max(abs(u - math.floor(u) - 0.5), abs(v - math.floor(v) - 0.5)) > lattice.half_pixel:
        return NONE
    return min(int(u), lattice.pixels[0] - 1) * lattice.pixels[1] + min(int(v), lattice.pixels[1] - 1)


@subroutine
def find_material(phantom: Array, density: Array, point: Vector) -> tuple[int, float]:
    """The phantom's material at a point, or NONE, and its relative density."""
    for k in range(len(phantom) - 1, 0, -1):
        if holds(phantom[k], point):
            if k > 1:
                return phantom[k].material, 1.0
            (a, b, c), (nx, ny, nz) = in_unit_cube(phantom[k], point), density.shape
            voxel = int((a + 1) / 2 * (nx - 1e-9)), int((b + 1) / 2 * (ny - 1e-9)), int((c + 1) / 2 * (nz - 1e-9))
            return phantom[k].material if density[voxel] > 0 else NONE, density[voxel]
    return NONE, 0.0


@kernel
def densities_at(phantom: Array, density: Array, points: Array, found: Array) -> None:
    for k in range(len(points)):
        found[k] = find_material(phantom, density, (points[k, 0], points[k, 1], points[k, 2]))[1]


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
    for m in range(len(matter.modules)):
        module = matter.modules[m]
        if not may_hit(module, point, direction):
            continue
        start, heading = move_to_module(module, point), turn_to_module(module, direction)
        for c in range(len(matter.cells)):
            cell = matter.cells[c]
            distance, leave, hole_from, hole_to = chord(cell, matter.slabs[c], start, heading)
            material, lit = cell.material, c if cell.scintillates else NONE
            densest = attenuation[material]
            if len(matter.lattice):
                densest = max(densest, attenuation[matter.lattice[0].filler])
            while distance < min(leave, nearest):
                distance += draw_exponential(state) * (1 / densest)
                if distance > hole_from:
                    distance += hole_to - hole_from
                if distance >= min(leave, nearest):
                    break
                if len(matter.lattice):
                    lit = find_pixel(matter.lattice[0], along(start, heading, distance))
                    material = matter.lattice[0].filler if lit == NONE else cell.material
                    if attenuation[material] < densest and draw_uniform(state) * densest > attenuation[material]:
                        continue
                nearest, found_module, found_material, found_cell = distance, m, material, lit
    if len(matter.phantom):
        distance, material = _in_phantom(matter.phantom, matter.density, attenuation, state, point, direction, nearest)
        if material != NONE:
            return distance, PHANTOM, material, NONE
    return nearest, found_module, found_material, found_cell


@subroutine
def find_cell(matter: Matter, point: Vector) -> int:
    """The scintillating cell that holds a point of a module, or NONE."""
    for c in range(len(matter.cells)):
        enter, leave, hole_from, hole_to = chord(matter.cells[c], matter.slabs[c], point, (1.0, 0.0, 0.0))
        if enter == 0 < leave and not hole_from == 0 < hole_to and matter.cells[c].scintillates:
            return find_pixel(matter.lattice[0], point) if len(matter.lattice) else c
    return NONE
