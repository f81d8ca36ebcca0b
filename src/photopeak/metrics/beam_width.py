"""Errors against a beam's position, as measured and without the beam's own width."""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import nnls
from scipy.special import erf, ndtr

from photopeak._core.arrays import Array

_FEWEST_EVENTS = 100


def beam_errors(errors: Array, axes: tuple[str, ...], beam_mm: float) -> dict[str, Any]:
    """`errors` are NaN along what is not known. With one coordinate the beam is a slit, and with two it is round."""
    is_slit = np.mean(np.isfinite(errors).sum(axis=1)[np.isfinite(errors).any(axis=1)] == 1) > 0.5
    across = np.linspace(-1, 1, 41)[1::2]
    profile = np.ones(len(across)) if is_slit else np.sqrt(1 - across**2)
    across, profile = across * beam_mm / 2, profile / profile.sum()
    beam_fwhm = 2.3548 * np.sqrt(profile @ across**2)
    result: dict[str, Any] = {"beam_mm": beam_mm}
    for axis, column in zip(axes, errors.T, strict=True):
        if len(known := column[np.isfinite(column)]) >= _FEWEST_EVENTS:
            fwhm = _fwhm(known)
            result[axis] = {
                "mae_mm": float(np.abs(known).mean()),
                "mae_without_beam_mm": float(np.abs(known).mean() - _beams_part(known, across, profile)),
                "fwhm_mm": fwhm,
                "fwhm_without_beam_mm": float(np.sqrt(max(fwhm**2 - beam_fwhm**2, 0))),
            }
    return result


def _fwhm(errors: Array) -> float:
    spread = max(np.ptp(np.quantile(errors, [0.25, 0.75])), 1e-6)
    counts, edges = np.histogram(errors - np.median(errors), 600, (-6 * spread, 6 * spread))
    smoothing = 0.6 * spread * len(errors) ** -0.2
    density = gaussian_filter1d(counts.astype(float), smoothing / (edges[1] - edges[0]))
    above = np.flatnonzero(density >= density.max() / 2)
    return float(np.sqrt(max((edges[above[-1] + 1] - edges[above[0]]) ** 2 - (2.3548 * smoothing) ** 2, 0)))


def _beams_part(errors: Array, across: Array, profile: Array) -> float:
    """Of the mean absolute error. Tails make quadrature wrong, so Gaussians seen through the beam are fitted."""
    centre = np.median(errors)
    sizes = np.abs(errors - centre)
    levels = np.linspace(0.02, 0.98, 49)
    edges = np.quantile(sizes, levels)[:, None, None]
    sigmas = max(np.median(sizes), 1e-6) * np.geomspace(0.15, 20, 16)[:, None]
    within = (ndtr((edges - across) / sigmas) - ndtr((-edges - across) / sigmas)) @ profile
    weights = nnls(np.diff(within, axis=0, prepend=0, append=1), np.diff(levels, prepend=0, append=1))[0]

    def mean_size(mean: Array) -> Array:
        z = mean / sigmas / np.sqrt(2)
        return sigmas * np.sqrt(2 / np.pi) * np.exp(-(z**2)) + mean * erf(z)

    return float(weights @ (mean_size(centre + across) @ profile - mean_size(np.array([centre]))[:, 0]))
