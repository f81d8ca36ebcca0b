"""The chance that both photons of a pair are detected, by their line or by where they were born."""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel, subroutine
from photopeak._core.parallel import ordered_map
from photopeak.detector.model import Detector
from photopeak.detector.schema import Material
from photopeak.simulation.base.constants import ELECTRON_KEV
from photopeak.simulation.base.matter import Matter, compile_matter
from photopeak.simulation.base.rays import chord, may_hit, move_to_module, turn_to_module
from photopeak.simulation.base.vectors import Vector
from photopeak.simulation.gamma.cross_sections import COMPTON, PROCESSES, RAYLEIGH, energy_bin, gamma_tables

_JOB_POINTS, _JOB_LINES = 256, 100_000
_AGAIN = 1.3  # how much more of the crystal a photon meets once scattered forwards, being softer and aslant


def attenuation_per_mm(materials: list[Material]) -> Array:
    """At 511 keV."""
    return gamma_tables(materials).attenuation[energy_bin(ELECTRON_KEV)]


def _below(threshold_kev: float) -> float:
    """The share of Compton scatters that leave less than this, by Klein and Nishina."""
    cosine = np.linspace(-1, 1, 401)
    kept = 1 / (2 - cosine)
    return float(
        np.average(ELECTRON_KEV * (1 - kept) < threshold_kev, weights=kept**2 * (kept + 1 / kept - 1 + cosine**2))
    )


class PairEfficiency:
    """With the gantry at rest. Rayleigh scattering leaves no energy, so it does not count."""

    def __init__(self, detector: Detector, threshold_kev: float, threads: int | None) -> None:
        self._matter, self._threads = compile_matter(detector, []), threads
        tables, e = gamma_tables(list(detector.description.materials.values())), energy_bin(ELECTRON_KEV)
        shares = np.diff(tables.cumulative[:, e], prepend=0)
        attenuation = tables.attenuation[e] * (1 - shares[:, RAYLEIGH::PROCESSES].sum(axis=1))
        self._per_cell = attenuation[self._matter.cells["material"]] * self._matter.cells["scintillates"]
        material = list(detector.description.materials).index(detector.description.crystal.material)
        own = shares[material]
        self._weak = float(own[COMPTON::PROCESSES].sum() / (1 - own[RAYLEIGH::PROCESSES].sum()) * _below(threshold_kev))
        if array := detector.solid.lattice:
            self._per_cell *= (array.pixel / array.pitch) ** 2

    def at_points(self, points: Array, directions: Array, weights: Array) -> Array:
        """By quadrature over the directions of a hemisphere."""

        def job(start: int) -> Array:
            part = np.ascontiguousarray(points[start : start + _JOB_POINTS], float)
            result = np.zeros(len(part))
            _integrate(self._matter, self._per_cell, self._weak, directions, weights, part, result)
            return result

        return np.concatenate(list(ordered_map(job, range(0, len(points), _JOB_POINTS), self._threads)))

    def along_lines(self, endpoints: Array) -> Array:
        """For pairs born where each line [n, 6] comes nearest to the z axis."""

        def job(start: int) -> Array:
            part = np.ascontiguousarray(endpoints[start : start + _JOB_LINES], np.float32)
            result = np.zeros(len(part), np.float32)
            _along_lines(self._matter, self._per_cell, self._weak, part, result)
            return result

        return np.concatenate(list(ordered_map(job, range(0, len(endpoints), _JOB_LINES), self._threads)))


@subroutine
def _interaction_chance(matter: Matter, attenuation: Array, weak: float, point: Vector, direction: Vector) -> float:
    depth = 0.0
    for m in range(len(matter.modules)):
        module = matter.modules[m]
        if may_hit(module, point, direction):
            ray = move_to_module(module, point), turn_to_module(module, direction)
            for c in range(len(matter.cells)):
                enter, leave, hole_from, hole_to = chord(matter.cells[c], matter.slabs[c], *ray)
                depth += attenuation[c] * max(leave - enter - (hole_to - hole_from), 0.0)
    if depth == 0:
        return 0.0
    # A weak first scatter passes the threshold only if the photon strikes again, in what remains of the crystal.
    through = math.exp(-depth)
    return 1 - through - weak * (through - math.exp(-_AGAIN * depth)) / (_AGAIN - 1)


@subroutine
def _pair_chance(matter: Matter, attenuation: Array, weak: float, point: Vector, x: float, y: float, z: float) -> float:
    chance = _interaction_chance(matter, attenuation, weak, point, (x, y, z))
    return chance * _interaction_chance(matter, attenuation, weak, point, (-x, -y, -z)) if chance > 0 else 0.0


@kernel
def _integrate(
    matter: Matter, attenuation: Array, weak: float, directions: Array, weights: Array, points: Array, result: Array
) -> None:
    for p in range(len(points)):
        point = points[p, 0], points[p, 1], points[p, 2]
        for d in range(len(directions)):
            x, y, z = directions[d, 0], directions[d, 1], directions[d, 2]
            result[p] += weights[d] * _pair_chance(matter, attenuation, weak, point, x, y, z)


@kernel
def _along_lines(matter: Matter, attenuation: Array, weak: float, endpoints: Array, result: Array) -> None:
    for k in range(len(endpoints)):
        a, b, c = np.float64(endpoints[k, 0]), np.float64(endpoints[k, 1]), np.float64(endpoints[k, 2])
        x, y, z = endpoints[k, 3] - a, endpoints[k, 4] - b, endpoints[k, 5] - c
        share, length = -(a * x + b * y) / (x * x + y * y), math.sqrt(x * x + y * y + z * z)
        if math.isfinite(share):
            point = a + share * x, b + share * y, c + share * z
            result[k] = _pair_chance(matter, attenuation, weak, point, x / length, y / length, z / length)
