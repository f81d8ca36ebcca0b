"""A gamma imager's fine system matrix, kept factored: a spline along theta and phi, times the coarse matrix."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from photopeak._core.arrays import Array
from photopeak._core.parallel import ordered_map
from photopeak._core.progress import progress
from photopeak.data.scan import SystemMatrix, solid_angles
from photopeak.data.sky_grid import SkyGrid
from photopeak.reconstruction.mlem import mlem_updates

_FLOOR = 1e-6  # of the mean response, so that no count is impossible
_BINS_AT_ONCE, _MAPS_AT_ONCE = 64, 18


class _Block(NamedTuple):
    """The bins that share one kind of interpolation."""

    degree: int
    bins: slice
    coarse: Array  # [theta x phi, bin]
    across: Array  # [fine phi, phi]


class SkyProjector:
    """Images are [measurement, theta, phi]. Counts are [measurement, bin], of the bins in the order `self.bins`.

    A cubic spline swings below zero beside a sharp shadow, and MLEM allows no negative response. Such bins
    are interpolated linearly.
    """

    def __init__(self, matrix: SystemMatrix) -> None:
        self.grid = grid = SkyGrid(matrix.theta_deg, matrix.phi_deg)
        coarse = grid.on_grid(matrix.response)
        usable = coarse.max(axis=(0, 1)) > 0
        if matrix.bad_bins is not None:
            usable &= ~matrix.bad_bins.ravel()
        coarse += _FLOOR * coarse.mean()
        self.shape = len(grid.fine[0]), len(grid.fine[1])
        self.is_dense = self.shape == grid.shape and all(map(np.allclose, grid.fine, (grid.theta_deg, grid.phi_deg)))
        smooth = np.ones(len(usable), bool)
        for start in range(0, 0 if self.is_dense else len(smooth), _BINS_AT_ONCE):
            part = slice(start, start + _BINS_AT_ONCE)
            smooth[part] = grid.refined(coarse[..., part]).min(axis=(1, 2)) > 0

        chosen = {3: np.flatnonzero(usable & smooth), 1: np.flatnonzero(usable & ~smooth)}
        self.bins, self._blocks, start = np.concatenate(list(chosen.values())), [], 0
        for degree, bins in chosen.items():
            if len(bins):
                part, start = slice(start, start + len(bins)), start + len(bins)
                values = coarse.reshape(-1, len(usable)).take(bins, axis=1)
                self._blocks.append(_Block(degree, part, values, grid.basis(1, grid.fine[1], degree)))
        self._down = np.hstack([grid.basis(0, grid.fine[0], block.degree) for block in self._blocks])
        # Small products are much quicker without a transposed factor.
        self._up, self._backwards = self._down.T.copy(), [block.across.T.copy() for block in self._blocks]
        self._covered = grid.covers(*grid.fine)

    def forward(self, images: Array) -> Array:
        count, rows = len(images), self.grid.shape[0]
        if self.is_dense:
            return images.reshape(count, -1) @ self._blocks[0].coarse
        counts, folded = np.empty((count, len(self.bins)), np.float32), self._up @ images
        for k, block in enumerate(self._blocks):
            on_nodes = folded[:, k * rows : (k + 1) * rows].reshape(count * rows, -1) @ block.across
            counts[:, block.bins] = on_nodes.reshape(count, -1) @ block.coarse
        return counts

    def back(self, counts: Array) -> Array:
        count, rows = len(counts), self.grid.shape[0]
        if self.is_dense:
            return (counts @ self._blocks[0].coarse.T).reshape(count, *self.shape)
        spread = np.empty((count, self._down.shape[1], self.shape[1]), np.float32)
        for k, block in enumerate(self._blocks):
            on_nodes = (counts[:, block.bins] @ block.coarse.T).reshape(count * rows, -1)
            spread[:, k * rows : (k + 1) * rows] = (on_nodes @ self._backwards[k]).reshape(count, rows, -1)
        return self._down @ spread

    def sensitivity(self) -> Array:
        """[1, theta, phi]; zero where the scan never came."""
        return self.back(np.ones((1, len(self.bins)), np.float32)) * self._covered


def sky_maps(projector: SkyProjector, counts: Array, background: Array, iterations: int, threads: int) -> Array:
    """MLEM from an evenly bright sky, for each row of counts. A pixel's value is in seconds of the scan's source."""
    sensitivity = projector.sensitivity()
    even = solid_angles(projector.grid.fine[0])[:, None] * (sensitivity > 0)
    even = (even / np.sum(even * sensitivity)).astype(np.float32)
    parts = min(math.ceil(len(counts) / _MAPS_AT_ONCE / threads) * threads, len(counts))
    finished = itertools.count(1)

    def run(rows: Array) -> Array:
        # In units of each measurement's total, so that one floor suits all.
        totals = np.maximum(counts[rows].sum(axis=1, keepdims=True), 1e-30)
        seen, expected_background = (
            (counts[rows] / totals).astype(np.float32),
            (background[rows] / totals + 1e-20).astype(np.float32),
        )
        updates = mlem_updates(
            lambda images: projector.back(seen / (projector.forward(images) + expected_background)),
            sensitivity,
            even.repeat(len(rows), 0),
        )
        for _ in range(iterations):
            images = next(updates)
            done(next(finished))
        return images.clip(0) * totals[..., None].astype(np.float32)

    with (
        progress("Reconstructing", parts * iterations) as done,
        threadpool_limits(threads if projector.is_dense and parts == 1 else 1),
    ):
        return np.concatenate(list(ordered_map(run, np.array_split(np.arange(len(counts)), parts), threads)))
