"""Where each kind of source emits, and in which directions."""

import math
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Image
from photopeak.detector import sources
from photopeak.detector.model import Detector
from photopeak.detector.phantoms import rod_centres
from photopeak.detector.sources import ORIGIN, Source, Volume
from photopeak.simulation.base.volumes import BOX, CRYSTAL, CYLINDER, FILLED_SHARE, SHAPES, half_size
from photopeak.simulation.sources.emitters import CONE, FAN, ISOTROPIC, PARALLEL

_FILLED_RADIUS = 0.9  # of the field of view: a subject does not touch the crystal


class Region(NamedTuple):
    """One shape, placed at each of the centres."""

    centres: Any
    half_edges: Any = 0.0
    shape: int = BOX
    weights: Any = 1.0
    spread: int = ISOTROPIC
    direction: Any = ORIGIN
    across: Any = ORIGIN
    half_angle: float = 0.0


def source_volumes(detector: Detector, source: Source) -> list[Volume]:
    """The source's volumes, and last its own shape if it has one."""
    own: dict[str, Any]
    match source:
        case sources.Cuboid() | sources.Sphere():
            own = {"shape": source.kind, "concentration": 1}
        case sources.Cylinder():
            own = {"shape": "cylinder", "concentration": 1} | _default_cylinder(detector, source)
        case sources.Rods():
            own = {"shape": "cylinder"}
        case _:
            return source.volumes
    return [*source.volumes, Volume(**own | source.model_dump(include=set(Volume.model_fields), exclude_none=True))]


def source_regions(detector: Detector, source: Source, activity: Image | None) -> list[Region]:
    match source:
        case sources.Beam() | sources.Pencil() | sources.Flood():
            return [_facing_first_module(detector, source)]
        case sources.Fan():
            return [_fan(source)]
        case sources.Parallel():
            return _parallel(detector, _unit(source.direction), source.first_module_only)
        case sources.Points():
            return [Region(source.points_mm)]
        case sources.Line():
            half = np.subtract(source.to_mm, source.from_mm) / 2
            return [Region([source.from_mm + half], [half, ORIGIN, ORIGIN])]
        case sources.Rods():
            return _rods(source)
        case sources.Voxels() if activity:
            grid, voxels = activity.grid, np.argwhere(activity.values > 0)
            centres = grid.origin_mm + voxels * grid.voxel_mm
            return [Region(centres, np.diag(grid.voxel_mm) / 2, BOX, activity.values[tuple(voxels.T)])]
    regions = []
    for volume in source_volumes(detector, source):
        if volume.concentration is not None:
            half, shape = half_size(volume), SHAPES[volume.shape]
            weight = volume.concentration * half.prod() * FILLED_SHARE[shape]
            regions.append(Region([volume.centre_mm], np.diag(half), shape, weight))
    return regions


def crystal_region(detector: Detector) -> Region:
    low, high = detector.solid.hull.min(axis=0), detector.solid.hull.max(axis=0)
    return Region([(low + high) / 2], np.diag(high - low) / 2, CRYSTAL)


def _unit(vector: Any) -> Array:
    scaled = np.divide(vector, np.abs(vector).max())
    return scaled / np.linalg.norm(scaled)


def _facing_first_module(detector: Detector, source: sources.Beam | sources.Pencil | sources.Flood) -> Region:
    solid, rotation = detector.solid, detector.placement.rotations[0]
    frame, middle = solid.frames[0] @ rotation.T, rotation @ solid.centre + detector.placement.shifts[0]
    if isinstance(source, sources.Flood):
        distance = source.distance_mm - detector.entrance
        radius = np.linalg.norm(detector.hull - solid.centre, axis=1).max()
        half_angle = math.asin(radius / distance) if distance > radius else math.pi
        return Region([middle - distance * frame[2]], spread=CONE, direction=frame[2], half_angle=half_angle)

    start = middle + (0.0 if solid.is_ring else detector.entrance) * frame[2]  # a ring's beam starts on its axis
    centre, direction = source.centre_mm or start, _unit(source.direction or frame[2])
    if isinstance(source, sources.Pencil):
        across = np.linalg.svd(direction[None])[2][[1, 2, 0]] * [[1], [1], [0]]
        return Region([centre], across * source.diameter_mm / 2, CYLINDER, spread=PARALLEL, direction=direction)
    covering = frame * np.append(solid.local_bounds[1, :2], 0)[:, None]
    edges = np.diag(source.size_mm) / 2 if source.centre_mm else covering
    return Region([centre], edges, spread=PARALLEL, direction=direction)


def _fan(fan: sources.Fan) -> Region:
    direction = _unit(fan.direction)
    normal = np.cross(direction, _unit(fan.across))
    if np.linalg.norm(normal) < 1e-6:
        raise InputError("source: a fan's `across` lies along its `direction`. Turn it sideways.")
    normal = _unit(normal)
    edges = [normal * fan.width_mm / 2, ORIGIN, ORIGIN]
    return Region(
        [fan.centre_mm], edges, BOX, 1, FAN, direction, np.cross(normal, direction), math.radians(fan.angle_deg) / 2
    )


def _parallel(detector: Detector, direction: Array, first_module_only: bool) -> list[Region]:
    """The lit faces of the box round the detector, each in proportion to its shadow."""
    corners = detector.placement.copies(detector.hull)[: 1 if first_module_only else None].reshape(-1, 3)
    middle, half = (corners.max(axis=0) + corners.min(axis=0)) / 2, np.ptp(corners, axis=0) / 2
    regions = []
    for axis in np.flatnonzero(direction):
        normal = np.eye(3)[axis]
        centre = middle - np.sign(direction[axis]) * half * normal - 1e-3 * direction
        shadow = abs(direction[axis]) / half[axis]
        regions.append(Region([centre], np.diag(half * (1 - normal)), BOX, shadow, PARALLEL, direction))
    return regions


def _default_cylinder(detector: Detector, cylinder: sources.Cylinder) -> dict[str, Any]:
    if view := detector.field_of_view:
        centre, length = (0, 0, (view.z_low_mm + view.z_high_mm) / 2), view.z_high_mm - view.z_low_mm
        return {"centre_mm": centre, "radius_mm": _FILLED_RADIUS * view.radius_mm, "length_mm": length}
    if not (cylinder.radius_mm and cylinder.length_mm):
        raise InputError(
            f"{detector.origin}: the modules do not face the z axis, so there is no field of view to fill. "
            "Use --source beam, or give the cylinder a radius_mm and a length_mm."
        )
    return {}


def _rods(rods: sources.Rods) -> list[Region]:
    return [
        Region(centres, np.diag([diameter, diameter, rods.length_mm]) / 2, CYLINDER, diameter**2)
        for diameter, centres in zip(rods.diameters_mm, rod_centres(rods), strict=True)
    ]
