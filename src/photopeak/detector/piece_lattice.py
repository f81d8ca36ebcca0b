"""Many slabs or pixels as a few cells: in each layer, one for all the pieces and up to three for the joints."""

from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.crystals import Box
from photopeak.detector.schema import Guide
from photopeak.detector.solid import REFLECTOR, Cell, Plane, Row

X, Y, Z = np.eye(3)
_END_FACES = ("right", "left"), ("top", "bottom")  # of the row along x, and along z
_THINNEST_MM = 1e-3

Kind = tuple[bool, bool]  # whether a cell is a joint of the row along x, and of that along z
_PIECE: Kind = False, False
_JOINTS: list[Kind] = [(False, True), (True, False), (True, True)]  # in the order of `Plane.variants`


@dataclass(frozen=True)
class _Layer:
    material: str
    front: float
    back: float
    rows: tuple[Row, ...] = ()  # of pieces. A guide or a sheet of glue has none
    has_reflector: bool = False

    def has(self, kind: Kind) -> bool:
        """A row of one piece has no joints."""
        return kind == _PIECE or all(row.count > 1 for row, joint in zip(self.rows, kind, strict=True) if joint)


def lattice_cells(box: Box, depths: Array, guide: Guide | None, front_guide: Guide | None) -> list[Cell]:
    """`depths` holds y at the front and the back of each layer of pieces."""
    rows = (
        Row(X, box.pieces[0], box.width_mm + box.glue_mm, box.width_mm),
        Row(Z, box.pieces[2], box.length_mm + box.glue_mm, box.length_mm),
    )
    layers = _crystal_layers(box, depths, rows)
    if front_guide:
        layers.insert(0, _Layer(front_guide.material, depths[0] - front_guide.thickness_mm, depths[0]))
    if guide:
        layers.append(_Layer(guide.material, depths[-1], depths[-1] + guide.thickness_mm))
    return _Stack(layers, rows, box.glue or box.material).cells()


def _crystal_layers(box: Box, depths: Array, rows: tuple[Row, ...]) -> list[_Layer]:
    reflector_ends = depths[0] + (box.reflector_mm or np.inf) if box.reflector else -np.inf
    layers = []
    for k, (front, back) in enumerate(pairwise(depths)):
        if k % 2:
            layers.append(_Layer(str(box.glue), front, back))
            continue
        own = tuple(replace(row, count=max(row.count - 1, 1)) for row in rows) if box.staggered and k == 0 else rows
        is_cut = front + _THINNEST_MM < reflector_ends < back - _THINNEST_MM
        for low, high in pairwise([front, reflector_ends, back] if is_cut else [front, back]):
            layers.append(_Layer(box.material, low, high, own, high <= reflector_ends + _THINNEST_MM))
    return layers


class _Stack:
    """Layers from the front to the back. A reflector fills its joints, so light meets it at their ends too."""

    def __init__(self, layers: list[_Layer], widest: tuple[Row, ...], glue: str) -> None:
        self._layers, self._widest, self._glue = layers, widest, glue
        divided = [k for k, layer in enumerate(layers) if layer.rows]
        places = [(k, _PIECE) for k in divided] + [(k, _PIECE) for k in range(len(layers)) if k not in divided]
        places += [(k, kind) for k, kind in product(divided, _JOINTS) if layers[k].has(kind)]
        self._numbers = {place: number for number, place in enumerate(places)}

    def cells(self) -> list[Cell]:
        return [self._cell(k, kind) for k, kind in self._numbers]

    def _cell(self, k: int, kind: Kind) -> Cell:
        layer, ends = self._layers[k], [self._end(k, +1), self._end(k, -1)]
        outline = [*_outer_sides(layer.rows or self._widest), *ends]
        if not layer.rows:
            return Cell(layer.material, outline)
        rows = tuple(
            Row(row.direction, row.count - 1, row.pitch, row.pitch - row.width) if is_joint else row
            for row, is_joint in zip(layer.rows, kind, strict=True)
        )
        planes = [*(self._side(k, kind, rows[axis], axis, sign) for axis in (0, 1) for sign in (+1, -1)), *ends]
        if kind != _PIECE:
            return Cell(self._glue, planes, rows=rows)
        return Cell(layer.material, planes, scintillates=True, rows=rows, envelope=Cell(self._glue, outline))

    def _side(self, k: int, kind: Kind, row: Row, axis: int, sign: int) -> Plane:
        plane = Plane(sign * row.direction, sign * row.first + row.width / 2)
        outer = replace(plane, face=_END_FACES[axis][sign < 0])
        beside = kind[0] ^ (axis == 0), kind[1] ^ (axis == 1)
        if not self._layers[k].has(beside):
            return outer
        if self._layers[k].has_reflector:
            plane = replace(plane, face=REFLECTOR)
        else:
            plane = replace(plane, neighbour=self._numbers[k, beside])
        return plane if kind[axis] else replace(plane, variants=(outer,))

    def _end(self, k: int, sign: int) -> Plane:
        """The plane behind a layer, or before it."""
        plane = Plane(sign * Y, self._layers[k].back if sign > 0 else -self._layers[k].front)
        if not 0 <= k + sign < len(self._layers):
            return replace(plane, face="back" if sign > 0 else "front")
        beyond, onto_piece = self._layers[k + sign], replace(plane, neighbour=self._numbers[k + sign, _PIECE])
        if not beyond.rows:
            return onto_piece

        def onto(kind: Kind) -> Plane:
            if beyond.has_reflector:
                return replace(plane, face=REFLECTOR)
            return replace(plane, neighbour=self._numbers.get((k + sign, kind), onto_piece.neighbour))

        return replace(onto_piece, variants=tuple(map(onto, _JOINTS)))


def _outer_sides(rows: tuple[Row, ...]) -> list[Plane]:
    return [
        Plane(sign * row.direction, row.width / 2 - row.first, face)
        for row, faces in zip(rows, _END_FACES, strict=True)
        for sign, face in zip((+1, -1), faces, strict=True)
    ]
