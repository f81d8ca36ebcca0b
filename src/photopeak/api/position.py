"""The `position` command."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from photopeak.api.files import PathLike, TableLike, deliver, obtain, output_path
from photopeak.api.light import check_light, check_window, light_batches
from photopeak.api.recordings import obtain_events
from photopeak.arrays import Array
from photopeak.data.events import IDENTITY, THRESHOLD_KEV, TRUTH, Events
from photopeak.data.lines import Lines
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.detector.model import Detector, load_detector
from photopeak.errors import InputError, check_device, check_not_negative
from photopeak.formats.tables import WRITABLE
from photopeak.formats.wiring import Wiring
from photopeak.parallel import ordered_map
from photopeak.positioning.estimator import INTERVALS, Estimator
from photopeak.positioning.pairs import find_singles, pair_singles
from photopeak.progress import progress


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
    force: bool = False,
) -> Events | Lines:
    """Each event's position, energy and uncertainty, in order; or lines of response, if events are paired.

    Events are paired if a source of pairs made them, or if rows of different modules share an `event_id`;
    `pairs` overrules that. Both ends of a line must reach `threshold_kev`. Events outside `window_kev` get no
    position, and are counted. `map` is a channel map, as in `convert`.
    """
    check_device(device)
    check_not_negative("threshold_kev", threshold_kev)
    check_window(window_kev)
    path = output_path(output, force, WRITABLE, model, events, map)
    estimator: Estimator = obtain(model, Estimator)  # type: ignore[type-abstract]
    table = obtain_events(events, Wiring(estimator.detector, None if map is None else Path(map)))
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
    with estimator.running(device):
        if _is_paired(table, scanner) if pairs is None else pairs:
            return deliver(Lines, [_lines(estimator, table, scanner, threshold_kev, threads, info)], info, path)
        return deliver(Events, _positions(estimator, table, scanner, threads, info), info, path)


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


def _worked(
    work: Callable[[Estimator, Batch, str], Batch],
    model: Estimator,
    events: Events,
    batches: Iterable[Batch],
    threads: int | None,
) -> Iterator[Batch]:
    def job(batch: Batch) -> tuple[int, Batch]:
        size = model.rows_at_once or rows_in(batch)
        pieces = (take(batch, slice(start, start + size)) for start in range(0, rows_in(batch), size))
        return rows_in(batch), concatenate([work(model, piece, events.origin) for piece in pieces])

    with progress("Positioning", len(events)) as done:
        seen = 0
        for rows, found in ordered_map(job, batches, threads):
            yield found
            done(seen := seen + rows)


def _estimates(model: Estimator, batch: Batch, origin: str) -> Batch:
    parts = [(rows, own.estimate(light, own.anchors(light))) for own, rows, light in model.by_module(batch, origin)]
    estimates = concatenate([part for _, part in parts])
    if len(parts) > 1:
        estimates = take(estimates, np.argsort(np.concatenate([rows for rows, _ in parts])))
    return estimates | {name: column for name, column in batch.items() if name != "light"}


def _singles(threshold_kev: float, model: Estimator, batch: Batch, origin: str) -> Batch:
    modules = model.by_module(batch, origin)
    return concatenate(
        [find_singles(own, take(batch, rows) | {"light": light}, threshold_kev) for own, rows, light in modules]
    )


def _numbered(batches: Iterable[Batch]) -> Iterator[Batch]:
    start = 0
    for batch in batches:
        rows = np.arange(start, start := start + rows_in(batch))
        yield {"event_id": rows, "module": 0 * rows} | batch


def _positions(
    model: Estimator, events: Events, scanner: Detector, threads: int | None, info: dict[str, Any]
) -> Iterator[Batch]:
    info["events_without_light"] = 0
    for estimates in _worked(_estimates, model, events, light_batches(events, scanner, [*IDENTITY, *TRUTH]), threads):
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


def _lines(
    model: Estimator, events: Events, scanner: Detector, threshold_kev: float, threads: int | None, info: dict[str, Any]
) -> Batch:
    if scanner.modules > 1 and not ("event_id" in events and "module" in events):
        raise InputError(f"{events.origin}: pairing events needs their event_id and module. Add both.")
    batches = _numbered(light_batches(events, scanner, [*IDENTITY]))
    singles = concatenate(list(_worked(partial(_singles, threshold_kev), model, events, batches, threads)))
    if not scanner.readout.is_ring:
        info["events_below_threshold"] = len(events) - rows_in(singles)
    singles = take(singles, ~_outside_window(singles, info))
    lines, left_over = pair_singles(singles, scanner.placement)
    if not rows_in(lines):
        raise InputError(
            f"{events.origin}: no two events above {threshold_kev:g} keV belong together, so there are no "
            "lines. Lower --threshold-kev, or get positions with --no-pairs."
        )
    info |= {"lines": rows_in(lines), "threshold_kev": threshold_kev, **left_over}
    info |= {key: events.info[key] for key in ("source", "seconds", "primaries") if key in events.info}
    return lines
