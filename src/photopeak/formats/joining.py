"""A lab's files as one run of events: folders opened, beam positions attached, event numbers and times kept apart."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from photopeak._core.errors import InputError
from photopeak._core.files import input_file
from photopeak._core.invocation import warn
from photopeak.data.lines import Lines
from photopeak.data.provenance import note_history
from photopeak.data.stream import Stream, count
from photopeak.data.table import Batch, rows_in
from photopeak.data.timeline import Timeline
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.plain.beam_positions import Beam, beams_from_names, beams_from_table
from photopeak.formats.registry import TABLE_SUFFIXES, open_table

_COUNTS = ("hits", "photons", "events_left_out", "singles_left_out")  # summed over files
_LISTS = ("columns_left_out", "trees")


def files_in(inputs: Sequence[str | Path], *but: str | Path | None) -> list[Path]:
    """The files named, and those in the folders named."""
    skipped = {Path(name).resolve() for name in but if name is not None}
    found: list[Path] = []
    for path in map(Path, inputs):
        inside = sorted(path.iterdir()) if path.is_dir() else [input_file(path)]
        if path.is_dir():
            inside = [
                file for file in inside if file.name.lower().endswith(TABLE_SUFFIXES) and file.name[0] not in ".~"
            ]
            if not (inside := [file for file in inside if file.resolve() not in skipped]):
                raise InputError(f"{path} holds no file of events. Their names end in {', '.join(TABLE_SUFFIXES)}.")
        found += map(input_file, inside)
    return found


def join(
    paths: list[Path], settings: FileSettings, positions: str | Path | None = None, from_names: bool = False
) -> Stream:
    """One file is open at a time. `positions` is a table of each file's beam; without it, their names may tell."""
    filled = [path for path in paths if path.stat().st_size] or paths[:1]
    first = Stream.of(open_table(filled[0], settings))
    head = first.first_batch() or {}
    beams: list[Beam] | None = None
    if positions is not None:
        beams = beams_from_table(input_file(positions), filled)
    elif from_names and (not head or ("light" in head and "first_position" not in head)):
        beams = beams_from_names(filled)

    def has_delayed(path: Path) -> bool:
        return "delayed" in (Stream.of(open_table(path, settings)).first_batch() or {})

    def parts() -> Iterator[Batch]:
        run, without_events = _Run(filled[0], len(filled) > 1), len(paths) - len(filled)
        run.has_delayed = "delayed" in head or (first.kind is Lines and any(map(has_delayed, filled[1:])))
        for k, path in enumerate(filled):
            stream = Stream.of(open_table(path, settings)) if k else first
            if beams:
                stream.pipe(partial(map, partial(_labelled, beams[k], path)))
            if stream.first_batch() is None:
                without_events += 1
            yield from run.appended(stream, path)
            note_history(str(path), stream.info)
            for key, value in stream.info.items():
                if key.startswith(_COUNTS):
                    count(joined.info, key, value)
                elif key in _LISTS:
                    joined.info[key] = list(dict.fromkeys([*joined.info.get(key, ()), *value]))
                else:
                    joined.info.setdefault(key, value)
        if without_events and len(paths) > 1:
            joined.info["files_without_events"] = without_events
        joined.acquisition = run.timeline.whole(joined.origin) if len(filled) > 1 else first.acquisition

    joined = Stream(first.kind, parts(), str(paths[0]), {}, first.acquisition)
    if "time_origin_s" in first.info:  # which whoever reads the times needs from the first batch on
        joined.info["time_origin_s"] = first.info["time_origin_s"]
    if len(paths) > 1:
        joined.origin += f" and {len(paths) - 1} more"
        joined.info["files"] = len(paths)
    if beams:
        joined.info["beam_positions"] = len({beam.position.tobytes() for beam in beams})
    return joined


class _Run:
    """Makes each file's rows follow on from those before: in their event numbers, their times and their types."""

    def __init__(self, first: Path, has_several: bool) -> None:
        self.timeline, self._first, self._has_several = Timeline(), first, has_several
        self._next_id, self.has_delayed = 0, False
        self._origin_s: int | None = None
        self._delayed = Timeline()
        self._shapes: dict[str, tuple[int, ...]] = {}

    def appended(self, stream: Stream, path: Path) -> Iterator[Batch]:
        if not self._has_several:
            yield from stream.batches()
            return
        first_id, head = self._next_id, stream.first_batch() or {}
        if "time_ns" in head:
            self._count_from_first_origin(stream)
        # A file of delayed lines alone was taken during the prompts' time, and adds none.
        timeline = self._delayed if "delayed" in head and head["delayed"].all() else self.timeline
        for batch in timeline.appended(stream):
            if self.has_delayed:
                batch.setdefault("delayed", np.zeros(rows_in(batch), np.uint8))
            self._match_timing(batch, path)
            self._check_shapes(batch, path)
            if "event_id" in batch:
                if int(batch["event_id"].max()) + first_id >= 2**63:
                    raise InputError(f"{path}: its event numbers are too large to follow the others'. Count from 0.")
                batch["event_id"] = batch["event_id"].astype(np.int64) + first_id
                self._next_id = max(self._next_id, int(batch["event_id"].max()) + 1)
            if "light" in batch:  # the first file's type must hold the others' values too
                batch["light"] = batch["light"].astype(np.float32)
            yield batch

    def _count_from_first_origin(self, stream: Stream) -> None:
        own = stream.info.get("time_origin_s", 0)
        self._origin_s = own if self._origin_s is None else self._origin_s
        if shift_ns := 1e9 * (own - self._origin_s):
            stream.pipe(partial(map, lambda batch: batch | {"time_ns": batch["time_ns"] + shift_ns}))
            start, pauses = stream.acquisition.start_ns, stream.acquisition.pauses_ns
            pauses = tuple((begin + shift_ns, end + shift_ns) for begin, end in pauses)
            stream.update(start_ns=None if start is None else start + shift_ns, pauses_ns=pauses)

    def _match_timing(self, batch: Batch, path: Path) -> None:
        """The first file decides whether there are stamps and times of flight. They are NaN where another has none."""
        for name in ("stamps_ps", "arrival_ps", "tof_ps", "tof_sigma_ps") if self._shapes else ():
            if name in self._shapes:
                batch.setdefault(name, np.full((rows_in(batch), *self._shapes[name]), np.nan, np.float32))
            elif batch.pop(name, None) is not None:
                warn(f"{path}: {name} is left out, since {self._first} has none.")

    def _check_shapes(self, batch: Batch, path: Path) -> None:
        own = {name: column.shape[1:] for name, column in batch.items()}
        self._shapes = self._shapes or own
        for name in [*own, *self._shapes]:
            if own.get(name) != self._shapes.get(name):
                raise InputError(
                    f"{path} and {self._first} differ in {name}. Join only files of one kind; hit lists get one "
                    "width from --detector."
                )


def _labelled(beam: Beam, path: Path, batch: Batch) -> Batch:
    batch["first_position"] = np.tile(beam.position.astype(np.float32), (rows_in(batch), 1))
    return batch if beam.module is None else of_module(batch, beam.module, str(path))


def of_module(batch: Batch, module: int | None, origin: str) -> Batch:
    if "module" in batch and np.ptp(batch["module"]):
        raise InputError(
            f"{origin} has events of several modules, and cannot be given to one. In the channel map, give the others "
            "sensor -1."
        )
    return batch | {"module": np.full(rows_in(batch), module, np.int16)}
