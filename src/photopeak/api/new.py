"""The `new` command."""

from pathlib import Path

from photopeak._core.errors import check_choice
from photopeak._core.files import check_output, write_text
from photopeak.api.command import command
from photopeak.detector.description import PRESETS
from photopeak.options.simulation import NewOptions


@command(NewOptions)
def new(options: NewOptions) -> str:
    """The TOML text of a preset's commented description, to edit."""
    check_choice("preset", options.preset, PRESETS)
    text = PRESETS[options.preset].read_text("utf-8")
    if options.output is not None:
        write_text(check_output(Path(options.output), options.force, [".toml"]), text)
    return text
