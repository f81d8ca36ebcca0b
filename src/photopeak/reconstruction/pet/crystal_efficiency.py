"""Efficiencies that are given for each crystal and each pair of crystals, as a factor on any line."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from photopeak._core.arrays import Array

_TURNS, _HEIGHTS = 1024, 256  # cells of the table that finds a crystal
_SAMPLED_PAIRS = 50_000


class CrystalEfficiency:
    """A function of lines [n, 6], relative to the geometric efficiency, which the system model has already.

    `centres` [crystal, 3] are in mm, `own` [crystal] is each one's efficiency, and `of_pairs` gives any further factor
    of two arrays of crystals. If a calibration factor sets their scale, or they cannot be chances, only their ratios
    are used: the median working pair then counts as 1.
    """

    def __init__(
        self, centres: Array, own: Array, of_pairs: Callable[[Array, Array], Array] | None, is_calibrated: bool
    ) -> None:
        self._centres, self._own, self._of_pairs = centres, own, of_pairs
        self._radii = np.hypot(centres[:, 0], centres[:, 1])
        self._radius = float(np.median(self._radii))
        self._low, self._length = centres[:, 2].min(), max(float(np.ptp(centres[:, 2])), 1e-3)
        angles, heights = np.meshgrid(
            (np.arange(_TURNS) + 0.5) * 2 * np.pi / _TURNS - np.pi,
            self._low + self._length * (np.arange(_HEIGHTS) + 0.5) / _HEIGHTS,
            indexing="ij",
        )
        cells = np.stack([self._radius * np.cos(angles), self._radius * np.sin(angles), heights], axis=-1)
        on_wall = np.column_stack([centres[:, :2] * (self._radius / self._radii)[:, None], centres[:, 2]])
        self._nearest = KDTree(on_wall).query(cells)[1]

        first, second = np.random.default_rng(0).integers(len(centres), size=(2, _SAMPLED_PAIRS))
        is_across = np.sum(centres[first, :2] * centres[second, :2], axis=1) < 0
        first, second = first[is_across], second[is_across]
        self._has_solid_angle, self._scale = False, 1.0
        if of_pairs and np.count_nonzero(works := (table := of_pairs(first, second)) > 0) > 1:
            # A table may hold the pairs' solid angles, which must not count twice.
            opening, logs = np.log(self._solid_angle(first, second)[works]), np.log(table[works])
            self._has_solid_angle = bool(np.var(logs - opening) < np.var(logs))
        factors = self._of_crystals(first, second)
        usual = float(np.median(factors[factors > 0])) if factors.any() else 1.0
        self._scale = 1 / usual if is_calibrated or self._has_solid_angle or usual > 1 else 1.0

    def __call__(self, endpoints: Array) -> Array:
        start, way = endpoints[:, :3], endpoints[:, 3:] - endpoints[:, :3]
        return self._of_crystals(self._crystal_ahead(start, -way), self._crystal_ahead(start, way)).astype(np.float32)

    def _of_crystals(self, first: Array, second: Array) -> Array:
        factors = self._scale * self._own[first] * self._own[second]
        if self._of_pairs:
            factors = factors * self._of_pairs(first, second)
        return factors / self._solid_angle(first, second) if self._has_solid_angle else factors

    def _solid_angle(self, first: Array, second: Array) -> Array:
        """Between two patches of a cylinder it goes as the fourth power of the cosine of their line's tilt."""
        squares = (self._centres[first] - self._centres[second]) ** 2 + 1e-9
        return (squares[:, :2].sum(axis=1) / squares.sum(axis=1)) ** 2

    def _crystal_ahead(self, start: Array, way: Array) -> Array:
        """Where a ray leaves the crystals' mean cylinder; and then again, at the radius of the crystal there."""
        run, towards = np.sum(way[:, :2] ** 2, axis=1) + 1e-12, -np.sum(start[:, :2] * way[:, :2], axis=1)
        radii: Array | float = self._radius
        for _ in range(2):
            half = np.sqrt(np.maximum(towards**2 - run * (np.sum(start[:, :2] ** 2, axis=1) - radii**2), 0))
            x, y, z = (start + way * ((towards + half) / run)[:, None]).T
            turn = ((np.arctan2(y, x) / (2 * np.pi) + 0.5) * _TURNS).astype(int) % _TURNS
            height = np.clip((z - self._low) / self._length * _HEIGHTS, 0, _HEIGHTS - 1).astype(int)
            crystals = self._nearest[turn, height]
            radii = self._radii[crystals]
        return crystals
