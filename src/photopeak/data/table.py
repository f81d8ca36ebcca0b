"""Named columns of equal length, in memory or in a file, read in batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from photopeak._core.arrays import MOST_CHANNELS, Array
from photopeak._core.errors import InputError, reading
from photopeak.data.acquisition import FROM_INFO, Acquisition, described

Batch: TypeAlias = dict[str, Array]
MOST_BYTES_IN_MEMORY = 4 * 2**30
_BATCH_BYTES = 16 * 2**20


class Column(NamedTuple):
    shape: tuple[int, ...] | None  # of one row; None if any will do
    units: str
    meaning: str


class Table:
    """`table["name"]` loads a whole column; `batches` reads a few megabytes at a time.

    `acquisition` says how the rows were taken. `info` reports that and more; changing it changes no result.
    """

    KIND: ClassVar[str]
    COLUMNS: ClassVar[Mapping[str, Column]]
    _read: Callable[[], "Table"]

    def __init__(
        self,
        columns: Mapping[str, Any],
        info: Mapping[str, Any] | None = None,
        origin: str | None = None,
        acquisition: Acquisition = FROM_INFO,
    ) -> None:
        self._columns = {name: c if hasattr(c, "dtype") else np.asarray(c) for name, c in columns.items()}
        self.origin = origin or self.KIND  # what messages call it
        self.info, self.acquisition = described(info or {}, acquisition, self.origin)
        self._check_columns()

    def _check_columns(self) -> None:
        if not self._columns:
            raise InputError(f"{self.origin} has no columns. Use: {', '.join(self.COLUMNS)}.")
        for name, column in self._columns.items():
            self._check_column(name, column)

    def _check_column(self, name: str, column: Any) -> None:
        if name not in self.COLUMNS:
            raise InputError(f"{self.origin}: '{name}' is no column. Use: {', '.join(self.COLUMNS)}.")
        if column.dtype.kind not in "iuf":
            raise InputError(f"{self.origin}: {name} holds {column.dtype}. Save it as real numbers.")
        row = self.COLUMNS[name].shape
        if len(column.shape) < 2 if row is None else not column.shape or column.shape[1:] != row:
            wanted = " x ".join(["rows", *map(str, ("columns",) if row is None else row)])
            raise InputError(f"{self.origin}: {name} has the shape {column.shape}. Save it as {wanted}.")
        if (width := np.prod(column.shape[1:])) > MOST_CHANNELS:
            raise InputError(
                f"{self.origin}: {name} has {width:,} values in a row, and the limit is {MOST_CHANNELS:,}. Save it "
                "with a row for each event."
            )
        if len(column) != len(self):
            first = next(iter(self._columns))
            raise InputError(
                f"{self.origin}: {name} has {len(column):,} rows and {first} has {len(self):,}. Make them equal."
            )

    @classmethod
    def deferred(cls, read: Callable[[], "Table"], info: dict[str, Any], origin: str, acquisition: Acquisition) -> Self:
        """A table whose columns come from `read` when they are first needed."""
        table = cls.__new__(cls)
        table._read, table.origin = read, origin
        table.info, table.acquisition = described(info, acquisition, origin)
        return table

    @cached_property
    def _columns(self) -> dict[str, Any]:
        return self._read()._columns

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def row_shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._columns[name].shape[1:])

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise KeyError(f"{self.origin} has no column {name!r}, only: {', '.join(self._columns)}")
        return self.read(slice(None), [name])[name]

    def read(self, rows: slice, names: Iterable[str] | None = None) -> Batch:
        with reading(self.origin, self.KIND):
            found = [name for name in names or self._columns if name in self]
            return {name: np.asarray(self._columns[name][rows]) for name in found}

    def batches(self, names: Iterable[str] | None = None) -> Iterator[Batch]:
        """Those of the named columns that exist, or all."""
        names = list(names or self._columns)
        row_bytes = sum(np.asarray(c).nbytes for c in self.read(slice(1), names).values())
        size = max(_BATCH_BYTES // max(row_bytes, 1), 1)
        for start in range(0, len(self), size):
            yield self.read(slice(start, start + size), names)

    def select(self, keep: Array) -> Self:
        """The rows where the boolean array `keep` is true, in memory.

        Their `acquisition` follows the cut, so that an image of half the time still has the right Bq/ml.
        """
        keep = np.asarray(keep)
        if keep.dtype != bool or keep.shape != (len(self),):
            raise InputError(f"select: give one true or false for each of the {len(self):,} rows.")
        parts = [take(batch, keep[start : start + rows_in(batch)]) for start, batch in numbered(self.batches())]
        selected = concatenate([self.read(slice(0)), *parts])
        info = self.info | {self.KIND: rows_in(selected)} if self.KIND in self.info else self.info
        return type(self)(selected, info, self.origin, self._acquisition_after(keep))

    def _acquisition_after(self, keep: Array) -> Acquisition:
        raise NotImplementedError

    def timed_acquisition(self) -> Acquisition:
        """With any start and duration that only the column `time_ns` tells."""
        first, last = time_range(self.batches(["time_ns"]) if "time_ns" in self else ())
        return self.acquisition.timed(first, last) if first <= last else self.acquisition

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} rows: {', '.join(self._columns)})"


TableLike: TypeAlias = Table | str | Path | Array | dict[str, Array]


def time_range(batches: Iterable[Batch]) -> tuple[float, float]:
    """The first and the last `time_ns`. Without any, the first is the later."""
    first, last = math.inf, -math.inf
    for batch in batches:
        if len(times := batch["time_ns"][np.isfinite(batch["time_ns"])]):
            first, last = min(first, float(times.min())), max(last, float(times.max()))
    return first, last


def rows_in(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def numbered(batches: Iterable[Batch]) -> Iterator[tuple[int, Batch]]:
    """Each with the number of its first row."""
    start = 0
    for batch in batches:
        yield start, batch
        start += rows_in(batch)


def take(batch: Batch, rows: slice | Array) -> Batch:
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in batch.items()}
    numbers = np.flatnonzero(rows) if rows.dtype == bool else rows  # several times faster than indexing
    return {name: column.take(numbers, axis=0) for name, column in batch.items()}


def concatenate(batches: list[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
