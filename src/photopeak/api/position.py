"""The `position` command."""

from pathlib import Path

from photopeak._core.errors import InputError
from photopeak.api.command import command
from photopeak.data.events import Events
from photopeak.data.light import check_light
from photopeak.data.lines import Lines
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.registry import output_path
from photopeak.options.positioning import PositionOptions
from photopeak.positioning.estimator import Estimator
from photopeak.workflows.files import deliver_stream, obtain, obtain_events
from photopeak.workflows.positioning import positioned


@command(PositionOptions)
def position(options: PositionOptions) -> Events | Lines:
    """Each event's position (mm), energy (keV) and uncertainty, in order; or lines of response, if events are paired.

    Events are paired if a source of pairs made them, or if rows of different modules share an `event_id`. Those
    outside `window_kev` are counted in the result's `info`. `scheduler` may also be a Dask client.

    A model with timing gives events with stamps their `arrival_ps`, and their lines `tof_ps`.
    """
    path = output_path(options.output, options.force, Events, Lines)
    model: Estimator = obtain(options.model, Estimator)  # type: ignore[type-abstract]
    events = obtain_events(options.events, FileSettings(model.detector, Path(options.map) if options.map else None))
    if model.channel_map and events.acquisition.from_hits and not events.acquisition.channel_map:
        raise InputError(f"{events.origin} is a hit list, and the model's had a map. Give --map {model.channel_map}.")
    check_light(events, model.detector)
    return deliver_stream(positioned(model, events, options), path)
