"""Joseph's projector for lines with continuous endpoints."""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from photopeak.arrays import Array
from photopeak.data.image import Grid
from photopeak.jit import inline, kernel, subroutine
from photopeak.parallel import ordered_map, thread_count

_BORDER = 2  # empty voxels on every side, so that interpolation needs no bounds test


class LineProjector:
    def __init__(self, endpoints: Array, grid: Grid, threads: int | None) -> None:
        self._threads = thread_count(threads)
        self._voxel_mm = grid.voxel_mm.astype(float)
        ends = (endpoints.reshape(-1, 2, 3) - grid.origin_mm.astype(f32)) / grid.voxel_mm.astype(f32) + _BORDER
        # Lines that follow each other then meet the same voxels, which are still in the cache.
        angle = np.arctan2(*(ends[:, 1, :2] - ends[:, 0, :2]).T) % np.pi
        self._order = np.lexsort([ends[:, 0, 2], ends[:, :, 2].mean(axis=1) // 8, angle // (np.pi / 16)])
        self._ends = np.ascontiguousarray(ends[self._order], f32)

    def forward(self, image: Array) -> Array:
        """The integral of the image along each line, in its units times mm."""
        integrals = np.empty(len(self._ends), f32)
        integrals[self._order] = self._run(image)[0]
        return integrals

    def back_project_ratio(self, image: Array) -> Array:
        """A^T (1 / A x), from one walk along each line. Lines that meet nothing are left out."""
        return self._run(image)[1]

    def _run(self, image: Array) -> tuple[Array, Array]:
        padded = np.pad(image.astype(f32, copy=False), _BORDER)
        integrals = np.zeros(len(self._ends), f32)

        def job(part: tuple[Array, Array]) -> Array:
            back = np.zeros_like(padded)
            steps = np.empty(max(padded.shape), _STEP)
            _project(part[0], np.array(padded.shape), self._voxel_mm, padded.ravel(), steps, part[1], back.ravel())
            return back

        parts = zip(*(np.array_split(x, self._threads) for x in (self._ends, integrals)), strict=True)
        backs = ordered_map(job, parts, self._threads)
        total = next(backs)
        for back in backs:
            total += back
        return integrals, total[(slice(_BORDER, -_BORDER),) * 3]


# Where a line crosses one plane of voxels: the lowest of four voxels, and how far towards the others.
_STEP = np.dtype([("voxel", "u4"), ("u", "f4"), ("v", "f4")], align=True)


@inline
def _stride(shape: Array, axis: int) -> int:
    return int(1 if axis == 2 else shape[2] if axis == 1 else shape[1] * shape[2])


@subroutine
def _walk(ends: Array, shape: Array, voxel_mm: Array, steps: Array) -> tuple[int, u64, u64, f32]:
    """Fill `steps`. Returns their number, the strides of the two other axes, and a step's length in mm."""
    delta = float(ends[1, 0] - ends[0, 0]), float(ends[1, 1] - ends[0, 1]), float(ends[1, 2] - ends[0, 2])
    main = 0 if abs(delta[0]) >= abs(delta[1]) else 1
    main = main if abs(delta[main]) >= abs(delta[2]) else 2
    a, b = (1 if main == 0 else 0), (1 if main == 2 else 2)
    if not abs(delta[main]) > 0:
        return 0, u64(0), u64(0), f32(0)
    slope_a, slope_b = delta[a] / delta[main], delta[b] / delta[main]
    at_a, at_b = ends[0, a] - slope_a * ends[0, main], ends[0, b] - slope_b * ends[0, main]

    low = max(float(min(ends[0, main], ends[1, main])), float(_BORDER))
    high = min(float(max(ends[0, main], ends[1, main])), float(shape[main] - 1 - _BORDER))
    for at, slope, size in ((at_a, slope_a, shape[a]), (at_b, slope_b, shape[b])):
        if slope != 0:
            first, last = (_BORDER - 1 - at) / slope, (size - _BORDER - at) / slope
            low, high = max(low, min(first, last)), min(high, max(first, last))
        elif not _BORDER - 1 < at < size - _BORDER:
            high = -1.0
    if not low <= high:
        return 0, u64(0), u64(0), f32(0)

    start, count = math.ceil(low), math.floor(high) - math.ceil(low) + 1
    stride, stride_a, stride_b = _stride(shape, main), _stride(shape, a), _stride(shape, b)
    for k in range(u64(count)):
        plane = start + np.int64(k)
        u, v = at_a + slope_a * plane, at_b + slope_b * plane
        step = steps[k]
        step.voxel, step.u, step.v = (
            plane * stride + int(u) * stride_a + int(v) * stride_b,
            u - int(u),
            v - int(v),
        )
    length = math.sqrt(voxel_mm[main] ** 2 + (slope_a * voxel_mm[a]) ** 2 + (slope_b * voxel_mm[b]) ** 2)
    return count, u64(stride_a), u64(stride_b), f32(length)


@kernel
def _project(
    ends: Array, shape: Array, voxel_mm: Array, image: Array, steps: Array, integrals: Array, back: Array
) -> None:
    for line in range(len(ends)):
        count, a, b, length = _walk(ends[line], shape, voxel_mm, steps)
        total = f32(0)
        for k in range(u64(count)):
            at, u, v = u64(steps[k].voxel), steps[k].u, steps[k].v
            near = image[at] + v * (image[at + b] - image[at])
            far = image[at + a] + v * (image[at + a + b] - image[at + a])
            total += near + u * (far - near)
        integrals[line] = total * length
        if total > f32(1e-30):
            weight = f32(1) / total  # the step's length cancels
            for k in range(u64(count)):
                at, far, v = u64(steps[k].voxel), weight * steps[k].u, steps[k].v
                near = weight - far
                back[at] += near - near * v
                back[at + b] += near * v
                back[at + a] += far - far * v
                back[at + a + b] += far * v
