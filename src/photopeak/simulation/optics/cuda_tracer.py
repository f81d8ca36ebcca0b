"""The GPU's light tracer: step.py's physics, with the random numbers that the CPU's tracer draws.

A thread follows a run of photons. Each turn of its one loop is a step from face to face, and the next photon starts
as soon as one ends, so that a warp does not wait for its longest-lived.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda
from numpy import uint32 as u32

from photopeak._core.arrays import Array
from photopeak._core.gpu.launch import Resident, atomic_add, cuda_kernel, launch, taking_turns, to_gpu, to_host
from photopeak._core.jit import inline
from photopeak.simulation.optics.faces import IN_CELL, LANDS, Optics
from photopeak.simulation.optics.step import batch_fields, land, set_off, step_fields, take_step

_OWN = np.dtype([*batch_fields(1), *step_fields(1)], align=True)  # a thread's photon, and its step
_RUN = 64  # photons for each thread
_FEWEST_ROWS = 256  # a smaller tally is kept in several copies, or all threads would queue to add to one row


class _Work(NamedTuple):
    flashes: Array
    ends: Array  # [flash]: the photons in it and in all before it
    tallies: Array  # [copy, row, column]
    steps: Array  # [copy]


def trace(resident: Resident, optics: Optics, flashes: Array, tally: Array) -> int:
    flashes = flashes[flashes["photons"] > 0]
    if not len(flashes):
        return 0
    ends, copies = np.cumsum(flashes["photons"], dtype=np.int64), -(-_FEWEST_ROWS // len(tally))
    with taking_turns():
        work = to_gpu(_Work(flashes, ends, np.zeros((copies, *tally.shape), u32), np.zeros(_FEWEST_ROWS, np.uint64)))
        launch(_trace, -(-int(ends[-1]) // _RUN), resident(optics), work)
        tallies, steps = to_host(work.tallies), to_host(work.steps)
    for copy in tallies:
        tally += copy
    return int(steps.sum())


@cuda_kernel
def _trace(optics: Optics, work: _Work) -> None:
    _follow_run(optics, work, cuda.grid(1), cuda.local.array(1, _OWN))


@inline
def _flash_of(ends: Array, photon: int) -> int:
    low, high = 0, len(ends) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ends[middle] <= photon else (low, middle)
    return low


@inline
def _follow_run(optics: Optics, work: _Work, thread: int, own: Array) -> None:
    photon, ends, tally = thread * _RUN, work.ends, work.tallies[thread % len(work.tallies)]
    last, k = min(photon + _RUN, ends[len(ends) - 1]), _flash_of(ends, photon)
    b, alone, is_new, steps, c, row = own[0], (None,), True, 0, u32(0), u32(0)
    b.chosen[0] = 0
    while photon < last:
        if is_new:
            k += ends[k] == photon
            flash = work.flashes[k]
            set_off(b, flash, photon - ends[k] + flash.photons, alone)
            c, row = u32(flash.cell), u32(flash.row)
        take_step(optics, c, b, b, alone)
        if b.outcome[0] == LANDS:
            land(optics, c, b, b, 1, alone)
        is_new, steps = b.outcome[0] >= 0, steps + 1
        if is_new:
            atomic_add(tally, (row, u32(b.outcome[0])), u32(1))
            photon += 1
        else:
            c = u32(IN_CELL - b.outcome[0])
    atomic_add(work.steps, thread % _FEWEST_ROWS, np.uint64(steps))
