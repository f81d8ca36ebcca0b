"""Tables that can only be read from start to end, and how they become ones that can be read anywhere."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from photopeak._core.errors import InputError, reading
from photopeak.data.table import Batch, Table, concatenate, rows_in
from photopeak.formats.native.tables import read_hdf5, write_hdf5

_MOST_BYTES_HELD = 2**26


@dataclass
class Stream:
    """The maker of the batches may add to `info` until the last."""

    kind: type[Table]
    parts: Iterable[Batch]
    origin: str
    info: dict[str, Any] = field(default_factory=dict)
    is_wired: bool = False  # hits, whose channels went through the map and the gains as they were read

    @classmethod
    def of(cls, source: "Table | Stream") -> "Stream":
        return source if isinstance(source, Stream) else cls(type(source), source.batches(), source.origin, source.info)

    def batches(self) -> Iterator[Batch]:
        """Once. None is empty."""
        with reading(self.origin, self.kind.KIND):
            yield from filter(rows_in, self.parts)

    def table(self) -> Table:
        """In memory if it is small, and otherwise in a temporary file."""
        batches, held, size = self.batches(), [], 0
        for batch in batches:
            held.append(batch)
            size += sum(column.nbytes for column in batch.values())
            if size > _MOST_BYTES_HELD:
                scratch: Any = tempfile.TemporaryFile()  # noqa: SIM115, it lasts as long as the table
                first = (held.pop(0) for _ in range(len(held)))
                write_hdf5(scratch, self.kind, itertools.chain(first, batches), self.info)
                return read_hdf5(Path(self.origin), h5py.File(scratch))
        if not held:
            raise InputError(f"{self.origin} holds no {self.kind.KIND}. Check that it is the right file.")
        return self.kind(concatenate(held), self.info, self.origin)


def count(info: dict[str, Any], key: str, more: Any) -> None:
    info[key] = info.get(key, 0) + int(more)
