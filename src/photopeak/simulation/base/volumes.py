"""Boxes, spheres and cylinders in the scanner's frame, for activity and for phantoms."""

from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.detector.sources import Volume
from photopeak.simulation.base.vectors import Vector

# A shape is the unit cube, cylinder or ball, stretched. CRYSTAL stands for the modules' scintillator.
BOX, CYLINDER, SPHERE, CRYSTAL = range(4)
SHAPES = {"box": BOX, "cylinder": CYLINDER, "sphere": SPHERE}
FILLED_SHARE = {BOX: 1.0, CYLINDER: np.pi / 4, SPHERE: np.pi / 6}

VOLUME = np.dtype([("shape", "i4"), ("material", "i4"), ("centre", "f8", 3), ("half", "f8", 3)])


def half_size(volume: Volume) -> Array:
    radius = volume.radius_mm or 0.0
    return np.array(volume.size_mm or (2 * radius, 2 * radius, volume.length_mm or 2 * radius)) / 2


def compile_volumes(volumes: list[Volume], materials: list[str]) -> Array:
    return np.array(
        [(SHAPES[v.shape], materials.index(v.material or materials[0]), v.centre_mm, half_size(v)) for v in volumes],
        VOLUME,
    )


@inline
def in_unit_shape(shape: int, a: float, b: float, c: float) -> bool:
    if shape == SPHERE:
        return a * a + b * b + c * c <= 1
    return abs(c) <= 1 and (a * a + b * b <= 1 if shape == CYLINDER else max(abs(a), abs(b)) <= 1)


@inline
def in_unit_cube(volume: Any, point: Vector) -> Vector:
    centre, half = volume.centre, volume.half
    return (point[0] - centre[0]) / half[0], (point[1] - centre[1]) / half[1], (point[2] - centre[2]) / half[2]


@inline
def holds(volume: Any, point: Vector) -> bool:
    return in_unit_shape(volume.shape, *in_unit_cube(volume, point))
