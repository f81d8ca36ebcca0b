"""From deposited energy to light, by way of the light table.

Given its number of photons, an event's counts are multinomial. Poisson counts about a mean that itself
varies from event to event have the same means, variances and covariances, and are far quicker to draw.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel, subroutine
from photopeak.detector.schema import Material
from photopeak.simulation.base.lane_arrays import gather, lane_numbers, load, prefetch, store
from photopeak.simulation.base.lanes import LANES, multiply_add
from photopeak.simulation.base.random import (
    bits_at,
    draw_bits,
    draw_normal,
    place_ahead,
    start_event_stream,
    unit_interval,
)
from photopeak.simulation.base.vectors import along, dot
from photopeak.simulation.optics.faces import DETECTED, FIRST_CHANNEL
from photopeak.simulation.optics.light_table import LightTable
from photopeak.simulation.optics.poisson import Lists, draw_counts, new_lists


class _Scratch(NamedTuple):
    pattern: Array  # of deposits that fold alike, in the table's columns
    means: Array
    chances: Array
    counts: Array
    lists: Lists


def table_light(
    table: LightTable,
    crystal: Material,
    deposits: Array,
    rows: Array,
    triggers: Array,
    seed: int,
    purpose: int,
    light: Array,
) -> Array:
    """Fill the events' `light`. Returns their fates, of which the last column has what the PDE took."""
    order, width = np.argsort(rows, stable=True), table.counts.shape[1]
    pattern, means, chances = np.zeros((3, width), f32)
    scratch = _Scratch(pattern, means, chances, np.zeros(width, np.int32), new_lists(width))
    per_kev, excess = crystal.photons_per_mev / 1000, crystal.resolution_scale**2 - 1
    state, fates = np.zeros(2, np.uint32), np.empty((len(light), FIRST_CHANNEL + 1), np.uint32)
    _sample(table, deposits, rows, order, triggers, per_kev, excess, seed, purpose, state, scratch, fates, light)
    return fates


@inline
def _split_counts(counts: Array, fates: Array, light: Array) -> None:
    """One event's counts, by the table's columns. That of DETECTED has what the PDE took."""
    detected = u32(0)
    for channel in range(u64(len(light))):
        light[channel] = count = counts[u64(FIRST_CHANNEL) + channel]
        detected = u32(detected + count)
    for fate in range(FIRST_CHANNEL):
        fates[fate] = counts[fate]
    fates[DETECTED], fates[FIRST_CHANNEL] = detected, counts[DETECTED]


@inline
def _bracket(table: LightTable, axis: int, x: float) -> tuple[int, float]:
    nodes, low, high = table.nodes[axis], 0, table.shape[axis] - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if nodes[middle] < x else (low, middle)
    return low, min(max((x - nodes[low]) / (nodes[high] - nodes[low]), 0.0), 1.0)


@inline
def fold(table: LightTable, at: Array) -> tuple[tuple[int, int, int], tuple[float, float, float]]:
    """The sector and the two flips that take a point into the table's part of the module, and where it lands."""
    offset, sector = along(at, table.centre, -1.0), 0
    for s in range(1, len(table.frames)):
        sector = s if dot(offset, table.frames[s, 2]) > dot(offset, table.frames[sector, 2]) else sector
    frame = table.frames[sector]
    t, a, depth = dot(offset, frame[0]), dot(offset, frame[1]), dot(offset, frame[2])
    folding = sector, int(table.is_folded[0] and t < 0), int(table.is_folded[1] and a < 0)
    return folding, (-t if folding[1] else t, -a if folding[2] else a, depth)


@inline
def draw_photons(state: Array, mean: float, excess_variance: float) -> float:
    if excess_variance > 0 and mean > 10:
        return max(mean + math.sqrt(excess_variance * mean) * draw_normal(state), 0.0)
    return mean


@inline
def find_corners(
    table: LightTable, local: tuple[float, float, float], photons: float
) -> tuple[tuple[int, int, int, int], tuple[f32, f32, f32, f32]]:
    """The nodes and weights of the tetrahedron round a point. A cube would have twice as many to read."""
    (i, fi), (j, fj), (k, fk) = _bracket(table, 0, local[0]), _bracket(table, 1, local[1]), _bracket(table, 2, local[2])
    a, b, c = (fi, table.shape[1] * table.shape[2]), (fj, table.shape[2]), (fk, np.int64(1))
    a, b = (a, b) if a[0] >= b[0] else (b, a)
    b, c = (b, c) if b[0] >= c[0] else (c, b)
    a, b = (a, b) if a[0] >= b[0] else (b, a)
    node, scale = (i * table.shape[1] + j) * table.shape[2] + k, photons * table.per_photon
    weights = f32(scale * (1 - a[0])), f32(scale * (a[0] - b[0])), f32(scale * (b[0] - c[0])), f32(scale * c[0])
    return (node, node + a[1], node + a[1] + b[1], node + a[1] + b[1] + c[1]), weights


@inline
def _add_pattern(table: LightTable, local: tuple[float, float, float], photons: float, pattern: Array) -> None:
    (a, b, c, d), (w0, w1, w2, w3) = find_corners(table, local, photons)
    n0, n1, n2, n3 = table.counts[a], table.counts[b], table.counts[c], table.counts[d]
    for column in range(u64(len(pattern))):
        total = multiply_add(w1, f32(n1[column]), multiply_add(w0, f32(n0[column]), pattern[column]))
        pattern[column] = multiply_add(w3, f32(n3[column]), multiply_add(w2, f32(n2[column]), total))


@subroutine
def _unfold(pattern: Array, sources: Array, means: Array) -> None:
    for k in range(0, len(means), LANES):
        store(means, k, load(means, k) + gather(pattern, sources, k))
    pattern[:] = 0


@inline
def _draw_chances(place: u32, chances: Array, table: LightTable, next_at: Array) -> None:
    """Meanwhile the next deposit's nodes come from memory, which is what reading the table waits for."""
    nodes = find_corners(table, fold(table, next_at)[1], 0.0)[0]
    for k in range(0, len(chances), LANES):
        store(chances, k, unit_interval(bits_at(place_ahead(place, lane_numbers() + k))))
        for node in nodes:
            prefetch(table.counts[node], k)


@kernel
def _sample(
    table: LightTable,
    deposits: Array,
    rows: Array,
    order: Array,
    triggers: Array,
    per_kev: float,
    excess_variance: float,
    seed: int,
    purpose: int,
    state: Array,
    scratch: _Scratch,
    fates: Array,
    light: Array,
) -> None:
    pattern, means, d = scratch.pattern, scratch.means, 0
    for row in range(len(light)):
        start_event_stream(state, seed, purpose, deposits[order[d]].primary, triggers[row])
        means[:] = 0
        folding, born = (-1, 0, 0), 0.0
        while d < len(order) and rows[order[d]] == row:
            deposit = deposits[order[d]]
            d += 1
            here, local = fold(table, deposit.at)
            if here != folding and folding[0] >= 0:
                _unfold(pattern, table.sources[folding], means)
            folding, photons = here, draw_photons(state, deposit.kev * per_kev, excess_variance)
            born += photons
            _add_pattern(table, local, photons, pattern)
        _unfold(pattern, table.sources[folding], means)
        means[DETECTED] = born * (1 - table.survival)
        _draw_chances(draw_bits(state), scratch.chances, table, deposits[order[min(d, len(order) - 1)]].at)
        draw_counts(means, scratch.chances, scratch.lists, scratch.counts)
        _split_counts(scratch.counts, fates[row], light[row])
