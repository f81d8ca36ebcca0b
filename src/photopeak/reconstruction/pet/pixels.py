"""Ends that are known only as a pixel are spread over that pixel, at random.

Left in the pixels' middles, the lines would miss some voxels and bins and crowd in others, which shows as rings. Spread
out, they fill the space of lines as the sensitivity and the sinograms take them to.
"""

from typing import Protocol

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.locate import locate
from photopeak.detector.model import Detector

_SAME_MM = 0.15  # a file's rounding may move the ends in one pixel so far apart
_FEWEST_LINES, _ENDS_PER_LEVEL, _SHARE_ON_LEVELS = 50, 4, 0.98
_NEIGHBOURS = 12


class Pixels(Protocol):
    size_mm: Array  # tangential, axial and in depth

    def spread(self, points: Array, random: np.random.Generator) -> Array:
        """Each of the points [n, 3], moved to somewhere in its pixel."""


def find_pixels(endpoints: Array, detector: Detector | None, attenuation_per_mm: float = 0.0) -> Pixels | None:
    """From a sample of lines, with any gantry at rest. None if their ends are continuous."""
    points = np.unique(endpoints, axis=0).reshape(-1, 3).astype(float)
    if len(points) < 2 * _FEWEST_LINES:
        return None
    if detector is None:
        return _in_rings(points)
    solid = detector.solid
    local = locate(detector, points)[1]
    pitches = [_pitch(values) for values in solid.to_local(local, solid.sector(local)).T]
    if pitches[0] is None or pitches[1] is None:
        return None
    whole = np.ptp(solid.local_bounds, axis=0)
    size = np.array([0.0 if pitch is None else min(pitch, most) for pitch, most in zip(pitches, whole, strict=True)])
    if solid.lattice:
        size[:2] = np.minimum(size[:2], solid.lattice.pitch)
    return _InModules(detector, size, attenuation_per_mm if pitches[2] == np.inf else None)


def _pitch(values: Array) -> float | None:
    """Of the few levels that the values keep to: infinite if there is one, and None if they keep to none."""
    ordered = np.sort(values)
    firsts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > _SAME_MM)
    counts = np.diff(firsts, append=len(ordered))
    is_level = ordered[firsts + counts - 1] - ordered[firsts] <= _SAME_MM
    if counts[is_level].sum() < _SHARE_ON_LEVELS * len(values) or _ENDS_PER_LEVEL * len(firsts) > len(values):
        return None
    levels = (np.add.reduceat(ordered, firsts) / counts)[is_level]
    return float(np.quantile(np.diff(levels), 0.5, method="lower")) if len(levels) > 1 else np.inf


class _InModules:
    """With an `attenuation_per_mm` the ends have no depth, and get one as photons that enter at the front would."""

    def __init__(self, detector: Detector, size_mm: Array, attenuation_per_mm: float | None) -> None:
        self._detector, self.size_mm, self._per_mm = detector, size_mm, attenuation_per_mm

    def spread(self, points: Array, random: np.random.Generator) -> Array:
        solid, chance = self._detector.solid, random.random(points.shape)
        module, local = locate(self._detector, points)
        sector, moves = solid.sector(local), (chance - 0.5) * self.size_mm
        if self._per_mm:
            depth = -np.log1p(chance[:, 2] * np.expm1(-self._per_mm * self.size_mm[2])) / self._per_mm
            moves[:, 2] = solid.local_bounds[0, 2] + depth - solid.to_local(local, sector)[:, 2]
        return self._detector.placement.to_scanner(local + np.einsum("ni,nij->nj", moves, solid.frames[sector]), module)


class _InRings:
    """Seen along z, a pixel reaches half way to its neighbours: those beside it, and any in other layers."""

    def __init__(self, places: Array, axial_mm: float) -> None:
        from scipy.spatial import KDTree  # slow to import

        self._tree = KDTree(places)
        apart, near = self._tree.query(places, min(_NEIGHBOURS, len(places)))
        ways = (places[near] - places[:, None]) / np.maximum(apart, _SAME_MM)[..., None]
        outwards = places / np.maximum(np.linalg.norm(places, axis=1, keepdims=True), _SAME_MM)
        is_beside = np.abs(np.einsum("nki,ni->nk", ways, outwards)) < np.sqrt(0.5)
        beside = np.where(is_beside & (apart > _SAME_MM), apart, np.inf)
        self._tangents = ways[np.arange(len(places)), beside.argmin(axis=1)]
        is_behind = np.abs(np.einsum("nki,ni->nk", ways, self._tangents)) < np.sqrt(0.5)
        behind = np.where(is_behind & (apart > _SAME_MM), apart, np.inf)
        width, depth = (np.quantile(x.min(axis=1), 0.5, method="lower") for x in (beside, behind))
        self.size_mm = np.nan_to_num([width, axial_mm, depth], posinf=0.0)

    def spread(self, points: Array, random: np.random.Generator) -> Array:
        x, y = self._tangents[self._tree.query(points[:, :2])[1]].T
        beside, along, behind = ((random.random(points.shape) - 0.5) * self.size_mm).T
        return points + np.column_stack([beside * x - behind * y, beside * y + behind * x, along])


def _in_rings(points: Array) -> Pixels | None:
    if (axial_mm := _pitch(points[:, 2])) is None:
        return None
    places = np.unique(points[:, :2].round(2) + 0.0, axis=0)
    return _InRings(places, axial_mm) if 1 < len(places) <= len(points) / _ENDS_PER_LEVEL else None
