"""A module's optics at one wavelength, flattened into the arrays that the tracer reads."""

from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.fields import in_band
from photopeak.detector.model import Detector
from photopeak.detector.schema import SENSOR
from photopeak.detector.solid import Cell, Plane, Row
from photopeak.simulation.base.cells import NONE, compile_cells, grid_coordinate, pair_planes

# How a traced photon ends.
FATES = ("detected", "gap", "black", "reflector", "bulk", "escaped", "lost")
DETECTED, GAP, BLACK, REFLECTOR, BULK, ESCAPED, LOST = range(len(FATES))
LANDS, CROSSES, STAYS = -2, -3, -4  # what else can come of meeting a face
FIRST_CHANNEL = len(FATES)  # a row of a tally holds the fates, then the channels

WALL = 0  # face number of a cell's round side; slab s has face 2 s + 1 above it and 2 s + 2 below
_COARSE_MM = 2.0**-13

FACE = np.dtype(
    [
        *((name, "f4") for name in ("nx", "ny", "nz")),
        ("index_ratio", "f4"),  # inside over outside; 0 where the cover touches the crystal
        ("reflectivity", "f4"),  # of the cover
        ("roughness", "f4"),  # radians
        ("diffuse", "i4"),
        ("outcome", "i4"),  # for a photon that does not come back: a fate, LANDS or CROSSES
        ("behind", "i4"),  # the sensor array that it lands on, or the cell that it crosses into
    ]
)
# u and v come from `grid_coordinate`.
SENSORS = np.dtype(
    [
        ("u", "f4", 4),
        ("v", "f4", 4),
        ("nu", "i4"),
        ("nv", "i4"),
        ("first_place", "i4"),
        ("half_active", "f4"),  # in pitches
        ("coupling_mm", "f4"),
        ("is_round", "i4"),
        ("dead_reflectivity", "f4"),
    ]
)
# A cell's copies along one direction. Lengths have a coarse part, whose multiples float32 holds exactly, and the rest.
# So the last copy's planes are as precise as the first's.
ROW = np.dtype(
    [
        *((name, "f4") for name in ("nx", "ny", "nz", "per_mm")),
        ("start", "f4"),  # where the first copy's pitch begins, in pitches
        ("last", "f4"),  # the last copy's number
        *((name, "f4", 2) for name in ("pitch", "low", "high")),  # the bounds are the first copy's
    ]
)


class Optics(NamedTuple):
    cells: Array
    slabs: Array  # [cell, slab]
    faces: Array  # [cell, face]; in a lattice, all the faces come again for each of their variants
    absorption_per_mm: Array  # [cell]
    is_plain: Array  # [cell]: every face is polished, and settles a photon's fate at once
    is_diffuse: Array  # [cell]: some face is
    is_rough: Array  # [cell]: the same
    sensors: Array
    columns: Array  # the tally's column for each place in the sensor arrays; place 0 is any gap
    repeats: Array  # [cell]: how many of its first slabs are rows of copies
    rows: Array  # [cell, slab]
    has_end: Array  # [cell, slab]: the faces at this row's ends are variants
    tiled_by: Array  # [cell, face]: the lattice behind it, whose joints make its variants; or NONE


def compile_optics(detector: Detector, band: int = 0) -> Optics:
    solid, materials = detector.solid, detector.description.materials
    cells, slabs = compile_cells(solid.cells, list(materials))
    variants = 1 + max(len(plane.variants) for cell in solid.cells for plane in cell.planes)
    faces = np.zeros((len(cells), variants, 2 * slabs.shape[1] + 1), FACE)
    rows, has_end = np.zeros((len(cells), 2), ROW), np.zeros((len(cells), 2), bool)
    tiled_by = np.full((len(cells), faces.shape[2]), NONE, np.int32)
    for c, cell in enumerate(solid.cells):
        wall = Plane(np.zeros(3), 0.0, cell.wall.face) if cell.wall else None
        for f, plane in enumerate([wall, *(plane for pair in pair_planes(cell) for plane in pair)]):
            if plane:
                for v, variant in enumerate([plane, *plane.variants]):
                    faces[c, v, f] = _face(detector, cell, variant, band)
                if plane.variants and f > 2 * len(cell.rows):
                    tiled_by[c, f] = plane.neighbour
        for s, row in enumerate(cell.rows):
            rows[c, s], has_end[c, s] = _row(row), bool(cell.planes[2 * s].variants)
    faces = faces.reshape(len(cells), -1)
    lengths = [in_band(materials[cell.material].absorption_length_mm or [np.inf], band) for cell in solid.cells]
    returns_light = (faces["index_ratio"] > 0) & (faces["reflectivity"] > 0)
    returns_light |= (faces["outcome"] == LANDS) & (detector.description.sensor.dead_area_reflectivity > 0)
    is_diffuse: Array = np.count_nonzero(faces["diffuse"], axis=1) > 0
    is_rough: Array = np.count_nonzero(faces["roughness"], axis=1) > 0
    is_plain: Array = ~(returns_light.any(axis=1) | is_rough | is_diffuse)
    places = np.concatenate([[NONE], *(panel.channels.ravel() for panel in detector.readout.panels)])
    columns = np.where(places == NONE, GAP, FIRST_CHANNEL + places).astype(np.int32)
    lattices = np.array([len(cell.rows) for cell in solid.cells], np.int32), rows, has_end, tiled_by
    absorption_per_mm = 1 / np.array(lengths, "f4")
    finishes = is_plain, is_diffuse, is_rough
    return Optics(cells, slabs, faces, absorption_per_mm, *finishes, _sensors(detector), columns, *lattices)


def _row(row: Row) -> tuple[Any, ...]:
    lengths = np.array([row.pitch, row.first - row.width / 2, row.first + row.width / 2])
    coarse = np.rint(lengths / _COARSE_MM) * _COARSE_MM
    return *row.direction, 1 / row.pitch, -row.count / 2, row.count - 1, *np.column_stack([coarse, lengths - coarse])


def _face(detector: Detector, cell: Cell, plane: Plane, band: int) -> tuple[float, ...]:
    description = detector.description
    outside: str | None
    reflectivity, diffuse, behind = 0.0, False, NONE
    roughness = description.crystal.roughness_deg * cell.scintillates
    if plane.neighbour is not None:
        neighbour = detector.solid.cells[plane.neighbour]
        outside, outcome, behind = neighbour.material, CROSSES, plane.neighbour
        roughness = max(roughness, description.crystal.roughness_deg * neighbour.scintillates)
    elif (name := description.covers[str(plane.face)]) == SENSOR:
        arrays = [(panel.face, r.normal) for panel in detector.readout.panels for r in panel.rectangles]
        outside, outcome = description.sensor.coupling, LANDS
        behind = int(np.argmax([float(normal @ plane.normal) if face == plane.face else -1 for face, normal in arrays]))
    else:
        surface = description.surfaces[name]
        outside, outcome = surface.gap, {"black": BLACK, "bare": ESCAPED}.get(surface.kind, REFLECTOR)
        reflectivity, diffuse = in_band(surface.reflectivity or [0.0], band), surface.kind == "diffuse"
        roughness = roughness if surface.roughness_deg is None else surface.roughness_deg

    def index(material: str) -> float:
        return in_band(description.materials[material].refractive_index or [], band)

    ratio = index(cell.material) / (index(outside) if outside else 1.0 if outcome == ESCAPED else np.inf)
    return *plane.normal, ratio, reflectivity, np.radians(roughness), diffuse, outcome, behind


def _sensors(detector: Detector) -> Array:
    sensor, rows, place = detector.description.sensor, [], 1
    for panel in detector.readout.panels:
        nu, nv = panel.array_shape
        for r in panel.rectangles:
            u, v = (grid_coordinate(axis, r.centre, sensor.pitch_mm, n) for axis, n in ((r.u, nu), (r.v, nv)))
            active = sensor.active_mm / sensor.pitch_mm / 2, sensor.coupling_mm, sensor.shape == "round"
            rows.append((u, v, nu, nv, place, *active, sensor.dead_area_reflectivity))
            place += nu * nv
    return np.array(rows, SENSORS)
