"""Denoise a matrix [direction, bin] whose noise is white, with variance 1.

Bins that shade alike respond alike, so any block of the matrix has low rank. Each block's singular values are
shrunk by the rule of Gavish and Donoho (2017), which has nothing to tune.
"""

import itertools
import warnings
from collections.abc import Iterator

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak.data.scan import angle_between_deg
from photopeak.data.sky_grid import tangents

_BLOCK_VALUES, _BLOCK_BINS = 5000, 90
_FEATURES = 12
_DEGREES = 1, 3, 6  # each band of polynomials ends with one of these
_LARGEST_SIDE = 1500  # of a matrix that is decomposed whole


def shrink(values: Array) -> Array:
    rows, columns = values.shape
    if rows > columns:
        return shrink(values.T).T
    precise = values.astype(float)  # a bright bin's square would drown the noise in float32
    powers, vectors = np.linalg.eigh(precise @ precise.T / columns)
    aspect = rows / columns
    signal = powers > (1 + np.sqrt(aspect)) ** 2
    powers, vectors = powers[signal], vectors[:, signal]
    gains = np.sqrt((powers - aspect - 1) ** 2 - 4 * aspect) / powers
    return ((vectors * gains) @ (vectors.T @ precise)).astype(np.float32)


class Blocks:
    """Random divisions into neighbouring directions and similar bins. Their mean hides any one's seams."""

    def __init__(self, directions: Array, seconds: Array, rates: Array, seed: int) -> None:
        self._directions, self._roots, self._seed = directions, np.sqrt(seconds), seed
        shapes = np.sqrt(rates[:: len(rates) // 500 + 1])
        shapes /= np.linalg.norm(shapes, axis=0) + 1e-20
        self._features = shapes.T @ np.linalg.eigh(shapes @ shapes.T)[1][:, -_FEATURES:]
        self._bin_groups: dict[tuple[int, int], list[Array]] = {}

    def whole(self, values: Array) -> Array:
        """As one block, or as few as are quick to decompose."""
        return self._mean(values, len(values), _LARGEST_SIDE if len(values) > _LARGEST_SIDE else values.shape[1], 1)

    def local(self, values: Array, divisions: int) -> Array:
        bins = min(_BLOCK_BINS, values.shape[1])
        return self._mean(values, _BLOCK_VALUES // bins, bins, divisions)

    def smooth(self, values: Array, patch: int, divisions: int) -> Array:
        """Each block in bands of polynomials over its patch, so that rough bands can vanish. Few bins need that."""
        return self._mean(values, patch, 4 * _BLOCK_BINS, divisions, in_bands=True)

    def _mean(self, values: Array, patch: int, bins: int, divisions: int, in_bands: bool = False) -> Array:
        total = np.zeros_like(values)
        for division in range(divisions):
            groups = self._similar_bins(bins, division)
            for rows in self._patches(patch, division):
                strip, bands = values[rows], self._bands(rows) if in_bands else []
                made = np.empty_like(strip)
                for columns in groups:
                    rest, smooth = strip[:, columns], 0
                    for band in bands:
                        part = band.T @ rest
                        rest, smooth = rest - band @ part, smooth + band @ shrink(part)
                    made[:, columns] = smooth + shrink(rest)
                total[rows] += made
        return total / divisions

    def _similar_bins(self, size: int, division: int) -> list[Array]:
        if (size, division) not in self._bin_groups:
            count, rng = max(round(len(self._features) / size), 1), np.random.default_rng([self._seed, division])
            with warnings.catch_warnings(action="ignore"):  # an empty cluster does no harm
                labels = kmeans2(self._features, count, 3, minit="points", rng=rng)[1]
            self._bin_groups[size, division] = _members(labels)
        return self._bin_groups[size, division]

    def _patches(self, size: int, division: int) -> Iterator[Array]:
        directions, rng = self._directions, np.random.default_rng([self._seed, division, size])
        centres = rng.choice(directions, max(round(len(directions) / size), 1), replace=False)
        for _ in range(2):
            members = _members(KDTree(centres).query(directions)[1])
            centres = np.array([directions[rows].mean(axis=0) for rows in members])
        return iter(members)

    def _bands(self, rows: Array) -> list[Array]:
        """Orthonormal polynomials over a patch, as [direction, term] for each band."""
        directions = self._directions[rows]
        middle = directions[np.argmax(directions @ directions.mean(axis=0))]
        flat = directions @ tangents(middle).T
        arcs = angle_between_deg(directions, middle)
        x, y = (flat * (arcs / (arcs.max() + 1e-9) / (np.linalg.norm(flat, axis=1) + 1e-12))[:, None]).T
        degrees = [degree for degree in _DEGREES if (degree + 1) * (degree + 2) <= len(rows)]
        if not degrees:
            return []
        terms = np.polynomial.polynomial.polyvander2d(x, y, [degrees[-1]] * 2)
        order = np.add.outer(*[np.arange(degrees[-1] + 1)] * 2).ravel()
        ends = [0, *(np.sum(order <= degree) for degree in degrees)]
        basis = np.linalg.qr(terms[:, np.argsort(order, stable=True)[: ends[-1]]] * self._roots[rows])[0]
        return [basis[:, start:end].astype(np.float32) for start, end in itertools.pairwise(ends)]


def _members(labels: Array) -> list[Array]:
    order = np.argsort(labels, stable=True)
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
