"""Labelled events for `train`, from files or from the simulator."""

import itertools
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from photopeak.data.events import Events
from photopeak.data.light import light_batches
from photopeak.data.table import Batch, rows_in
from photopeak.detector.model import Detector
from photopeak.detector.sources import SourceLike
from photopeak.positioning.examples import LABELS
from photopeak.positioning.run import Run
from photopeak.simulation.base.random import TRAINING
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.simulator import Simulator
from photopeak.workflows.sources import build_simulator

_CORE_MINUTES_WORTH_A_TABLE, _EVENTS_WORTH_A_TABLE = 8.0, 250_000
_TRACED_FIRST = 20_000
_COARSEST_FOR_TRAINING = 0.22  # as far as benchmarks/table_against_tracing.py has been run
_MOST_VALUES_IN_ORDER, _VALUES_IN_A_PIECE = 2**28, 2**22


def default_source(detector: Detector) -> str:
    return "fov" if detector.field_of_view else "beam"


def training_simulator(
    detector: Detector,
    source: SourceLike,
    optics: str,
    seed: int,
    core_minutes: float,
    events: int | None,
    timing: bool = False,
) -> Simulator:
    """For "auto" optics: the light table if there are time and `events` enough to pay for building it.

    Whether it is built already plays no part, since the cache must not change a result.
    """
    simulator = build_simulator(detector, source, "table" if optics == "table" else "trace", seed, TRAINING, timing)
    if optics != "auto" or (plan := simulator.table_plan).objection or plan.coarseness > _COARSEST_FOR_TRAINING:
        return simulator
    pays = core_minutes >= _CORE_MINUTES_WORTH_A_TABLE and (events or np.inf) >= _EVENTS_WORTH_A_TABLE
    return build_simulator(detector, source, "table", seed, TRAINING, timing) if pays else simulator


def simulated_batches(
    simulator: Simulator, source: SourceLike, most: int | None, run: Run, info: dict[str, Any]
) -> Generator[Batch, None, None]:
    """A network learns its table's small errors too, so intervals fitted on the table's events are too narrow.

    An endless stream with time to spare therefore opens with traced events, which are the ones held out.
    """
    simulator.choose_device(run.device, run.threads)
    simulator.prepare(run.threads)  # now, since a table's time is not the stream's
    info |= {"source": simulator.source.model_dump(mode="json", exclude_none=True), "optics": simulator.optics}
    info["events"], parts = 0, [(simulator, most)]
    if simulator.optics == "table" and most is None and run.core_minutes >= _CORE_MINUTES_WORTH_A_TABLE:
        tracer = build_simulator(simulator.detector, source, "trace", simulator.seed ^ 1, TRAINING)
        tracer.choose_device(run.device, run.threads)
        parts.insert(0, (tracer, _TRACED_FIRST))

    def counted() -> Generator[Batch, None, None]:
        for maker, events in parts:
            with closing(stream_events(maker, events, run.threads)) as batches:
                for batch in batches:
                    info["events"] += rows_in(batch)
                    yield batch

    return counted()


def labelled_batches(
    tables: list[Events], detector: Detector, seed: int, info: dict[str, Any]
) -> Generator[Batch, None, None]:
    """More than the memory holds come in random pieces, since a scan's files are sorted by position."""
    info["events"] = sum(map(len, tables))
    if info["events"] * detector.channels <= _MOST_VALUES_IN_ORDER:
        yield from itertools.chain.from_iterable(light_batches(events, detector, LABELS) for events in tables)
        return
    rows = _VALUES_IN_A_PIECE // detector.channels
    pieces = [(events, start) for events in tables for start in range(0, len(events), rows)]
    for k in np.random.default_rng(seed).permutation(len(pieces)):
        events, start = pieces[k]
        piece = events.read(slice(start, start + rows), ["light", *LABELS])
        yield from light_batches(Events(piece, origin=f"{events.origin}, from event {start:,} on"), detector, LABELS)
