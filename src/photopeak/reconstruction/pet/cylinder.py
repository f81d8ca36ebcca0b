"""The scanner that is assumed for lines without a description: a closed cylinder round z that detects all alike."""

from dataclasses import dataclass

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.placement import FieldOfView

_RADII_MM = 10.0, 600.0
_MOST_DEPTH = 1.7  # the outer over the inner radius, which a square of thick panels reaches
_MOST_GAP_DEG = 25.0
_MOST_OFF_AXIS = 0.1  # of the radius
_FEWEST_LINES = 50


@dataclass(frozen=True)
class Cylinder:
    radius_mm: float
    view: FieldOfView

    def efficiency(self, endpoints: Array) -> Array:
        """1 for lines [n, 6] that meet the wall twice."""
        start, direction = endpoints[:, :3], endpoints[:, 3:] - endpoints[:, :3]
        run, towards = np.sum(direction[:, :2] ** 2, axis=1) + 1e-12, -np.sum(start[:, :2] * direction[:, :2], axis=1)
        nearest = start + direction * (towards / run)[:, None]
        inside = self.radius_mm**2 - np.sum(nearest[:, :2] ** 2, axis=1)
        rise = np.abs(direction[:, 2]) * np.sqrt(np.maximum(inside, 0) / run)
        fits = (nearest[:, 2] - rise >= self.view.z_low_mm) & (nearest[:, 2] + rise <= self.view.z_high_mm)
        return (fits & (inside > 0)).astype(np.float32)


def fit_cylinder(endpoints: Array, origin: str) -> Cylinder:
    points = endpoints.reshape(-1, 3).astype(float)

    def refuse(cause: str, mend: str) -> InputError:
        return InputError(f"{origin}: the lines fit no cylinder round the z axis, since {cause}. {mend}.")

    describe = "Describe the scanner with --detector"
    if len(endpoints) < _FEWEST_LINES:
        raise refuse(f"there are only {len(endpoints)}", describe)
    inner, radius, outer = np.quantile(np.hypot(points[:, 0], points[:, 1]), [0.01, 0.5, 0.99])
    if outer > _MOST_DEPTH * inner or not _is_centred(points, radius):
        mend = f"Give them with z as the scanner's axis, and x = y = 0 on it. Or: {describe}"
        raise refuse(f"their ends lie {inner:.3g} to {outer:.3g} mm from it", mend)
    if not _RADII_MM[0] <= radius <= _RADII_MM[1]:
        raise refuse(f"its radius would be {radius:.3g} mm", "Give the endpoints in mm")
    if (gap := widest_gap_deg(np.arctan2(points[:, 1], points[:, 0]), 360)) > _MOST_GAP_DEG:
        raise refuse(f"their ends leave {gap:.0f} degrees of it open", describe)
    low, high = np.quantile(points[:, 2], [0.0005, 0.9995])
    rings = np.unique(points[:, 2].round(2))
    # Where the ends are crystals' centres, the scanner goes on for half a crystal.
    pad = float(np.median(np.diff(rings))) / 2 if 1 < len(rings) < len(points) / 20 else 0.0
    if high - low < 1e-3 * radius:
        raise refuse("they all lie in one plane", describe)
    return Cylinder(float(radius), FieldOfView(float(min(inner, 0.95 * radius)), float(low - pad), float(high + pad)))


def widest_gap_deg(angles_rad: Array, period_deg: float) -> float:
    """The widest range that holds hardly any of the angles."""
    ordered, strays = np.sort(np.degrees(angles_rad) % period_deg), 1 + len(angles_rad) // 300
    return float(np.max(np.append(ordered[strays:], ordered[:strays] + period_deg) - ordered))


def _is_centred(points: Array, radius: float) -> bool:
    """By the circle that fits best."""
    terms = np.column_stack([2 * points[:, :2], np.ones(len(points))])
    # The mean place in each direction, so that a source near the wall does not pull the circle.
    sector = (np.arctan2(points[:, 1], points[:, 0]) // (np.pi / 12)).astype(int) % 24
    weights = np.bincount(sector)[sector] ** -0.5
    centre = np.linalg.lstsq(terms * weights[:, None], np.sum(points[:, :2] ** 2, axis=1) * weights)[0][:2]
    return bool(np.hypot(*centre) <= _MOST_OFF_AXIS * radius)
