"""The chance that both photons of a pair are detected, by their line."""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel, subroutine
from photopeak._core.parallel import ordered_map
from photopeak.detector.model import Detector
from photopeak.detector.schema import Material
from photopeak.simulation.base.constants import ELECTRON_KEV
from photopeak.simulation.base.matter import Matter, compile_matter, turn_gantry
from photopeak.simulation.base.rays import chord, may_hit, move_to_module, turn_to_module
from photopeak.simulation.base.vectors import Vector
from photopeak.simulation.gamma.cross_sections import COMPTON, PROCESSES, RAYLEIGH, energy_bin, gamma_tables

_JOB_LINES = 50_000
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
    """Rayleigh scattering leaves no energy, so it does not count."""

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
        self.attenuation_per_mm = float(self._per_cell.max())

    def along_lines(self, endpoints: Array, gantry_deg: float = 0.0) -> Array:
        """For pairs born where each line [n, 6] comes nearest to the z axis.

        It is fastest where lines that lie above each other follow each other.
        """
        matter = turn_gantry(self._matter, gantry_deg) if gantry_deg else self._matter
        result = np.zeros(len(endpoints), np.float32)

        def job(start: int) -> None:
            rows, near = slice(start, start + _JOB_LINES), np.empty(2 * len(matter.modules), np.int64)
            part = np.ascontiguousarray(endpoints[rows], np.float32)
            _along_lines(matter, self._per_cell, self._weak, part, near, result[rows])

        list(ordered_map(job, range(0, len(endpoints), _JOB_LINES), self._threads))
        return result


@subroutine
def _interaction_chance(
    matter: Matter, modules: Array, attenuation: Array, weak: float, point: Vector, direction: Vector
) -> float:
    depth = 0.0
    for m in modules:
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
def _modules_near(modules: Array, line: Array, near: Array) -> tuple[int, int]:
    """Seen along z. Those ahead fill `near` from its start and those behind from its end; returns where both stop."""
    x, y = np.float64(line[3] - line[0]), np.float64(line[4] - line[1])
    run, ahead, behind = math.sqrt(x * x + y * y), 0, len(near)
    for m in range(len(modules)):
        centre, reach = modules[m].centre, modules[m].radius * run
        if abs((centre[0] - line[0]) * y - (centre[1] - line[1]) * x) <= reach:
            if centre[0] * x + centre[1] * y > -reach:
                near[ahead] = m
                ahead += 1
            if centre[0] * x + centre[1] * y < reach:
                behind -= 1
                near[behind] = m
    return ahead, behind


@kernel
def _along_lines(matter: Matter, attenuation: Array, weak: float, endpoints: Array, near: Array, result: Array) -> None:
    ahead, behind, seen_along_z = 0, 0, (math.nan, math.nan, math.nan, math.nan)
    for k in range(len(endpoints)):
        a, b, c = np.float64(endpoints[k, 0]), np.float64(endpoints[k, 1]), np.float64(endpoints[k, 2])
        x, y, z = endpoints[k, 3] - a, endpoints[k, 4] - b, endpoints[k, 5] - c
        share, length = -(a * x + b * y) / (x * x + y * y), math.sqrt(x * x + y * y + z * z)
        if not math.isfinite(share):
            continue
        if (a, b, x, y) != seen_along_z:
            seen_along_z = a, b, x, y
            ahead, behind = _modules_near(matter.modules, endpoints[k], near)
        point, x, y, z = (a + share * x, b + share * y, c + share * z), x / length, y / length, z / length
        chance = _interaction_chance(matter, near[:ahead], attenuation, weak, point, (x, y, z))
        if chance > 0:
            result[k] = chance * _interaction_chance(matter, near[behind:], attenuation, weak, point, (-x, -y, -z))
