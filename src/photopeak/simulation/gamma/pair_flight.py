"""Where exact times of flight would place simulated pairs on their lines.

Events do not keep their decay's place, but a decay is a pure function of its number, and is simply drawn again.
"""

from collections.abc import Callable

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.simulation.base.matter import Matter
from photopeak.simulation.base.random import EVENTS, start_stream
from photopeak.simulation.sources.compiling import CompiledSource
from photopeak.simulation.sources.emitters import Emitters, draw_decay


def pair_offsets_mm(
    source: CompiledSource, seed: int, decays: Array, endpoints: Array, thickness_mm: Callable[[Array], Array]
) -> Array:
    """From each line's [n, 6] middle towards end 2, for the pairs of those decays.

    `thickness_mm` gives the matter along lines [n, 6]. A photon that did not keep its direction is taken to have
    scattered half way through it.
    """
    births, headings = np.empty((2, len(decays), 3))
    _draw_again(source.emitters, source.matter, seed, decays.astype(np.int64), np.zeros(2, np.uint32), births, headings)
    ways = endpoints.reshape(-1, 2, 3) - births[:, None]
    distances = np.linalg.norm(ways, axis=2)
    cosines = np.einsum("nej,nj->ne", ways, headings) / distances
    headings *= np.where(cosines[:, 0] > cosines[:, 1], 1, -1)[:, None]  # of the photon that reached end 1
    paths = []
    for end, heading in enumerate((headings, -headings)):
        depth = thickness_mm(np.hstack([births, births + distances[:, [end]] * heading])) / 2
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
