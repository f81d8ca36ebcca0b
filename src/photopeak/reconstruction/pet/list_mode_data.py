"""Lines as the reconstruction keeps them: checked, sorted for the cache, and 29 bytes each."""

import math
from collections import Counter

import numpy as np
from numpy import float32 as f32

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.detector.placement import FieldOfView
from photopeak.reconstruction.operators.projector import Block, neighbour_order
from photopeak.reconstruction.operators.psf import ROWS, psf_row

FATES = ("lines", "lines_not_finite", "lines_of_zero_length", "lines_outside_field")
_BLOCK_LINES = 2_000_000
_NO_SIGMAS = np.zeros((0, 6), f32)


class ListModeData:
    """`add` lines in batches. `counts` says what became of them."""

    def __init__(self, view: FieldOfView) -> None:
        self._view = view
        self._blocks: list[Block] = []
        self._waiting: list[tuple[Array, Array]] = []
        self.counts = Counter(dict.fromkeys(FATES, 0))
        self.per_psf = np.zeros(ROWS, np.int64)

    @classmethod
    def of(cls, view: FieldOfView, endpoints: Array) -> "ListModeData":
        lines = cls(view)
        lines.add(endpoints)
        return lines

    def add(self, endpoints: Array, sigmas: Array | None = None) -> None:
        with np.errstate(over="ignore"):
            endpoints = np.ascontiguousarray(endpoints, f32)
        fates, rows = np.empty((2, len(endpoints)), np.uint8)
        given, view = _NO_SIGMAS if sigmas is None else np.ascontiguousarray(sigmas, f32), self._view
        _inspect(endpoints, given, view.radius_mm, view.z_low_mm, view.z_high_mm, fates, rows)
        self.counts.update(dict(zip(FATES, np.bincount(fates, minlength=len(FATES)).tolist(), strict=True)))
        kept = np.flatnonzero(fates == 0)
        self._waiting.append((endpoints.take(kept, axis=0), rows[kept]))
        self.per_psf += np.bincount(rows[kept], minlength=ROWS)
        if sum(len(rows) for _, rows in self._waiting) >= _BLOCK_LINES:
            self._pack()

    def _pack(self) -> None:
        if self._waiting:
            endpoints, rows = map(np.concatenate, zip(*self._waiting, strict=True))
            self._waiting, order = [], neighbour_order(endpoints)
            self._blocks.append(Block(endpoints.take(order, axis=0), rows[order], np.zeros(len(rows), f32)))

    @property
    def blocks(self) -> list[Block]:
        self._pack()
        return self._blocks

    def __len__(self) -> int:
        return self.counts["lines"]

    def sample(self, most: int) -> Block:
        """A copy of at most so many lines, spread evenly over all."""
        parts = [block.take(slice(None, None, max(math.ceil(len(self) / most), 1))) for block in self.blocks]
        return Block(*map(np.concatenate, zip(*parts, strict=True)))


@kernel
def _inspect(
    endpoints: Array, sigmas: Array, radius: float, low: float, high: float, fates: Array, rows: Array
) -> None:
    for k in range(len(endpoints)):
        x, y, z = np.float64(endpoints[k, 0]), np.float64(endpoints[k, 1]), np.float64(endpoints[k, 2])
        dx, dy, dz = endpoints[k, 3] - x, endpoints[k, 4] - y, endpoints[k, 5] - z
        run, towards = dx * dx + dy * dy, -(x * dx + y * dy)
        # The stretch within the cylinder's radius, as shares of the way.
        half = math.sqrt(max(towards * towards - run * (x * x + y * y - radius * radius), 0.0))
        enter, leave = max((towards - half) / run, 0.0), min((towards + half) / run, 1.0)
        heights = z + enter * dz, z + leave * dz
        if not math.isfinite(run + dz):
            fates[k] = 1
        elif run == 0 and dz == 0:
            fates[k] = 2
        else:
            fates[k] = 0 if run > 0 and enter < leave and max(heights) >= low and min(heights) <= high else 3
        rows[k] = psf_row(endpoints[k], sigmas[k]) if len(sigmas) and fates[k] == 0 else 0
