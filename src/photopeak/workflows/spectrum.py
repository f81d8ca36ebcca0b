"""`measure spectrum`: a file's pulse heights, the lines of its source, and how many photons that emitted."""

from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, suggest
from photopeak.data.events import Events
from photopeak.detector.isotopes import GAMMA, ISOTOPES, PAIR, POSITRON, Emission, find_isotope
from photopeak.detector.sources import ANNIHILATION_KEV, Background, emits_singly, source_emissions
from photopeak.metrics.spectrum import Line, Peak, Spectrum
from photopeak.report.saving import save_figure

_FEWEST_EVENTS = 100
_WHOLE_KEV = 0.1  # a true deposit this near to a line is all of it


def measure_spectrum(
    events: Events,
    isotope: str | None = None,
    activity_bq: float | None = None,
    seconds: float | None = None,
    picture: Path | None = None,
) -> dict[str, Any]:
    """The peaks of the summed light or, without light, of the estimated or the true energies.

    `isotope`, `activity_bq` and `seconds` replace what the events carry. The result's `peaks` are the source's lines,
    if those are known. Each has its `centre` in the spectrum's unit, its relative `fwhm`, its `counts` and, where the
    number of emitted photons is known, its `efficiency`. Each `_error` is a standard error.
    """
    column, signals = _pulse_heights(events)
    lines = _photon_lines(_emissions(events, isotope))
    spectrum = Spectrum(signals)
    peaks = _whole_deposits(signals, lines) if column == "deposit_kev" else spectrum.peaks(lines)
    decays = _decays(events, lines, activity_bq, seconds)
    result: dict[str, Any] = {"events": len(signals), "spectrum_of": column}
    result["peaks"] = [_describe(peak, decays) for peak in peaks if peak.line or not lines]
    if lines:
        result["other_peaks_at"] = [float(peak.centre) for peak in peaks if not peak.line]
    if picture is not None:
        from photopeak.report.spectrum_figure import draw_pulse_heights  # loads Matplotlib

        marks = [(peak.centre, _label(peak), peak.curve) for peak in peaks if peak.line or not lines]
        save_figure(draw_pulse_heights(signals, spectrum.edges[-1], marks, column), picture)
    return result


def _pulse_heights(events: Events) -> tuple[str, Array]:
    column = next((name for name in ("light", "energy_kev", "deposit_kev") if name in events), None)
    if column is None:
        raise InputError(f"{events.origin} holds neither light nor energies, so it has no spectrum. Give events.")
    values = events[column]
    signals = values.reshape(len(values), -1).sum(axis=1, dtype=float) if len(values) else np.empty(0)
    if values.dtype.kind in "iu":  # whole numbers would beat against the bins
        signals += np.random.default_rng(0).uniform(-0.5, 0.5, len(signals))
    detector = events.acquisition.detector
    if column == "light" and detector and "fates" in events and (sensor := detector.description.sensor).noise:
        # A simulated charge holds the dark counts, which a laboratory takes off as its pedestal.
        dark = sensor.dark_counts_per_ns * sensor.gate_ns / (1 - sensor.crosstalk - sensor.afterpulse)
        signals -= detector.channels * dark * (sensor.threshold_pe is None)
    signals = signals[np.isfinite(signals)]
    if (usable := np.count_nonzero(signals > 0)) < _FEWEST_EVENTS:
        raise InputError(
            f"{events.origin} has {usable} events with a positive {column}. Give at least {_FEWEST_EVENTS}."
        )
    return column, signals


def _emissions(events: Events, isotope: str | None) -> list[Emission]:
    source = events.acquisition.phantom
    if isotope is None and source and not isinstance(source, Background):
        return source_emissions(source)
    known = find_isotope(isotope or events.acquisition.isotope or "")
    if isotope and not known:
        raise InputError(f"isotope: '{isotope}' is not known. {suggest(isotope, ISOTOPES)}")
    return known.emissions if known else []


def _photon_lines(emissions: list[Emission]) -> list[Line]:
    lines = [Line(ANNIHILATION_KEV, 2 * e.chance) for e in emissions if e.kind == POSITRON]
    return lines + [Line(e.kev, e.chance * (2 if e.kind == PAIR else 1)) for e in emissions if e.kind in (GAMMA, PAIR)]


def _decays(events: Events, lines: list[Line], activity_bq: float | None, seconds: float | None) -> float | None:
    """How many the events stand for. Of a source that is aimed, as if all its photons went that way."""
    taken = events.acquisition
    has_background = bool(taken.detector and taken.detector.description.acquisition.background)
    if taken.decays and not (activity_bq or seconds or has_background):
        decays = taken.decays
    else:
        decays = (activity_bq or taken.activity_bq or 0) * (seconds or taken.seconds or 0)
    if not (decays and lines and taken.kept_share):
        return None
    photons = sum(line.chance for line in lines) if taken.phantom and emits_singly(taken.phantom) else 1
    return decays * taken.kept_share / photons


def _whole_deposits(kev: Array, lines: list[Line]) -> list[Peak]:
    counted = ((line, int(np.sum(np.abs(kev - line.kev) < _WHOLE_KEV))) for line in sorted(lines))
    return [Peak(line.kev, 0, count, 0, count**0.5, np.empty((2, 0)), line) for line, count in counted if count]


def _describe(peak: Peak, decays: float | None) -> dict[str, float]:
    found = {"line_kev": peak.line.kev} if peak.line else {}
    found["centre"] = peak.centre
    if peak.sigma:
        found |= {"fwhm": peak.fwhm, "fwhm_error": peak.fwhm * peak.sigma_error / peak.sigma}
    found |= {"counts": peak.counts, "counts_error": peak.counts_error}
    if peak.line and decays:
        emitted = decays * peak.line.chance
        found |= {"efficiency": peak.counts / emitted, "efficiency_error": peak.counts_error / emitted}
    return {key: float(value) for key, value in found.items()}


def _label(peak: Peak) -> str:
    words = [f"{peak.line.kev:.4g} keV" if peak.line else "", f"{peak.fwhm:.1%}" if peak.sigma else ""]
    return ", ".join(filter(None, words))
