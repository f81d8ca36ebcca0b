"""The on-chip PET paper's baseline: each coordinate is the mean of the centroids of the faces that span it."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.positioning.classical.formula import Formula
from photopeak.positioning.windows import Windows


class Centroid(Formula):
    """A coordinate that no face spans is the crystal's middle."""

    @staticmethod
    def locate(windows: Windows, light: Array, anchors: Array) -> tuple[Array, Array]:
        solid, positions = windows.detector.solid, windows.detector.readout.positions
        if solid.is_ring:
            raise InputError("method: centroid is for blocks, and this is a ring. Use com.")
        places = solid.to_local(positions, np.zeros(len(positions), int)).astype(np.float32)
        sums, weights = np.zeros((2, len(light), 3), np.float32)
        for panel in windows.panels:
            channels = panel.channels[panel.channels >= 0]
            face = np.maximum(light[:, channels], 0, dtype=np.float32)
            total = face.sum(axis=1, keepdims=True)
            spans = (np.abs(solid.frames[0] @ panel.rectangles[0].normal) < 0.7) & (total > 0)
            sums += spans * (face @ places[channels]) / np.maximum(total, 1e-20)
            weights += spans
        found = np.where(weights > 0, sums / np.maximum(weights, 1), solid.local_bounds.mean(axis=0))
        return found - windows.anchor_places(anchors), windows.signal(light, anchors)
