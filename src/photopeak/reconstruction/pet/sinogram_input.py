"""`reconstruct` from a sinogram of line integrals."""

import math
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.parallel import ordered_map
from photopeak.data.image import Grid, Image
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.detector.placement import FieldOfView
from photopeak.options.reconstruct import ReconstructOptions
from photopeak.reconstruction.mlem import mlem
from photopeak.reconstruction.operators.projector import Block, LineProjector
from photopeak.reconstruction.pet.binning import bin_lines, rebin, up_to
from photopeak.reconstruction.pet.cylinder import widest_gap_deg
from photopeak.reconstruction.pet.fbp import fbp
from photopeak.reconstruction.pet.field import check_size, field_box, lattice_grid, resample
from photopeak.reconstruction.pet.sart import sart

SART_ITERATIONS, _MLEM_ITERATIONS = 5, 20
REBINNING_BLUR_BINS = 4.0  # at the rim, for the most oblique line that is rebinned
_MOST_GAP_DEG = 15.0
_MOST_MLEM_BINS = 30_000_000


def from_sinogram(sinogram: Sinogram, options: ReconstructOptions, origin: str) -> Image:
    """In the sinogram's units per mm."""
    method, threads = options.pet_method, options.threads
    largest = np.max(list(ordered_map(_largest_of_views, sinogram.segments, threads)), axis=0)
    views = largest > 0
    if not views.any() or np.isinf(largest).any():
        raise InputError(f"{origin}: the sinogram is blank, or holds infinite values. Check its data file.")
    radius = sinogram.offsets_mm[-1]
    if not sinogram.bin_mm < radius < sinogram.radius_mm - sinogram.bin_mm:
        raise InputError(f"{origin}: it needs five bins or more, all within the ring. Check the bin size and diameter.")
    grid = _grid(sinogram, options)
    slope = math.inf if method == "fbp" else REBINNING_BLUR_BINS * sinogram.ring_pitch_mm / 2 / radius
    slope = math.tan(math.radians(options.max_angle_deg)) if options.max_angle_deg else slope
    info: dict[str, Any] = {
        "method": method,
        "bin_mm": sinogram.bin_mm,
        "units": sinogram.info.get("units", "relative"),
    }
    if method == "mlem":
        iterations = options.iterations or _MLEM_ITERATIONS
        info["iterations"] = iterations
        info["negative_bins"] = int(sum(np.sum(segment.values < 0) for segment in sinogram.segments))
        own = _within_reach(grid, sinogram)
        image = Image(_binned_mlem(sinogram, own, iterations, threads, origin), own)
        return Image(image.values if own is grid else resample(image, grid), grid, info)
    if method == "sart":
        info["iterations"] = options.iterations or SART_ITERATIONS
        return Image(sart_stack(sinogram, slope, grid, options), grid, info)
    refuse_gap(widest_gap_deg(sinogram.angles_rad[views], 180) - 180 / len(views), origin)
    return Image(fbp(up_to(sinogram, slope) if method == "fbp" else rebin(sinogram, slope), grid, threads), grid, info)


def _largest_of_views(segment: Segment) -> Array:
    """In size. NaN counts as 0."""
    low, high = (extreme.reduce(segment.values, axis=0, initial=0) for extreme in (np.fmin, np.fmax))
    return np.maximum(-low, high).max(axis=1)


def _grid(sinogram: Sinogram, options: ReconstructOptions) -> Grid:
    """By default STIR's: voxels of one bin, and two planes for each ring."""
    top, field = max(sinogram.heights_mm(segment)[-1] for segment in sinogram.segments), field_box(options.field_mm)
    if options.voxel_mm or field is not None:
        view = FieldOfView(sinogram.offsets_mm[-1], -top, top)
        grid = lattice_grid(
            view, options.voxel_mm or sinogram.bin_mm, None if field is None else field - sinogram.centre_mm
        )
    else:
        voxel = np.array([sinogram.bin_mm, sinogram.bin_mm, sinogram.ring_pitch_mm / 2])
        half = np.array([len(sinogram.offsets_mm) // 2] * 2 + [round(top / voxel[2])])
        grid = Grid(tuple((2 * half + 1).tolist()), voxel, -half * voxel)
    return check_size(Grid(grid.shape, grid.voxel_mm, grid.origin_mm + sinogram.centre_mm))


def _within_reach(grid: Grid, sinogram: Sinogram) -> Grid:
    """The grid with planes as thick as the sinogram's, if it has thinner ones: no line would meet some of those."""
    heights = np.unique(np.concatenate([sinogram.heights_mm(segment) for segment in sinogram.segments]).round(4))
    spacing = np.diff(heights).min(initial=sinogram.ring_pitch_mm)
    if grid.voxel_mm[2] > 0.999 * spacing:
        return grid
    origin = np.append(grid.origin_mm[:2], sinogram.centre_mm[2] + heights[0])
    return Grid((*grid.shape[:2], round(np.ptp(heights) / spacing) + 1), np.append(grid.voxel_mm[:2], spacing), origin)


def refuse_gap(gap_deg: float, origin: str) -> None:
    if gap_deg > _MOST_GAP_DEG:
        raise InputError(
            f"{origin}: FBP needs lines at all angles round z, but {gap_deg:.0f} of the 180 degrees have none. "
            "Use --method mlem, or turn the gantry."
        )


def sart_stack(sinogram: Sinogram, slope: float, grid: Grid, options: ReconstructOptions) -> Array:
    """Plane by plane, after rebinning up to a slope."""
    flat = rebin(sinogram, slope)
    (segment,), (x, y, z) = flat.segments, flat.centre_mm
    values = sart(
        segment.values,
        flat.angles_rad,
        options.iterations or SART_ITERATIONS,
        options.threads,
        flat.shifts_mm / flat.bin_mm,
    ) / np.float32(flat.bin_mm)
    first = x + flat.offsets_mm[0], y + flat.offsets_mm[0], z + flat.heights_mm(segment)[0]
    own = Grid(values.shape, np.array([flat.bin_mm, flat.bin_mm, flat.plane_mm(segment)]), np.array(first))
    return resample(Image(values, own), grid)


def _binned_mlem(sinogram: Sinogram, grid: Grid, iterations: int, threads: int | None, origin: str) -> Array:
    """Negative bins count as empty."""
    if sum(segment.values.size for segment in sinogram.segments) > _MOST_MLEM_BINS:
        raise InputError(f"{origin} has over {_MOST_MLEM_BINS:,} bins, too many for MLEM. Use --method fbp.")
    blocks, counts = [], []
    for segment in sinogram.segments:
        places = sinogram.heights_mm(segment), sinogram.angles_rad, sinogram.offsets_mm
        known = ~np.isnan(segment.values)
        blocks.append(Block.of(bin_lines(sinogram, (segment.lowest + segment.highest) / 2, *places)[known]))
        counts.append(segment.values[known])
    projector = LineProjector(grid, threads)
    sensitivity = projector.back([np.ones_like(part) for part in counts], blocks)
    x, y = (grid.centres(axis) - sinogram.centre_mm[axis] for axis in range(2))
    sensitivity[np.hypot(x[:, None], y) > sinogram.offsets_mm[-1]] = 0

    def ratio(image: Array) -> Array:
        pairs = zip(counts, projector.forward(image, blocks), strict=True)
        return projector.back(
            [np.maximum(part, 0) / np.where(along > 1e-20, along, np.inf) for part, along in pairs], blocks
        )

    return mlem(ratio, sensitivity, iterations)
