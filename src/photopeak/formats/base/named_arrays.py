"""Files of named arrays: NumPy's .npz and MATLAB's .mat, old and v7.3. Nothing is ever unpickled."""

import json
import math
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak.data.table import MOST_BYTES_IN_MEMORY
from photopeak.formats.base.hdf5 import open_hdf5

_OURS, _MOST_COMMENT_BYTES = b"photopeak ", 65_000


def read_named_arrays(path: Path) -> dict[str, Array]:
    """Numbers and text by name, in lower case. Arrays of Python objects and MATLAB cells are left out.

    A MATLAB struct's fields count as variables. MATLAB's arrays lose their axes of length 1.
    """
    suffix = path.suffix.lower()
    arrays: dict[str, Array] = {}
    with reading(path, f"a {suffix} file"):
        for name, values in _mat(path) if suffix == ".mat" else _npz(path):
            if name.lower() in arrays:
                raise InputError(f"{path}: two arrays are called '{name.lower()}'. Keep one.")
            arrays[name.lower()] = values
    return arrays


def too_large(path: Path) -> InputError:
    return InputError(
        f"{path}: this format is held in memory, which is limited to {MOST_BYTES_IN_MEMORY >> 30} GB of "
        "numbers. Use .h5 or .npy, or split the file."
    )


def _npz(path: Path) -> Iterator[tuple[str, Array]]:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
        if file.zip is None or sum(_npy_bytes(file.zip, entry) for entry in file.zip.infolist()) > MOST_BYTES_IN_MEMORY:
            raise too_large(path)
        for name in file:
            try:
                values = file[name]
            except ValueError as error:
                if "allow_pickle" in str(error):
                    continue
                raise
            if isinstance(values, np.ndarray):
                yield name, values


def _npy_bytes(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> int:
    """NumPy makes room for what the header claims, before it finds the entry too short."""
    with archive.open(entry) as stream, suppress(ValueError):
        is_first = np.lib.format.read_magic(stream) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        shape, _, kind = header(stream)
        return max(math.prod(shape) * kind.itemsize, entry.file_size)
    return entry.file_size


def _mat(path: Path) -> Iterator[tuple[str, Array]]:
    from pymatreader import read_mat  # loads SciPy

    if _mat_bytes(path) > MOST_BYTES_IN_MEMORY:
        raise too_large(path)
    with warnings.catch_warnings(action="ignore"):  # about classes that it cannot read, which we leave out
        yield from _fields(read_mat(str(path)))


def _mat_bytes(path: Path) -> int:
    """From the headers alone, since the values may be compressed."""
    if not h5py.is_hdf5(path):
        from scipy.io import whosmat

        sizes = {"double": 8, "int64": 8, "uint64": 8, "single": 4, "int32": 4, "uint32": 4}
        return sum(math.prod(map(int, shape)) * sizes.get(kind, 2) for _, shape, kind in whosmat(str(path)))
    found: list[int] = []
    with open_hdf5(path) as file:
        file.visititems(lambda _, item: found.append(getattr(item, "nbytes", 0)))
    return sum(found)


def _fields(struct: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    for name, value in struct.items():
        if isinstance(value, Mapping):
            yield from _fields(value)
        elif isinstance(value, np.ndarray | np.generic | int | float | str) and not name.startswith("__"):
            values = np.asarray(value)
            if not values.dtype.hasobject:
                yield name, values


def write_npz(path: Path, arrays: Mapping[str, Any], provenance: Any = None) -> None:
    """The provenance is the archive's comment, so that `np.load` gives only the arrays."""
    np.savez(path, allow_pickle=False, **arrays)
    if provenance is not None:
        if len(comment := json.dumps(provenance).encode()) > _MOST_COMMENT_BYTES:
            comment = json.dumps({key: provenance[key] for key in ("command", "versions")}).encode()
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = _OURS + comment


def npz_info(path: Path) -> dict[str, Any]:
    """What `write_npz` put beside the arrays."""
    with zipfile.ZipFile(path) as archive:
        comment = archive.comment
    return {"provenance": json.loads(comment.removeprefix(_OURS))} if comment.startswith(_OURS) else {}
