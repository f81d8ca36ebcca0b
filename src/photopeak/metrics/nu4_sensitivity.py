"""NEMA NU 4 sensitivity: the lines that pass a point source, against its decays."""

import numpy as np

from photopeak._core.arrays import Array

_WINDOW_MM = 10.0  # on each side of the source, in the sinogram
_ROUNDS = 30
_NEAR_SHARE = 0.1  # near a scanner's end, most lines are stray ones with Na-22's third photon


def nearest_point(ends: Array) -> Array:
    """The point that the lines [n, 6] pass, by least squares in which far lines count less and less."""
    start, way = ends[:, :3].astype(float), (ends[:, 3:] - ends[:, :3]).astype(float)
    way /= np.linalg.norm(way, axis=1, keepdims=True)
    foot, weights = start - way * np.sum(start * way, axis=1, keepdims=True), np.ones(len(ends))
    for _ in range(_ROUNDS):
        point = np.linalg.lstsq(np.eye(3) * weights.sum() - (way.T * weights) @ way, weights @ foot)[0]
        squares = np.sum(np.cross(point - foot, way) ** 2, axis=1)
        weights = (squares + np.quantile(squares, _NEAR_SHARE) + 1e-6) ** -2
    return point


def pass_near(ends: Array, point: Array) -> Array:
    """Which lines the standard's window keeps: those within 1 cm of the source, seen along z."""
    (x, y), (dx, dy) = (point[:2] - ends[:, :2]).T, (ends[:, 3:5] - ends[:, :2]).T
    return np.abs(x * dy - y * dx) < _WINDOW_MM * np.hypot(dx, dy)
