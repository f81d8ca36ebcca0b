"""Our own file format for tables. docs/files.md describes it."""

import itertools
import json
import tempfile
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.files import replacing
from photopeak._core.stamp import check_version, stamp
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.stream import Stream
from photopeak.data.table import Batch, Table

_KINDS = {kind.KIND: kind for kind in (Events, Lines)}
_CHUNK_BYTES, _MOST_BYTES_HELD = 2**22, 2**26


def write_hdf5(path: Path, stream: Stream) -> None:
    with replacing(path) as scratch:
        _write(scratch, stream)


def as_table(found: Table | Stream) -> Table:
    """A stream goes to memory if it is small, and otherwise to a temporary file."""
    if isinstance(found, Table):
        return found
    batches, held, size = found.batches(), deque[Batch](), 0
    while size <= _MOST_BYTES_HELD and (batch := next(batches, None)):
        held.append(batch)
        size += sum(column.nbytes for column in batch.values())
    found.parts = itertools.chain((held.popleft() for _ in range(len(held))), batches)
    if size <= _MOST_BYTES_HELD:
        return found.collect()
    scratch = tempfile.TemporaryFile()  # noqa: SIM115, it lasts as long as the table
    _write(scratch, found)
    return read_hdf5(Path(found.origin), h5py.File(scratch))


def _write(target: Any, stream: Stream) -> None:
    """`info` is stored last, so the maker of the batches may still add to it."""
    file, kind = h5py.File(target, "w", rdcc_nbytes=0), stream.kind
    try:
        datasets: dict[str, h5py.Dataset] = {}
        for batch in stream.batches():
            for name, values in batch.items():
                if name not in datasets:
                    row = values.shape[1:]
                    rows = max(min(_CHUNK_BYTES // values[0].nbytes, len(values)), 1)
                    datasets[name] = file.create_dataset(
                        name, (0, *row), values.dtype, maxshape=(None, *row), chunks=(rows, *row), fill_time="never"
                    )
                    column = kind.COLUMNS[name]
                    datasets[name].attrs.update(units=column.units, meaning=column.meaning)
                _append(datasets[name].id, values)
        file.attrs.update(stamp(kind.KIND), info=json.dumps(stream.acquisition.reported_in(stream.info)))
        file.flush()
    finally:
        with suppress(RuntimeError):  # on a full disk closing fails too, and would hide the cause
            file.close()


def _append(dataset: Any, values: Array) -> None:
    """By HDF5's own calls. h5py's slicing takes longer than writing a short column does."""
    start, *row = dataset.shape
    dataset.set_extent((start + len(values), *row))
    place = dataset.get_space()
    place.select_hyperslab((start, *(0 for _ in row)), values.shape)
    dataset.write(h5py.h5s.create_simple(values.shape), place, np.ascontiguousarray(values))


def read_hdf5(path: Path, file: h5py.File) -> Table:
    check_version(path, file.attrs)
    kind = _KINDS[file.attrs["photopeak_kind"]]
    columns = {name: file[name] for name in kind.COLUMNS if name in file}
    return kind(columns, json.loads(file.attrs["info"]), str(path))
