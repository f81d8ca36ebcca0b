"""k nearest neighbours: the median position of the labelled patterns that are most like an event's."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.table import Batch
from photopeak.positioning.classical.library import LibraryMethod

_COMPONENTS = 40  # principal ones. The others are mostly noise.
_MOST_NEIGHBOURS = 15
_PAIRS_AT_ONCE = 1 << 22


class NearestNeighbours(LibraryMethod):
    @staticmethod
    def build(examples: Batch, rng: np.random.Generator) -> dict[str, Array]:
        sample = examples["shares"][:: len(examples["kind"]) // 20_000 + 1].astype(np.float32)
        axes = np.linalg.eigh(np.cov(sample.T).reshape(sample.shape[1], -1))[1][:, -_COMPONENTS:].astype(np.float32)
        parts = np.array_split(examples["shares"], len(examples["kind"]) // 20_000 + 1)
        patterns = np.concatenate([(part.astype(np.float32) @ axes).astype(np.float16) for part in parts])
        return {
            "axes": axes,
            "patterns": patterns,
            "offset": examples["offset"],
            "kind": examples["kind"].astype(np.int16),
        }

    def look_up(self, shares: Array, rows: slice) -> Array:
        patterns, offsets = self.parameters["patterns"][rows].astype(np.float32), self.parameters["offset"][rows]
        count = int(np.clip(len(patterns) ** 0.3, 1, _MOST_NEIGHBOURS))  # a sparse library has few near ones
        sizes, found = np.sum(patterns**2, axis=1) / 2, []
        for part in np.array_split(shares @ self.parameters["axes"], len(shares) * len(patterns) // _PAIRS_AT_ONCE + 1):
            nearest = np.argpartition(sizes - part @ patterns.T, count - 1, axis=1)[:, :count]
            found.append(np.median(offsets[nearest], axis=1))
        return np.concatenate(found)
