"""The verdict on an imager's counts: background alone, point sources, or something that neither explains.

Nested models are fitted: the background, and then one source more for as long as the score test asks for it.
Each is then allowed a misfit, and the likeliest stands. A source and a foreign misfit have the same price: the
square of the score that noise passes at the false-alarm rate. The sky map is not searched for peaks, since MLEM
also makes peaks out of noise.
"""

from typing import Any

import numpy as np
from scipy.special import ndtri

from photopeak._core.arrays import Array
from photopeak.data.scan import SystemMatrix, angle_between_deg, angles_of
from photopeak.reconstruction.sky.background import RATE_DRIFT, MeasuredBackground, UnknownBackground
from photopeak.reconstruction.sky.fit import Fit
from photopeak.reconstruction.sky.least_squares import Noise
from photopeak.reconstruction.sky.misfit import Misfit, weigh, weigh_interpolation
from photopeak.reconstruction.sky.patterns import Patterns
from photopeak.reconstruction.sky.projector import SkyProjector
from photopeak.reconstruction.sky.regions import Region, region_of
from photopeak.reconstruction.sky.search import Search

_MOST_SOURCES = 8
_MOST_OUTSIDE = 0.4  # a source is listed only if it is less likely than this to lie beyond the scanned directions
_UNKNOWN_SHAPE = 0.2  # the RMS by which an unknown background may differ from its model, and still be called one


class SourceFinder:
    def __init__(self, matrix: SystemMatrix, projector: SkyProjector, false_alarm: float) -> None:
        self._patterns, self._false_alarm = Patterns(matrix, projector), false_alarm
        self._unknown, self._activity_bq = UnknownBackground(self._patterns), matrix.acquisition.activity_bq

    def find(self, seen: Array, background: Array | None, exposure: float, seconds: float | None) -> dict[str, Any]:
        """`seen` and `background` are counts in the projector's bins, and `exposure` is the ratio of their times."""
        if not seen.any():
            return {"verdict": "background", "sources": [], "unexplained_share": 0.0, "weakest_counts": None}
        model: MeasuredBackground | UnknownBackground
        if background is None:
            model, levels = self._unknown, self._unknown.start_for(seen)
        else:
            model = MeasuredBackground(self._patterns, seen, background, exposure)
            levels = np.array([(seen.sum() + 1) / (background.sum() + 1) / exposure])
        empty = Fit(self._patterns, seen, model, np.empty((0, 3)), np.empty(0), levels).refined()
        search = Search(empty, empty.free)
        threshold = search.threshold(self._false_alarm)
        rare = -ndtri(self._false_alarm)
        # A rate far above the measured one would drown the search in the background's own noise.
        is_excess = background is not None and np.log(empty.levels[0]) > rare * RATE_DRIFT
        fits = _nested_fits(empty, search, threshold, is_excess)
        fit, misfit = _likeliest(fits, threshold**2, is_excess)
        fit, regions = _standing_out(fit, misfit, threshold)
        sources = [self._describe(fit, k, x, seconds) for k, x in regions.items() if x.outside < _MOST_OUTSIDE]
        is_unexplained = len(sources) < len(regions)
        if background is None:
            is_unexplained |= misfit.foreign_share > _UNKNOWN_SHAPE
        else:
            is_unexplained |= misfit.foreign_share > 0 or np.log(fit.levels[0]) > rare * RATE_DRIFT
        answer: dict[str, Any] = {
            "verdict": "sources" if sources else "unexplained" if is_unexplained else "background",
            "sources": sources,
            "unexplained_share": misfit.foreign_share,
            "sources_outside": len(regions) - len(sources),
            "weakest_counts": None,
        }
        if background is not None:
            answer["background_rate"] = float(fit.levels[0])
        if not sources:
            answer |= self._weakest(Search(fit, fit.free), threshold, seconds)
        return answer

    def _describe(self, fit: Fit, k: int, region: Region, seconds: float | None) -> dict[str, float]:
        (theta, phi), total = angles_of(fit.directions[k]), fit.own[k].sum()
        source = {
            "theta_deg": theta,
            "phi_deg": phi,
            "error_deg": region.radii_deg[0],
            "error_95_deg": region.radii_deg[1],
            "significance": region.significance,
            "counts": fit.strengths[k] * total,
            "counts_error": region.strength_error * total,
            "strength": fit.strengths[k] / (seconds or 1),
        }
        if self._activity_bq and seconds:
            source["activity_bq"] = source["strength"] * self._activity_bq
        return {name: float(value) for name, value in source.items()}

    def _weakest(self, search: Search, threshold: float, seconds: float | None) -> dict[str, float]:
        """The source that would be found half of the time, in the median direction."""
        strengths, patterns = threshold * search.errors, self._patterns

        def median(values: Array) -> float:
            return float(np.quantile(values, 0.5, weights=patterns.areas, method="inverted_cdf"))

        weakest = {"weakest_counts": median(strengths * patterns.totals)}
        if self._activity_bq and seconds:
            weakest["weakest_activity_bq"] = median(strengths) / seconds * self._activity_bq
        return weakest


def _nested_fits(empty: Fit, search: Search, threshold: float, is_excess: bool) -> list[Fit]:
    """With no source, with one, and so on. An excess over a measured background is always tried as a source."""
    fits, patterns = [empty], empty.patterns
    while len(fits) <= min(_MOST_SOURCES, max(len(empty.seen) // 3, 1)):
        fit, node = fits[-1], int(search.scores.argmax())
        strength, levels = min(search.strengths[node], fit.seen.sum() / patterns.totals[node]), fit.levels
        if is_excess and len(fits) == 1:
            node = int(np.argmax(np.log(patterns.responses) @ fit.seen - np.log(patterns.totals) * fit.seen.sum()))
            strength, levels = fit.seen.sum() * (1 - 1 / levels[0]) / patterns.totals[node], np.ones(1)
        elif search.significance(node) < threshold * (search.scatter(node) if len(fit.directions) > 2 else 1):
            break
        directions, strengths = np.vstack([fit.directions, patterns.nodes[node]]), np.append(fit.strengths, strength)
        more = fit.but(directions, strengths, levels, None).refined()
        if not (kept := more.strengths > 0).all():
            more = more.but(more.directions[kept], more.strengths[kept], more.levels, None)
        if len(more.directions) <= len(fit.directions) and len(fits) > len(more.directions) + 1:
            break  # sources only change places
        fits.append(more)
        search = Search(more, more.free)
        if search.scores.max() > threshold:  # which may be no more than the error of a bright source's pattern
            allowing = more.but(
                more.directions, more.strengths, more.levels, weigh_interpolation(more, more.noise).noise
            )
            search = Search(allowing, more.free)
    return fits


def _likeliest(fits: list[Fit], price: float, is_excess: bool) -> tuple[Fit, Misfit]:
    """Sources nearer than a step of the scan cannot be told from one and an error of interpolation."""

    def is_resolved(fit: Fit) -> bool:
        apart = angle_between_deg(fit.directions[:, None], fit.directions)
        return bool(np.all(apart[np.triu_indices(len(apart), 1)] > fit.patterns.grid.scan_step_deg))

    fits = list(filter(is_resolved, fits))
    variance = fits[-1].residual_variance
    weighed: list[tuple[float, Fit, Misfit]] = []
    for fit in fits:
        if len(fit.directions) > 2 and weighed and isinstance(fit.background, UnknownBackground):
            # Enough sources can mimic any diffuse sky. If it is a plausible one, the first two must earn their place.
            _, best, its = min(weighed, key=lambda entry: entry[0])
            if not len(best.directions) and its.foreign_share <= _UNKNOWN_SHAPE:
                break
        misfit = weigh(fit, Noise(variance, fit.noise.patterns), price)
        if fit is fits[-1] or misfit.foreign_share or len(fit.directions) or is_excess:  # or the score test refused it
            weighed.append((misfit.cost + price * len(fit.directions), fit, misfit))
    return min(weighed, key=lambda entry: entry[0])[1:]


def _standing_out(fit: Fit, misfit: Misfit, threshold: float) -> tuple[Fit, dict[int, Region]]:
    """Fitted again with its misfit as noise, without the sources that are lost in that. The strongest is first."""
    errors = misfit.interpolation
    while True:
        fit = fit.but(fit.directions, fit.strengths, fit.levels, misfit.noise).refined()
        regions = {int(k): region_of(fit, int(k), errors, misfit) for k in np.argsort(-fit.strengths)}
        if not regions:
            return fit, regions
        least = min(regions, key=lambda k: regions[k].significance)
        is_tested = len(regions) == 1 and not misfit.foreign_share and fit.strengths[least] > 0
        if is_tested or regions[least].significance >= threshold:
            return fit, regions
        fit = fit.but(np.delete(fit.directions, least, axis=0), np.delete(fit.strengths, least), fit.levels, None)
        errors = errors[:least] + errors[least + 1 :]
