"""Gamma transport: from a primary to the energy that it leaves in each module, and where."""

import math
from typing import Any

import numpy as np

from photopeak.arrays import Array
from photopeak.data.events import ABSORBED, SCATTERED
from photopeak.jit import START, inline, kernel, subroutine
from photopeak.simulation.cross_sections import (
    COMPTON,
    CUT_KEV,
    PAIR,
    PHOTOELECTRIC,
    PROCESSES,
    RAYLEIGH,
    GammaTables,
    energy_bin,
)
from photopeak.simulation.geometry import NONE, Geometry
from photopeak.simulation.interactions import (
    ELECTRON_KEV,
    Vector,
    deflect,
    sample_bremsstrahlung,
    sample_compton,
    sample_fluorescence,
    sample_rayleigh,
)
from photopeak.simulation.random import draw_direction, draw_uniform, start_stream
from photopeak.simulation.rays import along, chord, may_hit, move_to_module, turn_to_module
from photopeak.simulation.sources import sample_ray

# Energy left at one point of a scintillator, in its module's frame.
DEPOSIT = np.dtype(
    [
        ("primary", "i8"),
        ("at", "f4", 3),
        ("kev", "f4"),
        ("module", "i4"),
        ("cell", "i4"),
        ("gamma", "u1"),  # which of the primary's gamma rays it comes from
        ("kind", "u1"),  # ABSORBED or SCATTERED if that ray itself struck here; 0 for its X-rays
    ],
    align=True,
)
_PHOTON = np.dtype([("point", "f8", 3), ("direction", "f8", 3), ("kev", "f8")], align=True)
_STACK = 64  # photons waiting; each takes at least CUT_KEV, and a full stack keeps the energy local


def transport(
    geometry: Geometry, tables: GammaTables, emitters: Array, seed: int, purpose: int, primaries: range
) -> Array:
    """The deposits of these primaries, in order."""
    state, stack = np.zeros(2, np.uint32), np.zeros(_STACK, _PHOTON)
    parts: list[Array] = []
    start = primaries.start
    while not parts or start < primaries.stop:
        deposits = np.empty(min(2 * (primaries.stop - start), 1 << 20) + 4096, DEPOSIT)
        start, count = _transport(
            geometry, tables, emitters, seed, purpose, start, primaries.stop, state, stack, deposits
        )
        parts.append(deposits[:count])
    return np.concatenate(parts)


@subroutine
def _next_collision(
    geometry: Geometry, attenuation: Array, state: Array, point: Vector, direction: Vector
) -> tuple[float, int, int]:
    """The distance to the next interaction, with its module and cell; NONE if the ray leaves.

    Each cell on the ray draws its own free path and the nearest wins. That is exact, and nothing is
    stepped across a boundary, so no ray can stick on one.
    """
    nearest, found_module, found_cell = math.inf, NONE, NONE
    for m in range(len(geometry.modules)):
        module = geometry.modules[m]
        if not may_hit(module, point, direction):
            continue
        local_point, local_direction = move_to_module(module, point), turn_to_module(module, direction)
        for c in range(len(geometry.cells)):
            enter, leave, hole_from, hole_to = chord(geometry, c, local_point, local_direction)
            if enter >= min(leave, nearest):
                continue
            distance = enter - math.log(draw_uniform(state)) / attenuation[geometry.cells[c].material]
            if distance > hole_from:
                distance += hole_to - hole_from
            if distance < min(leave, nearest):
                nearest, found_module, found_cell = distance, m, c
    return nearest, found_module, found_cell


@inline
def _push(stack: Array, waiting: int, point: Vector, direction: Vector, kev: float) -> int:
    photon = stack[waiting]
    photon.point[0], photon.point[1], photon.point[2] = point
    photon.direction[0], photon.direction[1], photon.direction[2] = direction
    photon.kev = kev
    return waiting + 1


@inline
def _vector(values: Any) -> Vector:
    return values[0], values[1], values[2]


@subroutine
def _follow(geometry: Geometry, tables: GammaTables, state: Array, stack: Array, deposits: Array, count: int) -> int:
    """Follow the photon in `stack[0]` and all that it gives rise to. Returns the new number of deposits."""
    waiting, is_primary = 1, True
    while waiting:
        waiting -= 1
        point, direction = _vector(stack[waiting].point), _vector(stack[waiting].direction)
        kev = stack[waiting].kev
        while kev > 0 and count < len(deposits):
            e = energy_bin(kev)
            distance, m, c = _next_collision(geometry, tables.attenuation[e], state, point, direction)
            if m == NONE:
                break
            point, material = along(point, direction, distance), geometry.cells[c].material
            choice, chance = 0, draw_uniform(state)
            while tables.cumulative[material, e, choice] < chance:
                choice += 1
            element, process = divmod(choice, PROCESSES)

            axis, left, kept = tables.momentum_squared, kev, 0.0
            if process == RAYLEIGH:
                cosine = sample_rayleigh(state, kev, axis, tables.rayleigh[material, element])
                direction = deflect(state, direction, cosine)
                continue
            if process == COMPTON:
                kept, cosine = sample_compton(state, kev, axis, tables.binding[material, element])
                direction, kept = deflect(state, direction, cosine), kept if kept > CUT_KEV else 0.0
                left -= kept
            if waiting + 3 <= len(stack):
                if process == PHOTOELECTRIC:
                    x_ray = sample_fluorescence(state, kev, tables.k_shell[material, element])
                    if x_ray:
                        waiting, left = (
                            _push(stack, waiting, point, draw_direction(state), x_ray),
                            left - x_ray,
                        )
                elif process == PAIR and kev > 2 * ELECTRON_KEV:
                    x, y, z = draw_direction(state)
                    waiting = _push(stack, waiting, point, (x, y, z), ELECTRON_KEV)
                    waiting = _push(stack, waiting, point, (-x, -y, -z), ELECTRON_KEV)
                    left -= 2 * ELECTRON_KEV
                radiated = sample_bremsstrahlung(state, left, tables.mean_z[material])
                if radiated:
                    waiting = _push(stack, waiting, point, draw_direction(state), radiated)
                    left -= radiated
            if geometry.cells[c].scintillates:
                deposit = deposits[count]
                deposit.at[0], deposit.at[1], deposit.at[2] = move_to_module(geometry.modules[m], point)
                deposit.kev, deposit.module, deposit.cell = left, m, c
                deposit.kind = (SCATTERED if process == COMPTON else ABSORBED) if is_primary else 0
                count += 1
            kev = kept
        is_primary = False
    return count


@kernel
def _transport(
    geometry: Geometry,
    tables: GammaTables,
    emitters: Array,
    seed: int,
    purpose: int,
    start: int,
    stop: int,
    state: Array,
    stack: Array,
    deposits: Array,
) -> tuple[int, int]:
    """Returns the first primary that found no room in `deposits`, and the number of deposits."""
    count = START
    for primary in range(start, stop):
        start_stream(state, seed, purpose, primary)
        emitter = emitters[int(draw_uniform(state) * len(emitters))]
        point, direction = sample_ray(state, emitter)
        before = count
        for gamma in range(emitter.gammas):
            _push(stack, 0, point, direction, emitter.kev)
            first, count = count, _follow(geometry, tables, state, stack, deposits, count)
            for d in range(first, count):
                deposits[d].primary, deposits[d].gamma = primary, gamma
            direction = -direction[0], -direction[1], -direction[2]
        if count == len(deposits):
            return primary, before
    return stop, count
