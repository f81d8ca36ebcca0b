"""What `convert` does to events on their way: labels turned, coincidences found, lines made."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.coincidences import CoincidenceWindow, is_line_end, pair_singles
from photopeak.data.events import IDENTITY, Events
from photopeak.data.jobs import Jobs
from photopeak.data.lines import Lines
from photopeak.data.sorting import sorted_rows
from photopeak.data.stream import Stream, count
from photopeak.data.table import Batch, numbered, rows_in, take
from photopeak.data.true_lines import true_singles
from photopeak.detector.model import Detector
from photopeak.detector.placement import Placement
from photopeak.formats.base.names import FWHM_PER_SIGMA
from photopeak.formats.joining import of_module
from photopeak.options.positioning import ConvertOptions
from photopeak.workflows.signals import as_patterns

_OF_AN_END = *IDENTITY, "position", "energy_kev", "sigma", "arrival_ps", "arrival_sigma_ps"


def converted(source: Stream, detector: Detector | None, options: ConvertOptions, path: Path | None) -> Stream:
    """`path` is where they will go."""
    source = Stream.of(as_patterns(source, detector))
    origin, info, kind = source.origin, source.info, source.kind
    changes: dict[str, Any] = {"scanner": detector.tables()} if detector else {}
    turn = _turn(options.axes)
    offset = None if options.stage_offset_mm is None else np.asarray(options.stage_offset_mm, float)
    batches = (_changed(batch, origin, detector, options.module, turn, offset) for batch in source.batches())
    found: Iterator[Batch] = batches
    if kind is Events and options.pairs:
        found = Jobs(info, place="module").kept_apart(found)
    if options.coincidence_ns is not None:
        found = _coincident(found, options.coincidence_ns, origin)
    if options.pairs and kind is Events:
        scanner = detector or source.acquisition.detector
        kind, found = Lines, _lines(found, scanner, options.threshold_kev, origin, info)
        changes |= {"threshold_kev": options.threshold_kev, "paired": None}

    def parts() -> Iterator[Batch]:
        rows = 0
        for batch in found:
            _refuse_loss(batch, path)
            if options.tof_fwhm_ps is not None:
                batch = _with_width(batch, options.tof_fwhm_ps, origin)
            rows += rows_in(batch)
            yield batch
        info[kind.KIND] = rows
        made.acquisition = replace(source.acquisition, **changes)  # which is complete only now

    made = Stream(kind, parts(), origin, info, replace(source.acquisition, **changes))
    if made.first_batch() is None:
        raise InputError(f"{origin} holds no {kind.KIND}. Check that it is the right file, and the map.")
    return made


def _with_width(lines: Batch, fwhm_ps: float, origin: str) -> Batch:
    if "tof_ps" not in lines:
        raise InputError(f"{origin} has no lines with times of flight, so it takes no --tof-fwhm-ps. Leave that out.")
    own = lines.get("tof_sigma_ps", np.full(rows_in(lines), np.nan, np.float32))
    return lines | {"tof_sigma_ps": np.where(np.isnan(own), np.float32(fwhm_ps / FWHM_PER_SIGMA), own)}


def _refuse_loss(batch: Batch, path: Path | None) -> None:
    if path is not None and path.suffix.lower() == ".npy":
        if "light" in batch and "module" in batch and np.ptp(batch["module"]):
            raise InputError(f"{path} would mix the modules' patterns, since it holds one array. Use .h5 or .npz.")
        if "delayed" in batch and batch["delayed"].any():
            raise InputError(f"{path} would mix delayed and prompt lines, since it holds one array. Use .h5.")


def _turn(axes: str | None) -> Array | None:
    """[2, 3]: the module's axis and the sign, for each of a label's coordinates."""
    if axes is None:
        return None
    given = re.findall(r"(-?)([xyz])", axes.lower())
    named = ["xyz".index(axis) for _, axis in given]
    if not re.fullmatch(r"([-+]?[xyz][, ]*){1,3}", axes.lower()) or len({*named}) < len(named):
        raise InputError(f"axes is '{axes}'. Name the module's axis for the labels' x, y and z in turn, like x,-z.")
    signs = [-1 if minus else 1 for minus, _ in given]
    return np.array([named + [k for k in range(3) if k not in named], signs + [1] * (3 - len(signs))])


def _changed(
    batch: Batch, origin: str, detector: Detector | None, module: int | None, turn: Array | None, offset: Array | None
) -> Batch:
    if detector and "light" in batch and not detector.readout.accepts(batch["light"].shape[1:]):
        raise InputError(
            f"{origin}: light has {' x '.join(str(n) for n in batch['light'].shape[1:])} channels, but {detector.name} "
            f"has {detector.channels}. Give a channel map with --map."
        )
    if module is not None:
        batch = of_module(batch, module, origin)
    if turn is None and offset is None:
        return batch
    if "first_position" not in batch:
        raise InputError(f"{origin} has no labels for --axes or --stage-offset-mm to change. Give --positions.")
    labels = batch["first_position"] if turn is None else (batch["first_position"] * turn[1])[:, np.argsort(turn[0])]
    return batch | {"first_position": (labels - (0 if offset is None else offset)).astype(np.float32)}


def _coincident(batches: Iterator[Batch], window_ns: float, origin: str) -> Iterator[Batch]:
    """In the order of time, and with one `event_id` for each coincidence."""

    def timed() -> Iterator[Batch]:
        for start, batch in numbered(batches):
            if "time_ns" not in batch or "endpoints" in batch:
                raise InputError(f"{origin} has no single events with times to find coincidences by. Add time_ns.")
            if not (known := np.isfinite(batch["time_ns"])).all():
                raise InputError(f"{origin}: event {start + known.argmin()} has no time. Give it one, or remove it.")
            yield batch

    window, opener, number = CoincidenceWindow(window_ns), -1, -1
    for start, batch in numbered(sorted_rows(timed(), "time_ns")):
        ids = window.ids(batch["time_ns"], start + np.arange(rows_in(batch)))
        numbers = number + np.cumsum(np.diff(ids, prepend=opener) > 0)
        opener, number = ids[-1], numbers[-1]
        yield batch | {"event_id": numbers}


def _lines(
    batches: Iterator[Batch], scanner: Detector | None, threshold_kev: float, origin: str, info: dict[str, Any]
) -> Iterator[Batch]:
    placement = scanner.placement if scanner else Placement(np.eye(3)[None], np.zeros((1, 3)))
    made = 0
    for singles in sorted_rows(_line_ends(batches, scanner, threshold_kev, origin, info), "event_id"):
        lines, left_over = pair_singles(singles, placement)
        for name, number in left_over.items():
            count(info, name, number)
        made += rows_in(lines)
        yield lines
    if not made:
        raise InputError(f"{origin}: no two events above {threshold_kev:g} keV belong together. Try --coincidence-ns.")


def _line_ends(
    batches: Iterator[Batch], scanner: Detector | None, threshold_kev: float, origin: str, info: dict[str, Any]
) -> Iterator[Batch]:
    """From estimated positions, or else from true ones."""
    for batch in batches:
        if "event_id" not in batch or not {"position", "first_position"} & batch.keys():
            raise InputError(
                f"{origin}: pairs need positions, and event_id or --coincidence-ns. Run `position` on light."
            )
        if scanner is None and "module" in batch and batch["module"].any():
            raise InputError(f"{origin} has several modules. Say where they stand, with --detector.")
        batch = {"module": np.zeros(rows_in(batch), int)} | batch
        if "position" in batch:
            kept = {name: batch[name] for name in _OF_AN_END if name in batch}
            singles = {"energy_kev": np.full(rows_in(batch), 511, np.float32)} | kept
        else:
            singles = true_singles(batch)
        usable = is_line_end(singles, threshold_kev)
        count(info, "events_below_threshold", np.sum(~usable[: rows_in(batch)]))  # any partners follow those
        yield take({name: singles[name] for name in singles if name not in ("kind", "decay_id")}, usable)
