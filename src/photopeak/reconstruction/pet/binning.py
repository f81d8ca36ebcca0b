"""Sinograms for lines with continuous endpoints: their layout, the lines' bins, and rebinning."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.jit import kernel
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.detector.placement import FieldOfView
from photopeak.reconstruction.operators.projector import Block

MOST_BINS = 300_000_000
_SLOPE_STEP_BINS = 1.5  # how far apart two segments' lines run at the rim
_FAR_RADIUS_MM = 1e5  # on so wide a cylinder a segment has one slope


def local_sinogram(
    centre: Array, radius: float, length: float, bin_mm: float, slope: float, rebinned: bool
) -> Sinogram:
    """An empty sinogram for a cylinder anywhere in the field, which needs fewer bins than one round the axis.

    It reaches up to `slope`, or as far as its size allows. If `rebinned`, one segment takes all those lines.
    """
    bins, views = _bins_and_views(radius, bin_mm)
    step = 2 * slope if rebinned else _SLOPE_STEP_BINS * bin_mm / radius

    def planes(each_side: int) -> int:
        return math.ceil((length + 2 * radius * each_side * step) / bin_mm) | 1

    each_side = max(math.floor(slope / step - 0.5), 0)
    while each_side and (2 * each_side + 1) * planes(each_side) * views * bins > MOST_BINS:
        each_side -= 1
    half_span = max(round(min(step, 2 * slope) * _FAR_RADIUS_MM / bin_mm / 2), 1)
    segments = _segments(each_side, half_span, lambda _: (planes(each_side), views, bins), bin_mm)
    return Sinogram(segments, bin_mm, _FAR_RADIUS_MM, 2 * bin_mm, planes(each_side) // 2 + 1, 0.0, tuple(centre))


def scanner_sinogram(view: FieldOfView, radius_mm: float, bin_mm: float, slope: float) -> Sinogram:
    """An empty sinogram as STIR lays it out, for a scanner whose lines end at `radius_mm`."""
    bins, views = _bins_and_views(min(view.radius_mm, 0.95 * radius_mm) - bin_mm, bin_mm)
    rings = max(math.floor((view.z_high_mm - view.z_low_mm) / (2 * bin_mm)), 2)
    most, half_span = min(slope * radius_mm / bin_mm, rings - 1), 1
    while half_span < most and (2 * most / (2 * half_span + 1) + 1) * 2 * rings * views * bins > MOST_BINS / 3:
        half_span += 1
    each_side = max(math.floor((most - half_span) / (2 * half_span + 1)), 0)
    segments = _segments(each_side, half_span, lambda least: (2 * (rings - least) - 1, views, bins), bin_mm)
    centre = 0.0, 0.0, (view.z_low_mm + view.z_high_mm) / 2
    return Sinogram(segments, bin_mm, radius_mm, 2 * bin_mm, rings, 0.0, centre)


def _bins_and_views(radius: float, bin_mm: float) -> tuple[int, int]:
    return 2 * math.ceil(radius / bin_mm) + 1, 4 * math.ceil(math.pi * radius / bin_mm / 4)


def _segments(each_side: int, half: int, shape: Callable[[int], tuple[int, ...]], bin_mm: float) -> list[Segment]:
    if math.prod(shape(0)) > MOST_BINS:
        raise InputError(f"bin_mm = {bin_mm:g} gives a sinogram of over {MOST_BINS:,} bins. Choose wider bins.")
    middles = (2 * half + 1) * np.arange(-each_side, each_side + 1)
    return [Segment(m - half, m + half, np.zeros(shape(max(abs(m) - half, 0)), np.float32)) for m in middles.tolist()]


def count_lines(sinogram: Sinogram, blocks: Sequence[Block]) -> int:
    """Add each line to its bin of an empty sinogram from above. Returns how many found one."""
    segments, found = sinogram.segments, 0
    span, shape = segments[0].highest - segments[0].lowest + 1, segments[0].values.shape
    geometry = sinogram.bin_mm, sinogram.radius_mm, span * sinogram.ring_pitch_mm, shape[1], shape[2]
    planes = np.array([len(segment.values) for segment in segments])
    for block in blocks:
        which, place = np.empty(len(block.endpoints), np.int16), np.empty(len(block.endpoints), np.int64)
        _find_bins(
            block.endpoints, np.array(sinogram.centre_mm, float), *geometry, sinogram.shifts_mm, planes, which, place
        )
        order = np.argsort(which, stable=True)
        outside, *parts = np.split(place[order], np.searchsorted(which[order], np.arange(len(segments))))
        for segment, part in zip(segments, parts, strict=True):
            np.add.at(segment.values.reshape(-1), part, np.float32(1))
        found += len(place) - len(outside)
    return found


def bin_lines(sinogram: Sinogram, ring_difference: float, heights: Array, angles: Array, offsets: Array) -> Array:
    """[height, angle, offset, 6]: the ends of those lines. Each angle may have its own row of offsets."""
    z, cosine, sine = heights[:, None, None], np.cos(angles)[:, None], np.sin(angles)[:, None]
    run = np.minimum(np.sqrt(sinogram.radius_mm**2 - offsets**2), 1000.0)
    rise = run * sinogram.slopes(ring_difference, offsets)
    endpoints = np.empty((len(heights), len(angles), offsets.shape[-1], 2, 3), np.float32)
    for end, sign in enumerate((-1, 1)):
        point = offsets * cosine - sign * run * sine, offsets * sine + sign * run * cosine, z + sign * rise
        for axis in range(3):
            endpoints[..., end, axis] = point[axis] + sinogram.centre_mm[axis]
    return endpoints.reshape(*endpoints.shape[:3], 6)


def up_to(sinogram: Sinogram, most_slope: float) -> Sinogram:
    """The segments up to a slope, and at least the most direct one."""
    slopes = [abs(_slope(sinogram, segment)) for segment in sinogram.segments]
    most_slope = max(most_slope, min(slopes))
    return replace(
        sinogram, segments=[s for s, slope in zip(sinogram.segments, slopes, strict=True) if slope <= most_slope]
    )


def _slope(sinogram: Sinogram, segment: Segment) -> float:
    return float(sinogram.slopes(segment.lowest + segment.highest) / 2)


def rebin(sinogram: Sinogram, most_slope: float) -> Sinogram:
    """Single-slice rebinning of the segments `up_to` a slope. No NaN remains."""
    segments = up_to(sinogram, most_slope).segments
    used = [(segment, _slope(sinogram, segment)) for segment in segments]
    lowest, highest = min(segment.lowest for segment, _ in used), max(segment.highest for segment, _ in used)
    spacing = sinogram.plane_mm(Segment(lowest, highest, np.empty(0)))
    top = max(sinogram.heights_mm(segment)[-1] for segment, _ in used)
    total, weight = np.zeros((2, round(2 * top / spacing) + 1, *segments[0].values.shape[1:]), np.float32)
    for segment, slope in used:
        planes, known = np.rint((sinogram.heights_mm(segment) + top) / spacing).astype(int), ~np.isnan(segment.values)
        total[planes] += np.where(known, segment.values, 0) / np.float32(math.hypot(1, slope))
        weight[planes] += known
    total /= np.maximum(weight, 1)
    return replace(sinogram, segments=[Segment(lowest, highest, bridge_gaps(total, weight > 0))])


def bridge_gaps(values: Array, known: Array) -> Array:
    """Bins [plane, view, bin] that were not measured take the value of the nearest view that was, or else 0."""
    if known.all():
        return values
    views = np.arange(values.shape[1], dtype=np.int16)[:, None]
    before = np.maximum.accumulate(np.where(known, views, np.int16(-len(views))), axis=1)
    after = np.minimum.accumulate(np.where(known, views, np.int16(2 * len(views)))[:, ::-1], axis=1)[:, ::-1]
    nearest = np.clip(np.where(views - before <= after - views, before, after), 0, len(views) - 1)
    return np.take_along_axis(np.where(known, values, np.float32(0)), nearest, axis=1)


@kernel
def _find_bins(
    endpoints: Array,
    centre: Array,
    bin_mm: float,
    radius: float,
    segment_mm: float,
    views: int,
    bins: int,
    shifts: Array,
    planes: Array,
    which: Array,
    place: Array,
) -> None:
    """Each line's segment, or -1, and its place in that one's values. Planes are as far apart as bins."""
    for k in range(len(endpoints)):
        x, y, z = endpoints[k, 0] - centre[0], endpoints[k, 1] - centre[1], endpoints[k, 2] - centre[2]
        dx, dy, dz = (
            endpoints[k, 3] - endpoints[k, 0],
            endpoints[k, 4] - endpoints[k, 1],
            endpoints[k, 5] - endpoints[k, 2],
        )
        view = math.floor(math.atan2(-dx, dy) / math.pi * views + 0.5)
        per_run = (1.0 if 0 <= view < views else -1.0) / math.hypot(dx, dy)  # the other views are these, reversed
        ux, uy, slope = dx * per_run, dy * per_run, dz * per_run
        offset = x * uy - y * ux
        which[k], column = -1, math.floor((offset - shifts[view % views]) / bin_mm + 0.5) + bins // 2
        if 0 <= column < bins:
            rise = 2 * slope * math.sqrt(radius * radius - offset * offset)
            segment = math.floor(rise / segment_mm + 0.5) + len(planes) // 2
            if 0 <= segment < len(planes):
                plane = math.floor((z - slope * (x * ux + y * uy)) / bin_mm + planes[segment] / 2)
                if 0 <= plane < planes[segment]:
                    which[k], place[k] = segment, (plane * views + view % views) * bins + column
