"""Standard phantoms, for the simulator that fills them and the measurements that draw regions in them."""

from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.sources import Rods, Volume

_MOST_RODS_ACROSS = 100

# The image-quality phantom of NEMA NU 4-2008, centred on the origin. Its three sections lie along z.
IQ_RADIUS_MM = 15.0
IQ_RODS_Z_MM, IQ_UNIFORM_Z_MM, IQ_COLD_Z_MM = (-25.0, -5.0), (-5.0, 10.0), (10.0, 25.0)
IQ_ROD_DIAMETERS_MM = (1.0, 2.0, 3.0, 4.0, 5.0)  # anticlockwise from +x
IQ_ROD_CIRCLE_MM = 7.0
IQ_COLD_X_MM = {"water": 7.5, "air": -7.5}


def nu4_image_quality() -> dict[str, Any]:
    def cylinder(x: float, y: float, z: tuple[float, float], radius: float, fill: str, hot: int) -> dict[str, Any]:
        size = {"radius_mm": radius, "length_mm": z[1] - z[0]}
        return {"shape": "cylinder", "centre_mm": [x, y, sum(z) / 2], **size, "material": fill, "concentration": hot}

    volumes = [
        cylinder(0, 0, (-30.0, 33.0), 16.75, "PMMA", 0),
        cylinder(0, 0, (IQ_UNIFORM_Z_MM[0], IQ_COLD_Z_MM[1]), IQ_RADIUS_MM, "water", 1),
    ]
    for k, diameter in enumerate(IQ_ROD_DIAMETERS_MM):
        place = complex(IQ_ROD_CIRCLE_MM * np.exp(2j * np.pi * k / len(IQ_ROD_DIAMETERS_MM)))
        volumes.append(cylinder(place.real, place.imag, IQ_RODS_Z_MM, diameter / 2, "water", 1))
    for fill, x in IQ_COLD_X_MM.items():
        volumes.append(cylinder(x, 0, IQ_COLD_Z_MM, 5.0, "PMMA", 0))
        volumes.append(cylinder(x, 0, (IQ_COLD_Z_MM[0] + 1, IQ_COLD_Z_MM[1]), 4.0, fill, 0))
    return {"kind": "phantom", "isotope": "F-18", "volumes": volumes}


def nu4_points(points_mm: list[list[float]]) -> dict[str, Any]:
    """NU 4's source for resolution and sensitivity: 0.3 mm of Na-22 in a 10 mm acrylic cube."""
    cubes = [{"shape": "box", "centre_mm": p, "size_mm": [10, 10, 10], "material": "PMMA"} for p in points_mm]
    beads = [{"shape": "sphere", "centre_mm": p, "radius_mm": 0.15, "concentration": 1} for p in points_mm]
    return {"kind": "phantom", "isotope": "Na-22", "volumes": cubes + beads}


def rod_centres(rods: Rods) -> list[Array]:
    """[rod, 3] for each diameter."""
    sectors, wedge = [], 2 * np.pi / len(rods.diameters_mm)
    for sector, diameter in enumerate(rods.diameters_mm):
        rows = int(min(rods.radius_mm / diameter, _MOST_RODS_ACROSS + 1))
        row, place = np.mgrid[0 : rows + 1, -2 * rows : 2 * rows + 1].reshape(2, -1)
        # A triangular lattice, as x + iy, whose apex keeps a diameter clear of the sector's edges.
        points = diameter * (1 / np.sin(wedge / 2) + np.sqrt(3) * row + 1j * place)[(row + place) % 2 == 0]
        clear = np.abs(points) * np.sin(wedge / 2 - np.abs(np.angle(points))) >= diameter * (1 - 1e-9)
        points = points[clear & (np.abs(points) <= rods.radius_mm - diameter)] * np.exp(1j * wedge * sector)
        if not len(points) or rows > _MOST_RODS_ACROSS:
            raise InputError(
                f"source: rods of {diameter:g} mm do not suit radius_mm = {rods.radius_mm:g}. "
                f"A sector must hold a rod, and the radius at most {_MOST_RODS_ACROSS} diameters."
            )
        sectors.append(np.column_stack([points.real, points.imag, 0 * points.real]) + rods.centre_mm)
    return sectors


def holds(volume: Volume, axes: list[Array], margin_mm: float = 0.0) -> Array:
    """[x, y, z]: which of the points on these axes lie in the volume, grown by a margin."""
    x, y, z = np.ix_(*(np.abs(axis - centre) for axis, centre in zip(axes, volume.centre_mm, strict=True)))
    half = np.maximum(half_size(volume) + margin_mm, 0)
    if volume.shape == "sphere":
        return x**2 + y**2 + z**2 <= half[0] ** 2
    across = x**2 + y**2 <= half[0] ** 2 if volume.shape == "cylinder" else (x <= half[0]) & (y <= half[1])
    return across & (z <= half[2])


def paint(volumes: list[tuple[Volume, float]], axes: list[Array], samples: int = 2) -> Array:
    """Each volume's value in turn, averaged over `samples` points on each axis of the voxels with these centres."""
    within = (np.arange(samples) + 0.5) / samples - 0.5
    fine = [np.ravel(axis[:, None] + within * np.ptp(axis[:2])) for axis in axes]
    values = np.zeros([len(axis) for axis in fine], np.float32)
    for volume, value in volumes:
        bounds = zip(fine, volume.centre_mm - half_size(volume), volume.centre_mm + half_size(volume), strict=True)
        part = tuple(
            slice(np.searchsorted(axis, low), np.searchsorted(axis, high, "right")) for axis, low, high in bounds
        )
        values[part][holds(volume, [axis[rows] for axis, rows in zip(fine, part, strict=True)])] = value
    return values.reshape(len(axes[0]), samples, len(axes[1]), samples, len(axes[2]), samples).mean(axis=(1, 3, 5))


def half_size(volume: Volume) -> Array:
    radius = volume.radius_mm or 0.0
    return np.array(volume.size_mm or (2 * radius, 2 * radius, volume.length_mm or 2 * radius)) / 2
