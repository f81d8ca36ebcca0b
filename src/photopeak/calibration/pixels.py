"""From the readings of a pixel array to energies and depths, calibrated on the events themselves."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel

PeakFinder = Callable[[Array], tuple[float, float]]  # from signals to their photopeak's centre and sigma
_SAMPLE_HITS = 4_000_000
_FEWEST_IN_PEAK = 30  # give a gain to a fifth of the peak's sigma
_BLURRED_OUT = 0.03  # the share of events that are seen beyond each end of a bar, if depth is resolved to a fifth


class Hits(NamedTuple):
    """One row for each pixel that an event lit. An event's rows lie together, and `starts` has its first."""

    starts: Array
    pixel: Array
    signal: Array  # of a bar, the geometric mean of its ends, which their gains only scale
    ratio: Array  # the logarithm of its second end over its first; 0 for a pixel with one channel

    @property
    def event(self) -> Array:
        return np.repeat(np.arange(len(self.starts)), np.diff(self.starts, append=len(self.pixel)))

    def of_events(self, keep: Array) -> "Hits":
        sizes = np.diff(self.starts, append=len(self.pixel))
        rows = np.repeat(keep, sizes)
        return Hits(sizes[keep].cumsum() - sizes[keep], self.pixel[rows], self.signal[rows], self.ratio[rows])


def pixel_hits(event: Array, channel: Array, charge: Array, channels: Array, width: int) -> tuple[Hits, Array]:
    """From readings, of which an `event`'s lie together, in channels below `width`. `channels` is [pixel, end].

    A bar that was read at only one end has no hit. Also returns, for each event that has any, one of its readings.
    """
    pixel_of = np.full(width, -1)
    pixel_of[channels[:, 0]] = np.arange(len(channels))
    reading, (first, second) = np.empty(len(event), np.int64), np.empty((2, len(event)), np.float32)
    event, channel = np.ascontiguousarray(event, np.int64), np.ascontiguousarray(channel, np.int64)
    charge, far = np.ascontiguousarray(charge, np.float32), np.where(pixel_of < 0, -1, channels[pixel_of, -1])
    count = _pair_ends(event, channel, charge, far, np.zeros(width, np.float32), reading, first, second)
    reading, first, second = reading[:count], first[:count], second[:count]
    starts = np.flatnonzero(np.diff(event[reading], prepend=event[:1] - 1))
    return Hits(starts, pixel_of[channel[reading]], np.sqrt(first * second), np.log(second / first)), reading[starts]


@kernel
def _pair_ends(
    event: Array, channel: Array, charge: Array, far: Array, light: Array, reading: Array, first: Array, second: Array
) -> int:
    """`far` is the channel at the other end from each bar's first, or -1. `light` is all zero, before and after."""
    count = start = 0
    while start < len(event):
        end = start
        while end < len(event) and event[end] == event[start]:
            if light[channel[end]] != charge[end]:  # a hit that is merely listed twice counts once
                light[channel[end]] += charge[end]
            end += 1
        for k in range(start, end):
            near = channel[k]
            if far[near] >= 0 and light[near] > 0 and light[far[near]] > 0:
                reading[count], first[count], second[count] = k, light[near], light[far[near]]
                light[near] = 0
                count += 1
        for k in range(start, end):
            light[channel[k]] = 0
        start = end
    return count


def even_sample(batches: Iterable[Hits]) -> Hits:
    """Of bounded size, from the whole run, since each direction of a scan lights other pixels."""
    rng, share = np.random.default_rng(0), 1.0
    parts: list[Hits] = []
    for hits in batches:
        parts.append(hits.of_events(rng.random(len(hits.starts)) < share))
        if sum(len(part.pixel) for part in parts) > _SAMPLE_HITS:
            share, parts = share / 2, [part.of_events(rng.random(len(part.starts)) < 0.5) for part in parts]
    offsets = np.cumsum([0, *(len(part.pixel) for part in parts)])
    starts = np.concatenate([part.starts + offset for part, offset in zip(parts, offsets, strict=False)])
    return Hits(starts, *(np.concatenate([part[k] for part in parts]) for k in (1, 2, 3)))


class PixelCalibration(NamedTuple):
    """Each array has a row for each pixel. One whose photopeak was not found has no gain, and its hits are lost."""

    kev_per_unit: Array
    ends: Array  # [pixel, 2]: the ratios at a bar's two ends
    bend: Array  # [pixel, 2]: the terms in depth and its square, of the logarithm of the photopeak's signal
    resolution: Array  # FWHM over energy

    def located(self, hits: Hits) -> tuple[Array, Array, Array]:
        """Each event's summed energy in keV; and the pixel that got most of it, with the depth there from -1 to 1."""
        events = len(hits.starts)
        kev, pixel, depth = np.empty(events), np.empty(events, np.int64), np.empty(events)
        _locate(hits, self.kev_per_unit, self.ends, self.bend, kev, pixel, depth)
        return kev, pixel, depth


@kernel
def _locate(hits: Hits, kev_per_unit: Array, ends: Array, bend: Array, kev: Array, pixel: Array, depth: Array) -> None:
    for event in range(len(kev)):
        kev[event], most = 0.0, -1.0
        for k in range(hits.starts[event], hits.starts[event + 1] if event + 1 < len(kev) else len(hits.pixel)):
            own = hits.pixel[k]
            low, high = ends[own, 0], ends[own, 1]
            along = min(max((2 * hits.ratio[k] - low - high) / max(high - low, 1e-9), -1.0), 1.0)
            energy = hits.signal[k] * kev_per_unit[own] * np.exp(-along * (bend[own, 0] + bend[own, 1] * along))
            kev[event] += energy
            if energy > most:
                most, pixel[event], depth[event] = energy, own, along


def calibrate_pixels(sample: Hits, pixels: int, line_kev: float, find_peak: PeakFinder) -> PixelCalibration:
    """First from each pixel's own signal, and then from whole events, which hold any light that leaked next door."""
    gain, ends, bend, resolution = np.zeros(pixels), np.zeros((pixels, 2)), np.zeros((pixels, 2)), np.zeros(pixels)
    event = sample.event
    is_brightest = sample.signal == np.maximum.reduceat(sample.signal, sample.starts)[event]
    signal, ratio = sample.signal[is_brightest], sample.ratio[is_brightest]
    for k, rows in enumerate(_rows_of_each(sample.pixel[is_brightest], pixels)):
        if len(rows) >= _FEWEST_IN_PEAK:
            centre, sigma = find_peak(signal[rows])
            if len(peak := rows[np.abs(signal[rows] - centre) <= 2.5 * sigma]) >= _FEWEST_IN_PEAK:
                gain[k], ends[k] = line_kev / centre, np.quantile(ratio[peak], [_BLURRED_OUT, 1 - _BLURRED_OUT])
    for _ in range(2):
        kev, pixel, depth = PixelCalibration(gain, ends, bend, resolution).located(sample)
        for k, rows in enumerate(_rows_of_each(pixel, pixels)):
            rows = rows[np.abs(kev[rows] / line_kev - 1) < 0.4]
            if not gain[k] or len(rows) < _FEWEST_IN_PEAK:
                continue
            centre, sigma = find_peak(kev[rows])
            peak = rows[np.abs(kev[rows] - centre) <= 2.5 * sigma]
            terms = np.vander(depth[peak], 3, increasing=True)
            # The ridge keeps a pixel without depths, or with few events, flat.
            fitted = np.linalg.solve(terms.T @ terms + np.diag([1e-9, 3, 3]), terms.T @ np.log(kev[peak] / line_kev))
            gain[k], bend[k], resolution[k] = (
                gain[k] * np.exp(-fitted[0]),
                bend[k] + fitted[1:],
                2.3548 * sigma / centre,
            )
    return PixelCalibration(gain, ends, bend, resolution)


def _rows_of_each(pixel: Array, pixels: int) -> list[Array]:
    return np.split(np.argsort(pixel, stable=True), np.bincount(pixel, minlength=pixels).cumsum()[:-1])
