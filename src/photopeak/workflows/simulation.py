"""A simulation as a stream of events, which knows its `Acquisition` and can resume."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.cluster import connected
from photopeak._core.errors import InputError
from photopeak._core.files import remove_partials
from photopeak._core.parallel import thread_count
from photopeak._core.progress import progress
from photopeak.data.acquisition import Acquisition
from photopeak.data.events import Events
from photopeak.data.stream import Stream, count
from photopeak.data.table import MOST_BYTES_IN_MEMORY, Batch, rows_in
from photopeak.detector.isotopes import ISOTOPES
from photopeak.detector.model import Detector
from photopeak.options.simulation import DEFAULT_EVENTS, SimulateOptions
from photopeak.simulation.chunks import remove_chunks, stream_events
from photopeak.simulation.simulator import BUDGET, Simulator
from photopeak.workflows.sources import build_simulator, density_digest
from photopeak.workflows.timing_waveforms import write_waveforms

_EVENTS_TO_JUDGE_A_THRESHOLD = 50


@contextmanager
def simulating(detector: Detector, options: SimulateOptions, path: Path | None) -> Iterator[tuple[Stream, int | None]]:
    """Yield the events, and their number if that is known. Chunks are kept beside `path` until the block succeeds."""
    events, seconds, threads = options.events, options.seconds, thread_count(options.threads)
    if events is None and seconds is None:
        events = DEFAULT_EVENTS
    simulator = build_simulator(
        detector,
        options.source,
        options.optics,
        options.seed,
        timing=options.timing,
        isotope=options.isotope,
        activity_bq=options.activity_bq,
    )
    if simulator.decays_per_s and simulator.source.isotope:
        simulator.half_life_s = ISOTOPES[simulator.source.isotope].half_life_s
    expected = events or np.inf
    if seconds is not None:
        if not simulator.decays_per_s:
            raise InputError("seconds: this source has no activity, so its events have no times. Give --activity-bq.")
        primaries = seconds * simulator.decays_per_s
        if simulator.half_life_s and not detector.description.acquisition.background:
            primaries *= Acquisition().remaining(simulator.half_life_s, 0, seconds)
        expected = min(expected, primaries * simulator.events_per_primary)
    folder = None
    if path is not None:
        folder = path.with_name(f".{path.name}.chunks")
        remove_partials(path)
    _check_room(simulator, expected, path, folder)
    if options.scheduler is None:
        simulator.choose_device(options.device, threads)
    elif options.device == "cuda":  # with "auto", the events would depend on which worker made them
        simulator.device = "cuda"

    if options.waveforms is not None:
        write_waveforms(simulator, Path(options.waveforms), options.force, threads)

    source = simulator.source
    acquisition = Acquisition(
        scanner=detector.tables(),
        phantom=source,
        density_digest=density_digest(source),
        isotope=source.isotope,
        activity_bq=source.activity_bq,
        source_decays=True if simulator.half_life_s else None,
        paired=simulator.paired,
    )
    info = {"events": 0, "optics": options.optics, "seed": simulator.seed, "device": simulator.device}
    with (
        connected(options.scheduler) as client,
        closing(stream_events(simulator, events, threads, seconds, folder, scheduler=client)) as batches,
    ):
        stream = Stream(Events, batches, Events.KIND, info, acquisition)
        stream.pipe(partial(_tallied, stream, expected))
        yield stream, None if seconds else events
    if folder is not None:
        remove_chunks(folder)


def _tallied(stream: Stream, expected: float, batches: Iterator[Batch]) -> Iterator[Batch]:
    budget, first = np.zeros(len(BUDGET), np.int64), next(batches, None)  # any table is built by now
    if first is None:
        raise InputError("seconds: no event came in that time. Raise it, or the activity.")
    with progress("Simulating", expected) as done:
        for batch in itertools.chain([first], batches):
            stream.info["events"] += rows_in(batch)
            stream.update(decays=int(batch.get("decay_id", batch["event_id"])[-1]) + 1)
            if "stamps_ps" in batch:
                count(stream.info, "events_without_stamps", np.isnan(batch["stamps_ps"]).all(axis=1).sum())
                _require_stamps(stream.info)
            if "decay_id" in batch:  # timed events without an activity have a clock each
                stream.update(seconds=float(batch["time_ns"][-1]) / 1e9)
            if "fates" in batch:
                budget += batch["fates"].sum(axis=0, dtype=np.int64)
                stream.info["budget"] = dict(zip(BUDGET, budget.tolist(), strict=True))
            done(stream.info["events"])
            yield batch


def _require_stamps(info: dict[str, Any]) -> None:
    if info["events_without_stamps"] == info["events"] >= _EVENTS_TO_JUDGE_A_THRESHOLD:
        raise InputError(f"timing.threshold_pe: no channel triggers in {info['events']:,} events. Lower it.")


def _check_room(simulator: Simulator, events: float, path: Path | None, chunks: Path | None) -> None:
    size = events * simulator.event_bytes
    needs = f"events: {events:,.0f} events take about {size / 1e9:,.1f} GB"
    if (path is None or path.suffix.lower() == ".npz") and size > MOST_BYTES_IN_MEMORY:
        raise InputError(f"{needs}, too much to hold in memory. Write them to an .h5 file, or ask for fewer.")
    if chunks is not None:
        free = shutil.disk_usage(chunks.parent).free + sum(chunk.stat().st_size for chunk in chunks.glob("*"))
        if simulator.optics == "trace":  # its chunks are kept too
            size, needs = 2 * size, f"{needs}, and twice that until the run ends"
        if size > free:
            raise InputError(
                f"{needs}, but {chunks.parent} has {free / 1e9:,.1f} GB free. Ask for fewer, or write elsewhere."
            )
