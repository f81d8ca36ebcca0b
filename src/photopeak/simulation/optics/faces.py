"""A module's optics at one wavelength, flattened into the arrays that the tracer reads."""

import math
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.fields import in_band
from photopeak.detector.model import Detector
from photopeak.detector.schema import SENSOR
from photopeak.detector.solid import Cell, Plane, Row
from photopeak.simulation.base.cells import NONE, compile_cells, grid_coordinate, pair_planes
from photopeak.simulation.base.lane_arrays import padded

# How a traced photon ends.
FATES = ("detected", "gap", "black", "reflector", "bulk", "escaped", "lost")
DETECTED, GAP, BLACK, REFLECTOR, BULK, ESCAPED, LOST = range(len(FATES))
FIRST_CHANNEL = len(FATES)  # a row of a tally holds the fates, then the channels
# A step's outcome is a tally's column; or LANDS on the sensors; or IN_CELL - c, if the photon goes on in cell c.
LANDS, IN_CELL = -1, -2

WALL, FIRST_FACE = 1, 2  # face numbers: a cell's round side; and slab s has FIRST_FACE + 2 s above it, the next below
_COARSE_MM = 2.0**-13


class _Surface(NamedTuple):
    index_ratio: float  # inside over outside; 0 where the cover touches the crystal
    reflectivity: float  # of the cover
    roughness: float  # radians
    is_diffuse: bool
    outcome: int  # for a photon that does not come back


INDEX_RATIO, REFLECTIVITY, ROUGHNESS, IS_DIFFUSE, OUTCOME = range(len(_Surface._fields))

MEDIUM = np.dtype(
    [
        ("absorption_per_mm", "f4"),
        ("is_plain", "i4"),  # every face is polished, and settles a photon's fate at once
        ("is_diffuse", "i4"),  # some face is
        ("is_rough", "i4"),  # the same
        ("repeats", "i4"),  # how many of its first slabs are rows of copies
        ("has_end", "i4", 2),  # the faces at this row's ends are variants
    ]
)
SENSOR_KIND = np.dtype(
    [
        ("half_active", "f4"),  # in pitches
        ("coupling_mm", "f4"),
        ("is_round", "i4"),
        ("dead_reflectivity", "f4"),
    ]
)
# The rows of `Optics.arrays`. U and V have four each, from `grid_coordinate`.
U, V, COUNT_U, COUNT_V, FIRST_PLACE = 0, 4, 8, 9, 10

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
    media: Array  # [cell]
    slabs: Array  # [cell, slab]
    trapping: Array  # [cell, slab]: a photon whose cosine to its normal is less stays in it by total reflection
    normals: Array  # [cell, axis, slab]
    surface_at: Array  # [cell, variant, face]
    surfaces: Array  # [cell, property, surface]
    neighbours: Array  # [cell, k]: the outcomes that take a photon to another cell, and then zeros
    array_at: Array  # [cell, face]: the sensor array behind it
    arrays: Array  # [property, sensor array]
    sensor: Array  # one record
    columns: Array  # the tally's column for each place in the sensor arrays; place 0 is any gap
    rows: Array  # [cell, slab]
    tiled_by: Array  # [cell, face]: the lattice behind it, whose joints make its variants; or NONE


def compile_optics(detector: Detector, band: int = 0) -> Optics:
    solid, description = detector.solid, detector.description
    cells, slabs = compile_cells(solid.cells, list(description.materials))
    variants = 1 + max(len(plane.variants) for cell in solid.cells for plane in cell.planes)
    count, faces = len(cells), FIRST_FACE + 2 * slabs.shape[1]
    surface_at, array_at = np.zeros((count, variants, faces), np.int32), np.zeros((count, faces), np.int32)
    media, trapping, rows = np.zeros(count, MEDIUM), np.zeros(slabs.shape, "f4"), np.zeros((count, 2), ROW)
    tiled_by, kinds = np.full((count, faces), NONE, np.int32), []
    for c, cell in enumerate(solid.cells):
        wall = Plane(np.zeros(3), 0.0, cell.wall.face) if cell.wall else None
        numbers: dict[_Surface, int] = {}
        on_face: dict[int, list[_Surface]] = {}
        for f, plane in enumerate([wall, *(plane for pair in pair_planes(cell) for plane in pair)], WALL):
            for v, variant in enumerate([plane, *plane.variants] if plane else []):
                surface = _surface(detector, cell, variant, band)
                surface_at[c, v, f] = numbers.setdefault(surface, len(numbers))
                on_face.setdefault(f, []).append(surface)
                if surface.outcome == LANDS:
                    array_at[c, f] = _array_behind(detector, variant)
            if plane and plane.variants and f >= FIRST_FACE + 2 * len(cell.rows):
                tiled_by[c, f] = plane.neighbour
        for s, row in enumerate(cell.rows):
            rows[c, s] = _row(row)
        kinds.append(list(numbers))
        media[c] = _medium(detector, cell, kinds[c], band)
        trapping[c, : cells[c]["slabs"]] = _trapping_cosines(cell, on_face)

    surfaces = np.zeros((count, len(_Surface._fields), max(map(len, kinds))), "f4")
    neighbours = np.zeros((count, surfaces.shape[2]), np.int32)
    for c, own in enumerate(kinds):
        others = sorted({surface.outcome for surface in own if surface.outcome <= IN_CELL} - {IN_CELL - c})
        surfaces[c, :, : len(own)], neighbours[c, : len(others)] = np.transpose(own), others
    normals = np.stack([slabs[name] for name in ("nx", "ny", "nz")], axis=1)
    places = np.concatenate([[NONE], *(panel.channels.ravel() for panel in detector.readout.panels)])
    columns = np.where(places == NONE, GAP, FIRST_CHANNEL + places).astype(np.int32)
    tables = padded(normals), padded(surface_at), padded(surfaces)
    sensors = padded(array_at), padded(_arrays(detector)), _sensor(detector), columns
    return Optics(cells, media, slabs, trapping, *tables, neighbours, *sensors, rows, tiled_by)


def _medium(detector: Detector, cell: Cell, surfaces: list[_Surface], band: int) -> tuple[Any, ...]:
    description = detector.description
    length_mm = in_band(description.materials[cell.material].absorption_length_mm or [np.inf], band)
    is_diffuse, is_rough = any(s.is_diffuse for s in surfaces), any(s.roughness for s in surfaces)
    returns_light = any(
        (s.index_ratio and s.reflectivity) or (s.outcome == LANDS and description.sensor.dead_area_reflectivity)
        for s in surfaces
    )
    has_end = [s < len(cell.rows) and bool(cell.planes[2 * s].variants) for s in range(2)]
    is_plain = not (returns_light or is_rough or is_diffuse)
    return 1 / length_mm, is_plain, is_diffuse, is_rough, len(cell.rows), has_end


def _trapping_cosines(cell: Cell, on_face: dict[int, list[_Surface]]) -> list[float]:
    """For each slab. It is 0 unless both faces are polished, and square to all the cell's others."""
    pairs = pair_planes(cell)
    normals, cosines = np.array([above.normal for above, _ in pairs]), []
    for s, (above, below) in enumerate(pairs):
        is_square = np.count_nonzero(normals @ above.normal) == 1
        is_square &= not cell.wall or abs(above.normal[cell.wall.axis]) == 1
        both = on_face[FIRST_FACE + 2 * s] + on_face[FIRST_FACE + 2 * s + 1] if below and is_square else []
        ratio = min((1.0 if surface.roughness else surface.index_ratio for surface in both), default=1.0)
        cosines.append(math.sqrt(1 - 1 / max(ratio, 1.0) ** 2))
    return cosines


def _row(row: Row) -> tuple[Any, ...]:
    lengths = np.array([row.pitch, row.first - row.width / 2, row.first + row.width / 2])
    coarse = np.rint(lengths / _COARSE_MM) * _COARSE_MM
    return *row.direction, 1 / row.pitch, -row.count / 2, row.count - 1, *np.column_stack([coarse, lengths - coarse])


def _surface(detector: Detector, cell: Cell, plane: Plane, band: int) -> _Surface:
    description = detector.description
    outside: str | None
    reflectivity, is_diffuse = 0.0, False
    roughness = description.crystal.roughness_deg * cell.scintillates
    if plane.neighbour is not None:
        neighbour = detector.solid.cells[plane.neighbour]
        outside, outcome = neighbour.material, IN_CELL - plane.neighbour
        roughness = max(roughness, description.crystal.roughness_deg * neighbour.scintillates)
    elif (name := description.covers[str(plane.face)]) == SENSOR:
        outside, outcome = description.sensor.coupling, LANDS
    else:
        surface = description.surfaces[name]
        outside, outcome = surface.gap, {"black": BLACK, "bare": ESCAPED}.get(surface.kind, REFLECTOR)
        reflectivity, is_diffuse = in_band(surface.reflectivity or [0.0], band), surface.kind == "diffuse"
        roughness = roughness if surface.roughness_deg is None else surface.roughness_deg

    def index(material: str) -> float:
        return in_band(description.materials[material].refractive_index or [], band)

    ratio = index(cell.material) / (index(outside) if outside else 1.0 if outcome == ESCAPED else np.inf)
    return _Surface(ratio, reflectivity, math.radians(roughness), is_diffuse, outcome)


def _array_behind(detector: Detector, plane: Plane) -> int:
    arrays = [(panel.face, r.normal) for panel in detector.readout.panels for r in panel.rectangles]
    return int(np.argmax([float(normal @ plane.normal) if face == plane.face else -1 for face, normal in arrays]))


def _arrays(detector: Detector) -> Array:
    pitch_mm, arrays, place = detector.description.sensor.pitch_mm, [], 1
    for panel in detector.readout.panels:
        nu, nv = panel.array_shape
        for r in panel.rectangles:
            u, v = (grid_coordinate(axis, r.centre, pitch_mm, n) for axis, n in ((r.u, nu), (r.v, nv)))
            arrays.append([*u, *v, nu, nv, place])
            place += nu * nv
    return np.array(arrays, "f4").T.copy()


def _sensor(detector: Detector) -> Array:
    sensor = detector.description.sensor
    half_active, is_round = sensor.active_mm / sensor.pitch_mm / 2, sensor.shape == "round"
    return np.array([(half_active, sensor.coupling_mm, is_round, sensor.dead_area_reflectivity)], SENSOR_KIND)
