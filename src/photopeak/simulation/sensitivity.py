"""The chance that both photons of a pair interact in the crystals, against where they were born."""

import math

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.model import Detector
from photopeak.jit import kernel, subroutine
from photopeak.parallel import ordered_map
from photopeak.simulation.cross_sections import PROCESSES, RAYLEIGH, energy_bin, gamma_tables
from photopeak.simulation.interactions import ELECTRON_KEV, Vector
from photopeak.simulation.matter import Matter, compile_matter
from photopeak.simulation.rays import chord, may_hit, move_to_module, turn_to_module

_DIRECTIONS = 1024  # over a hemisphere, since a pair has no forward end
_JOB_POINTS = 256


def pair_sensitivity(detector: Detector, points: Array, threads: int | None) -> Array:
    """By quadrature over directions. Rayleigh scattering leaves no energy, so it does not count."""
    matter = compile_matter(detector, [])
    tables, e = gamma_tables(list(detector.description.materials.values())), energy_bin(ELECTRON_KEV)
    shares = np.diff(tables.cumulative[:, e], prepend=0)
    attenuation = tables.attenuation[e] * (1 - shares[:, RAYLEIGH::PROCESSES].sum(axis=1))
    per_cell = attenuation[matter.cells["material"]] * matter.cells["scintillates"]
    if array := detector.solid.lattice:
        per_cell *= (array.pixel / array.pitch) ** 2
    # A Fibonacci lattice, crowded towards z = 0, where the few lines that serve a scanner's ends lie.
    place = (np.arange(_DIRECTIONS) + 0.5) / _DIRECTIONS
    z, weights = place**2, 2 * place / _DIRECTIONS
    angle = np.arange(_DIRECTIONS) * math.pi * (3 - math.sqrt(5))
    directions = np.column_stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])

    def job(start: int) -> Array:
        part = np.ascontiguousarray(points[start : start + _JOB_POINTS], float)
        result = np.zeros(len(part))
        _integrate(matter, per_cell, directions, weights, part, result)
        return result

    return np.concatenate(list(ordered_map(job, range(0, len(points), _JOB_POINTS), threads)))


@subroutine
def _interaction_chance(matter: Matter, attenuation: Array, point: Vector, direction: Vector) -> float:
    depth = 0.0
    for m in range(len(matter.modules)):
        module = matter.modules[m]
        if may_hit(module, point, direction):
            ray = move_to_module(module, point), turn_to_module(module, direction)
            for c in range(len(matter.cells)):
                enter, leave, hole_from, hole_to = chord(matter.cells[c], matter.slabs[c], *ray)
                depth += attenuation[c] * max(leave - enter - (hole_to - hole_from), 0.0)
    return 1 - math.exp(-depth)


@kernel
def _integrate(
    matter: Matter, attenuation: Array, directions: Array, weights: Array, points: Array, result: Array
) -> None:
    for p in range(len(points)):
        point = points[p, 0], points[p, 1], points[p, 2]
        for d in range(len(directions)):
            x, y, z = directions[d, 0], directions[d, 1], directions[d, 2]
            chance = _interaction_chance(matter, attenuation, point, (x, y, z))
            if chance > 0:
                result[p] += weights[d] * chance * _interaction_chance(matter, attenuation, point, (-x, -y, -z))
