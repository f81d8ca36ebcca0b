"""Which module a point of the scanner lies in."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.model import Detector

_CANDIDATES = 4


def locate(detector: Detector, points: Array) -> tuple[Array, Array]:
    """Each point's module, or the nearest one; and the point in that module's frame."""
    from scipy.spatial import KDTree  # slow to import

    placement, hull = detector.placement, detector.solid.hull
    low, high = hull.min(axis=0), hull.max(axis=0)
    middles = placement.copies((low + high)[None] / 2)[:, 0]
    near = KDTree(middles).query(np.nan_to_num(points), range(1, min(_CANDIDATES, detector.modules) + 1))[1]
    local = np.einsum("nkji,nkj->nki", placement.rotations[near], points[:, None] - placement.shifts[near])
    best = np.arange(len(points)), np.sum((local - np.clip(local, low, high)) ** 2, axis=2).argmin(axis=1)
    return near[best].astype(np.int16), local[best].astype(np.float32)
