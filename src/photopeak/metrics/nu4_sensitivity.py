"""NEMA NU 4 sensitivity: the lines that pass a point source, against its decays."""

from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.lines import Lines

NA_22_BRANCHING = 0.906  # as the standard fixes it
_WINDOW_MM = 10.0  # on each side of the source, in the sinogram
_ROUNDS = 30
_NEAR_SHARE = 0.1  # near a scanner's end, most lines are stray ones with Na-22's third photon
_MOUSE_MM, _RAT_MM = 70.0, 150.0
_LOCATING_LINES = 100_000


def nearest_point(endpoints: Array) -> Array:
    """The point that the lines [n, 6] pass, by least squares in which far lines count less and less."""
    start, direction = endpoints[:, :3].astype(float), (endpoints[:, 3:] - endpoints[:, :3]).astype(float)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    foot, weights = start - direction * np.sum(start * direction, axis=1, keepdims=True), np.ones(len(endpoints))
    for _ in range(_ROUNDS):
        point = np.linalg.lstsq(np.eye(3) * weights.sum() - (direction.T * weights) @ direction, weights @ foot)[0]
        squares = np.sum(np.cross(point - foot, direction) ** 2, axis=1)
        weights = (squares + np.quantile(squares, _NEAR_SHARE) + 1e-6) ** -2
    return point


def pass_near(endpoints: Array, point: Array) -> Array:
    """Which lines the standard's window keeps: those within 1 cm of the source, seen along z."""
    (x, y), (dx, dy) = (point[:2] - endpoints[:, :2]).T, (endpoints[:, 3:5] - endpoints[:, :2]).T
    return np.abs(x * dy - y * dx) < _WINDOW_MM * np.hypot(dx, dy)


def source_point(lines: Lines, along_z: bool = False) -> Array:
    """Where a point source is; or a line source, which is a point when seen `along_z`."""
    endpoints = lines.read(slice(_LOCATING_LINES))["endpoints"] * np.tile([1, 1, 0 if along_z else 1], 2)
    endpoints = endpoints[np.isfinite(endpoints).all(axis=1) & (endpoints[:, :3] != endpoints[:, 3:]).any(axis=1)]
    if len(endpoints) < 10:
        raise InputError(f"{lines.origin}: too few lines have a length and no NaN. Check the endpoints' columns.")
    return nearest_point(endpoints)


def _net_counts(lines: Lines, point: Array) -> int:
    return sum(
        int(np.sum(pass_near(batch["endpoints"], point) * np.where(batch.get("delayed", 0), -1, 1)))
        for batch in lines.batches(["endpoints", "delayed"])
    )


def point_sensitivity(
    lines: Lines, decays: float, branching: float, background: tuple[Lines, float] | None = None
) -> dict[str, Any]:
    """Of one source position. `branching` is the positrons per decay.

    `background` is a scan without the source, and the source's scan's duration over its own.
    """
    point = source_point(lines)
    net = _net_counts(lines, point) - (round(background[1] * _net_counts(background[0], point)) if background else 0)
    return {
        "position_mm": point.tolist(),
        "counts": net,
        "cps_per_bq": net / decays,
        "branching_ratio": branching,
        "absolute_percent": 100 * net / decays / branching,
    }


def axial_profile(points: list[dict[str, Any]]) -> dict[str, Any]:
    """The peak of the `point_sensitivity` of several positions, and its means over the standard's lengths."""
    points = sorted(points, key=lambda point: point["position_mm"][2])
    result: dict[str, Any] = {"peak_percent": max(point["absolute_percent"] for point in points)}
    if len(points) > 1:
        for name, length in (("mouse", _MOUSE_MM), ("rat", _RAT_MM), ("total", np.inf)):
            central = [point["absolute_percent"] for point in points if abs(point["position_mm"][2]) <= length / 2]
            result[f"{name}_mean_percent"] = float(np.mean(central)) if central else np.nan
    return result | {"points": points}
