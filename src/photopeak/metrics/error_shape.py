"""Position errors in more detail: their histogram's widths, their confidence intervals, and where they are large."""

from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.solid import Solid

_Z_95 = 1.96
_DEPTH_LAYERS = 4
_EDGE_SHARE = 0.2  # of the half-width


def error_widths(errors: Array) -> tuple[float, float]:
    """FWHM and FWTM of their histogram, with bins that suit its narrow core. NaN for too few."""
    ordered = np.sort(errors)
    core = len(errors) // 5
    narrowest = ordered[core:] - ordered[: len(errors) - core]
    if core < 20 or not narrowest.min() > 0:
        return np.nan, np.nan
    middle, width = ordered[narrowest.argmin() + core // 2], narrowest.min() * (200 / len(errors)) ** 0.2
    counts = np.histogram(errors, middle + width * np.arange(-500.5, 501))[0].astype(float)
    top = int(np.clip(np.convolve(counts, [1, 2, 1], "same").argmax(), 1, 999))
    widths = [0.0, 0.0]
    for k, level in enumerate(counts[top] * np.array([0.5, 0.1])):
        for side in (counts[top::-1], counts[top:]):
            below = int(np.argmax(side < level))
            widths[k] += width * (below - (level - side[below]) / (side[below - 1] - side[below])) if below else np.nan
    return widths[0], widths[1]


def mean_interval(values: Array) -> list[float]:
    """At 95% confidence, as are the others."""
    half = _Z_95 * values.std() / np.sqrt(len(values))
    return [float(values.mean() - half), float(values.mean() + half)]


def quantile_interval(values: Array, share: float) -> list[float]:
    half = _Z_95 * np.sqrt(share * (1 - share) / len(values))
    return np.quantile(values, np.clip([share - half, share + half], 0, 1)).tolist()


def regions(solid: Solid, places: Array) -> dict[str, dict[str, Array]]:
    """Which true `places` (tangential, axial, depth) lie in each layer of depth, and near a face's edge or not."""
    depth = (places[:, 2] - solid.entrance) / solid.thickness
    layer, step = np.clip(np.floor(depth * _DEPTH_LAYERS), 0, _DEPTH_LAYERS - 1), solid.thickness / _DEPTH_LAYERS
    layers = {f"{k * step:.3g} to {(k + 1) * step:.3g} mm": layer == k for k in range(_DEPTH_LAYERS)}
    low, high = solid.local_bounds[:, :2]
    outwards = np.abs(places[:, :2] - (low + high) / 2) / ((high - low) / 2)
    is_round = not solid.is_ring and any(cell.wall for cell in solid.cells)
    at_edge = (np.hypot(*outwards.T) if is_round else outwards.max(axis=1)) > 1 - _EDGE_SHARE
    return {"depths": layers, "regions": {"centre": ~at_edge, "edge": at_edge}}


def uncertainty_summary(errors: Array, sigma: Array, sigma_95: Array | None) -> dict[str, Any]:
    """How often the stated intervals hold, and the error of the half of the events with the smallest sigma."""
    known, size = np.isfinite(errors), np.abs(errors)
    summary = {"within_one_sigma": float(np.mean((size <= sigma)[known]))}
    if sigma_95 is not None:
        summary["within_95_interval"] = float(np.mean((size <= sigma_95)[known]))
    if np.nanstd(sigma, axis=0).max() > 1e-3 * np.nanmean(sigma):
        surest = np.argsort(np.sum(sigma * known, axis=1))[: len(sigma) // 2 + 1]
        summary["surest_half_mae_mm"] = float(np.nanmean(size[surest]))
    return summary
