"""The part of `train` that calibrates real modules: it brings their files, the simulator and the method together."""

import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.invocation import warn
from photopeak._core.parallel import thread_count
from photopeak._core.progress import progress
from photopeak.data.events import Events
from photopeak.data.light import check_light, face_labels, light_batches
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.sources import SourceLike
from photopeak.metrics.beam_width import beam_errors
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.examples import LABELS
from photopeak.positioning.lab.adaptation import Adaptation, Setup, TwinEvents
from photopeak.positioning.lab.calibrated import Calibrated
from photopeak.positioning.lab.twin import Twin
from photopeak.simulation.base.random import TRAINING
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.readout.multiplexer import Multiplexer
from photopeak.workflows.sources import build_simulator

_MOST_BYTES = 2**29  # of the floods, of the scans, and of a twin's events
_MOST_FLOOD_CELLS, _TWIN_FLOOD_EVENTS, _MOST_TWIN_EVENTS = 2**24, 150_000, 2_000_000
# Shares of a module's time. The rest is for training.
_FITTING, _TABLE, _SIMULATING, _FINE_TUNING, _CORRECTING = 0.12, 0.18, 0.08, 0.15, 0.02
_CORE_SECONDS_OF_A_TABLE, _CORE_SECONDS_WORTH_A_TWIN = 70.0, 100.0
_FEWEST_EVENTS = 5000
_POOR_MATCH = 0.4


def adapt(
    setup: Setup,
    floods: list[Events],
    scans: list[Events],
    with_twin: bool,
    source: SourceLike | None,
    optics: str,
    deadline: float,
    info: dict[str, Any],
) -> Calibrated:
    detector = setup.channels.windows.detector
    if detector.readout.matrix is not None:
        setup = replace(setup, multiplex=Multiplexer(detector.readout.matrix).patterns)
    flooded, scanned = (_sample(tables, detector, setup.seed) for tables in (floods, scans))
    modules = sorted({*flooded, *scanned})
    if floods and scans and (lone := set(scanned) - set(flooded)):
        raise InputError(f"{_named(scans)} has module {lone.pop()}, and {_named(floods)} has not. Number both alike.")
    if not with_twin and (lone := set(flooded) - set(scanned)):
        raise InputError(
            f"{detector.origin} is a layout, so it has no twin, and module {lone.pop()} has no labelled events. Give "
            "some, or add sensor.part or sensor.pde, crystal.material and [faces]."
        )
    # A module that cannot afford a twin of its own takes the first one's optics, and starts from its estimator.
    total = deadline - time.monotonic()
    shares_twin = with_twin and total * thread_count(setup.threads) < _CORE_SECONDS_WORTH_A_TWIN * len(modules)
    weights = [1] * len(modules)
    if shares_twin:
        weights[0] += len(modules) + 1
    simulation = _Simulation(detector, setup, source, optics)
    calibrations, reports, events = {}, {}, None
    first: Estimator | None = None
    for k, module in enumerate(modules):
        # However long the tables took, every module has time to train.
        seconds = (
            max(deadline - time.monotonic(), 0.5 * total * sum(weights[k:]) / sum(weights))
            * weights[k]
            / sum(weights[k:])
        )
        end = time.monotonic() + (1 - _CORRECTING) * seconds
        origin = _named(floods or scans) + (f", module {module}" if len(modules) > 1 else "")
        sample = take((flooded or scanned)[module], slice(_MOST_FLOOD_CELLS // detector.channels))
        steps = Adaptation(setup, sample["light"], origin, sample["row"] if floods else None)
        if with_twin:
            if events is None or not shares_twin:
                events = None  # frees the last module's
                events = simulation.events(steps.fit_twin(simulation.trace, _FITTING * seconds), seconds)
            reserve = _FINE_TUNING * seconds if module in scanned else 0.0
            end = max(end, time.monotonic() + 0.3 * seconds + reserve)
            steps.train_on_twin(events, end - reserve, first if shares_twin else None)
            first = first or steps.estimator
            end = max(end, time.monotonic() + reserve / 2)
            # Beams strike only some places under each sensor, so a scan differs even from a perfect twin's flood.
            mismatch = steps.info["mismatch"]
            if floods and min(mismatch["twin"], mismatch.get("learnt", np.inf)) > _POOR_MATCH:
                warn(f"{origin}: the twin matches poorly. Check [faces] and the picture of `show`.")
        if module in scanned and (held := steps.learn_from_scan(scanned[module], _named(scans), end)):
            steps.info["validation"] = beam_errors(
                held[0] - held[1], ("x", "y", "z"), setup.beam_mm if "positions" in steps.info["scan"] else 0.0
            )
        calibrations[module] = steps.finish()
        reports[str(module)] = {"events_used": rows_in(sample)} | steps.info
    info |= {"flood_events": sum(map(len, floods)), "events": sum(map(len, scans))}
    info |= {"photopeak_kev": setup.kev, "window_kev": list(setup.window_kev), "modules": reports}
    return Calibrated(calibrations, info)


def _named(tables: list[Events]) -> str:
    return f"{tables[0].origin} and {len(tables) - 1} more" if len(tables) > 1 else tables[0].origin


def _sample(tables: list[Events], detector: Detector, seed: int) -> dict[int, Batch]:
    """Each module's events in random order, with the `row` that each had: all, or as many as the memory allows."""
    random, parts = np.random.default_rng(seed), defaultdict(list)
    chance = _MOST_BYTES / max(4 * detector.channels * sum(map(len, tables)), 1)
    for events in tables:
        check_light(events, detector)
        for batch in light_batches(events, detector, ["module", "first_position"]):
            kept, modules = random.random(rows_in(batch)) < chance, batch.pop("module", np.zeros(1, int))
            batch.setdefault("first_position", np.full((len(kept), 3), np.nan))
            for module in np.unique(modules).tolist():
                parts[module].append(
                    {name: x[kept & (modules == module)].astype(np.float32) for name, x in batch.items()}
                )
    joined = {module: concatenate(parts.pop(module)) for module in list(parts)}
    for batch in joined.values():
        batch["row"] = np.arange(rows_in(batch))
        batch["first_position"] = face_labels(batch["first_position"], detector)
    return {module: take(batch, random.permutation(rows_in(batch))) for module, batch in joined.items()}


class _Simulation:
    """The twin, with a perfect readout of each sensor: the measured one's sums and faults are put on afterwards."""

    def __init__(self, detector: Detector, setup: Setup, source: SourceLike | None, optics: str) -> None:
        self._setup, self._optics, self._detector = setup, optics, detector
        line = {"energy_kev": setup.kev}
        self._flood: SourceLike = {"kind": "cylinder" if detector.solid.is_ring else "flood"} | line
        if "flood" in detector.description.sources:
            self._flood = "flood"
        # Labs test with rays that come straight on, and then image with oblique ones.
        oblique: list[SourceLike] = (
            ["fov"] if detector.sees_pairs and setup.kev == 511 and not detector.solid.is_ring else []
        )
        self._sources = [self._flood, *oblique] if source is None else [source]

    def _twin(self, settings: dict[str, Any]) -> Detector:
        tables = self._detector.tables()
        tables.pop("acquisition")
        for sums in ("signals", "matrix"):
            tables.get("readout", {}).pop(sums, None)
        for fault in ("gain_spread", "dead_channels", "dead_fraction", "threshold_pe", "electronic_noise_pe"):
            tables["sensor"].pop(fault, None)
        return load_detector(tables, settings)

    def trace(self, settings: dict[str, Any], events: int, stream: int) -> Array:
        simulator = build_simulator(
            self._twin(settings), self._flood, "trace", self._setup.seed ^ (stream + 1), TRAINING
        )
        size = min(simulator.chunk_primaries, -(-events // 4))
        batches = stream_events(simulator, events, self._setup.threads, chunk_primaries=size)
        return self._setup.multiplex(np.concatenate([batch["light"] for batch in batches], dtype=np.float32))

    def events(self, twin: Twin, seconds: float) -> TwinEvents:
        detector, threads = self._twin(twin.settings), self._setup.threads
        build = partial(build_simulator, detector, purpose=TRAINING)
        optics = self._optics
        if optics == "auto":
            optics = "trace" if build(self._flood, "trace", 0).table_plan.objection else "table"
        budget = seconds * (_SIMULATING + _TABLE * (optics == "trace")) / (len(self._sources) + 0.5)
        most = min(_MOST_BYTES // (4 * detector.channels), _MOST_TWIN_EVENTS)

        def run(source: SourceLike, count: int, time_share: float, stream: int) -> list[Batch]:
            simulator = build(source, optics, self._setup.seed ^ (stream << 8))
            simulator.table_share = min(_TABLE * seconds * thread_count(threads) / _CORE_SECONDS_OF_A_TABLE, 1)
            simulator.prepare(threads)
            found: list[Batch] = []
            with closing(stream_events(simulator, count, threads)) as batches, progress("Simulating", budget) as done:
                for batch in batches:
                    if not found:  # the kernels are loaded by now
                        start = time.monotonic()
                    found.append(
                        {name: batch[name] for name in (*LABELS, "centroid") if name in batch}
                        | {"light": batch["light"].astype(np.float32)}
                    )
                    done(elapsed := time.monotonic() - start)
                    if elapsed > time_share * budget and sum(map(rows_in, found)) >= _FEWEST_EVENTS:
                        break
            return found

        flood = concatenate(run(self._flood, min(_TWIN_FLOOD_EVENTS, most // 4), 0.5, 0))
        parts = [run(source, most // len(self._sources), 1, k + 1) for k, source in enumerate(self._sources)]
        # In turn, so that any beginning of them has all the sources.
        in_turn = sorted(((k / len(part), batch) for part in parts for k, batch in enumerate(part)), key=lambda x: x[0])
        return TwinEvents(twin, flood, [batch for _, batch in in_turn])
