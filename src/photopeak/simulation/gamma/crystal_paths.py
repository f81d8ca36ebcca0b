"""A 511 keV photon's way through the crystals: the chance that it interacts, and some terms that describe where."""

import math
from typing import NamedTuple, Self

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, subroutine
from photopeak.detector.model import Detector
from photopeak.detector.solid import Solid
from photopeak.simulation.base.constants import ELECTRON_KEV
from photopeak.simulation.base.matter import Matter, compile_matter
from photopeak.simulation.base.rays import chord, may_hit, move_to_module, turn_to_module
from photopeak.simulation.base.vectors import Vector, along, dot
from photopeak.simulation.gamma.cross_sections import PROCESSES, RAYLEIGH, gamma_tables, plain_energy_bin

TERMS = 16
_GAUSS_POINTS = 0.2113, 0.7887  # along a chord
_NO_SIDE = 1e6


class Crystals(NamedTuple):
    """Rayleigh scattering leaves no energy, so it does not count."""

    matter: Matter
    per_mm: Array  # the attenuation in each cell
    sides: Array  # [2, 5]: see `_sides`

    @classmethod
    def of(cls, detector: Detector) -> Self:
        matter = compile_matter(detector, [])
        tables, e = gamma_tables(list(detector.description.materials.values())), plain_energy_bin(ELECTRON_KEV)
        shares = np.diff(tables.cumulative[:, e], prepend=0)
        attenuation = tables.attenuation[e] * (1 - shares[:, RAYLEIGH::PROCESSES].sum(axis=1))
        per_mm = attenuation[matter.cells["material"]] * matter.cells["scintillates"]
        per_mm[: len(matter.lattice)] *= np.prod(2 * matter.lattice["half_pixel"], axis=1)
        return cls(matter, per_mm, _sides(detector.solid) * per_mm.max())


def _sides(solid: Solid) -> Array:
    """Tangential and axial: the direction, the module's middle along it, and its half width. A ring has no first."""
    rows = []
    for axis, direction in enumerate(solid.frames[0, :2]):
        low, high = solid.local_bounds[:, axis] + direction @ solid.centre
        rows.append([*direction, (low + high) / 2, _NO_SIDE if solid.is_ring and axis == 0 else (high - low) / 2])
    return np.array(rows)


@inline
def _nearness(side: Array, point: Vector) -> float:
    """1 at a side, and falling to 0 within a mean free path, which scattered photons seldom pass sideways."""
    within = max(side[4] - abs(dot(side, point) - side[3]), 0.0)
    return max(1 - within, 0.0) ** 2


@subroutine
def describe_path(crystals: Crystals, modules: Array, point: Vector, direction: Vector, terms: Array) -> float:
    """The chance of an interaction in these `modules`. If there is one, it fills the `terms`.

    They are low powers of the transmission and of the nearness to the sides, early and late on the way, and the share
    of the way that lies in a further module.
    """
    matter, across, axial = crystals.matter, crystals.sides[0], crystals.sides[1]
    depth = deepest = early_u = late_u = early_v = late_v = 0.0
    for m in modules:
        module, before = matter.modules[m], depth
        if may_hit(module, point, direction):
            start, way = move_to_module(module, point), turn_to_module(module, direction)
            for c in range(len(matter.cells)):
                enter, leave, hole_from, hole_to = chord(matter.cells[c], matter.slabs[c], start, way)
                length = leave - enter - (hole_to - hole_from)
                if length > 0:
                    own = crystals.per_mm[c] * length
                    early = along(start, way, leave - _GAUSS_POINTS[1] * length)
                    late = along(start, way, leave - _GAUSS_POINTS[0] * length)
                    depth += own
                    early_u, late_u = early_u + own * _nearness(across, early), late_u + own * _nearness(across, late)
                    early_v, late_v = early_v + own * _nearness(axial, early), late_v + own * _nearness(axial, late)
            deepest = max(deepest, depth - before)
    if depth == 0:
        return 0.0
    through, inverse = math.exp(-depth), 1 / depth
    terms[0], terms[1], terms[2], terms[3] = 1, through, through**2, 1 - deepest * inverse
    for k, total in enumerate((early_u, late_u, early_v, late_v)):
        near = total * inverse
        terms[4 + 3 * k], terms[5 + 3 * k], terms[6 + 3 * k] = near, near**2, near * through
    return 1 - through
