"""Tables that can only be read from start to end."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from photopeak._core.errors import InputError, reading
from photopeak.data.acquisition import Acquisition
from photopeak.data.table import Batch, Table, concatenate, numbered, rows_in


@dataclass
class Stream:
    """The maker of the batches may add to `info`, and `update` the acquisition, until the last."""

    kind: type[Table]
    parts: Iterable[Batch]
    origin: str
    info: dict[str, Any] = field(default_factory=dict)
    acquisition: Acquisition = field(default_factory=Acquisition)

    @classmethod
    def of(cls, source: "Table | Stream") -> "Stream":
        if isinstance(source, Stream):
            return source
        return cls(type(source), source.batches(), source.origin, dict(source.info), source.acquisition)

    def update(self, **changes: Any) -> None:
        self.acquisition = replace(self.acquisition, **changes)

    def pipe(self, step: Callable[[Iterator[Batch]], Iterable[Batch]]) -> None:
        """From now on the batches pass through `step`."""
        self.parts = step(self.batches())

    def batches(self) -> Iterator[Batch]:
        """Once. None is empty."""
        return filter(rows_in, self.parts)

    def first_batch(self) -> Batch | None:
        """A look ahead, which leaves it in the stream."""
        batches = self.batches()
        head = list(itertools.islice(batches, 1))
        self.parts = itertools.chain(head, batches)
        return head[0] if head else None

    def blaming_its_file(self) -> "Stream":
        """Whatever a library raises as it reads the batches then becomes a message about `origin`."""

        def guarded(batches: Iterator[Batch]) -> Iterator[Batch]:
            with reading(self.origin, self.kind.KIND):
                yield from batches

        self.pipe(guarded)
        return self

    def collect(self, rows: int | None = None) -> Table:
        """In memory. Knowing the number of `rows` saves holding them twice."""
        if self.first_batch() is None:
            raise InputError(f"{self.origin} holds no {self.kind.KIND}. Check that it is the right file.")
        if rows is None:
            columns = concatenate(list(self.batches()))
        else:
            columns = {}
            for start, batch in numbered(self.batches()):
                for name, values in batch.items():
                    if name not in columns:
                        columns[name] = np.empty((rows, *values.shape[1:]), values.dtype)
                    columns[name][start : start + len(values)] = values
        return self.kind(columns, self.info, self.origin, self.acquisition)


def count(info: dict[str, Any], key: str, more: Any) -> None:
    info[key] = info.get(key, 0) + int(more)
