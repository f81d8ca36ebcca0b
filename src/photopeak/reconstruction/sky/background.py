"""The two models of the counts that no point source made: a measured background, and an unknown one."""

from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.reconstruction.sky.patterns import Patterns

# What is assumed of any site. docs/imager.md states these.
RATE_DRIFT = 0.25  # the standard deviation of the log of a measured background's rate, from then to now
_DIPOLE, _QUADRUPOLE = 0.25, 0.125  # the same of each harmonic of an unknown one's sky, over its mean


class Terms(NamedTuple):
    """A background near its present estimate: `fixed`, plus any positive amount of each `free` pattern, plus noise."""

    fixed: Array
    free: Array
    random: Array  # patterns with amplitudes from N(0, 1)
    variance: Array
    third_cumulant: Array


class MeasuredBackground:
    """`counts` without the source, and `exposure`: the measurement's time over theirs. The one level is the rate."""

    def __init__(self, patterns: Patterns, seen: Array, counts: Array, exposure: float) -> None:
        self._seen, self._counts, self._exposure = seen, counts, exposure
        self._shape = patterns.isotropic / patterns.isotropic.sum()

    def terms(self, levels: Array, from_sources: Array) -> Terms:
        scale = levels[0] * self._exposure
        # Both measurements' counts give the weights. Their sum is independent of their difference, which is tested.
        smooth = self._steadied(self._counts, np.ones(len(self._counts)))
        if from_sources.any():
            # What the sources leave says as much of the background as its share of the variance. Counting the misfit
            # into that keeps a bright source's error from passing for a background of many times the rate.
            rest, counted = self._seen - from_sources, scale * smooth * (1 + scale) + from_sources
            excess = max(np.mean((rest - scale * self._counts) ** 2 / counted), 1)
            trust = scale * smooth / (scale * smooth + from_sources) / excess
            smooth = self._steadied(np.maximum(self._counts + trust * rest, 0), 1 + trust * scale)
        else:
            smooth = self._steadied(self._counts + self._seen, np.full(len(smooth), 1 + scale))
        expected = scale * smooth
        fixed = scale * self._counts - np.log(levels[0]) * expected
        free = np.empty((0, len(smooth)))
        return Terms(fixed, free, RATE_DRIFT * expected[None], expected * (1 + scale), expected * (1 - scale**2))

    def _steadied(self, counts: Array, exposure: Array) -> Array:
        """Rates drawn towards the isotropic pattern as far as the counts allow (empirical Bayes, gamma prior)."""
        usual = self._shape * (counts.sum() + 0.5) / (self._shape @ exposure)
        mean = usual * exposure
        spread = max((np.sum((counts - mean) ** 2 / (mean + 1)) - np.sum(counts / (mean + 1))), 0) / np.sum(
            mean**2 / (mean + 1)
        )
        return usual * (1 + spread * counts) / (1 + spread * mean)

    def updated(self, levels: Array, free: Array, random: Array) -> Array:
        change = RATE_DRIFT * random[0] - np.log(levels[0])
        return levels * np.clip(1 + change, 0.2, 5)


class UnknownBackground:
    """Radiation from a sky that varies smoothly, and counts that lie evenly in the bins, such as the crystal's own.

    The levels are the amounts of these two, and then the amplitudes of the sky's harmonics.
    """

    def __init__(self, patterns: Patterns) -> None:
        x, y, z = patterns.nodes.T
        dipoles = _DIPOLE * np.sqrt(3) * np.array([x, y, z])
        quadrupoles = np.array([x * y, y * z, z * x, (x * x - y * y) / 2, (3 * z * z - 1) / np.sqrt(12)])
        harmonics = np.vstack([dipoles, _QUADRUPOLE * np.sqrt(15) * quadrupoles])
        harmonics -= (harmonics @ patterns.areas)[:, None]
        self._harmonics = harmonics * patterns.areas @ patterns.responses
        behind_share = min(patterns.unscanned, 0.5)
        self._roughness = 0.0  # each bin's own variance, over its squared counts
        if patterns.unscanned and len(patterns.shape) > 1:
            # Nothing is known of the unscanned side, but a stack of bins lit from there is much like its mirror image.
            front = np.vstack([patterns.isotropic, self._harmonics])
            behind = patterns.mirrored(front)
            behind[0] -= front[0]
            self._harmonics = np.vstack([self._harmonics, behind_share * behind])
        elif patterns.unscanned and min(patterns.grid.shape) > 1:
            # Bins without a shape have no mirror image, so the best guess is that it is like the scan's edge. Each bin
            # may then be off by as much as that guess changes the pattern.
            change = patterns.at_edge() - patterns.isotropic
            self._harmonics = np.vstack([self._harmonics, change])
            self._roughness = float(np.sum((behind_share * change) ** 2) / np.sum(patterns.isotropic**2))
        self._free = np.array([patterns.isotropic, np.full_like(patterns.isotropic, patterns.isotropic.mean())])
        self._scan_seconds = patterns.scan_seconds

    def start_for(self, seen: Array) -> Array:
        return np.append([seen.sum() / self._free[0].sum(), 0], np.zeros(len(self._harmonics)))

    def terms(self, levels: Array, from_sources: Array) -> Terms:
        # The two can look alike, so the harmonics go with their sum.
        even, random = levels[:2] @ self._free, levels[:2].sum() * self._harmonics
        expected = np.maximum(even + levels[2:] @ random, even / 4)
        variance = expected + levels[0] ** 2 * self._free[0] / self._scan_seconds + self._roughness * even**2
        return Terms(np.zeros(len(even)), self._free, random, variance, expected)

    def updated(self, levels: Array, free: Array, random: Array) -> Array:
        return np.append(free, random[: len(self._harmonics)])


Background = MeasuredBackground | UnknownBackground
