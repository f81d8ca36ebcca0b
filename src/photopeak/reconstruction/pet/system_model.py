"""All that lies between a decay and its line, and is the same for every time frame."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.image import Grid, Image
from photopeak.reconstruction.operators.projector import LineProjector, line_integrals
from photopeak.reconstruction.operators.psf import psf_weights
from photopeak.reconstruction.operators.pyramid import level_sigmas
from photopeak.reconstruction.pet.energy import EnergyWindow
from photopeak.reconstruction.pet.field import lattice_grid, resample, transform_axes, view_box
from photopeak.reconstruction.pet.list_mode_data import ListModeData
from photopeak.reconstruction.pet.scanner import Scanner
from photopeak.reconstruction.pet.sensitivity import LineFunction, blurred, mean_over_lines, sensitivity_image

_COARSE_VOXELS = 40_000  # in the field of view's box
_AIR_PER_MM = 2e-4  # what attenuates less is air, or the blur of a map; lung has ten times that


class ScatterSimulation(NamedTuple):
    """The lines [n, 6] of so many decays."""

    decays: float
    trues: Array
    scattered: Array
    randoms: Array
    scattered_offsets_mm: Array | None = None  # where their times of flight place them, if that was asked for


class Positrons(NamedTuple):
    isotope: str
    distances_mm: Callable[[], Array]  # evenly spaced quantiles of their range in water, found when first needed
    non_collinearity_rad: float


# Of an activity image, at an activity in Bq or without times, until there are so many events; with times of flight?
Simulate: TypeAlias = Callable[[Image, float | None, int, bool], ScatterSimulation]


@dataclass(frozen=True, eq=False)
class SystemModel:
    scanner: Scanner
    mu: Image | None
    normalisation: Image | None
    positrons: Positrons | None
    window: EnergyWindow
    has_dead_time: bool  # the lines were recorded in time, so the description's acquisition applies
    scatter: bool
    simulate: Simulate | None  # None without a description
    threads: int | None
    fine_projector: type[LineProjector] = LineProjector  # the coarse image is too small a job for a GPU
    crystal_efficiency: LineFunction | None = None  # of the two crystals on a line, besides their geometry

    def sensitivity(
        self, grid: Grid, normalised: bool = True, attenuated: bool = True, lines: ListModeData | None = None
    ) -> Array:
        """Lines from each voxel, for one decay per mm3. With `lines`, it is the adjoint of their blur too."""
        scanner = self.scanner
        known = scanner.sensitivity if lines is None else self._blurred_sensitivity(grid, lines)
        image = sensitivity_image(known, scanner.view, grid) * np.float32(grid.voxel_mm3)
        if self.crystal_efficiency and normalised:
            image *= self._mean(self._surviving if attenuated else self.crystal_efficiency, grid)
        elif self.mu and attenuated:
            image *= self._coarse_attenuation if grid is self.coarse_grid else self._mean(self.attenuation_factor, grid)
        if self.normalisation and normalised:
            image *= resample(self.normalisation, grid)
        return image

    def _blurred_sensitivity(self, grid: Grid, lines: ListModeData) -> Image:
        """Left sharp, the pattern of the gaps between modules would be sharpened into the image."""
        known, voxel_mm = self.scanner.sensitivity, grid.voxel_mm[0]
        blurs = [self._psfs(grid, lines)] if self._has_blur(lines) else []
        if lines.per_psf[1:].any() and self.scanner.ends_leave_crystals:  # their errors have blurred the gaps as well
            blurs.append(psf_weights(voxel_mm, lines.per_psf, None, 0.0))
        for psfs in blurs:
            sigmas_mm = level_sigmas(voxel_mm, psfs.shape[1])
            known = blurred(known, np.sqrt(sigmas_mm**2 - sigmas_mm[0] ** 2), lines.per_psf @ psfs / len(lines))
        return known

    def attenuation_factor(self, endpoints: Array) -> Array:
        """The share of the pairs on each line [n, 6] that leave the subject."""
        if self.mu is None:
            return np.ones(len(endpoints), np.float32)
        return np.exp(-line_integrals(self.mu.values, self.mu.grid, endpoints, self.threads))

    def efficiency(self, endpoints: Array) -> Array:
        """The chance that a pair on each line [n, 6] is detected, once it has left the subject."""
        chance = self.scanner.efficiency(endpoints)
        if self.crystal_efficiency:
            chance[chance > 0] *= self.crystal_efficiency(endpoints[chance > 0])
        return chance

    def _surviving(self, endpoints: Array) -> Array:
        assert self.crystal_efficiency is not None
        return self.attenuation_factor(endpoints) * self.crystal_efficiency(endpoints)

    def _mean(self, factor: LineFunction, grid: Grid) -> Array:
        scanner = self.scanner
        mean = mean_over_lines(factor, scanner.efficiency, scanner.view, grid.box, self.threads)
        return resample(mean, grid)

    @cached_property
    def coarse_sensitivity(self) -> Array:
        return self.sensitivity(self.coarse_grid)

    @cached_property
    def _coarse_attenuation(self) -> Array:
        return self._mean(self.attenuation_factor, self.coarse_grid)

    @cached_property
    def coarse_matter(self) -> Array:
        """Which of the coarse voxels hold some of the subject's matter; all, without a map of it."""
        grid = self.coarse_grid
        if self.mu is None:
            return np.ones(grid.shape, bool)
        reach_mm = max(grid.voxel_mm.max(), self.mu.grid.voxel_mm.max())
        near = [
            np.abs(own[:, None] - other) < reach_mm for own, other in zip(grid.axes, self.mu.grid.axes, strict=True)
        ]
        return transform_axes((self.mu.values > _AIR_PER_MM).astype(np.float32), near) > 0

    def projector(self, grid: Grid, lines: ListModeData) -> LineProjector:
        kind = LineProjector if grid is self.coarse_grid else self.fine_projector
        return kind(grid, self.threads, self._psfs(grid, lines)) if self._has_blur(lines) else kind(grid, self.threads)

    def _has_blur(self, lines: ListModeData) -> bool:
        return bool(self.positrons or lines.per_psf[1:].any())

    def _psfs(self, grid: Grid, lines: ListModeData) -> Array:
        positrons = self.positrons.distances_mm() if self.positrons else None
        tilt_mm = self.positrons.non_collinearity_rad * self.scanner.radius_mm / 2 if self.positrons else 0.0
        return psf_weights(grid.voxel_mm[0], lines.per_psf, positrons, tilt_mm)

    @cached_property
    def coarse_grid(self) -> Grid:
        view = self.scanner.view
        return lattice_grid(view, float(np.cbrt(np.ptp(view_box(view), axis=0).prod() / _COARSE_VOXELS)))
