"""The imager paper's methods of `calibrate`, which work on each bin's interpolated image."""

from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak._core.parallel import thread_count
from photopeak.calibration.denoiser import Denoiser
from photopeak.calibration.exposure import Exposure, exposure_of
from photopeak.calibration.gaussian import best_sigmas, blurred_images
from photopeak.data.agreement import check_bins, check_conditions, conditions_of
from photopeak.data.provenance import sign
from photopeak.data.scan import MOST_DIRECTIONS, MOST_VALUES, Scan
from photopeak.data.sky_grid import SkyGrid
from photopeak.options.imager import CalibrateOptions

_KEPT = 0.8  # of a scan's own events, when the rest must choose the Gaussian's width
_LEAST_LENGTH = 2.0  # of a reference that is to serve as the clean image, in the scan's counts


def paper_response(
    scan: Scan, reference: Scan | None, denoiser: Denoiser | None, options: CalibrateOptions, info: dict[str, Any]
) -> tuple[Array, Array, Array]:
    """Theta, phi and the response [direction, bin] of every pixel."""
    pixel_deg = denoiser.pixel_deg if denoiser else options.pixel_deg
    exposure, grid, rng = exposure_of(scan), _grid(scan, pixel_deg), np.random.default_rng(options.seed)
    gridded = grid.on_grid(exposure.rates)
    if denoiser is not None:
        from photopeak.calibration.networks import denoised_images  # loads PyTorch

        if options.method not in (None, denoiser.method):
            raise InputError(f"method: {denoiser.origin} is a {denoiser.method}. Leave --method out.")
        with reading(denoiser.origin, "a denoiser"):
            check_bins(scan.origin, scan.bins, denoiser.origin, denoiser.bins)
            check_conditions(scan.origin, scan.acquisition, denoiser.origin, denoiser.acquisition)
            _check_grid(grid, scan.origin, denoiser.arrays["theta_deg"], denoiser.arrays["phi_deg"], denoiser.origin)
            images = denoised_images(denoiser, grid, gridded, options.device, thread_count(options.threads))
            info |= {
                "method": denoiser.method,
                "epochs": [round(group["epochs"], 2) for group in denoiser.info["groups"]],
            }
    elif options.method == "spline":
        images = grid.refined(gridded)
    else:
        if reference is None:
            own, (noisy, clean) = grid, exposure.split(_KEPT, rng)
        else:
            own, clean = _grid(reference, pixel_deg), exposure_of(reference)
            noisy = clean.split(_share(exposure, clean, reference.origin), rng)[0]
        sigmas = best_sigmas(own, own.on_grid(noisy.rates), own.on_grid(clean.rates))
        images, info["median_sigma_pixels"] = blurred_images(grid, gridded, sigmas), float(np.median(sigmas))
    theta, phi = np.meshgrid(*grid.fine, indexing="ij")
    return theta.ravel(), phi.ravel() % 360, np.maximum(images.reshape(len(images), -1).T, 0, order="C")


def denoiser_for(scan: Scan, reference: Scan | None, options: CalibrateOptions) -> Denoiser:
    """Trained on the reference, for scans as short as this one."""
    if reference is None:
        raise InputError(f"method: {options.method} trains on a long scan. Give --reference, or a saved --denoiser.")
    own, other = _grid(scan, options.pixel_deg), _grid(reference, options.pixel_deg)
    _check_grid(own, scan.origin, *_nodes(other), reference.origin)
    return trained_denoiser(reference, _share(exposure_of(scan), exposure_of(reference), reference.origin), options)


def trained_denoiser(reference: Scan, share: float, options: CalibrateOptions) -> Denoiser:
    """For scans with `share` of the reference's counts."""
    from photopeak.calibration.networks import train_networks  # loads PyTorch

    arrays, info = train_networks(_grid(reference, options.pixel_deg), exposure_of(reference), share, options)
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise InputError("learning_rate: the training diverged. Lower it.")
    sign(info)
    conditions = conditions_of(reference.acquisition)
    return Denoiser(arrays, str(options.method), options.width, options.pixel_deg, reference.bins, conditions, info)


def _grid(scan: Scan, pixel_deg: float) -> SkyGrid:
    grid = SkyGrid(scan.theta_deg, scan.phi_deg, pixel_deg)
    pixels = len(grid.fine[0]) * len(grid.fine[1])
    if pixels > MOST_DIRECTIONS or pixels * scan.counts[0].size > MOST_VALUES:
        raise InputError(f"{scan.origin}: {pixels:,} pixels for each bin are too many. Raise --pixel-deg.")
    return grid


def _nodes(grid: SkyGrid) -> tuple[Array, Array]:
    return grid.theta_deg, grid.phi_deg


def _check_grid(grid: SkyGrid, origin: str, theta: Array, phi: Array, other_origin: str) -> None:
    if not all(
        a.shape == b.shape and np.allclose(a, b, atol=0.5) for a, b in zip(_nodes(grid), (theta, phi), strict=True)
    ):
        raise InputError(
            f"{origin} and {other_origin} have different directions, and a network learns one grid. Scan both "
            "alike, or use the default method."
        )


def _share(short: Exposure, long: Exposure, origin: str) -> float:
    """By counts and not by time, since the sources may differ."""
    share = float(np.median(short.counts.mean(axis=1)) / max(np.median(long.counts.mean(axis=1)), 1e-30))
    if not 0 < share <= 1 / _LEAST_LENGTH:
        raise InputError(
            f"{origin}: this method needs a reference with at least {_LEAST_LENGTH:g} times the scan's counts. "
            "Give a longer one, or use the default method."
        )
    return share
