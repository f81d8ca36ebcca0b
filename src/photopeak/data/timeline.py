"""Several acquisitions as one: their rows on one clock, and one record for them all."""

import itertools
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from photopeak._core.invocation import warn
from photopeak.data.acquisition import Acquisition, merged_spans
from photopeak.data.stream import Stream
from photopeak.data.table import Batch, time_range

_GAP_NS = 1e6  # left between two runs, so that no coincidence window reaches across
_OF_TIME = "seconds", "start_ns", "pauses_ns", "frames_s", "decays", "kept_share"


class Timeline:
    """A part keeps its times unless they overlap an earlier part's. Its clock then started again, so it is moved on.

    Parts from different modules are the exception: they were recorded side by side.
    """

    def __init__(self) -> None:
        self._parts: list[Acquisition] = []
        self._spans: list[tuple[float, float]] = []  # in which data were taken
        self._modules: set[int] = set()
        self._side_by_side = False

    def appended(self, stream: Stream) -> Iterator[Batch]:
        """The stream's batches, on the common clock."""
        head = stream.first_batch() or {}
        first, last = time_range([head] if "time_ns" in head else ())
        shift = self._shift_ns(stream.acquisition, head, first, last) if first <= last else 0
        for batch in stream.batches():
            if "time_ns" in batch:
                low, high = time_range([batch])
                first, last = min(first, low), max(last, high)
                batch["time_ns"] = batch["time_ns"] + np.float64(shift)
            if "module" in batch:
                self._modules.update(np.unique(batch["module"]).tolist())
            yield batch
        part = stream.acquisition.timed(first, last) if first <= last else stream.acquisition
        if head or part.seconds:
            self._parts.append(part)
            self._spans += [(start + shift, stop + shift) for start, stop in part.spans_ns]

    def _shift_ns(self, acquisition: Acquisition, head: Batch, first: float, last: float) -> float:
        start = acquisition.timed(first, last).start_ns
        start = first if start is None else start
        if not any(start < stop and last > begin for begin, stop in self._spans):
            return 0
        if "module" in head and self._modules.isdisjoint(np.unique(head["module"]).tolist()):
            self._side_by_side = True
            return 0
        end = max(stop for _, stop in self._spans)
        return end - start + (_GAP_NS if start == first else 0)

    def whole(self, origin: str) -> Acquisition:
        """What the parts disagree on is not known of the whole."""
        names = [field.name for field in fields(Acquisition) if field.name not in (*_OF_TIME, "from_hits")]
        agreed = {name: self._agreed(name, origin) for name in names}
        whole = Acquisition(**agreed, from_hits=any(part.from_hits for part in self._parts))
        whole = replace(
            whole, seconds=self._total("seconds"), decays=self._total("decays"), kept_share=self._kept_share()
        )
        if not (whole.seconds and self._spans):
            return whole
        spans = merged_spans(self._spans)
        if self._side_by_side:
            whole = replace(whole, seconds=sum(stop - start for start, stop in spans) / 1e9, decays=None)
        pauses = tuple((before[1], after[0]) for before, after in itertools.pairwise(spans))
        return replace(whole, start_ns=spans[0][0], pauses_ns=pauses)

    def _agreed(self, name: str, origin: str) -> Any:
        known = [value for part in self._parts if (value := getattr(part, name)) is not None]
        if any(value != known[0] for value in known):
            warn(f"{origin}: the files differ in {name}, so the joined one does not record it.")
            return None
        return known[0] if known else None

    def _total(self, name: str) -> float | None:
        values = [getattr(part, name) for part in self._parts]
        return sum(values) if values and None not in values else None

    def _kept_share(self) -> float | None:
        shares = [part.kept_share for part in self._parts]
        if len(set(shares)) <= 1:
            return shares[0] if shares else 1.0
        if None in shares or not self._total("seconds"):
            return None
        return float(np.average(np.array(shares), weights=np.array([part.seconds for part in self._parts])))
