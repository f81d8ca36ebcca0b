"""The light table's times: at each of its nodes, a list of traced photons with their channels and transit times.

A flash reads on from a random place in the lists round it. Its photons are then distributed exactly as traced ones
are, reflections and all, with no histogram's bins between.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint32 as u32

from photopeak._core.arrays import Array
from photopeak._core.cached_tables import cached_table, table_name
from photopeak._core.jit import kernel
from photopeak._core.parallel import ordered_map
from photopeak._core.progress import progress
from photopeak.simulation.base.random import draw_bits, draw_uniform
from photopeak.simulation.optics.bands import Bands
from photopeak.simulation.optics.faces import FIRST_CHANNEL
from photopeak.simulation.optics.light_table import LightTable, TablePlan
from photopeak.simulation.optics.table_light import find_corners, fold
from photopeak.simulation.optics.tracer import FLASH
from photopeak.simulation.timing.births import LOOK_UP, UNSEEN, EarlyLight, start_side_stream
from photopeak.simulation.timing.colours import Colours
from photopeak.simulation.timing.transit import trace_from_points

# A listed photon is one word: its transit in steps, and then its channel plus 1.
_CHANNEL_BITS, _STEP_PS = 15, 0.5
_LONGEST_PS = _STEP_PS * (2 ** (32 - _CHANNEL_BITS) - 1)  # 65 ns, or 10 m of crystal
_MOST_PHOTONS, _PHOTONS_PER_NODE = 20_000_000, (256, 1024)  # of scintillation
_CERENKOV_SHARE = 1 / 16  # as many again, for each of its bands
_JOB_NODES = 64


class TimeTable(NamedTuple):
    grid: LightTable
    photons: Array  # [node, place]
    starts: Array  # [colour + 1]: where each colour's list begins


class TimePlan(TablePlan):
    def __init__(self, bands: Bands, steps_per_photon: float, colours: Colours) -> None:
        super().__init__(bands, steps_per_photon)
        self._colours = colours.all
        photons = np.clip(_MOST_PHOTONS / math.prod(map(len, self._axes())), *_PHOTONS_PER_NODE)
        shares = np.full(len(colours.all), _CERENKOV_SHARE)
        shares[: len(bands.survival)] = bands.survival / bands.survival.sum()
        self._lengths = np.ceil(photons * shares).clip(1).astype(int)

    def times(self, grid: LightTable, threads: int | None) -> TimeTable:
        arrays = [array for colour in self._colours for array in (*colour.optics, colour.ps_per_mm)]
        name = table_name("times", __name__, *(array.tobytes() for array in [*arrays, self._lengths, grid.nodes]))
        photons = cached_table(name, lambda: self._trace_times(threads))
        return TimeTable(grid._replace(per_photon=1.0), photons, np.append(0, self._lengths.cumsum()))

    def _trace_times(self, threads: int | None) -> Array:
        points = self._inside(np.stack(np.meshgrid(*self._axes(), indexing="ij"), axis=-1).reshape(-1, 3))
        nodes = np.zeros(len(points), FLASH)
        nodes["at"], nodes["cell"] = points, self._bands.detector.solid.contains(points)
        table = np.zeros((len(points), self._lengths.sum()), u32)

        def job(start: int) -> int:
            flashes, lists, random = nodes[start : start + _JOB_NODES].copy(), [], np.random.default_rng(start)
            for colour, flashes["photons"] in zip(self._colours, self._lengths, strict=True):
                flashes["key"] = random.integers(2**32, size=(len(flashes), 2))
                photons = trace_from_points(colour, flashes, _LONGEST_PS).reshape(len(flashes), -1)
                steps = np.rint(photons["time_ps"].clip(0, _LONGEST_PS) / _STEP_PS).astype(u32)
                lists.append(steps << _CHANNEL_BITS | (photons["channel"] - UNSEEN).astype(u32))
            table[start : start + _JOB_NODES] = np.hstack(lists)
            return start

        with progress("Adding times to the light table, once for these optics", len(points)) as done:
            for start in ordered_map(job, range(0, len(points), _JOB_NODES), threads):
                done(start)
        return table


def look_up_arrivals(table: TimeTable, light: EarlyLight) -> None:
    """Give the photons their channels and times of arrival."""
    _look_up(table, light, np.zeros(2, u32), np.zeros((2, 4), np.int64))


@kernel
def _look_up(table: TimeTable, light: EarlyLight, state: Array, scratch: Array) -> None:
    nodes, places = scratch[0], scratch[1]
    for d in range(light.flashes.shape[1]):
        folding, local = fold(table.grid, light.flashes[0, d].at)
        (nodes[0], nodes[1], nodes[2], nodes[3]), (w0, w1, w2, _) = find_corners(table.grid, local, 1.0)
        image = table.grid.images[folding]
        for colour in range(len(light.flashes)):
            flash, first, last = light.flashes[colour, d], table.starts[colour], table.starts[colour + 1]
            if not flash.photons:
                continue
            start_side_stream(state, flash, LOOK_UP, 0)
            places[:] = first + draw_bits(state) % u32(last - first)
            for k in range(flash.row, flash.row + flash.photons):
                chance = draw_uniform(state)
                corner = u32((chance > w0) + (chance > w0 + w1) + (chance > w0 + w1 + w2))
                word, photon = table.photons[nodes[corner], places[corner]], light.photons[k]
                places[corner] = places[corner] + 1 if places[corner] + 1 < last else first
                photon.time_ps += (word >> _CHANNEL_BITS) * _STEP_PS
                listed = word & (2**_CHANNEL_BITS - 1)
                channel = np.int64(image[FIRST_CHANNEL + listed + UNSEEN]) - FIRST_CHANNEL
                photon.channel = channel if listed and photon.time_ps <= photon.deadline_ps else UNSEEN
