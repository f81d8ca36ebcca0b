"""`reconstruct --method mlem`: a fine image of the subject, inside a coarse one of the whole field of view."""

import math
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.image import Grid, Image
from photopeak.options.reconstruct import ReconstructOptions
from photopeak.reconstruction.operators.psf import quantile_sigma_mm
from photopeak.reconstruction.pet.field import (
    check_size,
    field_box,
    lattice_grid,
    overlap,
    paste,
    resample,
    round_voxel_mm,
    usual_voxel_mm,
    view_box,
    widened,
)
from photopeak.reconstruction.pet.frame import Frame, subject_box
from photopeak.reconstruction.pet.osem import osem, usual_subsets
from photopeak.reconstruction.pet.penalised import Choice, PenalisedOsem
from photopeak.reconstruction.pet.sensitivity import sensitivity_image

_MOST_VOXELS_FOR_WHOLE_VIEW = 5_000_000
_FINE_VOXELS = 4_000_000, 16_000_000  # the least and the most that a subject is allowed by default
_MOST_FRAME_VOXELS = 40_000_000  # by default, of all frames together
_START_FLOOR = 0.01  # of the mean, so that what the coarse image missed can still grow


def mlem_image(frames: list[Frame], options: ReconstructOptions) -> tuple[list[Array], Grid, dict[str, Any]]:
    """All frames get the grid and the updates that suit the fullest, and its prior in proportion to their noise."""
    field = field_box(options.field_mm)
    fullest = max(frames, key=lambda frame: len(frame.lines))
    model, view = fullest.model, fullest.model.scanner.view
    box = subject_box(frames)
    if field is not None:
        near = widened(field, model.coarse_grid.voxel_mm)
        box = near if (both := overlap(box, near)) is None else both
    box = np.clip(box, *view_box(view))
    voxel_mm = options.voxel_mm or _usual_voxel(fullest, box, field, len(frames))
    fine, grid = check_size(lattice_grid(view, voxel_mm, box)), lattice_grid(view, voxel_mm, field)
    if field is None and math.prod(grid.shape) * len(frames) > _MOST_VOXELS_FOR_WHOLE_VIEW:
        grid = fine
    check_size(grid, len(frames))

    solver = _Solver(fine, options.iterations, options.subsets)
    solved = {id(fullest): solver.solve(fullest)}
    images = []
    for frame in frames:
        values = solved.pop(id(frame)) if frame is fullest else solver.solve(frame)
        if grid is not fine:
            whole = Image(
                frame.surroundings(fine, grid) * (sensitivity_image(model.scanner.sensitivity, view, grid) > 0),
                grid,
            )
            paste(Image(values, fine), whole)
            values = whole.values
        images.append(frame.in_units(values, grid))
    info = {
        "uncertainty": bool(fullest.lines.per_psf[1:].any()),
        "positron_range": model.positrons.isotope if model.positrons else "none",
        "fine_field_mm": fine.box.T.ravel().round(3).tolist(),
    }
    return images, grid, solver.info | info


def _usual_voxel(frame: Frame, box: Array, field: Array | None, frames: int) -> float:
    """As fine as the sharpest quarter of the lines, unless that gives too many voxels."""
    scanner, lines, volume = frame.model.scanner, frame.lines, np.ptp(box, axis=0).prod()
    usual = usual_voxel_mm(scanner.view)
    if lines.per_psf[1:].sum() > len(lines) / 2:
        sharp = quantile_sigma_mm(lines.per_psf, 0.25)
        voxels = np.clip(len(lines) / 2, *_FINE_VOXELS)
        least = max(min(0.8 * max(sharp, usual / 4), usual), np.cbrt(volume / voxels))
    else:
        voxels = min(len(lines) / 2, _FINE_VOXELS[1])
        least = np.clip(np.cbrt(volume / voxels), usual / (2 if scanner.is_continuous else 1), usual)
    whole = volume if field is None else np.ptp(field, axis=0).prod()
    return round_voxel_mm(max(least, np.cbrt(whole * frames / _MOST_FRAME_VOXELS)))


class _Solver:
    def __init__(self, grid: Grid, iterations: int | None, subsets: int | None) -> None:
        self._grid, self._subsets = grid, subsets or (1 if iterations else None)
        self._updates = iterations and iterations * (subsets or 1)
        self._choice: Choice | None = None
        self._sensitivity: Array | None = None
        self.info: dict[str, Any] = {}

    def solve(self, frame: Frame) -> Array:
        model, grid, blocks = frame.model, self._grid, frame.lines.blocks
        if not len(frame.lines):
            return np.zeros(grid.shape, np.float32)
        if self._sensitivity is None:
            self._sensitivity = model.sensitivity(grid, lines=frame.lines)
        sensitivity = self._sensitivity
        frame.set_additive(grid)
        start = resample(frame.smooth_coarse_image, grid)
        start += _START_FLOOR * start.mean()
        projector = model.projector(grid, frame.lines)
        subsets = self._subsets or usual_subsets(len(frame.lines), projector, frame.lines.tof_sigma_mm)
        subsets = min(subsets, len(frame.lines))
        if self._updates:
            updates = subsets * max(round(self._updates / subsets), 1)
            image, own = osem(projector, blocks, sensitivity, start, updates, subsets), {}
        else:
            penalised = PenalisedOsem(projector, blocks, sensitivity, subsets, start)
            if self._choice is None:
                image, self._choice = penalised.choose_and_run()
            else:
                image = penalised.run(self._choice)
            updates, own = self._choice.updates, {"prior_weight": self._choice.strength * penalised.noise}
        self.info = (
            self.info or {"iterations": math.ceil(updates / subsets), "subsets": subsets, "updates": updates} | own
        )
        return image
