"""The `show` command."""

import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from photopeak._core.cache import cache_folder
from photopeak._core.errors import InputError
from photopeak._core.files import input_file
from photopeak.api.command import command
from photopeak.data.scan import SkyMap
from photopeak.detector.description import PRESETS
from photopeak.detector.model import load_detector
from photopeak.formats.base.channel_map import FileSettings
from photopeak.options.simulation import ShowOptions
from photopeak.report.geometry_figure import draw_detector
from photopeak.report.saving import picture_path, save_figure
from photopeak.report.style import png
from photopeak.report.summary import describe_detector
from photopeak.workflows.files import Stored, read_stored
from photopeak.workflows.showing import describe_stored


@dataclass(frozen=True)
class Shown:
    """A notebook displays the figure."""

    summary: dict[str, Any]
    figure: Figure
    picture: Path

    def _repr_png_(self) -> bytes:
        return png(self.figure)


@command(ShowOptions)
def show(options: ShowOptions) -> Shown:
    """A summary and a picture of a detector, of one of our files, or of what such a file holds.

    Returns the `summary` as a dict, the Matplotlib `figure`, and the path of the saved `picture`.
    """
    path, subject = picture_path(options.output, options.force), options.subject
    if _names_data(subject):
        name, subject = Path(subject).name, read_stored(Path(subject), FileSettings())
    else:
        name = type(subject).__name__
    if options.panorama is not None and not isinstance(subject, SkyMap):
        raise InputError(f"--panorama goes behind a sky map, and {name} is none. Leave it out.")
    if not isinstance(subject, Stored):
        detector = load_detector(subject, options.set)
        name, summary, figure = detector.name, describe_detector(detector), draw_detector(detector)
    elif options.set:
        raise InputError(f"--set changes a detector, and {name} is none. Leave it out.")
    else:
        panorama = None
        if options.panorama is not None:
            from photopeak.report.sky_figures import read_panorama  # loads most of SciPy

            panorama = read_panorama(input_file(options.panorama))
        summary, figure = describe_stored(subject, panorama)
    if path is None:
        path = _pictures_folder() / (re.sub(r"[^\w-]+", "-", name)[:60] + ".png")
    save_figure(figure, path)
    return Shown(summary, figure, path)


def _names_data(subject: Any) -> bool:
    if not isinstance(subject, str | Path) or str(subject) in PRESETS:
        return False
    return Path(subject).suffix.lower() not in ("", ".toml") or Path(subject).is_dir()


def _pictures_folder() -> Path:
    """In the cache, or a temporary one if that cannot be written."""
    folder = cache_folder() / "pictures"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="photopeak-"))
