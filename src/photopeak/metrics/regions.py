"""Figures from regions whose places are known: hot spheres, rods, and activity against time."""

from typing import Any

import numpy as np
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Image
from photopeak.detector.phantoms import half_size, holds, paint, rod_centres
from photopeak.detector.sources import Rods, Volume

_SHELL_MM = 0.5, 3.0  # beyond a hot sphere's surface
_HOST_MARGIN_MM = 0.3
_CENTRAL_SHARE = 0.6  # of the rods' length
_RAYLEIGH = 0.735  # valley over peak
_MOST_REGIONS = 1000


def hot_spheres(image: Image, volumes: list[Volume]) -> list[dict[str, Any]]:
    """The contrast and SNR of each sphere that is hotter than the volume that it lies in.

    An image that is one voxel thick is a projection, and there the regions are discs and rings.
    """
    filled = [volume for volume in volumes if volume.concentration is not None]
    found = []
    for k, sphere in enumerate(filled):
        hosts = [host for host in filled[:k] if holds(host, [np.array([x]) for x in sphere.centre_mm]).all()]
        if sphere.shape == "sphere" and hosts and (sphere.concentration or 0) > (hosts[-1].concentration or np.inf):
            found.append((sphere, hosts[-1], *_sphere_values(image, sphere, hosts[-1])))
    if not found:
        raise InputError("source: it has no hot sphere inside a warm volume. Give the phantom that was imaged.")
    spread = np.concatenate([shell - shell.mean() for *_, shell in found]).std()
    results = []
    for sphere, host, hot, shell in found:
        # A projection is not corrected for sensitivity, so there each sphere has only its own shell.
        alike = [other for _, its, _, other in found if its.concentration == host.concentration]
        background = np.mean(shell if 1 in image.grid.shape else np.concatenate(alike))
        results.append(
            {
                "centre_mm": list(sphere.centre_mm),
                "radius_mm": sphere.radius_mm,
                "true_contrast": (sphere.concentration or 0) / (host.concentration or 1) - 1,
                "contrast": float(hot / background - 1) if background > 0 else np.nan,
                "snr_db": float(20 * np.log10((hot - background) / spread)) if hot > background and spread else np.nan,
            }
        )
    return results


def _sphere_values(image: Image, sphere: Volume, host: Volume) -> tuple[float, Array]:
    radius = half_size(sphere)[0]
    reach = radius + _SHELL_MM[1] + image.grid.voxel_mm
    rows = [np.abs(axis - c) <= r for axis, c, r in zip(image.grid.axes, sphere.centre_mm, reach, strict=True)]
    axes = [
        axis[row] if len(axis) > 1 else np.array([centre])
        for axis, row, centre in zip(image.grid.axes, rows, sphere.centre_mm, strict=True)
    ]
    values = image.values[np.ix_(*rows)].astype(float)
    share = paint([(sphere, 1.0)], axes, 3) if values.size else np.zeros(0)
    inner, outer = (sphere.model_copy(update={"radius_mm": radius + beyond}) for beyond in _SHELL_MM)
    shell = holds(outer, axes) & ~holds(inner, axes) & holds(host, axes, -_HOST_MARGIN_MM)
    if not (share.any() and shell.any()):
        raise InputError(
            f"the image has no voxels in and round the sphere at {list(sphere.centre_mm)} mm. Widen the field, or use "
            "smaller voxels."
        )
    return float(np.average(values, weights=share)), values[shell]


def rod_contrast(image: Image, rods: Rods) -> list[dict[str, Any]]:
    """Peaks are the values at the rods' centres, and valleys those half way between neighbours."""
    from scipy.spatial import KDTree  # slow to import

    grid = image.grid
    apart = np.abs(grid.centres(2) - rods.centre_mm[2])
    plane = image.values[..., apart <= max(_CENTRAL_SHARE * rods.length_mm / 2, apart.min())].mean(axis=2, dtype=float)

    def at(points: Array) -> Array:
        voxels = (points[:, :2] - grid.origin_mm[:2]) / grid.voxel_mm[:2]
        return ndimage.map_coordinates(plane, voxels.T, order=1, cval=np.nan)

    results = []
    for diameter, centres in zip(rods.diameters_mm, rod_centres(rods), strict=True):
        pairs = KDTree(centres).query_pairs(2.01 * diameter, output_type="ndarray")
        peaks, valleys = at(centres)[pairs].mean(axis=1), at(centres[pairs].mean(axis=1))
        if np.isnan(peaks).any() or apart.min() > (rods.length_mm + grid.voxel_mm[2]) / 2:
            raise InputError("the image does not hold all the rods. Widen the field, or give the right --source.")
        has_pairs = len(pairs) and valleys.mean() > 0
        results.append(
            {
                "diameter_mm": diameter,
                "peak_to_valley": float(peaks.mean() / valleys.mean()) if has_pairs else np.nan,
                "resolved_share": float(np.mean(valleys < _RAYLEIGH * peaks)) if len(pairs) else np.nan,
            }
        )
    return results


def region_activity(image: Image, labels: Array, names: dict[int, str]) -> list[dict[str, Any]]:
    """For each label that has voxels: their mean, SD and integral in ml, with a value for each frame if any."""
    frames = image.values.reshape(labels.size, -1)
    rows = np.flatnonzero(labels)
    rows = rows[np.argsort(labels.ravel()[rows], stable=True)]
    numbers, starts = np.unique(labels.ravel()[rows], return_index=True)
    results = []
    for number, part in zip(numbers.tolist(), np.split(rows, starts[1:]), strict=False):
        values, ml = frames[part].astype(float), len(part) * image.grid.voxel_mm3 / 1000
        figures = {"mean": values.mean(axis=0), "sd": values.std(axis=0), "mean_times_ml": values.mean(axis=0) * ml}
        figures = {key: value.reshape(image.values.shape[3:]).tolist() for key, value in figures.items()}
        results.append({"region": names.get(number, str(number)), "ml": ml, **figures})
    return results


def labels_on(found: Image, name: str, image: Image) -> Array:
    """Each voxel of `image` takes the label that `found` has at its centre."""
    values, grid = found.values, found.grid
    if values.ndim != 3 or np.any(values % 1 != 0) or values.min() < 0 or len(np.unique(values)) > _MOST_REGIONS + 1:
        raise InputError(f"{name}: give one 3D image of up to {_MOST_REGIONS:,} whole numbers, with 0 for no region.")
    rows = [np.rint((image.grid.centres(k) - grid.origin_mm[k]) / grid.voxel_mm[k]).astype(int) for k in range(3)]
    return np.pad(values.astype(np.int64), 1)[
        np.ix_(*(np.clip(r, -1, n) + 1 for r, n in zip(rows, grid.shape, strict=True)))
    ]
