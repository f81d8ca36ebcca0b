"""The examples that a network draws its batches from: as many as the memory holds, and then renewed."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from photopeak.data.table import MOST_BYTES_IN_MEMORY, Batch, concatenate, rows_in, take
from photopeak.positioning.examples import require_examples

_MOST_BYTES = MOST_BYTES_IN_MEMORY // 2
_MOST_VALIDATION, _FEWEST_TO_START = 20_000, 2000


class Pool:
    """Examples may say in `repeats` how often they are to be drawn. Those with 0 are then the validation set."""

    def __init__(self, examples: Iterator[Batch], until: float, device: torch.device, held: int | None) -> None:
        """Reads to the end, to the memory limit, or `until` that time. `held` repeats an earlier run's split."""
        self._source: Iterator[Batch] | None = examples
        parts, size, count = [], 0, 0
        while size < _MOST_BYTES / 2 and (time.monotonic() < until or count < max(_FEWEST_TO_START, 2 * (held or 0))):
            if (part := self._next()) is None:
                break
            parts.append(part)
            size, count = size + sum(column.nbytes for column in part.values()), count + rows_in(part)
        require_examples(count)
        found = concatenate(parts)
        del parts
        self.held = held or min(count // 10, _MOST_VALIDATION)
        repeats = found.pop("repeats", np.ones(count, int)).astype(int)
        # A stream that the clock cut off has another length next time, so there the first are held out.
        order = np.arange(count) if until < np.inf else np.random.default_rng(0).permutation(count)
        if repeats.all():
            repeats[order[: self.held]] = 0
        self.validation = _tensors(take(found, order[repeats[order] == 0][:_MOST_VALIDATION]), device)

        kept = np.flatnonzero(repeats)
        self._weighted = torch.from_numpy(np.repeat(np.arange(len(kept)), repeats[kept])) if repeats.max() > 1 else None
        self._source = self._source if self._weighted is None else None
        self.size = self.seen = len(kept)
        self._room = self.size if self._source is None else max(_MOST_BYTES * count // size, self.size)
        self._columns: dict[str, Tensor] = {}
        for name in list(found):  # untouched pages cost nothing
            values = torch.from_numpy(found.pop(name)[kept])
            self._columns[name] = values.new_empty((self._room, *values.shape[1:]), device=device)
            self._columns[name][: self.size] = values

    @property
    def is_final(self) -> bool:
        return self._source is None

    def _next(self) -> Batch | None:
        part = next(self._source, None) if self._source else None
        if part is None:
            self._source = None
        return part

    def renew(self) -> None:
        """Take one more batch from the source. Once the pool is full, it replaces the oldest."""
        if (part := self._next()) is None:
            return
        count = min(rows_in(part), self._room)
        rows = torch.arange(self.seen, self.seen + count) % self._room
        for name, column in self._columns.items():
            column[rows] = torch.from_numpy(part[name][:count]).to(column.device)
        self.seen += count
        self.size = min(self.seen, self._room)

    def draw(self, count: int) -> dict[str, Tensor]:
        rows = torch.randint(self.size if self._weighted is None else len(self._weighted), (count,))
        rows = rows if self._weighted is None else self._weighted[rows]
        return {name: column.index_select(0, rows.to(column.device)) for name, column in self._columns.items()}


def _tensors(batch: Batch, device: torch.device) -> dict[str, Tensor]:
    return {name: torch.from_numpy(np.ascontiguousarray(column)).to(device) for name, column in batch.items()}
