"""The `convert` command."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from photopeak._core.errors import InputError, check_count
from photopeak.api.command import variadic_command
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.provenance import note_history, sign
from photopeak.data.stream import Stream
from photopeak.data.table import Table
from photopeak.detector.model import load_detector
from photopeak.detector.schema import MOST_MODULES
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.hits import OutOfOrder
from photopeak.formats.joining import files_in, join
from photopeak.formats.native.tables import as_table
from photopeak.formats.registry import output_path, read_unless_table
from photopeak.options.positioning import ConvertOptions
from photopeak.workflows.conversion import converted
from photopeak.workflows.export import exported_model
from photopeak.workflows.files import as_stored, deliver, deliver_stream, obtain, stored_kind


@variadic_command(ConvertOptions)
def convert(options: ConvertOptions) -> Any:
    """Other people's files as ours, and ours as theirs. Returns what the output holds.

    Hits become light patterns through the channel `map` and the `gains`. Labels come from the table of `positions`
    or from the files' names. docs/files.md has the formats. The result's `info` counts whatever was left out.
    A model goes to an `output` that ends in .onnx (docs/export.md).
    """
    if options.module is not None:
        check_count("module", options.module, 0, MOST_MODULES - 1)
    if options.is_export:
        return exported_model(options)
    detector = None if options.detector is None else load_detector(options.detector, options.set)
    map_path, gains_path = (Path(name) if name else None for name in (options.map, options.gains))
    settings = FileSettings(detector, map_path, gains_path, options.tree, options.group_ns, options.pixel_mm)
    names = [given for given in options.inputs if isinstance(given, str | Path)]
    if len(options.inputs) == 1 and names and (thing := _other_than_table(Path(names[0]), settings)):
        return deliver(thing, output_path(options.output, options.force, stored_kind(thing)))

    if len(names) == len(options.inputs):
        paths = files_in(names, options.map, options.gains, options.positions)
        path = output_path(options.output, options.force, Events, Lines)
        try:  # most hit lists are in order, and need not be sorted through a temporary file
            stream = join(paths, replace(settings, trusts_order=True), options.positions, from_names=True)
            return _delivered(stream, path, settings, options)
        except OutOfOrder:
            stream = join(paths, settings, options.positions, from_names=True)
    elif len(options.inputs) == 1 and options.positions is None:
        path = output_path(options.output, options.force, Events, Lines)
        stream = Stream.of(obtain(options.inputs[0], Table, settings))
    else:
        raise InputError("convert joins files and labels them, but takes objects one at a time. Save them first.")
    return _delivered(stream, path, settings, options)


def _delivered(stream: Stream, path: Path | None, settings: FileSettings, options: ConvertOptions) -> Any:
    stream = converted(stream, settings.detector, options, path)
    if path is None:
        made = as_table(stream)
        sign(made.info)
        return made
    return deliver_stream(stream, path, settings=settings)


def _other_than_table(path: Path, settings: FileSettings) -> Any:
    if path.is_dir() and not any("theta" in file.name.lower() for file in path.iterdir()):
        return None
    if (found := read_unless_table(path, settings)) is None:
        return None
    thing = as_stored(found, path)
    note_history(str(path), thing.info)
    return thing
