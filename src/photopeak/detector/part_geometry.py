"""Where a module's passive parts lie, and whether they leave room for each other and for the crystals."""

import itertools

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.parts import Part, RoundPart
from photopeak.detector.placement import Placement, rotation_matrix
from photopeak.detector.solid import Solid

_TOUCHING_MM = 5e-4  # bodies may reach this far into each other
_POINTS_PER_FACE = 400
_PRISM_SIDES = 16


def part_corners(parts: list[Part]) -> Array:
    """[point, 3]: the corners of a box or a prism round each part, in the module's frame."""
    return np.concatenate([np.empty((0, 3)), *(_placed(part, _own_corners(part)) for part in parts)])


def _own_corners(part: Part) -> Array:
    if not isinstance(part, RoundPart):
        return np.array(list(itertools.product(*part.outside.T)))
    angles = (np.arange(_PRISM_SIDES) + 0.5) * 2 * np.pi / _PRISM_SIDES
    radius = part.diameter_mm / 2 / np.cos(np.pi / _PRISM_SIDES)
    return np.array([[radius * np.cos(a), y, radius * np.sin(a)] for a in angles for y in part.outside[:, 1]])


def in_part(part: Part, points: Array) -> Array:
    """Whether each point of the module lies in the part's material or in one of its holes."""
    own = (points - part.shift_mm) @ rotation_matrix(part.rotate_deg)

    def within(corners: Array) -> Array:
        inside = np.all((own >= corners[0]) & (own <= corners[1]), axis=1)
        return inside & (np.hypot(own[:, 0], own[:, 2]) <= corners[1, 0]) if isinstance(part, RoundPart) else inside

    return within(part.outside) if part.cavity is None else within(part.outside) & ~within(part.cavity)


def refuse_overlapping_parts(parts: list[Part], solid: Solid, placement: Placement) -> None:
    """By points just under each part's skin, which find an overlap however thin, and points in the crystal."""
    if not parts:
        return
    skins, crystal = [_under_skin(part) for part in parts], solid.sample_crystal(_POINTS_PER_FACE)[0]
    body = solid.lattice.envelope if solid.lattice else None
    for modules, turn, shift in _neighbours(placement, np.vstack([solid.hull, part_corners(parts)])):
        whose = "" if modules is None else f" of the next module (modules {modules[0]} and {modules[1]})"
        for k, skin in enumerate(skins):
            moved = skin @ turn.T + shift
            in_crystal = len(body.contains(moved, 0)) if body else np.any(solid.contains(moved, 0) >= 0)
            struck = ["the crystal"] if in_crystal or in_part(parts[k], (crystal - shift) @ turn).any() else []
            others = (j for j in range(len(parts)) if modules or j != k)
            struck += [f"parts.{j}" for j in others if in_part(parts[j], moved).any()]
            if struck:
                raise InputError(
                    f"parts.{k} overlaps {struck[0]}{whose}. Move it with front_mm or shift_mm, change its size, "
                    "or make it a shell with wall_mm."
                )


def _placed(part: Part, points: Array) -> Array:
    return points @ rotation_matrix(part.rotate_deg).T + part.shift_mm


def _under_skin(part: Part) -> Array:
    """Points of the part's material, just inside its outer faces and just outside its cavity."""
    unit = np.random.default_rng(0).uniform(-1, 1, (6, _POINTS_PER_FACE, 3))
    for face in range(6):
        unit[face, :, face // 2] = (-1) ** face
    unit = unit.reshape(-1, 3)
    if isinstance(part, RoundPart):  # squares about the axis become circles
        across = unit[:, [0, 2]]
        unit[:, [0, 2]] *= (np.abs(across).max(axis=1) / np.linalg.norm(across, axis=1))[:, None]
    inset = np.array([[_TOUCHING_MM], [-_TOUCHING_MM]])
    outer = part.outside + inset
    boxes = [outer] if part.cavity is None else [outer, np.clip(part.cavity - inset, *outer)]
    points = _placed(part, np.concatenate([(low + high) / 2 + unit * (high - low) / 2 for low, high in boxes]))
    return points[in_part(part, points)]


def _neighbours(placement: Placement, hull: Array) -> list[tuple[tuple[int, int] | None, Array, Array]]:
    """The module itself, then each distinct way in which one lies near another: the turn and shift into that one."""
    corners = placement.copies(hull)
    low, high = corners.min(axis=1), corners.max(axis=1)
    near = np.all(low[:, None] < high[None], axis=-1)
    found: dict[bytes, tuple[tuple[int, int] | None, Array, Array]] = {b"": (None, np.eye(3), np.zeros(3))}
    for a, b in np.argwhere(near & near.T & ~np.eye(len(near), dtype=bool)):
        turn = placement.rotations[b].T @ placement.rotations[a]
        shift = (placement.shifts[a] - placement.shifts[b]) @ placement.rotations[b]
        found.setdefault((np.append(turn, shift).round(6) + 0.0).tobytes(), ((int(a), int(b)), turn, shift))
    return list(found.values())
