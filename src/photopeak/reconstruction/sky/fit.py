"""Point sources fitted to counts, by Poisson quasi-likelihood (Wedderburn 1974).

That is least squares, with weights from the fit itself. With counting noise alone it gives the Poisson
maximum. The noise of a measured background and the matrix's error simply add to the variance.
"""

from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from photopeak._core.arrays import Array
from photopeak.data.sky_grid import tangents
from photopeak.reconstruction.sky.background import Background
from photopeak.reconstruction.sky.least_squares import Noise, orthonormal, without
from photopeak.reconstruction.sky.patterns import Patterns

_STEPS, _SETTLED, _LONGEST_TURN_RAD = 30, 0.03, 0.4
_LEAST_VARIANCE = 0.01  # of the mean, so that a stray count in a dark bin does not decide a fit


class Fit:
    """Sources in `directions`, with `strengths` in seconds of the scan's source, over a background at `levels`.

    `misfit` is a further variance and further random patterns, for what the model does not explain.
    """

    def __init__(
        self,
        patterns: Patterns,
        seen: Array,
        background: Background,
        directions: Array,
        strengths: Array,
        levels: Array,
        misfit: tuple[Array, Array] | None = None,
    ) -> None:
        self.patterns, self.seen, self.background, self.misfit = patterns, seen, background, misfit
        self.directions, self.strengths, self.levels = directions, strengths, levels
        self.own = patterns.towards(directions).astype(float)
        from_sources = strengths @ self.own
        self.terms = terms = background.terms(levels, from_sources)
        self.net, self.third_cumulant = seen - terms.fixed, terms.third_cumulant + from_sources
        variance = terms.variance + from_sources
        variance = np.maximum(variance, _LEAST_VARIANCE * variance.mean() + 1e-12)
        # Sources are judged by the matrix's error along their own patterns, and the residuals by its average.
        variance, self.residual_variance = variance + strengths**2 * patterns.noise(directions) @ self.own
        self.counting_sigma = np.sqrt(variance)
        if misfit is None:
            self.noise = Noise(variance, terms.random)
        else:
            self.noise = Noise(variance + misfit[0], np.vstack([terms.random, misfit[1]]))

    @cached_property
    def turning(self) -> Array:
        """[2 x source, bin]: the change of the counts as each source turns by a radian."""
        return (self.patterns.slopes(self.directions) * self.strengths[:, None, None]).reshape(-1, len(self.seen))

    @cached_property
    def misses(self) -> list[Array]:
        """`Patterns.misses` for each source."""
        return [self.patterns.misses(direction) for direction in self.directions]

    @cached_property
    def bends(self) -> list[Array]:
        """`Patterns.bends` for each source, at its strength."""
        return [x * self.patterns.bends(at) for at, x in zip(self.directions, self.strengths, strict=True)]

    @cached_property
    def diffuse(self) -> Array:
        """The background's free patterns that are in use."""
        return self.terms.free[self.levels[: len(self.terms.free)] > 0]

    @cached_property
    def free(self) -> Array:
        """Every pattern of which the fit can take more or less."""
        return np.vstack([self.own, self.diffuse, self.turning])

    def but(self, directions: Array, strengths: Array, levels: Array, misfit: tuple[Array, Array] | None) -> "Fit":
        return Fit(self.patterns, self.seen, self.background, directions, strengths, levels, misfit)

    def refined(self) -> "Fit":
        """Gauss-Newton steps in the directions, with the amounts solved for at each (variable projection)."""
        fit, damping = self, 1e-4
        for _ in range(_STEPS):
            better, gain, damping = fit._step(damping)
            change = np.abs(np.log(better.noise.variance / fit.noise.variance)).mean()
            fit = better
            if gain < _SETTLED and change < _SETTLED:
                break
        return fit

    def _step(self, damping: float) -> tuple["Fit", float, float]:
        noise, count = self.noise, len(self.directions)
        net, diffuse = noise.whiten(self.net), noise.whiten(self.terms.free)

        def solved(own: Array) -> tuple[Array, Array, Array]:
            columns = np.vstack([noise.whiten(own), diffuse])
            sizes = np.linalg.norm(columns, axis=1) + 1e-300
            amounts = nnls((columns / sizes[:, None]).T, net, maxiter=300)[0] / sizes if len(columns) else sizes
            return amounts, net - amounts @ columns, columns

        directions, (amounts, left, columns), gain = self.directions, solved(self.own), 0.0
        if count:
            slopes = self.patterns.slopes(directions) * amounts[:count, None, None]
            slopes = without(orthonormal(columns[amounts > 0]), noise.whiten(slopes.reshape(2 * count, -1)))
            information = slopes @ slopes.T
            for _ in range(6):
                damped = information + np.diag(damping * np.diag(information) + 1e-3)
                turns = np.linalg.solve(damped, slopes @ left).reshape(-1, 1, 2)
                turns *= min(1, _LONGEST_TURN_RAD / (np.abs(turns).max() + 1e-30))
                moved = self.patterns.within(directions + (turns @ tangents(directions))[:, 0])
                tried = solved(self.patterns.towards(moved))
                if (change := left @ left - tried[1] @ tried[1]) > -1e-3:
                    # At a huge misfit, small gains mean nothing.
                    gain = change / max(left @ left / len(left), 1)
                    directions, (amounts, left, _), damping = moved, tried, damping / 10
                    break
                damping = max(damping * 10, 1e-3)
        levels = self.background.updated(self.levels, amounts[count:], -left[len(self.seen) :])
        return self.but(directions, amounts[:count], levels, self.misfit), gain, min(damping, 1.0)
