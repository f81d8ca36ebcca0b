"""What lies at a point: which cell or pixel of a module, or which material of the phantom."""

import math
from typing import Any

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel, subroutine
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.matter import Matter
from photopeak.simulation.base.rays import chord
from photopeak.simulation.base.vectors import Vector, dot
from photopeak.simulation.base.volumes import holds, in_unit_cube


@inline
def in_pixel(lattice: Any, point: Vector) -> bool:
    """Whether a point within a lattice lies in its scintillator, and not in a joint."""
    u, v = dot(lattice.u, point) + lattice.u[3], dot(lattice.v, point) + lattice.v[3]
    across_u, across_v = abs(u - math.floor(u) - 0.5), abs(v - math.floor(v) - 0.5)
    return bool((across_u <= lattice.half_pixel[0]) & (across_v <= lattice.half_pixel[1]))


@subroutine
def find_cell(matter: Matter, point: Vector) -> int:
    """The scintillating cell that holds a point of a module, or NONE."""
    for c in range(len(matter.cells)):
        enter, leave, hole_from, hole_to = chord(matter.cells[c], matter.slabs[c], point, (1.0, 0.0, 0.0))
        if enter == 0 < leave and not hole_from == 0 < hole_to and matter.cells[c].scintillates:
            return c if c >= len(matter.lattice) or in_pixel(matter.lattice[c], point) else NONE
    return NONE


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
