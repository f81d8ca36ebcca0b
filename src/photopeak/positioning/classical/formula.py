"""Methods that are a fixed formula. Training only finds their energy scale, and one sigma for each axis."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.table import Batch, concatenate
from photopeak.positioning.estimator import Estimator, constant_uncertainty, kev_per_count
from photopeak.positioning.examples import label_anchors, require_examples
from photopeak.positioning.run import Run
from photopeak.positioning.windows import Windows


class Formula(Estimator):
    @staticmethod
    @abstractmethod
    def locate(windows: Windows, light: Array, anchors: Array) -> tuple[Array, Array]:
        """Offsets from the anchors, and the light that they are based on."""

    @classmethod
    def fit(cls, method: str, windows: Windows, batches: Iterable[Batch], info: dict[str, Any], run: Run) -> Self:
        parts = []
        for batch in batches:
            labels = label_anchors(windows, batch)
            offsets, counts = cls.locate(windows, batch["light"][labels["row"]], labels["anchor"])
            parts.append({"error": offsets - labels["offset"], "counts": counts, "energy": labels["energy"]})
        require_examples(sum(len(part["counts"]) for part in parts))
        found = concatenate(parts)
        parameters = constant_uncertainty(found["error"]) | {
            "kev_per_count": np.array([kev_per_count(found["counts"], found["energy"])])
        }
        return cls(method, windows, parameters, info | {"examples": len(found["counts"])})

    def local(self, light: Array, anchors: Array) -> Batch:
        return self._with_constants(*self.locate(self.windows, light, anchors))
