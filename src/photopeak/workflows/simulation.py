"""The `simulate` command."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.cluster import Scheduler, connected
from photopeak._core.errors import InputError, check_count, check_device, check_positive
from photopeak._core.files import remove_partials
from photopeak._core.parallel import thread_count
from photopeak._core.progress import progress
from photopeak.data.events import Events
from photopeak.data.table import MOST_BYTES_IN_MEMORY, Batch, rows_in
from photopeak.detector.model import DetectorLike, Settings, load_detector
from photopeak.formats.registry import WRITABLE
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.simulator import BUDGET, Simulator
from photopeak.workflows.files import PathLike, deliver, output_path
from photopeak.workflows.sources import SourceLike, build_simulator

DEFAULT_EVENTS = 10_000


def simulate(
    detector: DetectorLike,
    source: SourceLike = "beam",
    events: int | None = None,
    *,
    optics: str = "trace",
    isotope: str | None = None,
    activity_bq: float | None = None,
    seconds: float | None = None,
    output: PathLike | None = None,
    set: Settings = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    scheduler: Scheduler = None,
    force: bool = False,
) -> Events:
    """Events that leave energy in a crystal, with their light and their truth.

    The run ends after `events` events or `seconds` of the source's time; by default after 10,000 events.
    `isotope` and `activity_bq` replace the source's own. With an `output`, events stream to disk and an
    interrupted run resumes. The result's `info` holds the number of `primaries` and the light's `budget`.

    `scheduler` is a Dask scheduler's address, or a client. Its workers use their GPUs only with `device="cuda"`.
    """
    events = DEFAULT_EVENTS if events is None and seconds is None else events
    if events is not None:
        check_count("events", events)
    check_device(device)
    threads = thread_count(threads)
    path = output_path(output, force, WRITABLE, detector)
    described = load_detector(detector, set)
    simulator = build_simulator(described, source, optics, seed, isotope=isotope, activity_bq=activity_bq)
    expected = events or np.inf
    if seconds is not None:
        check_positive("seconds", seconds)
        if not simulator.decays_per_s:
            raise InputError("seconds: this source has no activity, so its events have no times. Give --activity-bq.")
        expected = min(expected, seconds * simulator.decays_per_s * simulator.events_per_primary)
    folder = None if path is None else path.with_name(f".{path.name}.chunks")
    if path is not None:
        remove_partials(path)
    _check_room(simulator, expected, path, folder)
    if scheduler is None:
        simulator.choose_device(device, threads)
    elif device == "cuda":  # with "auto", the events would depend on which worker made them
        simulator.device = device

    info = {
        "events": 0,
        "primaries": 0,
        "paired": simulator.paired,
        "detector": described.tables(),
        "source": simulator.source.model_dump(mode="json", exclude_none=True),
        "optics": optics,
        "seed": simulator.seed,
        "device": simulator.device,
    }
    with (
        connected(scheduler) as client,
        closing(stream_events(simulator, events, threads, seconds, folder, scheduler=client)) as batches,
    ):
        result = deliver(Events, _tallied(batches, info, expected), info, path, None if seconds else events)
    if folder is not None:
        shutil.rmtree(folder, ignore_errors=True)
    return result


def _tallied(batches: Iterator[Batch], info: dict[str, Any], expected: float) -> Iterator[Batch]:
    budget, first = np.zeros(len(BUDGET), np.int64), next(batches, None)  # any table is built by now
    if first is None:
        raise InputError("seconds: no event came in that time. Raise it, or the activity.")
    with progress("Simulating", expected) as done:
        for batch in itertools.chain([first], batches):
            info["events"] += rows_in(batch)
            info["primaries"] = int(batch.get("decay_id", batch["event_id"])[-1]) + 1
            if "time_ns" in batch:
                info["seconds"] = float(batch["time_ns"][-1]) / 1e9
            if "fates" in batch:
                budget += batch["fates"].sum(axis=0, dtype=np.int64)
                info["budget"] = dict(zip(BUDGET, budget.tolist(), strict=True))
            done(info["events"])
            yield batch


def _check_room(simulator: Simulator, events: float, path: Path | None, chunks: Path | None) -> None:
    size = events * simulator.event_bytes
    needs = f"events: {events:,.0f} events take about {size / 1e9:,.1f} GB"
    if (path is None or path.suffix.lower() == ".npz") and size > MOST_BYTES_IN_MEMORY:
        raise InputError(f"{needs}, too much to hold in memory. Write them to an .h5 file, or ask for fewer.")
    if chunks is not None:
        free = shutil.disk_usage(chunks.parent).free + sum(chunk.stat().st_size for chunk in chunks.glob("*"))
        is_kept_twice = simulator.optics == "trace"
        if (1 + is_kept_twice) * size > free:
            raise InputError(
                f"{needs}{', and twice that until the run ends' * is_kept_twice}, but {chunks.parent} has "
                f"{free / 1e9:,.1f} GB free. Ask for fewer, or write elsewhere."
            )
