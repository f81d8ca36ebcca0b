"""The GPU's light tracer: photon.py's physics, with the random numbers that the CPU's tracer draws.

A thread follows a run of photons. Each turn of its one loop is a step from face to face, and the next photon starts
as soon as one ends, so that a warp does not wait for its longest-lived.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numpy import int32 as i32
from numpy import uint32 as u32

from photopeak._core.arrays import Array
from photopeak._core.gpu.launch import Resident, atomic_add, cuda_kernel, launch, taking_turns, to_gpu, to_host
from photopeak._core.jit import inline
from photopeak.simulation.base.random import advance, half_intervals, unit_interval
from photopeak.simulation.base.series import ZERO
from photopeak.simulation.base.vectors import along
from photopeak.simulation.optics.cell_exit import find_face
from photopeak.simulation.optics.faces import BULK, CROSSES, GAP, LANDS, LOST, STAYS, WALL, Optics
from photopeak.simulation.optics.photon import (
    FREE,
    GONE,
    HELD_OUTSIDE,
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
    wall_normal,
)

_RUN = 64  # photons for each thread
_FEWEST_ROWS = 256  # a smaller tally is kept in several copies, or all threads would queue to add to one row


class _Work(NamedTuple):
    flashes: Array
    ends: Array  # [flash]: the photons in it and in all before it
    tallies: Array  # [copy, row, column]
    steps: Array  # [copy]


def trace(resident: Resident, optics: Optics, flashes: Array, tally: Array) -> int:
    flashes = flashes[flashes["photons"] > 0]
    if not len(flashes):
        return 0
    ends, copies = np.cumsum(flashes["photons"], dtype=np.int64), -(-_FEWEST_ROWS // len(tally))
    with taking_turns():
        work = to_gpu(_Work(flashes, ends, np.zeros((copies, *tally.shape), u32), np.zeros(_FEWEST_ROWS, np.uint64)))
        launch(_trace, -(-int(ends[-1]) // _RUN), resident(optics), work)
        tallies, steps = to_host(work.tallies), to_host(work.steps)
    for copy in tallies:
        tally += copy
    return int(steps.sum())


@cuda_kernel
def _trace(optics: Optics, work: _Work) -> None:
    _follow_run(optics, work, cuda.grid(1))


@inline
def _bounce(
    optics: Optics, c: u32, face: Any, normal: Vector, direction: Vector, state: i32, s0: u32, s1: u32
) -> tuple[Vector, i32, u32, u32]:
    bits, s0, s1 = advance(s0, s1)
    if optics.is_plain[c]:
        direction, reflected = meet_face(direction, normal, face.index_ratio, face.reflectivity, unit_interval(bits))
        return direction, i32(FREE if reflected else GONE), s0, s1
    azimuth, chance = half_intervals(bits)
    bits, s0, s1 = advance(s0, s1)
    cosine, sine = draw_tilt(face.roughness, bits, chance)
    bits, s0, s1 = advance(s0, s1)
    cover_bits, s0, s1 = advance(s0, s1)
    facet, surface = lean(normal, cosine, sine, azimuth), (face.index_ratio, face.reflectivity, face.diffuse != 0)
    direction, state, scatters = meet_surface(
        direction, normal, facet, state == HELD_OUTSIDE, *surface, unit_interval(bits), unit_interval(cover_bits)
    )
    if optics.is_diffuse[c]:
        bits, s0, s1 = advance(s0, s1)
        direction = draw_lambertian(normal, bits) if scatters else direction
    return direction, state, s0, s1


@inline
def _flash_of(ends: Array, photon: int) -> int:
    low, high = 0, len(ends) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ends[middle] <= photon else (low, middle)
    return low


@inline
def _follow_run(optics: Optics, work: _Work, thread: int) -> None:
    photon, ends, tally = thread * _RUN, work.ends, work.tallies[thread % len(work.tallies)]
    last, k = min(photon + _RUN, ends[len(ends) - 1]), _flash_of(ends, photon)
    point = direction = ZERO, ZERO, ZERO
    reach, state, bounces, steps = ZERO, i32(FREE), i32(0), 0
    c = f = s0 = s1 = row = u32(0)
    while photon < last:
        if bounces == 0:
            k += ends[k] == photon
            flash = work.flashes[k]
            direction, reach, s0, s1 = emit(flash.key[0], flash.key[1], u32(photon - ends[k] + flash.photons))
            point, c, row, state = (flash.at[0], flash.at[1], flash.at[2]), u32(flash.cell), u32(flash.row), i32(FREE)
        if state == FREE:
            distance, f = find_face(optics, c, point, direction)
            point, reach = along(point, direction, distance), reach - distance * optics.absorption_per_mm[c]
        cell, face, bounces = optics.cells[c], optics.faces[c, f], i32(bounces + 1)
        normal = wall_normal(point, cell.wall_radius, cell.wall_y) if f == WALL else (face.nx, face.ny, face.nz)
        direction, state, s0, s1 = _bounce(optics, c, face, normal, direction, state, s0, s1)

        outcome = face.outcome if state == GONE else i32(STAYS)
        outcome = i32(BULK) if reach < ZERO else i32(LOST) if bounces > MOST_BOUNCES else outcome
        if outcome == LANDS:
            sensors = optics.sensors[face.behind]
            outcome = optics.columns[find_sensor(point, direction, normal, sensors)]
            if sensors["dead_reflectivity"] > ZERO and outcome == GAP:
                returns, direction, s0, s1 = meet_dead_area(normal, sensors["dead_reflectivity"], s0, s1)
                if returns:
                    outcome, state = i32(STAYS), i32(HELD_OUTSIDE)
        if outcome == CROSSES:
            c, state = u32(face.behind), i32(FREE)
        elif outcome != STAYS:
            atomic_add(tally, (row, u32(outcome)), u32(1))
            photon, steps, bounces = photon + 1, steps + int(bounces), i32(0)
    atomic_add(work.steps, thread % _FEWEST_ROWS, np.uint64(steps))
