"""A detector flattened into the arrays that the kernels read."""

from typing import NamedTuple

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.model import Detector
from photopeak.detector.shapes import Cell, Plane

# How a traced photon ends.
FATES = ("detected", "gap", "black", "reflector", "bulk", "escaped", "lost")
DETECTED, GAP, BLACK, REFLECTOR, BULK, ESCAPED, LOST = range(len(FATES))
LANDS, CROSSES, STAYS = -2, -3, -4  # what else can come of meeting a face

BORE = 0  # face number of a cell's round hole; slab s has face 2 s + 1 above it and 2 s + 2 below
NONE = -1

CELL = np.dtype(
    [
        ("slabs", "i4"),
        ("material", "i4"),
        ("bore_radius", "f4"),
        ("absorption_per_mm", "f4"),
        ("scintillates", "i4"),
    ],
    align=True,
)
# The space between two parallel planes. One test serves both, which halves the work for most shapes.
SLAB = np.dtype([(name, "f4") for name in ("nx", "ny", "nz", "low", "high")], align=True)
FACE = np.dtype(
    [(name, "f4") for name in ("nx", "ny", "nz")]
    + [
        ("index_ratio", "f4"),  # inside over outside; 0 for an opaque face
        ("reflectivity", "f4"),  # of an opaque face
        ("outcome", "i4"),  # for a photon that is not reflected: a fate, LANDS or CROSSES
        ("behind", "i4"),  # the sensor array that it lands on, or the cell that it crosses into
    ],
    align=True,
)
# u and v give a point's place in the array in pitches from its corner: (x, y, z, 1) . u
SENSORS = np.dtype(
    [
        ("u", "f4", 4),
        ("v", "f4", 4),
        ("nu", "i4"),
        ("nv", "i4"),
        ("first_channel", "i4"),
        ("half_active", "f4"),  # in pitches
        ("coupling_mm", "f4"),
    ],
    align=True,
)
MODULE = np.dtype([("rotation", "f8", (3, 3)), ("shift", "f8", 3), ("centre", "f8", 3), ("radius", "f8")], align=True)


class Geometry(NamedTuple):
    cells: Array
    slabs: Array  # [cell, slab]
    faces: Array  # [cell, face]
    sensors: Array
    modules: Array


def compile_geometry(detector: Detector) -> Geometry:
    solid, materials = detector.solid, detector.description.materials
    pairs = [_pair_planes(cell.planes) for cell in solid.cells]
    most = max(map(len, pairs))
    cells = np.zeros(len(pairs), CELL)
    slabs = np.zeros((len(pairs), most), SLAB)
    faces = np.zeros((len(pairs), 2 * most + 1), FACE)
    for c, cell in enumerate(solid.cells):
        material = materials[cell.material]
        cells[c] = (
            len(pairs[c]),
            list(materials).index(cell.material),
            cell.bore_radius,
            1 / (material.absorption_length_mm or np.inf),
            cell.material == detector.description.crystal.material,
        )
        if cell.bore_radius:
            faces[c, BORE] = _face(detector, cell, Plane(np.zeros(3), 0.0, "bore"))
        for s, (above, below) in enumerate(pairs[c]):
            slabs[c, s] = (*above.normal, -below.offset if below else -np.inf, above.offset)
            faces[c, 2 * s + 1] = _face(detector, cell, above)
            if below:
                faces[c, 2 * s + 2] = _face(detector, cell, below)
    return Geometry(cells, slabs, faces, _sensors(detector), _modules(detector))


def _pair_planes(planes: list[Plane]) -> list[tuple[Plane, Plane | None]]:
    pairs, left = [], list(planes)
    while left:
        above = left.pop(0)
        opposite = [i for i, plane in enumerate(left) if plane.normal @ above.normal < -1 + 1e-12]
        pairs.append((above, left.pop(opposite[0]) if opposite else None))
    return pairs


def _face(detector: Detector, cell: Cell, plane: Plane) -> tuple[float, ...]:
    description = detector.description
    outside, reflectivity, outcome, behind = np.inf, 0.0, BLACK, NONE
    surface = description.faces[plane.face] if plane.face else None
    if plane.neighbour is not None:
        outcome, behind = CROSSES, plane.neighbour
        outside = description.materials[detector.solid.cells[behind].material].refractive_index
    elif surface == "sensor":
        normals = [r.normal for panel in detector.readout.panels for r in panel.rectangles]
        outcome, behind = LANDS, int(np.argmax(np.dot(normals, plane.normal)))
        outside = description.materials[description.sensor.coupling].refractive_index
    elif surface == "bare":
        outside, outcome = 1.0, ESCAPED
    elif surface in description.surfaces:
        reflectivity, outcome = description.surfaces[surface].reflectivity, REFLECTOR
    inside = description.materials[cell.material].refractive_index
    return (*plane.normal, inside / outside, reflectivity, outcome, behind)


def _sensors(detector: Detector) -> Array:
    sensor, rows = detector.description.sensor, []
    for panel in detector.readout.panels:
        nu, nv = panel.array_shape
        for k, r in enumerate(panel.rectangles):
            u, v = (
                [*(axis / sensor.pitch_mm), n / 2 - axis @ r.centre / sensor.pitch_mm]
                for axis, n in ((r.u, nu), (r.v, nv))
            )
            half_active = sensor.active_mm / sensor.pitch_mm / 2
            rows.append((u, v, nu, nv, panel.channels[k * nu, 0], half_active, sensor.coupling_mm))
    return np.array(rows, SENSORS)


def _modules(detector: Detector) -> Array:
    solid, placement = detector.solid, detector.placement
    modules = np.zeros(detector.modules, MODULE)
    modules["rotation"], modules["shift"] = placement.rotations, placement.shifts
    modules["centre"] = placement.copies(solid.centre[None])[:, 0]
    modules["radius"] = np.linalg.norm(solid.corners() - solid.centre, axis=-1).max()
    return modules
