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

from photopeak.arrays import Array
from photopeak.jit import inline

BORDER = 2  # empty voxels on every side of a grid, so that interpolation needs no bounds test

# A grid with its border. `start` and `stride` count floats of the flat array.
LAYOUT = np.dtype([("origin", "f4", 3), ("per_mm", "f4", 3), ("shape", "i4", 3), ("stride", "i4", 3), ("start", "i4")])


class Steps(NamedTuple):
    """Where a line crosses each plane: the lowest of four voxels, and how far it lies towards the others."""

    voxel: Array
    u: Array
    v: Array


@inline
def _clip(low: f32, high: f32, at: f32, slope: f32, size: i32) -> tuple[f32, f32]:
    """Shorten a range of planes to where the line lies less than a voxel from the grid."""
    near, far = f32(BORDER - 1) - at, f32(size - BORDER) - at
    if slope == 0:
        return low, high if near < 0 < far else f32(-1)
    first, last = near / slope, far / slope
    return max(low, min(first, last)), min(high, max(first, last))


@inline
def walk(line: Array, grid: Any, steps: Steps, first: u64) -> tuple[u64, u64, u64, f32]:
    """Fill `steps` from `first` on. Returns where they end, the two other axes' strides, and a step's length."""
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
    if not (low <= high and abs(at_a) + abs(at_b) < f32(1e6)):  # NaN, if the line has no length, fails too
        return first, u64(0), u64(0), f32(0)

    start, count = i32(math.ceil(low)), u64(math.floor(high) - math.ceil(low) + 1)
    stride, stride_a, stride_b, offset = grid.stride[main], grid.stride[a], grid.stride[b], grid.start
    for k in range(count):
        plane = i32(start + i32(k))
        u, v = at_a + slope_a * f32(plane), at_b + slope_b * f32(plane)
        steps.voxel[first + k] = i32(offset + plane * stride + i32(u) * stride_a + i32(v) * stride_b)
        steps.u[first + k], steps.v[first + k] = u - f32(i32(u)), v - f32(i32(v))
    return first + count, u64(stride_a), u64(stride_b), f32(math.sqrt(x * x + y * y + z * z)) * abs(per_plane)


@inline
def gather(voxels: Array, steps: Steps, first: u64, last: u64, a: u64, b: u64) -> f32:
    total = f32(0)
    for k in range(first, last):
        at, u, v = u64(steps.voxel[k]), steps.u[k], steps.v[k]
        near = voxels[at] + v * (voxels[at + b] - voxels[at])
        far = voxels[at + a] + v * (voxels[at + a + b] - voxels[at + a])
        total += near + u * (far - near)
    return total


@inline
def scatter(voxels: Array, steps: Steps, first: u64, last: u64, a: u64, b: u64, weight: f32) -> None:
    for k in range(first, last):
        at, far, v = u64(steps.voxel[k]) + u64(1), weight * steps.u[k], steps.v[k]
        near = weight - far
        voxels[at] += near - near * v
        voxels[at + b] += near * v
        voxels[at + a] += far - far * v
        voxels[at + a + b] += far * v
