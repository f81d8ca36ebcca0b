"""The efficiency of each bin of a sinogram, gaps between modules and between rows included.

There are too many bins to follow lines for each, so it is a product of two components. One is the efficiency of level
lines, for every view and offset. The other, for every plane and segment, changes slowly with view and offset.
"""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.reconstruction.pet.bin_nodes import Nodes, spaced
from photopeak.reconstruction.pet.binning import bin_lines
from photopeak.reconstruction.pet.field import interpolate
from photopeak.reconstruction.pet.sensitivity import LineFunction

_MOST_VIEWS, _MOST_OFFSETS, _MOST_PLANES = 241, 161, 101
_WITHIN_BIN = (np.outer(np.arange(13), [1, 8]) % 13 + 0.5) / 13 - 0.5  # in angle and offset: a Fibonacci lattice
# The slow part follows the scanner's shape, so finer bins round a small subject need no closer nodes.
_HEIGHTS_PER_RADIUS, _OFFSETS_PER_RADIUS = 100, 12
_SLOW_OFFSETS, _SLOW_VIEWS = 17, (13, 61)
_SLOW_LINES, _SLOW_LINES_PER_COUNT = 3_000_000, 10  # beyond that, the counts' own noise hides any gain
_SLOPES = 2, 32  # the fewest and the most in a segment
_LEVEL_SLOPES = 18  # level lines slip through a gap between rows, which steeper ones see blurred by the depth
_LIFT = 0.1
_GOLDEN = (math.sqrt(5) - 1) / 2


class BinEfficiency:
    """`radius_mm` is that at which the scanner's lines end, and `counts` is how many the sinogram holds."""

    def __init__(self, sinogram: Sinogram, efficiency: LineFunction, radius_mm: float, counts: int) -> None:
        self._sinogram, self._efficiency = sinogram, efficiency
        segment = max(sinogram.segments, key=lambda segment: len(segment.values))
        planes, bins = sinogram.heights_mm(segment), sinogram.offsets_mm
        heights = spaced(planes, radius_mm / _HEIGHTS_PER_RADIUS, _MOST_PLANES)
        offsets = spaced(bins, radius_mm / _OFFSETS_PER_RADIUS, _SLOW_OFFSETS)
        self._step_mm = np.ptp(planes) / max(len(heights) - 1, 1) or sinogram.bin_mm
        rise = radius_mm * float(sinogram.slopes(segment.highest - segment.lowest + 1))
        self._slopes = int(np.clip(math.ceil(rise / self._step_mm), *_SLOPES))
        lines = min(_SLOW_LINES, _SLOW_LINES_PER_COUNT * counts)
        views = lines // (len(sinogram.segments) * self._slopes * len(heights) * len(offsets))
        # Uneven steps, so that the nodes do not keep in step with the modules.
        turns = np.arange(count := int(np.clip(views, *_SLOW_VIEWS)))
        angles = np.pi * np.clip(turns + (turns * _GOLDEN % 1 - 0.5) * 0.6, 0, count - 1) / (count - 1)
        self._slow = Nodes(sinogram, heights, angles, offsets)

        direct = self._table(0, heights, angles, offsets)
        self.usual = float(np.sum(direct**2) / max(direct.sum(), 1e-30))  # of a level line that is detected
        levels = planes[0] + np.ptp(planes) * (np.arange(len(_WITHIN_BIN)) + _GOLDEN) / len(_WITHIN_BIN)
        level = self._level_lines(levels)
        slow_level = self.usual * self._slow.at_bins(_lifted(self._table(0, levels, angles, offsets).mean(axis=0)))
        self._gaps = np.divide(level, slow_level, out=np.zeros_like(level), where=slow_level > 0)

    def slow_part(self, segment: Segment) -> Array:
        """Of each plane, for `of_bins`."""
        span = segment.highest - segment.lowest + 1
        from_level = abs(segment.lowest + segment.highest) / 2 / span  # in segments
        count = max(self._slopes, round(_LEVEL_SLOPES / (1 + from_level / 2)))
        nodes, turns = self._slow, np.arange(count)
        differences = segment.lowest - 0.5 + span * (turns + 0.5) / count
        shifts = turns * _GOLDEN % 1
        heights = nodes.heights + self._step_mm * (shifts - shifts.mean())[:, None]
        lines = zip(differences, heights, strict=True)
        slow = np.mean([self._table(*line, nodes.angles, nodes.offsets) for line in lines], axis=0)
        return nodes.at_planes(_lifted(slow), segment)

    def of_bins(self, slow_part: Array) -> Array:
        """[plane, view, bin] for those planes, over the `usual` efficiency."""
        return self._slow.at_bins(slow_part) * self._gaps

    def _level_lines(self, levels: Array) -> Array:
        """[view, bin]: the mean over each bin and over these heights."""
        sinogram, bins = self._sinogram, self._sinogram.offsets_mm
        angles = np.linspace(0, np.pi, min(len(sinogram.angles_rad) + 1, _MOST_VIEWS))
        offsets = spaced(bins, sinogram.bin_mm, _MOST_OFFSETS)
        shifts_mm = np.interp(angles, sinogram.angles_rad, sinogram.shifts_mm)  # they matter at a gap's sharp edge
        parts = []
        for k, (turn, aside) in enumerate(_WITHIN_BIN * [angles[1] - angles[0], offsets[1] - offsets[0]]):
            parts.append(self._table(0, levels[[k]], angles + turn, offsets + aside + shifts_mm[:, None]))
        return interpolate(np.mean(parts, axis=(0, 1)), (angles, offsets), (sinogram.angles_rad, bins))

    def _table(self, ring_difference: float, heights: Array, angles: Array, offsets: Array) -> Array:
        """[height, angle, offset]"""
        endpoints = np.moveaxis(bin_lines(self._sinogram, ring_difference, heights, angles, offsets), 0, 2)
        return np.moveaxis(self._efficiency(endpoints.reshape(-1, 6)).reshape(endpoints.shape[:3]), 2, 0)


def _lifted(table: Array) -> Array:
    """[..., angle, offset] with some of its mean over the angles, so that nodes in a gap still have a ratio."""
    return table + _LIFT * table.mean(axis=-2, keepdims=True)
