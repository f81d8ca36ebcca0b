"""The chance that a decay gives a line, against where it happens."""

import math
from collections.abc import Callable

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.image import Grid, Image
from photopeak.detector.placement import FieldOfView, turned
from photopeak.reconstruction.operators.projector import line_integrals
from photopeak.reconstruction.pet.field import interpolate, view_box, widened

# The sensitivity is smooth, so it is computed coarsely and interpolated.
RADIAL_NODES = 21
_ATTENUATION_NODES, _ATTENUATION_DIRECTIONS = (19, 19, 19), 96
_LEAST_SENSITIVITY = 0.05  # of the best; below it one stray line would make a hot spot
_MARGIN = 0.25  # of the subject's size
_FAR_MM = 2000.0


def hemisphere(count: int) -> tuple[Array, Array]:
    """Directions and their weights: a Fibonacci lattice, crowded towards z = 0, where a scanner's ends are served."""
    place = (np.arange(count) + 0.5) / count
    z, angle = place**2, np.arange(count) * math.pi * (3 - math.sqrt(5))
    across = np.sqrt(1 - z * z)
    return np.column_stack([across * np.cos(angle), across * np.sin(angle), z]), 2 * place / count


def node_grid(box: Array, shape: tuple[int, ...]) -> Grid:
    return Grid(shape, np.maximum(box[1] - box[0], 1e-3) / (np.array(shape) - 1), box[0])


def points_in_bore(view: FieldOfView, nodes: Grid) -> Array:
    """[node, 3]. Nodes in the corners would lie in the crystal, so they move in to the rim."""
    points = np.stack(np.meshgrid(*nodes.axes, indexing="ij"), axis=-1).reshape(-1, 3)
    points[:, :2] /= np.maximum(np.hypot(points[:, 0], points[:, 1]) / view.radius_mm, 1)[:, None]
    return points


def averaged_over_stops(still: Image, view: FieldOfView, gantry_deg: Array) -> Image:
    from scipy.interpolate import RegularGridInterpolator  # 0.2 s, which only a gantry needs

    at = RegularGridInterpolator(still.grid.axes, still.values, bounds_error=False, fill_value=None)
    points = points_in_bore(view, still.grid)
    total = sum(at(turned(points, -angle)) for angle in gantry_deg)
    return Image(np.reshape(total, still.grid.shape) / len(gantry_deg), still.grid)


def sensitivity_image(nodes: Image, view: FieldOfView, grid: Grid) -> Array:
    """From its values at nodes. It is zero outside the field of view."""
    image = interpolate(nodes.values, nodes.grid.axes, grid.axes)
    x, y, z = grid.axes
    image *= image > _LEAST_SENSITIVITY * nodes.values.max()
    image[np.hypot(x[:, None], y) >= view.radius_mm] = 0
    image[..., (z < view.z_low_mm - 1e-6) | (z > view.z_high_mm + 1e-6)] = 0
    return image


def attenuation_factor_image(
    mu: Image, efficiency: Callable[[Array], Array], view: FieldOfView, threads: int | None
) -> Image:
    """The share of a place's lines that attenuation spares, round the subject. `efficiency` weighs lines [n, 6]."""
    nodes = node_grid(
        np.clip(widened(mu.grid.box, _MARGIN * np.ptp(mu.grid.box, axis=0)), *view_box(view)), _ATTENUATION_NODES
    )
    directions, weights = hemisphere(_ATTENUATION_DIRECTIONS)
    points, reach = points_in_bore(view, nodes)[:, None], min(np.linalg.norm(np.ptp(view_box(view), axis=0)), _FAR_MM)
    endpoints = np.concatenate([points - reach * directions, points + reach * directions], axis=-1, dtype=np.float32)
    seen = weights * (efficiency(endpoints.reshape(-1, 6)).reshape(endpoints.shape[:2]) + 1e-6)
    spared = np.exp(-line_integrals(mu.values, mu.grid, endpoints.reshape(-1, 6), threads)).reshape(seen.shape)
    return Image(np.reshape((seen * spared).sum(axis=1) / seen.sum(axis=1), nodes.shape), nodes)
