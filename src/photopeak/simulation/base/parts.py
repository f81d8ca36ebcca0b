"""Passive parts as the arrays that kernels read, and a ray's way through one. Holes are a rule, not cells."""

import math
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.detector.parts import HoleLattice, Mask, Part, Pinhole, RoundPart
from photopeak.detector.placement import rotation_matrix
from photopeak.simulation.base.random import draw_exponential
from photopeak.simulation.base.rays import clip, move_to_module, turn_to_module, within_circle
from photopeak.simulation.base.vectors import Vector, along

_NO_HOLES, _SINGLE, _SQUARE_GRID, _HEXAGONAL_GRID, _PATTERN = range(5)
_HOLE_SHAPES = {"round": 0, "square": 1, "hexagon": 2}
_SQUARE, _HEXAGON = _HOLE_SHAPES["square"], _HOLE_SHAPES["hexagon"]
_SINE_60 = math.sqrt(3) / 2

PART = np.dtype(
    [
        ("rotation", "f8", (3, 3)),  # from the part's frame to the module's
        ("shift", "f8", 3),
        ("outside", "f8", (2, 3)),
        ("cavity", "f8", (2, 3)),
        *((name, "i8") for name in ("material", "is_round", "is_shell", "layout", "hole_shape", "first_element")),
        ("is_turned", "i8"),
        ("elements", "i8", 2),  # of a pattern
        ("drilled", "f8", 2),  # from y, to y
        ("pitch", "f8"),
        ("half_hole", "f8"),  # halfway through
        ("flare", "f8"),  # how fast that grows towards either face
    ]
)


def compile_parts(parts: list[Part], materials: list[str]) -> tuple[Array, Array]:
    """The parts, and whether each element of their masks is open."""
    records, patterns = np.zeros(len(parts), PART), [np.zeros(1, np.uint8)]
    for record, part in zip(records, parts, strict=True):
        record["rotation"], record["shift"] = rotation_matrix(part.rotate_deg), part.shift_mm
        record["is_turned"] = any(part.rotate_deg)
        record["outside"], record["drilled"] = part.outside, part.drilled_mm
        record["material"], record["is_round"] = materials.index(part.material), isinstance(part, RoundPart)
        if part.cavity is not None:
            record["is_shell"], record["cavity"] = True, part.cavity
        if isinstance(holes := part.holes, Pinhole):
            record["layout"], record["half_hole"] = _SINGLE, holes.diameter_mm / 2
            record["flare"] = math.tan(math.radians(holes.opening_deg / 2))
        elif holes:
            record["pitch"], record["half_hole"] = holes.pitch_mm, (holes.size_mm or holes.pitch_mm) / 2
            record["hole_shape"] = _HOLE_SHAPES[holes.shape]
        if isinstance(holes, HoleLattice):
            record["layout"] = _SQUARE_GRID if holes.shape == "square" else _HEXAGONAL_GRID
        elif isinstance(holes, Mask):
            record["layout"], record["elements"] = _PATTERN, holes.is_open.shape
            record["first_element"] = sum(map(len, patterns))
            patterns.append(holes.is_open.astype(np.uint8).ravel())
    return records, np.concatenate(patterns)


@inline
def _stretch(corners: Any, is_round: int, point: Vector, direction: Vector) -> tuple[float, float]:
    enter, leave = clip(0.0, math.inf, point[1], direction[1], corners[0, 1], corners[1, 1])
    if leave <= enter:
        return enter, leave
    if is_round:
        return within_circle(enter, leave, point[0], point[2], direction[0], direction[2], corners[1, 0] ** 2)
    enter, leave = clip(enter, leave, point[0], direction[0], corners[0, 0], corners[1, 0])
    return clip(enter, leave, point[2], direction[2], corners[0, 2], corners[1, 2])


@inline
def _in_frame(part: Any, point: Vector, direction: Vector) -> tuple[Vector, Vector]:
    if part.is_turned:
        return move_to_module(part, point), turn_to_module(part, direction)
    return along(point, part.shift, -1.0), direction


@inline
def meets_part(part: Any, point: Vector, direction: Vector) -> bool:
    """Whether a ray of the module's frame meets the part's outside."""
    enter, leave = _stretch(part.outside, part.is_round, *_in_frame(part, point, direction))
    return leave > enter


@inline
def _clearance(part: Any, patterns: Array, point: Vector) -> float:
    """How far a point lies from the wall of its hole, across the axis. It is not positive in the material."""
    x, y, z = point
    if part.layout == _NO_HOLES or y > part.drilled[1]:
        return 0.0
    pitch = part.pitch
    if part.layout == _PATTERN:
        u, v = x / pitch + part.elements[0] / 2, z / pitch + part.elements[1] / 2
        if not (0 <= u < part.elements[0] and 0 <= v < part.elements[1]):
            return 0.0
        if not patterns[part.first_element + int(u) * part.elements[1] + int(v)]:
            return 0.0
        x, z = (u - int(u) - 0.5) * pitch, (v - int(v) - 0.5) * pitch
    elif part.layout != _SINGLE:
        period = pitch if part.layout == _SQUARE_GRID else 2 * _SINE_60 * pitch
        x, z = abs(x - pitch * math.floor(x / pitch + 0.5)), abs(z - period * math.floor(z / period + 0.5))
        # A hexagonal grid is two rectangular ones, the second on the middles of the first.
        if part.layout == _HEXAGONAL_GRID and x / 2 + _SINE_60 * z > pitch / 2:
            x, z = pitch / 2 - x, period / 2 - z
    if part.hole_shape == _SQUARE:
        off_axis = max(abs(x), abs(z))
    elif part.hole_shape == _HEXAGON:
        off_axis = max(x, x / 2 + _SINE_60 * z)
    else:
        off_axis = math.sqrt(x * x + z * z)
    return part.half_hole + part.flare * abs(y - (part.drilled[0] + part.drilled[1]) / 2) - off_axis


@inline
def collide_in_part(
    part: Any, patterns: Array, per_mm: float, state: Array, point: Vector, direction: Vector, limit: float
) -> float:
    """The distance to a ray's collision in the part, or infinity if none comes before `limit`.

    Paths are drawn as if there were no holes. A collision in a hole is passed over, and so is as much of the way on as
    must still lie in that hole.
    """
    start, heading = _in_frame(part, point, direction)
    distance, leave = _stretch(part.outside, part.is_round, start, heading)
    limit = min(limit, leave)
    if distance >= limit:
        return math.inf
    path = draw_exponential(state) / per_mm
    if distance + path >= limit:  # it would pass even if the part were solid
        return math.inf
    empty_from, empty_to = _stretch(part.cavity, part.is_round, start, heading) if part.is_shell else (0.0, 0.0)
    while True:
        if empty_to > max(empty_from, distance) and distance + path > empty_from:
            path += empty_to - max(empty_from, distance)
        distance += path
        if distance >= limit:
            return math.inf
        here = along(start, heading, distance)
        clearance = _clearance(part, patterns, here)
        if clearance <= 0:
            return distance
        closing = math.sqrt(heading[0] ** 2 + heading[2] ** 2) + part.flare * abs(heading[1]) + 1e-12
        distance += min(clearance / closing, (part.drilled[1] - here[1]) / max(heading[1], 1e-12))
        path = draw_exponential(state) / per_mm
