"""Events, hits and lines as arrays: NumPy's, MATLAB's and other people's HDF5. Nothing is ever unpickled."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib import format as npy

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.files import replacing
from photopeak.data.acquisition import Acquisition
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.stream import Stream
from photopeak.data.table import MOST_BYTES_IN_MEMORY, Batch, Table, concatenate, rows_in
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.exact import Clock
from photopeak.formats.base.hits import BLOCK_HITS, hit_columns, joined_labels, read_hits
from photopeak.formats.base.named_arrays import npz_info, read_named_arrays, too_large, write_npz
from photopeak.formats.base.names import (
    AXES,
    LABEL_ARRAYS,
    LIGHT_ARRAYS,
    Found,
    match_columns,
    note_left_out,
    plain_name,
)
from photopeak.formats.base.sheets import Sheet
from photopeak.formats.daq import petsys
from photopeak.formats.plain.columns import bare_column
from photopeak.formats.plain.flat import read_sheet

_MOST_LIKELY_CHANNELS = 256  # more columns than this, in just three or six rows, are points or lines


def from_matrix(values: Any, origin: str, channels: int = 0) -> Table:
    """MATLAB's users keep a column for each event, which shows if only the rows are as many as fit."""
    if len(values.shape) == 2 and values.shape[1] != channels:
        rows, columns = values.shape
        if (rows == channels and columns not in (3, 6)) or (rows in (3, 6) and columns > _MOST_LIKELY_CHANNELS):
            values = np.ascontiguousarray(np.asarray(values[:]).T)
    kind, name = bare_column(values.shape[1:])
    return kind({name: values}, origin=origin)


def from_arrays(arrays: dict[str, Any], origin: str, settings: FileSettings | None = None) -> Table | Stream:
    """Named arrays. Beside `light`, a `position` without a `sigma` is the true one."""
    arrays, settings = {plain_name(name): values for name, values in arrays.items()}, settings or FileSettings()
    for values in list(arrays.values()):  # the fields of a table count as arrays
        arrays |= {
            plain_name(name): _Field(values, name) for name in getattr(getattr(values, "dtype", 0), "names", ()) or ()
        }
    arrays = {name: values if hasattr(values, "dtype") else np.asarray(values) for name, values in arrays.items()}
    arrays = {name: values for name, values in arrays.items() if not values.dtype.names}
    for name in set(LABEL_ARRAYS) & set(arrays):
        arrays.setdefault("position", arrays.pop(name))
    if hits := _hit_list(arrays, origin, settings):
        return hits
    if all(len(values.shape) == 1 for values in arrays.values()) and len({*map(len, arrays.values())}) == 1:
        return read_sheet(origin, _ArraySheet(arrays), settings)
    kind, given = Lines if "endpoints" in arrays else Events, dict(arrays)
    tables = [name for name, values in arrays.items() if len(values.shape) > 1 and name not in kind.COLUMNS]
    tables = [name for name in tables if name in LIGHT_ARRAYS] or tables
    if len(tables) == 1 and kind is Events and "light" not in arrays and "sigma" not in arrays:
        if len(arrays) == 1:
            return read_matrix(arrays[tables[0]], origin, settings)
        if math.prod(arrays[tables[0]].shape[1:]) > 6:
            arrays["light"] = arrays[tables[0]]
    if "light" in arrays and "sigma" not in arrays:
        arrays |= _labels(arrays, len(arrays["light"]) if arrays["light"].shape else 0)
        arrays.pop("position", None)
    columns = {name: values for name, values in arrays.items() if name in kind.COLUMNS}
    if not columns:
        raise InputError(
            f"{origin} holds {', '.join(arrays) or 'no numbers'}. Name the arrays light and position; or event_id, "
            "channel and charge."
        )
    paired = bool(arrays["paired"][()]) if "paired" in arrays else None
    info: dict[str, Any] = {}
    used = [*map(id, columns.values()), id(given.get("position")), id(given.get("paired"))]
    axes = [list(given)[found.place] for found in match_columns(AXES, list(given), origin).values()]
    if "time_ns" in columns and len(columns["time_ns"].shape) == 1 and columns["time_ns"].dtype.kind in "iu":
        columns["time_ns"] = Clock(1.0, info).elapsed(columns["time_ns"][:])
    table = kind(columns, info, origin, Acquisition(paired=paired))  # which may refuse them, before any warning
    note_left_out(table.info, origin, (name for name in given if id(given[name]) not in used and name not in axes))
    return table


def _labels(arrays: dict[str, Any], rows: int) -> dict[str, Any]:
    """From `position`, which may lack z; or from x, y and z. Either may be one value for all the rows."""
    given = arrays.get("position")
    if given is None:
        found, values = match_columns(AXES, list(arrays), "the labels"), list(arrays.values())
        axes = {axis: np.ravel(values[column.place][()]) * column.scale for axis, column in found.items()}
    elif given.shape in ((2,), (3,), (rows, 2)):
        axes = dict(zip("xyz", np.atleast_2d(given[()]).T, strict=False))
    else:
        return {"first_position": given}
    return joined_labels({axis: np.broadcast_to(values, rows) for axis, values in axes.items()})


def read_matrix(values: Any, origin: str, settings: FileSettings) -> Table | Stream:
    """Where light is wanted, three columns are time, charge and channel."""
    if values.dtype.names:
        return from_arrays({"": values}, origin, settings)
    if values.shape[1:] == (3,) and (settings.detector or settings.map) and not np.any(values[:1000][:, 2] % 1):
        return from_arrays(
            {name: _Field(values, k) for k, name in enumerate(("time", "charge", "channel"))}, origin, settings
        )
    return from_matrix(values, origin, settings.expected_channels)


def _hit_list(arrays: dict[str, Any], origin: str, settings: FileSettings) -> Stream | None:
    flat = [name for name, values in arrays.items() if len(values.shape) == 1]
    fields = petsys.fields_among(flat)
    found = {} if fields else hit_columns(origin, flat) or {}
    if not (columns := fields or {key: flat[column.place] for key, column in found.items()}):
        return None
    hits = len(arrays[columns.get("channel") or columns["channel1"]])
    own = {key: name for key, name in columns.items() if key not in ("x", "y", "z") or len(arrays[name]) == hits}
    for name in own.values():
        if len(arrays[name]) != hits or arrays[name].dtype.kind not in "iuf":
            raise InputError(f"{origin}: {name} is not one number for each of the {hits:,} hits. Make it so.")
    if (position := arrays.get("position")) is not None and len(position.shape) == 2 and len(position) == hits:
        arrays = arrays | {axis: _Field(position, k) for k, axis in enumerate("xyz"[: position.shape[1]])}
        own |= {axis: axis for axis in "xyz"[: position.shape[1]]}

    def blocks() -> Iterator[Batch]:
        for start in range(0, hits, BLOCK_HITS):
            block = {key: arrays[name][start : start + BLOCK_HITS] for key, name in own.items()}
            yield block | {"row": start + np.arange(rows_in(block))}

    if fields:
        return petsys.read_records(origin, len(fields), blocks, settings, "row")
    stream = read_hits(origin, {key: found.get(key, Found(0, "mm", 1.0)) for key in own}, blocks, settings)
    note_left_out(stream.info, origin, (name for name in flat if name not in (*columns.values(), "position")))
    if set("xyz") & set(own) or not {"position", *"xyz", "x_mm", "y_mm", "z_mm"} & set(arrays):
        return stream
    # Labels that are not the hits' are the events', in the order of their numbers.
    numbers = np.unique(arrays[own["event"]][:]) if "event" in own else np.zeros(1)
    labels = _labels(arrays, len(numbers))["first_position"][:]
    if len(labels) != len(numbers):
        raise InputError(f"{origin}: position has {len(labels):,} rows. Give one for each hit, or each event_id.")
    parts = (
        b | {"first_position": labels[np.searchsorted(numbers, b["event_id"]).clip(max=len(labels) - 1)]}
        for b in stream.batches()
    )
    stream.parts = parts
    return stream


class _Field:
    """One column of a table or a matrix, read only as far as it is sliced."""

    def __init__(self, whole: Any, key: str | int) -> None:
        self._whole, self._key = whole, key if isinstance(key, str) else (slice(None), key)
        empty = whole[:0][self._key]
        self.shape, self.dtype = (len(whole), *empty.shape[1:]), empty.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | tuple[()]) -> Array:
        return self._whole[rows or slice(None)][self._key]


class _ArraySheet:
    """Arrays of one length, as the columns of a table."""

    row_word = "row"

    def __init__(self, arrays: dict[str, Any]) -> None:
        self.names: list[str] | None = list(arrays)
        self._arrays, self.filled = list(arrays.values()), list(range(len(arrays)))

    def cells(self, columns: list[int], exact: Mapping[int, float] = {}) -> Iterator[tuple[Array, list[Array]]]:
        for start in range(0, len(self._arrays[0]), BLOCK_HITS):
            values = [self._arrays[k][start : start + BLOCK_HITS] for k in columns]
            yield start + np.arange(len(values[0])), values

    def text(self, column: int) -> list[str]:
        return list(map(str, self._arrays[column][:]))


def npy_sheet(path: Path) -> Sheet | None:
    """None unless the file holds records."""
    rows = _NpyRows(path)
    names = rows.dtype.names
    return _ArraySheet({name.lower(): _Field(rows, name) for name in names}) if names else None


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


def read_npy(path: Path, settings: FileSettings) -> Table | Stream:
    return read_matrix(_NpyRows(path), str(path), settings)


def read_named(path: Path, settings: FileSettings) -> Table | Stream:
    found = from_arrays(read_named_arrays(path), str(path), settings)
    if path.suffix.lower() == ".npz":
        found.info |= npz_info(path)
    return found


def read_datasets(path: Path, file: h5py.File, settings: FileSettings) -> Table | Stream:
    """Somebody else's HDF5. Datasets go by their own names, whichever group they are in."""
    found: dict[str, h5py.Dataset] = {}

    def add(where: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and (other := found.setdefault(where.rpartition("/")[2], item)) is not item:
            raise InputError(f"{path} has both {other.name} and {item.name}. Save each run in a file of its own.")

    file.visititems(add)
    return from_arrays(found, str(path), settings)


def write_npy(path: Path, stream: Stream) -> None:
    """The one column that matters: endpoints, estimated positions, light, or true positions."""
    rows = 0
    with replacing(path) as scratch, scratch.open("wb") as file:
        for batch in stream.batches():
            values = next(batch[n] for n in ("endpoints", "position", "light", "first_position") if n in batch)
            rows += len(values)
            # NumPy pads its header so that the first axis can grow in place.
            header = {"descr": values.dtype.str, "fortran_order": False, "shape": (rows, *values.shape[1:])}
            file.seek(0)
            npy.write_array_header_1_0(file, header)
            file.seek(0, 2)
            values.tofile(file)


def write_columns(path: Path, stream: Stream) -> None:
    held, size = [], 0
    for batch in stream.batches():
        held.append(batch)
        size += sum(column.nbytes for column in batch.values())
        if size > MOST_BYTES_IN_MEMORY:
            raise too_large(path)
    arrays = concatenate(held)
    if "light" in arrays and "first_position" in arrays and "position" not in arrays:
        arrays["position"] = arrays.pop("first_position")
    if stream.acquisition.paired is not None:
        arrays["paired"] = np.array(stream.acquisition.paired)
    with replacing(path) as scratch:
        write_npz(scratch, arrays, stream.info.get("provenance"))
