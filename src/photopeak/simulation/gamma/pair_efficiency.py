"""The chance that both photons of a pair are detected, by their line."""

import json
import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.cached_tables import cached_table, table_name
from photopeak._core.jit import kernel, subroutine
from photopeak._core.parallel import ordered_map
from photopeak.detector.model import Detector
from photopeak.detector.schema import Material
from photopeak.simulation.base.constants import ELECTRON_KEV
from photopeak.simulation.base.matter import turn_gantry
from photopeak.simulation.base.vectors import Vector
from photopeak.simulation.gamma.cross_sections import gamma_tables, plain_energy_bin
from photopeak.simulation.gamma.crystal_paths import TERMS, Crystals, describe_path

_JOB_LINES = 50_000
_LEAST_SHARE = 0.01  # so that every line through the crystals stays possible


def attenuation_per_mm(materials: list[Material]) -> Array:
    """At 511 keV."""
    return gamma_tables(materials).attenuation[plain_energy_bin(ELECTRON_KEV)]


class PairEfficiency:
    """For each photon: its chance to interact, from the geometry, times the share of such photons that count."""

    def __init__(self, detector: Detector, threshold_kev: float, threads: int | None) -> None:
        self._crystals, self._threads = Crystals.of(detector), threads
        self.attenuation_per_mm = float(self._crystals.per_mm.max())

        def fit() -> Array:
            from photopeak.simulation.gamma.counted_share import fit_counted_share  # loads the transport

            return fit_counted_share(detector, self._crystals, threshold_kev)

        # Optics and electronics play no part, so that a sweep over them shares its tables.
        unused = {"name", "wavelengths_nm", "faces", "sensor", "surfaces", "acquisition"}
        settings = json.dumps([detector.description.model_dump(mode="json", exclude=unused), threshold_kev])
        self.fingerprint = table_name("counted", __name__, settings)
        self._factors = cached_table(self.fingerprint, fit).copy()

    def along_lines(self, endpoints: Array, gantry_deg: float = 0.0) -> Array:
        """For pairs born where each line [n, 6] comes nearest to the z axis.

        It is fastest where lines that lie above each other follow each other.
        """
        crystals, result = self._crystals, np.zeros(len(endpoints), np.float32)
        if gantry_deg:
            crystals = crystals._replace(matter=turn_gantry(crystals.matter, gantry_deg))

        def job(start: int) -> None:
            rows, near = slice(start, start + _JOB_LINES), np.empty(2 * len(crystals.matter.modules), np.int64)
            part = np.ascontiguousarray(endpoints[rows], np.float32)
            _along_lines(crystals, self._factors, part, near, np.empty(TERMS), result[rows])

        list(ordered_map(job, range(0, len(endpoints), _JOB_LINES), self._threads))
        return result


@subroutine
def _chance(crystals: Crystals, modules: Array, factors: Array, point: Vector, way: Vector, terms: Array) -> float:
    interacts, share = describe_path(crystals, modules, point, way, terms), 0.0
    if interacts == 0:
        return 0.0
    for k in range(TERMS):
        share += factors[k] * terms[k]
    return interacts * min(max(share, _LEAST_SHARE), 1.0)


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
    crystals: Crystals, factors: Array, endpoints: Array, near: Array, terms: Array, result: Array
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
            ahead, behind = _modules_near(crystals.matter.modules, endpoints[k], near)
        point, x, y, z = (a + share * x, b + share * y, c + share * z), x / length, y / length, z / length
        chance = _chance(crystals, near[:ahead], factors, point, (x, y, z), terms)
        if chance > 0:
            result[k] = chance * _chance(crystals, near[behind:], factors, point, (-x, -y, -z), terms)
