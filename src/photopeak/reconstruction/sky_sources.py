"""Point sources in an imager's counts, added one at a time for as long as the Poisson likelihood asks for them.

The sky map is not searched for peaks, since MLEM also makes peaks out of noise.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, xlogy

from photopeak.arrays import Array
from photopeak.data.scan import angle_between_deg, angles_of
from photopeak.data.sky_grid import tangents
from photopeak.reconstruction.sky_projector import SkyProjector

_LEAST_GAIN = 30.0  # of deviance, over the misfit that is left: chance gives that once in about 100,000
_FURTHER_CHANCE = 1e-3  # with a dozen bins, a second source could mend any misfit
_LEAST_SHARE = 0.03  # of the strongest source's counts; the matrix's own errors make fainter ghosts
_APART_STEPS = 1.5  # nearer sources than this are one, seen through errors of interpolation
_MOST_COMPONENTS = 12
_STEPS, _NUDGE_RAD = 40, 2e-3


class _Fit(NamedTuple):
    directions: Array
    strengths: Array  # of the sources, then of the diffuse patterns
    expected: Array
    deviance: float


class SourceFinder:
    def __init__(self, projector: SkyProjector) -> None:
        self._projector = projector
        self._nodes, self._responses = projector.nodes()
        self._squares = self._responses**2
        # A background that nobody measured comes from all round, or lies evenly in the bins.
        weights = np.hypot(*self._nodes.T[:2]) + 1e-3
        isotropic = weights @ self._responses / weights.sum()
        self._diffuse = np.array([isotropic, np.full(len(isotropic), isotropic.mean())])

    def find(self, counts: Array, background: Array) -> list[dict[str, float]]:
        """Strongest first. `strength` is in seconds of the scan's source, and `error_deg` is statistical."""
        even = np.full(2, max(counts.sum() - background.sum(), 1) / self._diffuse.sum())
        fit = self._refine(counts, background, np.empty((0, 3)), even)
        for found in range(min(_MOST_COMPONENTS, (len(counts) - 1) // 3)):
            freedom = len(counts) - 3 * found - 3
            trial = self._with_one_more(counts, background, fit)
            gain, misfit = fit.deviance - trial.deviance, _dispersion(counts, trial.expected, freedom)
            if gain < _LEAST_GAIN * misfit or (found and fdtrc(3, freedom, gain / 3 / misfit) > _FURTHER_CHANCE):
                break
            fit = trial
            made = self._counts_of(fit)
            if made[-1] < _LEAST_SHARE / 2 * made.max():
                break
        return self._describe(counts, fit) if len(fit.directions) else []

    def _with_one_more(self, counts: Array, background: Array, fit: _Fit) -> _Fit:
        """From the node whose pattern best matches what is left over, beside the patterns already in the fit."""
        weights = 1 / (fit.expected + 0.5)
        held = (
            np.vstack([self._projector.towards(fit.directions), self._diffuse])
            if len(fit.directions)
            else self._diffuse
        )
        held = held[fit.strengths > 0]
        cross = self._responses @ (held * weights).T.astype(np.float32)
        power = self._squares @ weights.astype(np.float32)
        own = power - np.sum(cross @ np.linalg.pinv(held * weights @ held.T) * cross, axis=1) + 1e-4 * power
        pull = self._responses @ ((counts - fit.expected) * weights).astype(np.float32)
        best = np.argmax(pull / np.sqrt(own))
        strengths = np.insert(fit.strengths, len(fit.directions), max(pull[best], 0) / power[best])
        return self._refine(counts, background, np.vstack([fit.directions, self._nodes[best]]), strengths)

    def _evaluate(self, counts: Array, background: Array, directions: Array, strengths: Array) -> _Fit:
        expected = background + strengths[-2:] @ self._diffuse + 1e-9
        if len(directions):
            expected += strengths[:-2] @ self._projector.towards(directions)
        return _Fit(
            directions, strengths, expected, float(2 * np.sum(xlogy(counts, counts / expected) - counts + expected))
        )

    def _slopes(self, fit: _Fit) -> Array:
        """[parameter, bin]: of the expected counts by each strength, then by two turns of each source."""
        if not len(fit.directions):
            return self._diffuse
        turns = _NUDGE_RAD * tangents(fit.directions)
        nudged = np.stack([fit.directions[:, None] + turns, fit.directions[:, None] - turns]).reshape(-1, 3)
        patterns = self._projector.towards(np.vstack([fit.directions, nudged]))
        own, ahead, behind = np.split(patterns, [len(fit.directions), 3 * len(fit.directions)])
        turning = (ahead - behind) * np.repeat(fit.strengths[:-2], 2)[:, None] / (2 * _NUDGE_RAD)
        return np.vstack([own, self._diffuse, turning])

    def _refine(self, counts: Array, background: Array, directions: Array, strengths: Array) -> _Fit:
        """Fisher scoring, damped as Levenberg and Marquardt do, with no strength below zero."""
        fit, damping, sizes = self._evaluate(counts, background, directions, strengths), 1e-4, len(strengths)
        for _ in range(_STEPS):
            slopes = self._slopes(fit)
            pull = slopes @ (counts / fit.expected - 1)
            slopes = slopes * np.append((fit.strengths > 0) | (pull[:sizes] > 0), np.ones(len(pull) - sizes))[:, None]
            information = slopes / np.maximum(fit.expected, 1e-2 * np.minimum(counts, 1)) @ slopes.T
            free = np.diag(information) > 0
            information, step = information[np.ix_(free, free)], np.zeros(len(pull))
            while True:
                step[free] = np.linalg.solve(information + damping * np.diag(np.diag(information)), pull[free])
                moved = (
                    fit.directions + (step[sizes:].reshape(-1, 1, 2).clip(-0.3, 0.3) @ tangents(fit.directions))[:, 0]
                )
                moved /= np.linalg.norm(moved, axis=1, keepdims=True)
                trial = self._evaluate(counts, background, moved, np.maximum(fit.strengths + step[:sizes], 0))
                if trial.deviance <= fit.deviance:
                    break
                if (damping := damping * 10) > 1e3:
                    return fit
            if fit.deviance - trial.deviance < 0.02:
                return trial
            fit, damping = trial, max(damping / 10, 1e-7)
        return fit

    def _counts_of(self, fit: _Fit) -> Array:
        return fit.strengths[:-2] * self._projector.towards(fit.directions).sum(axis=1)

    def _describe(self, counts: Array, fit: _Fit) -> list[dict[str, float]]:
        slopes, made = self._slopes(fit), self._counts_of(fit)
        slopes[: len(fit.strengths)] *= fit.strengths[:, None]
        covariance = np.linalg.pinv(slopes / fit.expected @ slopes.T, hermitian=True)
        variances = np.diag(covariance)[len(fit.strengths) :].reshape(-1, 2).sum(axis=1)
        variances *= _dispersion(counts, fit.expected, max(len(counts) - 3 * len(made), 1))
        left, sources = made > 0, []
        while left.any():
            first = np.argmax(made * left)
            apart = angle_between_deg(fit.directions, fit.directions[first])
            members = left & (apart < _APART_STEPS * self._projector.grid.step_deg)
            theta, phi = angles_of(fit.strengths[:-2][members] @ fit.directions[members])
            found = (
                theta,
                phi,
                np.degrees(np.sqrt(variances[first])),
                made[members].sum(),
                fit.strengths[:-2][members].sum(),
            )
            sources.append(
                dict(zip(("theta_deg", "phi_deg", "error_deg", "counts", "strength"), map(float, found), strict=True))
            )
            left &= ~members
        most = max((source["counts"] for source in sources), default=0)
        return sorted((s for s in sources if s["counts"] >= _LEAST_SHARE * most), key=lambda s: -s["strength"])


def _dispersion(counts: Array, expected: Array, freedom: int) -> float:
    """How much more the counts scatter than Poisson's law says; at least 1."""
    return max(float(np.sum((counts - expected) ** 2 / (expected + 0.5))) / freedom, 1.0)
