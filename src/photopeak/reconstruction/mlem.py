"""Maximum-likelihood expectation maximisation (Shepp and Vardi), for any system model."""

from collections.abc import Callable

import numpy as np

from photopeak.arrays import Array
from photopeak.progress import progress


def mlem(back_project_ratio: Callable[[Array], Array], sensitivity: Array, iterations: int) -> Array:
    """`back_project_ratio(x)` is A^T (counts / A x). Voxels without sensitivity stay zero."""
    seen = sensitivity > 0
    image = seen.astype(np.float32)
    inverse = np.divide(1, sensitivity, out=np.zeros_like(image), where=seen)
    with progress("Reconstructing", iterations) as done:
        for iteration in range(iterations):
            image *= back_project_ratio(image) * inverse
            image[image < 1e-20 * image.max()] = 0  # denormal numbers are very slow
            done(iteration + 1)
    return image
