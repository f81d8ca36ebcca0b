"""The score test for one more source, in every direction at once, and its threshold."""

import numpy as np
from scipy.special import ndtr, ndtri

from photopeak._core.arrays import Array
from photopeak.reconstruction.sky.fit import Fit
from photopeak.reconstruction.sky.least_squares import orthonormal, without

_DRAWS = 96  # give the false-alarm rate to about a tenth of itself


class Search:
    """At each node, the best `strengths` of one more source, their `errors`, and the ratios `scores`.

    The `free` patterns and the fit's random ones take up what they can.
    """

    def __init__(self, fit: Fit, free: Array) -> None:
        self._fit, noise, patterns = fit, fit.noise, fit.patterns
        self._basis = np.vstack([noise.basis, orthonormal(noise.whiten(free))])
        self._bins = len(fit.seen)
        power = patterns.squares @ (1 / noise.variance).astype(np.float32)
        # The floor is single precision's, where the other patterns take up nearly all.
        own = np.maximum(power - np.sum(self._products(self._basis) ** 2, axis=1), 0) + 1e-5 * power
        self.errors = 1 / np.sqrt(own, dtype=float)
        self._left = without(self._basis, noise.whiten(fit.net))
        self.scores = self._products(self._left[None])[:, 0] * self.errors
        self.strengths = self.scores * self.errors

    def _products(self, whitened: Array) -> Array:
        """[node, row]"""
        return self._fit.patterns.responses @ (whitened[:, : self._bins] / self._fit.noise.sigma).T.astype(np.float32)

    def _unit_patterns(self, nodes: Array) -> Array:
        whitened = self._fit.noise.whiten(self._fit.patterns.responses[nodes])
        return without(self._basis, whitened) * self.errors[nodes, None]

    def significance(self, node: int) -> float:
        """The score as a normal deviate. Few counts skew it, so it is read as a Poisson count of the same skew."""
        weights = self._unit_patterns(np.array([node]))[0, : self._bins] / self._fit.noise.sigma
        score, skew = float(self.scores[node]), float(weights**3 @ self._fit.third_cumulant)
        if score <= 0 or (excess := score * skew) < 1e-4:
            return score
        return float(np.sqrt(2 * ((1 + excess) * np.log1p(excess) - excess)) / skew)

    def scatter(self, node: int) -> float:
        """The RMS of what a source there would still leave over, in units of the noise; at least 1."""
        return float(np.sqrt(max((self._left @ self._left - self.scores[node] ** 2) / self._bins, 1)))

    def threshold(self, false_alarm: float) -> float:
        """The score that noise alone passes somewhere in the sky with that chance.

        Each simulated sky is made to pass it at one node, and counts as one over the number of nodes that do. That
        is as precise for rare alarms as for common ones (Owen, Maximov and Chertkov 2019, arXiv:1710.06965).
        """
        rng, nodes, each = np.random.default_rng(0), len(self.scores), np.arange(_DRAWS)
        chosen = ((each + 0.5) * nodes / _DRAWS).astype(int)
        noise = without(self._basis, rng.standard_normal((_DRAWS, self._basis.shape[1]), np.float32))
        products = self._products(np.vstack([noise, self._unit_patterns(chosen)])) * self.errors[:, None]
        scores, correlations = products[:, :_DRAWS], products[:, _DRAWS:]
        rest, tails = scores - correlations * scores[chosen, each], (rng.permutation(_DRAWS) + 0.5) / _DRAWS
        level = -ndtri(false_alarm / nodes)
        for _ in range(3):
            passing = np.sum(rest - correlations * ndtri(tails * ndtr(-level)) > level, axis=0)
            level = -ndtri(false_alarm / max(nodes * np.mean(1 / np.maximum(passing, 1)), 1))
        return float(level)
