"""Event files from the Geant4 reference program in benchmarks/geant4."""

from pathlib import Path

import h5py

from photopeak.data.events import Events

_NAMES = {
    "counts": "light",
    "first_position": "first_position",
    "second_position": "second_position",
    "deposit": "deposit_kev",
    "event_class": "event_class",
}


def is_geant4_events(file: h5py.File) -> bool:
    return "geant4_version" in file.attrs and all(name in file for name in _NAMES)


def read_geant4_events(path: Path, file: h5py.File) -> Events:
    columns = {ours: file[theirs] for theirs, ours in _NAMES.items()}
    return Events(columns, {"primaries": int(file.attrs["n_primaries"])}, str(path))
