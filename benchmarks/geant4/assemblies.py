"""Crystals among passive parts, as tables of solids for g4ref.cc. They do not use Photopeak, which they check."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

MATERIALS = ["vacuum", "NaI", "CsI", "MgO", "rubber", "glass", "BaSO4", "aluminium", "lead", "tungsten"]
BOX, TUBE, HEXAGON = range(3)
WORLD = -1
# Shares of the gamma ray's energy. The last bin is the full-energy peak, as wide as a scintillator sees it.
SPECTRUM_EDGES = np.append(np.linspace(0.05, 0.95, 10), 1.01)


class Assembly(NamedTuple):
    solids: Callable[[], list]
    parameters: dict  # the box round it
    image_edges: np.ndarray  # along x and z

    def histograms(self, kev, deposit, centroid):
        """The spectrum, and the image of the peak's events."""
        in_peak = deposit > SPECTRUM_EDGES[-2] * kev
        image = np.histogram2d(*centroid[in_peak][:, [0, 2]].T, [self.image_edges] * 2)[0]
        return np.histogram(deposit / kev, SPECTRUM_EDGES)[0], image


def solid(shape, material, front, back, a, c, mother=WORLD, x=0.0, z=0.0):
    """From y = `front` to `back`. `a` and `c`: a box's half sizes or a tube's radii. `a`: a hexagon's inradius."""
    return [shape, MATERIALS.index(material), mother, x, (front + back) / 2, z, a, (back - front) / 2, c]


def probe():
    def can(material, front, front_wall, inner, outer):
        lid = solid(TUBE, material, front, front + front_wall, 0, inner)
        return [solid(TUBE, material, front, 72.5, inner, outer), *([lid] if front_wall else [])]

    return [
        solid(TUBE, "NaI", 9.5, 72.5, 0, 31.5),
        *can("MgO", 3.5, 6.0, 31.5, 35.15),
        *can("aluminium", 3.0, 0.5, 35.15, 35.65),
        *can("rubber", 3.0, 0.0, 35.65, 37.65),
        *can("aluminium", 0.0, 2.0, 37.65, 39.15),
    ]


def camera():
    size, pitch = 1.5, 1.7
    solids = [
        solid(BOX, "lead", 0, 25, 50, 50),
        solid(BOX, "NaI", 26, 35.5, 50, 50),
        solid(BOX, "glass", 35.5, 40.5, 50, 50),
        solid(BOX, "lead", 51, 55, 50, 50),
        *(solid(BOX, "lead", 0, 55, 2, 54, x=x) for x in (-52, 52)),
        *(solid(BOX, "lead", 0, 55, 50, 2, z=z) for z in (-52, 52)),
    ]
    for i, row in product(range(-35, 36), repeat=2):
        x, z = (i + row % 2 / 2) * pitch, row * pitch * np.sqrt(3) / 2
        if abs(x) + size / 2 < 50 and abs(z) + size / np.sqrt(3) < 50:
            solids.append(solid(HEXAGON, "vacuum", -12.5, 12.5, size / 2, 0, 0, x, z))
    return solids


def coded_mask():
    side, pitch = 11, 3.2
    solids = [solid(BOX, "tungsten", 0, 2, 40, 40, x=1.6, z=1.6), solid(BOX, "BaSO4", 42, 48, 17.6, 17.6)]
    residues = {k * k % side for k in range(1, side)}
    for i, j in product(range(2 * side), repeat=2):
        a, b = i % side, j % side
        if a != 0 and (b == 0 or (a in residues) == (b in residues)):
            solids.append(solid(BOX, "vacuum", -1, 1, 1.6, 1.6, 0, (i - 10.5) * pitch, (j - 10.5) * pitch))
    for i, j in product(range(side), repeat=2):
        solids.append(solid(BOX, "CsI", -3, 3, 1.5, 1.5, 1, (i - 5) * pitch, (j - 5) * pitch))
    return solids


ASSEMBLIES = {
    "nai-probe": Assembly(
        probe, dict(box_centre=(0, 36.25, 0), box_half=(39.15, 36.25, 39.15)), np.linspace(-32, 32, 9)
    ),
    "collimated-camera": Assembly(
        camera, dict(box_centre=(0, 27.5, 0), box_half=(54, 27.5, 54)), np.arange(-50, 51, 2)
    ),
    "coded-mask": Assembly(
        coded_mask, dict(box_centre=(1.6, 24, 1.6), box_half=(40, 24, 40)), np.linspace(-17.6, 17.6, 12)
    ),
}
