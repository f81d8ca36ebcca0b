"""Point sources in an image: where they are, and how wide."""

from typing import Any

import numpy as np
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak.data.image import Image

_LEAST_HEIGHT = 0.1  # of the highest peak
_APART_VOXELS = 7
_MOST_PEAKS = 100


def find_peaks(image: Image) -> list[dict[str, Any]]:
    """Strongest first. A width is NaN where the profile leaves the image before it falls to half."""
    return [_describe(image, place) for place in peak_voxels(image)]


def peak_voxels(image: Image) -> Array:
    """[peak, 3], strongest first."""
    smooth = ndimage.gaussian_filter(image.values, 1.0)
    highest = (smooth == ndimage.maximum_filter(smooth, _APART_VOXELS)) & (smooth > _LEAST_HEIGHT * smooth.max())
    plateaus, _ = ndimage.label(highest, np.ones((3, 3, 3)))  # equal neighbours are one peak
    places = np.argwhere(highest)[np.unique(plateaus[highest], return_index=True)[1]]
    return places[np.argsort(-smooth[tuple(places.T)])[:_MOST_PEAKS]]


def _describe(image: Image, place: Array) -> dict[str, Any]:
    around = [slice(max(k - 1, 0), k + 2) for k in place]
    position, widths = [], []
    for axis in range(3):
        rod = tuple(slice(None) if other == axis else part for other, part in enumerate(around))
        profile = image.values[rod].sum(axis=tuple({0, 1, 2} - {axis}), dtype=float)
        centre, width = profile_peak(profile, around[axis].start + int(profile[around[axis]].argmax()))
        position.append(float(image.grid.origin_mm[axis] + centre * image.grid.voxel_mm[axis]))
        widths.append(float(width * image.grid.voxel_mm[axis]))
    return {"position_mm": position, "fwhm_mm": widths}


def profile_peak(profile: Array, top: int, level: float = 0.5) -> tuple[float, float]:
    """Centre and full width in bins, as in NEMA NU 4: a parabola gives the height, and straight lines the crossings."""
    centre, height = float(top), profile[top]
    if 0 < top < len(profile) - 1:
        slope = (profile[top + 1] - profile[top - 1]) / 2
        bend = profile[top + 1] + profile[top - 1] - 2 * height
        if bend < 0 and abs(slope) <= -bend:
            centre, height = top - slope / bend, height - slope**2 / (2 * bend)
    width = 0.0
    for side in (profile[top::-1], profile[top:]):
        k = int(np.argmax(side < level * height))
        width += k - (level * height - side[k]) / (side[k - 1] - side[k]) if k else np.nan
    return centre, width
