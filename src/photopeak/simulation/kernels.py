"""The three heavy steps of a simulation, on the CPU or on a GPU, and the check of the one against the other.

Both draw the same random numbers. A GPU rounds differently, which now and then sends a history another way. So the
check asks that nearly everything is equal, which catches far more than a comparison of averages would.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.gpu.choice import Disagreement
from photopeak.simulation.gamma.transport import DEPOSIT, find_deposits
from photopeak.simulation.optics.faces import FIRST_CHANNEL, Optics
from photopeak.simulation.optics.table_light import table_light
from photopeak.simulation.optics.tracer import trace

_MOST_ASTRAY = 0.01  # of primaries or photons
_CLOSE = 1e-3  # mm and keV


class Kernels(NamedTuple):
    find_deposits: Callable[..., Array]
    trace: Callable[..., int]
    table_light: Callable[..., Array]


CPU = Kernels(find_deposits, trace, table_light)


def cuda_kernels() -> Kernels:
    from photopeak._core.gpu.launch import Resident
    from photopeak.simulation.gamma import cuda_transport as cuda_gammas
    from photopeak.simulation.optics import cuda_table
    from photopeak.simulation.optics import cuda_tracer as cuda_optics

    resident = Resident()
    return Kernels(
        partial(cuda_gammas.find_deposits, resident),
        partial(cuda_optics.trace, resident),
        partial(cuda_table.table_light, resident),
    )


def compared(other: Kernels) -> Kernels:
    """Kernels that give the CPU's results, and raise `Disagreement` unless `other` gives them too."""

    def find_deposits(*job: Any) -> Array:
        ours, theirs = CPU.find_deposits(*job), other.find_deposits(*job)
        _require_few(len(_primaries_astray(ours, theirs)), len(np.unique(ours["primary"])), "gamma rays")
        return ours

    def trace(optics: Optics, flashes: Array, tally: Array) -> int:
        theirs = tally.copy()
        other.trace(optics, flashes, theirs)
        steps = CPU.trace(optics, flashes, tally)
        _require_alike(tally, theirs, "photons")
        _require_alike(tally[:, FIRST_CHANNEL:], theirs[:, FIRST_CHANNEL:], "detected photons")
        return steps

    def table_light(*job: Any) -> Array:
        light, theirs = job[-1], job[-1].copy()
        their_fates, fates = other.table_light(*job[:-1], theirs), CPU.table_light(*job)
        _require_alike(fates, their_fates, "photons")
        _require_alike(light, theirs, "detected photons")
        return fates

    return Kernels(find_deposits, trace, table_light)


def _require_alike(ours: Array, theirs: Array, what: str) -> None:
    """A photon that goes astray is missed in one place and found in another."""
    _require_few(np.abs(ours.astype(np.int64) - theirs).sum() / 2, ours.sum(), what)


def _primaries_astray(ours: Array, theirs: Array) -> Array:
    runs = [np.unique(deposits["primary"], return_counts=True) for deposits in (ours, theirs)]
    listed, times = np.unique(np.concatenate([np.column_stack(run) for run in runs]), axis=0, return_counts=True)
    unequal = listed[times == 1, 0]  # in their number of deposits
    ours, theirs = (deposits[~np.isin(deposits["primary"], unequal)] for deposits in (ours, theirs))
    same = np.ones(len(ours), bool)
    for name in DEPOSIT.names or ():
        same &= np.isclose(ours[name], theirs[name], rtol=0, atol=_CLOSE).all(axis=tuple(range(1, ours[name].ndim)))
    return np.union1d(unequal, ours["primary"][~same])


def _require_few(astray: float, total: float, what: str) -> None:
    if astray > _MOST_ASTRAY * total:
        raise Disagreement(f"{astray:,.0f} of {total:,.0f} {what} ended elsewhere")
