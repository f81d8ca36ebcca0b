"""Straight lines through the modules' cells."""

import math
from typing import Any

from photopeak.jit import inline, subroutine
from photopeak.simulation.geometry import Geometry
from photopeak.simulation.interactions import Vector


@inline
def dot(a: Any, b: Any) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def along(point: Any, direction: Any, distance: float) -> Vector:
    return (
        point[0] + distance * direction[0],
        point[1] + distance * direction[1],
        point[2] + distance * direction[2],
    )


@inline
def may_hit(module: Any, point: Vector, direction: Vector) -> bool:
    """Whether the ray meets the sphere round the module."""
    offset = along(module.centre, point, -1.0)
    ahead = max(dot(offset, direction), 0.0)
    return bool(dot(offset, offset) - ahead * ahead <= module.radius**2)


@inline
def turn_to_module(module: Any, v: Vector) -> Vector:
    r = module.rotation
    return (
        r[0, 0] * v[0] + r[1, 0] * v[1] + r[2, 0] * v[2],
        r[0, 1] * v[0] + r[1, 1] * v[1] + r[2, 1] * v[2],
        r[0, 2] * v[0] + r[1, 2] * v[1] + r[2, 2] * v[2],
    )


@inline
def move_to_module(module: Any, point: Vector) -> Vector:
    return turn_to_module(module, along(point, module.shift, -1.0))


@subroutine
def chord(geometry: Geometry, c: int, point: Vector, direction: Vector) -> tuple[float, float, float, float]:
    """Where a ray runs inside cell c: from, to, and the part between them that lies in the bore.

    The ray is in the module's frame. It misses the cell if `to` is not beyond `from`.
    """
    enter, leave = 0.0, math.inf
    for s in range(geometry.cells[c].slabs):
        slab = geometry.slabs[c, s]
        normal = slab.nx, slab.ny, slab.nz
        height, climb = dot(point, normal), dot(direction, normal)
        if climb == 0:
            if not slab.low <= height < slab.high:
                return 0.0, 0.0, 0.0, 0.0
            continue
        low, high = (slab.low - height) / climb, (slab.high - height) / climb
        enter, leave = max(enter, min(low, high)), min(leave, max(low, high))

    radius = geometry.cells[c].bore_radius
    if radius == 0 or leave <= enter:
        return enter, leave, leave, leave
    a = direction[0] ** 2 + direction[1] ** 2
    b = point[0] * direction[0] + point[1] * direction[1]
    outside = point[0] ** 2 + point[1] ** 2 - radius**2
    if a == 0 or b * b <= a * outside:
        return enter, leave, enter if outside < 0 else leave, leave
    root = math.sqrt(b * b - a * outside)
    return enter, leave, min(max((-b - root) / a, enter), leave), min(max((-b + root) / a, enter), leave)
