"""The mirror symmetries of a module, which fold light tables and augment training events."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.model import Detector


def match_rows(rows: Array, images: Array) -> Array | None:
    """Where each image stands among the rows; None if one is not there."""
    # An odd rounding step keeps round numbers of mm away from the edges of its bins.
    keys = np.rint(np.concatenate([rows, images]).reshape(2 * len(rows), -1) * 3141.59).astype(np.int64)
    _, first, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    places = first[groups.ravel()[len(rows) :]]
    return places if places.max() < len(rows) else None


def channel_images(detector: Detector, signs: Array, sector: int = 0) -> Array | None:
    """Where each channel goes when sector 0 is mirrored by `signs` and then turned onto `sector`."""
    solid = detector.solid
    places = detector.readout.positions - solid.centre
    return match_rows(places, (places @ solid.frames[0].T * signs) @ solid.frames[sector])


def mirror_signs(detector: Detector) -> list[Array]:
    """Signs of the tangential, axial and depth coordinates that leave the optics and the readout as they are."""
    faces = detector.description.faces
    allowed = [[1, -1] if faces[a] == faces[b] else [1] for a, b in detector.solid.opposite_faces]
    candidates = (np.array([t, a, 1]) for t in allowed[0] for a in allowed[1])
    return [signs for signs in candidates if _keeps_signals(detector.readout.matrix, channel_images(detector, signs))]


def _keeps_signals(matrix: Array | None, images: Array | None) -> bool:
    return images is not None and (matrix is None or match_rows(matrix, matrix[:, images]) is not None)
