"""The `new` command."""

from pathlib import Path

from photopeak._core.errors import check_choice
from photopeak._core.files import check_output, write_text
from photopeak.detector.description import PRESETS


def new(preset: str, output: str | Path | None = None, *, force: bool = False) -> str:
    """A preset's commented description, to edit."""
    check_choice("preset", preset, PRESETS)
    text = PRESETS[preset].read_text("utf-8")
    if output is not None:
        path = Path(output)
        check_output(path, force, [".toml"])
        write_text(path, text)
    return text
