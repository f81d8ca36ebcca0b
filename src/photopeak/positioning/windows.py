"""The part of a light pattern that an estimator looks at, and the frame in which it answers.

An event's anchor is its brightest channel. Its window is a patch of sensors from every panel, centred as
near the anchor as that panel gets. Centring lets one small network serve the whole detector.
"""

import math

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.model import Detector
from photopeak.detector.readout import Panel

_REACH_IN_THICKNESSES = 2.5  # beyond the cone of direct light, and beyond most Compton scatters
_HALF_WIDTHS = 3, 8  # the least and the most sensors on each side of the centre


class Windows:
    def __init__(self, detector: Detector, half_width: int | None = None) -> None:
        self.detector = detector
        solid, readout = detector.solid, detector.readout
        pitch = detector.description.sensor.pitch_mm
        wanted = math.ceil(_REACH_IN_THICKNESSES * solid.thickness / pitch)
        self.half_width = half_width or int(np.clip(wanted, *_HALF_WIDTHS))

        self.sectors = solid.sector(readout.positions)
        self.frames = solid.frames[self.sectors].astype(np.float32)
        patches, slots = zip(*(self._patch(panel) for panel in readout.panels), strict=True)
        channels = np.concatenate(patches, axis=1)
        self._exists = channels >= 0
        self._channels = np.maximum(channels, 0)
        self._slots = np.concatenate(slots)
        # Anchors that a turn of the ring maps onto each other are of one kind.
        local = solid.to_local(readout.positions, self.sectors).round(4) + 0.0
        self.places, kinds = np.unique(local, axis=0, return_inverse=True)
        self.kinds = kinds.ravel()

    @property
    def size(self) -> int:
        return len(self._slots)

    def _patch(self, panel: Panel) -> tuple[Array, Array]:
        """The channels of each anchor's patch (-1 beyond an edge), and each slot's normal and offset."""
        positions, (nu, nv) = self.detector.readout.positions, panel.channels.shape
        first = panel.rectangles[0]
        if panel.wraps:
            u, v = np.divmod(np.arange(len(positions)) - panel.channels[0, 0], nv)
        else:
            steps = (positions - positions[panel.channels[0, 0]]) / self.detector.description.sensor.pitch_mm
            u, v = (np.clip(np.rint(steps @ axis), 0, n - 1).astype(int) for axis, n in ((first.u, nu), (first.v, nv)))
        half_u = min(self.half_width, (nu - 1) // 2 if panel.wraps else nu - 1)
        half_v = min(self.half_width, nv - 1)
        du, dv = np.mgrid[-half_u : half_u + 1, -half_v : half_v + 1].reshape(2, -1)
        u, v = u[:, None] + du, v[:, None] + dv
        exists = (panel.wraps | ((u >= 0) & (u < nu))) & (v >= 0) & (v < nv)
        offsets = np.outer(du, first.u) + np.outer(dv, first.v)
        slots = np.stack([np.broadcast_to(first.normal, offsets.shape), offsets], axis=1)
        return np.where(exists, panel.channels[u % nu, v % nv], -1), slots @ self.detector.solid.frames[0].T

    def brightest(self, light: Array) -> Array:
        return light.argmax(axis=1)

    def second_brightest(self, light: Array, anchors: Array) -> Array:
        """In a ring, the brightest channel far enough round to be another gamma ray's."""
        columns, rows = self.detector.readout.panels[0].channels.shape
        apart = np.abs((np.arange(columns) - anchors[:, None] // rows + columns // 2) % columns - columns // 2)
        far = apart >= min(2 * self.half_width - 2, columns // 4)
        return (light.reshape(-1, columns, rows) * far[..., None]).reshape(light.shape).argmax(axis=1)

    def cut(self, light: Array, anchors: Array) -> Array:
        """[event, slot]: the light in each event's window."""
        return np.take_along_axis(light, self._channels[anchors], axis=1) * self._exists[anchors]

    def to_local(self, points: Array, anchors: Array) -> Array:
        """Tangential, axial and depth offsets from the anchors."""
        offsets = points - self.detector.readout.positions[anchors]
        return np.einsum("nij,nj->ni", self.frames[anchors], offsets).astype(np.float32)

    def to_module(self, offsets: Array, sigmas: Array, anchors: Array) -> tuple[Array, Array]:
        frames = self.frames[anchors]
        points = self.detector.readout.positions[anchors] + np.einsum("ni,nij->nj", offsets, frames)
        return points.astype(np.float32), np.sqrt(np.einsum("ni,nij->nj", sigmas**2, frames**2))

    def mirrors(self) -> tuple[Array, Array, Array]:
        """For each mirror symmetry, doing nothing included: the order of slots, of kinds, and the signs."""
        faces = self.detector.description.faces
        allowed = [[1, -1] if faces[a] == faces[b] else [1] for a, b in self.detector.solid.opposite_faces]
        found = []
        for signs in (np.array([t, a, 1]) for t in allowed[0] for a in allowed[1]):
            slots, kinds = _match(self._slots, self._slots * signs), _match(self.places, self.places * signs)
            if slots is not None and kinds is not None:
                found.append((slots, kinds, signs.astype(np.float32)))
        slot_orders, kind_orders, all_signs = map(np.array, zip(*found, strict=True))
        return slot_orders, kind_orders, all_signs


def _match(rows: Array, images: Array) -> Array | None:
    """Where each image stands among the rows; None if one is not there."""
    index = {(row.round(3) + 0.0).tobytes(): k for k, row in enumerate(rows)}
    places = [index.get((image.round(3) + 0.0).tobytes()) for image in images]
    return None if None in places else np.array(places)
