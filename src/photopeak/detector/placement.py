"""Where the modules stand in the scanner, and the space that they leave in the middle."""

from dataclasses import dataclass

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.schema import Description
from photopeak.detector.solid import Solid


@dataclass(frozen=True)
class FieldOfView:
    """A cylinder round the scanner's axis."""

    radius_mm: float
    z_low_mm: float
    z_high_mm: float


@dataclass(frozen=True)
class Placement:
    rotations: Array  # [module, 3, 3], from the module's frame to the scanner's
    shifts: Array  # [module, 3]

    def to_scanner(self, points: Array, module: Array) -> Array:
        return np.einsum("nij,nj->ni", self.rotations[module], points) + self.shifts[module]

    def copies(self, points: Array) -> Array:
        """[module, point, 3]: the same points of every module, in the scanner's frame."""
        return points @ self.rotations.transpose(0, 2, 1) + self.shifts[:, None]


def build_placement(description: Description, solid: Solid) -> Placement:
    repeat, rotations, shifts = description.repeat, [], []
    for row, turn in np.ndindex(repeat.rows, repeat.ring):
        round_z = rotation_matrix((0, 0, 360 * turn / repeat.ring))
        for module in description.modules:
            rotations.append(round_z @ rotation_matrix(module.rotate_deg))
            shifts.append(round_z @ module.shift_mm + [0, 0, (row - (repeat.rows - 1) / 2) * repeat.row_pitch_mm])
    placement = Placement(np.array(rotations), np.array(shifts))
    _refuse_overlaps(placement, solid)
    return placement


def field_of_view(placement: Placement, solid: Solid, entrance: float) -> FieldOfView | None:
    """The widest cylinder in front of all the entrance faces, if they look at the axis."""
    entrances = placement.copies(solid.centre + entrance * solid.frames[:, 2])
    inwards = solid.frames[:, 2] @ placement.rotations.transpose(0, 2, 1)
    radius = float(np.sum(entrances[..., :2] * inwards[..., :2], axis=-1).min())
    if radius <= 1e-6:
        return None
    z = placement.copies(solid.hull)[..., 2]
    return FieldOfView(radius, float(z.min()), float(z.max()))


def turned(points: Array, degrees: Array | float) -> Array:
    """Points [..., 3], turned anticlockwise about z."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    x, y, z = np.moveaxis(points, -1, 0)
    return np.stack(np.broadcast_arrays(cosine * x - sine * y, sine * x + cosine * y, z), axis=-1)


def rotation_matrix(degrees: tuple[float, float, float]) -> Array:
    """About x, then y, then z."""
    matrix = np.eye(3)
    for axis, angle in enumerate(np.radians(degrees)):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        turn = np.eye(3)
        turn[[a, a, b, b], [a, b, a, b]] = np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)
        matrix = turn @ matrix
    return matrix


def _refuse_overlaps(placement: Placement, solid: Solid) -> None:
    """Two convex hulls are apart exactly when a face normal or a product of two edges separates them."""
    corners = placement.copies(solid.hull)
    low, high = corners.min(axis=1), corners.max(axis=1)
    edges = solid.edges / np.linalg.norm(solid.edges, axis=1, keepdims=True)
    normals = np.cross(edges[:, None], edges).reshape(-1, 3)  # the hull's faces' are among them
    near = np.all(low[:, None] < high[None] - 1e-6, axis=-1)
    for a, b in np.argwhere(np.triu(near & near.T, 1)):
        first, second = placement.rotations[a].T, placement.rotations[b].T
        groups = normals @ first, normals @ second, np.cross((edges @ first)[:, None], edges @ second).reshape(-1, 3)
        if not any(_separated(corners[a] @ axes.T, corners[b] @ axes.T, axes) for axes in groups):
            raise InputError(
                f"modules {a} and {b} overlap. Move them apart with crystal.front_mm, repeat.row_pitch_mm "
                "or shift_mm, or use fewer."
            )


def _separated(first: Array, second: Array, axes: Array) -> bool:
    gap = np.maximum(first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0))
    length = np.linalg.norm(axes, axis=1)
    return bool(np.any((length > 1e-6) & (gap > -1e-6 * length)))
