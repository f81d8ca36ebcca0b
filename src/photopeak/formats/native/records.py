"""Scans, system matrices, measurements and sky maps: in our HDF5, .npz and .mat."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak._core.files import replacing
from photopeak._core.plain import plain
from photopeak._core.stamp import check_version, stamp
from photopeak.data.agreement import CONDITIONS
from photopeak.data.scan import Measurement, Record, Scan, SkyMap, SystemMatrix
from photopeak.data.table import MOST_BYTES_IN_MEMORY
from photopeak.formats.base.hdf5 import open_hdf5
from photopeak.formats.base.named_arrays import read_named_arrays, too_large, write_npz

_KINDS: dict[str, type[Record]] = {kind.KIND: kind for kind in (Scan, SystemMatrix, Measurement, SkyMap)}
_MARKS = {"counts", "response", "theta_deg"}
_UNITS = {"deg": "degrees", "seconds": "s", "s": "s", "response": "counts/s", "counts": "1", "background": "1"}


def read_record(path: Path) -> Record | None:
    """None if the file holds something else."""
    suffix = path.suffix.lower()
    with reading(path, f"a {suffix} file"):
        if suffix not in (".npz", ".mat"):
            return _read_hdf5(path)
        if suffix == ".npz":
            with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
                if not _MARKS & {name.lower() for name in file}:  # events can be large, so they are not read twice
                    return None
        arrays = read_named_arrays(path)
        return record_from(arrays, str(path)) if _MARKS & set(arrays) else None


def _read_hdf5(path: Path) -> Record | None:
    with open_hdf5(path) as file:
        if file.attrs.get("photopeak_kind") not in _KINDS:
            return None
        check_version(path, file.attrs)
        if sum(dataset.nbytes for dataset in file.values()) > MOST_BYTES_IN_MEMORY:
            raise too_large(path)
        return record_from({name: file[name][()] for name in file} | {"info": file.attrs["info"]}, str(path))


def record_from(arrays: dict[str, Any], origin: str) -> Record:
    """Whichever kind the arrays' names say."""
    is_directed = any(name.startswith(("theta", "phi")) for name in arrays)
    kind = (
        SystemMatrix if "response" in arrays else SkyMap if "image" in arrays else Scan if is_directed else Measurement
    )
    fields = [field for field in dataclasses.fields(kind) if not field.kw_only]
    needed = [field.name for field in fields if field.default is dataclasses.MISSING]
    if absent := [name for name in needed if name not in arrays]:
        raise InputError(
            f"{origin} has no {absent[0]}, only {', '.join(arrays) or 'nothing'}. A {kind.KIND} needs "
            f"{', '.join(needed)}."
        )
    given: dict[str, Any] = {field.name: np.asarray(arrays[field.name]) for field in fields if field.name in arrays}
    return kind(**given, info=_info(arrays, origin), origin=origin)


def _info(arrays: dict[str, Any], origin: str) -> dict[str, Any]:
    with reading(origin, "ours, since `info` is not our JSON"):
        info = dict(json.loads(str(arrays["info"]))) if str(arrays.get("info", "")).startswith("{") else {}
    for name in CONDITIONS:
        if name in arrays:
            value = np.squeeze(arrays[name])
            if name == "isotope":
                info[name] = str(value.astype(str))
            elif value.dtype.kind in "iuf" and value.size == 1 + (name == "window_kev") and np.all(value >= 0):
                info[name] = value.astype(float).tolist()
            else:
                wanted = "its lower and upper limit" if name == "window_kev" else "one number"
                raise InputError(f"{origin}: {name} is not understood. Give {wanted}.")
    return info


def write_record(path: Path, record: Record) -> None:
    arrays: dict[str, Array] = {name: value for name, value in vars(record).items() if isinstance(value, np.ndarray)}
    reported = plain(record.acquisition.reported_in(record.info))
    info = json.dumps(reported)
    with replacing(path) as scratch:
        if scratch.suffix in (".h5", ".hdf5"):
            with h5py.File(scratch, "w") as file:
                for name, values in arrays.items():
                    file.create_dataset(name, data=values).attrs["units"] = _UNITS.get(name.rpartition("_")[2], "1")
                file.attrs.update(stamp(record.KIND), info=info)
            return
        arrays |= {name: np.array(reported[name]) for name in CONDITIONS if name in reported}
        if scratch.suffix == ".npz":
            write_npz(scratch, arrays | {"info": np.array(info)})
        else:
            from scipy.io import savemat

            savemat(scratch, arrays | {"info": info})
