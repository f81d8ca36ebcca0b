"""The efficiency of each bin of a sinogram, gaps between modules and between rows included.

There are too many bins to follow lines for each, so it is a product of two components. One is the efficiency of level
lines, for every view and offset. The other, for every plane and segment, changes slowly with view and offset.
"""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.reconstruction.pet.binning import bin_lines
from photopeak.reconstruction.pet.field import interpolate
from photopeak.reconstruction.pet.sensitivity import LineFunction

_MOST_VIEWS, _MOST_OFFSETS, _MOST_PLANES = 241, 161, 101
_WITHIN_BIN = (np.outer(np.arange(13), [1, 8]) % 13 + 0.5) / 13 - 0.5  # in angle and offset: a Fibonacci lattice
_SLOW_OFFSETS, _SLOW_VIEWS, _SLOW_LINES = 17, (13, 61), 3_000_000
_SLOPES = 2, 32  # the fewest and the most in a segment
_LIFT = 0.1
_GOLDEN = (math.sqrt(5) - 1) / 2


class BinEfficiency:
    """`radius_mm` is that at which the scanner's lines end."""

    def __init__(self, sinogram: Sinogram, efficiency: LineFunction, radius_mm: float) -> None:
        self._sinogram, self._efficiency = sinogram, efficiency
        segment = max(sinogram.segments, key=lambda segment: len(segment.values))
        heights, offsets = sinogram.heights_mm(segment), sinogram.offsets_mm
        self._heights = _nodes(heights, _MOST_PLANES)
        self._step_mm = np.ptp(heights) / max(len(self._heights) - 1, 1) or sinogram.bin_mm
        rise = radius_mm * float(sinogram.slopes(segment.highest - segment.lowest + 1))
        self._slopes = int(np.clip(math.ceil(rise / self._step_mm), *_SLOPES))
        views = _SLOW_LINES // (len(sinogram.segments) * self._slopes * len(self._heights) * _SLOW_OFFSETS)
        # Uneven steps, so that the nodes do not keep in step with the modules.
        turns = np.arange(count := int(np.clip(views, *_SLOW_VIEWS)))
        angles = np.pi * np.clip(turns + (turns * _GOLDEN % 1 - 0.5) * 0.6, 0, count - 1) / (count - 1)
        self._slow = angles, _nodes(offsets, _SLOW_OFFSETS)

        fast = np.linspace(0, np.pi, min(len(sinogram.angles_rad) + 1, _MOST_VIEWS)), _nodes(offsets, _MOST_OFFSETS)
        shifts_mm = np.interp(fast[0], sinogram.angles_rad, sinogram.shifts_mm)  # they matter at a gap's sharp edge
        levels = heights[0] + np.ptp(heights) * (np.arange(len(_WITHIN_BIN)) + _GOLDEN) / len(_WITHIN_BIN)
        parts = []
        for k, (turn, aside) in enumerate(_WITHIN_BIN * [nodes[1] - nodes[0] for nodes in fast]):
            parts.append(self._table(0, levels[[k]], fast[0] + turn, fast[1] + aside + shifts_mm[:, None]))
        places = sinogram.angles_rad, offsets
        level = interpolate(np.mean(parts, axis=(0, 1)), fast, places)
        slow_level = interpolate(_lifted(self._table(0, levels, *self._slow).mean(axis=0)), self._slow, places)
        self._gaps = np.divide(level, slow_level, out=np.zeros_like(level), where=slow_level > 0)
        direct = self._table(0, self._heights, *self._slow)
        self.usual = float(np.sum(direct**2) / max(direct.sum(), 1e-30))  # of a level line that is detected

    def of(self, segment: Segment) -> Array:
        """[plane, view, bin]"""
        sinogram, turns = self._sinogram, np.arange(self._slopes)
        differences = segment.lowest - 0.5 + (segment.highest - segment.lowest + 1) * (turns + 0.5) / self._slopes
        shifts = turns * _GOLDEN % 1
        heights = self._heights + self._step_mm * (shifts - shifts.mean())[:, None]
        slow = np.mean([self._table(*line, *self._slow) for line in zip(differences, heights, strict=True)], axis=0)
        places = sinogram.heights_mm(segment), sinogram.angles_rad, sinogram.offsets_mm
        return interpolate(_lifted(slow), (self._heights, *self._slow), places) * self._gaps

    def _table(self, ring_difference: float, heights: Array, angles: Array, offsets: Array) -> Array:
        """[height, angle, offset]"""
        endpoints = np.moveaxis(bin_lines(self._sinogram, ring_difference, heights, angles, offsets), 0, 2)
        return np.moveaxis(self._efficiency(endpoints.reshape(-1, 6)).reshape(endpoints.shape[:3]), 2, 0)


def _lifted(table: Array) -> Array:
    """[..., angle, offset] with some of its mean over the angles, so that nodes in a gap still have a ratio."""
    return table + _LIFT * table.mean(axis=-2, keepdims=True)


def _nodes(places: Array, most: int) -> Array:
    return np.linspace(places[0], places[-1], min(len(places), most))
