"""A scan as the methods see it: flat bins, and exposures that allow for the source's decay."""

from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.scan import Scan, background_counts
from photopeak.detector.isotopes import find_isotope


class Exposure(NamedTuple):
    counts: Array  # [direction, bin]
    seconds: Array  # [direction, 1]: as long as the source, undecayed, would have needed
    background: Array  # [direction, bin], expected counts

    @classmethod
    def of(cls, scan: Scan, half_life_s: float | None) -> "Exposure":
        counts, seconds = scan.counts.reshape(len(scan.counts), -1).astype(np.float32), scan.seconds
        if half_life_s is not None:
            start = seconds.cumsum() - seconds if scan.start_s is None else scan.start_s - scan.start_s.min()
            if start.max() > 20 * half_life_s:
                raise InputError(f"{scan.origin}: the scan lasts over 20 half-lives. Give both times in seconds.")
            rate = np.log(2) / half_life_s
            seconds = np.exp(-rate * start) * -np.expm1(-rate * seconds) / rate
        background = np.broadcast_to(background_counts(scan, *counts.shape).astype(np.float32), counts.shape)
        if not counts.sum(dtype=float) > background.sum(dtype=float):
            raise InputError(f"{scan.origin}: counts holds nothing above the background. Check that the source was on.")
        return cls(counts, seconds[:, None].astype(np.float32), background)

    @property
    def rates(self) -> Array:
        return np.maximum(self.counts - self.background, 0) / self.seconds

    def split(self, share: float | Array, rng: np.random.Generator) -> tuple["Exposure", "Exposure"]:
        """As if each event had gone at random to one of two shorter scans, which are then independent."""
        whole = np.floor(self.counts)
        first = (rng.binomial(whole.astype(np.int64), share) + share * (self.counts - whole)).astype(np.float32)
        shares = np.float32(share), np.float32(1 - share)
        return (
            Exposure(first, self.seconds * shares[0], self.background * shares[0]),
            Exposure(self.counts - first, self.seconds * shares[1], self.background * shares[1]),
        )


def exposure_of(scan: Scan) -> Exposure:
    """The source decays if the scan gives its half-life, or its isotope and the times of its exposures."""
    if scan.half_life_s is not None:
        return Exposure.of(scan, float(scan.half_life_s[0]))
    if scan.start_s is None:
        return Exposure.of(scan, None)
    if (isotope := find_isotope(scan.acquisition.isotope or "")) is None:
        raise InputError(f"{scan.origin} has start_s, but no known isotope. Add half_life_s.")
    return Exposure.of(scan, isotope.half_life_s)
