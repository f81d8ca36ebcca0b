"""The `reconstruct` command."""

from functools import partial

import numpy as np

from photopeak.api.files import NIFTI, PathLike, TableLike, obtain, output_path, save
from photopeak.arrays import Array
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.detector.model import Detector, DetectorLike, Settings, load_detector
from photopeak.errors import InputError, check_choice, check_count, check_positive
from photopeak.reconstruction.field import covering_grid, sensitivity_image
from photopeak.reconstruction.mlem import mlem
from photopeak.reconstruction.projector import LineProjector
from photopeak.simulation.sensitivity import pair_sensitivity

MOST_LINES = 30_000_000


def reconstruct(
    lines: TableLike,
    detector: DetectorLike | None = None,
    *,
    method: str = "mlem",
    voxel_mm: float | None = None,
    iterations: int = 20,
    output: PathLike | None = None,
    set: Settings = None,
    threads: int | None = None,
    force: bool = False,
) -> Image:
    """An image of relative activity over the detector's field of view, by list-mode MLEM.

    `detector` may be left out if the lines carry theirs, as those from `position` do in our own format.
    """
    check_choice("method", method, ["mlem"])
    check_count("iterations", iterations, most=100_000)
    if voxel_mm is not None:
        check_positive("voxel_mm", voxel_mm)
    path = output_path(output, force, NIFTI, lines)
    table = obtain(lines, Lines)
    if len(table) > MOST_LINES:
        raise InputError(f"{table.origin} holds over {MOST_LINES:,} lines, which is the limit. Split it.")
    if detector is None and "detector" not in table.info:
        raise InputError(f"{table.origin} does not say which detector saw it. Give --detector.")
    scanner = load_detector(detector or table.info["detector"], set)
    view = scanner.field_of_view
    if view is None or not scanner.sees_pairs:
        raise InputError(f"{scanner.origin} cannot see pairs. Place at least two modules that face the z axis.")

    endpoints = table["endpoints"].astype(np.float32)
    finite = np.isfinite(endpoints).all(axis=1)
    usable = finite & (endpoints[:, :3] != endpoints[:, 3:]).any(axis=1)
    _check_endpoints(endpoints[usable], scanner, view.radius_mm, table.origin)
    grid = covering_grid(view, voxel_mm)
    sensitivity = sensitivity_image(view, grid, partial(pair_sensitivity, scanner, threads=threads))
    projector = LineProjector(endpoints[usable], grid, threads)
    used = int(np.count_nonzero(projector.forward(sensitivity)))
    if not used:
        raise InputError(
            f"{table.origin}: no line crosses the field of view of {scanner.name}. "
            "Give endpoints in mm in the scanner's frame, whose axis is z."
        )
    info = {
        "method": method,
        "iterations": int(iterations),
        "lines": used,
        "lines_not_finite": int(np.sum(~finite)),
        "lines_of_zero_length": int(finite.sum() - usable.sum()),
        "lines_outside_field": int(usable.sum()) - used,
        "detector": scanner.tables(),
    }
    image = Image(mlem(projector.back_project_ratio, sensitivity, iterations), grid, info)
    if path is not None:
        save(image, path, force)
    return image


def _check_endpoints(endpoints: Array, scanner: Detector, inner_radius: float, origin: str) -> None:
    """Lines in other units, or from another scanner, would give a plausible but wrong image."""
    if not len(endpoints):
        raise InputError(f"{origin}: every line has NaN or zero length. Check the endpoints' columns.")
    corners = scanner.placement.copies(scanner.solid.hull)
    outer_radius = np.hypot(corners[..., 0], corners[..., 1]).max()
    radius = np.median(np.hypot(endpoints[:, 0::3], endpoints[:, 1::3]))
    if not 0.8 * inner_radius < radius < 1.5 * outer_radius:
        raise InputError(
            f"{origin}: the endpoints lie about {radius:.3g} mm from the axis, but the crystals of {scanner.name} "
            f"lie {inner_radius:.3g} to {outer_radius:.3g} mm from it. Give them in mm, with z as the axis."
        )
