"""The default's prior by itself, against closed forms."""

import numpy as np
import pytest

from photopeak.reconstruction.pet.prior import TotalVariation, noise_of_update

RADIUS = np.linalg.norm(np.indices((32, 32, 32)) - 15.5, axis=0)


def denoised(image, weight, spares, sensitivity=1.0):
    prior = TotalVariation(np.full_like(image, sensitivity), np.ones_like(image))
    if spares:
        prior.spare_edges(image)
    for _ in range(100):  # for the dual field to settle
        prior.denoise(result := image.copy(), image, weight)
    return result


def test_the_prior_spares_most_of_a_clear_edge_and_keeps_the_counts():
    """Plain total variation would lower this ball by its weight times its surface over its volume, in each pass."""
    ball = np.where(RADIUS < 8, 4, 1).astype("f4")
    plain, spared = (denoised(ball, 0.1, spares) for spares in (False, True))
    assert [plain.sum(), spared.sum()] == pytest.approx([ball.sum()] * 2, rel=1e-5)
    plain_loss, loss = (1 - image[RADIUS < 8].mean() / 4 for image in (plain, spared))
    assert plain_loss == pytest.approx(0.1 * 3 / 8, rel=0.25) and abs(loss) < plain_loss / 4


def test_sparing_an_edge_does_not_tilt_the_level_beside_it():
    """With so few lines the edge is found in a wide blur, which reaches far into the ball."""
    ball = np.where(RADIUS < 11, 4, 0.1).astype("f4")
    inside = denoised(ball, 0.1, True, sensitivity=0.05)[RADIUS < 9]
    assert np.abs(inside / 4 - 1).max() < 0.03  # which is the step between two voxels that the prior rounds off


def test_the_noise_of_an_update_is_found_place_by_place():
    random, (x, _, z) = np.random.default_rng(0), np.indices((48, 24, 24))
    sensitivity = (5 + z).astype("f4")
    true = np.where(x < 24, 0.1, 0.3) / np.sqrt(sensitivity)
    halves_apart = (true * sensitivity * random.standard_normal(x.shape)).astype("f4")
    typical, relative = noise_of_update(np.ones_like(sensitivity), sensitivity, halves_apart)
    assert typical == pytest.approx(np.sqrt(np.average(true**2, weights=sensitivity)), rel=4 / np.sqrt(x.size))
    for end in (x < 8, x >= 40):
        ratio = (typical * relative / true)[end]
        assert ratio.mean() == pytest.approx(1, abs=0.05) and ratio.std() < 0.1
