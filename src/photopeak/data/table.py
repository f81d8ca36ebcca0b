"""Named columns of equal length, in memory or in a file, read in batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from photopeak._core.arrays import MOST_CHANNELS, Array
from photopeak._core.errors import InputError, reading

Batch: TypeAlias = dict[str, Array]
MOST_BYTES_IN_MEMORY = 4 * 2**30
_BATCH_BYTES = 16 * 2**20


class Column(NamedTuple):
    shape: tuple[int, ...] | None  # of one row; None if any will do
    units: str
    meaning: str


class Table:
    """`table["name"]` loads a whole column; `batches` reads a few megabytes at a time.

    `info` holds what is known of the whole table, such as the detector and the seed.
    """

    KIND: ClassVar[str]
    COLUMNS: ClassVar[Mapping[str, Column]]
    _read: Callable[[], "Table"]

    def __init__(
        self, columns: Mapping[str, Any], info: dict[str, Any] | None = None, origin: str | None = None
    ) -> None:
        self._columns = {name: c if hasattr(c, "dtype") else np.asarray(c) for name, c in columns.items()}
        self.info = {} if info is None else info
        self.origin = origin or self.KIND  # what messages call it
        if not columns:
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
    def collect(cls, batches: Iterable[Batch], info: dict[str, Any] | None = None, rows: int | None = None) -> Self:
        """Knowing the number of `rows` saves holding them twice."""
        if rows is None:
            return cls(concatenate(list(batches)), info)
        columns, start = {}, 0
        for batch in batches:
            for name, values in batch.items():
                if name not in columns:
                    columns[name] = np.empty((rows, *values.shape[1:]), values.dtype)
                columns[name][start : start + len(values)] = values
            start += rows_in(batch)
        return cls(columns, info)

    @classmethod
    def deferred(cls, read: Callable[[], "Table"], info: dict[str, Any], origin: str) -> Self:
        """A table whose columns come from `read` when they are first needed."""
        table = cls.__new__(cls)
        table._read, table.info, table.origin = read, info, origin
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
        """The rows where the boolean array `keep` is true, in memory."""
        keep = np.asarray(keep)
        if keep.dtype != bool or keep.shape != (len(self),):
            raise InputError(f"select: give one true or false for each of the {len(self):,} rows.")
        parts, start = [self.read(slice(0))], 0
        for batch in self.batches():
            parts.append(take(batch, keep[start : start + rows_in(batch)]))
            start += rows_in(batch)
        return type(self)(concatenate(parts), dict(self.info), self.origin)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} rows: {', '.join(self._columns)})"


def rows_in(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take(batch: Batch, rows: slice | Array) -> Batch:
    return {name: column[rows] for name, column in batch.items()}


def concatenate(batches: list[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
