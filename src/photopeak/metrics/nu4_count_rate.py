"""NEMA NU 4 scatter fraction and count rates, from the lines of a line source along z in a scatter phantom.

The standard rebins to slices, moves each view's peak to the middle, and adds the views up. For lines, that is the
histogram of how far they pass from the source, seen along z. All slices are taken together.
"""

from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.lines import Lines
from photopeak.metrics.nu4_sensitivity import source_point

_BEYOND_PHANTOM_MM = 8.0  # lines that pass further outside it are left out
_STRIP_MM = 7.0  # on each side of the source, beyond which there are no true lines
_EDGE_MM = 1.0  # on each side of the strip's edge, over which the background's level there is taken


def _offsets(endpoints: Array, point: Array) -> Array:
    (x, y), (dx, dy) = (point[:2] - endpoints[:, :2]).T, (endpoints[:, 3:5] - endpoints[:, :2]).T
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.abs(x * dy - y * dx) / np.hypot(dx, dy)


def count_rates(lines: Lines, seconds: float, activity_bq: float | None, phantom_mm: float) -> dict[str, Any]:
    """Of one acquisition, of a phantom that is `phantom_mm` wide and lies on the axis."""
    source, total, background, delayed = source_point(lines, along_z=True), 0, 0.0, 0
    for batch in lines.batches(["endpoints", "delayed"]):
        is_near = _offsets(batch["endpoints"], np.zeros(2)) <= phantom_mm / 2 + _BEYOND_PHANTOM_MM
        is_prompt = is_near & (batch.get("delayed", 0) == 0)
        apart = _offsets(batch["endpoints"][is_prompt], source)
        under_peak = np.count_nonzero(np.abs(apart - _STRIP_MM) < _EDGE_MM) * _STRIP_MM / (2 * _EDGE_MM)
        total, background = total + len(apart), background + np.count_nonzero(apart > _STRIP_MM) + under_peak
        delayed += int(np.count_nonzero(is_near & ~is_prompt))
    if total <= background:
        raise InputError(f"{lines.origin}: no line source stands out within the phantom. Check --phantom-mm.")
    rates = {"activity_bq": activity_bq, "total_cps": total / seconds, "true_cps": (total - background) / seconds}
    return rates | ({"random_cps": delayed / seconds} if "delayed" in lines else {})


def count_rate_curve(points: list[dict[str, Any]]) -> dict[str, Any]:
    """The scatter fraction and the peaks, from the `count_rates` at several activities.

    The scatter fraction is that at the lowest rate. Without delayed lines, that is taken to have no randoms.
    """
    is_known = all(point["activity_bq"] for point in points)
    points = sorted(points, key=lambda point: point["activity_bq" if is_known else "total_cps"])
    fraction = 1 - points[0]["true_cps"] / (points[0]["total_cps"] - points[0].get("random_cps", 0))
    for point in points:
        point.setdefault("random_cps", max(point["total_cps"] - point["true_cps"] / (1 - fraction), 0))
        point["scatter_cps"] = point["total_cps"] - point["true_cps"] - point["random_cps"]
        point["necr_cps"] = point["true_cps"] ** 2 / point["total_cps"]  # randoms are modelled, not subtracted
    result: dict[str, Any] = {"scatter_fraction_percent": 100 * fraction}
    for name in ("true", "necr"):
        peak = max(points, key=lambda point: point[f"{name}_cps"])
        result |= {f"peak_{name}_cps": peak[f"{name}_cps"], f"peak_{name}_at_bq": peak["activity_bq"]}
    return result | {"points": points}
