"""A crystal's shape as convex cells, in the module's frame. Only this file tells the shapes apart."""

import itertools
from dataclasses import dataclass

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.schema import Annulus, Box

X, Y, Z = np.eye(3)


@dataclass(frozen=True)
class Plane:
    """One flat side of a cell, which lies where `normal . point <= offset`."""

    normal: Array
    offset: float
    face: str | None = None  # the outer face that it belongs to,
    neighbour: int | None = None  # or the cell behind it


@dataclass(frozen=True)
class Cell:
    material: str
    planes: list[Plane]
    bore_radius: float = 0.0  # a hole along z, whose wall is the face "bore"


@dataclass(frozen=True)
class Rectangle:
    """A flat part of an outer face, on which sensors can sit."""

    centre: Array
    normal: Array
    u: Array
    v: Array
    size: tuple[float, float]
    axis_names: tuple[str, str]


@dataclass(frozen=True)
class Solid:
    """Everything that the rest of the package needs to know about a shape.

    A solid is made of equal sectors: the facets of a ring, or one whole block. `frames[s]` holds sector
    s's tangential, axial and depth directions as rows, and `local_bounds` the lowest and highest
    coordinates of the crystal in any sector, in that frame and measured from `centre`.
    """

    cells: list[Cell]
    faces: dict[str, list[Rectangle]]  # in channel order; empty where sensors do not fit
    centre: Array
    frames: Array
    local_bounds: Array
    entrance: float  # the depth coordinate at which gamma rays enter, in the middle of a sector
    opposite_faces: tuple[tuple[str, str], tuple[str, str]]  # swapped by a tangential, an axial mirror

    @property
    def is_ring(self) -> bool:
        return len(self.frames) > 1

    @property
    def thickness(self) -> float:
        return float(self.local_bounds[1, 2] - self.entrance)

    def sector(self, points: Array) -> Array:
        return np.argmax((points - self.centre) @ self.frames[:, 2].T, axis=1)

    def to_local(self, points: Array, sector: Array) -> Array:
        """Tangential, axial and depth coordinates of points, each in the frame of its given sector."""
        return np.einsum("nij,nj->ni", self.frames[sector], points - self.centre)

    def contains(self, points: Array, tolerance: float = 1e-6) -> Array:
        """The index of the cell that holds each point, or -1. A point on a face is inside."""
        found = np.full(len(points), -1)
        for index, cell in reversed(list(enumerate(self.cells))):
            inside = np.hypot(points[:, 0], points[:, 1]) >= cell.bore_radius - tolerance
            for plane in cell.planes:
                inside &= points @ plane.normal <= plane.offset + tolerance
            found[inside] = index
        return found

    def corners(self) -> Array:
        """[sector, 8, 3]: the corners of the box round each sector."""
        local = np.array(list(itertools.product(*self.local_bounds.T)))
        return self.centre + local @ self.frames


def build_solid(crystal: Annulus | Box) -> Solid:
    return _annulus(crystal) if isinstance(crystal, Annulus) else _box(crystal)


def _annulus(ring: Annulus) -> Solid:
    angles = 2 * np.pi * np.arange(ring.facets) / ring.facets
    frames = np.array([[[-np.sin(a), np.cos(a), 0], Z, [np.cos(a), np.sin(a), 0]] for a in angles])
    width, length, apothem = ring.facet_width_mm, ring.length_mm, ring.apothem_mm
    planes = [Plane(normal, apothem, "facets") for normal in frames[:, 2]]
    planes += [Plane(Z, length / 2, "ends"), Plane(-Z, length / 2, "ends")]
    facets = [Rectangle(apothem * n, n, u, v, (width, length), ("round the ring", "z")) for u, v, n in frames]
    shallowest = ring.bore_radius_mm * np.cos(np.pi / ring.facets)
    return Solid(
        cells=[Cell(ring.material, planes, ring.bore_radius_mm)],
        faces={"facets": facets, "bore": [], "ends": []},
        centre=np.zeros(3),
        frames=frames,
        local_bounds=np.array([[-width / 2, -length / 2, shallowest], [width / 2, length / 2, apothem]]),
        entrance=ring.bore_radius_mm,
        opposite_faces=(("facets", "facets"), ("ends", "ends")),
    )


# The axis and the side of each face of a box, in channel order.
_BOX_FACES = {
    "back": (1, +1),
    "left": (0, -1),
    "right": (0, +1),
    "top": (2, +1),
    "bottom": (2, -1),
    "front": (1, -1),
}


def _box(box: Box) -> Solid:
    centre, axes = np.array(box.centre_mm), np.eye(3)
    # Along each axis, pieces and glue alternate.
    widths = [([size, box.glue_mm] * n)[:-1] for size, n in zip(box.size_mm, box.pieces, strict=True)]
    size = np.array([sum(w) for w in widths])
    edges = [low + np.cumsum([0, *w]) for low, w in zip(centre - size / 2, widths, strict=True)]
    places = {place: index for index, place in enumerate(np.ndindex(*map(len, widths)))}

    cells = []
    for place in places:
        planes = []
        for name, (axis, side) in _BOX_FACES.items():
            behind = places.get(tuple(np.add(place, side * axes[axis].astype(int))))
            offset = side * edges[axis][place[axis] + (side > 0)]
            planes.append(Plane(side * axes[axis], offset, name if behind is None else None, behind))
        is_glue = any(i % 2 for i in place)
        cells.append(Cell(box.glue if is_glue and box.glue else box.material, planes))

    faces = {}
    for name, (axis, side) in _BOX_FACES.items():
        u, v = (a for a in range(3) if a != axis)
        normal = side * axes[axis]
        middle = centre + normal * size[axis] / 2
        faces[name] = [Rectangle(middle, normal, axes[u], axes[v], (size[u], size[v]), ("xyz"[u], "xyz"[v]))]
    half = size[[0, 2, 1]] / 2
    return Solid(
        cells=cells,
        faces=faces,
        centre=centre,
        frames=np.array([[X, Z, Y]]),
        local_bounds=np.array([-half, half]),
        entrance=-half[2],
        opposite_faces=(("left", "right"), ("top", "bottom")),
    )
