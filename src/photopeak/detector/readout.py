"""Sensor arrays on the crystal's faces, and how their channels are numbered."""

from dataclasses import dataclass

import numpy as np

from photopeak._core.arrays import MOST_CHANNELS, Array
from photopeak._core.errors import InputError
from photopeak.detector.schema import SENSOR, Description, Sensor, Wiring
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
    matrix: Array | None = None  # [signal, channel], where the sensors are summed into fewer signals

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
        fits = _on_face(solid, rectangles[0], centres, sensor)
        if not fits.any():
            raise InputError(f"sensor: sensors of {sensor.active_mm:g} mm overhang faces.{face}. Use smaller ones.")
        panels.append(Panel(face, rectangles, np.where(fits, len(positions) + fits.cumsum() - 1, -1).reshape(-1, nv)))
        positions = np.concatenate([positions, centres[fits]])
    if max(sensor.dead_channels, default=0) >= len(positions):
        raise InputError(f"sensor.dead_channels holds {max(sensor.dead_channels)}. Use 0 to {len(positions) - 1}.")
    return Readout(panels, positions, _matrix(description.readout, panels, len(positions)))


def _matrix(wiring: Wiring, panels: list[Panel], channels: int) -> Array | None:
    if wiring.matrix is not None:
        if any(len(row) != channels for row in wiring.matrix) or not np.any(wiring.matrix):
            raise InputError(
                f"readout.matrix needs a row for each signal, with a weight for each of the {channels} sensors and "
                f"some not 0. Its rows have {' or '.join(map(str, sorted(set(map(len, wiring.matrix)))))}. Mend it."
            )
        if panels[0].wraps:
            raise InputError('readout.matrix: an annulus takes none. Use readout.signals = "rows_columns" or "anger".')
        return np.array(wiring.matrix)
    if wiring.signals == "sensors":
        return None
    blocks = []
    for grid in (grid for panel in panels for grid in np.split(panel.channels, len(panel.rectangles))):
        u, v = np.nonzero(grid >= 0)
        if wiring.signals == "anger":  # a network of resistors divides each charge among the four corners
            a, b = (u + 0.5) / grid.shape[0], (v + 0.5) / grid.shape[1]
            weights = np.array([(1 - a) * (1 - b), (1 - a) * b, a * (1 - b), a * b])
        else:
            weights = np.vstack([np.equal.outer(np.unique(u), u), np.equal.outer(np.unique(v), v)])
        blocks.append(np.zeros((len(weights), channels)))
        blocks[-1][:, grid[u, v]] = weights
    return np.vstack(blocks)


def _on_face(solid: Solid, face: Rectangle, centres: Array, sensor: Sensor) -> Array:
    if face.is_whole:
        return np.ones(len(centres), bool)
    angles = np.arange(32) * np.pi / 16
    rim = np.c_[np.cos(angles), np.sin(angles)] if sensor.shape == "round" else [(-1, -1), (-1, 1), (1, -1), (1, 1)]
    corners = [centres + sensor.active_mm / 2 * (a * face.u + b * face.v) for a, b in rim]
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
