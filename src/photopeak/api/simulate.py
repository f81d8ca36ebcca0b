"""The `simulate` command."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from photopeak.api.files import PathLike, deliver, output_path
from photopeak.data.events import Events
from photopeak.data.table import MOST_BYTES_IN_MEMORY, Batch, rows_in
from photopeak.detector.model import DetectorLike, Settings, load_detector
from photopeak.errors import InputError, check_count
from photopeak.formats.tables import WRITABLE
from photopeak.parallel import thread_count
from photopeak.progress import progress
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.simulator import BUDGET, Simulator
from photopeak.simulation.sources import SourceLike


def simulate(
    detector: DetectorLike,
    source: SourceLike = "beam",
    events: int = 10_000,
    *,
    optics: str = "trace",
    output: PathLike | None = None,
    set: Settings = None,
    seed: int = 0,
    threads: int | None = None,
    force: bool = False,
) -> Events:
    """The first `events` events that leave energy in a crystal, with their light and their truth.

    With an `output` they stream to disk, and an interrupted run resumes. The result's `info` holds the
    number of `primaries` and the light's `budget`.
    """
    check_count("events", events)
    threads = thread_count(threads)
    path = output_path(output, force, WRITABLE, detector)
    simulator = Simulator(load_detector(detector, set), source, optics, seed)
    _check_room(simulator, events, path)
    info = {
        "events": int(events),
        "primaries": 0,
        "paired": simulator.paired,
        "detector": simulator.detector.tables(),
        "source": simulator.source.model_dump(mode="json", exclude_none=True),
        "optics": optics,
        "seed": simulator.seed,
    }
    folder = None if path is None else path.with_name(f".{path.name}.chunks")
    if folder is not None:
        folder.mkdir(exist_ok=True)
    with closing(stream_events(simulator, events, threads, folder)) as batches:
        result = deliver(Events, _tallied(batches, info), info, path)
    if folder is not None:
        shutil.rmtree(folder)
    return result


def _tallied(batches: Iterator[Batch], info: dict[str, Any]) -> Iterator[Batch]:
    stored, budget = 0, np.zeros(len(BUDGET), np.int64)
    with progress("Simulating", info["events"]) as done:
        for batch in batches:
            stored += rows_in(batch)
            info["primaries"] = int(batch["event_id"][-1]) + 1
            if "fates" in batch:
                budget += batch["fates"].sum(axis=0, dtype=np.int64)
                info["budget"] = dict(zip(BUDGET, budget.tolist(), strict=True))
            done(stored)
            yield batch


def _check_room(simulator: Simulator, events: int, path: Path | None) -> None:
    empty = simulator.events(range(0))
    size = events * sum(column.itemsize * int(np.prod(column.shape[1:])) for column in empty.values())
    needs = f"events: {events:,} events take {size / 1e9:,.1f} GB"
    if (path is None or path.suffix.lower() == ".npz") and size > MOST_BYTES_IN_MEMORY:
        raise InputError(f"{needs}, too much to hold in memory. Write them to an .h5 file, or ask for fewer.")
    if path is not None:
        kept = sum(chunk.stat().st_size for chunk in path.with_name(f".{path.name}.chunks").glob("*"))
        free = shutil.disk_usage(path.parent).free + kept
        if 2 * size > free:
            raise InputError(
                f"{needs}, and twice that until the run ends, but {path.parent} has {free / 1e9:,.1f} GB free. "
                "Ask for fewer, or write elsewhere."
            )
