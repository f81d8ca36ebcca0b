"""Lines as the reconstruction keeps them: checked, sorted for the cache, and 29 bytes each, or 37 with a time."""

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
        self._waiting: list[Block] = []
        self.counts = Counter(dict.fromkeys(FATES, 0))
        self.per_psf = np.zeros(ROWS, np.int64)
        self.timed, self._tof_sigmas_mm = 0, 0.0  # the lines with a time of flight, and the sum of their widths

    @classmethod
    def of(cls, view: FieldOfView, endpoints: Array, tof: Array | None = None) -> "ListModeData":
        lines = cls(view)
        lines.add(endpoints, tof=tof)
        return lines

    def add(self, endpoints: Array, sigmas: Array | None = None, tof: Array | None = None) -> None:
        """`tof` is as in `Block`. All batches have it, or none."""
        with np.errstate(over="ignore"):
            endpoints = np.ascontiguousarray(endpoints, f32)
        fates, rows = np.empty((2, len(endpoints)), np.uint8)
        given, view = _NO_SIGMAS if sigmas is None else np.ascontiguousarray(sigmas, f32), self._view
        _inspect(endpoints, given, view.radius_mm, view.z_low_mm, view.z_high_mm, fates, rows)
        self.counts.update(dict(zip(FATES, np.bincount(fates, minlength=len(FATES)).tolist(), strict=True)))
        kept = np.flatnonzero(fates == 0)
        block = Block.of(endpoints, tof)._replace(psfs=rows).take(kept)
        self._waiting.append(block)
        self.per_psf += np.bincount(block.psfs, minlength=ROWS)
        self.timed += int(np.count_nonzero(block.tof[:, 1]))
        self._tof_sigmas_mm += float(block.tof[:, 1].sum(dtype=float))
        if sum(len(part.psfs) for part in self._waiting) >= _BLOCK_LINES:
            self._pack()

    def _pack(self) -> None:
        if self._waiting:
            block, self._waiting = Block.joined(self._waiting), []
            self._blocks.append(block.take(neighbour_order(block.endpoints, block.tof)))

    @property
    def tof_sigma_mm(self) -> float:
        """The mean width of the times of flight, along their lines; infinite if there are none."""
        return self._tof_sigmas_mm / self.timed if self.timed else math.inf

    @property
    def blocks(self) -> list[Block]:
        self._pack()
        return self._blocks

    def __len__(self) -> int:
        return self.counts["lines"]

    def sample(self, most: int) -> Block:
        """A copy of at most so many lines, spread evenly over all."""
        parts = [block.take(slice(None, None, max(math.ceil(len(self) / most), 1))) for block in self.blocks]
        return Block.joined(parts)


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
