"""The kinds of `measure` for a direction-finding imager."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.parallel import ordered_map
from photopeak.data.agreement import check_bins
from photopeak.data.scan import Scan, SkyMap, SystemMatrix, unit_vectors
from photopeak.data.sky_grid import SkyGrid
from photopeak.metrics.matrix_error import count_error, response_ssim
from photopeak.metrics.sky import point_source

_FULL_SCAN_SECONDS = 15.0
_BINS_AT_ONCE = 64


def measure_sky(found: SkyMap, truth: Scan | None = None, at: Sequence[float] | None = None) -> dict[str, Any]:
    """Each map's centroid and FWHM. The scan that was imaged, or one direction `at`, gives the bias."""
    images = found.image.reshape(-1, *found.image.shape[-2:])
    true: Sequence[Array | None] = [None] * len(images)
    if truth is not None:
        if len(true := list(truth.directions)) != len(images):
            raise InputError(
                f"{truth.origin} has {len(true)} directions, and {found.origin} {len(images)} maps. "
                "Give the scan that was imaged."
            )
    elif at is not None:
        true = [unit_vectors(*np.array(at, float))] * len(images)
    if not images.any(axis=(1, 2)).all():
        raise InputError(
            f"{found.origin}: map {images.any(axis=(1, 2)).argmin()} is blank, so it has no source to measure."
        )
    maps = [point_source(found.theta_deg, found.phi_deg, *pair) for pair in zip(images, true, strict=True)]
    if found.image.ndim == 2:
        return maps[0]
    names = [name for name in ("bias_deg", "fwhm_deg") if name in maps[0]]
    return {f"mean_{name}": float(np.mean([one[name] for one in maps])) for name in names} | {"maps": maps}


def measure_ssim(first: SystemMatrix, second: SystemMatrix, seconds: float | None = None) -> dict[str, Any]:
    """The mean SSIM of the bins' 1 degree images, and the error in the reference's directions.

    That is in units of the noise of a scan of `seconds` in each direction.
    """
    seconds = _FULL_SCAN_SECONDS if seconds is None else seconds
    check_bins(first.origin, first.bins, second.origin, second.bins)
    own, grid = (SkyGrid(given.theta_deg, given.phi_deg) for given in (first, second))
    if own.theta_deg[0] - own.step_deg > grid.theta_deg[0] or own.theta_deg[-1] + own.step_deg < grid.theta_deg[-1]:
        raise InputError(
            f"{first.origin} does not cover the directions of {second.origin}. Give matrices of one field of view."
        )
    ours, theirs = own.on_grid(first.response), grid.on_grid(second.response)

    def ssim(start: int) -> Array:
        part = slice(start, start + _BINS_AT_ONCE)
        images = own.refined(ours[..., part], grid.fine), grid.refined(theirs[..., part])
        return response_ssim(images[0].clip(0), images[1].clip(0), grid.wraps)

    by_bin = np.concatenate(list(ordered_map(ssim, range(0, ours.shape[2], _BINS_AT_ONCE), None)))
    error = count_error(seconds * grid.sample(first.theta_deg, first.phi_deg, first.response), seconds * theirs)
    return {"ssim": float(np.nanmean(by_bin)), "error": error, "error_for_seconds": seconds}
