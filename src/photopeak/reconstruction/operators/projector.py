"""Forward and back projection along lines with continuous endpoints, each with its own blur and time of flight."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak._core.parallel import ordered_map, thread_count
from photopeak.data.image import Grid
from photopeak.reconstruction.operators.joseph import BORDER, LAYOUT, Steps, gather, scatter, walk
from photopeak.reconstruction.operators.pyramid import expand_onto, level_grids, reduce

FORWARD, BACK, RATIO = range(3)
LEAST_INTEGRAL = 1e-25  # a line with less is not explained at all, and has no ratio
LINES_PER_SUM = 1_000_000  # many more terms would be lost in a float32 sum
_MOST_SCRATCH_BYTES = 2**31
_NO_PSF = np.ones((1, 1), f32)
# A line's steps on one level.
_STRETCH = np.dtype([("first", "u8"), ("last", "u8"), ("a", "u8"), ("b", "u8"), ("weight", "f4")], align=True)
_NO_TOF = np.zeros((0, 2), f32)
Piece = tuple[Array, Array, Array, Array, int, int, int]  # ends, blurs, times of flight and values, and a range of them


class Block(NamedTuple):
    """Some lines, in the order in which they are projected."""

    endpoints: Array  # [line, 6], float32
    psfs: Array  # uint8: each line's row in a table of blurs
    additive: Array  # what the image does not explain, in the units of its line integrals
    # [line, 2], float32, or no rows: how far from the middle towards end 2 the decay was, and the sigma of that, in mm.
    # Such a line's integral is weighted by that Gaussian's density, per mm. A sigma of 0 stands for no time of flight.
    tof: Array = _NO_TOF

    @classmethod
    def of(cls, endpoints: Array, tof: Array | None = None) -> "Block":
        plain = np.zeros(len(endpoints), np.uint8), np.zeros(len(endpoints), f32)
        places = _NO_TOF if tof is None else np.ascontiguousarray(tof, f32)
        return cls(np.ascontiguousarray(endpoints, f32), *plain, places)

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

    @property
    def untimed(self) -> "Block":
        return self._replace(tof=_NO_TOF)

    def take(self, rows: slice | Array) -> "Block":
        def part(column: Array) -> Array:
            # `take` is several times faster than an index.
            return np.ascontiguousarray(column[rows]) if isinstance(rows, slice) else column.take(rows, axis=0)

        return Block(*(part(column) if len(column) else column for column in self))


def neighbour_order(endpoints: Array, tof: Array = _NO_TOF) -> Array:
    """An order in which lines meet the voxels that those before them left in the cache."""
    keys = np.empty(len(endpoints), np.uint32)
    _morton_keys(endpoints, tof, f32(max(np.abs(endpoints).max(initial=0), 1e-3)), keys)
    return np.argsort(keys)


class LineProjector:
    """`psfs[row, level]` is how much of a line's integral comes from each level of the image's pyramid."""

    piece_lines = 8192  # threads take such pieces in turn

    def __init__(self, grid: Grid, threads: int | None, psfs: Array = _NO_PSF) -> None:
        self.grid, self._psfs = grid, np.ascontiguousarray(psfs, f32)
        self.has_psf = psfs.shape[1] > 1
        self._grids = level_grids(grid, psfs.shape[1])
        self._layouts, self._size = np.zeros(len(self._grids), LAYOUT), 0
        for k, level in enumerate(self._grids):
            shape = np.add(level.shape, 2 * BORDER)
            origin, strides = level.origin_mm - BORDER * level.voxel_mm, 2 * np.array([shape[1:].prod(), shape[2], 1])
            self._layouts[k] = origin, 1 / level.voxel_mm, shape, strides, self._size
            self._size += 2 * int(shape.prod())
        self._threads = min(thread_count(threads), 1 + _MOST_SCRATCH_BYTES // (4 * self._size))
        self._voxels: dict[int, Array] = {}  # each thread's own

    def forward(self, image: Array, blocks: Sequence[Block]) -> list[Array]:
        """The integral of the image along each line, in its units times mm."""
        integrals = [np.empty(len(block.endpoints), f32) for block in blocks]
        self._run(FORWARD, image, blocks, integrals, 0, 1)
        return integrals

    def back(self, weights: Sequence[Array], blocks: Sequence[Block]) -> Array:
        """The adjoint of `forward`."""
        return self._run(BACK, np.zeros(self.grid.shape, f32), blocks, [w.astype(f32) for w in weights], 0, 1)

    def back_ratio(self, image: Array, blocks: Sequence[Block], subset: int = 0, subsets: int = 1) -> Array:
        """A^T (1 / (A x + additive)) over a subset of the lines, from one walk along each."""
        return self._run(RATIO, image, blocks, [block.additive for block in blocks], subset, subsets)

    def _run(
        self, job: int, image: Array, blocks: Sequence[Block], values: Sequence[Array], subset: int, subsets: int
    ) -> Array:
        levels = [np.ascontiguousarray(image, f32)]
        while len(levels) < len(self._grids):
            levels.append(reduce(levels[-1]))
        span = self.piece_lines * subsets
        pieces = [
            (block.endpoints, block.psfs, block.tof, numbers, start + subset, min(start + span, len(numbers)), subsets)
            for block, numbers in zip(blocks, values, strict=True)
            for start in range(0, len(numbers), span)
        ]
        # Each thread must copy the image, which pays only if it has enough lines.
        steps = sum(map(len, values)) // subsets * min(self.grid.shape)
        workers = max(min(self._threads, len(pieces), 1 + 8 * steps // self._size), 1)

        totals = [] if job == FORWARD else [np.empty(level.shape, f32) for level in levels]
        at_once = workers * max(LINES_PER_SUM // self.piece_lines, 1)

        def project(start: int, worker: int) -> None:
            if worker not in self._voxels:
                self._voxels[worker] = np.zeros(self._size, f32)
            for level, layout in zip(levels if start == 0 else (), self._layouts, strict=False):
                _load(level, layout, self._voxels[worker])
            self._sum(job, pieces[start : start + at_once][worker::workers], self._voxels[worker])

        def collect(start: int, worker: int) -> None:
            """One slab of the image, from all threads."""
            for total, layout in zip(totals, self._layouts, strict=False):
                first, last = (len(total) * k // workers for k in (worker, worker + 1))
                if start == 0:
                    total[first:last] = 0
                for other in range(workers):
                    _unload(self._voxels[other], layout, first, last, total)

        for start in range(0, max(len(pieces), 1), at_once):
            for phase in (project, collect):
                list(ordered_map(partial(phase, start), range(workers), workers))
        for k in reversed(range(1, len(totals))):
            expand_onto(totals[k], totals[k - 1])
        return totals[0] if totals else image

    def _sum(self, job: int, pieces: Sequence[Piece], voxels: Array) -> None:
        most = int(self._layouts["shape"].max(axis=1).sum())
        scratch = Steps(np.empty(most, np.uint32), *np.empty((3, most), f32)), np.empty(len(self._layouts), _STRETCH)
        for piece in pieces:
            _project(job, *piece, self._layouts, self._psfs, voxels, *scratch)


def line_integrals(image: Array, grid: Grid, endpoints: Array, threads: int | None) -> Array:
    return LineProjector(grid, threads).forward(image, [Block.of(endpoints)])[0]


@kernel
def _load(level: Array, layout: Any, voxels: Array) -> None:
    for i in range(level.shape[0]):
        for j in range(level.shape[1]):
            at = u64(layout.start + (i + BORDER) * layout.stride[0] + (j + BORDER) * layout.stride[1])
            row = level[i, j]
            for k in range(u64(len(row))):
                voxels[at + u64(2) * (k + u64(BORDER))] = row[k]
                voxels[at + u64(2) * (k + u64(BORDER)) + u64(1)] = 0


@kernel
def _unload(voxels: Array, layout: Any, first: int, last: int, back: Array) -> None:
    for i in range(first, last):
        for j in range(back.shape[1]):
            at = u64(layout.start + (i + BORDER) * layout.stride[0] + (j + BORDER) * layout.stride[1] + 1)
            row = back[i, j]
            for k in range(u64(len(row))):
                row[k] += voxels[at + u64(2) * (k + u64(BORDER))]
                voxels[at + u64(2) * (k + u64(BORDER))] = 0


@kernel
def _project(
    job: int,
    endpoints: Array,
    rows: Array,
    tof: Array,
    values: Array,
    start: int,
    stop: int,
    stride: int,
    layouts: Array,
    psfs: Array,
    voxels: Array,
    steps: Steps,
    stretches: Array,
) -> None:
    """`values` takes the integrals, or gives the weights, or gives the additive terms."""
    for line in range(start, stop, stride):
        total, last, count = f32(0), u64(0), 0
        offset_mm, sigma_mm = (tof[line, 0], tof[line, 1]) if len(tof) else (f32(0), f32(0))
        is_timed = sigma_mm > 0
        for level in range(len(layouts)):
            if psfs[rows[line], level] > 0:
                first, stretch = last, stretches[count]
                last, a, b, length = walk(endpoints[line], offset_mm, sigma_mm, layouts[level], steps, first)
                stretch.first, stretch.last, stretch.a, stretch.b = first, last, a, b
                stretch.weight = length * psfs[rows[line], level]
                count += 1
                # Each loop is written out for both kinds of line, so that neither tests in each step.
                if job != BACK and is_timed:
                    total += stretch.weight * gather(voxels, steps, first, last, a, b, True)
                elif job != BACK:
                    total += stretch.weight * gather(voxels, steps, first, last, a, b, False)
        if job == FORWARD:
            values[line] = total
        elif job == BACK or total > f32(LEAST_INTEGRAL):
            weight = values[line] if job == BACK else f32(1) / (total + values[line])
            for k in range(count):
                stretch = stretches[k]
                first, last, a, b = stretch.first, stretch.last, stretch.a, stretch.b
                if is_timed:
                    scatter(voxels, steps, first, last, a, b, weight * stretch.weight, True)
                else:
                    scatter(voxels, steps, first, last, a, b, weight * stretch.weight, False)


@kernel
def _morton_keys(endpoints: Array, tof: Array, reach: f32, keys: Array) -> None:
    """Interleave eight bits of each of a line's angle, offset, height and slope; or of its angle and timed place."""
    for line in range(len(endpoints)):
        x, y, z = endpoints[line, 0], endpoints[line, 1], endpoints[line, 2]
        dx, dy, dz = endpoints[line, 3] - x, endpoints[line, 4] - y, endpoints[line, 5] - z
        is_timed, place = len(tof) > 0 and tof[line, 1] > 0, (x, y, z)
        if is_timed:
            share = min(max(f32(0.5) + tof[line, 0] / f32(math.sqrt(dx * dx + dy * dy + dz * dz)), f32(0)), f32(1))
            place = (x + share * dx) / reach, (y + share * dy) / reach, (z + share * dz) / reach
        per_run = f32(1 if dy >= 0 else -1) / max(f32(math.sqrt(dx * dx + dy * dy)), f32(1e-9))
        dx, dy, slope = dx * per_run, dy * per_run, dz * per_run
        angle, offset = dx / (abs(dx) + dy + f32(1e-9)), (x * dy - y * dx) / reach
        height = (z - slope * (x * dx + y * dy)) / reach
        key, coordinates = 0, (offset, angle, height / f32(2), slope / (f32(2) + abs(slope)))
        if is_timed:
            coordinates = place[2], angle, place[1], place[0]
        for bit, coordinate in enumerate(coordinates):
            cell = min(max(int(128 * coordinate + 128), 0), 255)
            cell = (cell | cell << 12) & 0x000F000F
            cell = (cell | cell << 6) & 0x03030303
            key |= ((cell | cell << 3) & 0x11111111) << bit
        keys[line] = key
