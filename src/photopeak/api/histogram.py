"""The `histogram` command."""

from dataclasses import replace
from pathlib import Path

from photopeak._core.files import check_output, input_file
from photopeak.api.command import variadic_command
from photopeak.data.scan import Measurement, Record, Scan
from photopeak.data.stream import Stream
from photopeak.detector.model import load_detector
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.hits import OutOfOrder
from photopeak.formats.joining import files_in, join
from photopeak.formats.plain.stage_log import read_stage_log
from photopeak.formats.registry import output_path
from photopeak.options.imager import HistogramOptions
from photopeak.workflows.files import deliver, obtain_events
from photopeak.workflows.imager_events import Pixels, histogram_events, line_kev, pixels_from


@variadic_command(HistogramOptions)
def histogram(options: HistogramOptions) -> Scan | Measurement | dict[str, Scan | Measurement]:
    """An imager's raw events as counts in its bins: a `Scan` if there is a `stage` log, and otherwise a `Measurement`.

    Each pixel's gain comes from its own photopeak, and a bar's depths from the ratio of its ends. `save_pixels` keeps
    that calibration, and `pixels` applies it to later runs. Several isotopes give a dict, by isotope.
    """
    paths = {}
    for name in options.isotopes:
        line_kev(name)
        output = options.output
        if output is not None and len(options.isotopes) > 1:
            output = Path(output).with_stem(f"{Path(output).stem}-{name}")
        paths[name] = output_path(output, options.force, Record)
    if options.save_pixels is not None:
        check_output(Path(options.save_pixels), options.force, [".npz"])
    detector = None if options.detector is None else load_detector(options.detector)
    settings = FileSettings(detector, Path(options.map) if options.map else None, group_ns=options.group_ns)
    dwells = None if options.stage is None else read_stage_log(input_file(options.stage))

    def events(trusts_order: bool) -> Stream:
        if isinstance(first := options.inputs[0], str | Path):
            files = files_in(options.inputs, options.map, options.stage, options.pixels)
            return join(files, replace(settings, keeps_hits=True, trusts_order=trusts_order))
        return Stream.of(obtain_events(first, settings))

    def counted(trusts_order: bool) -> tuple[Pixels, dict[str, Scan | Measurement]]:
        if options.pixels is None:
            pixels = pixels_from(stream := events(trusts_order), detector or stream.acquisition.detector, options)
        else:
            pixels = Pixels.load(input_file(options.pixels))
        return pixels, histogram_events(events(trusts_order), pixels, dwells, options)

    try:
        pixels, made = counted(trusts_order=True)
    except OutOfOrder:
        pixels, made = counted(trusts_order=False)
    if options.save_pixels is not None:
        pixels.save(Path(options.save_pixels))
    made = {name: deliver(record, paths[name]) for name, record in made.items()}
    return made if len(made) > 1 else made[options.isotopes[0]]
