"""Convex cells as the arrays that both gamma and light kernels read."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.solid import Cell, Plane

NONE = -1

CELL = np.dtype(
    [
        ("slabs", "i4"),
        ("material", "i4"),
        ("scintillates", "i4"),
        ("wall_radius", "f4"),  # positive round a bore, negative round the cell, 0 if there is no round wall
        ("wall_y", "f4"),  # 1 if y lies across the wall's axis and z along it; 0 if the other way round
    ]
)
# The space between two parallel planes. One test serves both, which halves the work for most shapes.
SLAB = np.dtype([(name, "f4") for name in ("nx", "ny", "nz", "low", "high")])


def pair_planes(cell: Cell) -> list[tuple[Plane, Plane | None]]:
    """The planes above and below each slab."""
    pairs, left = [], list(cell.planes)
    while left:
        above = left.pop(0)
        opposite = [i for i, plane in enumerate(left) if plane.normal @ above.normal < -1 + 1e-12]
        pairs.append((above, left.pop(opposite[0]) if opposite else None))
    return pairs


def compile_cells(cells: list[Cell], materials: list[str]) -> tuple[Array, Array]:
    """The cells, and their slabs [cell, slab]."""
    pairs = list(map(pair_planes, cells))
    records, slabs = np.zeros(len(cells), CELL), np.zeros((len(cells), max(map(len, pairs))), SLAB)
    for c, cell in enumerate(cells):
        wall = (cell.wall.radius * (1 if cell.wall.is_bore else -1), cell.wall.axis == 2) if cell.wall else (0, 0)
        records[c] = len(pairs[c]), materials.index(cell.material), cell.scintillates, *wall
        for s, (above, below) in enumerate(pairs[c]):
            slabs[c, s] = *above.normal, -below.offset if below else -np.inf, above.offset
    return records, slabs


def grid_coordinate(axis: Array, centre: Array, pitch: float, count: int) -> list[float]:
    """The row whose product with (x, y, z, 1) is a point's place along a centred grid, in pitches from its edge."""
    return [*(axis / pitch), count / 2 - float(axis @ centre) / pitch]
