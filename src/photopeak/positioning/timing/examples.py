"""What a timing estimator learns from: events whose true times are known, or pairs of which only the difference is."""

from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.table import Batch, take

_PHOTOPEAK_FROM = 0.8  # of its energy


class Examples(NamedTuple):
    hits: Batch  # with `entrance_ps`, the label. The two ends of a pair are neighbours, and share an unknown offset
    ends: int  # 1 or 2

    @property
    def size(self) -> int:
        return len(self.hits["entrance_ps"]) // self.ends

    def chosen(self, examples: Array) -> "Examples":
        return Examples(take(self.hits, (self.ends * examples[:, None] + np.arange(self.ends)).ravel()), self.ends)

    def errors(self, entrance_ps: Array) -> Array:
        """One for each example, from an estimate for each end."""
        errors = (entrance_ps - self.hits["entrance_ps"]).reshape(-1, self.ends)
        return errors[:, 0] - errors[:, 1] if self.ends == 2 else errors[:, 0]

    def widths(self, sigma_ps: Array) -> Array:
        return np.linalg.norm(sigma_ps.reshape(-1, self.ends), axis=1)

    def in_photopeak(self, fewest: int = 1) -> "Examples":
        """If those are too few, the next in energy make up the number."""
        energy = self.hits["energy_kev"].reshape(-1, self.ends).min(axis=1)
        lowest = min(_PHOTOPEAK_FROM * np.quantile(energy, 0.9), np.sort(energy)[-fewest:][0])
        return self.chosen(np.flatnonzero(energy >= lowest))


def spread(errors: Array) -> float:
    """The mean distance from the median, which a dark count's rare large error does not rule."""
    return float(np.mean(np.abs(errors - np.median(errors))))
