"""The `train` command."""

import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

from photopeak.api.files import PathLike, TableLike, obtain, output_path, save
from photopeak.api.light import check_light, light_batches
from photopeak.api.sources import SourceLike, build_simulator
from photopeak.data.events import Events
from photopeak.data.table import Batch, rows_in
from photopeak.detector.model import Detector, DetectorLike, Settings, load_detector
from photopeak.errors import InputError, check_choice, check_device, check_positive, check_seed
from photopeak.parallel import thread_count
from photopeak.positioning.centre_of_mass import CentreOfMass
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.model_file import METHODS, SUFFIX
from photopeak.positioning.windows import Windows
from photopeak.progress import progress
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.random import TRAINING
from photopeak.simulation.simulator import Simulator

_LABELS = ["origin"] + [prefix + name for prefix in ("", "partner_") for name in ("first_position", "deposit_kev")]
_SIMULATION_SHARE = {"trace": 0.25, "table": 0.1}  # of the time
_CORE_MINUTES_WORTH_A_TABLE = 8.0
_COARSEST_FOR_TRAINING = 0.22  # as far as benchmarks/table_against_tracing.py has been run
_FEWEST_EVENTS = 2000
_CALIBRATION_EVENTS = 10_000  # enough for the few constants of an analytic method
_WRAP_UP_SECONDS = 1.5


def train(
    detector: DetectorLike,
    *events: TableLike,
    method: str = "network",
    source: SourceLike | None = None,
    minutes: float = 4.0,
    optics: str = "auto",
    output: PathLike | None = None,
    set: Settings = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    force: bool = False,
) -> Estimator:
    """A model that positions events, from labelled `events` or else straight from the simulator.

    `source` is by default the field of view, or the beam if the detector has none. `minutes` bounds the
    whole call, so the result depends a little on the machine's speed. With `optics` at "auto", light
    comes from the light table if that is built, or if there is time to build it.
    """
    start = time.monotonic()
    check_choice("method", method, METHODS)
    check_choice("optics", optics, ("auto", "trace", "table"))
    check_positive("minutes", minutes)
    check_seed(seed)
    check_device(device)
    path = output_path(output, force, [SUFFIX], *events)
    described = load_detector(detector, set)
    info: dict[str, Any] = {"method": method, "seed": int(seed)}
    if events and source is not None:
        raise InputError("source: training takes either event files or a source to simulate. Give one.")
    if events:
        batches = _labelled([obtain(given, Events) for given in events], described, info)
    else:
        most = _CALIBRATION_EVENTS if method == CentreOfMass.METHOD else None
        source = source or ("fov" if described.field_of_view else "beam")
        simulator = build_simulator(described, source, "table" if optics == "table" else "trace", seed, TRAINING)
        if optics == "auto" and not most and _table_pays(simulator, minutes * thread_count(threads)):
            simulator = build_simulator(described, source, "table", seed, TRAINING)
        batches = _simulated(simulator, most, 60 * minutes * _SIMULATION_SHARE[simulator.optics], threads, info)

    with closing(batches):
        model: Estimator
        if method == CentreOfMass.METHOD:
            model = CentreOfMass.fit(Windows(described), batches, info)
        else:
            from photopeak.positioning.training import fit_network  # loads PyTorch

            deadline = start + 60 * minutes - _WRAP_UP_SECONDS
            model = fit_network(Windows(described), batches, info, deadline, seed, device, threads)
    model.info["seconds"] = time.monotonic() - start
    if path is not None:
        save(model, path, force)
    return model


def _table_pays(simulator: Simulator, core_minutes: float) -> bool:
    plan = simulator.table_plan
    if plan.objection or plan.coarseness > _COARSEST_FOR_TRAINING:
        return False
    return core_minutes >= _CORE_MINUTES_WORTH_A_TABLE or plan.is_built


def _labelled(tables: list[Events], detector: Detector, info: dict[str, Any]) -> Generator[Batch, None, None]:
    for events in tables:
        check_light(events, detector)
        if "first_position" not in events:
            raise InputError(
                f"{events.origin} has no true positions. Add `position` to an .npz, or x_mm, y_mm and z_mm to a CSV."
            )
    info["events"] = sum(map(len, tables))
    for events in tables:
        yield from light_batches(events, detector, _LABELS)


def _simulated(
    simulator: Simulator, most: int | None, seconds: float, threads: int | None, info: dict[str, Any]
) -> Generator[Batch, None, None]:
    simulator.prepare(threads)
    info |= {"source": simulator.source.model_dump(mode="json", exclude_none=True), "optics": simulator.optics}
    info["events"] = 0
    start = time.monotonic()
    with closing(stream_events(simulator, most, threads)) as batches, progress("Simulating", seconds) as done:
        for batch in batches:
            info["events"] += rows_in(batch)
            yield batch
            done(time.monotonic() - start)
            if time.monotonic() - start > seconds and info["events"] >= _FEWEST_EVENTS:
                return
