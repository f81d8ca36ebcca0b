"""A scan as the terms of its likelihood, for those who write their own algorithm."""

from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.image import Grid
from photopeak.reconstruction.operators.linear import Diagonal, Operator, Projection
from photopeak.reconstruction.pet.frame import Frame


class PetProblem(NamedTuple):
    """The log likelihood of an image x is sum(log(projection.forward(x) + additive)) - sum(sensitivity * x).

    A line's efficiency and attenuation multiply both terms in its logarithm, and so appear only in `sensitivity`.
    """

    grid: Grid
    units: str  # of x: "Bq/ml" or "relative"
    projection: Operator  # with each line's blur and time of flight
    additive: Array  # [line]: scatter, randoms, and activity outside the grid
    sensitivity: Array  # the lines expected of each voxel, per unit of x
    endpoints: Array  # [line, 6] in mm, in the projection's order


def pet_problem_of(frame: Frame, grid: Grid) -> PetProblem:
    blocks, per_unit = frame.lines.blocks, 1 / frame.in_units(np.ones(grid.shape, np.float32), grid)
    frame.set_additive(grid)
    return PetProblem(
        grid,
        "Bq/ml" if frame.seconds else "relative",
        Projection(frame.model.projector(grid, frame.lines), blocks) @ Diagonal(per_unit),
        np.concatenate([block.additive for block in blocks]),
        frame.model.sensitivity(grid, lines=frame.lines) * per_unit,
        np.concatenate([block.endpoints for block in blocks]),
    )
