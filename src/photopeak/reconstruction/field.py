"""The grid that covers a field of view, and the sensitivity image on it."""

import math
from collections.abc import Callable

import numpy as np

from photopeak.arrays import Array
from photopeak.data.image import Grid
from photopeak.detector.placement import FieldOfView
from photopeak.errors import InputError

MOST_VOXELS = 100_000_000
_RADIAL_NODES, _AXIAL_NODES = 19, 21  # sensitivity is smooth, so it is computed coarsely and interpolated
_LEAST_SENSITIVITY = 0.05  # of the best; below it one stray line would make a hot spot


def covering_grid(view: FieldOfView, voxel_mm: float | None) -> Grid:
    """With a voxel centred on the axis in the middle plane; by default about 120 voxels across."""
    voxel = voxel_mm or max(2.0 ** round(math.log2(view.radius_mm / 60)), 0.25)
    half = np.floor(np.array([view.radius_mm, view.radius_mm, (view.z_high_mm - view.z_low_mm) / 2]) / voxel)
    if np.prod(2 * half + 1) > MOST_VOXELS or half.min() < 1:
        raise InputError(
            f"voxel_mm = {voxel:g} gives {' x '.join(f'{2 * n + 1:.0f}' for n in half)} voxels. "
            f"Choose a size that gives at least 3 on each axis and at most {MOST_VOXELS:,} in all."
        )
    middle = np.array([0, 0, (view.z_low_mm + view.z_high_mm) / 2])
    return Grid(tuple(int(2 * n + 1) for n in half), np.full(3, float(voxel)), middle - half * voxel)


def sensitivity_image(view: FieldOfView, grid: Grid, at: Callable[[Array], Array]) -> Array:
    """`at` gives the sensitivity at points [n, 3]. The image is zero outside the field of view."""
    across = np.linspace(-view.radius_mm, view.radius_mm, _RADIAL_NODES)
    nodes = across, across, np.linspace(view.z_low_mm, view.z_high_mm, _AXIAL_NODES)
    points = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, 3)
    # Nodes in the corners would lie in the crystal, so they take the value at the rim.
    points[:, :2] /= np.maximum(np.hypot(points[:, 0], points[:, 1]) / view.radius_mm, 1)[:, None]
    image = at(points).reshape([len(n) for n in nodes]).astype(np.float32)
    for axis in range(3):
        weights = [np.interp(grid.centres(axis), nodes[axis], unit) for unit in np.eye(len(nodes[axis]))]
        image = np.tensordot(image, np.array(weights, np.float32), axes=(0, 0))
    inside = np.hypot(grid.centres(0)[:, None], grid.centres(1)) < view.radius_mm
    return image * (inside[..., None] & (image > _LEAST_SENSITIVITY * image.max()))
