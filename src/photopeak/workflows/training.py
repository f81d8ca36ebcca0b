"""The `train` command."""

import glob
import hashlib
import json
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.code_hash import code_hash
from photopeak._core.errors import (
    InputError,
    check_choice,
    check_count,
    check_device,
    check_not_negative,
    check_positive,
    check_seed,
)
from photopeak._core.parallel import thread_count
from photopeak._core.plain import plain
from photopeak.data.events import THRESHOLD_KEV, Events
from photopeak.data.light import check_light, check_offset, check_window
from photopeak.data.table import Batch
from photopeak.detector.model import Detector, DetectorLike, Settings, load_detector
from photopeak.formats.base.channel_map import ReadSettings
from photopeak.formats.joining import obtain_events, obtain_labelled
from photopeak.positioning.estimator import MIRRORED_SHARE, Estimator
from photopeak.positioning.examples import FEWEST_EXAMPLES
from photopeak.positioning.lab.channel_calibration import Neighbourhood
from photopeak.positioning.methods import ENOUGH_EVENTS, METHODS, OWN, estimator_class
from photopeak.positioning.model_file import SUFFIX
from photopeak.positioning.run import Run
from photopeak.positioning.windows import Windows
from photopeak.workflows.files import PathLike, TableLike, output_path, save
from photopeak.workflows.sources import SourceLike
from photopeak.workflows.training_events import default_source, labelled_batches, simulated_batches, training_simulator

_SIMULATION_SHARE, _COUNTED_SHARE = {"trace": 0.3, "table": 0.12}, 0.6  # of the time, at most
_CHECKPOINT = ".checkpoint"
_FEWEST_EVENTS = 2000
_WINDOW = THRESHOLD_KEV / 511, 1.25  # of the photopeak
_WRAP_UP_SECONDS = 1.5


def train(
    detector: DetectorLike,
    *events: TableLike,
    method: Any = "network",
    source: SourceLike | None = None,
    flood: TableLike | list[TableLike] | None = None,
    map: PathLike | None = None,
    positions: PathLike | None = None,
    photopeak_kev: float = 511.0,
    window_kev: tuple[float, float] | None = None,
    beam_mm: float = 1.0,
    stage_offset_mm: Sequence[float] | None = None,
    faces: Sequence[str] | None = None,
    minutes: float = 4.0,
    examples: int | None = None,
    steps: int | None = None,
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

    `method` is a name, or a `torch.nn.Module` from [events, faces, rows, columns] to [events, 3]. It reads the sensors
    of all `faces`, or of those given. A network takes fresh events throughout, or only so many `examples`, and
    may end after so many `steps`. With an `output`, an interrupted network resumes.

    Measured events, and a `flood` of them without labels, calibrate each of their modules; docs/lab.md says how.
    Their photopeak is at `photopeak_kev`, and labelled ones are used within `window_kev`. Their labels may lack
    coordinates, are those of a beam `beam_mm` wide, and lie `stage_offset_mm` (by default fitted) off the module's.
    `map` and `positions` are as in `convert`.
    """
    start = time.monotonic()
    method, module = _method_and_module(method)
    for name, count, least in (("examples", examples, 10 * FEWEST_EXAMPLES), ("steps", steps, 1)):
        if count is not None:
            check_count(name, count, least)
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
    settings = ReadSettings(described, None if map is None else Path(map))
    labelled = obtain_labelled(events, settings, positions)
    floods = [obtain_events(given, settings) for given in given_floods]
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
    if examples and (labelled or floods):
        raise InputError("examples: that counts simulated events, and these come from files. Leave it out.")
    windows = Windows(described, conditioned=is_measured, faces=[faces] if isinstance(faces, str) else faces)
    if is_measured and len(windows.read) < described.channels:
        raise InputError("faces: measured events are calibrated with all their sensors. Leave it out.")
    deadline, core_minutes = start + 60 * minutes - _WRAP_UP_SECONDS, minutes * thread_count(threads)
    run, kind = Run(deadline, core_minutes, seed, device, threads, steps, module=module), estimator_class(method)

    def fit(batches: Iterable[Batch], until: float, mirrored: float, before: Estimator | None) -> Estimator:
        return kind.fit(method, windows, batches, info, replace(run, deadline=until, mirrored=mirrored, start=before))

    model: Estimator
    if is_measured:
        from photopeak.positioning.lab.adaptation import Setup
        from photopeak.workflows.lab_calibration import adapt  # SciPy is slow to import

        window = window_kev or (_WINDOW[0] * photopeak_kev, _WINDOW[1] * photopeak_kev)
        setup = Setup(Neighbourhood(windows), fit, photopeak_kev, window, beam_mm, offset, seed, device, threads)
        model = adapt(setup, floods, labelled, with_twin, source, optics, deadline, info)
    else:
        if labelled:
            batches, origin = (
                labelled_batches(labelled, described, seed, info),
                _file_stamps([*events, *filter(None, (map, positions))]),
            )
            made_by = [load_detector(t.info["detector"]) if "detector" in t.info else described for t in labelled]
        else:
            most = examples or ENOUGH_EVENTS.get(method)
            source = source or default_source(described)
            simulator = training_simulator(described, source, optics, seed, core_minutes, most)
            batches, origin = simulated_batches(simulator, source, most, run, info), simulator.fingerprint
            run = replace(run, streaming=_COUNTED_SHARE if examples else _SIMULATION_SHARE[simulator.optics])
            made_by = [described]
        if path is not None and origin and module is None:
            shaping = origin, described.tables(), method, windows.read, minutes, core_minutes, examples, steps, seed
            run = replace(run, checkpoint=_checkpoint(path, shaping))
        with closing(batches):
            model = fit(batches, deadline, MIRRORED_SHARE if any(_may_have_faults(d) for d in made_by) else 1.0, None)
    model.info["seconds"] = time.monotonic() - start
    if path is not None:
        save(model, path, force)
        for finished in path.parent.glob(f".{glob.escape(path.name)}.*{_CHECKPOINT}"):
            finished.unlink(missing_ok=True)
    return model


def _method_and_module(method: Any) -> tuple[str, Any]:
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        return method, None
    from torch import nn

    if not isinstance(method, nn.Module):
        raise InputError(f"method is a {type(method).__name__}. Give a method's name, or a torch.nn.Module.")
    return OWN, method


def _file_stamps(events: Iterable[TableLike]) -> str | None:
    """Differs once any of the files has changed. None if some are no files."""
    if not all(isinstance(given, str | Path) and Path(given).is_file() for given in events):
        return None
    files = [Path(str(given)).resolve() for given in events]
    return str([(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def _checkpoint(output: Path, settings: object) -> Path:
    """Named after all that shapes the run, so that no other run resumes from it."""
    code = [code_hash(f"photopeak.positioning.networks.{name}") for name in ("training", "picture_networks")]
    digest = hashlib.sha256(json.dumps(plain([settings, code])).encode()).hexdigest()[:16]
    return output.with_name(f".{output.name}.{digest}{_CHECKPOINT}")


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
