"""What the formats of images share: a header's file of numbers, and axes in any order and direction."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.files import check_output
from photopeak.data.image import Grid
from photopeak.data.table import MOST_BYTES_IN_MEMORY


def check_size(path: Path, values: int) -> None:
    if 4 * values > MOST_BYTES_IN_MEMORY:
        raise InputError(f"{path} holds over {MOST_BYTES_IN_MEMORY >> 30} GB of numbers. Crop or rebin it.")


def read_raw(header: Path, data: Path, kind: np.dtype[Any], size: int, start: int) -> Array:
    if (found := data.stat().st_size) < start + size * kind.itemsize or start < 0:
        raise InputError(
            f"{data} is cut off: {header} needs {max(start, 0) + size * kind.itemsize:,} bytes, and it has {found:,}."
        )
    return np.fromfile(data, kind, size, offset=start).astype(np.float32, copy=False)


def check_companion(header: Path, data: Path, force: bool, names_it: Callable[[], bool]) -> None:
    """The output is the header, so `force` replaces another file only if the header there now `names_it`."""
    if os.path.lexists(data) and not (header.is_file() and names_it()):
        raise InputError(f"{data} exists, and is not the data file of {header}. Choose another name, or move it away.")
    check_output(data, force, [""])


def centred(shape: tuple[int, ...], voxel_mm: Array) -> Array:
    """The first voxel's place, if the image's middle is the scanner's."""
    return -(np.array(shape[:3]) - 1) / 2 * voxel_mm


def upright(path: Path, values: Array, affine: Array) -> tuple[Array, Grid]:
    """With x, y and z rising along the first three axes. `affine` [3, 4] takes a voxel's indices to mm."""
    steps, origin = affine[:, :3], affine[:, 3].copy()
    order = np.abs(steps).argmax(axis=1)
    voxel = steps[range(3), order]
    is_aligned = np.allclose(steps[:, order], np.diag(voxel), atol=1e-4 * np.abs(voxel).min())
    if values.ndim not in (3, 4) or not (is_aligned and np.isfinite(affine).all() and voxel.all()):
        raise InputError(f"{path} is not a 3D image aligned with the scanner's axes. Resample it.")
    values = values.transpose(*order, *range(3, values.ndim))
    origin += np.minimum(voxel, 0) * (np.array(values.shape[:3]) - 1)
    return np.flip(values, tuple(np.flatnonzero(voxel < 0))), Grid(values.shape[:3], np.abs(voxel), origin)
