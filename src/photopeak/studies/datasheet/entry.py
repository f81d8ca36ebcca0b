"""A row of the datasheet, and the statistics that its rows share."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from photopeak._core.arrays import Array
from photopeak.metrics.error_shape import error_widths

_RESAMPLES = 40  # which give a standard error to about 11%


@dataclass(frozen=True)
class Entry:
    """Without a `value`, `how` says why the detector has none. Without an `error`, the value is assumed."""

    key: str  # ends in the unit
    quantity: str
    how: str
    value: float | None = None
    error: float | None = None  # one standard error, from the number of simulated events
    unit: str = ""

    def of(self, isotope: str) -> "Entry":
        return replace(self, key=f"{isotope}_{self.key}", quantity=f"{self.quantity}, {isotope}")


def with_error(statistic: Callable[[Array], float], samples: Array) -> tuple[float, float]:
    """The statistic, and its standard error by Efron's bootstrap."""
    random = np.random.default_rng(0)
    resampled = [statistic(samples[random.integers(len(samples), size=len(samples))]) for _ in range(_RESAMPLES)]
    return float(statistic(samples)), float(np.std(resampled, ddof=1))


def histogram_fwhm(samples: Array) -> float:
    return error_widths(samples)[0]


def measured(key: str, quantity: str, how: str, found: tuple[float, float], unit: str, scale: float = 1.0) -> Entry:
    """`found` is a value and its error, which `scale` brings to the unit. Either is NaN if events were too few."""
    if not np.isfinite(found).all():
        return Entry(key, quantity, "Too few events count for this figure. Choose a larger --scale.")
    return Entry(key, quantity, how, scale * found[0], scale * found[1], unit)


def share_with_error(count: float, total: float) -> tuple[float, float]:
    """Binomial."""
    share = count / total if total else np.nan
    return share, float(np.sqrt(share * (1 - share) / max(total, 1)))
