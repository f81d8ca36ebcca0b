"""Read or write events and lines in whichever format a file's name says."""

from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py

from photopeak._core.errors import InputError, reading
from photopeak._core.files import replacing
from photopeak.data.lines import Lines
from photopeak.data.stream import Stream
from photopeak.data.table import Batch, Table
from photopeak.formats.base.channel_map import ReadSettings
from photopeak.formats.base.hits import rewired
from photopeak.formats.daq.petsys import read_binary
from photopeak.formats.external.geant4 import is_geant4_events, read_geant4_events
from photopeak.formats.native.tables import read_hdf5, write_hdf5
from photopeak.formats.plain.arrays import read_datasets, read_named, read_npy, write_npy, write_npz
from photopeak.formats.plain.flat import read_csv, read_parquet, write_csv, write_parquet

WRITABLE = (".h5", ".hdf5", ".npy", ".npz", ".csv", ".parquet", ".petsird")


def _read_any_hdf5(path: Path, settings: ReadSettings) -> Table | Stream:
    file = h5py.File(path, locking=False)  # it stays open as long as its columns are in use
    if "photopeak_kind" in file.attrs:
        return read_hdf5(path, file)
    return read_geant4_events(path, file) if is_geant4_events(file) else read_datasets(path, file, settings)


def _read_text_or_petsys(path: Path, settings: ReadSettings) -> Stream:
    with path.open("rb") as file:
        return (read_binary if b"\0" in file.read(4096) else read_csv)(path, settings)


def _late(module: str, function: str) -> "_Reader":
    """For readers whose libraries are slow to import."""
    return lambda path, settings: getattr(import_module(f"photopeak.formats.{module}"), function)(path, settings)


_Reader = Callable[[Path, ReadSettings], Table | Stream]
_READERS: dict[str, _Reader] = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _read_any_hdf5),
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_csv),
    **dict.fromkeys((".ldat", ".dat", ".bin", ""), _read_text_or_petsys),
    **dict.fromkeys((".npz", ".mat"), read_named),
    **dict.fromkeys((".tif", ".tiff"), _late("plain.tiff", "read_tiff")),
    ".npy": read_npy,
    ".parquet": read_parquet,
    ".root": _late("external.gate", "read_root"),
    ".petsird": _late("external.petsird", "read_petsird"),
}
READABLE = tuple(filter(None, _READERS))


def open_table(path: Path, settings: ReadSettings) -> Table | Stream:
    """A table, if the format can be read anywhere without being converted."""
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{path}: events and lines are read from {', '.join(READABLE)}. Give one of those.")
    with reading(path, f"a {suffix} file"):
        return rewired(_READERS[suffix](path, settings), settings)


def read_table(path: Path, settings: ReadSettings | None = None) -> Table:
    return as_table(open_table(path, settings or ReadSettings()))


def as_table(found: Table | Stream) -> Table:
    return found.table() if isinstance(found, Stream) else found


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
                write_npz(scratch, path, batches, info)
            case ".petsird":
                from photopeak.formats.external.petsird import write_petsird  # SciPy is slow to import

                if kind is not Lines:
                    raise InputError(f"{path}: PETSIRD holds lines, and these are {kind.KIND}. Choose another format.")
                write_petsird(scratch, path, batches, info)
            case _:
                write_hdf5(scratch, kind, batches, info)
