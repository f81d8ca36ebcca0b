"""Group deposits into events, one for each module or trigger block that a decay lit, with their truth."""

from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.data.events import TRUTH
from photopeak.data.table import Batch
from photopeak.detector.solid import Solid


class _Columns(NamedTuple):
    event_id: Array
    module: Array
    block: Array
    centroid: Array
    origin: Array
    # These have a first axis for the two photons of a pair.
    first_position: Array
    second_position: Array
    deposit_kev: Array
    event_class: Array


def group_deposits(deposits: Array, solid: Solid, has_partners: bool) -> tuple[Batch, Array]:
    """The events' columns, and each deposit's row in them. The partner is the photon that left less energy."""
    n, rays = len(deposits), 1 + has_partners
    blocks = _trigger_blocks(deposits, solid)
    rows = np.empty(n, np.int32)
    empty = _Columns(
        *(np.empty(shape, kind) for shape, kind in [(n, "i8"), (n, "i2"), (n, "i2"), ((n, 3), "f4"), (n, "u1")]),
        *(np.empty((rays, n, *row), kind) for row, kind in [((3,), "f4"), ((3,), "f4"), ((), "f4"), ((), "u1")]),
    )
    count = _group(deposits, blocks, rows, empty)
    found = empty._asdict()
    columns = {name: found[name][0, :count] if name in TRUTH else found[name][:count] for name in found}
    if has_partners:
        swap = found["deposit_kev"][1, :count] > columns["deposit_kev"]
        for name in TRUTH:
            both = found[name][:, :count]
            both[:, swap] = both[::-1, swap]
            columns[f"partner_{name}"] = both[1]
    if solid.trigger_blocks == 1:
        del columns["block"]
    return columns, rows


def _trigger_blocks(deposits: Array, solid: Solid) -> Array:
    blocks = np.zeros(len(deposits), np.int16)
    if solid.lattice:
        for row, count in zip(solid.cells[0].rows, solid.lattice.blocks, strict=True):
            blocks *= count
            height = deposits["at"][:, np.argmax(row.direction)]
            for edge in (np.arange(1, count) / count - 0.5) * row.count * row.pitch:
                blocks += height > edge
    return blocks


def trigger_numbers(batch: Batch, solid: Solid) -> Array:
    """One number for each module, or trigger block of a module."""
    return batch["module"].astype(np.int64) * solid.trigger_blocks + batch.get("block", 0)


@kernel
def _group(deposits: Array, blocks: Array, rows: Array, out: _Columns) -> int:
    count, first, rays = 0, 0, len(out.deposit_kev)
    for d in range(len(deposits)):
        deposit = deposits[d]
        if d == 0 or deposit.primary != deposits[d - 1].primary:
            first = count
        row, block = first, blocks[d]
        while row < count and (out.module[row] != deposit.module or out.block[row] != block):
            row += 1
        if row == count:
            count += 1
            out.event_id[row], out.module[row], out.block[row], out.origin[row] = (
                deposit.primary,
                deposit.module,
                block,
                0,
            )
            for k in range(3):
                out.centroid[row, k] = deposit.at[k]
            for ray in range(rays):
                out.deposit_kev[ray, row], out.event_class[ray, row] = 0, 0
                for k in range(3):
                    out.first_position[ray, row, k] = out.second_position[ray, row, k] = np.nan
        rows[d], ray = row, min(deposit.is_partner, rays - 1)
        out.deposit_kev[ray, row] += deposit.kev
        out.origin[row] |= deposit.origin
        share = deposit.kev / max(out.deposit_kev[0, row] + out.deposit_kev[rays - 1, row] * (rays - 1), 1e-30)
        for k in range(3):
            out.centroid[row, k] += share * (deposit.at[k] - out.centroid[row, k])
        if deposit.kind:
            position = out.second_position if out.event_class[ray, row] else out.first_position
            if np.isnan(position[ray, row, 0]):
                for k in range(3):
                    position[ray, row, k] = deposit.at[k]
            out.event_class[ray, row] |= deposit.kind
    return count
