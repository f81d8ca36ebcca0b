"""The timing of a model: learned from true times, or calibrated with a lab's point source."""

import copy
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.invocation import warn
from photopeak._core.parallel import thread_count
from photopeak.data.coincidences import pair_ends, whole_coincidences
from photopeak.data.events import BACKGROUND, IDENTITY, TRUE_TIMES, Events
from photopeak.data.light import check_light, light_batches
from photopeak.data.table import Batch, concatenate, numbered, rows_in, take
from photopeak.detector.model import Detector
from photopeak.detector.placement import turned
from photopeak.detector.sources import Points
from photopeak.detector.timing_constants import LIGHT_MM_PER_PS, channel_skews_ps, channel_timing, crystal_timing
from photopeak.options.positioning import DEFAULT_METHOD, TrainOptions
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.run import Run
from photopeak.positioning.singles import find_singles
from photopeak.positioning.timing.calibration import Delays, fit_delays, module_groups
from photopeak.positioning.timing.examples import Examples, spread
from photopeak.positioning.timing.hits import check_stamps, depth_mm, gather_hits, has_hits
from photopeak.positioning.timing.timer import fit_timer
from photopeak.simulation.chunks import stream_events
from photopeak.workflows.estimating import over_batches
from photopeak.workflows.training import has_true_times, trained_model
from photopeak.workflows.training_events import default_source, training_simulator

_LABELS = ["origin", "first_position", "partner_first_position", *TRUE_TIMES]
_FEWEST_EXAMPLES, _MOST_EXAMPLES, _ENOUGH_FOR_A_FORMULA = 500, 200_000, 10_000
_TIMING_SHARE = {False: 0.2, True: 0.5}  # of the time: for a formula, and for the network
_SIMULATION_SHARE = 0.45  # of that
_BRIGHT_HITS, _LEAST_MOVE_PS = 8, 30.0  # a smaller spread of flights may come from the crystals' own size
_NARROWEST_PS = 10.0  # no scintillator's stamps agree so well


def timed_model(
    detector: Detector,
    labelled: list[Events],
    floods: list[Events],
    runs: list[Events],
    kept: Estimator | None,
    options: TrainOptions,
    start: float,
    output: Path | None,
) -> Estimator:
    """As `trained_model`, and then its timing; or only that, for a model that is `kept`.

    The timing comes from the point source's `runs` if there are any; else from the `labelled` events, or the simulator.
    """
    places, timed = _source_places(runs, options.at), list(filter(has_true_times, labelled))
    if not runs and not timed:
        if labelled or floods:
            raise InputError(
                f"{(labelled + floods)[0].origin} has no stamps with true times. Calibrate a real detector's timing "
                "with --coincidences, or simulate the events with --timing."
            )
        crystal_timing(detector), channel_timing(detector)  # each refuses a detector without its data
    if kept is None:
        share = 1 - _TIMING_SHARE[options.time_method == DEFAULT_METHOD]
        model = trained_model(
            detector, labelled, floods, replace(options, minutes=share * options.minutes), start, output
        )
    elif kept.detector.same_module_as(detector):
        model = copy.copy(kept)
    else:
        raise InputError(
            f"positioning: that model's crystal or sensors differ from those of {detector.name}. Give its own."
        )
    core_minutes = options.minutes * thread_count(options.threads)
    run = Run(start + 60 * options.minutes, core_minutes, options.seed, threads=options.threads, steps=options.steps)

    info: dict[str, Any] = {}
    if runs:
        examples = _pairs(model, detector, runs, places, options)
        delays = fit_delays(detector, examples)
        _check_calibration(examples, delays, runs[0].origin)
        seen_ps = delays.skew_ps[delays.skew_ps != 0]
        info |= {"skew_rms_ps": float(np.std(seen_ps)), "calibrated_channels": len(seen_ps)}
        info["walk_ps"] = float(np.ptp(delays.walk_ps))
    else:
        made_by = (timed[0].acquisition.detector if timed else None) or detector
        delays = Delays.of_skews(channel_skews_ps(made_by))
        batches = _from_files(timed, detector) if timed else _simulated(detector, options, run)
        with closing(batches):
            examples = _singles(model, batches, timed[0].origin if timed else detector.origin, options)
    timer, summary = fit_timer(options.time_method, model.windows, delays, examples, run)
    timer.store_in(model)
    model.info = model.info | {"timing": summary | info, "seconds": time.monotonic() - start}
    return model


def _source_places(runs: list[Events], given: Sequence[Sequence[float]] | None) -> list[Array]:
    """Where the source stood in each run, in the scanner's frame. A run without what it needs is refused."""
    places = []
    for k, events in enumerate(runs):
        if missing := [name for name in ("stamps_ps", "time_ns", "event_id") if name not in events]:
            raise InputError(
                f"{events.origin} has no {' or '.join(missing)}, and a timing calibration needs paired events with "
                "their stamps. Convert hits that have times with --coincidence-ns, or simulate with --timing."
            )
        source = events.acquisition.phantom
        if not given and not (isinstance(source, Points) and len(source.points_mm) == 1):
            raise InputError(f"{events.origin} does not say where its source stood. Give --at X,Y,Z for each run.")
        places.append(np.array(given[k] if given else source.points_mm[0], float))  # type: ignore[union-attr]
    return places


def _from_files(tables: list[Events], detector: Detector) -> Generator[Batch, None, None]:
    return (batch for events in tables for batch in light_batches(events, detector, ["module", "stamps_ps", *_LABELS]))


def _simulated(detector: Detector, options: TrainOptions, run: Run) -> Generator[Batch, None, None]:
    most = options.examples or (_MOST_EXAMPLES if options.time_method == "network" else _ENOUGH_FOR_A_FORMULA)
    source, seed = options.source or default_source(detector), options.seed ^ 2
    simulator = training_simulator(detector, source, options.optics, seed, run.core_minutes, options.examples, True)
    simulator.prepare(run.threads)
    until = time.monotonic() + _SIMULATION_SHARE * (run.deadline - time.monotonic())
    with closing(stream_events(simulator, most, run.threads)) as batches:
        for start, batch in numbered(batches):
            yield batch
            if start > 4 * _FEWEST_EXAMPLES and time.monotonic() > until and not options.examples:
                return


def _positioned_hits(
    model: Estimator,
    batches: Iterable[Batch],
    kept: list[str],
    threshold_kev: float,
    origin: str,
    options: TrainOptions,
) -> Iterator[Batch]:
    def step(model: Estimator, batch: Batch) -> Batch:
        parts = []
        for own, rows, light in model.by_module(batch, origin):
            singles = find_singles(own, take(batch, rows) | {"light": light, "charge": light}, threshold_kev)
            check_stamps(singles, origin)
            hits = gather_hits(model.windows, singles)
            parts.append(take(hits | {name: singles[name] for name in kept if name in singles}, has_hits(hits)))
        return concatenate(parts)

    return over_batches(model, options.device, options.threads, None, step, batches)


def _gathered(parts: Iterable[Batch], most: int) -> list[Batch]:
    kept = []
    for start, part in numbered(parts):
        kept.append(take(part, slice(most - start)))
        if start + rows_in(part) >= most:
            break
    return kept


def _require_examples(count: int, what: str, origin: str) -> None:
    if count < _FEWEST_EXAMPLES:
        raise InputError(
            f"{origin}: only {count} {what} have time stamps, and timing needs {_FEWEST_EXAMPLES}. Give more, or lower "
            "the channels' threshold."
        )


def _singles(model: Estimator, batches: Iterable[Batch], origin: str, options: TrainOptions) -> Examples:
    hits = concatenate(_gathered(_positioned_hits(model, batches, _LABELS, 0, origin, options), _MOST_EXAMPLES))
    place, time_ps = hits["first_position"], hits["first_time_ps"]
    if "partner_first_time_ps" in hits:
        to_first, to_partner = (np.linalg.norm(hits[name] - hits["position"], axis=1) for name in _LABELS[1:3])
        place = np.where((to_partner < to_first)[:, None], hits["partner_first_position"], place)
        time_ps = np.where(to_partner < to_first, hits["partner_first_time_ps"], time_ps)
    hits["entrance_ps"] = time_ps - depth_mm(model.detector.solid, place) / LIGHT_MM_PER_PS
    hits = take(hits, np.isfinite(hits["entrance_ps"]) & (hits.get("origin", 0) & BACKGROUND == 0))
    _require_examples(rows_in(hits), "events", origin)
    return Examples(hits, 1)


def _pairs(
    model: Estimator, detector: Detector, runs: list[Events], places: list[Array], options: TrainOptions
) -> Examples:
    parts = []
    for events, place in zip(runs, places, strict=True):
        check_light(events, detector)
        if detector.modules > 1 and "module" not in events:
            raise InputError(f"{events.origin} does not say which module each event is of. Add a `module` column.")
        batches = light_batches(events, detector, [*IDENTITY, "stamps_ps"])
        singles = _positioned_hits(model, batches, [*IDENTITY], THRESHOLD_KEV, events.origin, options)
        is_in_order = not np.any(np.diff(events["event_id"]) < 0)
        whole = whole_coincidences(singles) if is_in_order else [concatenate(list(singles))]
        ends = (_label_pairs(detector, pair_ends(batch)[0], place) for batch in whole)
        parts += _gathered(ends, _MOST_EXAMPLES // len(runs) // 2 * 2)
    _require_examples(sum(map(rows_in, parts)) // 2, "coincidences", runs[0].origin)
    return Examples(concatenate(parts), 2)


def _label_pairs(detector: Detector, ends: Batch, source: Array) -> Batch:
    """Each end's entrance time after its `time_ns`, if the decay were at the first end's."""
    points = detector.placement.to_scanner(ends["position"], ends["module"])
    points = turned(points, ends.pop("gantry_deg")) if "gantry_deg" in ends else points
    way_mm = np.linalg.norm(points - source, axis=1) - depth_mm(detector.solid, ends["position"])
    later_ps = 1000 * (ends["time_ns"] - ends["time_ns"][::2].repeat(2))
    ends = ends | {"entrance_ps": way_mm / LIGHT_MM_PER_PS - later_ps, "flight_ps": way_mm / LIGHT_MM_PER_PS}
    return take(ends, np.isfinite(ends["entrance_ps"]).reshape(-1, 2).all(axis=1).repeat(2))


def _check_calibration(pairs: Examples, delays: Delays, origin: str) -> None:
    stamps_ps = pairs.hits["stamp_ps"]
    between_channels = np.nanmax(stamps_ps, axis=1) - np.nanmin(stamps_ps, axis=1)
    between_ends = pairs.errors(stamps_ps[:, 0] + pairs.hits["flight_ps"])
    if spread(between_ends) < _NARROWEST_PS or 0 < np.median(between_channels) < _NARROWEST_PS:
        raise InputError(
            f"{origin}: the times of a coincidence agree to within {_NARROWEST_PS:g} ps, which no detector's do. "
            "Check that time_ns is in ns and stamps_ps in ps."
        )
    if len(groups := module_groups(pairs)) > 1:
        warn(
            f"{origin}: no coincidence links the modules {groups[0]} with {groups[1]}, so lines between those have an "
            "unknown skew. Add runs with the source off the centre."
        )
    as_measured = pairs.errors(np.nanmedian(delays.removed_from(pairs.hits)["stamp_ps"][:, :_BRIGHT_HITS], axis=1))
    if slope := _flight_slope(pairs, as_measured):
        raise InputError(
            f"{origin}: the measured time differences are {slope:.2g} times those that the source's places give. Check "
            "the signs of --at, the modules' numbers, and that the times are in ps and rise with time."
        )


def _flight_slope(pairs: Examples, errors_ps: Array) -> float | None:
    """Measured against expected differences, if that is surely far from 1. Only a source that moved can show it."""
    flight_ps = -np.diff(pairs.hits["flight_ps"].reshape(-1, 2))[:, 0]
    _, group = np.unique(pairs.hits["module"].reshape(-1, 2), axis=0, return_inverse=True)
    flight_ps = flight_ps - (np.bincount(group.ravel(), flight_ps) / np.bincount(group.ravel()))[group.ravel()]
    errors_ps = errors_ps.clip(*np.quantile(errors_ps, [0.01, 0.99]))
    leverage = max(float(flight_ps @ flight_ps), 1e-9)
    excess, standard_error = float(flight_ps @ errors_ps) / leverage, float(errors_ps.std()) / leverage**0.5
    is_moved = flight_ps.std() > _LEAST_MOVE_PS
    return 1 + excess if is_moved and abs(excess) > 0.5 + 4 * standard_error else None
