"""How far estimated positions lie from the true ones."""

from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.solid import Solid
from photopeak.metrics.error_shape import error_widths, mean_interval, quantile_interval

LOCAL_AXES = ("tangential", "axial", "depth")


def local_errors(solid: Solid, estimated: Array, true: Array) -> tuple[Array, Array]:
    """True positions and errors, as tangential, axial and depth coordinates of the sector that was hit."""
    sector = solid.sector(true)
    place = solid.to_local(true, sector)
    return place, solid.to_local(estimated, sector) - place


def error_summary(
    errors: Array, axes: tuple[str, ...], groups: dict[str, dict[str, Array]] | None = None
) -> dict[str, Any]:
    """Mean absolute error, bias and widths by axis, and the spread of the distance; the same for each of the `groups`.

    Errors are NaN along axes that have no label. Distances are then within the other axes.
    """
    size, distance = np.abs(errors), np.sqrt(np.nansum(errors**2, axis=1))
    known = {axis: e[np.isfinite(e)] for axis, e in zip(axes, errors.T, strict=True) if np.isfinite(e).any()}
    summary = {
        "events": len(errors),
        "mae_mm": {axis: float(np.abs(e).mean()) for axis, e in known.items()} | {"mean": float(np.nanmean(size))},
        "mae_standard_error_mm": float(np.nanmean(size, axis=1).std() / np.sqrt(len(errors))),
        "bias_mm": {axis: float(e.mean()) for axis, e in known.items()},
        "median_distance_mm": float(np.median(distance)),
        "distance_90_mm": float(np.quantile(distance, 0.9)),
    }
    for name, by_axis in zip(("fwhm_mm", "fwtm_mm"), zip(*map(error_widths, known.values()), strict=True), strict=True):
        summary[name] = dict(zip(known, map(float, by_axis), strict=True))
    summary["confidence_95"] = {
        "mae_mm": {axis: mean_interval(np.abs(e)) for axis, e in known.items()}
        | {"mean": mean_interval(np.nanmean(size, axis=1))},
        "bias_mm": {axis: mean_interval(e) for axis, e in known.items()},
        "median_distance_mm": quantile_interval(distance, 0.5),
        "distance_90_mm": quantile_interval(distance, 0.9),
    }
    for name, members in (groups or {}).items():
        summary[name] = {label: error_summary(errors[rows], axes) for label, rows in members.items() if rows.any()}
    return summary


def miss_distances(endpoints: Array, points: Array) -> Array:
    """[point, line]: how far each line passes from each point."""
    start, direction = endpoints[:, :3], endpoints[:, 3:] - endpoints[:, :3]
    direction = direction / np.linalg.norm(direction, axis=1, keepdims=True)
    return np.array([np.linalg.norm(np.cross(point - start, direction), axis=1) for point in points])
