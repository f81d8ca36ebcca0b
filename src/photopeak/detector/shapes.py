"""Build each shape's cells. Only this file tells the shapes apart."""

import itertools
from dataclasses import replace

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.crystals import Annulus, Box, Crystal, Disc, PixelArray, Tapered
from photopeak.detector.piece_lattice import lattice_cells
from photopeak.detector.schema import Guide
from photopeak.detector.solid import Cell, Lattice, Plane, Rectangle, Row, Solid, Wall

AXES = X, Y, Z = np.eye(3)
_SIDES = (("left", "right"), ("top", "bottom"))
# The axis and the side of each face of a box, in channel order.
_BOX_FACES = {"back": (1, +1), "left": (0, -1), "right": (0, +1), "top": (2, +1), "bottom": (2, -1), "front": (1, -1)}
_THINNEST_FILLER_MM = 1e-3  # a photon's place tells which pixel it is in, so no two pixels may touch


def build_solid(crystal: Crystal, guide: Guide | None, front_guide: Guide | None = None) -> Solid:
    if isinstance(crystal, Annulus):
        return _annulus(crystal)
    if isinstance(crystal, PixelArray):
        return _array(crystal)
    if isinstance(crystal, Box):
        return _box(crystal, guide, front_guide)
    return _tapered(crystal, guide) if isinstance(crystal, Tapered) else _disc(crystal, guide)


def _annulus(ring: Annulus) -> Solid:
    angles = 2 * np.pi * np.arange(ring.facets) / ring.facets
    frames = np.array([[[-np.sin(a), np.cos(a), 0], Z, [np.cos(a), np.sin(a), 0]] for a in angles])
    width, length, apothem = ring.facet_width_mm, ring.length_mm, ring.apothem_mm
    planes = [Plane(normal, apothem, "facets") for normal in frames[:, 2]]
    planes += [Plane(Z, length / 2, "top"), Plane(-Z, length / 2, "bottom")]
    facets = [Rectangle(apothem * n, n, u, v, (width, length), ("round the ring", "z")) for u, v, n in frames]
    across = 2 * float(np.hypot(apothem, width / 2))
    top, bottom = (Rectangle(n * length / 2, n, X, Y, (across, across), ("x", "y"), False) for n in (Z, -Z))
    shallowest = ring.bore_radius_mm * np.cos(np.pi / ring.facets)
    return Solid(
        cells=[Cell(ring.material, planes, Wall(ring.bore_radius_mm, 2, True, "bore"), scintillates=True)],
        faces={"facets": facets, "top": [top], "bottom": [bottom], "bore": []},
        centre=np.zeros(3),
        frames=frames,
        spans=list(np.array([[[-width / 2, width / 2]], [[-length / 2, length / 2]], [[shallowest, apothem]]])),
        entrance=ring.bore_radius_mm,
        opposite_faces=(("facets", "facets"), ("top", "bottom")),
        hull=np.concatenate([[width / 2, z, apothem] @ frames for z in (-length / 2, length / 2)]),
        edges=np.vstack([frames[:, 0], Z]),
    )


def _centre(front: float | None, thickness: float, axis: Array = Y) -> Array:
    return (0 if front is None else front + thickness / 2) * axis


def _corners(low: Array, high: Array) -> Array:
    return np.array(list(itertools.product(*zip(low, high, strict=True))))


def _box(box: Box, guide: Guide | None, front_guide: Guide | None = None) -> Solid:
    # Along each axis, pieces and glue alternate.
    sizes = box.width_mm, box.thickness_mm, box.length_mm
    widths = [([size, box.glue_mm] * n)[:-1] for size, n in zip(sizes, box.pieces, strict=True)]
    widths[1][0] = box.front_layer_mm or box.thickness_mm
    size = np.array([sum(w) for w in widths])
    centre = _centre(box.front_mm, size[1])
    steps = [np.cumsum([0, *w]) - half for w, half in zip(widths, size / 2, strict=True)]
    if box.reflector or front_guide or max(box.pieces[0], box.pieces[2]) > 2:
        cells = lattice_cells(box, centre[1] + steps[1], guide, front_guide)
    else:
        cells = _glued_cells(box, centre, steps, guide)

    faces: dict[str, list[Rectangle]] = {}
    beyond, before = (Y * (layer.thickness_mm if layer else 0) for layer in (guide, front_guide))
    for name, (axis, side) in _BOX_FACES.items():
        u, v = (a for a in range(3) if a != axis)
        normal = side * AXES[axis]
        middle = centre + normal * size[axis] / 2 + {"back": beyond, "front": -before}.get(name, 0)
        faces[name] = [Rectangle(middle, normal, AXES[u], AXES[v], (size[u], size[v]), ("xyz"[u], "xyz"[v]))]
        if box.staggered and name != "back" and not (name == "front" and front_guide):
            faces[name] = []  # it has a step
    return Solid(
        cells=cells,
        faces=faces,
        centre=centre,
        frames=np.array([[X, Z, Y]]),
        spans=[steps[axis].reshape(-1, 2) for axis in (0, 2, 1)],
        entrance=-size[1] / 2,
        opposite_faces=_SIDES,
        hull=_corners(centre - size / 2 - before, centre + size / 2 + beyond),
        edges=AXES,
        guide_mm=beyond[1],
        front_guide_mm=before[1],
        is_staggered=box.staggered,
    )


def _glued_cells(box: Box, centre: Array, steps: list[Array], guide: Guide | None) -> list[Cell]:
    """A cell for each of a few pieces and joints. A guide is one more layer, cut up like the crystal."""
    guide_layer = len(steps[1]) - 1
    if guide:
        steps = [steps[0], np.append(steps[1], steps[1][-1] + guide.thickness_mm), steps[2]]
    places = {place: index for index, place in enumerate(np.ndindex(*(len(s) - 1 for s in steps)))}
    cells = []
    for place in places:
        planes = []
        for name, (axis, side) in _BOX_FACES.items():
            behind = places.get(tuple(np.add(place, side * AXES[axis].astype(int))))
            offset = side * (centre[axis] + steps[axis][place[axis] + (side > 0)])
            planes.append(Plane(side * AXES[axis], offset, name if behind is None else None, behind))
        if guide and place[1] == guide_layer:
            cells.append(Cell(guide.material, planes))
        elif box.glue and any(i % 2 for i in place):
            cells.append(Cell(box.glue, planes))
        else:
            cells.append(Cell(box.material, planes, scintillates=True))
    return cells


def _plain_box(crystal: Tapered | Disc, width: float, length: float, guide: Guide | None) -> Solid:
    """The box that other shapes are cut from: cell 0 is the crystal, and cell 1 any guide."""
    shared = crystal.model_dump(include={"material", "thickness_mm", "front_mm"})
    return _box(Box(shape="box", width_mm=width, length_mm=length, **shared), guide)


def _tapered(block: Tapered, guide: Guide | None) -> Solid:
    box, thickness = _plain_box(block, block.width_mm, block.length_mm, guide), block.thickness_mm
    back = np.array([block.width_mm, thickness, block.length_mm]) / 2
    front = np.array([block.front_width_mm, -thickness, block.front_length_mm]) / 2
    widest, faces, planes = np.maximum(back, front), dict(box.faces), []
    faces["front"] = [replace(faces["front"][0], size=(block.front_width_mm, block.front_length_mm))]
    for plane, (name, (axis, side)) in zip(box.cells[0].planes, _BOX_FACES.items(), strict=True):
        if axis == 1:
            planes.append(plane)
            continue
        slant = side * (back - front)[axis] * AXES[axis] + thickness * Y
        middle = box.centre + side * (back + front)[axis] / 2 * AXES[axis]
        rise = float(np.linalg.norm(slant))
        normal = (side * thickness * AXES[axis] - (back - front)[axis] * Y) / rise
        planes.append(Plane(normal, float(normal @ middle), name))
        u, v, size = (slant / rise, Z, (rise, 2 * widest[2])) if axis == 0 else (X, slant / rise, (2 * widest[0], rise))
        faces[name] = [Rectangle(middle, normal, u, v, size, faces[name][0].axis_names, False)]
    signs = np.array([[x, 1, z] for x in (-1, 1) for z in (-1, 1)])
    return replace(
        box,
        cells=[replace(box.cells[0], planes=planes), *box.cells[1:]],
        faces=faces,
        spans=[np.array([[-half, half]]) for half in widest[[0, 2, 1]]],
        hull=box.centre + np.vstack([signs * front, signs * back, signs * back + box.guide_mm * Y]),
        edges=np.vstack([AXES, signs * (back - front)]),
    )


def _disc(disc: Disc, guide: Guide | None) -> Solid:
    box, radius = _plain_box(disc, disc.diameter_mm, disc.diameter_mm, guide), disc.diameter_mm / 2
    wall, angles = Wall(radius, 1, False, "side"), np.arange(48) * np.pi / 24
    rim = radius * (np.outer(np.cos(angles), X) + np.outer(np.sin(angles), Z))
    return replace(
        box,
        cells=[replace(cell, planes=[p for p in cell.planes if p.normal[1]], wall=wall) for cell in box.cells],
        faces={name: [replace(box.faces[name][0], is_whole=False)] for name in ("back", "front")} | {"side": []},
        opposite_faces=(("side", "side"), ("side", "side")),
        hull=np.vstack([rim + y * Y for y in (box.hull[:, 1].min(), box.hull[:, 1].max())]),
        edges=np.vstack([np.diff(rim[:25], axis=0), Y]),
    )


def _array(array: PixelArray) -> Solid:
    frame = u, v, depth = np.array([X, Z, Y] if array.axis == "y" else [X, Y, Z])
    centre, names = _centre(array.front_mm, array.thickness_mm, depth), ("x", "z" if array.axis == "y" else "y")

    def planes(middle: Array, half: Array) -> list[Plane]:
        sides = zip([u, -u, v, -v, depth, -depth], np.repeat(half, 2), ["sides"] * 4 + ["back", "front"], strict=True)
        return [Plane(n, n @ middle + h, face) for n, h, face in sides]

    along_u, along_v = ((np.arange(n) - (n - 1) / 2) * array.pitch_mm for n in array.pixels)
    pixel = np.array([array.pixel_mm, array.pixel_mm, array.thickness_mm]) / 2
    whole = np.array([*np.multiply(array.pixels, array.pitch_mm), array.thickness_mm]) / 2
    size = 2 * whole[0], 2 * whole[1]
    ends = {"back": depth, "front": -depth}
    width = min(array.pixel_mm, array.pitch_mm - _THINNEST_FILLER_MM)
    rows = tuple(Row(axis, count, array.pitch_mm, width) for axis, count in zip((u, v), array.pixels, strict=True))
    first = planes(centre + along_u[0] * u + along_v[0] * v, np.array([width, width, array.thickness_mm]) / 2)
    envelope = Cell(array.filler, planes(centre, whole))
    return Solid(
        cells=[Cell(array.material, first, scintillates=True, rows=rows, envelope=envelope)],
        faces={name: [Rectangle(centre + n * whole[2], n, u, v, size, names)] for name, n in ends.items()}
        | {"sides": []},
        centre=centre,
        frames=frame[None],
        spans=[
            np.add.outer(middles, [-h, h]) for middles, h in zip([along_u, along_v, np.zeros(1)], pixel, strict=True)
        ],
        entrance=-whole[2],
        opposite_faces=(("sides", "sides"), ("sides", "sides")),
        hull=centre + _corners(-whole, whole) @ frame,
        edges=AXES,
        lattice=Lattice(envelope, array.filler, array.pixels, array.pitch_mm, array.pixel_mm, array.trigger_blocks),
    )
