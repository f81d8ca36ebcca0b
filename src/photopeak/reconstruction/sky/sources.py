"""Point sources in an imager's counts, added one at a time for as long as the Poisson likelihood asks for them.

The sky map is not searched for peaks, since MLEM also makes peaks out of noise.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import fdtrc, xlogy

from photopeak._core.arrays import Array
from photopeak.data.scan import angle_between_deg, angles_of, unit_vectors
from photopeak.data.sky_grid import local_weights, tangents
from photopeak.reconstruction.sky.projector import SkyProjector

_LEAST_GAIN = 30.0  # of deviance, over the misfit that is left: chance gives that once in about 100,000
_FURTHER_CHANCE = 1e-3  # with a dozen bins, a second source could mend any misfit
_ROUGHNESS_SHARE = 0.4  # about as much of it as a ghost source could take up
_LEAST_SHARE = 0.03  # of the strongest source's counts; the matrix's own errors make fainter ghosts
_APART_STEPS = 1.5  # nearer sources than this are one, seen through errors of interpolation
_CLUMP_STEPS = 2.1
_MOST_COMPONENTS = 12
_MOST_CREDIT = 18.0
_GROSS_MISFIT = 10.0  # two more sources may mend it, though one does not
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
        self._roughness = _roughness(self._nodes, self._responses)

    def find(self, counts: Array, background: Array) -> list[dict[str, float]]:
        """Strongest first. `strength` is in seconds of the scan's source, and `error_deg` is statistical."""
        net, nowhere = max(counts.sum() - background.sum(), 1), np.empty((0, 3))
        fit = self._refine(counts, background, nowhere, np.full(2, net / self._diffuse.sum()))
        # Over a known background, an excess in every bin is evidence too, though the diffuse patterns take it.
        credit = min(self._evaluate(counts, background, nowhere, np.zeros(2)).deviance - fit.deviance, _MOST_CREDIT)
        credit *= background.any()
        ghostly, trial = _ROUGHNESS_SHARE * self._roughness * net, fit
        for found in range(min(_MOST_COMPONENTS, (len(counts) - 1) // 3)):
            freedom, starts = len(counts) - 3 * found - 3, [self._with_one_more(counts, trial)]
            if found == 1:
                clumps = self._clumps(counts, background)
            if found and len(clumps[0]) > found:
                starts.append((clumps[0][: found + 1], np.append(clumps[1][: found + 1], [0, 0])))
            trial = min((self._refine(counts, background, *start) for start in starts), key=lambda f: f.deviance)
            gain, misfit = fit.deviance - trial.deviance, _dispersion(counts, trial.expected, freedom)
            added = found + 1 - len(fit.directions)
            if len(fit.directions):
                is_real = gain > _LEAST_GAIN * misfit + ghostly
                is_real = is_real and fdtrc(3 * added, freedom, max(gain, 0) / 3 / added / misfit) < _FURTHER_CHANCE
            else:
                is_real = bool(gain > (added * _LEAST_GAIN - credit) * misfit)
            if is_real:
                fit, made = trial, self._counts_of(trial)
                if made.min() < _LEAST_SHARE / 2 * made.max():
                    break
            elif added > 1 or misfit < _GROSS_MISFIT:
                break
        if not len(fit.directions):
            return []
        # A diffuse part that is not needed only loosens the directions.
        bare = self._refine(counts, background, fit.directions, np.append(fit.strengths[:-2], [0, 0]), diffuse=False)
        is_needed = bare.deviance - fit.deviance > _LEAST_GAIN * _dispersion(counts, fit.expected, freedom) + ghostly
        return self._describe(counts, fit if is_needed else bare)

    def _with_one_more(self, counts: Array, fit: _Fit) -> tuple[Array, Array]:
        """A start with the node whose pattern best matches what is left over, beside those in the fit."""
        weights = 1 / ((fit.expected + counts) / 2 + 0.5)
        held = np.vstack([self._projector.towards(fit.directions), self._diffuse])[fit.strengths > 0]
        cross = self._responses @ (held * weights).T.astype(np.float32)
        power = self._squares @ weights.astype(np.float32)
        own = power - np.sum(cross @ np.linalg.pinv(held * weights @ held.T) * cross, axis=1) + 1e-4 * power
        score = self._responses @ ((counts - fit.expected) * weights).astype(np.float32)
        best = np.argmax(score / np.sqrt(own))
        strengths = np.insert(fit.strengths, len(fit.directions), max(score[best] / power[best], 1e-12))
        return np.vstack([fit.directions, self._nodes[best]]), strengths

    def _clumps(self, counts: Array, background: Array) -> tuple[Array, Array]:
        """Directions and strengths from least squares on all nodes at once, which has no false minima."""
        weights = 1 / np.sqrt(counts + 1 + 1e-3 * counts.mean())
        patterns = np.vstack([self._responses, self._diffuse]) * weights
        strengths = nnls(patterns.T, (counts - background) * weights, maxiter=100 * len(patterns))[0][:-2]
        groups = self._groups(self._nodes, strengths * self._responses.sum(axis=1), _CLUMP_STEPS)
        sums = np.array([strengths[members] @ self._nodes[members] for members in groups]).reshape(-1, 3)
        sizes = np.linalg.norm(sums, axis=1)
        return sums / sizes[:, None], sizes

    def _groups(self, directions: Array, sizes: Array, steps: float) -> list[Array]:
        """The directions within so many steps of the largest, and so on with the rest; the largest sum first."""
        left, groups = sizes > 0, []
        while left.any():
            apart = angle_between_deg(directions, directions[np.argmax(sizes * left)])
            groups.append(np.flatnonzero(left & (apart < steps * self._projector.grid.step_deg)))
            left[groups[-1]] = False
        return sorted(groups, key=lambda members: -sizes[members].sum())

    def _evaluate(self, counts: Array, background: Array, directions: Array, strengths: Array) -> _Fit:
        expected = background + strengths @ np.vstack([self._projector.towards(directions), self._diffuse]) + 1e-9
        return _Fit(
            directions, strengths, expected, float(2 * np.sum(xlogy(counts, counts / expected) - counts + expected))
        )

    def _slopes(self, fit: _Fit) -> Array:
        """[parameter, bin]: of the expected counts by each strength, then by two turns of each source."""
        turns = _NUDGE_RAD * tangents(fit.directions)
        nudged = np.stack([fit.directions[:, None] + turns, fit.directions[:, None] - turns]).reshape(-1, 3)
        patterns = self._projector.towards(np.vstack([fit.directions, nudged]))
        own, ahead, behind = np.split(patterns, [len(fit.directions), 3 * len(fit.directions)])
        turning = (ahead - behind) * np.repeat(fit.strengths[:-2], 2)[:, None] / (2 * _NUDGE_RAD)
        return np.vstack([own, self._diffuse, turning])

    def _refine(
        self, counts: Array, background: Array, directions: Array, strengths: Array, diffuse: bool = True
    ) -> _Fit:
        """Fisher scoring, damped as Levenberg and Marquardt do, with no strength below zero."""
        fit, damping, sizes = self._evaluate(counts, background, directions, strengths), 1e-4, len(strengths)
        for _ in range(_STEPS):
            slopes = self._slopes(fit)
            score = slopes @ (counts / fit.expected - 1)
            slopes = slopes * np.append((fit.strengths > 0) | (score[:sizes] > 0), np.ones(len(score) - sizes))[:, None]
            slopes[sizes - 2 : sizes] *= diffuse
            information = slopes / np.maximum(fit.expected, 1e-2 * np.minimum(counts, 1)) @ slopes.T
            free = np.diag(information) > 0
            information, step = information[np.ix_(free, free)], np.zeros(len(score))
            while True:
                step[free] = np.linalg.solve(information + damping * np.diag(np.diag(information)), score[free])
                moved = (
                    fit.directions + (step[sizes:].reshape(-1, 1, 2).clip(-0.3, 0.3) @ tangents(fit.directions))[:, 0]
                )
                moved = unit_vectors(*self._projector.grid.nearest_within(*angles_of(moved)))
                trial = self._evaluate(counts, background, moved, np.maximum(fit.strengths + step[:sizes], 0))
                if trial.deviance <= fit.deviance:
                    break
                if (damping := damping * 10) > 1e3:
                    return fit
            if fit.deviance - trial.deviance < 0.02 + 1e-4 * trial.deviance:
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
        groups, sources = self._groups(fit.directions, made, _APART_STEPS), []
        for members in groups:
            if made[members].sum() >= _LEAST_SHARE * made[groups[0]].sum():
                theta, phi = angles_of(fit.strengths[members] @ fit.directions[members])
                source = {
                    "theta_deg": theta,
                    "phi_deg": phi,
                    "error_deg": np.degrees(np.sqrt(variances[members].min())),
                }
                source |= {"counts": made[members].sum(), "strength": fit.strengths[members].sum()}
                sources.append({name: float(value) for name, value in source.items()})
        return sorted(sources, key=lambda source: -source["strength"])


def _roughness(nodes: Array, responses: Array) -> float:
    """The deviance per count that the matrix's own noise causes, judged by leaving out some nodes in turn."""
    if len(nodes) < 2:
        return 0.0
    some = slice(None, None, len(nodes) // 50 + 1)
    others = local_weights(nodes, nodes[some], leave_out=True).astype(np.float32) @ responses
    misses = 4 * (np.sqrt(others.clip(0)) - np.sqrt(responses[some])) ** 2
    return float(np.quantile(misses.sum(axis=1) / responses[some].sum(axis=1), 0.4))


def _dispersion(counts: Array, expected: Array, freedom: int) -> float:
    """How much more the counts scatter than Poisson's law says; at least 1."""
    return max(float(np.sum((counts - expected) ** 2 / ((counts + expected) / 2 + 0.5))) / freedom, 1.0)
