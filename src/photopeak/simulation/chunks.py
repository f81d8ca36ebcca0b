"""Run a simulator chunk by chunk on all cores, and keep finished chunks so that a run can resume."""

import itertools
import zipfile
from collections.abc import Generator
from contextlib import closing, suppress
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
    folder: Path | None = None,
    chunk_primaries: int | None = None,
) -> Generator[Batch, None, None]:
    """The first `events` events in batches, or events without end. Chunks are kept in `folder`."""
    size = chunk_primaries or simulator.chunk_primaries
    fingerprint = simulator.fingerprint

    def chunk(start: int) -> Batch:
        primaries = range(start, start + size)
        if folder is None:
            return simulator.events(primaries)
        path = folder / f"{fingerprint}-{primaries.start}-{primaries.stop}.npz"
        # A chunk that is absent, or that a power cut damaged, is made again.
        with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), np.load(path) as saved:
            return dict(saved)
        batch = simulator.events(primaries)
        with replacing(path, durable=False) as scratch:
            np.savez(scratch, allow_pickle=False, **batch)
        return batch

    with closing(ordered_map(chunk, itertools.count(0, size), threads)) as batches:
        for batch in batches:
            if events is not None:
                batch = take(batch, slice(events))
                events -= rows_in(batch)
            if rows_in(batch):
                yield batch
            if events == 0:
                return
