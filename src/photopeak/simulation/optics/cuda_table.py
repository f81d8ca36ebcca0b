"""Light from the light table on a GPU, with the random numbers that the CPU draws.

One thread for each event finds where its deposits lie in the table. Then a warp draws its counts.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda
from numpy import float32 as f32

from photopeak._core.arrays import Array
from photopeak._core.gpu.launch import Resident, cuda_kernel, empty_on_gpu, launch, taking_turns, to_gpu, to_host
from photopeak._core.jit import inline
from photopeak.detector.schema import Material
from photopeak.simulation.base.random import bits_at, draw_bits, place_ahead, start_event_stream, unit_interval
from photopeak.simulation.optics.bands import split_tally
from photopeak.simulation.optics.faces import DETECTED, FIRST_CHANNEL
from photopeak.simulation.optics.light_table import LightTable
from photopeak.simulation.optics.poisson import draw_count
from photopeak.simulation.optics.table_light import draw_photons, find_corners, fold

_PLACE = np.dtype([("folding", "i4", 3), ("nodes", "i4", 4), ("weights", "f4", 4)], align=True)
_EVENT = np.dtype([("place", "u4"), ("missed", "f4")], align=True)
_COLUMN_THREADS = 32  # a warp for each event, which reads and writes neighbouring columns together


class _Work(NamedTuple):
    deposits: Array  # event by event
    starts: Array  # [event + 1]: its first deposit
    triggers: Array


class _Made(NamedTuple):
    places: Array
    events: Array
    tally: Array


def table_light(
    resident: Resident,
    table: LightTable,
    crystal: Material,
    deposits: Array,
    rows: Array,
    triggers: Array,
    seed: int,
    purpose: int,
    light: Array,
) -> Array:
    order = np.argsort(rows, stable=True)
    starts = np.searchsorted(rows[order], np.arange(len(light) + 1))
    per_kev, excess = crystal.photons_per_mev / 1000, float(crystal.resolution_scale**2 - 1)
    with taking_turns():
        work = to_gpu(_Work(deposits.take(order), starts, triggers))
        made = _Made(
            empty_on_gpu(len(deposits), _PLACE),
            empty_on_gpu(len(light), _EVENT),
            empty_on_gpu((len(light), table.counts.shape[1]), light.dtype),
        )
        launch(_place, len(light), resident(table), work, per_kev, excess, seed, purpose, made)
        launch(_count, len(light) * _COLUMN_THREADS, resident(table), work, made)
        tally = to_host(made.tally)
    light[:], fates = split_tally(tally[:, : FIRST_CHANNEL + light.shape[1]], light.dtype.type)
    return np.column_stack([fates, tally[:, DETECTED]])


@cuda_kernel
def _place(table: LightTable, work: _Work, per_kev: float, excess: float, seed: int, purpose: int, made: _Made) -> None:
    state, row = cuda.local.array(2, np.uint32), cuda.grid(1)
    if row < len(made.events):
        _place_event(table, work, per_kev, excess, seed, purpose, made, row, state)


@cuda_kernel
def _count(table: LightTable, work: _Work, made: _Made) -> None:
    row, lane = divmod(cuda.grid(1), _COLUMN_THREADS)
    if row < len(made.events):
        _count_columns(table, work, made, row, lane)


@inline
def _place_event(
    table: LightTable,
    work: _Work,
    per_kev: float,
    excess: float,
    seed: int,
    purpose: int,
    made: _Made,
    row: int,
    state: Array,
) -> None:
    start_event_stream(state, seed, purpose, work.deposits[work.starts[row]].primary, work.triggers[row])
    born, event = 0.0, made.events[row]
    for d in range(work.starts[row], work.starts[row + 1]):
        deposit, place = work.deposits[d], made.places[d]
        (place.folding[0], place.folding[1], place.folding[2]), local = fold(table, deposit.at)
        photons = draw_photons(state, deposit.kev * per_kev, excess)
        born += photons
        nodes, weights = find_corners(table, local, photons)
        for k in range(4):
            place.nodes[k], place.weights[k] = nodes[k], weights[k]
    event.place, event.missed = draw_bits(state), born * (1 - table.survival)


@inline
def _count_columns(table: LightTable, work: _Work, made: _Made, row: int, lane: int) -> None:
    event, width = made.events[row], made.tally.shape[1]
    for column in range(lane, width, _COLUMN_THREADS):
        mean = f32(0)
        for d in range(work.starts[row], work.starts[row + 1]):
            place = made.places[d]
            source = table.sources[place.folding[0], place.folding[1], place.folding[2], column]
            for k in range(4):
                mean += place.weights[k] * f32(table.counts[place.nodes[k], source])
        chance = unit_interval(bits_at(place_ahead(event.place, column)))
        made.tally[row, column] = draw_count(event.missed if column == DETECTED else mean, chance)
