"""Runs or jobs that were written one after another into one table, so that their event numbers start again."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from photopeak.data.table import Batch, concatenate, rows_in, take

_REMEMBERED, _FIRST_LOOK = 2**16, 2**9  # rows from a job's start
EVENT_NS = 2e4  # longer than any scintillator glows, and than any coincidence window
_PAUSE_NS = 1e8  # that parts even neighbouring rows with one number
_MOST_FALLS = 0.2  # the share of the numbers' steps that are falls, above which they are in no order at all


def _ends(rows: Batch) -> Batch:
    """The first rows, whose numbers a new job would repeat; and the last, from which the next batch may fall."""
    if rows_in(rows) <= _REMEMBERED:
        return rows
    return concatenate([take(rows, slice(_REMEMBERED)), take(rows, slice(-1, None))])


class Jobs:
    """A new job shows by an event number that an earlier event had.

    The event is another if its time is. Without times, it is another if the number comes back, after others, at the
    same `place` (a module or a channel). Threads and sorted tables only change the order of the rows, so they stay
    one job. A later job's numbers are moved past the earlier ones', and so are its times if they start again too.
    """

    def __init__(self, info: dict[str, Any], number: str = "event_id", place: str | None = None) -> None:
        self._info, self._number, self._place = info, number, place
        self._seen: Batch | None = None
        self._highest, self._latest_ns = -1, -np.inf
        self._offset, self._shift_ns, self.count = 0, 0.0, 1

    def kept_apart(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in filter(rows_in, batches):
            if self._number not in batch or not ("time_ns" in batch or self._place is None or self._place in batch):
                yield batch
                continue
            parts = []
            while (start := self._next_job(batch)) is not None:
                parts.append(self._moved(take(batch, slice(start))))
                self._begin(batch := take(batch, slice(start, None)))
            parts.append(self._moved(batch))
            yield concatenate(parts) if len(parts) > 1 else parts[0]

    def _marks(self, batch: Batch) -> Batch:
        return {name: batch[name] for name in (self._number, "time_ns", self._place) if name and name in batch}

    def _next_job(self, batch: Batch) -> int | None:
        """The row at which it starts."""
        size, before = _FIRST_LOOK, [self._seen] if self._seen else []
        known = rows_in(self._seen) if self._seen else 0
        if self._only_goes_on(batch):
            self._seen = _ends(concatenate([*before, _ends(self._marks(batch))]))
            return None
        while True:
            size = max(8 * size, 2 * known)
            rows = concatenate([*before, take(self._marks(batch), slice(size))])
            if repeat := self._first_repeat(rows, known):
                earlier, later = repeat
                # It starts where the numbers fell furthest.
                first = max(earlier + 1, known)
                numbers = rows[self._number][first - 1 : later + 1]
                steps = np.diff(numbers)
                return (first + int(steps.argmin()) if steps.min() < 0 else later) - known
            if size >= rows_in(batch):
                self._seen = _ends(rows)
                return None

    def _only_goes_on(self, batch: Batch) -> bool:
        """The usual case, which is quick to see: the numbers rise past all before, and no event pauses."""
        numbers = batch[self._number]
        if np.any(numbers[1:] < numbers[:-1]):
            return False
        if self._seen:
            highest = self._seen[self._number].max()
            goes_on = numbers[0] == highest == self._seen[self._number][-1]
            if goes_on and "time_ns" in batch:
                goes_on = abs(batch["time_ns"][0] - self._seen["time_ns"][-1]) <= EVENT_NS
            if not (numbers[0] > highest or goes_on):
                return False
        if "time_ns" not in batch:
            return True
        return not np.any((numbers[1:] == numbers[:-1]) & (np.abs(np.diff(batch["time_ns"])) > _PAUSE_NS))

    def _first_repeat(self, rows: Batch, known: int) -> tuple[int, int] | None:
        numbers = rows[self._number]
        falls = numbers[1:] < numbers[:-1]
        if "time_ns" not in rows and not 0 < falls.sum() <= 1 + _MOST_FALLS * np.count_nonzero(np.diff(numbers)):
            return None
        stretch = np.cumsum(np.append(0, falls))
        if "time_ns" in rows:
            order = np.argsort(numbers, stable=True) if falls.any() else np.arange(len(numbers))
            is_other = np.abs(np.diff(rows["time_ns"][order])) > np.where(np.diff(stretch[order]), EVENT_NS, _PAUSE_NS)
        else:
            places = rows[self._place] if self._place else np.zeros(len(numbers))
            order = np.lexsort((places, numbers))
            is_other = (np.diff(places[order]) == 0) & (np.diff(stretch[order]) > 0)
        repeats = np.flatnonzero(is_other & (np.diff(numbers[order]) == 0) & (order[1:] >= known))
        if not len(repeats):
            return None
        k = repeats[order[repeats + 1].argmin()]
        return int(order[k]), int(order[k + 1])

    def _begin(self, batch: Batch) -> None:
        self.count += 1
        self._info["jobs"] = max(self.count, self._info.get("jobs", 0))
        self._seen, self._offset = None, self._highest + 1
        if "time_ns" in batch and batch["time_ns"][0] + self._shift_ns < self._latest_ns - EVENT_NS:
            self._shift_ns = self._latest_ns + EVENT_NS - batch["time_ns"][0]

    def _moved(self, batch: Batch) -> Batch:
        if self.count > 1:
            batch = batch | {self._number: batch[self._number] + self._offset}
            if "time_ns" in batch:
                batch["time_ns"] = batch["time_ns"] + self._shift_ns
        if rows_in(batch):
            self._highest = max(self._highest, int(batch[self._number].max()))
            self._latest_ns = np.fmax.reduce(batch.get("time_ns", np.zeros(0)), initial=self._latest_ns)
        return batch
