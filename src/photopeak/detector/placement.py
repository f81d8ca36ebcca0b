"""Where the modules stand in the scanner, and the space that they leave in the middle."""

import itertools
from dataclasses import dataclass

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.schema import Module
from photopeak.detector.shapes import Solid
from photopeak.errors import InputError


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


def build_placement(modules: list[Module], solid: Solid) -> Placement:
    rotations = np.array([_rotation(module.rotate_deg) for module in modules])
    placement = Placement(rotations, np.array([module.shift_mm for module in modules], float))
    if len(modules) > 1:
        _refuse_overlaps(placement, solid)
    return placement


def field_of_view(placement: Placement, solid: Solid) -> FieldOfView | None:
    """The widest cylinder in front of all the entrance faces, if they look at the axis."""
    entrances = placement.copies(solid.centre + solid.entrance * solid.frames[:, 2])
    inwards = solid.frames[:, 2] @ placement.rotations.transpose(0, 2, 1)
    radius = float(np.sum(entrances[..., :2] * inwards[..., :2], axis=-1).min())
    if radius <= 1e-6:
        return None
    z = placement.copies(solid.corners().reshape(-1, 3))[..., 2]
    return FieldOfView(radius, float(z.min()), float(z.max()))


def _rotation(degrees: tuple[float, float, float]) -> Array:
    matrix = np.eye(3)
    for axis, angle in enumerate(np.radians(degrees)):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        turn = np.eye(3)
        turn[[a, a, b, b], [a, b, a, b]] = np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)
        matrix = turn @ matrix
    return matrix


def _refuse_overlaps(placement: Placement, solid: Solid) -> None:
    """Two convex hulls are apart exactly when a face normal or a product of two edges separates them."""
    corners = placement.copies(solid.corners().reshape(-1, 3))
    low, high = corners.min(axis=1), corners.max(axis=1)
    directions = np.unique(solid.frames.reshape(-1, 3).round(12), axis=0)
    near = np.all(low[:, None] < high[None] - 1e-6, axis=-1)
    for a, b in np.argwhere(np.triu(near & near.T, 1)):
        first, second = directions @ placement.rotations[a].T, directions @ placement.rotations[b].T
        axes = itertools.chain([first, second], (np.cross(edge, second) for edge in first))
        if not any(_separated(corners[a] @ group.T, corners[b] @ group.T, group) for group in axes):
            raise InputError(f"modules {a} and {b} overlap. Change the shift_mm or rotate_deg of one.")


def _separated(first: Array, second: Array, axes: Array) -> bool:
    gap = np.maximum(first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0))
    length = np.linalg.norm(axes, axis=1)
    return bool(np.any((length > 1e-6) & (gap > -1e-6 * length)))
