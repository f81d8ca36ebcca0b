"""Forward and back projection along lines with continuous endpoints, each with its own blur and time of flight."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel
from photopeak._core.parallel import on_each_thread, share_of, thread_count
from photopeak.data.image import Grid
from photopeak.reconstruction.operators.bordered import Bordered
from photopeak.reconstruction.operators.joseph import SPARE_STEPS, Steps, gather, scatter, walk
from photopeak.reconstruction.operators.pyramid import expand_onto, level_grids, reduce

FORWARD, BACK, RATIO = range(3)
LEAST_INTEGRAL = 1e-25  # a line with less is not explained at all, and has no ratio
LINES_PER_SUM = 1_000_000  # many more terms would be lost in a float32 sum
_MOST_COPIES, _MOST_SCRATCH_BYTES = 8, 2**31  # of a back projection, however many threads work on it
_VOXELS_PER_COPIER = 500_000  # fewer are copied before a thread could start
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
    """`psfs[row, level]` is how much of a line's integral comes from each level of the image's pyramid.

    All threads read one image. Each of a few back projects its own lines onto its own copy. Many form teams instead:
    the members of one take the same lines, and each holds one slab of the team's copy.
    """

    piece_lines = 8192  # threads take such pieces in turn

    def __init__(self, grid: Grid, threads: int | None, psfs: Array = _NO_PSF) -> None:
        self.grid, self._psfs, self._threads = grid, np.ascontiguousarray(psfs, f32), thread_count(threads)
        self.has_psf = psfs.shape[1] > 1
        self._grids = level_grids(grid, psfs.shape[1])
        self._image = Bordered(self._grids)
        self._teams: list[list[Bordered]] = []

    def forward(self, image: Array, blocks: Sequence[Block]) -> list[Array]:
        """The integral of the image along each line, in its units times mm."""
        integrals = [np.empty(len(block.endpoints), f32) for block in blocks]
        pieces = self._pieces(blocks, integrals)
        workers = max(min(self._threads, len(pieces)), 1)
        self._load(image, workers)
        on_each_thread(lambda worker: self._sum(FORWARD, pieces[worker::workers], self._image), workers)
        return integrals

    def back(self, weights: Sequence[Array], blocks: Sequence[Block]) -> Array:
        """The adjoint of `forward`."""
        pieces = self._pieces(blocks, [part.astype(f32) for part in weights])
        self._form_teams(pieces)
        return self._back_project(BACK, pieces)

    def back_ratio(self, image: Array, blocks: Sequence[Block], subset: int = 0, subsets: int = 1) -> Array:
        """A^T (1 / (A x + additive)) over a subset of the lines, from one walk along each."""
        pieces = self._pieces(blocks, [block.additive for block in blocks], subset, subsets)
        workers = self._form_teams(pieces)
        self._load(image, workers)
        if workers == len(self._teams):
            return self._back_project(RATIO, pieces)
        # A slab holds only part of a line, so the ratios come first.
        shares = on_each_thread(lambda worker: list(map(self._with_ratios, pieces[worker::workers])), workers)
        return self._back_project(BACK, [piece for share in shares for piece in share])

    def _pieces(
        self, blocks: Sequence[Block], values: Sequence[Array], subset: int = 0, subsets: int = 1
    ) -> list[Piece]:
        span = self.piece_lines * subsets
        return [
            (block.endpoints, block.psfs, block.tof, numbers, start + subset, min(start + span, len(numbers)), subsets)
            for block, numbers in zip(blocks, values, strict=True)
            for start in range(0, len(numbers), span)
        ]

    def _with_ratios(self, piece: Piece) -> Piece:
        """The same lines, with 1 / (A x + additive) in place of their additive terms."""
        endpoints, psfs, tof, additive, *rows = piece
        lines = Block(endpoints, psfs, additive, tof).take(slice(*rows))
        values = np.empty(len(lines.psfs), f32)
        own = lines.endpoints, lines.psfs, lines.tof, values, 0, len(values), 1
        self._sum(FORWARD, [own], self._image)
        values[:] = 1 / np.where(values > LEAST_INTEGRAL, values + lines.additive, np.inf)
        return own

    def _load(self, image: Array, workers: int) -> None:
        levels = [np.ascontiguousarray(image, f32)]
        while len(levels) < len(self._grids):
            levels.append(reduce(levels[-1]))
        workers = self._copiers(workers)

        def copy(worker: int) -> None:
            for level, inner in zip(levels, self._image.levels, strict=True):
                planes = share_of(len(level), worker, workers)
                inner[planes] = level[planes]

        on_each_thread(copy, workers)

    def _copiers(self, workers: int) -> int:
        """How many of them share a pass over the image."""
        return min(workers, 1 + self._image.voxels.size // _VOXELS_PER_COPIER)

    def _form_teams(self, pieces: Sequence[Piece]) -> int:
        """Returns the threads that they take."""
        size, lines = self._image.voxels.size, sum(len(range(*piece[4:])) for piece in pieces)
        # A copy must be cleared and added to the others, which pays only if it has enough lines.
        workers = max(min(self._threads, len(pieces), 1 + 4 * lines * min(self.grid.shape) // size), 1)
        slabs = math.ceil(workers / min(_MOST_COPIES, 1 + _MOST_SCRATCH_BYTES // (4 * size)))
        if list(map(len, self._teams)) != [slabs] * (copies := workers // slabs):
            self._teams = [[Bordered(self._grids, slab, slabs) for slab in range(slabs)] for _ in range(copies)]
        return copies * slabs

    def _back_project(self, job: int, pieces: Sequence[Piece]) -> Array:
        copies, slabs = len(self._teams), len(self._teams[0])
        totals = [np.empty(grid.shape, f32) for grid in self._grids]
        collectors = self._copiers(copies * slabs)
        at_once = copies * max(LINES_PER_SUM // self.piece_lines, 1)

        def project(start: int, worker: int) -> None:
            team, slab = divmod(worker, slabs)
            self._teams[team][slab].voxels.fill(0)
            self._sum(job, pieces[start : start + at_once][team::copies], self._teams[team][slab])

        def collect(start: int, worker: int) -> None:
            """A part of each slab, from all teams."""
            for slab in range(slabs):
                for k, total in enumerate(totals):
                    onto = total[self._teams[0][slab].planes[k]]
                    part = share_of(len(onto), worker, collectors)
                    for team in self._teams:
                        if start == 0 and team is self._teams[0]:
                            onto[part] = team[slab].levels[k][part]
                        else:
                            onto[part] += team[slab].levels[k][part]

        for start in range(0, max(len(pieces), 1), at_once):
            on_each_thread(partial(project, start), copies * slabs)
            on_each_thread(partial(collect, start), collectors)
        for k in reversed(range(1, len(totals))):
            expand_onto(totals[k], totals[k - 1])
        return totals[0]

    def _sum(self, job: int, pieces: Sequence[Piece], back: Bordered) -> None:
        """Unless the job is `BACK`, `back` must be laid out as the image is."""
        most = int(back.layouts["shape"].max(axis=1).sum()) + SPARE_STEPS
        scratch = Steps(np.empty(most, np.uint32), np.empty(4 * most, f32)), np.empty(len(back.layouts), _STRETCH)
        for piece in pieces:
            _project(job, *piece, back.layouts, self._psfs, self._image.voxels, back.voxels, *scratch)


def line_integrals(image: Array, grid: Grid, endpoints: Array, threads: int | None) -> Array:
    return LineProjector(grid, threads).forward(image, [Block.of(endpoints)])[0]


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
    image: Array,
    back: Array,
    steps: Steps,
    stretches: Array,
) -> None:
    """`values` takes the integrals, or gives the weights, or gives the additive terms."""
    for line in range(start, stop, stride):
        total, last, count = f32(0), u64(0), 0
        offset_mm, sigma_mm = (tof[line, 0], tof[line, 1]) if len(tof) else (f32(0), f32(0))
        for level in range(len(layouts)):
            if psfs[rows[line], level] > 0:
                first, stretch = last, stretches[count]
                last, a, b, length = walk(endpoints[line], offset_mm, sigma_mm, layouts[level], steps, first)
                stretch.first, stretch.last, stretch.a, stretch.b = first, last, a, b
                stretch.weight = length * psfs[rows[line], level]
                count += 1
                if job != BACK:
                    total += stretch.weight * gather(image, steps, first, last, a, b)
        if job == FORWARD:
            values[line] = total
        elif job == BACK or total > f32(LEAST_INTEGRAL):
            weight = values[line] if job == BACK else f32(1) / (total + values[line])
            for k in range(count):
                stretch = stretches[k]
                scatter(back, steps, stretch.first, stretch.last, stretch.a, stretch.b, weight * stretch.weight)


@inline
def _cell(coordinate: f32, bits: int) -> int:
    """For a coordinate from -1 to 1."""
    return min(max(int((coordinate + f32(1)) * f32(1 << bits - 1)), 0), (1 << bits) - 1)


@inline
def _interleaved(cells: tuple[int, ...], bits: int) -> int:
    """The lowest bits of each, in turn."""
    key = 0
    for k, cell in enumerate(cells):
        for bit in range(bits):
            key |= (cell >> bit & 1) << len(cells) * bit + k
    return key


@kernel
def _morton_keys(endpoints: Array, tof: Array, reach: f32, keys: Array) -> None:
    """Interleave the bits of a timed line's angle and place; or of a line's offset, angle, height and slope.

    Lines in one upright plane share their columns of voxels whatever their slopes, so that plane's bits lead.
    """
    for line in range(len(endpoints)):
        x, y, z = endpoints[line, 0], endpoints[line, 1], endpoints[line, 2]
        dx, dy, dz = endpoints[line, 3] - x, endpoints[line, 4] - y, endpoints[line, 5] - z
        per_run = f32(1 if dy >= 0 else -1) / max(f32(math.sqrt(dx * dx + dy * dy)), f32(1e-9))
        ux, uy, slope = dx * per_run, dy * per_run, dz * per_run
        angle = ux / (abs(ux) + uy + f32(1e-9))
        if len(tof) > 0 and tof[line, 1] > 0:
            share = min(max(f32(0.5) + tof[line, 0] / f32(math.sqrt(dx * dx + dy * dy + dz * dz)), f32(0)), f32(1))
            x, y, z = (x + share * dx) / reach, (y + share * dy) / reach, (z + share * dz) / reach
            keys[line] = _interleaved((_cell(z, 8), _cell(angle, 8), _cell(y, 8), _cell(x, 8)), 8)
        else:
            plane = _cell((x * uy - y * ux) / reach, 10), _cell(angle, 10)
            within = _cell((z - slope * (x * ux + y * uy)) / reach, 6), _cell(slope / (f32(1) + abs(slope)), 6)
            keys[line] = _interleaved((plane[0] >> 6, plane[1] >> 6), 4) << 24 | _interleaved(within + plane, 6)
