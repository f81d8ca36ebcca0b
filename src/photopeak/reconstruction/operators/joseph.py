"""Joseph's projection of one line: it steps from plane to plane of voxels, and interpolates between four in each.

Several grids can share one flat array.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.reconstruction.operators.corner_sums import add_to_pairs, sum_pairs

BORDER = 2  # empty voxels on every side of a grid, so that interpolation needs no bounds test
SPARE_STEPS = 7  # that a walk may write past its end, since a whole vector costs less than a loop's remainder

_TOF_REACH = 3.0  # sigmas, at which the Gaussian of a time of flight ends
_TOF_PEAK = 1 / math.sqrt(2 * math.pi) / math.erf(_TOF_REACH / math.sqrt(2))

# A grid with its border. `start` and `stride` count floats of the flat array.
LAYOUT = np.dtype([("origin", "f4", 3), ("per_mm", "f4", 3), ("shape", "i4", 3), ("stride", "i4", 3), ("start", "i4")])


class Steps(NamedTuple):
    """Where a line crosses each plane: the lowest of four voxels, and their `corner_weights`, one after the other."""

    voxel: Array
    weights: Array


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
    middle: f32  # the plane half way between the line's ends
    planes_per_mm: f32  # towards end 2


class Tof(NamedTuple):
    """The Gaussian in which a time of flight places a decay, counted in planes from its span's start."""

    centre: f32
    per_sigma: f32


@inline
def _clip(low: f32, high: f32, at: f32, slope: f32, size: i32) -> tuple[f32, f32]:
    """Shorten a range of planes to where the line lies less than a voxel from the grid."""
    near, far = f32(BORDER - 1) - at, f32(size - BORDER) - at
    if slope == 0:
        return low, high if near < 0 < far else f32(-1)
    first, last = near / slope, far / slope
    return max(low, min(first, last)), min(high, max(first, last))


@inline
def _whole_numbers(low: f32, high: f32) -> tuple[i32, u64]:
    """The first from `low` >= 0 on, and how many up to `high`. `math.ceil` would be a call into the C library."""
    first = i32(i32(low) + i32(low > f32(i32(low))))
    return first, u64(i32(high) + 1 - first)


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
        start, planes = _whole_numbers(low, high)
    length = f32(math.sqrt(x * x + y * y + z * z))
    step_mm = length * abs(per_plane) if planes else f32(0)
    strides = grid.stride[main], grid.stride[a], grid.stride[b]
    along = begin + delta[main] / f32(2), delta[main] / length
    return Span(start, planes, at_a, slope_a, at_b, slope_b, grid.start, *strides, step_mm, *along)


@inline
def narrowed(path: Span, offset_mm: f32, sigma_mm: f32) -> tuple[Span, Tof]:
    """To the planes near a place `offset_mm` from the line's middle. The weights then sum to 1, not to a length."""
    centre = path.middle + offset_mm * path.planes_per_mm - f32(path.start)
    # A voxel reaches along the line too, as a tent whose variance is a sixth; so no width falls between two planes.
    sigma = f32(math.sqrt((sigma_mm * path.planes_per_mm) ** 2 + f32(1 / 6)))
    low, high = centre - f32(_TOF_REACH) * sigma, centre + f32(_TOF_REACH) * sigma
    first, planes, step = i32(0), u64(0), f32(0)
    if path.planes and high >= 0 and low <= f32(path.planes) - f32(1):
        first, planes = _whole_numbers(max(low, f32(0)), min(high, f32(path.planes) - f32(1)))
        step = f32(_TOF_PEAK) / sigma
    short = Span(i32(path.start + first), planes, *path[2:10], step, path.middle, path.planes_per_mm)
    return short, Tof(centre - f32(first), f32(1) / sigma)


@inline
def tof_weight(tof: Tof, k: int) -> f32:
    """exp(-x^2 / 2) to within 0.02% of its peak, as a series for its 16th root, since `exp` would not vectorise."""
    x = (f32(i32(k)) - tof.centre) * tof.per_sigma
    y = x * x * f32(1 / 32)
    root = f32(1) - y * (f32(1) - y * (f32(1 / 2) - y * f32(1 / 6)))
    root *= root
    root *= root
    root *= root
    return root * root


@inline
def crossing(path: Span, k: int) -> tuple[i32, f32, f32]:
    """The lowest of the four voxels round step k, and how far the line lies towards the others."""
    plane = i32(path.start + i32(k))
    u, v = path.at_a + path.slope_a * f32(plane), path.at_b + path.slope_b * f32(plane)
    voxel = i32(path.offset + plane * path.stride + i32(u) * path.stride_a + i32(v) * path.stride_b)
    return voxel, u - f32(i32(u)), v - f32(i32(v))


@inline
def interpolated(voxels: Array, at: u64, a: u64, b: u64, weights: tuple[f32, f32, f32, f32]) -> f32:
    near = weights[0] * voxels[at] + weights[1] * voxels[at + b]
    return near + (weights[2] * voxels[at + a] + weights[3] * voxels[at + a + b])


@inline
def corner_weights(weight: f32, u: f32, v: f32) -> tuple[f32, f32, f32, f32]:
    """For the lowest voxel, and those beyond it along b, along a, and along both."""
    far = weight * u
    near = weight - far
    return near - near * v, near * v, far - far * v, far * v


@inline
def _rounded_up(steps: u64) -> u64:
    return (steps + u64(SPARE_STEPS)) & ~u64(SPARE_STEPS)


@inline
def _keep_step(path: Span, k: int, weight: f32, steps: Steps, first: u64) -> None:
    steps.voxel[first + k], u, v = crossing(path, k)
    at, parts = u64(4) * (first + k), corner_weights(weight, u, v)
    steps.weights[at], steps.weights[at + u64(1)], steps.weights[at + u64(2)], steps.weights[at + u64(3)] = parts


@inline
def _kept_weights(steps: Steps, k: int) -> tuple[f32, f32, f32, f32]:
    at = u64(4) * k
    return steps.weights[at], steps.weights[at + u64(1)], steps.weights[at + u64(2)], steps.weights[at + u64(3)]


@inline
def walk(line: Array, offset_mm: f32, sigma_mm: f32, grid: Any, steps: Steps, first: u64) -> tuple[u64, u64, u64, f32]:
    """Fill `steps` from `first` on. Returns where they end, the two other axes' strides, and a step's length.

    A line without a time of flight has a `sigma_mm` of 0.
    """
    path = span(line, grid)
    if sigma_mm > 0:
        path, tof = narrowed(path, offset_mm, sigma_mm)
        for k in range(_rounded_up(path.planes)):
            _keep_step(path, k, tof_weight(tof, k), steps, first)
    else:
        for k in range(_rounded_up(path.planes)):
            _keep_step(path, k, f32(1), steps, first)
    return first + path.planes, u64(path.stride_a), u64(path.stride_b), path.step_mm


@inline
def gather(voxels: Array, steps: Steps, first: u64, last: u64, a: u64, b: u64) -> f32:
    if b == 1:  # as for every line that does not run mainly along z
        return sum_pairs(voxels, steps.voxel, steps.weights, first, last, a)
    total = f32(0)
    for k in range(first, last):
        total += interpolated(voxels, u64(steps.voxel[k]), a, b, _kept_weights(steps, k))
    return total


@inline
def scatter(voxels: Array, steps: Steps, first: u64, last: u64, a: u64, b: u64, weight: f32) -> None:
    if b == 1:
        add_to_pairs(voxels, steps.voxel, steps.weights, first, last, a, weight)
        return
    for k in range(first, last):
        at, parts = u64(steps.voxel[k]), _kept_weights(steps, k)
        voxels[at] += weight * parts[0]
        voxels[at + b] += weight * parts[1]
        voxels[at + a] += weight * parts[2]
        voxels[at + a + b] += weight * parts[3]
