"""Gamma transport: from a decay to the energy that it leaves in each module, and where."""

import math
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import START, inline, kernel, subroutine
from photopeak.data.events import ABSORBED, BACKGROUND, IN_PHANTOM, SCATTERED
from photopeak.detector import isotopes
from photopeak.detector.model import Detector
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.constants import ELECTRON_KEV
from photopeak.simulation.base.matter import Matter, with_phantom_limit
from photopeak.simulation.base.random import deflect, draw_direction, draw_uniform, start_stream
from photopeak.simulation.base.rays import move_to_module
from photopeak.simulation.base.vectors import Vector, along, scaled
from photopeak.simulation.gamma import cross_sections as process
from photopeak.simulation.gamma.collisions import PHANTOM, next_collision
from photopeak.simulation.gamma.cross_sections import CUT_KEV, GammaTables, energy_bin, gamma_tables
from photopeak.simulation.gamma.electrons import kept_share
from photopeak.simulation.gamma.interactions import (
    sample_bremsstrahlung,
    sample_compton,
    sample_fluorescence,
    sample_rayleigh,
)
from photopeak.simulation.gamma.positrons import NON_COLLINEARITY_RAD, solid_walls, stop_positron
from photopeak.simulation.gamma.slowing import slowing_steps, straight_reach
from photopeak.simulation.sources.decays import QUANTILES
from photopeak.simulation.sources.emitters import Emitters, draw_decay

# Energy left at one point of a scintillator, in its module's frame.
DEPOSIT = np.dtype(
    [
        ("primary", "i8"),
        ("at", "f4", 3),
        ("kev", "f4"),
        ("path_mm", "f4"),  # that light in a vacuum would have gone since the decay
        ("module", "i2"),
        ("cell", "i2"),
        ("is_partner", "u1"),  # it comes from the second photon of a pair
        ("kind", "u1"),  # ABSORBED or SCATTERED if the decay's own gamma ray struck here; 0 otherwise
        ("origin", "u1"),
    ],
    align=True,
)
PHOTON = np.dtype(
    [
        ("point", "f8", 3),
        ("direction", "f8", 3),
        ("kev", "f8"),
        ("path_mm", "f8"),
        ("is_partner", "u1"),
        ("is_own", "u1"),
        ("origin", "u1"),
    ],
    align=True,
)
STACK = 64  # photons waiting; each takes at least CUT_KEV, and a full stack keeps the energy local


class Transport(NamedTuple):
    source: Emitters
    matter: Matter
    tables: GammaTables
    steps: Array
    reaches: Array
    walls: Array


def prepare_transport(detector: Detector, source: Emitters, matter: Matter) -> Transport:
    materials = list(detector.description.materials.values())
    tables = gamma_tables(materials)
    tables = tables._replace(attenuation=with_phantom_limit(tables.attenuation, matter))
    steps = slowing_steps([*materials, detector.description.materials["water"]])
    return Transport(source, matter, tables, steps, straight_reach(steps), solid_walls(len(materials)))


def find_deposits(transport: Transport, seed: int, purpose: int, primaries: range) -> Array:
    """The deposits of these primaries, in order."""
    state, stack = np.zeros(2, np.uint32), np.zeros(STACK, PHOTON)
    parts: list[Array] = []
    start = primaries.start
    while not parts or start < primaries.stop:
        deposits = np.empty(min(4 * (primaries.stop - start), 1 << 20) + 4096, DEPOSIT)
        start, count = transport_primaries(transport, seed, purpose, start, primaries.stop, state, stack, deposits)
        parts.append(deposits[:count])
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


@inline
def _push(stack: Array, waiting: int, point: Vector, direction: Vector, kev: float, tags: tuple[int, int, int]) -> int:
    photon = stack[waiting]
    photon.point[0], photon.point[1], photon.point[2] = point
    photon.direction[0], photon.direction[1], photon.direction[2] = direction
    photon.kev, photon.path_mm = kev, 0.0
    photon.is_partner, photon.is_own, photon.origin = tags
    return waiting + 1


@inline
def _record(
    deposit: Any,
    transport: Transport,
    state: Array,
    point: Vector,
    kev: float,
    module: int,
    cell: int,
    tags: tuple[int, int, int],
) -> None:
    deposit.at[0], deposit.at[1], deposit.at[2] = at = move_to_module(transport.matter.modules[module], point)
    deposit.kev = kev * kept_share(transport.matter, transport.reaches, state, cell, at, kev)
    deposit.module, deposit.cell = module, cell
    deposit.is_partner, deposit.kind, deposit.origin = tags


@subroutine
def _beta_kev(state: Array, spectrum: Array) -> float:
    place = draw_uniform(state) * (QUANTILES - 1)
    k = int(place)
    return spectrum[k] + (place - k) * (spectrum[k + 1] - spectrum[k])


@inline
def _decay(transport: Transport, state: Array, stack: Array, deposits: Array, count: int) -> tuple[int, int]:
    """Put one decay's photons on the stack. Returns their number, and the new number of deposits."""
    source, matter, waiting = transport.source, transport.matter, START
    e, birth, direction, home_module, home_cell = draw_decay(state, source, matter)
    if e == NONE:
        return waiting, count
    origin = START if home_cell == NONE else BACKGROUND
    first, last = source.emitters[e].emissions[0], source.emitters[e].emissions[1]
    for k in range(first, last):
        emission, point, module, cell, left = source.emissions[k], birth, home_module, home_cell, 0.0
        direction = direction if k == first else draw_direction(state)
        if emission.chance < 1 and draw_uniform(state) > emission.chance:
            left = emission.kev if emission.kind == isotopes.GAMMA_OR_ELECTRON else 0.0
        elif emission.kind == isotopes.ELECTRON:
            left = _beta_kev(state, emission.spectrum)
        else:
            kev, cosine = emission.kev, 1.0
            if emission.kind == isotopes.POSITRON:
                kev = _beta_kev(state, emission.spectrum)
                point, module, cell, left = stop_positron(matter, transport.steps, transport.walls, state, birth, kev)
                if module == NONE:
                    continue
                kev, cosine = ELECTRON_KEV, 1 + NON_COLLINEARITY_RAD**2 * math.log(draw_uniform(state))
            if emission.kind in (isotopes.PAIR, isotopes.POSITRON):
                waiting = _push(
                    stack, waiting, point, deflect(state, scaled(direction, -1.0), cosine), kev, (1, 1, origin)
                )
            waiting = _push(stack, waiting, point, direction, kev, (0, 1, origin))
        if left > 0 and cell != NONE and count < len(deposits):
            _record(deposits[count], transport, state, point, left, module, cell, (0, 0, origin))
            deposits[count].path_mm = 0.0
            count += 1
    return waiting, count


@inline
def _follow(transport: Transport, state: Array, stack: Array, waiting: int, deposits: Array, count: int) -> int:
    """Follow the waiting photons and all that they give rise to. Returns the new number of deposits."""
    matter, tables = transport.matter, transport.tables
    while waiting:
        waiting -= 1
        photon = stack[waiting]
        point, kev = (photon.point[0], photon.point[1], photon.point[2]), photon.kev
        direction = photon.direction[0], photon.direction[1], photon.direction[2]
        is_partner, is_own, origin = int(photon.is_partner), photon.is_own, int(photon.origin)
        has_struck, path_mm = not is_own, photon.path_mm
        while kev > 0 and count < len(deposits):
            e = energy_bin(kev)
            distance, module, material, cell = next_collision(matter, tables.attenuation[e], state, point, direction)
            if module == NONE:
                break
            point, origin = (
                along(point, direction, distance),
                origin | IN_PHANTOM * (module == PHANTOM and not has_struck),
            )
            path_mm, waited = path_mm + distance, waiting
            choice, chance = 0, draw_uniform(state)
            while tables.cumulative[material, e, choice] < chance:
                choice += 1
            element, happens = divmod(choice, process.PROCESSES)

            axis, left, kept, tags = tables.momentum_squared, kev, 0.0, (is_partner, 0, origin)
            if happens == process.RAYLEIGH:
                cosine = sample_rayleigh(state, kev, axis, tables.rayleigh[material, element])
                direction = deflect(state, direction, cosine)
                continue
            if happens == process.COMPTON:
                kept, cosine = sample_compton(state, kev, axis, tables.binding[material, element])
                direction, kept = deflect(state, direction, cosine), kept if kept > CUT_KEV else 0.0
                left -= kept
            if waiting + 3 <= len(stack):
                if happens == process.PHOTOELECTRIC:
                    x_ray = sample_fluorescence(state, kev, tables.k_shell[material, element])
                    if x_ray:
                        waiting, left = _push(stack, waiting, point, draw_direction(state), x_ray, tags), left - x_ray
                elif happens == process.PAIR and kev > 2 * ELECTRON_KEV:
                    heading = draw_direction(state)
                    waiting = _push(stack, waiting, point, heading, ELECTRON_KEV, tags)
                    waiting = _push(stack, waiting, point, scaled(heading, -1.0), ELECTRON_KEV, tags)
                    left -= 2 * ELECTRON_KEV
                radiated = sample_bremsstrahlung(state, left, tables.mean_z[material])
                if radiated:
                    waiting, left = _push(stack, waiting, point, draw_direction(state), radiated, tags), left - radiated
            for k in range(waited, waiting):
                stack[k].path_mm = path_mm
            if cell != NONE:
                deposits[count].path_mm = path_mm
                kind = (SCATTERED if happens == process.COMPTON else ABSORBED) if is_own else 0
                _record(deposits[count], transport, state, point, left, module, cell, (is_partner, kind, origin))
                count, has_struck = count + 1, True
            kev = kept
    return count


@kernel
def transport_primaries(
    transport: Transport, seed: int, purpose: int, start: int, stop: int, state: Array, stack: Array, deposits: Array
) -> tuple[int, int]:
    """Returns the first primary that found no room in `deposits`, and the number of deposits."""
    count = START
    for primary in range(start, stop):
        start_stream(state, seed, purpose, primary)
        before = count
        waiting, count = _decay(transport, state, stack, deposits, count)
        count = _follow(transport, state, stack, waiting, deposits, count)
        if count == len(deposits):
            return primary, before
        for d in range(before, count):
            deposits[d].primary = primary
    return stop, count
