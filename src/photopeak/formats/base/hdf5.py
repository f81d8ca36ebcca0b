"""The one way to open an HDF5 file, which may name other files: as links, as storage, or as parts of a dataset."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from photopeak._core.errors import InputError


def open_hdf5(path: Path) -> h5py.File:
    """For reading. A file that leans on another is refused, or whoever sent it could have us read any."""
    file = h5py.File(path, locking=False)
    if name := next(_leading_outside(file, set()), None):
        file.close()
        raise InputError(
            f"{path}: {name} has its data in another file (by an external link, or external or virtual storage), which "
            "is not read. Copy the data into this file, or give that one."
        )
    return file


def _leading_outside(item: Any, seen: set[Any]) -> Iterator[str]:
    """The names of all that does so, within reach of a group or a dataset."""
    if item.id in seen:
        return
    seen.add(item.id)
    if isinstance(item, h5py.Group):
        for name in item:
            link = item.get(name, getlink=True)
            if isinstance(link, h5py.HardLink):
                yield from _leading_outside(item[name], seen)
            elif not isinstance(link, h5py.SoftLink):  # which can only lead to what another link leads to
                yield f"{item.name.rstrip('/')}/{name}"
    elif isinstance(item, h5py.Dataset):
        if item.external or (item.is_virtual and any(part.file_name != "." for part in item.virtual_sources())):
            yield item.name or "a dataset"
        elif h5py.check_ref_dtype(item.dtype) and item.size:  # MATLAB's cells, whose contents need have no name
            for reference in filter(None, item[...].ravel()):
                yield from _leading_outside(item.file[reference], seen)
