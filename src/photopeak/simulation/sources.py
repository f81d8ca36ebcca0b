"""Sources of gamma rays, in the scanner's frame."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.schema import Beam, Cylinder, Points, Source
from photopeak.errors import InputError, suggest
from photopeak.jit import subroutine
from photopeak.simulation.interactions import Vector
from photopeak.simulation.random import draw_direction, draw_uniform
from photopeak.simulation.rays import along

SourceLike: TypeAlias = str | Mapping[str, Any]

_BUILT_IN: dict[str, Source] = {"beam": Beam(kind="beam"), "fov": Cylinder(kind="cylinder")}
_FILLED_RADIUS = 0.9  # of the field of view: a subject does not touch the crystal

# A source is a list of equally active regions: boxes, or cylinders inscribed in them.
EMITTER = np.dtype(
    [
        ("centre", "f8", 3),
        ("half_edges", "f8", (3, 3)),
        ("round", "?"),
        ("direction", "f8", 3),  # zero where emission is isotropic
        ("gammas", "i4"),  # a second one flies the opposite way
        ("kev", "f8"),
    ],
    align=True,
)


def find_source(detector: Detector, source: SourceLike) -> Source:
    """A source by name, as `point:X,Y,Z` with more points after colons, or as a [sources] table."""
    if isinstance(source, str):
        named = {**_BUILT_IN, **detector.description.sources}
        if source in named:
            return named[source]
        kind, *points = source.split(":")
        if kind != "point":
            raise InputError(f"source: '{source}' is not known. {suggest(source, [*named, 'point:X,Y,Z'])}")
        try:
            coordinates = [[float(x), float(y), float(z)] for x, y, z in (p.split(",") for p in points)]
        except ValueError:
            raise InputError(f"source: cannot read '{source}'. Write it like point:5,0,-2.5 (mm).") from None
        source = {"kind": "points", "points_mm": coordinates or [[0, 0, 0]]}
    return load_detector(detector, {"sources.given": dict(source)}).description.sources["given"]


def build_emitters(detector: Detector, source: Source) -> Array:
    emitters = np.zeros(len(source.points_mm) if isinstance(source, Points) else 1, EMITTER)
    emitters["kev"] = source.energy_kev
    emitters["gammas"] = 2 if not isinstance(source, Beam) and source.pairs else 1
    if isinstance(source, Points):
        emitters["centre"] = source.points_mm
    elif isinstance(source, Cylinder):
        emitters["centre"], emitters["half_edges"] = _cylinder(detector, source)
        emitters["round"] = True
    else:
        emitters["centre"], emitters["half_edges"], emitters["direction"] = _beam(detector, source)
    return emitters


def _beam(detector: Detector, beam: Beam) -> tuple[Array, Array, Array]:
    if beam.centre_mm is not None and beam.direction is not None:
        direction = np.array(beam.direction) / np.abs(beam.direction).max()
        return np.array(beam.centre_mm), np.diag(beam.size_mm) / 2, direction / np.linalg.norm(direction)
    solid, rotation = detector.solid, detector.placement.rotations[0]
    frame = solid.frames[0] @ rotation.T
    start = 0.0 if solid.is_ring else solid.entrance  # a ring's beam starts on its axis
    centre = rotation @ solid.centre + detector.placement.shifts[0] + start * frame[2]
    return centre, frame * np.append(solid.local_bounds[1, :2], 0)[:, None], frame[2]


def _cylinder(detector: Detector, cylinder: Cylinder) -> tuple[Array, Array]:
    centre, radius, length = cylinder.centre_mm, cylinder.radius_mm, cylinder.length_mm
    view = detector.field_of_view
    if view is not None:
        centre = centre or (0, 0, (view.z_low_mm + view.z_high_mm) / 2)
        radius = _FILLED_RADIUS * view.radius_mm if radius is None else radius
        length = view.z_high_mm - view.z_low_mm if length is None else length
    if radius is None or length is None:
        raise InputError(
            f"{detector.origin}: the modules do not face the z axis, so there is no field of view to fill. "
            "Use --source beam, or give the cylinder a radius_mm and a length_mm."
        )
    return np.array(centre or (0, 0, 0)), np.diag([radius, radius, length / 2])


@subroutine
def sample_ray(state: Array, emitter: Any) -> tuple[Vector, Vector]:
    a, b = 2 * draw_uniform(state) - 1, 2 * draw_uniform(state) - 1
    if emitter.round:
        radius = math.sqrt(abs(a))
        a, b = radius * math.cos(math.pi * b), radius * math.sin(math.pi * b)
    edges, aim = emitter.half_edges, emitter.direction
    point = along(along(along(emitter.centre, edges[0], a), edges[1], b), edges[2], 2 * draw_uniform(state) - 1)
    if aim[0] == 0 and aim[1] == 0 and aim[2] == 0:
        return point, draw_direction(state)
    return point, (aim[0], aim[1], aim[2])
