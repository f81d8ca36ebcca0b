"""The peaks of a pulse-height spectrum in any unit: where they are, how wide and how strong, and which line each is.

Peaks are sought with the second derivative of a Gaussian at many widths, and then fitted by Poisson likelihood as
Gaussians on a straight line. Known lines that overlap are fitted together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import find_peaks
from scipy.special import ndtr, xlogy

from photopeak._core.arrays import Array

FWHM_PER_SIGMA = 2.3548
_BINS = 1000  # even in the signal's root, on which a scintillator's peaks are about equally wide
_SIGNIFICANCE = 5.0  # noise alone reaches it in about one spectrum of a thousand
_REACH = 2.5  # of a fit, in sigmas either side
_FITS = 4  # each sets the next one's range
_WIDEST = 0.25  # sigma over the centre
# How far a peak may lie from its line: by the scale's error, and for each factor e of energy by a yield that changes.
_MISMATCH, _NONPROPORTIONALITY = 0.03, 0.05


class Line(NamedTuple):
    kev: float
    chance: float  # photons per decay


@dataclass(frozen=True)
class Peak:
    centre: float
    sigma: float
    counts: float
    sigma_error: float
    counts_error: float
    curve: Array  # [2, point]: signals over the fit's range, and the fitted counts per unit of signal
    line: Line | None = None  # lines that it does not resolve are joined

    @property
    def fwhm(self) -> float:
        """Over the centre."""
        return FWHM_PER_SIGMA * self.sigma / self.centre


class Spectrum:
    """A histogram of signals. It needs some that are positive."""

    def __init__(self, signals: Array) -> None:
        top = 1.3 * np.quantile(signals[signals > 0], 0.9999)
        self.edges = top * np.linspace(0, 1, _BINS + 1) ** 2
        self.counts = np.histogram(signals, self.edges)[0].astype(float)

    def peaks(self, lines: Sequence[Line] = ()) -> list[Peak]:
        """In rising order. Those that are none of the `lines` may be escape peaks, backscatter or a Compton edge."""
        peaks = self._search()
        if not (peaks and lines):
            return peaks
        named = _identify(peaks, lines)
        fitted: list[Peak] = []
        for k, line in sorted(named.items(), key=lambda item: -item[1].chance):
            if not any(abs(peak.centre - peaks[k].centre) < peak.sigma for peak in fitted):
                multiplet = self._fit_lines(peaks[k], line, lines)
                fitted += [new for new in multiplet if all(abs(new.centre - old.centre) > old.sigma for old in fitted)]
        others = [peak for peak in peaks if all(abs(peak.centre - own.centre) > 2 * own.sigma for own in fitted)]
        return sorted(fitted + others, key=lambda peak: peak.centre)

    def _search(self) -> list[Peak]:
        """From narrow to wide, so that neighbours are found before a wide filter merges them."""
        found: list[Peak] = []
        for bins in np.geomspace(2, _BINS / 12, 12):
            t = np.arange(-int(4 * bins), int(4 * bins) + 1) / bins
            shape = (1 - t**2) * np.exp(-(t**2) / 2)
            shape -= shape.mean()
            noise = np.sqrt(np.convolve(self.counts, shape**2, "same") + 1)
            significance = np.convolve(self.counts, shape, "same") / noise
            for k in find_peaks(significance, _SIGNIFICANCE)[0]:
                centre, sigma = self.edges[k : k + 2].mean(), bins * (self.edges[k + 1] - self.edges[k])
                if all(abs(centre - peak.centre) > 2 * max(peak.sigma, sigma / 2) for peak in found):
                    fits = self._fit(centre, sigma, np.ones(1))
                    found += [new for new in fits if all(abs(new.centre - old.centre) > old.sigma for old in found)]
        return sorted(found, key=lambda peak: peak.centre)

    def _fit_lines(self, peak: Peak, line: Line, lines: Sequence[Line]) -> list[Peak]:
        """The peak's line, and every other whose peak reaches into their range."""
        sigma_kev = peak.sigma / peak.centre * line.kev
        resolved = _joined(lines, sigma_kev)
        own = min(resolved, key=lambda other: abs(other.kev - line.kev))
        group = [own]
        for other in sorted(resolved, key=lambda other: abs(other.kev - own.kev))[1:]:
            if min(abs(other.kev - member.kev) for member in group) < 2 * _REACH * sigma_kev:
                group.append(other)
        ratios = np.array([member.kev / own.kev for member in group])
        fits = self._fit(peak.centre, peak.sigma, ratios, group)
        return fits or [replace(peak, line=own)]

    def _fit(self, centre: float, sigma: float, ratios: Array, lines: Sequence[Line] = ()) -> list[Peak]:
        """Peaks at these `ratios` of one centre, with widths that go as their roots. Only significant ones return."""
        for _ in range(_FITS):
            low, high = (
                centre * r + sign * _REACH * sigma * r**0.5 for r, sign in ((min(ratios), -1), (max(ratios), 1))
            )
            first, last = np.clip(np.searchsorted(self.edges, [low, high]) + np.array([-1, 0]), 0, _BINS)
            if last - first < 6 + len(ratios):
                return []
            edges = self.edges[first : last + 1]
            values, errors, expected = _fit_gaussians(edges, self.counts[first:last], centre, sigma, ratios)
            centre, sigma = values[:2]
            if not (low < centre < high and 0 < sigma < _WIDEST * centre):
                return []
        curve = np.array([(edges[1:] + edges[:-1]) / 2, expected / np.diff(edges)])
        return [
            Peak(centre * r, sigma * r**0.5, area, errors[1] * r**0.5, error, curve, lines[k] if lines else None)
            for k, (r, area, error) in enumerate(zip(ratios, values[4:], errors[4:], strict=True))
            if area > _SIGNIFICANCE * error
        ]


def _fit_gaussians(
    edges: Array, counts: Array, centre: float, sigma: float, ratios: Array
) -> tuple[Array, Array, Array]:
    """Values, their standard errors, and the expected counts.

    The values are the centre, the sigma, the background's counts as at either end, and each peak's area.
    """
    along, shares = np.linspace(0, 1, len(counts)), np.diff(edges) / np.ptp(edges)

    def expected(values: Array) -> Array:
        gaussians = np.diff(ndtr((edges[:, None] - values[0] * ratios) / (values[1] * np.sqrt(ratios))), axis=0)
        return gaussians @ values[4:] + shares * (values[2] * (1 - along) + values[3] * along) + 1e-9

    def deviances(values: Array) -> Array:
        mean = expected(values)
        return np.sign(counts - mean) * np.sqrt(np.maximum(2 * (xlogy(counts, counts / mean) - counts + mean), 0))

    total = counts.sum() + 1
    start = np.array([centre, sigma, total / 4, total / 4, *np.full(len(ratios), 0.75 * total / len(ratios))])
    scale = np.array([sigma, sigma, *np.full(len(start) - 2, total)])
    fit = least_squares(deviances, start, bounds=(0, np.inf), x_scale=scale, max_nfev=60)
    slopes = fit.jac * scale
    return fit.x, scale * np.sqrt(np.abs(np.diag(np.linalg.pinv(slopes.T @ slopes)))), expected(fit.x)


def _joined(lines: Sequence[Line], apart_kev: float) -> list[Line]:
    """Each line takes in the weaker ones that lie too near to be told from it."""
    groups: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: -line.chance):
        near = [group for group in groups if abs(group[0].kev - line.kev) < apart_kev]
        if near:
            near[0].append(line)
        else:
            groups.append([line])
    columns = (np.array(group).T for group in groups)
    return [Line(float(np.average(kev, weights=chance)), float(chance.sum())) for kev, chance in columns]


def _identify(peaks: list[Peak], lines: Sequence[Line]) -> dict[int, Line]:
    """Each way of taking one peak for one line sets a scale. The best explains most photons, and leaves least above."""
    centres, counts = np.array([(peak.centre, peak.counts) for peak in peaks]).T
    kev, chance = np.array(lines).T
    best_score, best = -np.inf, np.empty(0)
    for centre in centres:
        for anchor in kev:
            allowed = _MISMATCH + _NONPROPORTIONALITY * np.abs(np.log(kev / anchor))
            misses = np.log(centres[:, None] / centre * anchor / kev) / allowed  # [peak, line]
            # A peak explains one line, and a line one peak.
            matches = np.exp(-(misses**2) / 2) * (np.abs(misses) == np.abs(misses).min(axis=0)) * chance
            beyond = counts @ (misses.min(axis=1) > 3)
            score = matches.max(axis=1).sum() / chance.sum() - beyond / counts.sum()
            if score > best_score:
                best_score, best = score, matches * (np.abs(misses) < 3)
    return {k: lines[int(row.argmax())] for k, row in enumerate(best) if row.any()}
