"""Maximum-likelihood expectation maximisation (Shepp and Vardi), for any system model."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.progress import progress

_FLOOR, _UPDATES_PER_FLOOR = 1e-20, 4  # of the largest value; denormal numbers are very slow


def mlem_updates(
    back_project_ratio: Callable[[Array], Array], sensitivity: Array, start: Array | None = None
) -> Iterator[Array]:
    """The image after each update, without end. It is one array, changed in place.

    `back_project_ratio(x)` is A^T (counts / A x), as a new array. For ordered subsets it takes them in turn, and
    `sensitivity` is one subset's. Voxels without sensitivity stay zero.
    """
    seen = sensitivity > 0
    image = seen.astype(np.float32) if start is None else np.multiply(start, seen, dtype=np.float32)
    inverse = np.divide(1, sensitivity, out=np.zeros(seen.shape, np.float32), where=seen)
    for update in itertools.count(1):
        image *= back_project_ratio(image)
        image *= inverse
        if update % _UPDATES_PER_FLOOR == 0:
            image *= image > _FLOOR * image.max()
        yield image


def mlem(
    back_project_ratio: Callable[[Array], Array], sensitivity: Array, iterations: int, start: Array | None = None
) -> Array:
    """The image after so many of `mlem_updates`."""
    updates = mlem_updates(back_project_ratio, sensitivity, start)
    with progress("Reconstructing", iterations) as done:
        for iteration in range(iterations):
            image = next(updates)
            done(iteration + 1)
    return image
