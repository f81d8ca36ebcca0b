"""The list-mode projector on a GPU: a thread for each line, which takes the CPU's steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import cuda
from numpy import float32 as f32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.gpu.choice import Disagreement
from photopeak._core.gpu.launch import Resident, atomic_add, cuda_kernel, launch, taking_turns, to_gpu, to_host
from photopeak._core.jit import subroutine
from photopeak.data.image import Grid
from photopeak.reconstruction.operators.bordered import Bordered
from photopeak.reconstruction.operators.joseph import (
    Tof,
    corner_weights,
    crossing,
    interpolated,
    narrowed,
    span,
    tof_weight,
)
from photopeak.reconstruction.operators.projector import (
    BACK,
    FORWARD,
    LEAST_INTEGRAL,
    LINES_PER_SUM,
    RATIO,
    Block,
    LineProjector,
    Piece,
)

_ONE_UNTIMED = np.zeros((1, 2), f32)  # stands for all lines, since a GPU holds no empty array


class _Job(NamedTuple):
    endpoints: Array
    rows: Array
    tof: Array
    values: Array  # one for each thread
    layouts: Array
    psfs: Array
    image: Array
    back: Array


class CudaProjector(LineProjector):
    piece_lines = LINES_PER_SUM

    def __init__(self, grid: Grid, threads: int | None, *psfs: Array) -> None:
        super().__init__(grid, 1, *psfs)
        self._resident = Resident()

    def _sum(self, job: int, pieces: Sequence[Piece], back: Bordered) -> None:
        resident = self._resident
        with taking_turns():
            sums = to_gpu(back.voxels)  # the image itself, if the job is `FORWARD`
            image = to_gpu(self._image.voxels) if job == RATIO else sums
            for endpoints, rows, tof, values, start, stop, stride in pieces:
                own = to_gpu(np.ascontiguousarray(values[start:stop:stride]))
                lines = resident(endpoints), resident(rows), resident(tof if len(tof) else _ONE_UNTIMED)
                arrays = _Job(*lines, own, resident(self._image.layouts), resident(self._psfs), image, sums)
                launch(_project, len(own), job, start, stride, arrays)
                if job == FORWARD:
                    values[start:stop:stride] = to_host(own)
            if job != FORWARD:
                back.voxels[:] = to_host(sums)


def check_against_cpu() -> None:
    random, grid = np.random.default_rng(0), Grid((12, 10, 14), np.array([1.0, 1.5, 0.8]), np.full(3, -5.0))
    block = Block(random.uniform(-9, 9, (200, 6)).astype(f32), np.arange(200, dtype=np.uint8) % 2, np.ones(200, f32))
    block = block._replace(tof=(random.uniform(-3, 3, (200, 2)).clip([-3, 0])).astype(f32))
    image, psfs = random.random(grid.shape, f32), np.array([[1, 0], [0.4, 0.6]])
    cpu, gpu = (
        (p.forward(image, [block])[0], p.back([block.endpoints[:, 0]], [block]), p.back_ratio(image, [block], 1, 2))
        for p in (LineProjector(grid, 1, psfs), CudaProjector(grid, 1, psfs))
    )
    if not all(np.abs(a - b).max() < 1e-4 * np.abs(a).max() for a, b in zip(cpu, gpu, strict=True)):
        raise Disagreement("projections differ")


@cuda_kernel
def _project(job: int, start: int, stride: int, arrays: _Job) -> None:
    thread = cuda.grid(1)
    if thread < len(arrays.values):
        _project_line(job, start + thread * stride, thread, arrays)


@subroutine
def _project_line(job: int, line: int, thread: int, arrays: _Job) -> None:
    """It walks the line twice, since a thread has no room to keep its steps."""
    back, weight = arrays.back, arrays.values[thread]
    timed = min(line, len(arrays.tof) - 1)
    offset_mm, sigma_mm = arrays.tof[timed, 0], arrays.tof[timed, 1]
    for is_back in range(1 if job == BACK else 0, 1 if job == FORWARD else 2):
        total = f32(0)
        for level in range(len(arrays.layouts)):
            share = arrays.psfs[arrays.rows[line], level]
            if share > 0:
                path, tof = span(arrays.endpoints[line], arrays.layouts[level]), Tof(f32(0), f32(0))  # a weight of 1
                if sigma_mm > 0:
                    path, tof = narrowed(path, offset_mm, sigma_mm)
                a, b, share = u64(path.stride_a), u64(path.stride_b), share * path.step_mm
                for k in range(path.planes):
                    voxel, u, v = crossing(path, k)
                    own = share * tof_weight(tof, k)
                    if is_back:
                        at, parts = u64(voxel), corner_weights(weight * own, u, v)
                        atomic_add(back, at, parts[0])
                        atomic_add(back, at + b, parts[1])
                        atomic_add(back, at + a, parts[2])
                        atomic_add(back, at + a + b, parts[3])
                    else:
                        total += interpolated(arrays.image, u64(voxel), a, b, corner_weights(own, u, v))
        if job == FORWARD:
            arrays.values[thread] = total
        elif not is_back:
            if not total > f32(LEAST_INTEGRAL):
                return
            weight = f32(1) / (total + weight)
