"""Our own file format for tables. docs/files.md describes it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py

from photopeak._core.stamp import check_version, stamp
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.table import Batch, Table

_KINDS = {kind.KIND: kind for kind in (Events, Lines)}
_CHUNK_BYTES = 2**22


def write_hdf5(path: Path, kind: type[Table], batches: Iterable[Batch], info: dict[str, Any]) -> None:
    """`info` is stored last, so the maker of the batches may still add to it."""
    file = h5py.File(path, "w", rdcc_nbytes=0)
    try:
        datasets: dict[str, h5py.Dataset] = {}
        for batch in batches:
            for name, values in batch.items():
                if name not in datasets:
                    row = values.shape[1:]
                    rows = max(min(_CHUNK_BYTES // values[0].nbytes, len(values)), 1)
                    datasets[name] = file.create_dataset(
                        name, (0, *row), values.dtype, maxshape=(None, *row), chunks=(rows, *row), fill_time="never"
                    )
                    column = kind.COLUMNS[name]
                    datasets[name].attrs.update(units=column.units, meaning=column.meaning)
                start = len(datasets[name])
                datasets[name].resize(start + len(values), axis=0)
                datasets[name][start:] = values
        file.attrs.update(stamp(kind.KIND), info=json.dumps(info))
        file.flush()
    finally:
        with suppress(RuntimeError):  # on a full disk closing fails too, and would hide the cause
            file.close()


def read_hdf5(path: Path, file: h5py.File) -> Table:
    check_version(path, file.attrs)
    kind = _KINDS[file.attrs["photopeak_kind"]]
    columns = {name: file[name] for name in kind.COLUMNS if name in file}
    return kind(columns, json.loads(file.attrs["info"]), str(path))
