"""Which points of a passive part lie in its holes, for pictures."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.parts import HoleLattice, Part, Pinhole
from photopeak.detector.placement import rotation_matrix

_SINE_60 = np.sqrt(3) / 2


def in_hole(part: Part, points: Array) -> Array:
    """`points` are in the module's frame."""
    x, y, z = ((points - part.shift_mm) @ rotation_matrix(part.rotate_deg)).T
    (front, back), holes = part.drilled_mm, part.holes
    if holes is None:
        return np.zeros(len(points), bool)
    if isinstance(holes, Pinhole):
        flare = np.tan(np.radians(holes.opening_deg / 2)) * np.abs(y - (front + back) / 2)
        return (y <= back) & (np.hypot(x, z) < holes.diameter_mm / 2 + flare)

    def within(du: Array, dv: Array) -> Array:
        du, dv = np.abs(du), np.abs(dv)
        corner = {"square": dv, "hexagon": du / 2 + _SINE_60 * dv, "round": np.hypot(du, dv)}[holes.shape]
        return np.maximum(du, corner) < (holes.size_mm or holes.pitch_mm) / 2 / holes.pitch_mm

    u, v = x / holes.pitch_mm, z / holes.pitch_mm
    if isinstance(holes, HoleLattice):
        # A hexagonal grid is two rectangular ones, the second on the middles of the first.
        period, shifts = (1.0, [0.0]) if holes.shape == "square" else (2 * _SINE_60, [0.0, 0.5])
        found = [within((u + s + 0.5) % 1 - 0.5, ((v / period + s + 0.5) % 1 - 0.5) * period) for s in shifts]
        return (y <= back) & np.any(found, axis=0)
    pattern = np.pad(holes.is_open, 1)
    u, v = (np.clip(place + count / 2, 0, count - 1) for place, count in zip((u, v), pattern.shape, strict=True))
    return (y <= back) & pattern[u.astype(int), v.astype(int)] & within(u % 1 - 0.5, v % 1 - 0.5)
