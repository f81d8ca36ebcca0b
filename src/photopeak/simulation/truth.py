"""Group deposits into events, one for each module that a primary lit, and record what really happened."""

import numpy as np

from photopeak.arrays import Array
from photopeak.jit import kernel

_GAMMA = np.dtype(
    [("first_position", "f4", 3), ("second_position", "f4", 3), ("deposit_kev", "f4"), ("event_class", "u1")],
    align=True,
)


def group_deposits(deposits: Array, gammas: int) -> tuple[dict[str, Array], Array]:
    """The events' columns, and each deposit's row in them.

    Where two gamma rays lit one module, the one that left less energy is the partner.
    """
    rows = np.empty(len(deposits), np.int32)
    event_id, module = np.empty(len(deposits), np.int64), np.empty(len(deposits), np.int32)
    truth = np.zeros((len(deposits), gammas), _GAMMA)
    truth["first_position"] = truth["second_position"] = np.nan
    count = _group(deposits, rows, event_id, module, truth)
    truth = truth[:count]
    if gammas > 1:
        truth = np.take_along_axis(truth, np.argsort(-truth["deposit_kev"], axis=1, stable=True), axis=1)
    columns: dict[str, Array] = {"event_id": event_id[:count], "module": module[:count]}
    for gamma, prefix in zip(range(gammas), ("", "partner_"), strict=False):
        columns |= {prefix + name: np.ascontiguousarray(truth[name][:, gamma]) for name in _GAMMA.names or ()}
    return columns, rows


@kernel
def _group(deposits: Array, rows: Array, event_id: Array, module: Array, truth: Array) -> int:
    count, first = 0, 0
    for d in range(len(deposits)):
        deposit = deposits[d]
        if d == 0 or deposit.primary != deposits[d - 1].primary:
            first = count
        row = first
        while row < count and module[row] != deposit.module:
            row += 1
        if row == count:
            event_id[row], module[row] = deposit.primary, deposit.module
            count += 1
        rows[d] = row
        gamma = truth[row, deposit.gamma]
        gamma.deposit_kev += deposit.kev
        if deposit.kind:
            position = gamma.second_position if gamma.event_class else gamma.first_position
            if np.isnan(position[0]):
                position[0], position[1], position[2] = deposit.at[0], deposit.at[1], deposit.at[2]
            gamma.event_class |= deposit.kind
    return count
