"""Event files from the Geant4 reference program in benchmarks/geant4."""

import math
from pathlib import Path

import h5py
import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.acquisition import Acquisition
from photopeak.data.events import Events

_NAMES = {
    "first_position": "first_position",
    "second_position": "second_position",
    "deposit": "deposit_kev",
    "event_class": "event_class",
}
_ON_CHIP_FACES = [f"counts_{face}" for face in ("back", "left", "right", "top", "bottom")]


class _Faces:
    """One dataset for each face, read as one column in channel order."""

    def __init__(self, faces: list[h5py.Dataset]) -> None:
        self._faces, self.dtype = faces, faces[0].dtype
        self.shape = len(faces[0]), sum(math.prod(face.shape[1:]) for face in faces)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        return np.hstack([face[rows].reshape(-1, math.prod(face.shape[1:])) for face in self._faces])


def is_geant4_events(file: h5py.File) -> bool:
    has_light = "counts" in file or all(name in file for name in _ON_CHIP_FACES)
    return "geant4_version" in file.attrs and has_light and all(name in file for name in _NAMES)


def read_geant4_events(path: Path, file: h5py.File) -> Events:
    light = file["counts"] if "counts" in file else _Faces([file[name] for name in _ON_CHIP_FACES])
    columns = {"light": light} | {ours: file[theirs] for theirs, ours in _NAMES.items()}
    return Events(columns, {}, str(path), Acquisition(decays=int(file.attrs["n_primaries"])))
