"""Straight lines through the modules' cells."""

import math
from typing import Any

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.simulation.base.vectors import Vector, along, dot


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


@inline
def clip(enter: float, leave: float, height: float, climb: float, low: float, high: float) -> tuple[float, float]:
    """Shorten a ray's stretch to where it runs between two parallel planes."""
    if climb == 0:
        return enter, leave if low <= height < high else -1.0
    inverse = 1 / climb
    first, second = (low - height) * inverse, (high - height) * inverse
    return max(enter, min(first, second)), min(leave, max(first, second))


@inline
def next_module(modules: Array, m: int, point: Vector, direction: Vector) -> int:
    """The first from number `m` on that the ray may hit, or their count."""
    while m < len(modules):
        module, enter, leave = modules[m], 0.0, math.inf
        if module.run:
            for k in range(3):
                enter, leave = clip(enter, leave, point[k], direction[k], module.run_box[0, k], module.run_box[1, k])
        if leave < enter:
            m += module.run
        elif may_hit(module, point, direction):
            break
        else:
            m += 1
    return m


@inline
def within_circle(
    enter: float, leave: float, u: float, v: float, du: float, dv: float, radius_squared: float
) -> tuple[float, float]:
    """Shorten a ray's stretch to where it runs inside a circle round the origin of u and v."""
    a, b, outside = du**2 + dv**2, u * du + v * dv, u**2 + v**2 - radius_squared
    if a > 0 and b * b > a * outside:
        root = math.sqrt(b * b - a * outside)
        return min(max((-b - root) / a, enter), leave), min(max((-b + root) / a, enter), leave)
    return enter if outside < 0 else leave, leave


@inline
def chord(cell: Any, slabs: Array, point: Vector, direction: Vector) -> tuple[float, float, float, float]:
    """Where a ray runs inside a cell: from, to, and the part between them that lies in the bore.

    The ray is in the module's frame. It misses the cell if `to` is not beyond `from`.
    """
    enter, leave = 0.0, math.inf
    for s in range(cell.slabs):
        slab = slabs[s]
        normal = slab.nx, slab.ny, slab.nz
        enter, leave = clip(enter, leave, dot(point, normal), dot(direction, normal), slab.low, slab.high)
    if cell.wall_radius == 0 or leave <= enter:
        return enter, leave, leave, leave

    place, drift = (point[1], direction[1]) if cell.wall_y else (point[2], direction[2])
    within_from, within_to = within_circle(enter, leave, point[0], place, direction[0], drift, cell.wall_radius**2)
    if cell.wall_radius > 0:
        return enter, leave, within_from, within_to
    return within_from, within_to, within_to, within_to


@inline
def move_to_scanner(module: Any, v: Vector) -> Vector:
    r, shift = module.rotation, module.shift
    return dot(r[0], v) + shift[0], dot(r[1], v) + shift[1], dot(r[2], v) + shift[2]
