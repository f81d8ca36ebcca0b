"""A module's geometry as convex cells, in its own frame: all that the package needs to know of a shape."""

import math
from dataclasses import dataclass

import numpy as np

from photopeak._core.any_array import library_of, like, look_up
from photopeak._core.arrays import Array

REFLECTOR = "reflector"  # in place of an outer face, for a side that the reflector between two pieces covers


@dataclass(frozen=True)
class Plane:
    """One flat side of a cell, which lies where `normal . point <= offset`."""

    normal: Array
    offset: float
    face: str | None = None  # the outer face that it belongs to,
    neighbour: int | None = None  # or the cell behind it
    # What it is elsewhere. Across a row: at the row's end. Before a neighbour with rows: where that one's second row
    # has a joint, where its first has, and where both have.
    variants: tuple["Plane", ...] = ()


@dataclass(frozen=True)
class Row:
    """Evenly spaced copies of a cell, centred on the module's origin."""

    direction: Array
    count: int
    pitch: float
    width: float  # of each copy

    @property
    def first(self) -> float:
        """Where the first copy's middle lies."""
        return -(self.count - 1) / 2 * self.pitch

    def nearest(self, points: Array) -> Array:
        """The number of the copy that is nearest to each point."""
        return np.clip(np.rint((points @ self.direction - self.first) / self.pitch), 0, self.count - 1)


@dataclass(frozen=True)
class Wall:
    """A cell's round side, centred on the y or the z axis."""

    radius: float
    axis: int
    is_bore: bool  # or else the cell lies inside it
    face: str


@dataclass(frozen=True)
class Cell:
    """With rows, it is a lattice. Its planes are then the first copy's: two across each row, and then the others."""

    material: str
    planes: list[Plane]
    wall: Wall | None = None
    scintillates: bool = False
    rows: tuple[Row, ...] = ()
    envelope: "Cell | None" = None  # round a lattice of scintillator, and made of what lies between its copies

    def contains(self, points: Array, tolerance: float) -> Array:
        """The indices of the points inside."""
        for row in self.rows:
            points = points - np.outer(row.nearest(points) * row.pitch, row.direction)
        inside = np.flatnonzero(points @ self.planes[0].normal <= self.planes[0].offset + tolerance)
        for plane in self.planes[1:]:
            inside = inside[points[inside] @ plane.normal <= plane.offset + tolerance]
        if self.wall:
            beyond = np.hypot(points[inside, 0], points[inside, 3 - self.wall.axis]) - self.wall.radius
            inside = inside[(-beyond if self.wall.is_bore else beyond) <= tolerance]
        return inside


@dataclass(frozen=True)
class Rectangle:
    """A flat outer face, or the rectangle round it, on which sensors can sit."""

    centre: Array
    normal: Array
    u: Array
    v: Array
    size: tuple[float, float]
    axis_names: tuple[str, str]
    is_whole: bool = True  # or the face fills only part of it


@dataclass(frozen=True)
class Lattice:
    """An array of pixels that each keep their light."""

    envelope: Cell
    filler: str
    pixels: tuple[int, int]
    pitch: float
    pixel: float
    blocks: tuple[int, int]


@dataclass(frozen=True)
class Solid:
    """A solid is made of equal sectors: the facets of a ring, or one whole block.

    `frames[s]` holds sector s's tangential, axial and depth directions as rows. Local coordinates are in
    that frame, measured from `centre`. `spans[axis]` lists the stretches (low, high) of local coordinate
    that hold scintillator, between the joints or the filler.
    """

    cells: list[Cell]  # lattices of scintillator come first, and those of their joints last
    faces: dict[str, list[Rectangle]]  # in channel order; empty where sensors do not fit
    centre: Array
    frames: Array
    spans: list[Array]
    entrance: float  # the depth coordinate at which gamma rays enter, in the middle of a sector
    opposite_faces: tuple[tuple[str, str], tuple[str, str]]  # swapped by a tangential, an axial mirror
    hull: Array  # points whose convex hull is the module's
    edges: Array  # the directions of that hull's edges
    guide_mm: float = 0.0
    lattice: Lattice | None = None
    front_guide_mm: float = 0.0
    is_staggered: bool = False  # the front layer's pieces then lie over the joints between `spans`

    @property
    def is_ring(self) -> bool:
        return len(self.frames) > 1

    @property
    def local_bounds(self) -> Array:
        """[2, 3]: the crystal's lowest and highest local coordinates."""
        return np.array([[span[0, 0], span[-1, 1]] for span in self.spans]).T

    @property
    def thickness(self) -> float:
        return float(self.local_bounds[1, 2] - self.entrance)

    @property
    def trigger_blocks(self) -> int:
        return math.prod(self.lattice.blocks) if self.lattice else 1

    def sector(self, points: Array) -> Array:
        return ((points - like(points, self.centre)) @ like(points, self.frames[:, 2].T)).argmax(axis=1)

    def to_local(self, points: Array, sector: Array) -> Array:
        """Tangential, axial and depth coordinates of points, each in the frame of its given sector."""
        offsets = points - like(points, self.centre)
        return library_of(points).einsum("nij,nj->ni", look_up(self.frames, sector), offsets)

    def contains(self, points: Array, tolerance: float = 1e-6) -> Array:
        """The index of the cell that holds each point, or -1. On a joint, the scintillator wins."""
        found = np.full(len(points), -1)
        for index, cell in sorted(enumerate(self.cells), key=lambda item: item[1].scintillates):
            found[cell.contains(points, tolerance)] = index
        return found

    def piece_numbers(self, points: Array) -> Array:
        """[point, 3]: the nearest pixel, slab or glued piece, counted along the tangential, axial and depth axis."""
        local = self.to_local(points, self.sector(points))
        joints = [(span[:-1, 1] + span[1:, 0]) / 2 for span in self.spans]
        numbers = np.column_stack([np.searchsorted(joints[axis], local[:, axis]) for axis in range(3)])
        if self.is_staggered:
            in_front = numbers[:, 2] == 0
            for axis in (0, 1):
                numbers[in_front, axis] = np.searchsorted(self.spans[axis][1:-1].mean(axis=1), local[in_front, axis])
        return numbers

    def sample_crystal(self, count: int) -> tuple[Array, Array, float]:
        """Even points in sector 0's scintillator from `count` tries, their cells, and the module's volume."""
        low, high = self.local_bounds
        points = self.centre + np.random.default_rng(0).uniform(low, high, (count, 3)) @ self.frames[0]
        cells = self.contains(points)
        keep = np.array([cell.scintillates for cell in self.cells] + [False])[cells] & (self.sector(points) == 0)
        return points[keep], cells[keep], float(len(self.frames) * np.prod(high - low) * keep.mean())
