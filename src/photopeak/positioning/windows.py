"""The part of a light pattern that an estimator looks at, and the frame in which it answers.

An event's anchor is its brightest channel. Its window is a patch of sensors from every panel, centred as
near the anchor as that panel gets. Centring lets one small network serve the whole detector.
"""

import math
from collections.abc import Sequence

import numpy as np

from photopeak._core.any_array import as_type, from_each_row, library_of, like, look_up
from photopeak._core.arrays import Array
from photopeak._core.errors import check_choice
from photopeak.detector.model import Detector
from photopeak.detector.readout import Panel
from photopeak.detector.symmetry import channel_images, match_rows, mirror_signs

_REACH_IN_THICKNESSES = 2.5  # beyond the cone of direct light, and beyond most Compton scatters
_SMALL_REACH_IN_THICKNESSES = 1.5  # that cone alone, for a dense crystal on optical grease
_LIT_SHARE = 0.1  # a column is lit if it anchors this share of the busiest column's events
_LIT_ADVANTAGE = 3.0  # too little to raise a ripple of reflected light above a real peak
_HALF_WIDTHS = 3, 8  # the least and the most sensors on each side of the centre


class Windows:
    def __init__(
        self,
        detector: Detector,
        half_width: int | None = None,
        conditioned: bool = False,
        faces: Sequence[str] | None = None,
        is_small: bool = False,
    ) -> None:
        """Light that is `conditioned` has lost its pedestal. With `faces`, only their sensors are read.

        A block's windows may be small, for speed. A ring's must also tell two gamma rays apart.
        """
        self.detector = detector
        solid, readout = detector.solid, detector.readout
        pitch = detector.description.sensor.pitch_mm
        reach = _SMALL_REACH_IN_THICKNESSES if is_small and not readout.is_ring else _REACH_IN_THICKNESSES
        wanted = math.ceil(reach * (solid.thickness + solid.guide_mm) / pitch)
        self.half_width = half_width or int(np.clip(wanted, *_HALF_WIDTHS))

        for face in faces or []:
            check_choice("faces", face, [panel.face for panel in readout.panels])
        self.panels = [panel for panel in readout.panels if not faces or panel.face in faces]
        self.read = np.sort(np.concatenate([panel.channels[panel.channels >= 0] for panel in self.panels]))

        self.sectors = solid.sector(readout.positions) * readout.is_ring
        self.frames = solid.frames[self.sectors].astype(np.float32)
        patches, slots = zip(*(self._patch(panel) for panel in self.panels), strict=True)
        channels = np.concatenate(patches, axis=1)
        self._exists = channels >= 0
        self._channels = np.maximum(channels, 0).astype(np.int16)  # which holds MOST_CHANNELS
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
            if len(self.read) == light.shape[1]:
                return light.argmax(axis=1)
            return look_up(self.read, light[:, like(light, self.read)].argmax(axis=1))
        xp, (count, rows) = library_of(light), self.detector.readout.panels[0].channels.shape
        light, columns = as_type(light, "float32"), np.arange(count)
        apart = np.abs((columns[:, None] - columns + count // 2) % count - count // 2)
        profile = (light.reshape(-1, rows) @ like(light, np.ones((rows, 1), np.float32))).reshape(-1, count)
        reach = min(self.half_width // 2, count // 8)
        score = profile @ like(light, np.maximum(reach + 1 - apart, 0).astype(np.float32))
        is_peak = (score >= xp.roll(score, 1, 1)) & (score >= xp.roll(score, -1, 1))
        if lit is not None and lit.any():
            score = xp.where(is_peak & like(light, lit[::rows]), _LIT_ADVANTAGE * score, score)
        if besides is not None:
            score *= is_peak  # or the first ray's own tail would be taken
            score[apart[self.columns[besides]] < min(2 * self.half_width - 2, count // 4)] = -np.inf
        stretch = look_up((columns[:, None] + np.arange(-reach, reach + 1)) % count, score.argmax(axis=1))
        near = from_each_row(light.reshape(-1, count, rows), stretch).reshape(-1, (2 * reach + 1) * rows)
        place = near.argmax(axis=1)
        return from_each_row(stretch, place[:, None] // rows)[:, 0] * rows + place % rows

    def lit_by(self, anchors: Array) -> Array:
        """Which channels lie in the columns that a source of such anchors lights."""
        counts = np.bincount(self.columns[anchors].ravel(), minlength=self.columns.max() + 1)
        return (counts >= _LIT_SHARE * counts.max())[self.columns]

    def cut(self, light: Array, anchors: Array) -> Array:
        """[event, slot]: the light in each event's window."""
        window = from_each_row(light, look_up(self._channels, anchors))
        window *= look_up(self._exists, anchors)
        return window

    def members(self) -> Array:
        """[anchor, channel]: whether the channel is in the anchor's window."""
        members = np.zeros((len(self._channels),) * 2, bool)
        members[np.nonzero(self._exists)[0], self._channels[self._exists]] = True
        return members

    def surroundings(self, light: Array, anchors: Array) -> Array:
        """[event, slot]: the mean light of each column round a ring, and of each row in its far half.

        They show scatters beyond the window, and where the other photon of a pair struck. A block has none.
        """
        if not self.detector.readout.is_ring:
            return np.empty((len(light), 0), np.float32)
        count, rows = self.panels[0].channels.shape
        light, reach, columns = as_type(light, "float32"), (count - 1) // 2, np.arange(count)
        round_from = (columns[:, None] + np.arange(-reach, reach + 1)) % count
        is_far = np.abs((columns[:, None] - columns) % count - count / 2) <= count / 4
        profile = (light.reshape(-1, rows) @ like(light, np.full((rows, 1), 1 / rows, np.float32))).reshape(-1, count)
        own = look_up(self.columns, anchors)
        far = look_up((is_far / is_far.sum(axis=1)).astype(np.float32), own)[:, None] @ light.reshape(-1, count, rows)
        return library_of(light).concatenate([from_each_row(profile, look_up(round_from, own)), far[:, 0]], axis=1)

    def mirrored_surroundings(self, signs: Array) -> Array:
        """Where their slots go in a mirror."""
        count, rows = self.panels[0].channels.shape if self.detector.readout.is_ring else (0, 0)
        columns = max(2 * ((count - 1) // 2) + 1, 0)
        return np.concatenate([np.arange(columns)[:: int(signs[0])], columns + np.arange(rows)[:: int(signs[1])]])

    def signal(self, light: Array, anchors: Array) -> Array:
        """The events' own light in their windows."""
        return self.above_pedestal(np.maximum(self.cut(light, anchors), 0).sum(axis=1, dtype=np.float32), anchors)

    def anchor_places(self, anchors: Array) -> Array:
        """Tangential, axial and depth coordinates, each in its own sector."""
        return look_up(self.places[self.kinds].astype(np.float32), anchors)

    def above_pedestal(self, totals: Array, anchors: Array) -> Array:
        """The part of the windows' total light that is the events' own."""
        return library_of(totals).maximum(totals - look_up(self._pedestals, anchors), 0.01 * totals)

    def to_local(self, points: Array, anchors: Array) -> Array:
        """Tangential, axial and depth offsets from the anchors; NaN for those that need an unknown coordinate."""
        offsets, frames = points - self.detector.readout.positions[anchors], self.frames[anchors]
        unknown = ~np.isfinite(offsets)
        local = np.einsum("nij,nj->ni", frames, np.where(unknown, 0, offsets)).astype(np.float32)
        if unknown.any():
            local[np.any((np.abs(frames) > 1e-6) & unknown[:, None], axis=2)] = np.nan
        return local

    def to_module(self, offsets: Array, anchors: Array) -> Array:
        places = look_up(self.detector.readout.positions.astype(np.float32), anchors)
        return as_type(places + self._turned(offsets, self.frames, anchors), "float32")

    def widths_in_module(self, widths: Array, anchors: Array) -> Array:
        return as_type(library_of(widths).sqrt(self._turned(widths**2, self.frames**2, anchors)), "float32")

    def _turned(self, vectors: Array, frames: Array, anchors: Array) -> Array:
        if not self.detector.readout.is_ring:  # a block has one frame
            return as_type(vectors, "float32") @ like(vectors, frames[0])
        return library_of(vectors).einsum("ni,nij->nj", vectors, look_up(frames, anchors))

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
