"""The widths of all point sources in an image. `true` [point, 3] gives their places in mm, where they are known."""

from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Image
from photopeak.metrics import resolution

_SAME_POINT_MM = 2.0


def intrinsic_widths(image: Image, ideal: Image, true: Array | None) -> dict[str, Any]:
    """What the image from true positions, `ideal`, does not explain of each point's width."""
    points = []
    for top in resolution.point_voxels(image, true):
        place = image.grid.origin_mm + top * image.grid.voxel_mm
        (other,) = resolution.point_voxels(ideal, place[None])
        is_there = np.linalg.norm(ideal.grid.origin_mm + other * ideal.grid.voxel_mm - place) < _SAME_POINT_MM
        if not (is_there and ideal.values[tuple(other)] > 0.05 * ideal.values.max()):
            raise InputError(f"the second image has no point at {place.round(1).tolist()} mm. Give the same source's.")
        widths = {
            "image": resolution.gaussian_fwhm(image, top),
            "reconstruction": resolution.gaussian_fwhm(ideal, other),
        }
        excess = widths["image"] ** 2 - widths["reconstruction"] ** 2
        widths["intrinsic"] = np.sqrt(np.where(excess >= 0, excess, np.nan))
        named = {f"{name}_fwhm_mm": dict(zip(resolution.AXES, w.tolist(), strict=True)) for name, w in widths.items()}
        points.append({"position_mm": place.tolist(), **named})
    return {"points": points}


def line_widths(image: Image, true: Array | None) -> dict[str, Any]:
    points = [resolution.line_fwhm(image, top) for top in resolution.point_voxels(image, true)]
    means = [point["mean_fwhm_mm"] for point in points]
    result: dict[str, Any] = {"mean_fwhm_mm": float(np.mean(means)), "sd_fwhm_mm": float(np.std(means))}
    if true is not None:
        offsets = (np.array([point["position_mm"] for point in points]) - true) * (np.array(image.grid.shape) > 1)
        for point, offset in zip(points, np.linalg.norm(offsets, axis=1).tolist(), strict=True):
            point["offset_mm"] = offset
        result["largest_offset_mm"] = max(point["offset_mm"] for point in points)
    return result | {"voxel_mm": image.grid.voxel_mm.tolist(), "points": points}
