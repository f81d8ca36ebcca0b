"""Gamma transport on a GPU: each thread runs the CPU's own kernel on one primary."""

from typing import NamedTuple

import numpy as np
from numba import cuda

from photopeak._core.arrays import Array
from photopeak._core.gpu.launch import (
    Resident,
    atomic_add,
    cuda_kernel,
    empty_on_gpu,
    launch,
    taking_turns,
    to_gpu,
    to_host,
)
from photopeak._core.jit import subroutine
from photopeak.simulation.gamma import transport as gammas
from photopeak.simulation.gamma.transport import DEPOSIT, PHOTON, STACK, Transport, transport_primaries

_ROOM = 48  # deposits in a thread's own memory; the rare primary with more is left to the CPU


class _Found(NamedTuple):
    deposits: Array  # each primary's lie together, but the primaries in any order
    total: Array  # one number, which goes on rising when `deposits` is full
    is_left: Array  # [primary]


def find_deposits(resident: Resident, transport: Transport, seed: int, purpose: int, primaries: range) -> Array:
    size, count = -1, 3 * len(primaries)
    with taking_turns():
        while count > size:
            size = count
            found = _Found(empty_on_gpu(size, DEPOSIT), to_gpu(np.zeros(1, "u8")), empty_on_gpu(len(primaries), "u1"))
            launch(_transport, len(primaries), resident(transport), seed, purpose, primaries.start, found)
            count = int(to_host(found.total)[0])
        parts = [to_host(found.deposits[:count]) if count else np.empty(0, DEPOSIT)]
        left = np.flatnonzero(to_host(found.is_left))
    parts += [gammas.find_deposits(transport, seed, purpose, primaries[k : k + 1]) for k in left]
    deposits = np.concatenate(parts, dtype=DEPOSIT) if len(left) else parts[0]
    return deposits.take(np.argsort(deposits["primary"], stable=True))


@cuda_kernel
def _transport(transport: Transport, seed: int, purpose: int, start: int, found: _Found) -> None:
    state, stack = cuda.local.array(2, np.uint32), cuda.local.array(STACK, PHOTON)
    own, thread = cuda.local.array(_ROOM, DEPOSIT), cuda.grid(1)
    if thread < len(found.is_left):
        primary = start + thread
        reached, count = transport_primaries(transport, seed, purpose, primary, primary + 1, state, stack, own)
        found.is_left[thread] = reached == primary
        _append(own, count, found)


@subroutine
def _append(own: Array, count: int, found: _Found) -> None:
    if count:
        first = int(np.int64(atomic_add(found.total, 0, np.uint64(count))))
        for d in range(min(count, len(found.deposits) - first)):
            found.deposits[first + d] = own[d]
