"""From a photon's birth to its arrival: the light tracer's own passes, with a clock for each photon.

The photons of a flash have their random numbers by their place in it. So the early ones, traced here, are the very
photons that a traced event's light pattern counts.
"""

import numpy as np
from numpy import uint32 as u32
from numpy import uint64 as u64
from numpy.lib.stride_tricks import as_strided

from photopeak._core.arrays import Array
from photopeak._core.jit import START, kernel, subroutine
from photopeak.simulation.base.series import ZERO
from photopeak.simulation.optics.faces import FIRST_CHANNEL, LOST, Optics
from photopeak.simulation.optics.tracer import _BATCH, LIVE, _add_photons, _bounce, _find_faces, _remove_leavers
from photopeak.simulation.timing.births import PHOTON, UNSEEN
from photopeak.simulation.timing.colours import Colour


def trace_in_time(colour: Colour, flashes: Array, photons: Array) -> None:
    """Give the photons their channels and times of arrival. Those of a flash start at its `row`."""
    optics = colour.optics
    counts = np.zeros(optics.columns.max() + FIRST_CHANNEL, u32)
    tally = as_strided(counts, (len(photons), len(counts)), (0, counts.itemsize))  # every photon's row is this one
    _trace(optics, colour.ps_per_mm, flashes, np.zeros(len(optics.cells), _BATCH), tally, np.zeros(LIVE, u32), photons)


def trace_from_points(colour: Colour, flashes: Array, deadline_ps: float) -> Array:
    """The photons of all the flashes, one flash after the other, born at time 0."""
    photons, flashes = np.zeros(flashes["photons"].sum(), PHOTON), flashes.copy()
    photons["deadline_ps"], photons["channel"] = deadline_ps, UNSEEN
    flashes["row"] = np.cumsum(flashes["photons"]) - flashes["photons"]
    trace_in_time(colour, flashes, photons)
    return photons


@subroutine
def _step(batches: Array, optics: Optics, c: int, ps_per_mm: float, tally: Array, rows: Array, photons: Array) -> int:
    """Take one cell's photons to their next faces. Returns how many ended."""
    b = batches[c]
    count = u64(b.count)
    _find_faces(b, optics, c)
    _bounce(b, optics, c)
    for i in range(count):
        rows[i] = b.row[i]
        photon = photons[rows[i]]
        photon.time_ps += max(b.distance[i], ZERO) * ps_per_mm
        if photon.time_ps > photon.deadline_ps:
            b.outcome[i] = LOST
    ended = _remove_leavers(batches, optics, c, tally)  # which moves the rows, but not the outcomes
    for i in range(count):
        if b.outcome[i] >= FIRST_CHANNEL:
            photons[rows[i]].channel = b.outcome[i] - FIRST_CHANNEL
    return ended


@kernel
def _trace(
    optics: Optics, ps_per_mm: Array, flashes: Array, batches: Array, tally: Array, rows: Array, photons: Array
) -> None:
    live, f, emitted = 0, 0, START
    while live > 0 or f < len(flashes):
        while live < LIVE and f < len(flashes):
            b, count = batches[flashes[f].cell], min(LIVE - live, flashes[f].photons - emitted)
            _add_photons(b, flashes[f], emitted, count)
            for k in range(count):
                b.row[b.count - count + k] = flashes[f].row + emitted + k
            live += count
            emitted += count
            if emitted == flashes[f].photons:
                f, emitted = f + 1, 0
        for c in range(len(batches)):
            if batches[c].count:
                live -= _step(batches, optics, c, ps_per_mm[c], tally, rows, photons)
