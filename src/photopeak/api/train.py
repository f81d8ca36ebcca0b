"""The `train` command."""

import time
from pathlib import Path

from photopeak._core.weights import Weights
from photopeak.api.command import variadic_command
from photopeak.detector.model import load_detector
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.registry import output_path
from photopeak.options.positioning import TrainOptions
from photopeak.positioning.estimator import Estimator
from photopeak.workflows.files import deliver, obtain, obtain_events, obtain_labelled
from photopeak.workflows.training import remove_checkpoints, trained_model, wants_timing


@variadic_command(TrainOptions)
def train(options: TrainOptions) -> Estimator:
    """A model that positions events, from labelled `events` or else straight from the simulator.

    `minutes` bounds the whole call, so the result depends a little on the machine's speed. With an `output`, an
    interrupted network resumes. `method` may also be a `torch.nn.Module` from [events, faces, rows, columns] to
    [events, 3].

    Measured events, and a `flood` of them without labels, calibrate each of their modules; docs/lab.md says how.
    Their labels may lack coordinates.

    With `timing` the model also finds each event's time, from its stamps. It learns that from true times, or from the
    `coincidences` of a point source `at` known places, which also calibrate skews and time walk; see docs/timing.md.
    """
    start = time.monotonic()
    path = output_path(options.output, options.force, Weights)
    detector = load_detector(options.detector, options.set)
    settings = FileSettings(detector, Path(options.map) if options.map else None)
    labelled = obtain_labelled(options.events, settings, options.positions)
    floods = [obtain_events(given, settings) for given in options.floods]
    if wants_timing(labelled, options):
        from photopeak.workflows.timing_training import timed_model

        runs = [obtain_events(given, settings) for given in options.point_source_runs]
        kept = None if options.positioning is None else obtain(options.positioning, Estimator)  # type: ignore[type-abstract]
        model = timed_model(detector, labelled, floods, runs, kept, options, start, path)
    else:
        model = trained_model(detector, labelled, floods, options, start, path)
    deliver(model, path)
    if path is not None:
        remove_checkpoints(path)
    return model
