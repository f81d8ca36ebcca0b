"""Training: from files or the simulator, with a lab's calibration where the events were measured."""

import glob
import hashlib
import itertools
import json
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.code_hash import code_hash
from photopeak._core.errors import (
    InputError,
)
from photopeak._core.parallel import thread_count
from photopeak._core.plain import plain
from photopeak.data.events import Events
from photopeak.data.light import check_light
from photopeak.data.table import Batch, TableLike
from photopeak.detector.model import Detector
from photopeak.options.positioning import OWN_METHOD, TrainOptions
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.positioning.estimator import MIRRORED_SHARE, Estimator
from photopeak.positioning.lab.channel_calibration import Neighbourhood
from photopeak.positioning.methods import ENOUGH_EVENTS, estimator_class
from photopeak.positioning.run import Run
from photopeak.positioning.windows import Windows
from photopeak.workflows.training_events import default_source, labelled_batches, simulated_batches, training_simulator

_SIMULATION_SHARE, _COUNTED_SHARE = {"trace": 0.3, "table": 0.12}, 0.6  # of the time, at most
_CHECKPOINT = ".checkpoint"
_FEWEST_EVENTS = 2000
_WINDOW = THRESHOLD_KEV / 511, 1.25  # of the photopeak
_WRAP_UP_SECONDS = 1.5
_LEAST_SHARE = 0.5  # of the time, that is left for learning however long an empty cache took to fill


def trained_model(
    detector: Detector,
    labelled: list[Events],
    floods: list[Events],
    options: TrainOptions,
    start: float,
    output: Path | None,
) -> Estimator:
    """The time counts from `start`, of `time.monotonic`. Checkpoints are kept beside the `output`."""
    is_whole = [_labels_are_whole(events, detector) for events in labelled]
    needs_twin = bool(floods) or not all(is_whole)
    with_twin = needs_twin and not detector.description.layout_only
    has_lab_options = options.stage_offset_mm is not None or options.window_kev is not None
    is_measured = needs_twin or (bool(labelled) and (has_lab_options or _look_measured(labelled, detector)))
    if labelled and options.source is not None and not with_twin:
        raise InputError("source: training takes either event files or a source to simulate. Give one.")
    faces = [options.faces] if isinstance(options.faces, str) else options.faces
    windows = Windows(detector, conditioned=is_measured, faces=faces, is_small=options.size == "small")
    if is_measured and len(windows.read) < detector.channels:
        raise InputError("faces: measured events are calibrated with all their sensors. Leave it out.")

    training = _Training(windows, options, start)
    model = training.calibrated(labelled, floods, with_twin) if is_measured else training.plain(labelled, output)
    model.channel_map = next(filter(None, (events.acquisition.channel_map for events in labelled + floods)), None)
    if model.channel_map:
        model.info["channel_map"] = model.channel_map
    model.info["seconds"] = time.monotonic() - start
    return model


class _Training:
    def __init__(self, windows: Windows, options: TrainOptions, start: float) -> None:
        self._windows, self._options = windows, options
        is_named = isinstance(options.method, str)
        self._method = options.method if is_named else OWN_METHOD
        self._info: dict[str, Any] = {"method": self._method, "seed": int(options.seed)}
        self._run = Run(
            start + 60 * options.minutes - _WRAP_UP_SECONDS,
            options.minutes * thread_count(options.threads),
            options.seed,
            options.device,
            options.threads,
            options.steps,
            is_small=options.size == "small",
            as_published=options.recipe == "paper",
            module=None if is_named else options.method,
        )
        self._kind = estimator_class(self._method)

    def _fit(self, batches: Iterable[Batch], until: float, mirrored: float, before: Estimator | None) -> Estimator:
        run = replace(self._run, deadline=until, mirrored=mirrored, start=before)
        return self._kind.fit(self._method, self._windows, batches, self._info, run)

    def calibrated(self, labelled: list[Events], floods: list[Events], with_twin: bool) -> Estimator:
        from photopeak.positioning.lab.adaptation import Setup
        from photopeak.workflows.lab_calibration import adapt  # SciPy is slow to import

        options, kev = self._options, self._options.photopeak_kev
        setup = Setup(
            Neighbourhood(self._windows),
            self._fit,
            kev,
            options.window_kev or (_WINDOW[0] * kev, _WINDOW[1] * kev),
            options.beam_mm,
            None if options.stage_offset_mm is None else np.asarray(options.stage_offset_mm, float),
            options.seed,
            options.device,
            options.threads,
        )
        return adapt(setup, floods, labelled, with_twin, options.source, options.optics, self._run.deadline, self._info)

    def plain(self, labelled: list[Events], output: Path | None) -> Estimator:
        options, detector, run = self._options, self._windows.detector, self._run
        if labelled:
            batches = labelled_batches(labelled, detector, options.seed, self._info)
            origin = _file_stamps([*options.events, *filter(None, (options.map, options.positions))])
            made_by = [events.acquisition.detector or detector for events in labelled]
        else:
            most, source = (
                options.examples or ENOUGH_EVENTS.get(self._method),
                options.source or default_source(detector),
            )
            simulator = training_simulator(detector, source, options.optics, options.seed, run.core_minutes, most)
            batches, origin = simulated_batches(simulator, source, most, run, self._info), simulator.fingerprint
            self._run = replace(
                run, streaming=_COUNTED_SHARE if options.examples else _SIMULATION_SHARE[simulator.optics]
            )
            made_by = [detector]
        if output is not None and origin and run.module is None:
            budget = options.minutes, run.core_minutes, options.examples, options.steps, options.size, options.recipe
            shaping = origin, detector.tables(), self._method, self._windows.read, budget, options.seed
            self._run = replace(self._run, checkpoint=_checkpoint(output, shaping))
        with closing(batches):
            first = list(itertools.islice(batches, 1))  # which waits for any table to be built, and kernels compiled
            deadline = max(run.deadline, time.monotonic() + _LEAST_SHARE * 60 * options.minutes)
            mirrored = MIRRORED_SHARE if any(map(_may_have_faults, made_by)) else 1.0
            return self._fit(itertools.chain(first, batches), deadline, mirrored, None)


def has_true_times(events: Events) -> bool:
    return "stamps_ps" in events and "first_time_ps" in events


def wants_timing(labelled: list[Events], options: TrainOptions) -> bool:
    return options.asks_for_timing or (options.timing is None and any(map(has_true_times, labelled)))


def remove_checkpoints(output: Path) -> None:
    """Those of any run towards that output."""
    for path in output.parent.glob(f".{glob.escape(output.name)}.{'[0-9a-f]' * 16}{_CHECKPOINT}"):
        path.unlink(missing_ok=True)


def _file_stamps(events: Iterable[TableLike]) -> str | None:
    """Differs once any of the files has changed. None if some are no files."""
    if not all(isinstance(given, str | Path) and Path(given).is_file() for given in events):
        return None
    files = [Path(str(given)).resolve() for given in events]
    return str([(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def _checkpoint(output: Path, settings: object) -> Path:
    """Named after all that shapes the run, so that no other run resumes from it."""
    code = code_hash("photopeak.positioning.methods")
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
