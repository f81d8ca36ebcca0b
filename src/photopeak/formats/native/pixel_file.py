"""The file that holds the calibration of an imager's pixels: named arrays in an .npz."""

from pathlib import Path

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.files import replacing
from photopeak.formats.base.named_arrays import read_named_arrays, write_npz

_PER_PIXEL = {"kev_per_unit": (), "ends": (2,), "bend": (2,), "resolution": ()}
_LAYOUT = "channels", "bins", "readout_channels"


def write_pixels(path: Path, arrays: dict[str, Array]) -> None:
    with replacing(path) as scratch:
        write_npz(scratch, arrays)


def read_pixels(path: Path) -> dict[str, Array]:
    arrays = read_named_arrays(path)
    mend = "Make it with `photopeak histogram --save-pixels`."
    for name in (*_PER_PIXEL, *_LAYOUT):
        if name not in arrays or arrays[name].dtype.kind not in "iuf" or not np.isfinite(arrays[name]).all():
            raise InputError(f"{path} is no calibration of pixels: {name} is missing, or is not all numbers. {mend}")
    channels, pixels = arrays["channels"], np.prod(arrays["bins"].ravel()[:-1])
    fits = channels.ndim == 2 and channels.size and 0 <= channels.min() <= channels.max() < arrays["readout_channels"]
    if not fits or any(arrays[name].shape != (pixels, *shape) for name, shape in _PER_PIXEL.items()):
        raise InputError(f"{path}: its arrays are not of the same pixels. {mend}")
    return arrays | {name: np.ascontiguousarray(arrays[name], float) for name in _PER_PIXEL}
