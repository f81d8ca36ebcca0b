"""`measure timing`: of simulated events against their truth, or of lines against their source's place."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.invocation import warn
from photopeak.data.events import BACKGROUND, Events
from photopeak.data.lines import Lines
from photopeak.data.table import Table, take
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.sources import Line, Points, Source, Sphere
from photopeak.detector.timing_constants import LIGHT_MM_PER_PS
from photopeak.metrics.timing import FEWEST_EVENTS, coincidence_spectrum, widths_by
from photopeak.options.measure import MeasureOptions
from photopeak.positioning.timing.examples import spread
from photopeak.positioning.timing.hits import depth_mm
from photopeak.report.saving import save_figure
from photopeak.workflows.files import obtain

_PHOTOPEAK = 0.8, 1.25  # of the source's energy
_ENERGY_EDGES = np.array([0.2, 0.4, 0.6, 0.8, 1.25])
_LAYERS, _BOUND_POINTS = 4, 8
_NARROWEST_PS, _WIDEST_PS = 1.0, 50_000.0
_MOST_ROWS = 2_000_000


class _Errors(NamedTuple):
    error_ps: Array
    sigma_ps: Array | None
    energies_kev: Array  # [row, end]
    places: Array | None  # of the true first interactions, in the module's frame


def measure_timing(options: MeasureOptions, picture: Path | None) -> dict[str, Any]:
    table = obtain(options.files[0], Table)
    detector = load_detector(options.detector) if options.detector else table.acquisition.detector
    source = table.acquisition.phantom
    if options.source is not None:
        from photopeak.workflows.sources import resolve_source  # loads Numba

        source = resolve_source(detector or load_detector("block"), options.source)[1]
    is_singles = isinstance(table, Events)
    errors = _of_events(table, detector) if isinstance(table, Events) else _of_lines(table, source)

    peak_kev = (source and source.energy_kev) or 511.0
    low, high = options.window_kev or peak_kev * np.array(_PHOTOPEAK)
    is_timed = np.isfinite(errors.error_ps)
    in_window = ~((errors.energies_kev < low) | (errors.energies_kev > high)).any(axis=1)
    chosen = in_window & is_timed
    if chosen.sum() < FEWEST_EVENTS:
        raise InputError(
            f"{table.origin}: only {chosen.sum()} {table.KIND} from {low:g} to {high:g} keV have a time, and a width "
            f"needs {FEWEST_EVENTS}. Give more, or widen --window-kev."
        )
    error_ps = errors.error_ps[chosen]
    spectrum = coincidence_spectrum(error_ps, is_singles)
    found = spectrum.widths | {"ctr_rms_ps": float(error_ps.std() * 2 ** (is_singles / 2))}
    found |= {"bias_ps": float(np.median(error_ps)), "window_kev": [float(low), float(high)]}
    found["share_without_time"] = float(1 - chosen.sum() / in_window.sum())
    if errors.sigma_ps is not None:
        found["within_sigma"] = float(np.mean(np.abs(error_ps) <= errors.sigma_ps[chosen]))
    elif is_singles:
        found["estimator"] = "first stamp; `position` gives a trained model's"
    layers: list[dict[str, Any]] = []
    if detector is not None and errors.places is not None:
        edges_mm = np.linspace(0, detector.solid.thickness, _LAYERS + 1)
        layers = widths_by(depth_mm(detector.solid, errors.places[chosen]), edges_mm, "mm", error_ps, True)
    if detector is not None and table.acquisition.decays is not None:  # a real one is not its description
        places = detector.solid.sample_crystal(256)[0] if errors.places is None else errors.places[chosen]
        energies_kev = errors.energies_kev[chosen]
        kev = peak_kev if np.isnan(energies_kev).any() else float(np.median(energies_kev))
        found |= _bounds(detector, places, kev, layers)
    lowest_kev = errors.energies_kev.min(axis=1)[is_timed]
    found["by_energy"] = widths_by(lowest_kev, peak_kev * _ENERGY_EDGES, "kev", errors.error_ps[is_timed], is_singles)
    if layers:
        found["by_depth"] = layers
    if picture is not None:
        from photopeak.report.timing_figure import draw_timing  # loads Matplotlib

        save_figure(draw_timing(spectrum.times_ps, spectrum.counts, found), picture)
    return found


def _bounds(detector: Detector, places: Array, kev: float, layers: list[dict[str, Any]]) -> dict[str, float]:
    """From the mean information of points that stand for the places. Each of the layers gets its own bound too."""
    from photopeak.simulation.timing.bound import ctr_bound_ps, time_information  # loads Numba

    order = np.argsort(depth_mm(detector.solid, places))
    points = places[order[((np.arange(_BOUND_POINTS) + 0.5) / _BOUND_POINTS * len(order)).astype(int)]]
    try:
        information, depths_mm = time_information(detector, points, kev), depth_mm(detector.solid, points)
    except InputError as error:
        warn(f"There is no Cramer-Rao bound. {error}")
        return {}
    for layer in layers:
        middle_mm = (layer["from_mm"] + layer["to_mm"]) / 2
        layer["cramer_rao_ps"] = ctr_bound_ps(float(np.interp(middle_mm, depths_mm, information)))
    return {"cramer_rao_ps": ctr_bound_ps(float(information.mean()))}


def _of_events(events: Events, detector: Detector | None) -> _Errors:
    if "arrival_ps" not in events and "stamps_ps" not in events:
        raise InputError(
            f"{events.origin} has no time stamps or estimated times. Simulate with --timing, and position with a "
            "model from `train --timing`."
        )
    if "first_time_ps" not in events or "first_position" not in events or detector is None:
        raise InputError(
            f"{events.origin} has no true times. Measure the lines that `position` makes of a point source, with a "
            "model from `train --coincidences`."
        )
    names = "first_time_ps", "first_position", "deposit_kev", "partner_deposit_kev", "origin", "position"
    batch = events.read(slice(_MOST_ROWS), [*names, "arrival_ps", "arrival_sigma_ps"])
    if "arrival_ps" not in batch:  # the first stamp is `time_ns` itself
        stamped = [
            np.isfinite(part["stamps_ps"]).reshape(len(part["stamps_ps"]), -1).any(axis=1)
            for part in events.batches(["stamps_ps"])
        ]
        batch["arrival_ps"] = np.where(np.concatenate(stamped)[:_MOST_ROWS], 0, np.nan)
    is_plain = (batch.get("partner_deposit_kev", 0) == 0) & (batch.get("origin", 0) & BACKGROUND == 0)
    batch = take(batch, np.isfinite(batch["first_time_ps"]) & is_plain)
    # An error in depth moves the line's end, and only what is left of the time's error then reaches an image.
    deeper_mm = -depth_mm(detector.solid, batch["first_position"])
    deeper_mm += depth_mm(detector.solid, batch["position"]) if "arrival_sigma_ps" in batch else 0
    error_ps = batch["arrival_ps"] - batch["first_time_ps"] - deeper_mm / LIGHT_MM_PER_PS
    energies_kev = batch.get("deposit_kev", np.full(len(error_ps), np.nan))[:, None]
    return _Errors(error_ps, batch.get("arrival_sigma_ps"), energies_kev, batch["first_position"])


def _of_lines(lines: Table, source: Source | None) -> _Errors:
    if not isinstance(lines, Lines) or "tof_ps" not in lines:
        raise InputError(f"{lines.origin} has no tof_ps. Position timed events with a model from `train --timing`.")
    batch = lines.read(slice(_MOST_ROWS), ["endpoints", "tof_ps", "tof_sigma_ps", "energies_kev", "delayed"])
    batch = take(batch, np.flatnonzero(np.isfinite(batch["endpoints"]).all(axis=1) & (batch.get("delayed", 0) == 0)))
    first, second, tof_ps = batch["endpoints"][:, :3], batch["endpoints"][:, 3:], batch["tof_ps"]
    decays = _decay_places(first, second, source, lines.origin)
    expected_ps = (np.linalg.norm(first - decays, axis=1) - np.linalg.norm(second - decays, axis=1)) / LIGHT_MM_PER_PS
    if (is_timed := np.isfinite(tof_ps)).sum() >= FEWEST_EVENTS:
        _check_times(tof_ps[is_timed], expected_ps[is_timed], lines.origin)
    energies_kev = batch.get("energies_kev", np.full((len(first), 2), np.nan))
    return _Errors(tof_ps - expected_ps, batch.get("tof_sigma_ps"), energies_kev, None)


def _decay_places(first: Array, second: Array, source: Source | None, origin: str) -> Array:
    """For each line, the point of the source that lies nearest to it."""
    heading = (second - first) / np.linalg.norm(second - first, axis=1, keepdims=True)

    def across(vectors: Array) -> Array:
        return vectors - np.sum(vectors * heading, axis=1, keepdims=True) * heading

    if isinstance(source, Line):
        start, length = np.array(source.from_mm), np.subtract(source.to_mm, source.from_mm)
        share = np.sum(across(first - start) * across(length), axis=1) / (np.sum(across(length) ** 2, axis=1) + 1e-12)
        return start + share.clip(0, 1)[:, None] * length
    if not isinstance(source, Points | Sphere):
        raise InputError(f"{origin}: timing is measured on a point or a line source. Give --source point:X,Y,Z.")
    places, misses = np.zeros_like(first), np.full(len(first), np.inf)
    for point in source.points_mm if isinstance(source, Points) else [source.centre_mm]:
        miss = np.linalg.norm(across(first - point), axis=1)
        places[miss < misses], misses = point, np.fmin(miss, misses)
    return places


def _check_times(tof_ps: Array, expected_ps: Array, origin: str) -> None:
    scatter_ps = float(np.median(np.abs(tof_ps - np.median(tof_ps))))
    if not _NARROWEST_PS <= scatter_ps <= _WIDEST_PS and spread(tof_ps - expected_ps) > _NARROWEST_PS:
        raise InputError(f"{origin}: tof_ps scatters by {scatter_ps:.3g}, so it cannot be in ps. Convert it to ps.")
    gain_ps = np.abs(tof_ps - expected_ps) - np.abs(tof_ps + expected_ps)  # from turning the sign round
    error_ps = tof_ps + expected_ps
    is_centred = abs(np.median(error_ps)) < spread(error_ps) / 2  # or else a skew may be the cause
    if is_centred and gain_ps.mean() > 6 * gain_ps.std() / len(gain_ps) ** 0.5:
        raise InputError(
            f"{origin}: tof_ps fits the source's place only with the opposite sign. It must be the arrival at end 1 "
            "minus that at end 2: negate it, or check --source."
        )
