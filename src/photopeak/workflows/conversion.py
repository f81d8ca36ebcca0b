"""The `convert` command."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, check_count, check_not_negative, check_positive
from photopeak.data.coincidences import pair_singles
from photopeak.data.events import THRESHOLD_KEV, Events
from photopeak.data.light import check_offset
from photopeak.data.lines import Lines
from photopeak.data.stream import Stream, count
from photopeak.data.table import Batch, Table, concatenate, rows_in, take
from photopeak.detector.model import Detector, DetectorLike, Settings, load_detector
from photopeak.detector.placement import Placement
from photopeak.detector.schema import MOST_MODULES
from photopeak.formats.base.channel_map import ReadSettings
from photopeak.formats.base.hits import by_time
from photopeak.formats.joining import files_in, join, of_module
from photopeak.formats.native.records import read_record
from photopeak.formats.registry import WRITABLE
from photopeak.workflows.files import PathLike, Stored, deliver, is_table_file, load, obtain, output_path, save


def convert(
    *inputs: PathLike | Table,
    output: PathLike | None = None,
    map: PathLike | None = None,
    gains: PathLike | None = None,
    positions: PathLike | None = None,
    detector: DetectorLike | None = None,
    module: int | None = None,
    axes: str | None = None,
    stage_offset_mm: Sequence[float] | None = None,
    group_ns: float = 20.0,
    coincidence_ns: float | None = None,
    pairs: bool = False,
    threshold_kev: float = THRESHOLD_KEV,
    tree: str | None = None,
    pixel_mm: float = 1.0,
    set: Settings = None,
    force: bool = False,
) -> Any:
    """Other people's files as ours, and ours as theirs. Several files, or a folder of them, are joined.

    Hits become light patterns through the channel `map` and the `gains`. Labels come from the table of
    `positions` or from the files' names; `axes` says which of the module's they lie along. docs/files.md has the
    formats. The result's `info` counts whatever was left out.
    """
    if not inputs:
        raise InputError("convert has no input. Give files, or a folder.")
    names = [given for given in inputs if isinstance(given, str | Path)]
    if len(inputs) == 1 and names and (thing := _other_than_table(Path(names[0]), bool(detector or map))):
        if output is not None:
            output_path(output, force, [""], *names)
            save(thing, output, force)
        return thing
    check_positive("group_ns", group_ns)
    check_positive("pixel_mm", pixel_mm)
    check_not_negative("threshold_kev", threshold_kev)
    if module is not None:
        check_count("module", module, 0, MOST_MODULES - 1)
    if set and detector is None:
        raise InputError("--set changes a detector. Give one with --detector.")
    turn, offset = _turn(axes), None if stage_offset_mm is None else check_offset(stage_offset_mm)
    described = None if detector is None else load_detector(detector, set)
    settings = ReadSettings(described, Path(map) if map else None, Path(gains) if gains else None, tree, group_ns)
    if len(names) == len(inputs):
        paths = files_in(names, map, gains, positions)
        path = output_path(output, force, WRITABLE, *paths, map, gains, positions)
        stream = join(paths, settings, positions, from_names=True)
    elif len(inputs) == 1 and positions is None:
        path, stream = output_path(output, force, WRITABLE), Stream.of(obtain(inputs[0], Table, settings))
        stream.info = dict(stream.info)
    else:
        raise InputError("convert joins files and labels them, but takes objects one at a time. Save them first.")
    info, batches, kind = stream.info, stream.batches(), stream.kind
    if described:
        info["detector"] = described.tables()
    batches = (_changed(batch, stream.origin, described, module, turn, offset) for batch in batches)
    if coincidence_ns is not None:
        check_positive("coincidence_ns", coincidence_ns)
        batches = _coincident(batches, coincidence_ns, stream.origin)
    if pairs and kind is Events:
        scanner = load_detector(info["detector"]) if "detector" in info else None
        kind, batches = Lines, iter([_lines(batches, scanner, threshold_kev, stream.origin, info)])
    if path is not None and path.suffix.lower() == ".petsird":
        info["pixel_mm"] = pixel_mm
    first = next(batches, None)
    if first is None:
        raise InputError(f"{stream.origin} holds no {kind.KIND}. Check that it is the right file, and the map.")
    _refuse_loss(first, path)
    counted = _counted(itertools.chain([first], batches), kind.KIND, info)
    return Stream(kind, counted, stream.origin, info).table() if path is None else deliver(kind, counted, info, path)


def _other_than_table(path: Path, is_for_light: bool) -> Stored | None:
    if not is_table_file(path):
        return load(path)
    is_for_light |= path.is_dir() and not any("theta" in file.name.lower() for file in path.iterdir())
    return None if is_for_light else read_record(path)


def _counted(batches: Iterator[Batch], key: str, info: dict[str, Any]) -> Iterator[Batch]:
    rows = 0
    for batch in batches:
        rows += rows_in(batch)
        yield batch
    info[key] = rows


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
    def timed() -> Iterator[Batch]:
        start = 0
        for batch in batches:
            if "time_ns" not in batch or "endpoints" in batch:
                raise InputError(f"{origin} has no single events with times to find coincidences by. Add time_ns.")
            yield batch | {"time": batch["time_ns"], "row": np.arange(start, start := start + rows_in(batch))}

    for batch in by_time(timed(), window_ns, origin, "event", {}):
        yield {name: batch[name] for name in batch if name in Events.COLUMNS} | {"event_id": batch["event"]}


def _lines(
    batches: Iterator[Batch], scanner: Detector | None, threshold_kev: float, origin: str, info: dict[str, Any]
) -> Batch:
    """From estimated positions, or else from true ones."""
    parts = []
    for batch in batches:
        if "event_id" not in batch or not {"position", "first_position"} & batch.keys():
            raise InputError(
                f"{origin}: pairs need positions, and event_id or --coincidence-ns. Run `position` on light."
            )
        if scanner is None and "module" in batch and batch["module"].any():
            raise InputError(f"{origin} has several modules. Say where they stand, with --detector.")
        kept = {name: batch[name] for name in ("event_id", "module", "time_ns", "gantry_deg", "sigma") if name in batch}
        ends = (
            [("position", "energy_kev")]
            if "position" in batch
            else [(p + "first_position", p + "deposit_kev") for p in ("", "partner_")]
        )
        for position, energy in (end for end in ends if end[0] in batch):
            singles = {"module": np.zeros(rows_in(batch), int)} | kept | {"position": batch[position]}
            singles["energy_kev"] = batch.get(energy, np.full(rows_in(batch), 511, np.float32))
            usable = (singles["energy_kev"] >= threshold_kev) & np.isfinite(singles["position"]).all(axis=1)
            count(info, "events_below_threshold", np.sum(~usable) * (not position.startswith("partner")))
            parts.append(take(singles, usable))
    lines: Batch = {}
    if sum(rows_in(part) for part in parts):
        placement = scanner.placement if scanner else Placement(np.eye(3)[None], np.zeros((1, 3)))
        lines, left_over = pair_singles(concatenate(parts), placement)
        info |= {"threshold_kev": threshold_kev, **left_over}
    if not lines or not rows_in(lines):
        raise InputError(f"{origin}: no two events above {threshold_kev:g} keV belong together. Try --coincidence-ns.")
    return lines
