"""Sensor arrays on the crystal's faces, and how their channels are numbered."""

from dataclasses import dataclass

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.schema import Description
from photopeak.detector.shapes import Rectangle, Solid
from photopeak.errors import InputError

MOST_CHANNELS = 16_384


@dataclass(frozen=True)
class Panel:
    """The sensors of one face as one picture. A ring's facets lie side by side, and the picture wraps."""

    face: str
    rectangles: list[Rectangle]
    channels: Array  # [along u, along v]

    @property
    def wraps(self) -> bool:
        return len(self.rectangles) > 1

    @property
    def array_shape(self) -> tuple[int, int]:
        """Sensors along u and v on each rectangle."""
        return self.channels.shape[0] // len(self.rectangles), self.channels.shape[1]

    @property
    def pattern_shape(self) -> tuple[int, ...]:
        return (len(self.rectangles), *self.array_shape) if self.wraps else self.array_shape


@dataclass(frozen=True)
class Readout:
    panels: list[Panel]
    positions: Array  # [channel, 3]: each sensor's centre, on the crystal's surface

    @property
    def channels(self) -> int:
        return len(self.positions)

    def accepts(self, shape: tuple[int, ...]) -> bool:
        """Whether a pattern of this shape is in channel order once flattened."""
        first = self.panels[0]
        folded = [first.channels.shape, first.pattern_shape]
        return shape == (self.channels,) or (len(self.panels) == 1 and shape in folded)


def build_readout(description: Description, solid: Solid) -> Readout:
    sensor = description.sensor
    faces = [face for face in solid.faces if description.faces[face] == "sensor"]
    if not faces:
        raise InputError('faces: no face has sensors, so the detector sees no light. Set one to "sensor".')
    if stray := set(sensor.grid) - set(faces):
        raise InputError(f"sensor.grid.{stray.pop()}: no such face has sensors. Use: {', '.join(faces)}.")

    panels: list[Panel] = []
    positions: list[Array] = []
    for face in faces:
        rectangles = solid.faces[face]
        nu, nv = _array_shape(description, face, rectangles)
        first, count = sum(map(len, positions)), len(rectangles) * nu * nv
        if first + count > MOST_CHANNELS:
            raise InputError(f"sensor.pitch_mm gives over {MOST_CHANNELS:,} channels a module. Raise it.")
        panels.append(Panel(face, rectangles, first + np.arange(count).reshape(-1, nv)))
        u, v = np.indices((nu, nv)).reshape(2, -1, 1) - np.reshape([nu - 1, nv - 1], (2, 1, 1)) / 2
        positions += [r.centre + sensor.pitch_mm * (u * r.u + v * r.v) for r in rectangles]
    return Readout(panels, np.concatenate(positions))


def _array_shape(description: Description, face: str, rectangles: list[Rectangle]) -> tuple[int, int]:
    if not rectangles:
        raise InputError(f"faces.{face}: sensors need a flat, rectangular face. Choose another surface.")
    sensor, size = description.sensor, rectangles[0].size
    most_u, most_v = (int((side - sensor.active_mm) / sensor.pitch_mm + 1 + 1e-9) for side in size)
    nu, nv = sensor.grid.get(face, (max(most_u, 1), max(most_v, 1)))
    if nu > most_u or nv > most_v:
        raise InputError(
            f"sensor: {nu} x {nv} sensors of {sensor.active_mm:g} mm at a pitch of {sensor.pitch_mm:g} mm "
            f"overhang faces.{face}, which is {size[0]:g} x {size[1]:g} mm. Use fewer or smaller sensors."
        )
    return nu, nv
