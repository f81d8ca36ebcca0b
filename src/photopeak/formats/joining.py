"""A lab's files as one run of events: folders opened, beam positions attached, event numbers kept apart."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.errors import InputError, existing_file
from photopeak.data.events import Events
from photopeak.data.stream import Stream, count
from photopeak.data.table import Batch, rows_in
from photopeak.formats.base.channel_map import ReadSettings
from photopeak.formats.plain.beam_positions import Beam, beams_from_names, beams_from_table
from photopeak.formats.registry import READABLE, open_table
from photopeak.workflows.files import PathLike, TableLike, obtain

_COUNTS = ("hits", "photons", "events_left_out", "singles_left_out", "seconds", "primaries")  # summed over files


def files_in(inputs: Sequence[PathLike], *but: PathLike | None) -> list[Path]:
    """The files named, and those in the folders named."""
    skipped, found = {Path(name).resolve() for name in but if name is not None}, []
    for path in map(Path, inputs):
        inside = sorted(path.iterdir()) if path.is_dir() else [existing_file(path)]
        if path.is_dir():
            inside = [file for file in inside if file.suffix.lower() in READABLE and not file.name.startswith(".")]
            if not (inside := [file for file in inside if file.resolve() not in skipped]):
                raise InputError(f"{path} holds no file of events. Their names end in {', '.join(READABLE)}.")
        found += inside
    return found


def obtain_events(given: TableLike, settings: ReadSettings) -> Events:
    """Like `obtain`, for light that may be a hit list or need a map."""
    if isinstance(given, str | Path) and Path(given).is_dir():
        return obtain(join(files_in([given], settings.map), settings).table(), Events)
    return obtain(given, Events, settings)


def obtain_labelled(given: Sequence[TableLike], settings: ReadSettings, positions: PathLike | None) -> list[Events]:
    """Files without labels of their own are a scan, and become one table."""
    tables: list[Events] = [obtain(x, Events, settings) for x in given if not isinstance(x, str | Path)]
    paths = files_in([x for x in given if isinstance(x, str | Path)], settings.map, positions)
    while (
        paths
        and positions is None
        and paths[0].stat().st_size
        and "first_position" in (own := obtain(paths[0], Events, settings))
    ):
        tables.append(own)
        paths.pop(0)
    return tables + ([obtain(join(paths, settings, positions, from_names=True).table(), Events)] if paths else [])


def join(
    paths: list[Path], settings: ReadSettings, positions: PathLike | None = None, from_names: bool = False
) -> Stream:
    """One file is open at a time."""
    filled = [path for path in paths if path.stat().st_size] or paths[:1]
    first = Stream.of(open_table(filled[0], settings))
    batches = first.batches()
    head = list(itertools.islice(batches, 1))
    beams: list[Beam] | None = None
    if positions is not None:
        beams = beams_from_table(Path(positions), filled)
    elif from_names and not any("light" not in batch or "first_position" in batch for batch in head):
        beams = beams_from_names(filled)
    info: dict[str, Any] = {"files": len(paths)} if len(paths) > 1 else {}

    def parts() -> Iterator[Batch]:
        shapes, next_id, empty = None, 0, len(paths) - len(filled)
        for k, path in enumerate(filled):
            stream, start, rows = Stream.of(open_table(path, settings)) if k else first, next_id, 0
            for batch in stream.batches() if k else itertools.chain(head, batches):
                if beams:
                    batch["first_position"] = np.tile(beams[k].position.astype(np.float32), (rows_in(batch), 1))
                    if beams[k].module is not None:
                        batch = of_module(batch, beams[k].module, str(path))
                if "event_id" in batch and len(filled) > 1:
                    batch["event_id"] = batch["event_id"].astype(np.int64) + start
                    next_id = max(next_id, int(batch["event_id"].max()) + 1)
                own = {name: column.shape[1:] for name, column in batch.items()}
                if own != (shapes := shapes or own):
                    odd = next(name for name in [*own, *shapes] if own.get(name) != shapes.get(name))
                    raise InputError(
                        f"{path} and {filled[0]} differ in {odd}. Join only files of one kind; hit lists get one "
                        "width from --detector."
                    )
                rows += rows_in(batch)
                # The first file's types must hold the others' values too.
                yield {n: x.astype(np.float32) if n == "light" and len(filled) > 1 else x for n, x in batch.items()}
            empty += not rows
            for key, value in stream.info.items():
                is_count = key.startswith(_COUNTS) and key in info
                info[key] = info[key] + value if is_count else info.get(key, value)
        if empty and len(paths) > 1:
            count(info, "files_without_events", empty)

    info |= {key: value for key, value in first.info.items() if key in ("detector", "paired")}
    if beams:
        info["beam_positions"] = len({beam.position.tobytes() for beam in beams})
    return Stream(first.kind, parts(), str(paths[0]) + f" and {len(paths) - 1} more" * (len(paths) > 1), info)


def of_module(batch: Batch, module: int | None, origin: str) -> Batch:
    if "module" in batch and np.ptp(batch["module"]):
        raise InputError(
            f"{origin} has events of several modules, and cannot be given to one. In the channel map, give the others "
            "sensor -1."
        )
    return batch | {"module": np.full(rows_in(batch), module, np.int16)}
