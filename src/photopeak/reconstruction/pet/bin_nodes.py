"""A few of a sinogram's lines as nodes, between which what changes slowly is interpolated."""

from functools import cache

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.reconstruction.pet.field import interpolation


class Nodes:
    """A table on them is [height, angle, offset]. `at_planes` and then `at_bins` interpolate it onto a segment."""

    def __init__(self, sinogram: Sinogram, heights: Array, angles: Array, offsets: Array) -> None:
        self.heights, self.angles, self.offsets, self._sinogram = heights, angles, offsets, sinogram
        self._to_planes = cache(lambda places: interpolation(heights, np.array(places)))  # most segments share theirs
        self._to_views = interpolation(angles, sinogram.angles_rad)
        self._to_bins = interpolation(offsets, sinogram.offsets_mm).T

    def at_planes(self, table: Array, segment: Segment) -> Array:
        """[plane, angle, offset]"""
        return np.tensordot(self._to_planes(tuple(self._sinogram.heights_mm(segment))), table.astype(np.float32), 1)

    def at_bins(self, table: Array) -> Array:
        """From [..., angle, offset] to [..., view, bin]."""
        return self._to_views @ table.astype(np.float32, copy=False) @ self._to_bins


def spaced(places: Array, step: float, most: int) -> Array:
    """Evenly from the first place to the last: about a `step` apart, but no closer than those, and at most so many."""
    return np.linspace(places[0], places[-1], min(int(np.ceil(np.ptp(places) / step)) + 2, len(places), most))
