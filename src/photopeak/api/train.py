"""The `train` command."""

import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from photopeak.api.files import PathLike, TableLike, output_path, save
from photopeak.api.light import LABELS, check_light, check_offset, check_window, light_batches
from photopeak.api.recordings import obtain_events, obtain_labelled
from photopeak.api.sources import SourceLike, build_simulator
from photopeak.data.events import THRESHOLD_KEV, Events
from photopeak.data.table import Batch, rows_in
from photopeak.detector.model import Detector, DetectorLike, Settings, load_detector
from photopeak.errors import InputError, check_choice, check_device, check_not_negative, check_positive, check_seed
from photopeak.formats.wiring import Wiring
from photopeak.parallel import thread_count
from photopeak.positioning.centre_of_mass import CentreOfMass
from photopeak.positioning.conditioning import Neighbourhood
from photopeak.positioning.estimator import MIRRORED_SHARE, Estimator
from photopeak.positioning.model_file import METHODS, SUFFIX
from photopeak.positioning.windows import Windows
from photopeak.progress import progress
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.random import TRAINING
from photopeak.simulation.simulator import Simulator

_SIMULATION_SHARE = {"trace": 0.25, "table": 0.1}  # of the time
_CORE_MINUTES_WORTH_A_TABLE = 8.0
_COARSEST_FOR_TRAINING = 0.22  # as far as benchmarks/table_against_tracing.py has been run
_FEWEST_EVENTS = 2000
_WINDOW = THRESHOLD_KEV / 511, 1.25  # of the photopeak
_CALIBRATION_EVENTS = 10_000  # enough for the few constants of an analytic method
_WRAP_UP_SECONDS = 1.5


def train(
    detector: DetectorLike,
    *events: TableLike,
    method: str = "network",
    source: SourceLike | None = None,
    flood: TableLike | list[TableLike] | None = None,
    map: PathLike | None = None,
    positions: PathLike | None = None,
    photopeak_kev: float = 511.0,
    window_kev: tuple[float, float] | None = None,
    beam_mm: float = 1.0,
    stage_offset_mm: Sequence[float] | None = None,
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

    Measured events, and a `flood` of them without labels, calibrate each of their modules; docs/lab.md says how.
    Their photopeak is at `photopeak_kev`, and labelled ones are used within `window_kev`. Their labels may lack
    coordinates, are those of a beam `beam_mm` wide, and lie `stage_offset_mm` (by default fitted) off the module's.
    `map` and `positions` are as in `convert`.
    """
    start = time.monotonic()
    check_choice("method", method, METHODS)
    check_choice("optics", optics, ("auto", "trace", "table"))
    check_positive("minutes", minutes)
    check_seed(seed)
    check_device(device)
    check_positive("photopeak_kev", photopeak_kev)
    check_not_negative("beam_mm", beam_mm)
    check_window(window_kev)
    offset = None if stage_offset_mm is None else check_offset(stage_offset_mm)
    given_floods = [] if flood is None else flood if isinstance(flood, list | tuple) else [flood]
    path = output_path(output, force, [SUFFIX], *events, *given_floods)
    described = load_detector(detector, set)
    info: dict[str, Any] = {"method": method, "seed": int(seed)}
    wiring = Wiring(described, None if map is None else Path(map))
    labelled = obtain_labelled(events, wiring, positions)
    floods = [obtain_events(given, wiring) for given in given_floods]
    for table in labelled + floods:
        info |= {key: value for key, value in table.info.items() if key == "channel_map"}
    is_whole = [_labels_are_whole(table, described) for table in labelled]
    needs_twin = bool(floods) or not all(is_whole)
    with_twin = needs_twin and not described.description.layout_only
    is_measured = needs_twin or bool(
        labelled and (offset is not None or window_kev or _look_measured(labelled, described))
    )
    if labelled and source is not None and not with_twin:
        raise InputError("source: training takes either event files or a source to simulate. Give one.")
    windows, deadline = Windows(described, conditioned=is_measured), start + 60 * minutes - _WRAP_UP_SECONDS

    def fit(batches: Iterable[Batch], until: float, mirrored: float, before: Estimator | None) -> Estimator:
        if method == CentreOfMass.METHOD:
            return CentreOfMass.fit(windows, batches, info)
        from photopeak.positioning.training import fit_network  # loads PyTorch

        return fit_network(windows, batches, info, until, seed, device, threads, mirrored, before)

    model: Estimator
    if is_measured:
        from photopeak.api.adapt import adapt  # SciPy is slow to import
        from photopeak.positioning.adaptation import Setup

        window = window_kev or (_WINDOW[0] * photopeak_kev, _WINDOW[1] * photopeak_kev)
        setup = Setup(Neighbourhood(windows), fit, photopeak_kev, window, beam_mm, offset, seed, device, threads)
        model = adapt(setup, floods, labelled, with_twin, source, optics, deadline, info)
    else:
        if labelled:
            batches = _labelled(labelled, described, info)
            made_by = [load_detector(t.info["detector"]) if "detector" in t.info else described for t in labelled]
        else:
            most = _CALIBRATION_EVENTS if method == CentreOfMass.METHOD else None
            source = source or ("fov" if described.field_of_view else "beam")
            simulator = build_simulator(described, source, "table" if optics == "table" else "trace", seed, TRAINING)
            if optics == "auto" and not most and _table_pays(simulator, minutes * thread_count(threads)):
                simulator = build_simulator(described, source, "table", seed, TRAINING)
            batches = _simulated(simulator, most, 60 * minutes * _SIMULATION_SHARE[simulator.optics], threads, info)
            made_by = [described]
        with closing(batches):
            model = fit(batches, deadline, MIRRORED_SHARE if any(_may_have_faults(d) for d in made_by) else 1.0, None)
    model.info["seconds"] = time.monotonic() - start
    if path is not None:
        save(model, path, force)
    return model


def _table_pays(simulator: Simulator, core_minutes: float) -> bool:
    plan = simulator.table_plan
    if plan.objection or plan.coarseness > _COARSEST_FOR_TRAINING:
        return False
    return core_minutes >= _CORE_MINUTES_WORTH_A_TABLE or plan.is_built


def _may_have_faults(detector: Detector) -> bool:
    sensor = detector.description.sensor
    has_faults = sensor.noise and bool(sensor.gain_spread or sensor.dead_channels or sensor.dead_fraction)
    return has_faults or detector.description.layout_only


def _labels_are_whole(events: Events, detector: Detector) -> bool:
    """Whether the labels that there are have all three coordinates."""
    check_light(events, detector)
    if "first_position" not in events:
        raise InputError(
            f"{events.origin} has no true positions. Add `position` to an .npz, or x_mm, y_mm and z_mm to a CSV; "
            "name the files like x-12.5_z3, or list them with --positions. Events without labels are a --flood."
        )
    known = (np.isfinite(batch["first_position"]).sum(axis=1) for batch in events.batches(["first_position"]))
    counts = np.sum([np.bincount(coordinates, minlength=4) for coordinates in known], axis=0)
    return bool(np.sum(counts[1:3]) <= counts[3])


def _look_measured(tables: list[Events], detector: Detector) -> bool:
    """Only a simulation knows the energy deposited. A ring needs a flood, since its labels light only a part."""
    is_simulated = any("deposit_kev" in events for events in tables)
    return sum(map(len, tables)) >= _FEWEST_EVENTS and not is_simulated and not detector.solid.is_ring


def _labelled(tables: list[Events], detector: Detector, info: dict[str, Any]) -> Generator[Batch, None, None]:
    info["events"] = sum(map(len, tables))
    for events in tables:
        yield from light_batches(events, detector, LABELS)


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
