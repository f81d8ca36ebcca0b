"""The imager paper's methods of `calibrate`, which work on each bin's interpolated image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, check_count, check_positive, existing_file, reading
from photopeak.calibration.denoiser import Denoiser, read_denoiser, write_denoiser
from photopeak.calibration.exposure import Exposure
from photopeak.calibration.gaussian import best_sigmas, blurred_images
from photopeak.data.agreement import check_bins, check_conditions, exposure_of
from photopeak.data.scan import MOST_DIRECTIONS, MOST_VALUES, Scan
from photopeak.data.sky_grid import SkyGrid
from photopeak.formats.native.records import CONDITIONS

NETWORKS = ("unet", "resunet")
_KEPT = 0.8  # of a scan's own events, when the rest must choose the Gaussian's width
_LEAST_LENGTH = 2.0  # of a reference that is to serve as the clean image, in the scan's counts


class NetworkOptions(NamedTuple):
    denoiser: Denoiser | str | Path | None
    save_denoiser: str | Path | None
    width: int
    epochs: int | Sequence[int]
    learning_rate: float
    minutes: float | None
    device: str


def paper_response(
    scan: Scan,
    reference: Scan | None,
    method: str | None,
    pixel_deg: float,
    options: NetworkOptions,
    seed: int,
    threads: int,
    info: dict[str, Any],
) -> tuple[Array, Array, Array]:
    """Theta, phi and the response [direction, bin] of every pixel."""
    denoiser = options.denoiser
    if isinstance(denoiser, str | Path):
        denoiser = read_denoiser(existing_file(denoiser))
    if denoiser is not None:
        if method not in (None, denoiser.info["method"]):
            raise InputError(f"method: {denoiser.origin} is a {denoiser.info['method']}. Leave --method out.")
        method, pixel_deg = denoiser.info["method"], denoiser.info["pixel_deg"]
    exposure, grid, rng = exposure_of(scan), _grid(scan, pixel_deg), np.random.default_rng(seed)
    gridded = grid.on_grid(exposure.rates)
    if method == "spline":
        images = grid.refined(gridded)
    elif method == "gaussian":
        if reference is None:
            own, (noisy, clean) = grid, exposure.split(_KEPT, rng)
        else:
            own, clean = _grid(reference, pixel_deg), exposure_of(reference)
            noisy = clean.split(_share(exposure, clean, reference.origin), rng)[0]
        sigmas = best_sigmas(own, own.on_grid(noisy.rates), own.on_grid(clean.rates))
        images, info["median_sigma_pixels"] = blurred_images(grid, gridded, sigmas), float(np.median(sigmas))
    else:
        from photopeak.calibration.networks import denoised_images  # loads PyTorch

        if denoiser is None:
            if reference is None:
                raise InputError(f"method: {method} trains on a long scan. Give --reference, or a saved --denoiser.")
            _check_grid(grid, scan.origin, *_nodes(_grid(reference, pixel_deg)), reference.origin)
            share = _share(exposure, exposure_of(reference), reference.origin)
            denoiser = trained_denoiser(reference, share, str(method), pixel_deg, options, seed, threads)
        with reading(denoiser.origin, "a denoiser"):
            check_bins(scan.origin, scan.bins, denoiser.origin, tuple(denoiser.info["bins"]))
            check_conditions(scan.origin, scan.info, denoiser.origin, denoiser.info)
            _check_grid(grid, scan.origin, denoiser.arrays["theta_deg"], denoiser.arrays["phi_deg"], denoiser.origin)
            images = denoised_images(denoiser, grid, gridded, options.device, threads)
        info |= {"method": method, "epochs": [round(group["epochs"], 2) for group in denoiser.info["groups"]]}
    theta, phi = np.meshgrid(*grid.fine, indexing="ij")
    return theta.ravel(), phi.ravel() % 360, np.maximum(images.reshape(len(images), -1).T, 0, order="C")


def trained_denoiser(
    reference: Scan, share: float, method: str, pixel_deg: float, options: NetworkOptions, seed: int, threads: int
) -> Denoiser:
    """For scans with `share` of the reference's counts."""
    from photopeak.calibration.networks import Training, train_denoiser

    epochs = list(options.epochs) if isinstance(options.epochs, Sequence) else [options.epochs]
    for count in epochs or [0]:
        check_count("epochs", count)
    check_count("width", options.width, least=4, most=128)
    check_positive("learning_rate", options.learning_rate)
    if options.minutes is not None:
        check_positive("minutes", options.minutes)
    settings = Training(method, options.width, epochs, options.learning_rate, pixel_deg, options.minutes)
    grid = _grid(reference, pixel_deg)
    denoiser = train_denoiser(grid, exposure_of(reference), share, settings, seed, options.device, threads)
    if not all(np.isfinite(values).all() for values in denoiser.arrays.values()):
        raise InputError("learning_rate: the training diverged. Lower it.")
    denoiser.info |= {"bins": reference.bins} | {k: reference.info[k] for k in CONDITIONS if k in reference.info}
    if options.save_denoiser is not None:
        write_denoiser(Path(options.save_denoiser), denoiser)
    return denoiser


def _grid(scan: Scan, pixel_deg: float) -> SkyGrid:
    if not pixel_deg >= 0.1:
        raise InputError(f"pixel_deg is {pixel_deg!r}. Give 0.1 or more.")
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
