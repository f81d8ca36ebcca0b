"""The methods of `reconstruct` that bin lines into sinograms: FBP in 3D and in 2D, and SART."""

import math
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Grid
from photopeak.data.sinogram import Sinogram
from photopeak.options.reconstruct import ReconstructOptions
from photopeak.reconstruction.pet.bin_corrections import correct
from photopeak.reconstruction.pet.bin_efficiency import BinEfficiency
from photopeak.reconstruction.pet.binning import bridge_gaps, count_lines, local_sinogram, scanner_sinogram
from photopeak.reconstruction.pet.cylinder import widest_gap_deg
from photopeak.reconstruction.pet.fbp import fbp
from photopeak.reconstruction.pet.field import (
    check_size,
    field_box,
    lattice_grid,
    resample,
    share_inside,
    union,
    usual_voxel_mm,
    view_box,
)
from photopeak.reconstruction.pet.frame import Frame, subject_box, subject_voxels
from photopeak.reconstruction.pet.sart import sart
from photopeak.reconstruction.pet.scanner import Scanner
from photopeak.reconstruction.pet.sensitivity import LineFunction
from photopeak.reconstruction.pet.sinogram_input import REBINNING_BLUR_BINS, SART_ITERATIONS, refuse_gap, sart_stack

_PLANE_BINS, _MOST_PLANE_BINS = 400, 2000  # and as many views
_SUBJECT_BINS = 40  # across it, at least
_SAMPLE_LINES = 100_000
_SLOPE_QUANTILES, _MOST_SLOPE = (0.25, 0.9), 1.0  # the least and the most of the lines that are binned
_MOST_HALF_BIN_VOXELS = 16_000_000


def binned_image(
    frames: list[Frame], options: ReconstructOptions, origin: str
) -> tuple[list[Array], Grid, dict[str, Any]]:
    method, model = options.pet_method, frames[0].model
    view, endpoints = (
        model.scanner.view,
        max((frame.lines for frame in frames), key=len).sample(_SAMPLE_LINES).endpoints,
    )
    if method != "sart":
        refuse_gap(
            widest_gap_deg(np.arctan2(endpoints[:, 4] - endpoints[:, 1], endpoints[:, 3] - endpoints[:, 0]), 180),
            origin,
        )
    field = field_box(options.field_mm)
    centre, radius, length, inside = _cylinder(frames, field)
    bin_mm = options.bin_mm or _usual_bin(model.scanner, method, max(2 * radius, length))
    slope = _steepest(
        endpoints, options.max_angle_deg, _MOST_SLOPE if method == "fbp" else REBINNING_BLUR_BINS * bin_mm / radius
    )

    box = subject_box(frames) if field is None else field
    is_halved = (
        method != "sart" and math.prod(lattice_grid(view, bin_mm / 2, box).shape) * len(frames) <= _MOST_HALF_BIN_VOXELS
    )
    grid = check_size(lattice_grid(view, options.voxel_mm or (bin_mm / 2 if is_halved else bin_mm), box), len(frames))
    seen = np.hypot(grid.centres(0)[:, None], grid.centres(1))[..., None] < view.radius_mm
    if model.normalisation:  # which is the mean over each place's lines, and so is applied to the image
        measured = resample(model.normalisation, grid)
        seen = np.divide(seen, measured, out=np.zeros_like(measured), where=measured > 0)
    images, binned = [], 0
    for frame in frames:
        sinogram = local_sinogram(centre, radius, length, bin_mm, slope, rebinned=method != "fbp")
        binned += _fill(sinogram, frame, frame.elsewhere(inside))
        values = sart_stack(sinogram, 0, grid, options) if method == "sart" else fbp(sinogram, grid, options.threads)
        images.append(frame.in_units(values * seen, grid))
    info = _describe(sinogram, binned)
    if not binned:
        raise InputError(
            f"{origin}: all lines are steeper than {info['max_angle_deg']:.2g} degrees. Raise --max-angle-deg."
        )
    return images, grid, info | ({"iterations": options.iterations or SART_ITERATIONS} if method == "sart" else {})


def _usual_bin(scanner: Scanner, method: str, subject_mm: float) -> float:
    """A small subject, such as a point source, gets finer bins, so that they do not set its width."""
    usual = usual_voxel_mm(scanner.view)
    if method == "sart":
        return usual / (2 if scanner.is_continuous else 1)
    return float(np.clip(2.0 ** math.floor(math.log2(subject_mm / _SUBJECT_BINS)), usual / 4, usual))


def _cylinder(frames: list[Frame], field: Array | None) -> tuple[Array, float, float, Array]:
    """Round the subject and the field: its centre, radius and length, and its share of each coarse voxel."""
    view, coarse = frames[0].model.scanner.view, frames[0].model.coarse_grid
    box = subject_box(frames) if field is None else union([subject_box(frames), np.clip(field, *view_box(view))])
    centre, voxel = box.mean(axis=0), coarse.voxel_mm[0]
    across = np.hypot(coarse.centres(0)[:, None] - centre[0], coarse.centres(1) - centre[1])
    radius = float(across[subject_voxels(frames).any(axis=2)].max() + voxel / 2)
    if field is not None:
        corner = np.hypot(*np.abs(field - centre).max(axis=0)[:2])
        radius = max(radius, min(corner, view.radius_mm + np.hypot(*centre[:2])))
    slab = np.column_stack([coarse.box[:, :2], box[:, 2]])
    inside = np.clip((radius - across) / voxel + 0.5, 0, 1)[..., None] * share_inside(coarse, slab)
    return centre, radius, float(np.ptp(box[:, 2])), inside.astype(np.float32)


def whole_sinogram(frame: Frame, options: ReconstructOptions, info: dict[str, Any]) -> Sinogram:
    """Round the scanner's axis, as STIR has it."""
    scanner = frame.model.scanner
    slope = _steepest(frame.lines.sample(_SAMPLE_LINES).endpoints, options.max_angle_deg, _MOST_SLOPE)
    sinogram = scanner_sinogram(scanner.view, scanner.radius_mm, options.bin_mm or usual_voxel_mm(scanner.view), slope)
    binned = _fill(sinogram, frame, frame.elsewhere(1.0))
    for segment in sinogram.segments:
        segment.values[...] = bridge_gaps(segment.values, ~np.isnan(segment.values))
        if frame.seconds:
            frame.in_units(segment.values, frame.coarse_image.grid)
    sinogram.info.update(info | _describe(sinogram, binned))
    return sinogram


def _fill(sinogram: Sinogram, frame: Frame, elsewhere: LineFunction) -> int:
    model = frame.model
    binned = count_lines(sinogram, frame.lines.blocks)
    efficiency = BinEfficiency(sinogram, model.efficiency, model.scanner.radius_mm, binned)
    correct(sinogram, efficiency, model.attenuation_factor, elsewhere, model.threads)
    return binned


def _describe(sinogram: Sinogram, binned: int) -> dict[str, Any]:
    return {
        "bin_mm": sinogram.bin_mm,
        "views": len(sinogram.angles_rad),
        "segments": len(sinogram.segments),
        "max_angle_deg": math.degrees(math.atan(sinogram.slopes(sinogram.segments[-1].highest + 0.5))),
        "lines_in_sinogram": binned,
    }


def _steepest(endpoints: Array, max_angle_deg: float | None, most: float) -> float:
    if max_angle_deg:
        return math.tan(math.radians(max_angle_deg))
    direction = endpoints[:, 3:] - endpoints[:, :3]
    slopes = np.abs(direction[:, 2]) / np.hypot(direction[:, 0], direction[:, 1])
    return float(np.clip(np.clip(most, *np.quantile(slopes, _SLOPE_QUANTILES)), 1e-3, _MOST_SLOPE))


def plane_image(
    frames: list[Frame], options: ReconstructOptions, origin: str
) -> tuple[list[Array], Grid, dict[str, Any]]:
    """SART of the lines as they are seen along one axis, from their bare histogram. The image is one voxel thick."""
    axes = ["xyz".index(name) for name in options.plane or ""]
    field = field_box(options.field_mm)
    box = subject_box(frames) if field is None else field
    centre, radius = box.mean(axis=0), float(np.hypot(*np.ptp(box, axis=0)[axes]) / 2)
    bins = 2 * math.ceil(radius / options.bin_mm) + 4 if options.bin_mm else _PLANE_BINS
    if bins > _MOST_PLANE_BINS:
        raise InputError(
            f"bin_mm: {origin} would need {bins:,} bins, and the limit is {_MOST_PLANE_BINS:,}. Widen them."
        )
    bin_mm = options.bin_mm or radius / (bins // 2 - 2)
    shape, voxel, first = np.ones(3, int), np.ptp(box, axis=0), centre.copy()
    shape[axes], voxel[axes], first[axes] = bins, bin_mm, centre[axes] - bins // 2 * bin_mm
    grid = check_size(Grid(tuple(shape.tolist()), voxel, first), len(frames))
    counts = np.zeros((len(frames), bins, bins), np.float32)
    for frame, histogram in zip(frames, counts, strict=True):
        for block in frame.lines.blocks:
            start, direction = (
                block.endpoints[:, axes] - centre[axes],
                block.endpoints[:, 3:][:, axes] - block.endpoints[:, axes],
            )
            angle = (np.arctan2(-direction[:, 0], direction[:, 1]) + np.pi / 2 / bins) % np.pi - np.pi / 2 / bins
            offset = (start[:, 0] * np.cos(angle) + start[:, 1] * np.sin(angle)) / bin_mm + bins // 2
            histogram += np.histogram2d(angle / np.pi * bins, offset, bins, [(-0.5, bins - 0.5)] * 2)[0]
    iterations = options.iterations or SART_ITERATIONS
    values = bins * sart(counts, np.pi * np.arange(bins) / bins, iterations, options.threads)
    info = {"plane": options.plane, "bin_mm": bin_mm, "iterations": iterations}
    images = [values[..., k].reshape(grid.shape) for k in range(len(frames))]
    return images, grid, info | {"lines_in_sinogram": int(counts.sum(dtype=float))}
