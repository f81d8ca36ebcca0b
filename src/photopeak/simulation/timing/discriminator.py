"""From the photons that reach a channel to its time stamp.

Each photon fires the sensor after a Gaussian jitter, with a height that crosstalk and the spread of the gain vary. A
leading-edge discriminator sees the sum of their pulses, each the difference of two exponentials; its noise is slower
than the edge. A digital sensor counts them. Dark counts join in both.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy import uint32 as u32

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel, subroutine
from photopeak.detector.schema import Sensor
from photopeak.detector.timing_constants import ChannelTiming
from photopeak.simulation.base.constants import FWHM_PER_SIGMA
from photopeak.simulation.base.random import draw_bits
from photopeak.simulation.timing.births import NOISE, UNSEEN, EarlyLight, Flashes, start_side_stream

_QUANTILE_BITS = 12
_QUANTILES = 2**_QUANTILE_BITS
_NEWTON_STEPS, _CLOSE_PS = 40, 0.05
_LOWEST_THRESHOLD = 1e-3  # of the usual one, however large the noise


class Discriminator(NamedTuple):
    counts_photons: bool
    threshold_pe: float
    noise_pe: float
    rise_per_ps: float
    fall_per_ps: float
    peak: float  # of exp(-t / fall) - exp(-t / rise)
    opens_ps: float  # before which no stamp counts
    window_ps: float
    jitter_ps: float  # standard deviation
    normal: Array  # quantiles
    heights_pe: Array  # quantiles

    @property
    def earliest_jitter_ps(self) -> float:
        """How much sooner than it arrives a photon can seem to."""
        return self.jitter_ps * float(self.normal[-1])


def build_discriminator(timing: ChannelTiming, sensor: Sensor) -> Discriminator:
    normal = np.array([NormalDist().inv_cdf((k + 0.5) / _QUANTILES) for k in range(_QUANTILES)])
    ratio = min(timing.pulse_rise_ps / timing.pulse_fall_ps, 1 - 1e-6)
    return Discriminator(
        timing.counts_photons,
        float(timing.threshold_pe),
        float(timing.noise_pe),
        1 / timing.pulse_rise_ps,
        1 / timing.pulse_fall_ps,
        (1 - ratio) * ratio ** (ratio / (1 - ratio)),
        -timing.lead_ps - normal[-1] * timing.sptr_ps / FWHM_PER_SIGMA,
        float(timing.window_ps),
        timing.sptr_ps / FWHM_PER_SIGMA,
        normal,
        _heights_pe(sensor),
    )


def _heights_pe(sensor: Sensor) -> Array:
    random, draws = np.random.default_rng(0), 16 * _QUANTILES
    if not sensor.noise:
        return np.ones(_QUANTILES)
    if variance := (sensor.excess_noise or 1) - 1:
        heights = random.gamma(1 / variance, variance, draws)
    else:
        cells = random.geometric(1 - sensor.crosstalk, draws)
        heights = random.normal(cells, sensor.cell_gain_spread * np.sqrt(cells)).clip(0)
    return np.sort(heights)[8::16].copy()


def stamp_times(discriminator: Discriminator, flashes: Flashes, light: EarlyLight, gains: Array) -> Array:
    """[event, channel], in ps, or infinity. Those that a photon after the deadline could change are still among them.

    `gains` [event, channel] scale the pulses, and are 0 for a dead channel.
    """
    stamps, most = np.empty(gains.shape), int(np.diff(light.event_starts).max())
    scratch = np.zeros(2, u32), np.zeros(gains.shape[1] + 1, np.int64), np.empty(most), np.empty(most)
    _stamp(discriminator, flashes, light, gains, *scratch, stamps)
    return stamps


def summed_pulses(discriminator: Discriminator, photons: Array, gains: Array, times_ps: Array) -> Array:
    """[channel, time]: what the discriminators of one event see, without their noise."""
    photons = photons[photons["channel"] != UNSEEN]
    quantile, height = photons["bits"] % _QUANTILES, photons["bits"] >> (32 - _QUANTILE_BITS)
    fired_ps = photons["time_ps"] + discriminator.jitter_ps * discriminator.normal[quantile]
    pulses = np.zeros((len(gains), len(times_ps)))
    for channel, start_ps, height_pe in zip(
        photons["channel"], fired_ps, discriminator.heights_pe[height], strict=True
    ):
        since_ps = np.maximum(times_ps - start_ps, 0)
        shape = np.exp(-since_ps * discriminator.fall_per_ps) - np.exp(-since_ps * discriminator.rise_per_ps)
        pulses[channel] += gains[channel] * height_pe * shape / discriminator.peak
    return pulses


@subroutine
def _sort_by_channel(discriminator: Discriminator, photons: Array, ends: Array, times: Array, heights: Array) -> None:
    """Afterwards the photons of channel c lie from ends[c] to ends[c + 1], in no order of time."""
    ends[:] = 0
    for k in range(len(photons)):
        ends[photons[k].channel - UNSEEN] += 1
    total = 0
    for c in range(len(ends)):
        ends[c], total = total, total + ends[c]
    for k in range(len(photons)):
        photon = photons[k]
        place = ends[photon.channel - UNSEEN]
        ends[photon.channel - UNSEEN] += 1
        times[place] = photon.time_ps + discriminator.jitter_ps * discriminator.normal[photon.bits % u32(_QUANTILES)]
        heights[place] = discriminator.heights_pe[photon.bits >> u32(32 - _QUANTILE_BITS)]


@inline
def _bring_forward(times: Array, heights: Array, k: int, last: int) -> None:
    """Swap the earliest of those from k on to k. A channel triggers long before all its photons are sorted."""
    earliest = k
    for other in range(k + 1, last):
        earliest = other if times[other] < times[earliest] else earliest
    times[k], times[earliest] = times[earliest], times[k]
    heights[k], heights[earliest] = heights[earliest], heights[k]


@subroutine
def _nth_photon(discriminator: Discriminator, times: Array, heights: Array, first: int, last: int) -> float:
    counted = 0
    for k in range(first, last):
        _bring_forward(times, heights, k, last)
        counted += times[k] >= discriminator.opens_ps
        if counted >= discriminator.threshold_pe:
            return times[k]
    return math.inf


@inline
def _crossing(discriminator: Discriminator, falling: float, rising: float, level: float, gap_ps: float) -> float:
    """When falling exp(-t / fall) - rising exp(-t / rise) comes up to the level, if it does within the gap.

    It is concave while it rises, so Newton's steps approach the crossing from below and never pass it.
    """
    time_ps = 0.0
    for _ in range(_NEWTON_STEPS):
        slope = rising * discriminator.rise_per_ps - falling * discriminator.fall_per_ps
        step_ps = (level - falling + rising) / slope
        time_ps += step_ps
        if slope <= 0 or falling <= level or time_ps > gap_ps:
            return math.inf
        if step_ps < _CLOSE_PS:
            break
        falling *= math.exp(-step_ps * discriminator.fall_per_ps)
        rising *= math.exp(-step_ps * discriminator.rise_per_ps)
    return time_ps


@subroutine
def _leading_edge(
    discriminator: Discriminator, level: float, times: Array, heights: Array, first: int, last: int
) -> float:
    falling = rising = 0.0  # the two exponentials, summed over the photons so far
    _bring_forward(times, heights, first, last)
    for k in range(first, last):
        gap_ps = math.inf
        if k + 1 < last:
            _bring_forward(times, heights, k + 1, last)
            gap_ps = times[k + 1] - times[k]
        falling, rising = falling + heights[k], rising + heights[k]
        if falling - rising >= level and times[k] > discriminator.window_ps:
            break  # a dark count has held it high all through the window, so the event's own light makes no edge
        if falling - rising < level < falling:
            stamp_ps = times[k] + _crossing(discriminator, falling, rising, level, gap_ps)
            if discriminator.opens_ps <= stamp_ps < math.inf:
                return stamp_ps
        falling *= math.exp(-gap_ps * discriminator.fall_per_ps)
        rising *= math.exp(-gap_ps * discriminator.rise_per_ps)
    return math.inf


@kernel
def _stamp(
    discriminator: Discriminator,
    flashes: Flashes,
    light: EarlyLight,
    gains: Array,
    state: Array,
    ends: Array,
    times: Array,
    heights: Array,
    stamps: Array,
) -> None:
    for event in range(len(stamps)):
        photons = light.photons[light.event_starts[event] : light.event_starts[event + 1]]
        _sort_by_channel(discriminator, photons, ends, times, heights)
        start_side_stream(state, flashes.by_colour[0, flashes.event_starts[event]], NOISE, 0)
        for c in range(stamps.shape[1]):
            noise_pe = discriminator.noise_pe * discriminator.normal[draw_bits(state) % u32(_QUANTILES)]
            if ends[c] == ends[c + 1] or gains[event, c] == 0:
                stamps[event, c] = math.inf
            elif discriminator.counts_photons:
                stamps[event, c] = _nth_photon(discriminator, times, heights, ends[c], ends[c + 1])
            else:
                level = max(discriminator.threshold_pe - noise_pe, _LOWEST_THRESHOLD * discriminator.threshold_pe)
                level *= discriminator.peak / gains[event, c]
                stamps[event, c] = _leading_edge(discriminator, level, times, heights, ends[c], ends[c + 1])
