"""NEMA NU 4 image quality: uniformity, recovery coefficients and spill-over.

The phantom is found in the image. It must lie along z, but may be shifted, turned about z, or the other way round.
"""

from typing import Any

import numpy as np
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Image
from photopeak.detector import phantoms
from photopeak.detector.phantoms import IQ_COLD_Z_MM, IQ_ROD_DIAMETERS_MM, IQ_RODS_Z_MM, IQ_UNIFORM_Z_MM, holds
from photopeak.detector.sources import Volume

_UNIFORM_MM, _COLD_MM, _ROD_LENGTH_MM = (22.5, 10.0), (4.0, 7.5), 10.0  # diameters and lengths of the regions
_ANGLES = np.radians(np.arange(360))
_LEAST_MATCH = 0.95  # of the axial profile with the phantom's


def image_quality(image: Image) -> dict[str, Any]:
    regions = _find_regions(image)
    uniform = _values(image, regions["uniform"])
    mean, spread = uniform.mean(), uniform.std() / uniform.mean()

    def relative(values: Array) -> tuple[float, float]:
        return float(values.mean() / mean), float(100 * np.hypot(values.std() / (values.mean() or np.nan), spread))

    rods = []
    for diameter in IQ_ROD_DIAMETERS_MM:
        inside = holds(regions[f"rod {diameter:g} mm"], image.grid.axes)
        columns = image.values[inside.any(axis=2)][:, inside.any(axis=(0, 1))].astype(float)
        recovery, percent = relative(columns[columns.mean(axis=1).argmax()])
        rods.append({"diameter_mm": diameter, "recovery_coefficient": recovery, "sd_percent": percent})
    cold = {name: relative(_values(image, regions[name])) for name in phantoms.IQ_COLD_X_MM}
    return {
        "uniformity": {"mean": mean, "max": uniform.max(), "min": uniform.min(), "sd_percent": 100 * spread},
        "rods": rods,
        "spill_over": {name: {"ratio": ratio, "sd_percent": percent} for name, (ratio, percent) in cold.items()},
        "regions": {name: region.model_dump(exclude_none=True) for name, region in regions.items()},
    }


def _values(image: Image, region: Volume) -> Array:
    return image.values[holds(region, image.grid.axes)].astype(float)


def _find_regions(image: Image) -> dict[str, Volume]:
    grid, (x, y, z) = image.grid, image.grid.axes
    if grid.voxel_mm[:2].max() > 1.4 or grid.voxel_mm[2] > 3.5:
        raise InputError("the voxels are too large for the 1 mm rod's region. Reconstruct with at most 1.4 mm.")
    shift, sign = _axial_place(image.values.sum(axis=(0, 1), dtype=float), z)

    def section(limits: tuple[float, float], length: float) -> tuple[float, Array]:
        middle = shift + sign * sum(limits) / 2
        if not grid.box[0, 2] <= middle - length / 2 < middle + length / 2 <= grid.box[1, 2]:
            raise InputError("the image cuts the phantom off along z. Reconstruct all 50 mm of it.")
        planes = image.values[..., np.abs(z - middle) <= length / 2].mean(axis=2)
        return middle, ndimage.gaussian_filter(planes, 0.5 / grid.voxel_mm[:2])

    uniform_z, uniform = section(IQ_UNIFORM_Z_MM, _UNIFORM_MM[1])
    disc = np.argwhere(uniform > np.median(uniform[uniform > uniform.max() / 4]) / 2)
    centre = complex(x[disc[:, 0]].mean(), y[disc[:, 1]].mean())

    def round_circle(plane: Array, radius: float) -> Array:
        places = centre + radius * np.exp(1j * _ANGLES)
        voxels = (np.array([places.real, places.imag]).T - grid.origin_mm[:2]) / grid.voxel_mm[:2]
        return ndimage.map_coordinates(plane, voxels.T, order=1)

    def cylinder(offset: complex, height: float, diameter: float, length: float) -> Volume:
        place = (centre + offset).real, (centre + offset).imag, height
        return Volume(shape="cylinder", centre_mm=place, radius_mm=diameter / 2, length_mm=length)

    regions = {"uniform": cylinder(0, uniform_z, *_UNIFORM_MM)}
    rods_z, rods = section(IQ_RODS_Z_MM, _ROD_LENGTH_MM)
    circle = ndimage.gaussian_filter1d(round_circle(rods, phantoms.IQ_ROD_CIRCLE_MM), 12, mode="wrap")
    # [handedness, the first rod's degree, rod]
    degrees = (np.arange(360)[:, None] + 72 * np.multiply.outer([1, -1], np.arange(5))[:, None]) % 360
    best = degrees.reshape(-1, 5)[np.argmax(circle[degrees] @ IQ_ROD_DIAMETERS_MM)]
    for diameter, angle in zip(IQ_ROD_DIAMETERS_MM, _ANGLES[best], strict=True):
        offset = phantoms.IQ_ROD_CIRCLE_MM * np.exp(1j * angle)
        regions[f"rod {diameter:g} mm"] = cylinder(offset, rods_z, 2 * diameter, _ROD_LENGTH_MM)

    # Water and air look alike, so the chamber on the side of +x is taken for the water.
    cold_z, cold = section(IQ_COLD_Z_MM, _COLD_MM[1])
    direction = np.exp(0.5j * np.angle(-round_circle(cold, phantoms.IQ_COLD_X_MM["water"]) @ np.exp(2j * _ANGLES)))
    return regions | {name: cylinder(x * direction, cold_z, *_COLD_MM) for name, x in phantoms.IQ_COLD_X_MM.items()}


def _axial_place(profile: Array, z: Array) -> tuple[float, int]:
    """The phantom's middle, and -1 if its rods point towards +z."""
    whole = phantoms.IQ_RADIUS_MM**2
    areas = {IQ_RODS_Z_MM: np.sum(np.square(IQ_ROD_DIAMETERS_MM)) / 4, IQ_UNIFORM_Z_MM: whole, IQ_COLD_Z_MM: whole - 50}
    shifts, step = np.arange(z[0], z[-1] + 0.1, 0.1), max(np.ptp(z[:2]), 1.0)
    along = np.multiply.outer([1, -1], z - shifts[:, None])
    models = sum(
        a * np.clip(np.minimum(along - low, high - along) / step + 0.5, 0, 1) for (low, high), a in areas.items()
    )
    matches = np.nan_to_num(
        models @ profile / np.maximum(np.linalg.norm(models, axis=2), 1e-9) / np.linalg.norm(profile)
    )
    side, place = np.unravel_index(matches.argmax(), matches.shape)
    if matches.max() < _LEAST_MATCH:
        raise InputError(
            "the image does not show the NU 4 image-quality phantom along z. Check the file and its units."
        )
    return float(shifts[place]), 1 - 2 * int(side)
