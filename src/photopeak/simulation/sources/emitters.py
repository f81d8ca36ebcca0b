"""Sources as the arrays that kernels read, and the drawing of one decay's place and direction."""

import math
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, subroutine
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.lookup import find_cell
from photopeak.simulation.base.matter import Matter
from photopeak.simulation.base.parts import meets_part
from photopeak.simulation.base.random import deflect, draw_direction, draw_uniform
from photopeak.simulation.base.rays import chord, move_to_module, move_to_scanner, turn_to_module
from photopeak.simulation.base.vectors import Vector, along, scaled
from photopeak.simulation.base.volumes import BOX, CRYSTAL, holds, in_unit_shape

ISOTROPIC, PARALLEL, CONE, FAN = range(4)
_MOST_TRIES = 1000

EMITTER = np.dtype(
    [
        ("shape", "i8"),
        ("half_edges", "f8", (3, 3)),
        ("spread", "i8"),
        ("direction", "f8", 3),
        ("across", "f8", 3),  # of a fan
        ("half_angle", "f8"),  # of a fan
        ("cosines", "f8", 2),  # of a cone's hollow, which is 1 if it has none, and of its outside
        ("must_hit", "i8"),  # rays that miss the first module are drawn again
        ("first_cover", "i8"),  # covers from this one on hide its activity
        ("emissions", "i8", 2),  # from, to
    ]
)
SITE = np.dtype([("cumulative", "f8"), ("centre", "f8", 3), ("emitter", "i8")])


class Emitters(NamedTuple):
    """A site is a place for an emitter, so that a million voxels share one."""

    sites: Array
    emitters: Array
    emissions: Array
    covers: Array
    background_share: float  # of decays that come from the last site, the crystals' own


@inline
def _choose_site(state: Array, sites: Array, count: int) -> int:
    low, high = 0, count - 1
    chance = draw_uniform(state) if high else 0.0
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sites[middle].cumulative < chance else (low, middle)
    return low


@inline
def _draw_point(state: Array, emitter: Any, centre: Any) -> Vector:
    while True:
        a, b, c = 2 * draw_uniform(state) - 1, 2 * draw_uniform(state) - 1, 2 * draw_uniform(state) - 1
        if emitter.shape == BOX or in_unit_shape(emitter.shape, a, b, c):
            edges = emitter.half_edges
            return along(along(along(centre, edges[0], a), edges[1], b), edges[2], c)


@inline
def _draw_heading(state: Array, emitter: Any) -> Vector:
    aim = emitter.direction[0], emitter.direction[1], emitter.direction[2]
    if emitter.spread == PARALLEL:
        return aim
    if emitter.spread == CONE:
        inner, outer = emitter.cosines[0], emitter.cosines[1]
        return deflect(state, aim, inner - draw_uniform(state) * (inner - outer))
    if emitter.spread == FAN:
        angle = emitter.half_angle * (2 * draw_uniform(state) - 1)
        return along(scaled(aim, math.cos(angle)), emitter.across, math.sin(angle))
    return draw_direction(state)


@subroutine
def _hits_first_module(matter: Matter, point: Vector, direction: Vector) -> bool:
    ray = move_to_module(matter.modules[0], point), turn_to_module(matter.modules[0], direction)
    for c in range(len(matter.cells)):
        enter, leave, hole_from, hole_to = chord(matter.cells[c], matter.slabs[c], *ray)
        if leave - enter > hole_to - hole_from:
            return True
    for p in range(len(matter.parts)):  # noqa: SIM110 (a kernel takes no generator)
        if meets_part(matter.parts[p], *ray):
            return True
    return False


@inline
def draw_decay(state: Array, source: Emitters, matter: Matter) -> tuple[int, Vector, Vector, int, int]:
    """The emitter (NONE if no try succeeded), point and direction; and the module and cell, inside a crystal."""
    is_background = source.background_share > 0 and draw_uniform(state) < source.background_share
    point = direction = 0.0, 0.0, 0.0
    for _ in range(_MOST_TRIES):
        count = len(source.sites) - (source.background_share > 0)
        site = source.sites[count if is_background else _choose_site(state, source.sites, count)]
        emitter = source.emitters[site.emitter]
        point, direction = _draw_point(state, emitter, site.centre), _draw_heading(state, emitter)
        if emitter.shape == CRYSTAL:
            cell, m = find_cell(matter, point), int(draw_uniform(state) * len(matter.modules))
            if cell != NONE:
                return site.emitter, move_to_scanner(matter.modules[m], point), direction, m, cell
            continue
        is_covered = False
        for k in range(emitter.first_cover, len(source.covers)):
            is_covered = is_covered or holds(source.covers[k], point)
        if not is_covered and (not emitter.must_hit or _hits_first_module(matter, point, direction)):
            return site.emitter, point, direction, NONE, NONE
    return NONE, point, direction, NONE, NONE
