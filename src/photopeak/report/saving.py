"""Pictures as files, with their provenance."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from photopeak._core.files import check_output, replacing
from photopeak.data.provenance import sign

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEXT_KEYS = {".png": "Description", ".pdf": "Subject", ".svg": "Description"}  # where each format takes free text


def picture_path(output: str | Path | None, force: bool) -> Path | None:
    """Check an optional picture before the work starts."""
    return None if output is None else check_output(Path(output), force, _TEXT_KEYS)


def save_figure(figure: "Figure", path: Path) -> None:
    info: dict[str, Any] = {}
    sign(info)
    with replacing(path) as scratch:
        figure.savefig(scratch, metadata={_TEXT_KEYS[scratch.suffix]: json.dumps(info)})
