"""From light patterns to a stream of positions, or of lines of response."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.progress import progress, say
from photopeak.data.coincidences import pair_singles, whole_coincidences
from photopeak.data.events import IDENTITY, TRUE_TIMES, TRUTH, Events
from photopeak.data.light import light_batches
from photopeak.data.lines import Lines
from photopeak.data.stream import Stream
from photopeak.data.table import Batch, concatenate, numbered, rows_in, take
from photopeak.detector.model import Detector
from photopeak.options.positioning import PositionOptions
from photopeak.positioning.estimator import INTERVALS, Estimator
from photopeak.positioning.singles import find_singles
from photopeak.positioning.timing.timer import Timer
from photopeak.workflows.estimating import Step, over_batches

_Runner = Callable[[Step, Iterable[Batch]], Iterator[Batch]]
_Window = tuple[float, float] | None


def positioned(model: Estimator, events: Events, options: PositionOptions) -> Stream:
    # The events know where their modules stood, which may have changed since the training.
    scanner = events.acquisition.detector or model.detector
    acquisition = replace(events.acquisition, scanner=scanner.tables())
    info: dict[str, Any] = {"events": len(events), "method": model.METHOD}
    info |= {key: value for key, value in events.info.items() if key.startswith(("hits", "events_left_out"))}
    window = None
    if options.window_kev is not None:
        window = float(options.window_kev[0]), float(options.window_kev[1])
        acquisition, info["events_outside_window"] = acquisition.within(window), 0
    run = partial(over_batches, model, options.device, options.threads, options.scheduler)
    timer = _timer(model, events)
    if not (_is_paired(events, scanner) if options.pairs is None else options.pairs):
        return Stream(Events, _positions(run, timer, events, scanner, window, info), Events.KIND, info, acquisition)
    acquisition = replace(acquisition, threshold_kev=options.threshold_kev, paired=None)
    lines = _lines(run, timer, events, scanner, options.threshold_kev, window, info)
    return Stream(Lines, lines, Lines.KIND, info, acquisition)


def _timer(model: Estimator, events: Events) -> Timer | None:
    """The model's, if the events have stamps. Without one they stay unused, since nothing has calibrated them."""
    timer = Timer.of(model) if "stamps_ps" in events else None
    if timer is None and "stamps_ps" in events:
        say(f"{events.origin} has time stamps. For times, use a model from `train --timing` or `--coincidences`.")
    if timer and "time_ns" not in events:
        raise InputError(f"{events.origin} has stamps_ps but no time_ns, which they count from. Add that column.")
    return timer


def _with_times(timer: Timer | None, found: Batch, origin: str) -> Batch:
    """Positioned events with their times, in place of the `charge` and `stamps_ps` that a timer reads."""
    if timer:
        timer.check(found, origin)
        found = found | timer.arrivals(found)
    return {name: column for name, column in found.items() if name not in ("charge", "stamps_ps")}


def _is_paired(events: Events, scanner: Detector) -> bool:
    if not scanner.sees_pairs:
        return False
    if events.acquisition.paired is not None:
        return events.acquisition.paired
    if "event_id" not in events or "module" not in events or scanner.modules == 1:
        return False
    ids = events["event_id"]
    order = np.argsort(ids, stable=True)
    return bool(np.any((np.diff(ids[order]) == 0) & (np.diff(events["module"][order]) != 0)))


def _with_progress(events: Events, scanner: Detector, also: list[str]) -> Iterator[Batch]:
    with progress("Positioning", len(events)) as done:
        seen = 0
        for batch in light_batches(events, scanner, also):
            seen += rows_in(batch)
            yield batch
            done(seen)


def _estimates(origin: str, timer: Timer | None, model: Estimator, batch: Batch) -> Batch:
    parts = [
        (rows, own.estimate(light, own.anchors(light)) | ({"charge": light} if timer else {}))
        for own, rows, light in model.by_module(batch, origin)
    ]
    estimates = concatenate([part for _, part in parts])
    if len(parts) > 1:
        estimates = take(estimates, np.argsort(np.concatenate([rows for rows, _ in parts])))
    return _with_times(timer, estimates | {name: column for name, column in batch.items() if name != "light"}, origin)


def _positions(
    run: _Runner, timer: Timer | None, events: Events, scanner: Detector, window_kev: _Window, info: dict[str, Any]
) -> Iterator[Batch]:
    info["events_without_light"] = 0
    also = [*IDENTITY, *TRUTH, *(["stamps_ps", *TRUE_TIMES] if timer else [])]
    for estimates in run(partial(_estimates, events.origin, timer), _with_progress(events, scanner, also)):
        info["events_without_light"] += int(np.isnan(estimates["position"][:, 0]).sum())
        outside = _outside_window(estimates, window_kev, info)
        for name in estimates.keys() & {"position", *INTERVALS}:
            estimates[name][outside] = np.nan
        yield estimates
    if info["events_without_light"] == len(events):
        raise InputError(f"{events.origin}: no event has any light. Check that signals are positive.")


def _outside_window(estimates: Batch, window_kev: _Window, info: dict[str, Any]) -> Array:
    energy = estimates["energy_kev"]
    if window_kev is None:
        return np.zeros(len(energy), bool)
    outside = (energy > 0) & ((energy < window_kev[0]) | (energy > window_kev[1]))
    info["events_outside_window"] += int(outside.sum())
    return outside


def _singles(origin: str, threshold_kev: float, timer: Timer | None, model: Estimator, batch: Batch) -> Batch:
    parts = [
        find_singles(own, take(batch, rows) | {"light": light} | ({"charge": light} if timer else {}), threshold_kev)
        for own, rows, light in model.by_module(batch, origin)
    ]
    return _with_times(timer, concatenate(parts), origin)


def _identified(batches: Iterable[Batch]) -> Iterator[Batch]:
    for start, batch in numbered(batches):
        rows = start + np.arange(rows_in(batch))
        yield {"event_id": rows, "module": np.zeros_like(rows)} | batch


def _lines(
    run: _Runner,
    timer: Timer | None,
    events: Events,
    scanner: Detector,
    threshold_kev: float,
    window_kev: _Window,
    info: dict[str, Any],
) -> Iterator[Batch]:
    if scanner.modules > 1 and not ("event_id" in events and "module" in events):
        raise InputError(f"{events.origin}: pairing events needs their event_id and module. Add both.")
    batches = _with_progress(events, scanner, [*IDENTITY, *(["stamps_ps"] if timer else [])])
    found = run(partial(_singles, events.origin, threshold_kev, timer), _identified(batches))
    # Without an activity each simulated decay is at time 0, which says nothing of the acquisition's duration.
    has_clock = not ("first_time_ps" in events and "decay_id" not in events)
    above, made, left_over = 0, 0, Counter[str]()
    for singles in whole_coincidences(found) if _ids_rise(events) else [concatenate(list(found))]:
        lines, unpaired = pair_singles(take(singles, ~_outside_window(singles, window_kev, info)), scanner.placement)
        above, made = above + rows_in(singles), made + rows_in(lines)
        left_over.update(unpaired)
        if not has_clock:
            lines.pop("time_ns", None)
        if rows_in(lines):
            yield lines
    if not made:
        raise InputError(
            f"{events.origin}: no two events above {threshold_kev:g} keV belong together, so there are no "
            "lines. Lower --threshold-kev, or get positions with --no-pairs."
        )
    if not scanner.readout.is_ring:
        info["events_below_threshold"] = len(events) - above
    info |= {"lines": made, **left_over}


def _ids_rise(events: Events) -> bool:
    before = np.empty(0, np.int64)
    for batch in events.batches(["event_id"]) if "event_id" in events else ():
        ids = batch["event_id"]
        if np.any(ids[1:] < ids[:-1]) or np.any(ids[0] < before):
            return False
        before = ids[-1:]
    return True
