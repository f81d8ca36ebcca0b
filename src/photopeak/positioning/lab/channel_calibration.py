"""From a real readout's numbers to light that any positioning method can use."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from photopeak._core.any_array import as_type, kth_largest, library_of, like, with_columns
from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.positioning.lab.pieces import pieces_across
from photopeak.positioning.lab.spectrum import find_photopeak
from photopeak.positioning.windows import Windows

_MOST_CHANNELS = 4096  # the tables here are channels by channels
PEAK_BAND = 0.8, 1.25  # of the photopeak: the events that count as its own
RINGS = np.array([0.5, 1.2, 1.6, 2.5, 3.5, 5.0])  # their outer edges, in pitches from the anchor
NO_THRESHOLD = -1e15
_STEEPEST = 20  # the logarithm of the curve's slope, beyond which a reading can only be a fault


class Neighbourhood:
    """How a module's channels lie to each other."""

    def __init__(self, windows: Windows) -> None:
        self.windows, detector = windows, windows.detector
        if detector.channels > _MOST_CHANNELS:
            raise InputError(f"{detector.origin}: conditioning takes up to {_MOST_CHANNELS:,} channels a module.")
        places = (detector.readout.positions / detector.description.sensor.pitch_mm).astype(np.float32)
        self.pitches = np.sqrt(sum((x[:, None] - x) ** 2 for x in places.T))
        self.panel = np.zeros(detector.channels, int)
        for k, panel in enumerate(detector.readout.panels):
            self.panel[panel.channels[panel.channels >= 0]] = k
        self.touching = (self.pitches > 0) & (self.pitches < 1.55) & (self.panel[:, None] == self.panel)
        # Light runs along a slab, and hardly across to the next. `piece_row` numbers the rows of sensors under slabs,
        # or each sensor under pixels.
        is_cut = (pieces_across(detector) > 1) & (len(detector.readout.panels) == 1)
        across = (places @ detector.solid.frames[0, :2].T).round(2) * is_cut
        self.piece_row = np.unique(across, axis=0, return_inverse=True)[1].ravel()
        self.sharing = self.touching & ((self.piece_row[:, None] == self.piece_row) | is_cut.all())
        self.is_rim = self.touching.sum(axis=1) < self.touching.sum(axis=1).max()
        self.from_rim = np.rint(self.pitches[:, self.is_rim].min(axis=1, initial=2)).astype(int)  # 0, 1, or 2 and more
        # Channels of one zone, such as a panel's corners, get about the same light. A rim can get twice the middle's.
        zones = np.column_stack([self.panel, self.from_rim, self.touching.sum(axis=1) <= 3])
        self.zone = np.unique(zones, axis=0, return_inverse=True)[1].ravel()
        # A ring's pattern can hold a second gamma ray, so there only the anchor's window counts.
        self.belongs = windows.members() if detector.readout.is_ring else np.ones_like(self.touching)

    def spots(self, light: Array) -> tuple[Array, Array]:
        """Each event's anchor, and the light that belongs to it."""
        anchors = self.windows.brightest(light)
        own = light * self.belongs[anchors] if self.windows.detector.readout.is_ring else light
        return anchors, own.sum(axis=1)

    def averaging(self, live: Array) -> Array:
        """[channel, channel]: light times this is the mean of each channel's live neighbours."""
        weights = (self.sharing * live[:, None] / np.maximum(self.pitches, 1) ** 4).astype(np.float32)
        return weights / np.maximum(weights.sum(axis=0), 1e-9)


def ring_shares(channels: Neighbourhood, light: Array, of: Array | bool = True) -> tuple[Array, Array, Array]:
    """Anchors, totals, and [event, ring]: the share of the light that is in these channels at each distance."""
    anchors, totals = channels.spots(light)
    rings = np.where(channels.belongs & of, np.searchsorted(RINGS, channels.pitches), -1).astype(np.int8)[anchors]
    sums = np.column_stack([np.sum(light, axis=1, where=rings == k) for k in range(len(RINGS) + 1)])
    return anchors, totals, sums / np.maximum(totals, 1e-9)[:, None]


@dataclass(frozen=True, eq=False)
class ChannelCalibration:
    """One module's constants for each channel, in the readout's units. Light comes out in about keV."""

    channels: Neighbourhood
    pedestal: Array
    gain: Array  # per keV; 0 for a dead or hot channel
    threshold: Array  # the least reading that counts
    ceiling: Array | None = None  # the converter's top, in a readout that clips; infinite for a channel that never does
    brightest: Array | None = None  # [1]: how many channels a readout keeps, if it keeps only the brightest
    # In a readout that is not linear, a reading first becomes expm1(curvature * (reading - zero)) / curvature. The
    # pedestal and the gain are then those of that charge.
    curvature: Array | None = None  # [1]
    zero: Array | None = None

    @property
    def live(self) -> Array:
        return self.gain > 0

    @property
    def has_threshold(self) -> bool:
        return bool(np.any(self.threshold > NO_THRESHOLD))

    @cached_property
    def _per_unit(self) -> Array:
        return (self.live / np.where(self.live, self.gain, 1)).astype(np.float32)

    @cached_property
    def least_light(self) -> Array:
        """The thresholds, in keV."""
        return np.maximum(self.above_pedestal(self.threshold), 0) * self._per_unit

    @cached_property
    def most_light(self) -> Array | None:
        """The ceilings, in keV."""
        if self.ceiling is None:
            return None
        return np.where(self.live, self.above_pedestal(self.ceiling), 0) * self._per_unit

    @cached_property
    def _filling(self) -> Array:
        return self.channels.averaging(self.live)[:, ~self.live]

    def above_pedestal(self, readings: Array) -> Array:
        """Charges that are linear in the light."""
        charges = as_type(readings, "float32")
        if self.curvature is not None and self.zero is not None:
            curvature = float(self.curvature[0])
            exponents = curvature * (charges - like(charges, self.zero.astype(np.float32)))
            charges = library_of(charges).expm1(exponents.clip(max=_STEEPEST)) / curvature
        return charges - like(charges, self.pedestal.astype(np.float32))

    def __call__(self, readings: Array) -> Array:
        """A reading of exactly 0 is a channel that did not trigger, and has no pedestal."""
        light = self.above_pedestal(readings)
        light *= like(light, self._per_unit)
        light *= readings != 0
        return self.censored(light)

    def censored(self, light: Array) -> Array:
        """What this readout lets through of the light, which it may overwrite.

        Masked channels get their neighbours' mean.
        """
        if self.most_light is not None:
            light = library_of(light).minimum(light, like(light, self.most_light.astype(np.float32)))
        if self.brightest is not None:  # by their readings
            readings = light * like(light, self.gain) + like(light, self.pedestal * self.live)
            light *= readings >= kth_largest(readings, int(self.brightest[0]))
        light *= light >= like(light, self.least_light)
        return with_columns(light, np.flatnonzero(~self.live), light @ like(light, self._filling))

    def rescaled(self, readings: Array, factors: Array) -> Array:
        """The readings that each event would have given at so many times the gain. Silent and clipped ones stay."""
        scaled = self.above_pedestal(readings) * factors[:, None] + self.pedestal
        if self.curvature is not None and self.zero is not None:
            scaled = np.log(np.maximum(1 + self.curvature * scaled, 1e-9)) / self.curvature + self.zero
        stays = (readings == 0) | (readings >= (np.inf if self.ceiling is None else self.ceiling))
        return np.where(stays, readings, scaled).astype(np.float32)

    def completed(self, light: Array, expected: Array) -> Array:
        """With the `expected` light in place of what the readout has cut off, as far as that can be so."""
        least = self.least_light
        if self.brightest is not None:
            least = np.maximum(least, np.min(light, axis=1, where=light > 0, initial=np.inf, keepdims=True))
        if least.any():
            light = np.where(light == 0, np.minimum(expected, least), light)
        if self.most_light is not None:
            light = np.where(light >= self.most_light, np.maximum(expected, light), light)
        return light if self.live.all() else np.where(self.live, light, expected)

    def with_peak_at(self, kev: float, readings: Array) -> Self:
        peak = find_photopeak(self.channels.spots(self(readings))[1])
        return replace(self, gain=self.gain * peak.centre / kev)
