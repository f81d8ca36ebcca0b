"""The CPU light tracer: step.py's physics, run across vector lanes.

Photons wait in one batch for each cell, and the fullest batch takes a step. Photons that end or cross into another cell
are then removed, and new ones fill up.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint32 as u32

from photopeak._core.arrays import Array
from photopeak._core.jit import START, inline, kernel
from photopeak.simulation.base.lane_arrays import aligned_records, count_true, gather, lane_numbers, load, pack, store
from photopeak.simulation.base.lanes import LANES, spread, word
from photopeak.simulation.optics.faces import FIRST_CHANNEL, IN_CELL, LANDS, LOST, Optics
from photopeak.simulation.optics.step import batch_fields, land, set_off, step_fields, take_step

# Light from one point. Its photons are counted in row `row` of the result.
FLASH = np.dtype([("at", "f4", 3), ("cell", "i4"), ("row", "i4"), ("photons", "u4"), ("key", "u4", 2)], align=True)
TIMED_PHOTON = np.dtype(
    [
        ("time_ps", "f4"),  # after its event's first deposit: its birth, and later its arrival
        ("deadline_ps", "f4"),  # after which it is of no interest
        ("channel", "i4"),  # left as it is, unless the photon is detected
        ("bits", "u4"),  # random, for what the sensor makes of it
    ]
)

_LIVE = 512  # photons in flight: enough to pay for starting each pass, and few enough for the cache
_ROOM = _LIVE + LANES + 16
_NOWHERE, _LAST_COLUMN = -(2**30), 2**30  # the first is the outcome in a spare lane
_PHOTONS = np.dtype([*batch_fields(_ROOM), ("row", "i4", _ROOM)])
_WORDS = _PHOTONS.itemsize // (4 * _ROOM)
# `words` lies over all the columns, for moving a photon whole. `count` fills the last line of the cache.
_LAYOUT: Any = dict(_PHOTONS.fields or {})
_LAYOUT |= {"words": ((np.uint32, (_WORDS, _ROOM)), 0), "count": (np.int64, _PHOTONS.itemsize + 56)}
_BATCH = np.dtype(_LAYOUT, align=True)
_STEP = np.dtype([*step_fields(_ROOM), ("vacant", "i4", _ROOM)], align=True)


class _Results(NamedTuple):
    """A tally; or, if there are `timed` photons, each one's own record."""

    tally: Array
    timed: Array
    ps_per_mm: Array


def new_tally(rows: int, channels: int) -> Array:
    return np.zeros((rows, FIRST_CHANNEL + channels), np.uint32)


def trace(optics: Optics, flashes: Array, tally: Array) -> int:
    """Add every photon of the flashes to the tally. Returns the number of steps that they took."""
    return _run(optics, flashes, _Results(tally, np.zeros(0, TIMED_PHOTON), np.zeros(0, "f4")))


def trace_in_time(optics: Optics, ps_per_mm: Array, flashes: Array, photons: Array) -> None:
    """Give the photons their channels and times of arrival. Those of a flash start at its `row`.

    A photon has its random numbers by its place in its flash. So these are the very photons that `trace` counts.
    """
    if len(photons):
        _run(optics, flashes, _Results(new_tally(0, 0), photons, ps_per_mm))


def _run(optics: Optics, flashes: Array, results: _Results) -> int:
    return _trace(optics, flashes, aligned_records(len(optics.cells), _BATCH), aligned_records(1, _STEP), results)


@inline
def _add_photons(b: Any, flash: Any, first: int, count: int, is_timed: bool) -> None:
    places, index = range(b.count, b.count + count, LANES), lane_numbers() + first
    set_off(b, flash, index, places)
    for i in places:
        store(b.row, i, flash.row + (index + (i - b.count)) * is_timed)
    b.count += count


@inline
def _keep_time(b: Any, step: Any, photons: Array, ps_per_mm: float) -> None:
    for k in range(u32(b.count)):
        photon = photons[u32(b.row[k])]
        photon.time_ps += step.distance[k] * ps_per_mm
        step.outcome[k] = LOST if photon.time_ps > photon.deadline_ps else step.outcome[k]


@inline
def _choose(outcomes: Array, first: int, count: int, low: int, high: int, chosen: Array) -> int:
    """List the photons from `first` on whose outcomes lie in low..high, and return their number."""
    total = 0
    for i in range(first, count, LANES):
        is_chosen = word(load(outcomes, i) - low) <= high - low
        pack(chosen, total, lane_numbers() + i, is_chosen)
        total += count_true(is_chosen)
    return total


@inline
def _copy(b: Any, i: u32, to: Any, j: u32) -> None:
    for k in range(_WORDS):
        to.words[k, j] = b.words[k, i]


@inline
def _record(b: Any, step: Any, results: _Results) -> int:
    """Of the photons that ended. Returns how many."""
    ended, tally, timed = _choose(step.outcome, 0, b.count, 0, _LAST_COLUMN, step.chosen), results.tally, results.timed
    for k in range(u32(ended)):
        i = u32(step.chosen[k])
        row, column = u32(b.row[i]), u32(step.outcome[i])
        if not len(timed):
            tally[row, column] += 1
        elif column >= FIRST_CHANNEL:
            timed[row].channel = column - FIRST_CHANNEL
    return ended


@inline
def _hand_on(b: Any, step: Any, outcome: int, to: Any) -> int:
    """The photons that cross into one other cell. Returns how many."""
    start, crossing = to.count, _choose(step.outcome, 0, b.count, outcome, outcome, step.chosen)
    for k in range(0, crossing, LANES):
        for w in range(_WORDS):
            store(to.words[w], start + k, gather(b.words[w], step.chosen, k))
    to.count += crossing
    return crossing


@inline
def _close_up(b: Any, step: Any, here: int, staying: int) -> None:
    """Those that stay move from the batch's end into the places of those that left."""
    moving = _choose(step.outcome, staying, b.count, here, here, step.chosen)
    _choose(step.outcome, 0, staying if moving else 0, here + 1, here - 1, step.vacant)  # round the integers' circle
    for k in range(u32(moving)):
        _copy(b, u32(step.chosen[k]), b, u32(step.vacant[k]))
    b.count = staying


@inline
def _sort_out(optics: Optics, c: u32, batches: Array, step: Any, results: _Results) -> int:
    """Send a batch's photons where their outcomes say. Returns how many ended."""
    b = batches[c]
    store(step.outcome, b.count, spread(_NOWHERE, lane_numbers()))
    landing = _choose(step.outcome, 0, b.count, LANDS, LANDS, step.chosen)
    land(optics, c, b, step, landing, range(0, landing, LANES))
    ended, crossed = _record(b, step, results), 0
    for outcome in optics.neighbours[c]:
        if outcome:
            crossed += _hand_on(b, step, outcome, batches[u32(IN_CELL - outcome)])
    _close_up(b, step, IN_CELL - int(c), b.count - ended - crossed)
    return ended


@kernel
def _trace(optics: Optics, flashes: Array, batches: Array, steps: Array, results: _Results) -> int:
    step, is_timed = steps[0], len(results.timed) > 0
    live, f, taken, emitted = 0, 0, 0, START
    while live > 0 or f < len(flashes):
        while live < _LIVE and f < len(flashes):
            flash = flashes[f]
            count = min(_LIVE - live, flash.photons - emitted)
            _add_photons(batches[flash.cell], flash, emitted, count, is_timed)
            live += count
            emitted += count
            if emitted == flash.photons:
                f, emitted = f + 1, 0
        c = u32(0)
        for other in range(1, len(batches)):
            c = u32(other) if batches[other].count > batches[c].count else c
        b = batches[c]
        taken += b.count
        take_step(optics, c, b, step, range(0, b.count, LANES))
        if is_timed:
            _keep_time(b, step, results.timed, results.ps_per_mm[c])
        live -= _sort_out(optics, c, batches, step, results)
    return taken
