"""Light patterns as TIFF images, one to a page."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from photopeak._core.arrays import MOST_CHANNELS
from photopeak._core.errors import InputError
from photopeak.data.events import Events
from photopeak.data.stream import Stream
from photopeak.data.table import Batch
from photopeak.formats.base.channel_map import FileSettings

_PAPERS_SHAPE, _ANNPET_SHAPE = (12, 16), (14, 4, 16)
_PAGES = 1024


def read_tiff(path: Path, settings: FileSettings) -> Stream:
    """The AnnPET paper's 12 x 16 images hold the facet that was hit and one to each side. They become facet 0's."""
    import tifffile  # slow to import

    def batches() -> Iterator[Batch]:
        with tifffile.TiffFile(path) as file:
            shape, pages = file.pages[0].shape, len(file.pages)
            if len(shape) != 2 or shape[0] * shape[1] > MOST_CHANNELS:
                raise InputError(f"{path} has images of the shape {shape}. Save one grey value for each sensor.")
            is_papers = _PAPERS_SHAPE in (shape, shape[::-1]) and not settings.map
            panel = settings.detector.readout.panels[0].pattern_shape if settings.detector else _ANNPET_SHAPE
            for start in range(0, pages, _PAGES):
                light = np.stack([file.pages[k].asarray() for k in range(start, min(start + _PAGES, pages))])
                if is_papers and panel[1:] == _ANNPET_SHAPE[1:]:
                    ring = np.zeros((len(light), *panel), light.dtype)
                    ring[:, [-1, 0, 1]] = (light if shape == _PAPERS_SHAPE else light.mT).reshape(-1, 3, *panel[1:])
                    light = ring.reshape(len(light), -1)
                yield {"light": light}

    return Stream(Events, batches(), str(path))
