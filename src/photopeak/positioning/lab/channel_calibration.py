"""From a real readout's numbers to light that any positioning method can use."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.positioning.lab.spectrum import find_photopeak
from photopeak.positioning.windows import Windows

_MOST_CHANNELS = 4096  # the tables here are channels by channels
PEAK_BAND = 0.8, 1.25  # of the photopeak: the events that count as its own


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
        weights = (self.touching * live[:, None] / np.maximum(self.pitches, 1) ** 4).astype(np.float32)
        return weights / np.maximum(weights.sum(axis=0), 1e-9)


@dataclass(frozen=True, eq=False)
class ChannelCalibration:
    """One module's constants for each channel, in the readout's units. Light comes out in about keV."""

    channels: Neighbourhood
    pedestal: Array
    gain: Array  # per keV; 0 for a dead or hot channel
    threshold: Array  # the least reading that counts
    ceiling: Array | None = None  # the converter's top, in a readout that clips; infinite for a channel that never does
    brightest: Array | None = None  # [1]: how many channels a readout keeps, if it keeps only the brightest

    @property
    def live(self) -> Array:
        return self.gain > 0

    @cached_property
    def _per_unit(self) -> Array:
        return (self.live / np.where(self.live, self.gain, 1)).astype(np.float32)

    @cached_property
    def least_light(self) -> Array:
        """The thresholds, in keV."""
        return (np.maximum(self.threshold - self.pedestal, 0) * self._per_unit).astype(np.float32)

    @cached_property
    def _filling(self) -> Array:
        return self.channels.averaging(self.live)[:, ~self.live]

    def __call__(self, readings: Array) -> Array:
        """A reading of exactly 0 is a channel that did not trigger, and has no pedestal."""
        light = np.subtract(readings, self.pedestal, dtype=np.float32)
        light *= self._per_unit
        light *= readings != 0
        return self.censored(light)

    def censored(self, light: Array) -> Array:
        """What this readout lets through of the light, in place. Masked channels get their neighbours' mean."""
        if self.ceiling is not None:
            np.minimum(light, np.where(self.live, self.ceiling - self.pedestal, 0) * self._per_unit, out=light)
        if self.brightest is not None:  # by their readings
            readings = light * self.gain + self.pedestal * self.live
            light *= readings >= np.partition(readings, -self.brightest[0], axis=1)[:, -self.brightest]
        light *= light >= self.least_light
        light[:, ~self.live] = light @ self._filling
        return light

    def with_peak_at(self, kev: float, readings: Array) -> Self:
        peak = find_photopeak(self.channels.spots(self(readings))[1])
        return replace(self, gain=self.gain * peak.centre / kev)
