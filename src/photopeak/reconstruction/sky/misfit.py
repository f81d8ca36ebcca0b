"""What a fit leaves over, weighed as two kinds of random error by their marginal likelihood.

One is the interpolation between the scanned directions. The other is foreign to the matrix: radiation from
directions or at energies that were not scanned, or bins whose efficiency has changed.
"""

from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.reconstruction.sky.fit import Fit
from photopeak.reconstruction.sky.least_squares import Noise

_NORMAL_COUNTS = 3.0  # a bin that expects fewer is too far from normal to show an excess variance
# The power of the error over that of the misses, each as likely. Leaving a direction out doubles the gap, which
# hardly matters at an edge and matters greatly where the patterns are smooth.
_INTERPOLATION_SIZES = 4.0 ** -np.arange(7)


class Misfit(NamedTuple):
    cost: float  # -2 log likelihood, with the price of any foreign part
    foreign_share: float  # its RMS, over the counts'; 0 if it is not worth its price
    patterned_share: float  # the same, of its part that is like the sources' patterns
    noise: tuple[Array, Array]  # the variance and the patterns to add
    interpolation: list[Array]  # for each source, samples of its error [sample, bin], as `Patterns.misses` are


def weigh_interpolation(fit: Fit, noise: Noise) -> Misfit:
    """With nothing foreign allowed."""
    each = [strength * misses for strength, misses in zip(fit.strengths, fit.misses, strict=True)]
    misses = np.vstack([np.empty((0, len(fit.seen))), *each]) / np.sqrt(2)  # half as they are, and half in single bins
    variance = np.sum(misses**2, axis=0) * (noise.variance > _NORMAL_COUNTS)
    sizes = _INTERPOLATION_SIZES if each else np.zeros(1)
    costs = np.array([noise.plus(size * variance, np.sqrt(size) * misses).cost(fit.net, fit.free) for size in sizes])
    chances = np.exp((costs.min() - costs) / 2)
    cost, size = float(costs.min() - 2 * np.log(chances.mean())), chances @ sizes / chances.sum()
    return Misfit(cost, 0.0, 0.0, (size * variance, np.sqrt(size) * misses), [np.sqrt(size) * x for x in each])


def weigh(fit: Fit, noise: Noise, price: float) -> Misfit:
    """Costs can be compared between fits that are given the same `noise`."""
    bins, is_normal = len(fit.seen), noise.variance > _NORMAL_COUNTS
    cost, _, _, (variance, misses), each = plain = weigh_interpolation(fit, noise)

    # Half of a foreign pattern's power is in the ways that sources differ, and half in single bins, dark ones too.
    total, mean = fit.seen.sum(), fit.patterns.isotropic / fit.patterns.isotropic.sum()
    variety = fit.patterns.variety * total / np.sqrt(np.sum(fit.patterns.variety**2 / mean) + 1e-30)
    rough = total**2 * ((noise.variance / noise.variance.sum()) ** 2 + 1 / bins**2) / 2 * is_normal
    noise = noise.plus(variance, misses)
    # It may also lie in single bins alone, as when their efficiencies have drifted.
    least, size, is_patterned = min(
        (*_best_size(fit, noise, rough, variety[: len(variety) * both]), both) for both in (False, True)
    )
    if least + price >= cost:
        return plain
    patterns = np.vstack([misses, np.sqrt(size) * variety]) if is_patterned else misses
    shares = float(np.sqrt((1 + is_patterned) * size)), float(np.sqrt(is_patterned * size))
    return Misfit(least + price, *shares, (variance + size * rough, patterns), each)


def _best_size(fit: Fit, noise: Noise, variance: Array, patterns: Array) -> tuple[float, float]:
    """The least cost with a multiple of this covariance added, and that multiple.

    It starts from the size at which the misfit would equal the counting noise, and walks downhill.
    """

    def at(size: float) -> tuple[float, float]:
        return noise.plus(size * variance, np.sqrt(size) * patterns).cost(fit.net, fit.free), size

    start = len(variance) / (fit.seen.sum() + 1)
    best = at(start)
    for factor in (3.0, 1 / 3):
        while 1e-3 * start < best[1] * factor < 10 + start and (tried := at(best[1] * factor)) < best:
            best = tried
    return best
