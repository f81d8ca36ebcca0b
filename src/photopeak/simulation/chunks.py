"""Run a simulator chunk by chunk on all cores, and keep traced chunks so that a run can resume."""

import itertools
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from photopeak.atomic import replacing
from photopeak.data.table import Batch, rows_in, take
from photopeak.parallel import ordered_map
from photopeak.simulation.simulator import Simulator


def stream_events(
    simulator: Simulator,
    events: int | None,
    threads: int | None,
    seconds: float | None = None,
    folder: Path | None = None,
    chunk_primaries: int | None = None,
) -> Generator[Batch, None, None]:
    """Batches of events, until there are `events` or the simulated time reaches `seconds`.

    Traced chunks are kept in `folder`. Others are made about as fast as they could be read.
    """
    simulator.prepare(threads)
    size = chunk_primaries or simulator.chunk_primaries
    ranges = (range(start, start + size) for start in itertools.count(0, size))
    make = simulator.events
    if folder is not None and simulator.optics == "trace":
        folder.mkdir(exist_ok=True)
        make = partial(_kept_chunk, simulator, folder / simulator.fingerprint)
    with closing(ordered_map(make, ranges, threads)) as chunks:
        batches = _acquired(simulator, chunks, events, seconds)
        yield from ordered_map(simulator.add_noise, batches, threads) if simulator.has_noise else batches


def _kept_chunk(simulator: Simulator, stem: Path, primaries: range) -> Batch:
    path = stem.with_name(f"{stem.name}-{primaries.start}-{primaries.stop}.npz")
    # A chunk that is absent, or that a power cut damaged, is made again.
    with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), np.load(path) as saved:
        return dict(saved)
    batch = simulator.events(primaries)
    with replacing(path, durable=False) as scratch:
        np.savez(scratch, allow_pickle=False, **batch)
    return batch


def _acquired(
    simulator: Simulator, chunks: Iterator[Batch], events: int | None, seconds: float | None
) -> Iterator[Batch]:
    acquisition = simulator.acquisition()
    end_ns = np.inf if seconds is None else seconds * 1e9
    for batch in map(acquisition, chunks):
        if seconds is not None:
            batch = take(batch, slice(np.searchsorted(batch["time_ns"], end_ns)))
        if events is not None:
            batch = take(batch, slice(events))
            events -= rows_in(batch)
        if rows_in(batch):
            yield batch
        if events == 0 or acquisition.time_ns > end_ns + simulator.detector.description.sensor.gate_ns:
            return
