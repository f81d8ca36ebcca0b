"""When photons are born. They are drawn in the order of their births, so the late ones cost nothing.

Of n independent births, the k-th comes when the cumulative hazard has grown by an exponential deviate over n - k + 1
(Renyi's representation of order statistics). Every draw follows from a flash's key, so that drawing further ahead
repeats the same photons and adds to them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint32 as u32

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel
from photopeak.detector.timing_constants import CrystalTiming
from photopeak.simulation.base.random import draw_bits, draw_exponential, draw_poisson, draw_uniform, threefry
from photopeak.simulation.optics.tracer import TIMED_PHOTON

UNSEEN = -1  # a photon's channel
# A key's side streams.
_BIRTHS, _CERENKOV, _DARK, LOOK_UP, NOISE = range(1, 6)
_KNOTS, _LAST_ROOT_HAZARD = 8192, 3.0


class Flashes(NamedTuple):
    """The light of some events, whose deposits lie in the order of the events."""

    by_colour: Array  # [colour, deposit], of FLASH
    start_ps: Array  # [deposit], after its event's first
    event_starts: Array  # [event + 1]: the first deposit of each


class EarlyLight(NamedTuple):
    photons: Array  # of TIMED_PHOTON, in the order of the events; dark counts are among them
    event_starts: Array  # [event + 1]: the first photon of each
    flashes: Array  # [colour, deposit], of FLASH: `photons` counts the early ones, and `row` is the first of them


class DarkCounts(NamedTuple):
    per_ps: float  # in each channel
    from_ps: float
    channels: int


def unborn_share(crystal: CrystalTiming, times_ps: Array) -> Array:
    """Of the scintillation light. Each component is the sum of two exponential delays: its rise and its decay."""
    share = np.zeros(np.shape(times_ps))
    for decay_ns, weight in crystal.decays:
        decay, rise = 1000 * decay_ns, max(crystal.rise_ps, 1e-6)
        rise *= 1 - 1e-6 * (rise == decay)
        share += weight * (decay * np.exp(-times_ps / decay) - rise * np.exp(-times_ps / rise)) / (decay - rise)
    return share


def birth_curve(crystal: CrystalTiming) -> Array:
    """Times in ps, at even steps of the root of the cumulative hazard, in which a rise is a straight line."""
    slowest_ps = max(crystal.rise_ps, *(1000 * decay_ns for decay_ns, _ in crystal.decays))
    times_ps = np.append(0, np.geomspace(1e-2, 20 * slowest_ps, 4 * _KNOTS))
    root_hazard = np.sqrt(np.maximum(-np.log(unborn_share(crystal, times_ps)), 0))
    return np.interp(np.linspace(0, _LAST_ROOT_HAZARD, _KNOTS + 1), root_hazard, times_ps)


def early_light(
    flashes: Flashes, scintillation_bands: int, curve: Array, dark: DarkCounts, deadlines_ps: Array, room: int
) -> EarlyLight:
    """All that is born before each event's deadline. `room` is a guess at the number of photons."""
    while True:
        early = EarlyLight(
            np.empty(room, TIMED_PHOTON), np.zeros(len(deadlines_ps) + 1, np.int64), flashes.by_colour.copy()
        )
        count = _draw_births(flashes, scintillation_bands, curve, dark, deadlines_ps, np.zeros(2, u32), early)
        if count <= room:
            return early._replace(photons=early.photons[:count])
        room = count


@inline
def start_side_stream(state: Array, flash: Any, use: int, number: int) -> None:
    words = threefry(u32(number), u32(use), flash.key[0], flash.key[1])
    state[0], state[1] = words[0] | u32(1), words[1]


@kernel
def draw_cerenkov_flashes(scintillation: Array, means: Array, state: Array, cerenkov: Array) -> None:
    """Give the flashes [band, deposit] their photons and keys."""
    for d in range(len(scintillation)):
        start_side_stream(state, scintillation[d], _CERENKOV, 0)
        for band in range(len(means)):
            flash = cerenkov[band, d]
            flash.photons = draw_poisson(state, means[band, d])
            flash.key[0], flash.key[1] = draw_bits(state), draw_bits(state)


@inline
def _note(photons: Array, count: int, time_ps: float, deadline_ps: float, channel: int, bits: u32) -> int:
    if count < len(photons):
        photon = photons[count]
        photon.time_ps, photon.deadline_ps, photon.channel, photon.bits = time_ps, deadline_ps, channel, bits
    return count + 1


@kernel
def _draw_births(
    flashes: Flashes,
    scintillation_bands: int,
    curve: Array,
    dark: DarkCounts,
    deadlines_ps: Array,
    state: Array,
    early: EarlyLight,
) -> int:
    """Returns the number of photons, even if they found no room."""
    count = 0
    for event in range(len(deadlines_ps)):
        deadline_ps, first = deadlines_ps[event], flashes.event_starts[event]
        if dark.per_ps > 0:
            start_side_stream(state, flashes.by_colour[0, first], _DARK, 0)
            time_ps = dark.from_ps
            while (time_ps := time_ps + draw_exponential(state) / (dark.per_ps * dark.channels)) < deadline_ps:
                channel = int(draw_uniform(state) * dark.channels)
                count = _note(early.photons, count, time_ps, deadline_ps, channel, draw_bits(state))
        for d in range(first, flashes.event_starts[event + 1]):
            for colour in range(len(flashes.by_colour)):
                flash, hazard = early.flashes[colour, d], 0.0
                start_side_stream(state, flash, _BIRTHS, 0)
                flash.row = count
                for unborn in range(int(flash.photons), 0, -1):
                    time_ps = flashes.start_ps[d]
                    if colour < scintillation_bands:
                        hazard += draw_exponential(state) / unborn
                        place = min(math.sqrt(max(hazard, 0.0)) * (_KNOTS / _LAST_ROOT_HAZARD), _KNOTS - 1e-6)
                        k = int(place)
                        time_ps += curve[k] + (place - k) * (curve[k + 1] - curve[k])
                    if time_ps > deadline_ps:
                        break
                    count = _note(early.photons, count, time_ps, deadline_ps, UNSEEN, draw_bits(state))
                flash.photons = count - flash.row
        early.event_starts[event + 1] = count
    return count
