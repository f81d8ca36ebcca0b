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

from photopeak._core.arrays import Array
from photopeak._core.jit import START, inline, kernel, subroutine
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.random import advance, half_intervals, unit_interval
from photopeak.simulation.base.series import ONE, ZERO
from photopeak.simulation.base.vectors import along, scaled
from photopeak.simulation.optics.cell_exit import copy_bounds, ends_row, read_row, tile_variant
from photopeak.simulation.optics.faces import BULK, CROSSES, FIRST_CHANNEL, GAP, LANDS, LOST, STAYS, WALL, Optics
from photopeak.simulation.optics.lanes import LANES, lanes_between, pack, pack_places
from photopeak.simulation.optics.photon import (
    FAR,
    GONE,
    MOST_BOUNCES,
    Vector,
    draw_lambertian,
    draw_tilt,
    emit,
    find_sensor,
    lean,
    meet_dead_area,
    meet_face,
    meet_surface,
    slab_exit,
    wall_distance,
    wall_normal,
)

# Light from one point. Its photons are counted in row `row` of the result.
FLASH = np.dtype([("at", "f4", 3), ("cell", "i4"), ("row", "i4"), ("photons", "u4"), ("key", "u4", 2)], align=True)

LIVE = 384  # photons in flight; their batch stays in the first-level cache
_ROOM = LIVE + 2 * LANES
_OUTCOME_BITS = 4  # a hit is a face's number and outcome in one word, which saves looking the outcome up

# Fixed offsets in one record let LLVM prove that the columns do not alias.
_BATCH = np.dtype(
    [(name, "f4", _ROOM) for name in ("x", "y", "z", "dx", "dy", "dz", "reach")]
    + [(name, "u4", _ROOM) for name in ("s0", "s1", "row", "chosen")]
    + [(name, "i4", _ROOM) for name in ("bounces", "hit", "outcome", "diffuse")]
    + [("held", "i4", _ROOM)]  # the hit that a photon must meet again, negative from outside; or 0
    + [(name, "f4", _ROOM) for name in ("distance", "nx", "ny", "nz", "ratio", "reflectivity")]
    + [(name, "f4", _ROOM) for name in ("roughness", "fx", "fy", "fz")]
    + [("count", "i8")],
    align=True,
)


def new_tally(rows: int, channels: int) -> Array:
    return np.zeros((rows, FIRST_CHANNEL + channels), np.uint32)


def trace(optics: Optics, flashes: Array, tally: Array) -> int:
    """Add every photon of the flashes to the tally. Returns the number of steps that they took."""
    return _trace(optics, flashes, np.zeros(len(optics.cells), _BATCH), tally)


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
        b.x[i], b.y[i], b.z[i], b.row[i], b.bounces[i], b.held[i] = x, y, z, row, 0, 0
    b.count += count


@inline
def _hit(faces: Array, face: int) -> i32:
    return i32(face << _OUTCOME_BITS | faces[face].outcome - STAYS)


@inline
def _face_number(hit: i32) -> u32:
    return u32(u32(hit) >> u32(_OUTCOME_BITS))


@inline
def _keep_nearer(b: Any, i: int, normal: Vector, low: f32, high: f32, upper: i32, lower: i32) -> None:
    distance, rising = slab_exit(_point(b, i), _direction(b, i), normal, low, high)
    # Floats sort like their bits, and later faces have higher numbers. Integer min and max are
    # faster than the masked stores that an `if` would become.
    bits, nearest = f32(distance).view(i32), f32(b.distance[i]).view(i32)
    b.hit[i] = max(b.hit[i], (upper if rising else lower) if bits < nearest else i32(0))
    b.distance[i] = i32(min(bits, nearest)).view(f32)


@inline
def _choose_variants(b: Any, optics: Optics, c: int) -> None:
    """Turn each hit into the variant of its face that lies where the photon meets it."""
    lanes, faces, plain = _whole_vectors(b.count), optics.faces[c], optics.tiled_by.shape[1]
    for s in range(optics.repeats[c]):
        if optics.has_end[c, s]:
            row = read_row(optics.rows[c, s])
            upper, lower = _hit(faces, 2 * s + 1), _hit(faces, 2 * s + 2)
            to_last, to_first = i32(_hit(faces, plain + 2 * s + 1) - upper), i32(_hit(faces, plain + 2 * s + 2) - lower)
            for i in range(lanes):
                change = to_last if b.hit[i] == upper else to_first
                b.hit[i] += i32(change * i32(ends_row(row, s, _face_number(b.hit[i]), _point(b, i))))
    for f in range(plain):
        behind = optics.tiled_by[c, f]
        if behind != NONE:
            first, second, hit = read_row(optics.rows[behind, 0]), read_row(optics.rows[behind, 1]), _hit(faces, f)
            to_one, to_two = i32(_hit(faces, plain + f) - hit), i32(_hit(faces, 2 * plain + f) - hit)
            to_three = i32(_hit(faces, 3 * plain + f) - hit)
            for i in range(lanes):
                variant = tile_variant(first, second, along(_point(b, i), _direction(b, i), b.distance[i]))
                change = i32(to_one * (variant == 1) + to_two * (variant == 2) + to_three * (variant == 3))
                b.hit[i] += i32(change * i32(b.hit[i] == hit))


@subroutine
def _find_faces(b: Any, optics: Optics, c: int) -> None:
    lanes, faces = _whole_vectors(b.count), optics.faces[c]
    radius, wall_y, wall = optics.cells[c].wall_radius, optics.cells[c].wall_y, _hit(faces, WALL)
    for i in range(lanes):
        b.distance[i], b.hit[i] = FAR, wall
    if radius != ZERO:
        for i in range(lanes):
            b.distance[i] = wall_distance(_point(b, i), _direction(b, i), radius, wall_y)
    for s in range(optics.cells[c].slabs):
        slab = optics.slabs[c, s]
        normal, low, high = (slab.nx, slab.ny, slab.nz), slab.low, slab.high
        upper, lower = _hit(faces, 2 * s + 1), _hit(faces, 2 * s + 2)
        if s < optics.repeats[c]:
            row = read_row(optics.rows[c, s])
            for i in range(lanes):
                copy_low, copy_high = copy_bounds(row, _point(b, i))
                _keep_nearer(b, i, normal, copy_low, copy_high, upper, lower)
        else:
            for i in range(lanes):
                _keep_nearer(b, i, normal, low, high, upper, lower)
    if len(faces) > optics.tiled_by.shape[1]:
        _choose_variants(b, optics, c)
    if not optics.is_plain[c]:
        for i in range(lanes):
            is_free = f32(b.held[i] == 0)
            b.hit[i] = (b.hit[i] if is_free else i32(0)) | abs(b.held[i])
            b.distance[i] *= is_free
        for i in range(u64(b.count)):
            face = faces[_face_number(b.hit[i])]
            b.roughness[i], b.diffuse[i] = face.roughness, face.diffuse
    for i in range(u64(b.count)):
        face = faces[_face_number(b.hit[i])]
        b.nx[i], b.ny[i], b.nz[i] = face.nx, face.ny, face.nz
        b.ratio[i], b.reflectivity[i] = face.index_ratio, face.reflectivity


@inline
def _fly(b: Any, i: int, absorption_per_mm: f32, radius: f32, wall_y: f32) -> Vector:
    """Move a photon to its face, and return the normal there."""
    distance = b.distance[i] if b.distance[i] > ZERO else ZERO
    point = along(_point(b, i), _direction(b, i), distance)
    b.x[i], b.y[i], b.z[i] = point
    b.reach[i] -= distance * absorption_per_mm
    b.bounces[i] += i32(1)
    # A wall's own normal is zero. A choice between the two would become a slow masked store.
    curved = wall_normal(point, radius, wall_y) if _face_number(b.hit[i]) == u32(WALL) else (ZERO, ZERO, ZERO)
    return along(_normal(b, i), curved, ONE)


@inline
def _settle(b: Any, i: int, stays: bool) -> None:
    leaving = i32((b.hit[i] & i32(2**_OUTCOME_BITS - 1)) + STAYS)
    outcome = i32(STAYS) if stays else leaving
    outcome = i32(LOST) if b.bounces[i] > i32(MOST_BOUNCES) else outcome
    b.outcome[i] = i32(BULK) if b.reach[i] < ZERO else outcome


@inline
def _normal(b: Any, i: int) -> Vector:
    return b.nx[i], b.ny[i], b.nz[i]


@inline
def _draw_bits(b: Any, i: int) -> u32:
    bits, b.s0[i], b.s1[i] = advance(b.s0[i], b.s1[i])
    return bits


@inline
def _draw_facets(b: Any, lanes: u64) -> None:
    for i in range(lanes):
        b.fz[i], chance = half_intervals(_draw_bits(b, i))
        b.fx[i], b.fy[i] = draw_tilt(b.roughness[i], _draw_bits(b, i), chance)
    for i in range(lanes):
        b.fx[i], b.fy[i], b.fz[i] = lean(_normal(b, i), b.fx[i], b.fy[i], b.fz[i])


@inline
def _skip_facets(b: Any, lanes: u64) -> None:
    """A polished face is its own facet. The random stream moves on as if one had been drawn."""
    for i in range(lanes):
        _draw_bits(b, i)
        _draw_bits(b, i)
        b.fx[i], b.fy[i], b.fz[i] = _normal(b, i)


@inline
def _meet_surfaces(b: Any, lanes: u64) -> None:
    for i in range(lanes):
        chances = unit_interval(_draw_bits(b, i)), unit_interval(_draw_bits(b, i))
        surface = b.ratio[i], b.reflectivity[i], b.diffuse[i] != 0
        (b.dx[i], b.dy[i], b.dz[i]), state, b.diffuse[i] = meet_surface(
            _direction(b, i), _normal(b, i), (b.fx[i], b.fy[i], b.fz[i]), b.held[i] < 0, *surface, *chances
        )
        b.held[i] = i32(i32(0 if state == GONE else state) * b.hit[i])
        _settle(b, i, state != GONE)


@inline
def _scatter(b: Any, lanes: u64) -> None:
    scattered = i32(0)
    for i in range(lanes):
        scattered = i32(scattered + b.diffuse[i])
    if scattered * LANES < b.count:  # so few that it is quicker to take them one by one
        for i in range(lanes):
            b.chosen[i] = _draw_bits(b, i)
        for start in range(u64(0), lanes, u64(LANES)):
            if lanes_between(b.diffuse, start, 1, 1)[1]:
                for i in range(start, start + u64(LANES)):
                    if b.diffuse[i]:
                        b.dx[i], b.dy[i], b.dz[i] = draw_lambertian(_normal(b, i), b.chosen[i])
        return
    for i in range(lanes):
        # A blend in arithmetic, since a choice would become a slow masked store.
        share, new = f32(b.diffuse[i]), draw_lambertian(_normal(b, i), _draw_bits(b, i))
        b.dx[i], b.dy[i], b.dz[i] = along(scaled(new, share), _direction(b, i), ONE - share)


@subroutine
def _bounce(b: Any, optics: Optics, c: int) -> None:
    radius, wall_y = optics.cells[c].wall_radius, optics.cells[c].wall_y
    absorption_per_mm, lanes = optics.absorption_per_mm[c], _whole_vectors(b.count)
    if optics.is_plain[c]:
        for i in range(lanes):
            normal = _fly(b, i, absorption_per_mm, radius, wall_y)
            (b.dx[i], b.dy[i], b.dz[i]), reflected = meet_face(
                _direction(b, i), normal, b.ratio[i], b.reflectivity[i], unit_interval(_draw_bits(b, i))
            )
            _settle(b, i, reflected)
    else:
        # Short loops, since the processor overlaps their turns better than those of one long loop.
        for i in range(lanes):
            b.nx[i], b.ny[i], b.nz[i] = _fly(b, i, absorption_per_mm, radius, wall_y)
        if optics.is_rough[c]:
            _draw_facets(b, lanes)
        else:
            _skip_facets(b, lanes)
        _meet_surfaces(b, lanes)
        if optics.is_diffuse[c]:
            _scatter(b, lanes)
    for i in range(u64(b.count), lanes):
        b.outcome[i] = NONE


@inline
def _choose(b: Any, low: int, high: int) -> u64:
    """List in `b.chosen` the photons whose outcome lies in low..high, and return their number."""
    total = u64(0)
    for i in range(u64(0), _whole_vectors(b.count), u64(LANES)):
        lanes, count = lanes_between(b.outcome, i, low, high)
        pack_places(b.chosen, total, i, lanes)
        total += count
    return total


@inline
def _hand_on(b: Any, i: int, to: Any) -> None:
    j = u64(to.count)
    (to.x[j], to.y[j], to.z[j]), (to.dx[j], to.dy[j], to.dz[j]) = _point(b, i), _direction(b, i)
    to.reach[j], to.s0[j], to.s1[j] = b.reach[i], b.s0[i], b.s1[i]
    to.row[j], to.bounces[j], to.held[j] = b.row[i], b.bounces[i], 0
    to.count += 1


@inline
def _close_up(b: Any) -> None:
    """Keep only the photons that stay."""
    at = u64(0)
    for i in range(u64(0), _whole_vectors(b.count), u64(LANES)):
        lanes, count = lanes_between(b.outcome, i, STAYS, STAYS)
        pack(b.x, at, b.x, i, lanes)
        pack(b.y, at, b.y, i, lanes)
        pack(b.z, at, b.z, i, lanes)
        pack(b.dx, at, b.dx, i, lanes)
        pack(b.dy, at, b.dy, i, lanes)
        pack(b.dz, at, b.dz, i, lanes)
        pack(b.reach, at, b.reach, i, lanes)
        pack(b.s0, at, b.s0, i, lanes)
        pack(b.s1, at, b.s1, i, lanes)
        pack(b.row, at, b.row, i, lanes)
        pack(b.bounces, at, b.bounces, i, lanes)
        pack(b.held, at, b.held, i, lanes)
        at += count
    b.count = at


@subroutine
def _remove_leavers(batches: Array, optics: Optics, c: int, tally: Array) -> int:
    """Count the photons that ended, hand on those that crossed, and return how many ended."""
    b, faces = batches[c], optics.faces[c]
    for k in range(_choose(b, LANDS, LANDS)):
        i = b.chosen[k]
        sensors = optics.sensors[u32(faces[_face_number(b.hit[i])].behind)]
        place = find_sensor(_point(b, i), _direction(b, i), _normal(b, i), sensors)
        b.outcome[i] = optics.columns[u32(place)]
        if sensors.dead_reflectivity > ZERO and b.outcome[i] == GAP:
            returns, (b.dx[i], b.dy[i], b.dz[i]), b.s0[i], b.s1[i] = meet_dead_area(
                _normal(b, i), sensors.dead_reflectivity, b.s0[i], b.s1[i]
            )
            if returns:
                b.outcome[i], b.held[i] = STAYS, -b.hit[i]
    ended = _choose(b, 0, tally.shape[1])
    for k in range(ended):
        i = b.chosen[k]
        tally[b.row[i], u32(b.outcome[i])] += 1

    for k in range(_choose(b, CROSSES, CROSSES) if len(batches) > 1 else u64(0)):
        i = b.chosen[k]
        _hand_on(b, i, batches[u32(faces[_face_number(b.hit[i])].behind)])
    _close_up(b)
    return int(ended)


@kernel
def _trace(optics: Optics, flashes: Array, batches: Array, tally: Array) -> int:
    live, f, steps, emitted = 0, 0, 0, START
    while live > 0 or f < len(flashes):
        while live < LIVE and f < len(flashes):
            count = min(LIVE - live, flashes[f].photons - emitted)
            _add_photons(batches[flashes[f].cell], flashes[f], emitted, count)
            live += count
            emitted += count
            if emitted == flashes[f].photons:
                f, emitted = f + 1, 0
        for c in range(len(batches)):
            if batches[c].count:
                steps += batches[c].count
                _find_faces(batches[c], optics, c)
                _bounce(batches[c], optics, c)
                live -= _remove_leavers(batches, optics, c, tally)
    return steps
