"""Maximum likelihood on the light response: the place of the one flash that best explains a pattern.

The response is learnt from labelled events, as a mean and three slopes in each small cell. Poisson noise is
white on the square-root scale, so within a cell the likelihood's maximum is a linear least-squares fit.
"""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from photopeak._core.arrays import Array
from photopeak.data.table import Batch, concatenate
from photopeak.positioning.classical.library import LibraryMethod, by_kind

_EXAMPLES_PER_CELL, _MOST_CELLS = 50, 48  # for one kind of anchor
_REACH = 2.2  # how far a cell's slopes hold, in standard deviations of its examples
_RIDGE = 1e-3


class MaximumLikelihood(LibraryMethod):
    @staticmethod
    def build(examples: Batch, rng: np.random.Generator) -> dict[str, Array]:
        cells = []
        for kind, rows in by_kind(examples["kind"]):
            single = rows[examples["compton"][rows] != 1]  # two flashes are no sample of the response
            rows = single if len(single) >= _EXAMPLES_PER_CELL / 5 else rows
            count = int(np.clip(len(rows) // _EXAMPLES_PER_CELL, 1, _MOST_CELLS))
            with warnings.catch_warnings(action="ignore"):  # an empty cluster does no harm
                labels = kmeans2(examples["offset"][rows], count, minit="points", rng=rng)[1]
            for _, members in by_kind(labels):
                if len(members) >= min(len(rows), _EXAMPLES_PER_CELL / 5):
                    cells.append(_cell(examples, rows[members]) | {"kind": np.array([kind], np.int16)})
        return concatenate(cells)

    def look_up(self, shares: Array, rows: slice) -> Array:
        response, spread = self.parameters["response"][rows].astype(np.float32), self.parameters["spread"][rows]
        mean, slopes = response[:, 0], response[:, 1:]
        products = (shares @ response.reshape(-1, response.shape[2]).T).reshape(len(shares), -1, 4)
        score, sharpness = products[..., 1:] - (slopes @ mean[..., None])[..., 0], slopes @ slopes.mT
        inverse = np.linalg.inv(sharpness + np.float32(_RIDGE) * np.eye(3, dtype=np.float32))
        steps = np.clip(score.swapaxes(0, 1) @ inverse, -_REACH * spread[:, None], _REACH * spread[:, None])
        misfit = (
            np.sum(steps * (steps @ sharpness - 2 * score.swapaxes(0, 1)), axis=2).T
            + np.sum(mean**2, axis=1)
            - 2 * products[..., 0]
        )
        best = misfit.argmin(axis=1)
        return self.parameters["centre"][rows][best] + steps[best, np.arange(len(shares))]


def _cell(examples: Batch, rows: Array) -> Batch:
    offsets, weights = examples["offset"][rows], examples["signal"][rows]  # a bright pattern is less noisy
    centre = np.average(offsets, axis=0, weights=weights)
    terms = np.column_stack([np.ones(len(rows)), offsets - centre])
    weighted = terms.T * (weights / weights.mean())
    response = np.linalg.solve(
        weighted @ terms + np.diag([0, 0.3, 0.3, 0.3]), weighted @ examples["shares"][rows].astype(float)
    )
    return {
        "centre": centre[None].astype(np.float32),
        "spread": offsets.std(axis=0)[None],
        "response": response[None].astype(np.float16),
    }
