"""Which face a photon meets next.

One cell stands for all the pixels or slabs of a lattice, and a photon's place tells which of them it is in. So a large
array costs no more than a small one, and the photons of all its pixels share a batch.
"""

from typing import Any, TypeAlias

from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32

from photopeak._core.jit import inline
from photopeak.simulation.base.cells import NONE
from photopeak.simulation.base.series import ZERO
from photopeak.simulation.base.vectors import along, dot
from photopeak.simulation.optics.faces import WALL, Optics
from photopeak.simulation.optics.photon import FAR, Vector, slab_exit, wall_distance

Split: TypeAlias = tuple[f32, f32]
Copies: TypeAlias = tuple[Vector, f32, f32, f32, Split, Split, Split]


@inline
def read_row(row: Any) -> Copies:
    """As plain numbers, which a loop keeps in registers."""
    pitch, low, high = (row.pitch[0], row.pitch[1]), (row.low[0], row.low[1]), (row.high[0], row.high[1])
    return (row.nx, row.ny, row.nz), row.per_mm, row.start, row.last, pitch, low, high


@inline
def _copy_number(row: Copies, point: Vector) -> f32:
    normal, per_mm, start, last = row[:4]
    place = dot(point, normal) * per_mm - start
    place = place if place > ZERO else ZERO
    return f32(i32(place if place < last else last))


@inline
def copy_bounds(row: Copies, point: Vector) -> tuple[f32, f32]:
    """The lower and the upper plane of the copy that is nearest to a point."""
    (pitch, low, high), number = row[4:], _copy_number(row, point)
    coarse, rest = number * pitch[0], number * pitch[1]
    return (low[0] + coarse) + (low[1] + rest), (high[0] + coarse) + (high[1] + rest)


@inline
def ends_row(row: Copies, slab: int, face: u32, point: Vector) -> bool:
    """Whether this face, of the copy that holds the point, is one of the row's two outer ones."""
    number, upper, lower = _copy_number(row, point), u32(2 * slab + 1), u32(2 * slab + 2)
    return bool(((face == upper) & (number == row[3])) | ((face == lower) & (number == ZERO)))


@inline
def _in_joint(row: Copies, point: Vector) -> bool:
    (low, high), height = copy_bounds(row, point), dot(point, row[0])
    return bool((height < low) | (height > high))


@inline
def tile_variant(first: Copies, second: Copies, point: Vector) -> i32:
    """0 over one of a lattice's pieces, and otherwise which kind of joint lies there."""
    return i32(i32(2 if _in_joint(first, point) else 0) | i32(_in_joint(second, point)))


@inline
def find_face(optics: Optics, c: u32, point: Vector, direction: Vector) -> tuple[f32, u32]:
    """The distance to the face by which a photon leaves cell `c`, and its number in `optics.faces[c]`."""
    cell, nearest, f = optics.cells[c], FAR, u32(WALL)
    if cell.wall_radius != ZERO:
        nearest = wall_distance(point, direction, cell.wall_radius, cell.wall_y)
    for s in range(u32(cell.slabs)):
        slab, is_row = optics.slabs[c, s], i32(s) < optics.repeats[c]
        low, high = copy_bounds(read_row(optics.rows[c, s]), point) if is_row else (slab.low, slab.high)
        distance, rising = slab_exit(point, direction, (slab.nx, slab.ny, slab.nz), low, high)
        if distance < nearest:
            nearest, f = distance, u32(2 * s + (1 if rising else 2))

    variant, behind = i32(0), optics.tiled_by[c, f]
    if behind != NONE:
        first, second = read_row(optics.rows[behind, 0]), read_row(optics.rows[behind, 1])
        variant = tile_variant(first, second, along(point, direction, nearest))
    for s in range(u32(optics.repeats[c])):
        if optics.has_end[c, s] and ends_row(read_row(optics.rows[c, s]), s, f, point):
            variant = i32(1)
    return nearest if nearest > ZERO else ZERO, u32(f + variant * optics.tiled_by.shape[1])
