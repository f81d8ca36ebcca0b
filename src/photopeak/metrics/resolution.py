"""The widths of point sources: by NEMA NU 4, by Gaussian fits, and by single line profiles."""

from typing import Any

import numpy as np
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak.data.image import Image
from photopeak.metrics.peaks import peak_voxels, profile_peak

AXES = "radial", "tangential", "axial"
_APART_MM = 3.0  # a weaker peak within this distance is a ripple on the stronger
_LEAST_HEIGHT = 0.25
_REACH_MM, _REACH_VOXELS = 6.0, 12  # of a profile, whichever is more
_ON_AXIS_DEG = 5.0
_SEARCH_MM = 1.5
_BACKGROUND_MM = 1.5, 2.5  # from a point
_FWHM_PER_SIGMA = 2.3548


def point_voxels(image: Image, points_mm: Array | None) -> list[Array]:
    """The highest voxel of each point source: near the given places, or wherever they stand out."""
    grid, found = image.grid, list[Array]()
    if points_mm is None:
        for place in peak_voxels(image):
            is_apart = all(np.linalg.norm((place - other) * grid.voxel_mm) > _APART_MM for other in found)
            if is_apart and (not found or image.values[tuple(place)] > _LEAST_HEIGHT * image.values[tuple(found[0])]):
                found.append(place)
        places, reach = np.array(found), np.ones(3, int)
    else:
        places = np.clip(np.rint((points_mm - grid.origin_mm) / grid.voxel_mm), 0, np.subtract(grid.shape, 1))
        reach = np.ceil(_SEARCH_MM / grid.voxel_mm).astype(int)
    corners = np.maximum(places.astype(int) - reach, 0), places.astype(int) + reach + 1
    parts = [(low, image.values[tuple(map(slice, low, high))]) for low, high in zip(*corners, strict=True)]
    return [low + np.unravel_index(part.argmax(), part.shape) for low, part in parts]


def nu4_profiles(image: Image, top: Array) -> tuple[Array, list[Array]]:
    """The peak's place, and its radial, tangential and axial profiles, each summed over one FWHM on every side.

    A source on the x or y axis is read straight from the voxels. Any other is interpolated, which widens it a little.
    """
    voxel = image.grid.voxel_mm
    place = image.grid.origin_mm + top * voxel
    angle = np.degrees(np.arctan2(place[1], place[0])) if np.hypot(*place[:2]) > 1 else 0.0
    angle = np.radians(angle if abs((angle + 45) % 90 - 45) > _ON_AXIS_DEG else 90 * round(angle / 90))
    frame = np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]]).round(12)
    reach = np.maximum(np.ceil(_REACH_MM / voxel).astype(int), _REACH_VOXELS)
    matrix = frame.T * voxel / voxel[:, None]
    cube = ndimage.affine_transform(image.values, matrix, top - matrix @ reach, 2 * reach + 1, order=1, cval=np.nan)
    half = np.zeros(3, int)
    for _ in range(3):  # the widths decide how far to sum
        profiles = []
        for axis in range(3):
            rod = tuple(
                slice(None) if k == axis else slice(reach[k] - half[k], reach[k] + half[k] + 1) for k in range(3)
            )
            part, others = cube[rod], tuple({0, 1, 2} - {axis})
            profiles.append(np.where(np.isnan(part).all(axis=others), np.nan, np.nansum(part, others, float)))
        centres, widths = np.array([profile_peak(profile, _top(profile)) for profile in profiles]).T
        half = np.minimum(np.ceil(np.nan_to_num(widths) - 0.5), reach).astype(int)
    return place + ((centres - reach) * voxel) @ frame, profiles


def _top(profile: Array) -> int:
    """Uphill from the middle."""
    top = len(profile) // 2
    while 0 < top < len(profile) - 1 and (step := int(np.nanargmax(profile[top - 1 : top + 2])) - 1):
        if profile[top + step] == profile[top]:
            break
        top += step
    return top


def nu4_resolution(image: Image, top: Array) -> dict[str, Any]:
    place, profiles = nu4_profiles(image, top)
    voxel = image.grid.voxel_mm
    fwhm, fwtm = (voxel * [profile_peak(p, _top(p), level)[1] for p in profiles] for level in (0.5, 0.1))
    return {
        "position_mm": place.tolist(),
        "fwhm_mm": dict(zip(AXES, fwhm.tolist(), strict=True)),
        "fwtm_mm": dict(zip(AXES, fwtm.tolist(), strict=True)),
        "voxels_fine_enough": bool(np.all(5 * voxel <= fwhm)),  # the standard asks for a fifth of the FWHM
    }


def gaussian_fwhm(image: Image, top: Array) -> Array:
    """Of Gaussians fitted to the three profiles, within one FWHM of the peak."""
    from scipy.optimize import least_squares  # slow to import

    widths = []
    for profile in nu4_profiles(image, top)[1]:
        centre, width = profile_peak(profile, _top(profile))
        near = np.flatnonzero((np.abs(np.arange(len(profile)) - centre) <= max(width, 2)) & ~np.isnan(profile))

        def misfit(fit: Array, places: Array, values: Array) -> Array:
            return fit[0] * np.exp(-0.5 * ((places - fit[1]) / fit[2]) ** 2) - values

        if np.isfinite(width):
            start, values = [1, centre, width / _FWHM_PER_SIGMA], profile[near] / profile[near].max()
            width = _FWHM_PER_SIGMA * abs(least_squares(misfit, start, args=(near, values)).x[2])
        widths.append(width)
    return image.grid.voxel_mm * widths


def line_fwhm(image: Image, top: Array) -> dict[str, Any]:
    """From single rows of voxels, smoothed by a Gaussian of half a voxel, above the background round the point."""
    grid, position, widths = image.grid, [], []
    for axis, size in enumerate(grid.voxel_mm):
        row = image.values[tuple(slice(None) if k == axis else top[k] for k in range(3))].astype(float)
        apart = np.abs(np.arange(len(row)) - top[axis]) * size
        around = row[(apart >= _BACKGROUND_MM[0]) & (apart <= _BACKGROUND_MM[1])]
        centre, width = profile_peak(ndimage.gaussian_filter1d(row, 0.5), top[axis])
        if len(around) and width * size < _BACKGROUND_MM[0] / 1.5:  # a wider peak's own flank lies there
            centre, width = profile_peak(ndimage.gaussian_filter1d(row, 0.5) - np.median(around), top[axis])
        position.append(float(grid.origin_mm[axis] + centre * size))
        widths.append(float(width * size))
    known = [width for width in widths if np.isfinite(width)]
    return {"position_mm": position, "fwhm_mm": widths, "mean_fwhm_mm": float(np.mean(known)) if known else np.nan}
