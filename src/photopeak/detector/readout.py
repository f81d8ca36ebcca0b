"""Sensor arrays on the crystal's faces, and how their channels are numbered."""

from dataclasses import dataclass

import numpy as np

from photopeak._core.arrays import MOST_CHANNELS, Array
from photopeak._core.errors import InputError
from photopeak.detector.schema import SENSOR, Description
from photopeak.detector.solid import Rectangle, Solid


@dataclass(frozen=True)
class Panel:
    """The sensors of one face as one picture. A ring's facets lie side by side, and the picture wraps."""

    face: str
    rectangles: list[Rectangle]
    channels: Array  # [along u, along v]; -1 where a sensor would overhang a round or tapered face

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
    positions: Array  # [channel, 3]: each sensor's centre, on the module's surface

    @property
    def channels(self) -> int:
        return len(self.positions)

    @property
    def is_ring(self) -> bool:
        """Whether the sensors lie on a ring's facets and nowhere else."""
        return len(self.panels) == 1 and self.panels[0].wraps

    def accepts(self, shape: tuple[int, ...]) -> bool:
        """Whether a pattern of this shape is in channel order once flattened."""
        first = self.panels[0]
        is_one_grid = len(self.panels) == 1 and first.channels.size == self.channels
        return shape == (self.channels,) or (is_one_grid and shape in (first.channels.shape, first.pattern_shape))


def build_readout(description: Description, solid: Solid) -> Readout:
    sensor = description.sensor
    faces = [face for face in solid.faces if description.faces[face] == SENSOR]
    if not faces:
        raise InputError('faces: no face has sensors, so the detector sees no light. Set one to "sensor".')
    if stray := set(sensor.grid) - set(faces):
        raise InputError(f"sensor.grid.{stray.pop()}: no such face has sensors. Use: {', '.join(faces)}.")

    panels: list[Panel] = []
    positions = np.empty((0, 3))
    for face in faces:
        rectangles = solid.faces[face]
        nu, nv = _array_shape(description, face, rectangles)
        if len(positions) + len(rectangles) * nu * nv > MOST_CHANNELS:
            raise InputError(f"sensor.pitch_mm gives over {MOST_CHANNELS:,} channels a module. Raise it.")
        u, v = np.indices((nu, nv)).reshape(2, -1, 1) - np.reshape([nu - 1, nv - 1], (2, 1, 1)) / 2
        centres = np.concatenate([r.centre + sensor.pitch_mm * (u * r.u + v * r.v) for r in rectangles])
        fits = _on_face(solid, rectangles[0], centres, sensor.active_mm / 2)
        if not fits.any():
            raise InputError(f"sensor: sensors of {sensor.active_mm:g} mm overhang faces.{face}. Use smaller ones.")
        panels.append(Panel(face, rectangles, np.where(fits, len(positions) + fits.cumsum() - 1, -1).reshape(-1, nv)))
        positions = np.concatenate([positions, centres[fits]])
    if max(sensor.dead_channels, default=0) >= len(positions):
        raise InputError(f"sensor.dead_channels holds {max(sensor.dead_channels)}. Use 0 to {len(positions) - 1}.")
    return Readout(panels, positions)


def _on_face(solid: Solid, face: Rectangle, centres: Array, half: float) -> Array:
    if face.is_whole:
        return np.ones(len(centres), bool)
    corners = [centres + half * (a * face.u + b * face.v) for a in (-1, 1) for b in (-1, 1)]
    return np.all([solid.contains(corner) >= 0 for corner in corners], axis=0)


def _array_shape(description: Description, face: str, rectangles: list[Rectangle]) -> tuple[int, int]:
    if not rectangles:
        raise InputError(f"faces.{face}: sensors need a flat, open face. Choose another surface.")
    sensor, size = description.sensor, rectangles[0].size
    most_u, most_v = (int((side - sensor.active_mm) / sensor.pitch_mm + 1 + 1e-9) for side in size)
    nu, nv = sensor.grid.get(face, (max(most_u, 1), max(most_v, 1)))
    if nu > most_u or nv > most_v:
        raise InputError(
            f"sensor: {nu} x {nv} sensors of {sensor.active_mm:g} mm at a pitch of {sensor.pitch_mm:g} mm "
            f"overhang faces.{face}, which is {size[0]:g} x {size[1]:g} mm. Use fewer or smaller sensors."
        )
    return nu, nv
