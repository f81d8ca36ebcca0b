"""Run a simulator chunk by chunk, on all cores, a GPU or a cluster, and keep costly chunks so that a run can resume."""

import itertools
import math
import re
import zipfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from photopeak._core.cluster import Scheduler, spread
from photopeak._core.errors import InputError
from photopeak._core.files import replacing
from photopeak._core.parallel import ordered_map, thread_count
from photopeak.data.table import Batch, rows_in, take
from photopeak.simulation.simulator import Simulator

_KEPT_BELOW_BYTES_PER_PRIMARY = 20  # fuller chunks, unless traced, are as quick to redo as to write
_CHUNK = re.compile(r"(\.partial-[0-9a-f]{8}-)?[0-9a-f]{16}-(?P<start>\d+)-(?P<stop>\d+)\.npz")
_CLUSTER_CHUNKS = 4  # traced ones in a job, which then outweighs Dask's few milliseconds
_MOST_GPU_FEEDERS = 4  # threads; each holds a large chunk


def stream_events(
    simulator: Simulator,
    events: int | None,
    threads: int | None,
    seconds: float | None = None,
    folder: Path | None = None,
    chunk_primaries: int | None = None,
    scheduler: Scheduler = None,
) -> Generator[Batch, None, None]:
    """Batches of events, until there are `events` or the simulated time reaches `seconds`.

    Costly chunks are kept in `folder`, and those that an earlier start left there are used.
    """
    simulator.prepare(threads)
    size, makers = simulator.chunk_primaries, thread_count(threads)
    if simulator.device == "cuda":
        size = min(size, math.ceil(1.2 * (events + 100) / simulator.events_per_primary) if events else size)
        makers = min(makers, _MOST_GPU_FEEDERS)
    elif scheduler is not None and simulator.optics == "trace":
        size *= _CLUSTER_CHUNKS
    store = _Store(folder, simulator.fingerprint if folder else "")
    with closing(_chunks(simulator, store, chunk_primaries or size, makers, scheduler)) as chunks:
        batches = _acquired(simulator, chunks, events, seconds)
        yield from ordered_map(simulator.read_out, batches, threads) if simulator.has_electronics else batches


def remove_chunks(folder: Path) -> None:
    """Those of any run, and then the folder unless it holds something else."""
    for path in folder.glob("*"):
        if _CHUNK.fullmatch(path.name):
            path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


class _Store:
    """Chunks are named by the simulator's fingerprint and their range, so other settings never match."""

    def __init__(self, folder: Path | None, fingerprint: str) -> None:
        self._folder, self._fingerprint = folder, fingerprint
        names = [_CHUNK.fullmatch(path.name) for path in folder.glob(f"{fingerprint}-*")] if folder else []
        self.kept = {range(int(name["start"]), int(name["stop"])) for name in names if name}

    def ranges(self, size: int) -> Iterator[range]:
        """All primaries in order: the kept chunks, whatever their size, and new ones round them."""
        start = 0
        for kept in sorted(self.kept, key=lambda primaries: primaries.start):
            if kept.start >= start:
                yield from (range(k, min(k + size, kept.start)) for k in range(start, kept.start, size))
                yield kept
                start = kept.stop
        yield from (range(k, k + size) for k in itertools.count(start, size))

    def load(self, primaries: range) -> Batch | None:
        """None if a power cut has damaged it, which the archive's checksums show."""
        with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), np.load(self._path(primaries)) as saved:
            return dict(saved)
        return None

    def save(self, made: tuple[range, Batch, bool]) -> Batch:
        primaries, batch, is_costly = made
        if self._folder is not None and is_costly:
            self._folder.mkdir(exist_ok=True)
            with replacing(self._path(primaries), is_result=False) as scratch:
                np.savez(scratch, allow_pickle=False, **batch)
        return batch

    def _path(self, primaries: range) -> Path:
        assert self._folder is not None
        return self._folder / f"{self._fingerprint}-{primaries.start}-{primaries.stop}.npz"


def _make(simulator: Simulator, primaries: range) -> tuple[range, Batch, bool]:
    batch = simulator.events(primaries)
    is_sparse = sum(column.nbytes for column in batch.values()) < _KEPT_BELOW_BYTES_PER_PRIMARY * len(primaries)
    return primaries, batch, is_sparse or simulator.optics == "trace"


def _chunks(
    simulator: Simulator, store: _Store, size: int, threads: int, scheduler: Scheduler
) -> Generator[Batch, None, None]:
    def made(ranges: Iterable[range]) -> Generator[Batch, None, None]:
        if scheduler is None:
            yield from ordered_map(lambda primaries: store.save(_make(simulator, primaries)), ranges, threads)
        else:  # a worker may not see this disk
            with closing(spread(partial(_make, simulator), ranges, threads, scheduler)) as results:
                yield from map(store.save, results)

    with closing(made(primaries for primaries in store.ranges(size) if primaries not in store.kept)) as fresh:
        for primaries in store.ranges(size):
            if primaries not in store.kept:
                yield next(fresh)
            elif batch := store.load(primaries):
                yield batch
            else:
                yield from made([primaries])


def _acquired(
    simulator: Simulator, chunks: Iterator[Batch], events: int | None, seconds: float | None
) -> Iterator[Batch]:
    digitizer = simulator.digitizer()
    end_ns = np.inf if seconds is None else seconds * 1e9
    for batch in map(digitizer, chunks):
        if seconds is not None:
            batch = take(batch, slice(np.searchsorted(batch["time_ns"], end_ns)))
        if events is not None:
            batch = take(batch, slice(events))
            events -= rows_in(batch)
        if rows_in(batch):
            yield batch
        if events == 0 or digitizer.time_ns > end_ns + simulator.detector.description.sensor.gate_ns:
            return
        if digitizer.time_ns == np.inf:
            raise InputError(
                "events: the source has all decayed before so many. Raise --activity-bq, or give --seconds."
            )
