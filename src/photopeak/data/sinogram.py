"""Sinograms, in the geometry of STIR's arc-corrected cylindrical projection data."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.acquisition import FROM_INFO, Acquisition, described


class Segment(NamedTuple):
    """The lines whose second end lies from `lowest` to `highest` rings above their first."""

    lowest: int
    highest: int
    values: Array  # [plane, view, bin], float32


@dataclass(frozen=True, eq=False, repr=False)
class Sinogram:
    """Line integrals: the image's units times mm. NaN marks a bin that was not measured.

    Measured from `centre_mm`, a bin's line is x cos(phi) + y sin(phi) = s. It runs from its first end to its second
    along (-sin(phi), cos(phi)), and both ends lie on the cylinder of `radius_mm`. Its plane gives the z of its
    middle, and each segment's planes are centred on `centre_mm`.
    """

    segments: list[Segment]  # by rising ring difference
    bin_mm: float
    radius_mm: float  # STIR's inner radius plus its average depth of interaction
    ring_pitch_mm: float
    rings: int
    view_offset_deg: float = 0.0
    centre_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)
    info: dict[str, Any] = field(default_factory=dict)
    acquisition: Acquisition = FROM_INFO

    def __post_init__(self) -> None:
        info, acquisition = described(self.info, self.acquisition, "the sinogram")
        vars(self).update(info=info, acquisition=acquisition)  # past the freezing

    @property
    def angles_rad(self) -> Array:
        """phi of each view."""
        views = self.segments[0].values.shape[1]
        return np.radians(self.view_offset_deg) + np.pi * np.arange(views) / views

    @property
    def offsets_mm(self) -> Array:
        """s of each bin."""
        bins = self.segments[0].values.shape[2]
        return (np.arange(bins) - bins // 2) * self.bin_mm

    @property
    def shifts_mm(self) -> Array:
        """Added to s in each view, so that bins round any centre lie where those round the z axis would."""
        across = self.centre_mm[0] * np.cos(self.angles_rad) + self.centre_mm[1] * np.sin(self.angles_rad)
        return np.rint(across / self.bin_mm) * self.bin_mm - across

    def plane_mm(self, segment: Segment) -> float:
        """A segment of several ring differences also has planes between the rings."""
        return self.ring_pitch_mm / (1 if segment.lowest == segment.highest else 2)

    def heights_mm(self, segment: Segment) -> Array:
        """z of each plane."""
        planes = len(segment.values)
        return (np.arange(planes) - (planes - 1) / 2) * self.plane_mm(segment)

    def slopes(self, ring_difference: Any, offset_mm: Any = 0.0) -> Array:
        """A line's rise in z for each mm that it runs across."""
        return ring_difference * self.ring_pitch_mm / (2 * np.sqrt(self.radius_mm**2 - np.square(offset_mm)))

    def __repr__(self) -> str:
        planes = sum(len(segment.values) for segment in self.segments)
        return (
            f"Sinogram({len(self.segments)} segments, {planes} planes of {len(self.angles_rad)} views x "
            f"{len(self.offsets_mm)} bins of {self.bin_mm:g} mm)"
        )
