import numpy as np
import pytest
import torch

import photopeak
from photopeak import InputError
from photopeak.api.reconstruct import pet_problem
from photopeak.data.image import Grid
from photopeak.reconstruction.operators.linear import Diagonal, GaussianBlur, Projection

RANDOM = np.random.default_rng(0)
GRID = Grid((9, 12, 7), np.array([1.0, 0.7, 1.5]), np.full(3, -4.0))
PARTS = Diagonal(RANDOM.random(300)), Projection.along(RANDOM.uniform(-9, 9, (300, 6)), GRID), GaussianBlur(GRID, 1.2)
CHAIN = PARTS[0] @ PARTS[1] @ PARTS[2]


@pytest.mark.parametrize("operator", [*PARTS, CHAIN])
def test_each_operator_has_its_adjoint(operator):
    random = np.random.default_rng(1)
    x, y = random.random(operator.input_shape), random.random(operator.output_shape)
    assert np.vdot(operator.forward(x), y) == pytest.approx(np.vdot(x, operator.adjoint(y)), rel=1e-5)


def test_gradients_flow_through_an_operator():
    x = torch.ones(GRID.shape, requires_grad=True)
    (CHAIN.forward(x) ** 2 / 2).sum().backward()
    assert np.allclose(x.grad, CHAIN.adjoint(CHAIN.forward(np.ones(GRID.shape))), rtol=1e-5)


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="applied first"):
        PARTS[2] @ PARTS[1]
    with pytest.raises(InputError, match="takes the shape"):
        CHAIN.forward(np.ones(300))


def test_a_users_own_mlem_finds_the_activity():
    lines = photopeak.convert(photopeak.simulate("block", "point:6,-4,2", 60_000, optics="none"), pairs=True)
    scan = pet_problem(lines, seconds=2, voxel_mm=4)
    x = 1.0 * (scan.sensitivity > 0)
    for _ in range(10):
        ratio = scan.projection.adjoint(1 / (scan.projection.forward(x) + scan.additive + 1e-30))
        x *= ratio / np.maximum(scan.sensitivity, 1e-30)
    assert scan.units == "Bq/ml" and x.sum() * 0.064 == pytest.approx(lines.acquisition.decays / 2, rel=0.05)
