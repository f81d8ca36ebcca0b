"""The chance that both photons of a pair are detected, by their line."""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel, subroutine
from photopeak._core.parallel import ordered_map
from photopeak.detector.model import Detector
from photopeak.detector.schema import Material
from photopeak.detector.solid import Solid
from photopeak.simulation.base.constants import ELECTRON_KEV
from photopeak.simulation.base.matter import Matter, compile_matter, turn_gantry
from photopeak.simulation.base.rays import chord, may_hit, move_to_module, turn_to_module
from photopeak.simulation.base.vectors import Vector, along, dot
from photopeak.simulation.gamma.cross_sections import COMPTON, PROCESSES, RAYLEIGH, gamma_tables, plain_energy_bin

_JOB_LINES = 50_000
_AGAIN = 1.3  # how much more of the crystal a photon meets once scattered forwards, being softer and aslant
_AHEAD = 0.65  # of the thickness, that lies beyond a typical first interaction
_ALONG_CHORD = 0.12, 0.48  # Gauss's points, for first scatters that leave enough crystal for a second
_FAR = 5.0  # from a side, in mean sideways paths


def attenuation_per_mm(materials: list[Material]) -> Array:
    """At 511 keV."""
    return gamma_tables(materials).attenuation[plain_energy_bin(ELECTRON_KEV)]


def _scatters(threshold_kev: float) -> tuple[Array, Array]:
    """Cosines, and the share of Compton scatters that has each and leaves less than this, by Klein and Nishina."""
    cosine = np.linspace(-1, 1, 401)
    kept = 1 / (2 - cosine)
    weights = kept**2 * (kept + 1 / kept - 1 + cosine**2)
    return cosine, weights / weights.sum() * (ELECTRON_KEV * (1 - kept) < threshold_kev)


def _sideways_mm(cosine: Array, shares: Array, per_mm: Array, thickness_mm: float) -> float:
    """How far along one side of a slab such a scattered photon goes, on average, if it strikes again."""
    depth = per_mm * thickness_mm * np.where(cosine > 0, _AHEAD, 1 - _AHEAD) / np.maximum(np.abs(cosine), 1e-3)
    strikes = -np.expm1(-depth)
    paths = (strikes - depth * np.exp(-depth)) / per_mm
    return float(np.sum(shares * paths * np.sqrt(1 - cosine**2)) / (np.sum(shares * strikes) + 1e-30) * 2 / np.pi)


def _sides(solid: Solid, reach_mm: float) -> Array:
    """[side, 4]: the planes that bound a module sideways. A point's distance within each is in units of `reach_mm`."""
    planes = []
    for axis in (1,) if solid.is_ring else (0, 1):
        normal, (low, high) = solid.frames[0, axis], solid.local_bounds[:, axis] + solid.frames[0, axis] @ solid.centre
        planes += [np.append(normal, -low), np.append(-normal, high)]
    return np.array(planes) / max(reach_mm, 1e-3)


class PairEfficiency:
    """Rayleigh scattering leaves no energy, so it does not count."""

    def __init__(self, detector: Detector, threshold_kev: float, threads: int | None) -> None:
        self._matter, self._threads = compile_matter(detector, []), threads
        tables, e = gamma_tables(list(detector.description.materials.values())), plain_energy_bin(ELECTRON_KEV)
        shares = np.diff(tables.cumulative[:, e], prepend=0)
        attenuation = tables.attenuation[e] * (1 - shares[:, RAYLEIGH::PROCESSES].sum(axis=1))
        self._per_cell = attenuation[self._matter.cells["material"]] * self._matter.cells["scintillates"]
        material = list(detector.description.materials).index(detector.description.crystal.material)
        own = shares[material]
        cosine, weak = _scatters(threshold_kev)
        self._weak = float(own[COMPTON::PROCESSES].sum() / (1 - own[RAYLEIGH::PROCESSES].sum()) * weak.sum())
        bins = [plain_energy_bin(ELECTRON_KEV / (2 - c)) for c in cosine.tolist()]
        thickness_mm = float(np.ptp(detector.solid.local_bounds[:, 2]))
        self._sides = _sides(
            detector.solid, _sideways_mm(cosine, weak, tables.attenuation[bins, material], thickness_mm)
        )
        self._per_cell[: len(self._matter.lattice)] *= np.prod(2 * self._matter.lattice["half_pixel"], axis=1)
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
            _along_lines(matter, self._per_cell, self._weak, self._sides, part, near, result[rows])

        list(ordered_map(job, range(0, len(endpoints), _JOB_LINES), self._threads))
        return result


@subroutine
def _share_kept(sides: Array, point: Vector) -> float:
    """Of the photons that scatter there and would strike again, those that do so before they leave by a side."""
    share = 1.0
    for k in range(len(sides)):
        within = dot(sides[k], point) + sides[k, 3]
        if within < _FAR:
            share *= 1 - math.exp(-max(within, 0.0)) / 2
    return share


@subroutine
def _interaction_chance(
    matter: Matter, modules: Array, attenuation: Array, weak: float, sides: Array, point: Vector, direction: Vector
) -> float:
    depth = kept = 0.0
    for m in modules:
        module = matter.modules[m]
        if may_hit(module, point, direction):
            start, way = move_to_module(module, point), turn_to_module(module, direction)
            for c in range(len(matter.cells)):
                enter, leave, hole_from, hole_to = chord(matter.cells[c], matter.slabs[c], start, way)
                length = leave - enter - (hole_to - hole_from)
                if length > 0:
                    depth += attenuation[c] * length
                    for share in _ALONG_CHORD:
                        place = along(start, way, leave - (1 - share) * length)
                        kept += attenuation[c] * length * _share_kept(sides, place) / len(_ALONG_CHORD)
    if depth == 0:
        return 0.0
    # A weak first scatter passes the threshold only if the photon strikes again, in what remains of the crystal.
    through = math.exp(-depth)
    again = 1 - through - (through - math.exp(-_AGAIN * depth)) / (_AGAIN - 1)
    return (1 - weak) * (1 - through) + weak * again * kept / depth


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
def _along_lines(
    matter: Matter, attenuation: Array, weak: float, sides: Array, endpoints: Array, near: Array, result: Array
) -> None:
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
        chance = _interaction_chance(matter, near[:ahead], attenuation, weak, sides, point, (x, y, z))
        if chance > 0:
            result[k] = chance * _interaction_chance(
                matter, near[behind:], attenuation, weak, sides, point, (-x, -y, -z)
            )
