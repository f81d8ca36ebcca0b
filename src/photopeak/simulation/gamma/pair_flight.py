"""Simulated lines beside the decays that gave them: how far they miss, and their times of flight.

Events do not keep their decay's place, but a decay is a pure function of its number, and is simply drawn again.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.simulation.base.matter import Matter
from photopeak.simulation.base.random import EVENTS, start_stream
from photopeak.simulation.sources.compiling import CompiledSource
from photopeak.simulation.sources.emitters import Emitters, draw_decay


class Births(NamedTuple):
    """Of some decays, each of which gave a line."""

    points: Array  # [n, 3] in mm
    headings: Array  # [n, 3], of one of the two photons

    @classmethod
    def of(cls, source: CompiledSource, seed: int, decays: Array) -> "Births":
        births = cls(*np.empty((2, len(decays), 3)))
        _draw_again(source.emitters, source.matter, seed, decays.astype(np.int64), np.zeros(2, np.uint32), *births)
        return births

    def misses_mm(self, endpoints: Array) -> Array:
        """How far each line [n, 6] passes from its decay."""
        way = endpoints[:, 3:] - endpoints[:, :3]
        across = np.cross(self.points - endpoints[:, :3], way)
        return np.linalg.norm(across, axis=1) / np.maximum(np.linalg.norm(way, axis=1), 1e-9)

    def tof_offsets_mm(self, endpoints: Array, thickness_mm: Callable[[Array], Array]) -> Array:
        """Where an exact time of flight places each decay on its line [n, 6]: from the middle towards end 2.

        `thickness_mm` gives the matter along lines [n, 6]. A photon that did not keep its direction is taken to have
        scattered half way through it.
        """
        ways = endpoints.reshape(-1, 2, 3) - self.points[:, None]
        distances = np.linalg.norm(ways, axis=2)
        cosines = np.einsum("nej,nj->ne", ways, self.headings) / distances
        to_first = self.headings * np.where(cosines[:, 0] > cosines[:, 1], 1, -1)[:, None]
        paths = []
        for end, heading in enumerate((to_first, -to_first)):
            depth = thickness_mm(np.hstack([self.points, self.points + distances[:, [end]] * heading])) / 2
            paths.append(depth + np.linalg.norm(ways[:, end] - depth[:, None] * heading, axis=1))
        return (paths[0] - paths[1]) / 2


@kernel
def _draw_again(
    emitters: Emitters, matter: Matter, seed: int, decays: Array, state: Array, births: Array, headings: Array
) -> None:
    for k in range(len(decays)):
        start_stream(state, seed, EVENTS, decays[k])
        _, birth, heading, _, _ = draw_decay(state, emitters, matter)
        for axis in range(3):
            births[k, axis], headings[k, axis] = birth[axis], heading[axis]
