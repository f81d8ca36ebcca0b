"""Arithmetic on three coordinates, in whichever precision they come, or in lanes."""

from typing import Any, TypeAlias

from photopeak._core.jit import inline
from photopeak.simulation.base.lanes import multiply_add

Vector: TypeAlias = tuple[float, float, float]


@inline
def dot(a: Any, b: Any) -> Any:
    return multiply_add(a[2], b[2], multiply_add(a[1], b[1], a[0] * b[0]))


@inline
def along(point: Any, direction: Any, distance: Any) -> tuple[Any, Any, Any]:
    return (
        multiply_add(distance, direction[0], point[0]),
        multiply_add(distance, direction[1], point[1]),
        multiply_add(distance, direction[2], point[2]),
    )


@inline
def scaled(v: Any, factor: Any) -> tuple[Any, Any, Any]:
    return factor * v[0], factor * v[1], factor * v[2]
