"""Arithmetic on three coordinates, in whichever precision they come."""

from typing import Any, TypeAlias

from photopeak._core.jit import inline

Vector: TypeAlias = tuple[float, float, float]


@inline
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def along(point: Any, direction: Any, distance: Any) -> tuple[Any, Any, Any]:
    return point[0] + distance * direction[0], point[1] + distance * direction[1], point[2] + distance * direction[2]


@inline
def scaled(v: Any, factor: Any) -> tuple[Any, Any, Any]:
    return factor * v[0], factor * v[1], factor * v[2]
