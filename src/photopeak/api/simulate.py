"""The `simulate` command."""

from photopeak.api.command import command
from photopeak.data.events import Events
from photopeak.detector.model import load_detector
from photopeak.formats.registry import output_path
from photopeak.options.simulation import SimulateOptions
from photopeak.workflows.files import deliver_stream
from photopeak.workflows.simulation import simulating


@command(SimulateOptions)
def simulate(options: SimulateOptions) -> Events:
    """Events that leave energy in a crystal, with their light and their truth.

    The run ends after `events` events or `seconds` of the source's time. With an `output`, events stream to disk and
    an interrupted run resumes. The result's `info` holds the number of `primaries` and the light's `budget`.

    `scheduler` may also be a Dask client. Its workers use their GPUs only with `device="cuda"`.
    """
    path = output_path(options.output, options.force, Events)
    detector = load_detector(options.detector, options.set)
    with simulating(detector, options, path) as (stream, rows):
        return deliver_stream(stream, path, rows)
