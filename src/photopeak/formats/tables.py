"""Read or write events and lines in whichever format a file's name says."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py

from photopeak.atomic import replacing
from photopeak.data.hdf5 import read_hdf5, write_hdf5
from photopeak.data.table import Batch, Table
from photopeak.errors import InputError, reading
from photopeak.formats.arrays import read_npy, read_npz, write_npy, write_npz
from photopeak.formats.flat import read_csv, read_parquet, write_csv, write_parquet
from photopeak.formats.geant4 import is_geant4_events, read_geant4_events

WRITABLE = (".h5", ".hdf5", ".npy", ".npz", ".csv", ".parquet")


def _read_any_hdf5(path: Path) -> Table:
    file = h5py.File(path, locking=False)  # it stays open as long as its columns are in use
    if "photopeak_kind" in file.attrs:
        return read_hdf5(path, file)
    if is_geant4_events(file):
        return read_geant4_events(path, file)
    raise InputError(f"{path} is HDF5, but holds no events or lines of ours. Save them as .npy, .npz or CSV.")


_READERS = {
    **dict.fromkeys((".h5", ".hdf5"), _read_any_hdf5),
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_csv),
    ".npy": read_npy,
    ".npz": read_npz,
    ".parquet": read_parquet,
}


def read_table(path: Path) -> Table:
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{path}: events and lines are read from {', '.join(_READERS)}. Give one of those.")
    with reading(path, f"a {suffix} file"):
        return _READERS[suffix](path)


def write_table(path: Path, kind: type[Table], batches: Iterable[Batch], info: dict[str, Any]) -> None:
    if info.get("paired") is False and path.suffix.lower() in (".csv", ".parquet"):
        # There a shared event_id means a pair, which one photon that scatters between modules is not.
        batches = ({name: batch[name] for name in batch if name != "event_id"} for batch in batches)
    with replacing(path) as scratch:
        match path.suffix.lower():
            case ".csv":
                write_csv(scratch, kind, batches)
            case ".parquet":
                write_parquet(scratch, kind, batches)
            case ".npy":
                write_npy(scratch, batches)
            case ".npz":
                write_npz(scratch, batches, info)
            case _:
                write_hdf5(scratch, kind, batches, info)
