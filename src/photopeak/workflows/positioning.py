"""The `position` command."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.cluster import Scheduler
from photopeak._core.errors import InputError, check_device, check_not_negative
from photopeak._core.progress import progress
from photopeak.data.coincidences import find_singles, pair_singles
from photopeak.data.events import IDENTITY, THRESHOLD_KEV, TRUTH, Events
from photopeak.data.light import check_light, check_window, light_batches
from photopeak.data.lines import Lines
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.detector.model import Detector, load_detector
from photopeak.formats.base.channel_map import ReadSettings
from photopeak.formats.joining import obtain_events
from photopeak.formats.registry import WRITABLE
from photopeak.positioning.estimator import INTERVALS, Estimator
from photopeak.workflows.estimating import Step, over_batches, whole_coincidences
from photopeak.workflows.files import PathLike, TableLike, deliver, obtain, output_path

_Runner = Callable[[Step, Iterable[Batch]], Iterator[Batch]]


def position(
    model: Estimator | PathLike,
    events: TableLike,
    *,
    output: PathLike | None = None,
    map: PathLike | None = None,
    pairs: bool | None = None,
    threshold_kev: float = THRESHOLD_KEV,
    window_kev: tuple[float, float] | None = None,
    threads: int | None = None,
    device: str = "auto",
    scheduler: Scheduler = None,
    force: bool = False,
) -> Events | Lines:
    """Each event's position, energy and uncertainty, in order; or lines of response, if events are paired.

    Events are paired if a source of pairs made them, or if rows of different modules share an `event_id`;
    `pairs` overrules that. Both ends of a line must reach `threshold_kev`. Events outside `window_kev` get no
    position, and are counted. `map` is a channel map, as in `convert`. `scheduler` is a Dask scheduler's address,
    or a client.
    """
    check_device(device)
    check_not_negative("threshold_kev", threshold_kev)
    check_window(window_kev)
    path = output_path(output, force, WRITABLE, model, events, map)
    estimator: Estimator = obtain(model, Estimator)  # type: ignore[type-abstract]
    table = obtain_events(events, ReadSettings(estimator.detector, None if map is None else Path(map)))
    if "channel_map" in estimator.info and "hits" in table.info and "channel_map" not in table.info:
        raise InputError(
            f"{table.origin} is a hit list, and the model's had a map. Give --map {estimator.info['channel_map']}."
        )
    check_light(table, estimator.detector)
    info: dict[str, Any] = {
        "events": len(table),
        "method": estimator.METHOD,
        # The events know where their modules stood, which may have changed since the training.
        "detector": table.info.get("detector") or estimator.detector.tables(),
    }
    info |= {key: value for key, value in table.info.items() if key.startswith(("hits", "events_left_out"))}
    if window_kev:
        info |= {"window_kev": list(window_kev), "events_outside_window": 0}
    scanner = load_detector(info["detector"])
    run = partial(over_batches, estimator, device, threads, scheduler)
    if _is_paired(table, scanner) if pairs is None else pairs:
        return deliver(Lines, _lines(run, table, scanner, threshold_kev, info), info, path)
    return deliver(Events, _positions(run, table, scanner, info), info, path)


def _is_paired(events: Events, scanner: Detector) -> bool:
    if not scanner.sees_pairs:
        return False
    if "paired" in events.info:
        return bool(events.info["paired"])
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


def _estimates(origin: str, model: Estimator, batch: Batch) -> Batch:
    parts = [(rows, own.estimate(light, own.anchors(light))) for own, rows, light in model.by_module(batch, origin)]
    estimates = concatenate([part for _, part in parts])
    if len(parts) > 1:
        estimates = take(estimates, np.argsort(np.concatenate([rows for rows, _ in parts])))
    return estimates | {name: column for name, column in batch.items() if name != "light"}


def _positions(run: _Runner, events: Events, scanner: Detector, info: dict[str, Any]) -> Iterator[Batch]:
    info["events_without_light"] = 0
    for estimates in run(partial(_estimates, events.origin), _with_progress(events, scanner, [*IDENTITY, *TRUTH])):
        info["events_without_light"] += int(np.isnan(estimates["position"][:, 0]).sum())
        outside = _outside_window(estimates, info)
        for name in estimates.keys() & {"position", *INTERVALS}:
            estimates[name][outside] = np.nan
        yield estimates
    if info["events_without_light"] == len(events):
        raise InputError(f"{events.origin}: no event has any light. Check that signals are positive.")


def _outside_window(estimates: Batch, info: dict[str, Any]) -> Array:
    energy, (low, high) = estimates["energy_kev"], info.get("window_kev", (0, np.inf))
    outside = (energy > 0) & ((energy < low) | (energy > high))
    if "window_kev" in info:
        info["events_outside_window"] += int(outside.sum())
    return outside


def _singles(origin: str, threshold_kev: float, model: Estimator, batch: Batch) -> Batch:
    parts = model.by_module(batch, origin)
    return concatenate([find_singles(own, take(batch, rows) | {"light": x}, threshold_kev) for own, rows, x in parts])


def _numbered(batches: Iterable[Batch]) -> Iterator[Batch]:
    start = 0
    for batch in batches:
        rows = np.arange(start, start := start + rows_in(batch))
        yield {"event_id": rows, "module": 0 * rows} | batch


def _lines(
    run: _Runner, events: Events, scanner: Detector, threshold_kev: float, info: dict[str, Any]
) -> Iterator[Batch]:
    if scanner.modules > 1 and not ("event_id" in events and "module" in events):
        raise InputError(f"{events.origin}: pairing events needs their event_id and module. Add both.")
    found = run(
        partial(_singles, events.origin, threshold_kev), _numbered(_with_progress(events, scanner, [*IDENTITY]))
    )
    above, made, left_over = 0, 0, Counter[str]()
    for singles in whole_coincidences(found, events):
        lines, unpaired = pair_singles(take(singles, ~_outside_window(singles, info)), scanner.placement)
        above, made = above + rows_in(singles), made + rows_in(lines)
        left_over.update(unpaired)
        if rows_in(lines):
            yield lines
    if not made:
        raise InputError(
            f"{events.origin}: no two events above {threshold_kev:g} keV belong together, so there are no "
            "lines. Lower --threshold-kev, or get positions with --no-pairs."
        )
    if not scanner.readout.is_ring:
        info["events_below_threshold"] = len(events) - above
    info |= {"lines": made, "threshold_kev": threshold_kev, **left_over}
    info |= {key: events.info[key] for key in ("source", "seconds", "primaries") if key in events.info}
