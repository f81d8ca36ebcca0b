"""NEMA NU 4 sensitivity: the lines that pass a point source, against its decays."""

import numpy as np

from photopeak._core.arrays import Array

_WINDOW_MM = 10.0  # on each side of the source, in the sinogram
_ROUNDS = 30
_NEAR_SHARE = 0.1  # near a scanner's end, most lines are stray ones with Na-22's third photon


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
