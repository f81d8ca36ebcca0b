"""What the methods that look patterns up share: a library of labelled windows, filed by the kind of their anchor."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak.data.table import MOST_BYTES_IN_MEMORY, Batch, concatenate, rows_in, take
from photopeak.positioning.estimator import Estimator, constant_uncertainty, kev_per_count
from photopeak.positioning.examples import label_anchors, require_examples, root_shares
from photopeak.positioning.run import Run
from photopeak.positioning.windows import Windows

_MOST_HELD = 5000
_READING_SHARE = 0.5  # of the time


class LibraryMethod(Estimator):
    """Its parameters are rows in the order of `kind`. An anchor whose kind has none takes the nearest that has."""

    @staticmethod
    @abstractmethod
    def build(examples: Batch, rng: np.random.Generator) -> dict[str, Array]:
        """The parameters, from examples with `shares`, `offset`, `kind` and `compton`, in the order of `kind`."""

    @abstractmethod
    def look_up(self, shares: Array, rows: slice) -> Array:
        """Offsets, from those rows of the parameters."""

    @classmethod
    def fit(cls, method: str, windows: Windows, batches: Iterable[Batch], info: dict[str, Any], run: Run) -> Self:
        rng, found = np.random.default_rng(run.seed), _collect(windows, batches, run)
        order = rng.permutation(rows_in(found))
        held, kept = np.split(order, [min(len(order) // 10, _MOST_HELD)])
        # Each example goes to one of its mirror images, so that a source that lit one side serves all.
        slots, anchors, signs = windows.mirrors()
        for k, rows in enumerate(np.array_split(kept, len(slots) if run.mirrored == 1 else 1)):
            found["shares"][rows] = found["shares"][rows][:, slots[k]]
            found["anchor"][rows], found["offset"][rows] = (
                anchors[k][found["anchor"][rows]],
                found["offset"][rows] * signs[k],
            )
        found["kind"] = windows.kinds[found["anchor"]]
        tried, found = take(found, held), take(found, kept[np.argsort(found["kind"][kept], stable=True)])
        model = cls(method, windows, cls.build(found, rng), info | {"examples": len(kept)})
        errors = model._offsets(tried["shares"].astype(np.float32), tried["kind"]) - tried["offset"]
        model.parameters |= constant_uncertainty(errors) | {
            "kev_per_count": np.array([kev_per_count(found["signal"], found["energy"])])
        }
        model.info["validation_mae_mm"] = float(np.abs(errors).mean())
        return model

    def local(self, light: Array, anchors: Array) -> Batch:
        shares, total = root_shares(self.windows.cut(light, anchors))
        return self._with_constants(
            self._offsets(shares, self.windows.kinds[anchors]), self.windows.above_pedestal(total, anchors)
        )

    def _offsets(self, shares: Array, kinds: Array) -> Array:
        filed, places = self.parameters["kind"], self.windows.places
        present, starts = np.unique(filed, return_index=True)
        nearest, ends = KDTree(places[present]).query(places)[1], [*starts[1:], len(filed)]
        offsets = np.empty((len(shares), 3), np.float32)
        for kind, rows in by_kind(kinds):
            offsets[rows] = self.look_up(shares[rows], slice(starts[nearest[kind]], ends[nearest[kind]]))
        return offsets


def by_kind(kinds: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(kinds, stable=True)
    present, starts = np.unique(kinds[order], return_index=True)
    return zip(present.tolist(), np.split(order, starts[1:]), strict=False)


def _collect(windows: Windows, batches: Iterable[Batch], run: Run) -> Batch:
    parts, size, until = [], 0, time.monotonic() + _READING_SHARE * (run.deadline - time.monotonic())
    for batch in batches:
        labels = label_anchors(windows, batch)
        labels = take(labels, np.isfinite(labels["offset"].sum(axis=1)))
        shares, total = root_shares(windows.cut(batch["light"][labels["row"]], labels["anchor"]))
        parts.append(
            labels | {"shares": shares.astype(np.float16), "signal": windows.above_pedestal(total, labels["anchor"])}
        )
        size += shares.nbytes // 2
        if size > MOST_BYTES_IN_MEMORY / 4 or (run.streaming and time.monotonic() > until and len(parts) > 3):
            break
    require_examples(sum(map(rows_in, parts)))
    return concatenate(parts)
