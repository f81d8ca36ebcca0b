"""How far one system matrix lies from another."""

import numpy as np
from skimage.metrics import structural_similarity

from photopeak._core.arrays import Array

_WINDOW = 11


def count_error(estimate: Array, truth: Array) -> float:
    """Of counts, in units of their Poisson noise: a measurement of `truth` scores about 1."""
    return float(np.sqrt(np.mean((estimate - truth) ** 2 / (truth + 1), dtype=float)))


def response_ssim(images: Array, references: Array, wraps: bool) -> Array:
    """Wang et al.'s SSIM for each bin's image, with the reference's maximum as the range. NaN if that is dark."""
    found = np.full(len(images), np.nan)
    for k in np.flatnonzero(references.max(axis=(1, 2)) > 0):
        # Scikit-image drops a border of half a window, so the images get one.
        pair = (np.pad(x[k], [(0, 0), (_WINDOW // 2,) * 2], "wrap" if wraps else "edge") for x in (images, references))
        first, second = (np.pad(x / references[k].max(), [(_WINDOW // 2,) * 2, (0, 0)], "edge") for x in pair)
        found[k] = structural_similarity(
            first, second, data_range=1, gaussian_weights=True, use_sample_covariance=False
        )
    return found
