"""Grids over a field of view, and moving values between them."""

import math
from collections.abc import Sequence

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Grid, Image
from photopeak.detector.placement import FieldOfView

MOST_VOXELS = 100_000_000
# Voxel sizes that a person would choose.
_ROUND_MM = np.outer(10.0 ** np.arange(-2, 3), [1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.4, 8]).ravel().round(4)


def view_box(view: FieldOfView) -> Array:
    """A box is [2, 3]: its lowest and its highest corner."""
    return np.array(
        [[-view.radius_mm, -view.radius_mm, view.z_low_mm], [view.radius_mm, view.radius_mm, view.z_high_mm]]
    )


def field_box(field_mm: Sequence[float] | None) -> Array | None:
    """Of the limits as a user gives them: from and to, along x, y and z."""
    return None if field_mm is None else np.asarray(field_mm, float).reshape(3, 2).T


def overlap(first: Array, second: Array) -> Array | None:
    box = np.array([np.maximum(first[0], second[0]), np.minimum(first[1], second[1])])
    return box if np.all(box[0] < box[1]) else None


def usual_voxel_mm(view: FieldOfView) -> float:
    """About 120 across the field of view."""
    return max(2.0 ** round(math.log2(view.radius_mm / 60)), 0.25)


def round_voxel_mm(least_mm: float) -> float:
    return float(_ROUND_MM[min(int(np.searchsorted(_ROUND_MM, least_mm)), len(_ROUND_MM) - 1)])


def lattice_grid(view: FieldOfView, voxel_mm: float, box: Array | None = None) -> Grid:
    """The voxels whose centres lie in a box, by default the field of view, of a lattice through that one's middle.

    Grids of one voxel size therefore fit into each other.
    """
    middle = view_box(view).mean(axis=0)
    low, high = ((view_box(view) if box is None else box) - middle) / voxel_mm
    first = np.ceil(low - 1e-6)
    shape = np.maximum(np.floor(high + 1e-6) - first + 1, 1)
    return Grid(tuple(int(n) for n in shape), np.full(3, float(voxel_mm)), middle + first * voxel_mm)


def check_size(grid: Grid, frames: int = 1) -> Grid:
    if math.prod(grid.shape) * frames > MOST_VOXELS or max(grid.shape) < 3:
        raise InputError(
            f"voxel_mm = {grid.voxel_mm[0]:g} gives {' x '.join(map(str, grid.shape))} voxels"
            f"{f' in each of {frames} frames' * (frames > 1)}. Choose a size, or a --field-mm, that gives at least 3 "
            f"across and at most {MOST_VOXELS:,} in all."
        )
    return grid


def union(boxes: Sequence[Array]) -> Array:
    return np.array([np.min(boxes, axis=(0, 1)), np.max(boxes, axis=(0, 1))])


def widened(box: Array, margin_mm: Array | float) -> Array:
    return box + margin_mm * np.array([[-1], [1]])


def interpolation(nodes: Array, places: Array) -> Array:
    """[place, node]: linear, and level beyond the ends."""
    return np.array([np.interp(places, nodes, unit) for unit in np.eye(len(nodes))], np.float32).T


def transform_axes(values: Array, matrices: Sequence[Array]) -> Array:
    """Each axis in turn, by a matrix [new, old]."""
    for matrix in matrices:
        values = np.tensordot(values, matrix, axes=(0, 1))
    return values


def interpolate(values: Array, nodes: Sequence[Array], places: Sequence[Array]) -> Array:
    return transform_axes(values.astype(np.float32), list(map(interpolation, nodes, places)))


def resample(image: Image, grid: Grid) -> Array:
    return interpolate(image.values, image.grid.axes, grid.axes)


def smoothed(values: Array, weights: Array, sigma_voxels: float) -> Array:
    """A Gaussian's weighted mean, so that nothing leaks in or out where the weights are 0."""
    from scipy import ndimage  # slow to import, and a sinogram does not need it

    total, weight = (ndimage.gaussian_filter(x, sigma_voxels, mode="constant") for x in (values * weights, weights))
    return np.divide(total, weight, out=np.zeros_like(total), where=weights > 0)


def share_inside(grid: Grid, box: Array) -> Array:
    """How much of each voxel lies in the box."""
    shares = [
        np.clip((np.minimum(centres + size / 2, high) - np.maximum(centres - size / 2, low)) / size, 0, 1)
        for centres, size, low, high in zip(grid.axes, grid.voxel_mm, *box, strict=True)
    ]
    return np.einsum("i,j,k->ijk", *shares).astype(np.float32)


def paste(part: Image, onto: Image) -> None:
    """Copy the voxels that two images on one lattice share."""
    shift = np.rint((part.grid.origin_mm - onto.grid.origin_mm) / onto.grid.voxel_mm).astype(int)
    low = np.maximum(shift, 0)
    high = np.maximum(np.minimum(shift + part.grid.shape, onto.grid.shape), low)
    onto.values[tuple(map(slice, low, high))] = part.values[tuple(map(slice, low - shift, high - shift))]
