"""Fit another unit's response to this unit's counts.

Units differ by the turn of their mount, and in each bin by a gain and by what leaks to and from its
neighbours. Each direction may also lean a little towards its own neighbours, which covers the sharp shadows
that a turn's slope misses. How far units differ in these ways is learnt from the counts (empirical Bayes).
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from photopeak._core.arrays import Array
from photopeak.calibration.exposure import Exposure
from photopeak.calibration.neighbours import neighbouring_bins
from photopeak.data.sky_grid import local_weights, spacing_deg

_NEAR_DIRECTIONS = 8
_FEWEST_BINS_TO_LEAN = 100
_SCALES = np.array([0.3, 1, 4, 30, 1000])[:, None, None]  # of the prior's variance: its tails are heavy
_MOST_TERMS, _STACKS_PER_TERM = 60, 4
_ROUNDS, _PRIOR_ROUNDS, _SIZE_ROUNDS = 2, 12, 60  # EM is slow to shrink a prior, but its size alone is cheap to fit
_RIDGE = 1e-5  # above the rounding of float32 sums, which would make terms that are alike seem to tell without limit
_VALUES_AT_ONCE = 1 << 20


class ReferenceFit:
    def __init__(self, directions: Array, bins: tuple[int, ...], reference: Array, usable: Array) -> None:
        """`reference` holds rates [direction, bin], to be believed in the `usable` bins."""
        self._bins, self._usable = bins, usable
        near = neighbouring_bins(np.where(usable, reference, np.nan), bins)
        known = np.isfinite(near)
        filled = np.where(known, near, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        self._reference = np.where(usable, reference, filled).astype(np.float32) + np.float32(1e-9 * reference.mean())
        turn = np.radians(spacing_deg(directions)) / 4
        ahead, behind = (
            [local_weights(directions, Rotation.from_rotvec(s * turn * axis).apply(directions)) for axis in np.eye(3)]
            for s in (1, -1)
        )
        self._turns = np.array([(a - b) @ self._reference for a, b in zip(ahead, behind, strict=True)], np.float32)
        count = min(_NEAR_DIRECTIONS * (len(usable) >= _FEWEST_BINS_TO_LEAN), len(directions) - 1)
        self._near = KDTree(directions).query(directions, list(range(1, count + 2)))[1][:, 1:]

    def fit(self, exposure: Exposure, pilot: Array) -> Array:
        """The source's expected counts. `pilot` is an estimate of them, which sets their variances."""
        reference, seconds, net = self._reference, exposure.seconds, exposure.counts - exposure.background
        gains = pilot.sum(axis=0) / (reference * seconds).sum(axis=0)
        typical = np.median(gains[self._usable])
        to_counts = np.where(self._usable, gains, typical) * seconds
        expected, moved = reference * to_counts, reference
        for _ in range(_ROUNDS):
            weights = self._usable / ((expected + pilot) / 2 + exposure.background + np.float32(0.3))
            moved = self._moved(net - expected + (moved - reference) * to_counts, weights, to_counts)
            expected = self._mixed(moved * typical * seconds, net, weights)
        return np.where(self._usable, expected, pilot)

    def _moved(self, excess: Array, weights: Array, to_counts: Array) -> Array:
        reference = self._reference
        information, score = _normal(
            (self._turns * to_counts).reshape(1, 3, -1), weights.reshape(1, -1), excess.reshape(1, -1)
        )
        turned = np.tensordot(np.linalg.lstsq(information[0], score[0])[0].astype(np.float32), self._turns, 1)
        if self._near.size:
            excess, parts = excess - turned * to_counts, _parts(len(reference), reference.shape[1])
            normals = [_normal(self._leanings(p) * to_counts[p, None], weights[p], excess[p]) for p in parts]
            information, score = map(np.concatenate, zip(*normals, strict=True))
            amounts = _posterior(information, score, alike=True)
            for part in parts:
                turned[part] += (amounts[part, None] @ self._leanings(part))[:, 0]
        return np.maximum(reference + turned, 0.1 * reference)

    def _leanings(self, rows: slice) -> Array:
        """[direction, term, bin]. Geometric means keep a dark bin dark; differences let it light up."""
        own, near = self._reference[rows, None], self._reference[self._near[rows]]
        return np.concatenate([own, np.sqrt(near * own) - own, 0.3 * (near - own)], axis=1)

    def _mixed(self, expected: Array, net: Array, weights: Array) -> Array:
        # What crosses a boundary goes with the density there, which is the geometric mean of its two sides.
        borders = np.sqrt(np.nan_to_num(neighbouring_bins(expected, self._bins)) * expected)
        terms = np.ascontiguousarray(np.concatenate([expected[None], borders]).transpose(2, 0, 1))
        amounts = _by_stacks(*_normal(terms, weights.T, (net - expected).T), self._bins)
        return np.maximum(expected + (amounts[:, None] @ terms)[:, 0].T, 0.05 * expected)


def _parts(rows: int, columns: int) -> list[slice]:
    size = _VALUES_AT_ONCE // columns + 1
    return [slice(start, start + size) for start in range(0, rows, size)]


def _normal(terms: Array, weights: Array, excess: Array) -> tuple[Array, Array]:
    """The normal equations of many regressions: `terms` are [regression, term, value]."""
    weighted = terms * weights[:, None]
    information = (weighted @ terms.mT) * (1 + _RIDGE * np.eye(terms.shape[1]))
    return information, (weighted @ excess[..., None])[..., 0].astype(float)


def _by_stacks(information: Array, score: Array, bins: tuple[int, ...]) -> Array:
    """Each bin's coefficients. Bins along a short axis, such as a bar's depths, share their gain and their leaks.

    If there are enough such stacks, the prior is that of a whole stack, and learns how its bins go together.
    """
    axis, terms = int(np.argmin(bins)), score.shape[1]
    stacks = np.moveaxis(np.arange(len(score)).reshape(bins), axis, -1).reshape(-1, bins[axis])
    size = bins[axis] * terms
    if size > _MOST_TERMS or len(stacks) < _STACKS_PER_TERM * size:
        return _posterior(information, score, alike=False)
    joint = np.einsum("sbij,bc->sbicj", information[stacks], np.eye(bins[axis])).reshape(-1, size, size)
    amounts = np.empty(score.shape, np.float32)
    amounts[stacks] = _posterior(joint, score[stacks].reshape(-1, size), alike=False).reshape(*stacks.shape, terms)
    return amounts


def _posterior(information: Array, score: Array, alike: bool) -> Array:
    """Each regression's coefficients, under a prior that all share and that EM fits to them.

    If the terms are `alike`, the prior has mean zero and one variance; otherwise a full covariance.
    """
    count, terms = score.shape
    strength = np.quantile(np.einsum("gii->gi", information), 0.75, axis=0)
    covariance, mean = np.diag(10 / np.maximum(strength, 1e-3 * strength.max() + 1e-12)), np.zeros(terms)
    shares, root = np.full((len(_SCALES), 1), 1 / len(_SCALES)), None
    for _ in range(_SIZE_ROUNDS if alike else _PRIOR_ROUNDS):
        if root is None or not alike:
            variances, axes = np.linalg.eigh(covariance)
            root = axes * np.sqrt(variances.clip(0))
            sharpness, turns = np.linalg.eigh(root.T @ information @ root)
            sharpness, basis = sharpness.clip(0), root @ turns
        seen = ((score - information @ mean)[:, None] @ basis)[:, 0]
        spread = _SCALES / (1 + _SCALES * sharpness)
        evidence = 0.5 * np.sum(spread * seen**2 + np.log(spread / _SCALES), axis=2) + np.log(shares + 1e-4)
        belief = np.exp(evidence - evidence.max(axis=0))
        belief /= belief.sum(axis=0)
        steps = (basis @ (spread * seen)[..., None])[..., 0]  # [scale, regression, term]
        found = mean + np.sum(belief[..., None] * steps, axis=0)
        shares, weights = belief.mean(axis=1, keepdims=True), (belief / _SCALES[..., 0])[..., None]
        if alike:  # only the prior's size changes, so its axes stay
            growth = np.sum(weights * (spread + (spread * seen) ** 2)) / count / terms
            sharpness, basis = sharpness * growth, basis * np.sqrt(growth)
        else:
            left = np.sum(basis * np.sum(weights * spread, axis=0)[:, None] @ basis.mT, axis=0)
            covariance = (np.tensordot(weights * steps, steps, ((0, 1), (0, 1))) + left) / count
            mean = mean + np.sum(weights * steps, axis=(0, 1)) / weights.sum()
    return found.astype(np.float32)
