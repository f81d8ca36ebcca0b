"""The CPU light tracer: photon.py's physics, run across vector lanes.

Photons wait in one batch per cell. A pass takes a whole batch to its next face, in loops without branches
that LLVM vectorises. Photons that end or cross into another cell are then removed, and new ones fill up.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32
from numpy import uint64 as u64

from photopeak.arrays import Array
from photopeak.jit import START, inline, kernel, subroutine
from photopeak.simulation.geometry import (
    BORE,
    BULK,
    CROSSES,
    DETECTED,
    FATES,
    GAP,
    LANDS,
    LOST,
    NONE,
    STAYS,
    Geometry,
)
from photopeak.simulation.lanes import LANES, lanes_between, pack
from photopeak.simulation.photon import (
    FAR,
    MOST_BOUNCES,
    ZERO,
    Vector,
    along,
    bore_distance,
    bore_normal,
    emit,
    find_channel,
    meet_face,
    slab_exit,
)
from photopeak.simulation.random import advance, unit_interval

# Light from one point. Its photons are counted in row `row` of the result.
FLASH = np.dtype([("at", "f4", 3), ("cell", "i4"), ("row", "i4"), ("photons", "u4"), ("key", "u4", 2)], align=True)

_FIRST_CHANNEL = len(FATES)  # a row of the tally holds the fates, then the channels
LIVE = 384  # photons in flight; their batch stays in the first-level cache
_ROOM = LIVE + 2 * LANES
_LANE_NUMBERS = np.arange(_ROOM, dtype=np.uint32)
_MOVING = -16  # less a face's number: the outcome of a photon that is being handed on through it
_OUTCOME_BITS = 5  # a hit is a face's number and outcome in one word, which saves looking the outcome up

# Fixed offsets in one record let LLVM prove that the columns do not alias.
_BATCH = np.dtype(
    [(name, "f4", _ROOM) for name in ("x", "y", "z", "dx", "dy", "dz", "reach")]
    + [(name, "u4", _ROOM) for name in ("s0", "s1", "row", "chosen")]
    + [(name, "i4", _ROOM) for name in ("bounces", "hit", "outcome")]
    + [(name, "f4", _ROOM) for name in ("distance", "nx", "ny", "nz", "ratio", "reflectivity")]
    + [("count", "i8")],
    align=True,
)


def trace(geometry: Geometry, flashes: Array, rows: int, channels: int) -> tuple[Array, Array]:
    """Trace every photon of the flashes. Returns counts [row, channel] and fates [row, fate]."""
    tally = np.zeros((rows, len(FATES) + channels), np.uint32)
    _trace(geometry, flashes, np.zeros(len(geometry.cells), _BATCH), tally)
    counts, fates = tally[:, len(FATES) :], tally[:, : len(FATES)]
    fates[:, DETECTED] = counts.sum(axis=1, dtype=np.uint32)
    return counts, fates


@inline
def _point(b: Any, i: int) -> Vector:
    return b.x[i], b.y[i], b.z[i]


@inline
def _direction(b: Any, i: int) -> Vector:
    return b.dx[i], b.dy[i], b.dz[i]


@inline
def _whole_vectors(count: int) -> u64:
    """Spare lanes compute rubbish that nobody reads, which is cheaper than a scalar remainder.

    Indices here are unsigned, because Numba's test for a negative one keeps a loop from vectorising.
    """
    return u64((count + LANES - 1) // LANES * LANES)


@subroutine
def _add_photons(b: Any, flash: Any, first: int, count: int) -> None:
    x, y, z = flash.at[0], flash.at[1], flash.at[2]
    key0, key1, row, start = flash.key[0], flash.key[1], flash.row, u64(b.count)
    for k in range(_whole_vectors(count)):
        i = start + k
        (b.dx[i], b.dy[i], b.dz[i]), b.reach[i], b.s0[i], b.s1[i] = emit(key0, key1, u32(u32(first) + u32(k)))
        b.x[i], b.y[i], b.z[i], b.row[i], b.bounces[i] = x, y, z, row, 0
    b.count += count


@inline
def _hit(faces: Array, face: int) -> i32:
    return i32(face << _OUTCOME_BITS | faces[face].outcome - _MOVING)


@inline
def _face_number(hit: i32) -> u32:
    return u32(u32(hit) >> u32(_OUTCOME_BITS))


@subroutine
def _find_faces(b: Any, geometry: Geometry, c: int) -> None:
    lanes, radius, faces = _whole_vectors(b.count), geometry.cells[c].bore_radius, geometry.faces[c]
    bore = _hit(faces, BORE)
    for i in range(lanes):
        b.distance[i] = bore_distance(_point(b, i), _direction(b, i), radius) if radius > ZERO else FAR
        b.hit[i] = bore
    for s in range(geometry.cells[c].slabs):
        slab = geometry.slabs[c, s]
        normal, low, high = (slab.nx, slab.ny, slab.nz), slab.low, slab.high
        upper, lower = _hit(faces, 2 * s + 1), _hit(faces, 2 * s + 2)
        for i in range(lanes):
            distance, rising = slab_exit(_point(b, i), _direction(b, i), normal, low, high)
            # Floats sort like their bits, and later faces have higher numbers. Integer min and max are
            # faster than the masked stores that an `if` would become.
            bits, nearest = f32(distance).view(i32), f32(b.distance[i]).view(i32)
            b.hit[i] = max(b.hit[i], (upper if rising else lower) if bits < nearest else i32(0))
            b.distance[i] = i32(min(bits, nearest)).view(f32)
    for i in range(u64(b.count)):
        face = faces[_face_number(b.hit[i])]
        b.nx[i], b.ny[i], b.nz[i] = face.nx, face.ny, face.nz
        b.ratio[i], b.reflectivity[i] = face.index_ratio, face.reflectivity


@subroutine
def _bounce(b: Any, cell: Any) -> None:
    radius, absorption_per_mm = cell.bore_radius, cell.absorption_per_mm
    for i in range(_whole_vectors(b.count)):
        distance = b.distance[i] if b.distance[i] > ZERO else ZERO
        point = along(_point(b, i), _direction(b, i), distance)
        b.x[i], b.y[i], b.z[i] = point
        b.reach[i] -= distance * absorption_per_mm
        b.bounces[i] += i32(1)
        flat, curved = (b.nx[i], b.ny[i], b.nz[i]), bore_normal(point, radius)
        normal = curved if _face_number(b.hit[i]) == u32(BORE) else flat
        bits, b.s0[i], b.s1[i] = advance(b.s0[i], b.s1[i])
        (b.dx[i], b.dy[i], b.dz[i]), reflected = meet_face(
            _direction(b, i), normal, b.ratio[i], b.reflectivity[i], unit_interval(bits)
        )
        outcome = i32(STAYS) if reflected else i32((b.hit[i] & i32(2**_OUTCOME_BITS - 1)) + _MOVING)
        outcome = i32(LOST) if b.bounces[i] > i32(MOST_BOUNCES) else outcome
        b.outcome[i] = i32(BULK) if b.reach[i] < ZERO else outcome
    for i in range(u64(b.count), _whole_vectors(b.count)):
        b.outcome[i] = NONE


@inline
def _choose(b: Any, low: int, high: int) -> u64:
    """List in `b.chosen` the photons whose outcome lies in low..high, and return their number."""
    total = u64(0)
    for i in range(u64(0), _whole_vectors(b.count), u64(LANES)):
        lanes, count = lanes_between(b.outcome, i, low, high)
        pack(b.chosen, total, _LANE_NUMBERS, i, lanes)
        total += count
    return total


@inline
def _move(to: Any, at: u64, b: Any, outcome: int) -> u64:
    """Pack the photons with this outcome into `to` from place `at`, and return the next free place."""
    for i in range(u64(0), _whole_vectors(b.count), u64(LANES)):
        lanes, count = lanes_between(b.outcome, i, outcome, outcome)
        pack(to.x, at, b.x, i, lanes)
        pack(to.y, at, b.y, i, lanes)
        pack(to.z, at, b.z, i, lanes)
        pack(to.dx, at, b.dx, i, lanes)
        pack(to.dy, at, b.dy, i, lanes)
        pack(to.dz, at, b.dz, i, lanes)
        pack(to.reach, at, b.reach, i, lanes)
        pack(to.s0, at, b.s0, i, lanes)
        pack(to.s1, at, b.s1, i, lanes)
        pack(to.row, at, b.row, i, lanes)
        pack(to.bounces, at, b.bounces, i, lanes)
        at += count
    return at


@subroutine
def _remove_leavers(batches: Array, geometry: Geometry, c: int, tally: Array) -> int:
    """Count the photons that ended, hand on those that crossed, and return how many ended."""
    b, faces = batches[c], geometry.faces[c]
    for k in range(_choose(b, LANDS, LANDS)):
        i = b.chosen[k]
        sensors = geometry.sensors[u32(faces[_face_number(b.hit[i])].behind)]
        channel = find_channel(_point(b, i), _direction(b, i), (b.nx[i], b.ny[i], b.nz[i]), sensors)
        b.outcome[i] = _FIRST_CHANNEL + channel + (GAP - _FIRST_CHANNEL - NONE) * (channel == NONE)
    ended = _choose(b, 0, tally.shape[1])
    for k in range(ended):
        i = b.chosen[k]
        tally[b.row[i], u32(b.outcome[i])] += 1

    for f in range(len(faces)):
        if faces[f].outcome == CROSSES:
            hit = _hit(faces, f)
            for i in range(_whole_vectors(b.count)):
                b.outcome[i] += i32(_MOVING - f - CROSSES) * ((b.outcome[i] == CROSSES) & (b.hit[i] == hit))
            to = batches[faces[f].behind]
            to.count = _move(to, u64(to.count), b, _MOVING - f)
    b.count = _move(b, u64(0), b, STAYS)
    return int(ended)


@kernel
def _trace(geometry: Geometry, flashes: Array, batches: Array, tally: Array) -> None:
    live, f, emitted = 0, 0, START
    while live > 0 or f < len(flashes):
        while live < LIVE and f < len(flashes):
            count = min(LIVE - live, flashes[f].photons - emitted)
            _add_photons(batches[flashes[f].cell], flashes[f], emitted, count)
            live += count
            emitted += count
            if emitted == flashes[f].photons:
                f, emitted = f + 1, 0
        fullest = START
        for c in range(len(batches)):
            if batches[c].count > batches[fullest].count:
                fullest = c
        _find_faces(batches[fullest], geometry, fullest)
        _bounce(batches[fullest], geometry.cells[fullest])
        live -= _remove_leavers(batches, geometry, fullest, tally)
