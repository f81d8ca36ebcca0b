"""A photon's flight to the next face.

One cell stands for all the pixels or slabs of a lattice, and a photon's place tells which of them it is in. So a large
array costs no more than a small one, and the photons of all its pixels share a batch.

Between two polished faces that are square to the cell's others, a photon keeps its slope. If that is shallow enough
for total reflection, it flies on as if they were not there, and its path is then folded back between them.
"""

from typing import Any

from numpy import uint32 as u32

from photopeak._core.jit import inline
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.lane_arrays import Places, load, load_vector, look_up, store, store_vector
from photopeak.simulation.base.lanes import Mask, Real, bits_of, floor, from_bits, multiply_add, spread, where
from photopeak.simulation.base.series import ONE, ZERO, at_least, at_most
from photopeak.simulation.base.vectors import along, dot, scaled
from photopeak.simulation.optics.faces import FIRST_FACE, WALL, Optics
from photopeak.simulation.optics.photon import (
    FAR,
    Vector,
    either,
    fold_between,
    slab_exit,
    wall_distance,
    wall_normal,
)


@inline
def _normal(slab: Any) -> Vector:
    return slab.nx, slab.ny, slab.nz


@inline
def _copy_number(row: Any, height: Real) -> Real:
    return floor(at_most(at_least(multiply_add(height, row.per_mm, -row.start), ZERO), row.last))


@inline
def copy_bounds(row: Any, height: Real) -> tuple[Real, Real]:
    """The lower and the upper plane of the copy that is nearest."""
    number = _copy_number(row, height)
    coarse, rest = number * row.pitch[0], number * row.pitch[1]
    return (row.low[0] + coarse) + (row.low[1] + rest), (row.high[0] + coarse) + (row.high[1] + rest)


@inline
def _in_joint(row: Any, point: Vector) -> Mask:
    height = dot(point, _normal(row))
    low, high = copy_bounds(row, height)
    return (height < low) | (height > high)


@inline
def _find_faces(optics: Optics, c: u32, b: Any, step: Any, places: Places) -> None:
    """The nearest ahead of each photon, but for those of a slab that traps it."""
    radius, wall_y = optics.cells[c].wall_radius, optics.cells[c].wall_y
    for i in places:
        point, direction = load_vector(b.point, i), load_vector(b.direction, i)
        store(step.distance, i, wall_distance(point, direction, radius, wall_y) if radius else spread(FAR, point[0]))
        store(step.face, i, spread(WALL, point[0]))
    for s in range(optics.cells[c].slabs):
        slab, trapping, upper = optics.slabs[c, s], optics.trapping[c, s], FIRST_FACE + 2 * s
        normal, low, high, is_row = _normal(slab), slab.low, slab.high, s < optics.media[c].repeats
        for i in places:
            height, climb = dot(load_vector(b.point, i), normal), dot(load_vector(b.direction, i), normal)
            if is_row:
                distance, lower = slab_exit(height, climb, *copy_bounds(optics.rows[c, s], height))
            else:
                distance, lower = slab_exit(height, climb, low, high)
            if trapping:
                distance = where(abs(climb) < trapping, FAR, distance)
            nearest = load(step.distance, i)
            store(step.face, i, where(distance < nearest, upper - lower, load(step.face, i)))
            store(step.distance, i, at_most(distance, nearest))


@inline
def _fold(optics: Optics, c: u32, s: int, b: Any, step: Any, places: Places) -> None:
    """Bring the photons that slab `s` traps back into it."""
    slab, trapping, is_row = optics.slabs[c, s], optics.trapping[c, s], s < optics.media[c].repeats
    normal, low, high = _normal(slab), slab.low, slab.high
    for i in places:
        point, direction = load_vector(b.point, i), load_vector(b.direction, i)
        height, climb = dot(point, normal), dot(direction, normal)
        if is_row:
            bounds = copy_bounds(optics.rows[c, s], dot(load_vector(step.vector, i), normal))
            folded, is_turned = fold_between(height, *bounds)
        else:
            folded, is_turned = fold_between(height, low, high)
        is_trapped = (abs(climb) < trapping) & (load(step.distance, i) > ZERO)
        # In two moves, since their sum would be rounded as coarsely as the far larger height.
        store_vector(b.point, i, along(along(point, normal, -height), normal, where(is_trapped, folded, height)))
        store_vector(b.direction, i, along(direction, normal, where(is_trapped & is_turned, -climb - climb, ZERO)))


@inline
def fly(optics: Optics, c: u32, b: Any, step: Any, places: Places) -> None:
    """Move photons to their next faces, and note those and the paths' lengths. One trapped on all sides goes FAR."""
    _find_faces(optics, c, b, step, places)
    is_plain, is_lattice = optics.media[c].is_plain, optics.media[c].repeats > 0
    for i in places:
        point, distance = load_vector(b.point, i), at_least(load(step.distance, i), ZERO)
        if not is_plain:
            held = load(b.held, i)
            distance = where(held == 0, distance, ZERO)
            store(step.face, i, where(held == 0, load(step.face, i), at_least(held, -held)))
        if is_lattice:
            store_vector(step.vector, i, point)
        store(step.distance, i, distance)
        store_vector(b.point, i, along(point, load_vector(b.direction, i), distance))
    for s in range(optics.cells[c].slabs):
        if optics.trapping[c, s]:
            _fold(optics, c, s, b, step, places)


@inline
def find_normals(optics: Optics, c: u32, b: Any, step: Any, places: Places) -> None:
    x, y, z = optics.normals[c, 0], optics.normals[c, 1], optics.normals[c, 2]
    for i in places:
        face = load(step.face, i)
        slab, side = (face - FIRST_FACE) >> 1, from_bits(bits_of(ONE) | (face << 31))  # an odd face is a lower one
        store_vector(step.normal, i, scaled((look_up(x, slab), look_up(y, slab), look_up(z, slab)), side))
    radius, wall_y = optics.cells[c].wall_radius, optics.cells[c].wall_y
    if radius:
        for i in places:
            curved = wall_normal(load_vector(b.point, i), radius, wall_y)
            store_vector(step.normal, i, either(load(step.face, i) == WALL, curved, load_vector(step.normal, i)))


@inline
def find_surfaces(optics: Optics, c: u32, b: Any, step: Any, places: Places) -> None:
    """A lattice's faces have variants: a row's outer ones differ from the rest, and so does what lies over a joint."""
    faces, surface_at = optics.tiled_by.shape[1], optics.surface_at[c]
    for i in places:
        store(step.surface, i, look_up(surface_at[0], load(step.face, i)))
    for s in range(2):
        if optics.media[c].has_end[s]:
            row, upper = optics.rows[c, s], FIRST_FACE + 2 * s
            last, first = surface_at[1, upper], surface_at[1, upper + 1]
            for i in places:
                face, number = load(step.face, i), _copy_number(row, dot(load_vector(b.point, i), _normal(row)))
                surface = where((face == upper) & (number == row.last), last, load(step.surface, i))
                store(step.surface, i, where((face == upper + 1) & (number == ZERO), first, surface))
    for f in range(faces):
        if optics.tiled_by[c, f] != NONE:
            rows, over = optics.rows[u32(optics.tiled_by[c, f])], surface_at[:, f]
            for i in places:
                point = load_vector(b.point, i)
                in_second = _in_joint(rows[1], point)
                tile = where(
                    _in_joint(rows[0], point), where(in_second, over[3], over[2]), where(in_second, over[1], over[0])
                )
                store(step.surface, i, where(load(step.face, i) == f, tile, load(step.surface, i)))
