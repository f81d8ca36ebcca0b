"""Light patterns as the papers' networks see them: a stack of padded faces, or three facets of a ring."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.positioning.windows import Windows


class Pictures:
    def __init__(self, windows: Windows, least_side: int) -> None:
        """With a `least_side`, pictures are square. Faces are centred in their padding."""
        self._windows = windows
        faces = [panel.channels[None] for panel in windows.panels]
        if windows.detector.readout.is_ring:  # for each facet: itself, and one to each side
            facets = faces[0].reshape(len(windows.panels[0].rectangles), *windows.panels[0].array_shape)
            faces = [np.concatenate([np.roll(facets, 1, axis=0), facets, np.roll(facets, -1, axis=0)], axis=1)]
        size = np.max([face.shape[1:] for face in faces], axis=0)
        size = np.full(2, max(*size, least_side)) if least_side else size
        spare = [size - face.shape[1:] for face in faces]
        padded = (
            np.pad(f, [(0, 0), *zip(s // 2, s - s // 2, strict=True)], constant_values=-1)
            for f, s in zip(faces, spare, strict=True)
        )
        slots = np.stack(list(padded), axis=1)  # [sector, face, row, column]
        self.shape, self.filled = slots.shape[1:], np.flatnonzero(slots[0] >= 0)
        self._channels = slots.reshape(len(slots), -1)[:, self.filled]

    def cut(self, light: Array, anchors: Array) -> Array:
        """[event, value]: what goes into the `filled` places of each flattened picture."""
        return np.take_along_axis(light, self._channels[self._windows.sectors[anchors]], axis=1).astype(np.float32)
