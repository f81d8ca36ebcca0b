"""The imager paper's baseline: each bin's fine image, blurred by the Gaussian that suits it best."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from photopeak._core.arrays import Array
from photopeak.data.sky_grid import SkyGrid

SIGMAS = np.arange(1, 151) / 10  # in pixels


def _blurred_splines(grid: SkyGrid, sigma: float) -> list[Array]:
    """[pixel, node] for each axis. Blur and spline are both separable, so no fine image is ever needed."""
    modes = "nearest", "wrap" if grid.wraps else "nearest"
    splines = [grid.basis(axis, grid.fine[axis]).astype(float) for axis in range(2)]
    return (
        [gaussian_filter1d(s, sigma, axis=0, mode=m) for s, m in zip(splines, modes, strict=True)] if sigma else splines
    )


def best_sigmas(grid: SkyGrid, noisy: Array, clean: Array) -> Array:
    """For each bin of two [theta, phi, bin], the sigma that brings the first one's image nearest to the second's."""
    noisy, clean = (np.moveaxis(x, 2, 0).astype(float) for x in (noisy, clean))
    down, across = _blurred_splines(grid, 0)
    errors = []
    for sigma in SIGMAS:
        a, b = _blurred_splines(grid, sigma)
        errors.append(
            np.sum(noisy * (a.T @ a @ noisy @ (b.T @ b) - 2 * a.T @ down @ clean @ (across.T @ b)), axis=(1, 2))
        )
    return SIGMAS[np.argmin(errors, axis=0)]


def blurred_images(grid: SkyGrid, gridded: Array, sigmas: Array) -> Array:
    """[bin, fine theta, fine phi]"""
    images = np.empty((len(sigmas), *map(len, grid.fine)), np.float32)
    for sigma in np.unique(sigmas):
        down, across = (x.astype(np.float32) for x in _blurred_splines(grid, sigma))
        images[sigmas == sigma] = down @ np.moveaxis(gridded[..., sigmas == sigma], 2, 0) @ across.T
    return images
