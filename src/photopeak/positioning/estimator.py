"""What every positioning method shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from photopeak.arrays import Array
from photopeak.data.table import Batch
from photopeak.detector.model import Detector
from photopeak.parallel import thread_count
from photopeak.positioning.windows import Windows

COVERAGE = 0.6827  # the share of errors that lie within one sigma
MIRRORED_SHARE = 0.5  # of the training, for a detector whose faults break its symmetry


class Estimator(ABC):
    """A trained positioning model. `info` says how it was made."""

    METHOD: str

    def __init__(self, windows: Windows, parameters: dict[str, Array], info: dict[str, Any]) -> None:
        self.windows, self.parameters, self.info = windows, parameters, info

    @property
    def detector(self) -> Detector:
        return self.windows.detector

    @contextmanager
    def running(self, device: str, threads: int | None) -> Iterator[None]:
        """Estimate on this device and this many threads."""
        with threadpool_limits(thread_count(threads)):
            yield

    def by_module(self, batch: Batch, origin: str) -> Iterator[tuple["Estimator", Array | slice, Array]]:
        """The estimators that a batch needs, each with its rows and their light as it wants them."""
        yield self, slice(None), batch["light"]

    def anchors(self, light: Array) -> Array:
        return self.windows.brightest(light)

    @abstractmethod
    def local(self, light: Array, anchors: Array) -> tuple[Array, Array, Array]:
        """Offsets from the anchors, their sigmas, and energies."""

    def estimate(self, light: Array, anchors: Array) -> Batch:
        """The event at each anchor, in the module's frame. A dark pattern gives NaN and no energy."""
        offsets, sigmas, energy = self.local(light, anchors)
        position, sigma = self.windows.to_module(offsets, sigmas, anchors)
        dark = light[np.arange(len(light)), anchors] <= 0
        position[dark], sigma[dark], energy[dark] = np.nan, np.nan, 0
        return {
            "position": position,
            "energy_kev": energy.astype(np.float32),
            "sigma": sigma.astype(np.float32),
        }

    def __repr__(self) -> str:
        return f"Model({self.METHOD!r} for {self.detector.name!r})"


def kev_per_count(counts: Array, energies: Array) -> float:
    """From the labels' energies. Without any, the fullest patterns are taken for 511 keV."""
    known = np.isfinite(energies) & (counts > 0)
    if known.any():
        return float(np.median(energies[known] / counts[known]))
    return float(511 / np.median(counts[counts > 0.6 * np.quantile(counts, 0.99)]))
