"""What every positioning method shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from photopeak._core.any_array import as_type, from_each_row, library_of
from photopeak._core.arrays import Array
from photopeak.data.table import Batch
from photopeak.detector.model import Detector
from photopeak.positioning.run import Run
from photopeak.positioning.windows import Windows

COVERAGE = 0.6827  # the share of errors that lie within one sigma
INTERVALS = {"sigma": COVERAGE, "sigma_95": 0.95}
MIRRORED_SHARE = 0.5  # of the training, for a detector whose faults break its symmetry
TIMING = "timing."  # in the names of a model's arrays that belong to its `Timer`


class Estimator(ABC):
    """A trained positioning model. `info` says how it was made."""

    channel_map: str | None = None  # the name of the map that its training events went through
    rows_at_once: int | None = None  # how many events it is quickest with

    def __init__(self, method: str, windows: Windows, parameters: dict[str, Array], info: dict[str, Any]) -> None:
        self.METHOD, self.windows, self.parameters, self.info = method, windows, parameters, info

    @classmethod
    def fit(cls, method: str, windows: Windows, batches: Iterable[Batch], info: dict[str, Any], run: Run) -> Self:
        """From labelled events. A label's unknown coordinates are NaN."""
        raise NotImplementedError

    @property
    def detector(self) -> Detector:
        return self.windows.detector

    @contextmanager
    def running(self, device: str) -> Iterator[None]:
        """Estimate on this device. Each call takes one core, so that threads can share the batches."""
        with threadpool_limits(1):
            yield

    def by_module(self, batch: Batch, origin: str) -> Iterator[tuple["Estimator", Array | slice, Array]]:
        """The estimators that a batch needs, each with its rows and their light as it wants them."""
        yield self, slice(None), batch["light"]

    def anchors(self, light: Array) -> Array:
        return self.windows.brightest(light)

    @abstractmethod
    def local(self, light: Array, anchors: Array) -> Batch:
        """`offset` from the anchors, its `sigma` and any `sigma_95`; `energy_kev`; and any `compton`."""

    def _with_constants(self, offsets: Array, signal: Array) -> Batch:
        """For a method that predicts neither its error nor the light's collection."""
        widths = {
            name: np.broadcast_to(self.parameters[name], offsets.shape) for name in INTERVALS if name in self.parameters
        }
        return {"offset": offsets, "energy_kev": signal * self.parameters["kev_per_count"]} | widths

    def estimate(self, light: Array, anchors: Array) -> Batch:
        """The event at each anchor, in the module's frame. A dark pattern gives NaN and no energy."""
        local, dark = self.local(light, anchors), from_each_row(light, anchors[:, None]) <= 0
        found = {"position": self.windows.to_module(local.pop("offset"), anchors)}
        for name, values in local.items():
            found[name] = (
                self.windows.widths_in_module(values, anchors) if name in INTERVALS else as_type(values, "float32")
            )
        for name, values in found.items():
            if_dark = 0.0 if name == "energy_kev" else np.nan
            found[name] = library_of(light).where(dark if values.ndim == 2 else dark[:, 0], if_dark, values)
        return found

    def __repr__(self) -> str:
        return f"Model({self.METHOD!r} for {self.detector.name!r})"


def constant_uncertainty(errors: Array) -> dict[str, Array]:
    """Each interval's half-width on each axis, from errors that are NaN where a coordinate is not known."""
    sizes = [size[size >= 0] if np.any(size >= 0) else np.zeros(1) for size in np.abs(errors).T]
    return {name: np.array([np.quantile(size, share) for size in sizes]) for name, share in INTERVALS.items()}


def kev_per_count(counts: Array, energies: Array) -> float:
    """From the labels' energies. Without any, the fullest patterns are taken for 511 keV."""
    known = np.isfinite(energies) & (counts > 0)
    if known.any():
        return float(np.median(energies[known] / counts[known]))
    return float(511 / np.median(counts[counts > 0.6 * np.quantile(counts, 0.99)]))
