"""All that gamma rays can hit, flattened into arrays: the modules with their passive parts, and any phantom."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.image import Image
from photopeak.detector.model import Detector
from photopeak.detector.placement import turned
from photopeak.detector.sources import Volume
from photopeak.simulation.base.cells import compile_cells, grid_coordinate
from photopeak.simulation.base.parts import compile_parts
from photopeak.simulation.base.volumes import BOX, VOLUME, compile_volumes

MODULE = np.dtype(
    [
        ("rotation", "f8", (3, 3)),
        ("shift", "f8", 3),
        ("centre", "f8", 3),
        ("radius", "f8"),
        ("run", "i8"),  # so many modules from this one on lie in `run_box`; 0 if no run starts here
        ("run_box", "f8", (2, 3)),
    ]
)
_FEWEST_FOR_RUNS = 16  # modules
# u and v come from `grid_coordinate`, and a pixel's half size along each is in pitches.
LATTICE = np.dtype([("u", "f8", 4), ("v", "f8", 4), ("half_pixel", "f8", 2), ("filler", "i8")])


class Matter(NamedTuple):
    cells: Array
    slabs: Array
    modules: Array
    lattice: Array  # a record for each of the first cells: those that stand for many pixels or slabs
    phantom: Array  # empty, or the box round the phantom and then its volumes; the last to hold a point counts
    density: Array  # of the first volume, voxel by voxel, relative to its material's
    parts: Array  # the passive ones of each module
    patterns: Array  # of their masks


def compile_matter(detector: Detector, volumes: list[Volume], density: tuple[Image, str] | None = None) -> Matter:
    """`density` is an image in g/cm3 and its material. It lies beneath the volumes."""
    solid, materials = detector.solid, detector.description.materials
    names = list(materials)
    # Gamma rays see a lattice as its envelope, in which position decides between the scintillator and its joints.
    seen = [cell for cell in solid.cells if cell.scintillates or not cell.rows]
    cells, slabs = compile_cells([replace(c, planes=c.envelope.planes) if c.envelope else c for c in seen], names)

    modules = np.zeros(detector.modules, MODULE)
    modules["rotation"], modules["shift"] = detector.placement.rotations, detector.placement.shifts
    modules["centre"] = detector.placement.copies(solid.centre[None])[:, 0]
    modules["radius"] = np.linalg.norm(detector.hull - solid.centre, axis=-1).max()
    _box_runs(modules)

    lattice = np.zeros(sum(cell.envelope is not None for cell in seen), LATTICE)
    for c, cell in enumerate(seen):
        if cell.envelope:
            u, v = (grid_coordinate(row.direction, solid.centre, row.pitch, row.count) for row in cell.rows)
            lattice[c] = u, v, [row.width / row.pitch / 2 for row in cell.rows], names.index(cell.envelope.material)

    phantom, relative = compile_volumes([v for v in volumes if v.material], names), np.ones((1, 1, 1), np.float32)
    if density:
        (image, material), grid = density, density[0].grid
        half = grid.voxel_mm * grid.shape / 2
        voxels = np.array([(BOX, names.index(material), grid.origin_mm - grid.voxel_mm / 2 + half, half)], VOLUME)
        phantom = np.concatenate([voxels, phantom])
        relative = np.ascontiguousarray(image.values / materials[material].density_g_cm3, np.float32)
    if len(phantom):
        low, high = (phantom["centre"] - phantom["half"]).min(axis=0), (phantom["centre"] + phantom["half"]).max(axis=0)
        phantom = np.concatenate([np.array([(BOX, 0, (low + high) / 2, (high - low) / 2)], VOLUME), phantom])
    return Matter(cells, slabs, modules, lattice, phantom, relative, *compile_parts(detector.description.parts, names))


def turn_gantry(matter: Matter, degrees: float) -> Matter:
    modules = matter.modules.copy()
    modules["rotation"] = turned(modules["rotation"].transpose(0, 2, 1), degrees).transpose(0, 2, 1)
    modules["shift"], modules["centre"] = turned(modules["shift"], degrees), turned(modules["centre"], degrees)
    _box_runs(modules)
    return matter._replace(modules=modules)


def _box_runs(modules: Array) -> None:
    """A ray that misses the box round some neighbours need not try each of them."""
    if len(modules) >= _FEWEST_FOR_RUNS:
        length = math.isqrt(len(modules))
        for start in range(0, len(modules), length):
            run = modules[start : start + length]
            centres, radius = run["centre"], run["radius"].max()
            run["run"][0], run["run_box"][0] = len(run), (centres.min(axis=0) - radius, centres.max(axis=0) + radius)


def with_phantom_limit(attenuation: Array, matter: Matter) -> Array:
    """Attenuation [energy, material], with a last column for the greatest anywhere in the phantom."""
    in_volumes = attenuation[:, matter.phantom["material"][1:]]
    in_volumes[:, :1] *= matter.density.max()
    return np.column_stack([attenuation, in_volumes.max(axis=1, initial=1e-30)])
