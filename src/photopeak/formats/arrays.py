"""Events and lines in NumPy's files. Nothing is ever unpickled."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from photopeak.arrays import Array
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.table import Batch, Table, concatenate
from photopeak.errors import InputError
from photopeak.formats.named_arrays import read_named_arrays


def from_matrix(values: Any, origin: str) -> Table:
    """A bare array: n x 6 is lines, n x 3 is positions, and anything else is light."""
    if values.shape[1:] == (6,):
        return Lines({"endpoints": values}, origin=origin)
    return Events({"position" if values.shape[1:] == (3,) else "light": values}, origin=origin)


def from_arrays(arrays: dict[str, Any], origin: str) -> Table:
    """Named arrays. Beside `light`, a `position` without a `sigma` is the true one."""
    arrays = {name.lower(): values for name, values in arrays.items()}
    kind = Lines if "endpoints" in arrays else Events
    if "position" in arrays and "sigma" not in arrays and "light" in arrays:
        arrays["first_position"] = arrays.pop("position")
    columns = {name: values for name, values in arrays.items() if name in kind.COLUMNS}
    if not columns:
        raise InputError(f"{origin} holds {', '.join(arrays) or 'nothing'}. Name the arrays light and position.")
    return kind(columns, {"paired": bool(arrays["paired"])} if "paired" in arrays else {}, origin)


class _NpyRows:
    """Maps the file anew for each slice, so that the pages already read do not pile up in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        whole = npy.open_memmap(path, "r")
        self.shape, self.dtype = whole.shape, whole.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        return np.array(npy.open_memmap(self._path, "r")[rows], self.dtype.newbyteorder("="), order="C")


def read_npy(path: Path) -> Table:
    return from_matrix(_NpyRows(path), str(path))


def read_npz(path: Path) -> Table:
    return from_arrays(read_named_arrays(path), str(path))


def write_npy(path: Path, batches: Iterable[Batch]) -> None:
    """The one column that matters: endpoints, estimated positions, light, or true positions."""
    rows = 0
    with path.open("wb") as file:
        for batch in batches:
            values = next(batch[n] for n in ("endpoints", "position", "light", "first_position") if n in batch)
            rows += len(values)
            # NumPy pads its header so that the first axis can grow in place.
            header = {"descr": values.dtype.str, "fortran_order": False, "shape": (rows, *values.shape[1:])}
            file.seek(0)
            npy.write_array_header_1_0(file, header)
            file.seek(0, 2)
            values.tofile(file)


def write_npz(path: Path, batches: Iterable[Batch], info: dict[str, Any]) -> None:
    arrays = concatenate(list(batches))
    if "light" in arrays and "first_position" in arrays and "position" not in arrays:
        arrays["position"] = arrays.pop("first_position")
    if "paired" in info:
        arrays["paired"] = np.array(info["paired"])
    np.savez(path, allow_pickle=False, **arrays)
