"""A point source in a sky map: where it lies, and how wide it is.

All is done on the sphere, so phi = 0 and the pole are nothing special.
"""

import numpy as np
from scipy.optimize import least_squares

from photopeak._core.arrays import Array
from photopeak.data.scan import angle_between_deg, angles_of, solid_angles, unit_vectors
from photopeak.data.sky_grid import tangents

_FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))
_FITTED_DEG = 45.0


def point_source(theta_deg: Array, phi_deg: Array, image: Array, true: Array | None = None) -> dict[str, float]:
    """The whole map's centroid, its angle from the unit vector `true`, and the widths of a fitted Gaussian."""
    pixels = unit_vectors(theta_deg[:, None], phi_deg)
    centroid = np.tensordot(image.astype(float), pixels, 2)
    centroid /= np.linalg.norm(centroid) or 1
    found = dict(zip(("theta_deg", "phi_deg"), map(float, angles_of(centroid)), strict=True))
    if true is not None:
        found["bias_deg"] = float(angle_between_deg(centroid, true))
    areas = np.broadcast_to(solid_angles(theta_deg)[:, None], image.shape)
    widths = _gaussian_widths(pixels, areas, image / areas, np.ptp(theta_deg) / max(len(theta_deg) - 1, 1) or 1.0)
    return found | {"fwhm_theta_deg": widths[0], "fwhm_phi_deg": widths[1], "fwhm_deg": float(np.linalg.norm(widths))}


def _gaussian_widths(pixels: Array, areas: Array, brightness: Array, pixel_deg: float) -> list[float]:
    """Along theta and along phi, both as arcs on the sky, round the brightest pixel."""
    peak = pixels.reshape(-1, 3)[brightness.argmax()]
    arcs = angle_between_deg(pixels, peak)
    near = arcs < _FITTED_DEG
    flat = pixels[near] @ tangents(peak).T
    flat *= (arcs[near] / np.maximum(np.linalg.norm(flat, axis=1), 1e-12))[:, None]  # keeps distances from the peak
    values, weights = brightness[near] / brightness.max(), np.sqrt(areas[near])

    def misfit(p: Array) -> Array:
        return weights * (p[0] * np.exp(-0.5 * np.sum(((flat - p[1:3]) / p[3:]) ** 2, axis=1)) - values)

    least = pixel_deg / 4
    start = np.clip(np.sqrt(np.average(flat**2, axis=0, weights=values**2 * weights**2) * 2), 2 * least, 90)
    fit = least_squares(misfit, [1, 0, 0, *start], bounds=([0, -90, -90, least, least], [10, 90, 90, 180, 180]))
    return (_FWHM_PER_SIGMA * fit.x[3:]).tolist()
