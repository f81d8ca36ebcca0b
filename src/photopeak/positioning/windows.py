"""The part of a light pattern that an estimator looks at, and the frame in which it answers.

An event's anchor is its brightest channel. Its window is a patch of sensors from every panel, centred as
near the anchor as that panel gets. Centring lets one small network serve the whole detector.
"""

import math

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.model import Detector
from photopeak.detector.readout import Panel
from photopeak.detector.symmetry import channel_images, match_rows, mirror_signs

_REACH_IN_THICKNESSES = 2.5  # beyond the cone of direct light, and beyond most Compton scatters
_LIT_ADVANTAGE = 3.0  # too little to raise a ripple of reflected light above a real peak
_HALF_WIDTHS = 3, 8  # the least and the most sensors on each side of the centre


class Windows:
    def __init__(self, detector: Detector, half_width: int | None = None, conditioned: bool = False) -> None:
        """Light that is `conditioned` has lost its pedestal."""
        self.detector = detector
        solid, readout = detector.solid, detector.readout
        pitch = detector.description.sensor.pitch_mm
        wanted = math.ceil(_REACH_IN_THICKNESSES * (solid.thickness + solid.guide_mm) / pitch)
        self.half_width = half_width or int(np.clip(wanted, *_HALF_WIDTHS))

        self.sectors = solid.sector(readout.positions) * readout.is_ring
        self.frames = solid.frames[self.sectors].astype(np.float32)
        patches, slots = zip(*(self._patch(panel) for panel in readout.panels), strict=True)
        channels = np.concatenate(patches, axis=1)
        self._exists = channels >= 0
        self._channels = np.maximum(channels, 0)
        # Dark counts add this to each channel, unless a threshold hides them.
        sensor = detector.description.sensor
        dark = sensor.dark_counts_per_ns * sensor.gate_ns / (1 - sensor.crosstalk)
        self.pedestal = dark if sensor.noise and sensor.threshold_pe is None and not conditioned else 0.0
        self._pedestals = (self.pedestal * self._exists.sum(axis=1)).astype(np.float32)
        self._slots = np.concatenate(slots)
        # Anchors that a turn of the ring maps onto each other are of one kind.
        local = solid.to_local(readout.positions, self.sectors).round(4) + 0.0
        self.places, kinds = np.unique(local, axis=0, return_inverse=True)
        self.kinds = kinds.ravel()
        # Each anchor's column round a ring; 0 in a block.
        self.columns = np.arange(readout.channels) // readout.panels[0].channels.shape[1] * readout.is_ring

    @property
    def size(self) -> int:
        return len(self._slots)

    def _patch(self, panel: Panel) -> tuple[Array, Array]:
        """The channels of each anchor's patch (-1 beyond an edge), and each slot's normal and offset."""
        positions, (nu, nv) = self.detector.readout.positions, panel.channels.shape
        first = panel.rectangles[0]
        if panel.wraps:
            places = np.argwhere(panel.channels >= 0)
            on_panel = positions[panel.channels.ravel()]
            u, v = (places if len(places) == len(positions) else places[_nearest(on_panel, positions)]).T
        else:
            steps = (positions - first.centre) / self.detector.description.sensor.pitch_mm
            u, v = (
                np.clip(np.floor(steps @ axis + n / 2 + 1e-6), 0, n - 1).astype(int)
                for axis, n in ((first.u, nu), (first.v, nv))
            )
        half_u = min(self.half_width, (nu - 1) // 2 if panel.wraps else nu - 1)
        half_v = min(self.half_width, nv - 1)
        du, dv = np.mgrid[-half_u : half_u + 1, -half_v : half_v + 1].reshape(2, -1)
        u, v = u[:, None] + du, v[:, None] + dv
        exists = (panel.wraps | ((u >= 0) & (u < nu))) & (v >= 0) & (v < nv)
        offsets = np.outer(du, first.u) + np.outer(dv, first.v)
        slots = np.stack([np.broadcast_to(first.normal, offsets.shape), offsets], axis=1)
        return np.where(exists, panel.channels[u % nu, v % nv], -1), slots @ self.detector.solid.frames[0].T

    def brightest(self, light: Array, besides: Array | None = None, lit: Array | None = None) -> Array:
        """The anchors. In a ring, `besides` asks for a second one, far enough round to be another ray's.

        There the brightest stretch is found first. A small deposit at the sensors can outshine a large one
        across the bore in any one channel, but not in total. A peak in the channels that the source is known
        to have `lit` wins over a brighter one elsewhere, which must then be the scattered photon's.
        """
        if not self.detector.readout.is_ring:
            return light.argmax(axis=1)
        count, rows = self.detector.readout.panels[0].channels.shape
        light, columns = light.reshape(-1, count, rows), np.arange(count)
        apart = np.abs((columns[:, None] - columns + count // 2) % count - count // 2)
        profile = light.astype(np.float32) @ np.ones(rows, np.float32)
        reach = min(self.half_width // 2, count // 8)
        score = profile @ np.maximum(reach + 1 - apart, 0).astype(np.float32)
        is_peak = (score >= np.roll(score, 1, axis=1)) & (score >= np.roll(score, -1, axis=1))
        if lit is not None and lit.any():
            score[is_peak & lit[::rows]] *= _LIT_ADVANTAGE
        if besides is not None:
            score *= is_peak  # or the first ray's own tail would be taken
            score[apart[self.columns[besides]] < min(2 * self.half_width - 2, count // 4)] = -np.inf
        stretch = (score.argmax(axis=1)[:, None] + np.arange(-reach, reach + 1)) % count
        events = np.arange(len(light))
        column, row = np.divmod(light[events[:, None], stretch].reshape(len(light), -1).argmax(axis=1), rows)
        return stretch[events, column] * rows + row

    def cut(self, light: Array, anchors: Array) -> Array:
        """[event, slot]: the light in each event's window."""
        starts = np.arange(0, light.size, light.shape[1])[:, None]
        return light.ravel().take(self._channels[anchors] + starts) * self._exists[anchors]

    def members(self) -> Array:
        """[anchor, channel]: whether the channel is in the anchor's window."""
        members = np.zeros((len(self._channels),) * 2, bool)
        members[np.nonzero(self._exists)[0], self._channels[self._exists]] = True
        return members

    def above_pedestal(self, totals: Array, anchors: Array) -> Array:
        """The part of the windows' total light that is the events' own."""
        return np.maximum(totals - self._pedestals[anchors], 0.01 * totals)

    def to_local(self, points: Array, anchors: Array) -> Array:
        """Tangential, axial and depth offsets from the anchors; NaN for those that need an unknown coordinate."""
        offsets, frames = points - self.detector.readout.positions[anchors], self.frames[anchors]
        unknown = ~np.isfinite(offsets)
        local = np.einsum("nij,nj->ni", frames, np.where(unknown, 0, offsets)).astype(np.float32)
        if unknown.any():
            local[np.any((np.abs(frames) > 1e-6) & unknown[:, None], axis=2)] = np.nan
        return local

    def to_module(self, offsets: Array, sigmas: Array, anchors: Array) -> tuple[Array, Array]:
        frames = self.frames[anchors]
        points = self.detector.readout.positions[anchors] + np.einsum("ni,nij->nj", offsets, frames)
        return points.astype(np.float32), np.sqrt(np.einsum("ni,nij->nj", sigmas**2, frames**2))

    def mirrors(self) -> tuple[Array, Array, Array]:
        """For each mirror symmetry, doing nothing included: where slots and anchors go, and the signs."""
        found = [
            (match_rows(self._slots, self._slots * signs), channel_images(self.detector, signs), signs.astype("f4"))
            for signs in mirror_signs(self.detector)
        ]
        numbers = np.where(self._exists, self._channels, -1)
        # Where a side's sensors stand between two of the back's, a mirror would move a window by a slot.
        exact = [
            (slots, anchors, signs)
            for slots, anchors, signs in found
            if slots is not None
            and anchors is not None
            and np.array_equal(np.where(self._exists, anchors[self._channels], -1)[:, slots], numbers[anchors])
        ]
        slot_orders, anchor_orders, all_signs = map(np.array, zip(*exact, strict=True))
        return slot_orders, anchor_orders, all_signs


def _nearest(points: Array, targets: Array) -> Array:
    return np.array([np.linalg.norm(points - target, axis=1).argmin() for target in targets])
