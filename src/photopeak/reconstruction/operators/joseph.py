"""Joseph's projection of one line: it steps from plane to plane of voxels, and interpolates between four in each.

Several grids can share one flat array. In it each voxel's value is followed by its back projection, so that the
way back finds in the cache what the way forward has just read.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.jit import inline

BORDER = 2  # empty voxels on every side of a grid, so that interpolation needs no bounds test

# A grid with its border. `start` and `stride` count floats of the flat array.
LAYOUT = np.dtype([("origin", "f4", 3), ("per_mm", "f4", 3), ("shape", "i4", 3), ("stride", "i4", 3), ("start", "i4")])


class Steps(NamedTuple):
    """Where a line crosses each plane: the lowest of four voxels, and how far it lies towards the others."""

    voxel: Array
    u: Array
    v: Array


class Span(NamedTuple):
    """A line's way through one grid: it meets so many `planes` from `start` on, at these places on axes a and b."""

    start: i32
    planes: u64
    at_a: f32
    slope_a: f32
    at_b: f32
    slope_b: f32
    offset: i32
    stride: i32
    stride_a: i32
    stride_b: i32
    step_mm: f32


@inline
def _clip(low: f32, high: f32, at: f32, slope: f32, size: i32) -> tuple[f32, f32]:
    """Shorten a range of planes to where the line lies less than a voxel from the grid."""
    near, far = f32(BORDER - 1) - at, f32(size - BORDER) - at
    if slope == 0:
        return low, high if near < 0 < far else f32(-1)
    first, last = near / slope, far / slope
    return max(low, min(first, last)), min(high, max(first, last))


@inline
def span(line: Array, grid: Any) -> Span:
    x, y, z = line[3] - line[0], line[4] - line[1], line[5] - line[2]
    delta = x * grid.per_mm[0], y * grid.per_mm[1], z * grid.per_mm[2]
    main = 0 if abs(delta[0]) >= abs(delta[1]) else 1
    main = main if abs(delta[main]) >= abs(delta[2]) else 2
    a, b = (1 if main == 0 else 0), (1 if main == 2 else 2)
    per_plane = f32(1) / delta[main]
    slope_a, slope_b = delta[a] * per_plane, delta[b] * per_plane
    begin = (line[main] - grid.origin[main]) * grid.per_mm[main]
    at_a = (line[a] - grid.origin[a]) * grid.per_mm[a] - slope_a * begin
    at_b = (line[b] - grid.origin[b]) * grid.per_mm[b] - slope_b * begin

    low = max(min(begin, begin + delta[main]), f32(BORDER))
    high = min(max(begin, begin + delta[main]), f32(grid.shape[main] - 1 - BORDER))
    low, high = _clip(low, high, at_a, slope_a, grid.shape[a])
    low, high = _clip(low, high, at_b, slope_b, grid.shape[b])
    start, planes = i32(0), u64(0)
    if low <= high and abs(at_a) + abs(at_b) < f32(1e6):  # NaN, if the line has no length, fails too
        start, planes = i32(math.ceil(low)), u64(math.floor(high) - math.ceil(low) + 1)
    step_mm = f32(math.sqrt(x * x + y * y + z * z)) * abs(per_plane) if planes else f32(0)
    strides = grid.stride
    return Span(start, planes, at_a, slope_a, at_b, slope_b, grid.start, strides[main], strides[a], strides[b], step_mm)


@inline
def crossing(path: Span, k: int) -> tuple[i32, f32, f32]:
    """One of the `Steps`."""
    plane = i32(path.start + i32(k))
    u, v = path.at_a + path.slope_a * f32(plane), path.at_b + path.slope_b * f32(plane)
    voxel = i32(path.offset + plane * path.stride + i32(u) * path.stride_a + i32(v) * path.stride_b)
    return voxel, u - f32(i32(u)), v - f32(i32(v))


@inline
def interpolated(voxels: Array, at: u64, u: f32, v: f32, a: u64, b: u64) -> f32:
    near = voxels[at] + v * (voxels[at + b] - voxels[at])
    far = voxels[at + a] + v * (voxels[at + a + b] - voxels[at + a])
    return near + u * (far - near)


@inline
def corner_weights(weight: f32, u: f32, v: f32) -> tuple[f32, f32, f32, f32]:
    """For the lowest voxel, and those beyond it along b, along a, and along both."""
    far = weight * u
    near = weight - far
    return near - near * v, near * v, far - far * v, far * v


@inline
def walk(line: Array, grid: Any, steps: Steps, first: u64) -> tuple[u64, u64, u64, f32]:
    """Fill `steps` from `first` on. Returns where they end, the two other axes' strides, and a step's length."""
    path = span(line, grid)
    for k in range(path.planes):
        steps.voxel[first + k], steps.u[first + k], steps.v[first + k] = crossing(path, k)
    return first + path.planes, u64(path.stride_a), u64(path.stride_b), path.step_mm


@inline
def gather(voxels: Array, steps: Steps, first: u64, last: u64, a: u64, b: u64) -> f32:
    total = f32(0)
    for k in range(first, last):
        total += interpolated(voxels, u64(steps.voxel[k]), steps.u[k], steps.v[k], a, b)
    return total


@inline
def scatter(voxels: Array, steps: Steps, first: u64, last: u64, a: u64, b: u64, weight: f32) -> None:
    for k in range(first, last):
        at, parts = u64(steps.voxel[k]) + u64(1), corner_weights(weight, steps.u[k], steps.v[k])
        voxels[at] += parts[0]
        voxels[at + b] += parts[1]
        voxels[at + a] += parts[2]
        voxels[at + a + b] += parts[3]
