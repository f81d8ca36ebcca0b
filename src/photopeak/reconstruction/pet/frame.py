"""One time frame of lines, and what every method needs to know of it first.

Images here hold decays per mm3, as far as geometry and attenuation tell. `Frame.acceptance` is the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Grid, Image
from photopeak.reconstruction.operators.projector import LineProjector, line_integrals
from photopeak.reconstruction.operators.psf import psf_weights
from photopeak.reconstruction.pet.energy import EnergyWindow
from photopeak.reconstruction.pet.field import lattice_grid, resample, share_inside, smoothed, view_box, widened
from photopeak.reconstruction.pet.list_mode_data import ListModeData
from photopeak.reconstruction.pet.osem import active_voxels, osem
from photopeak.reconstruction.pet.scanner import Scanner
from photopeak.reconstruction.pet.sensitivity import mean_over_lines, sensitivity_image

_COARSE_VOXELS = 40_000  # in the field of view's box
_COARSE_LINES, _COARSE_UPDATES, _COARSE_SUBSET_LINES = 600_000, 24, 15_000
_COARSE_SMOOTHING_VOXELS, _BACKGROUND_SMOOTHING_VOXELS = 0.5, 1.5
_FIRST_EVENTS = 80_000, 600_000  # the least and the most that are simulated
_MOST_EVENTS = 6_000_000  # for the scatter itself
_RATE_ROUNDS, _RATE_TOLERANCE, _RATE_POWERS = 8, 0.012, (0.3, 2.0)


class ScatterSimulation(NamedTuple):
    """The lines [n, 6] of so many decays."""

    decays: float
    trues: Array
    scattered: Array
    randoms: Array


class Positrons(NamedTuple):
    isotope: str
    distances_mm: Callable[[], Array]  # evenly spaced quantiles of their range in water, found when first needed
    non_collinearity_rad: float


# Of an activity image, at an activity in Bq or without times, until there are so many events.
Simulate: TypeAlias = Callable[[Image, float | None, int], ScatterSimulation]


@dataclass(frozen=True, eq=False)
class SystemModel:
    """All that lies between a decay and its line."""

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

    def sensitivity(self, grid: Grid, normalised: bool = True) -> Array:
        """Lines from each voxel, for one decay per mm3."""
        scanner = self.scanner
        image = sensitivity_image(scanner.sensitivity, scanner.view, grid) * np.float32(grid.voxel_mm3)
        if self.mu:
            image *= self._coarse_attenuation if grid is self.coarse_grid else self._mean_attenuation(grid)
        if self.normalisation and normalised:
            image *= resample(self.normalisation, grid)
        return image

    def attenuation_factor(self, endpoints: Array) -> Array:
        """The share of the pairs on each line [n, 6] that leave the subject."""
        if self.mu is None:
            return np.ones(len(endpoints), np.float32)
        return np.exp(-line_integrals(self.mu.values, self.mu.grid, endpoints, self.threads))

    def _mean_attenuation(self, grid: Grid) -> Array:
        scanner = self.scanner
        mean = mean_over_lines(self.attenuation_factor, scanner.efficiency, scanner.view, grid.box, self.threads)
        return resample(mean, grid)

    @cached_property
    def _coarse_attenuation(self) -> Array:
        return self._mean_attenuation(self.coarse_grid)

    def projector(self, grid: Grid, lines: ListModeData) -> LineProjector:
        kind = LineProjector if grid is self.coarse_grid else self.fine_projector
        if not (self.positrons or lines.per_psf[1:].any()):
            return kind(grid, self.threads)
        positrons = self.positrons.distances_mm() if self.positrons else None
        tilt_mm = self.positrons.non_collinearity_rad * self.scanner.radius_mm / 2 if self.positrons else 0.0
        return kind(grid, self.threads, psf_weights(grid.voxel_mm[0], lines.per_psf > 0, positrons, tilt_mm))

    @cached_property
    def coarse_grid(self) -> Grid:
        view = self.scanner.view
        return lattice_grid(view, float(np.cbrt(np.ptp(view_box(view), axis=0).prod() / _COARSE_VOXELS)))


class Frame:
    """`coarse_image` is a coarse image of the whole field of view.

    `scatter_and_randoms` is the image that scattered and random lines would make by themselves. Its projection is their
    expected density, over a line's own efficiency, which is just what the additive term needs.
    """

    def __init__(
        self,
        lines: ListModeData,
        delayed: ListModeData,
        model: SystemModel,
        seconds: float | None,
        remaining: float = 1.0,
    ) -> None:
        """`remaining` is the frame's mean activity over that at the start of the acquisition."""
        self.lines, self.model, self.seconds, self._remaining = lines, model, seconds, remaining
        self.acceptance, self.info = 1.0, dict[str, Any]()
        self._grid, self._sensitivity = model.coarse_grid, model.sensitivity(model.coarse_grid)
        self.scatter_and_randoms = Image(np.zeros(self._grid.shape, np.float32), self._grid)
        self.coarse_image = Image(self._coarse(lines, self._sensitivity), self._grid)
        if len(delayed):
            self._add_scatter_or_randoms(delayed, 1.0, self._sensitivity)
            self.info["random_share"] = len(delayed) / max(len(lines), 1)
        self._delayed_image, self._has_delayed = self.scatter_and_randoms.values.copy(), bool(len(delayed))
        self._rate_factor, has_scatter = 1.0, bool(model.mu and model.scatter)
        if self.coarse_image.values.any() and model.scanner.detector and (seconds or has_scatter):
            events = int(np.clip(4 * len(lines), *_FIRST_EVENTS))
            events_per_line = events / self._simulate(events, _RATE_ROUNDS)
            if has_scatter:  # again, from an image without the scatter, and with as many lines as were measured
                self._update_coarse_image()
                self._simulate(int(np.clip(events_per_line * len(lines), events, _MOST_EVENTS)), 1)
        if self.scatter_and_randoms.values.any():
            self._update_coarse_image()

    def _update_coarse_image(self) -> None:
        self.coarse_image = Image(self._coarse(self.lines, self._sensitivity), self._grid)

    @property
    def active(self) -> Array:
        """Which of the coarse image's voxels hold the subject."""
        return active_voxels(self.coarse_image.values, self._sensitivity)

    def elsewhere(self, share_inside: Array) -> Image:
        """All that gives lines but for that share of each of the coarse image's voxels."""
        return Image(self.scatter_and_randoms.values + self.coarse_image.values * (1 - share_inside), self._grid)

    def set_additive(self, grid: Grid) -> None:
        """Give each line what an image on this grid does not explain."""
        elsewhere = self.elsewhere(share_inside(self._grid, grid.box)).values
        if elsewhere.any():
            projector = self.model.projector(self._grid, self.lines)
            for block in self.lines.blocks:
                block.additive[:] = projector.forward(elsewhere, [block])[0]

    @property
    def smooth_coarse_image(self) -> Image:
        return Image(smoothed(self.coarse_image.values, self._sensitivity, _COARSE_SMOOTHING_VOXELS), self._grid)

    def surroundings(self, inner: Grid, grid: Grid) -> Array:
        """The coarse image outside `inner`, on `grid`. Nothing is smoothed across the border, to be counted twice."""
        share = 1 - share_inside(self._grid, inner.box)
        values = smoothed(self.coarse_image.values, self._sensitivity * share, _COARSE_SMOOTHING_VOXELS)
        total, weight = (resample(Image(x, self._grid), grid) for x in (values * share, share))
        return np.divide(total, weight, out=np.zeros_like(total), where=weight > 1e-4)

    def in_units(self, image: Array, grid: Grid) -> Array:
        """Bq/ml if the duration is known, and else decays in each voxel, were every pair that interacts detected."""
        scale = 1000 / self.seconds / self.acceptance if self.seconds else grid.voxel_mm3
        image *= np.float32(scale / self._remaining)
        return image

    def _coarse(self, lines: ListModeData, sensitivity: Array, additive: bool = True) -> Array:
        if not len(lines):
            return np.zeros(self._grid.shape, np.float32)
        sample, projector = lines.sample(_COARSE_LINES), self.model.projector(self._grid, lines)
        if additive and self.scatter_and_randoms.values.any():
            sample = sample._replace(additive=projector.forward(self.scatter_and_randoms.values, [sample])[0])
        subsets = max(len(sample.endpoints) // _COARSE_SUBSET_LINES, 1)
        scaled = sensitivity * np.float32(len(sample.endpoints) / len(lines))
        start = np.full(self._grid.shape, len(lines) / sensitivity.sum(), np.float32)
        return osem(projector, [sample], scaled, start, _COARSE_UPDATES, min(subsets, _COARSE_UPDATES // 2))

    def _add_scatter_or_randoms(self, lines: ListModeData, weight: float, sensitivity: Array) -> None:
        image = self._coarse(lines, sensitivity, additive=False)
        smooth = smoothed(image, sensitivity, _BACKGROUND_SMOOTHING_VOXELS)
        # Tukey's twicing gives back what the smoothing took off the peak, where the subject is.
        smooth += np.maximum(smoothed(image - smooth, sensitivity, _BACKGROUND_SMOOTHING_VOXELS), -smooth)
        self.scatter_and_randoms.values[...] += weight * smooth

    def _simulate(self, events: int, rounds: int) -> int:
        """Find the acceptance, the scatter and the randoms. Returns how many lines were simulated."""
        model, view = self.model, self.model.scanner.view
        assert model.scanner.detector is not None and model.simulate is not None
        subject = Image(self.coarse_image.values * self.active, self._grid)
        geometric = model.sensitivity(self._grid, normalised=False)
        per_decay = float(np.vdot(subject.values, geometric) / subject.values.sum() / self._grid.voxel_mm3)
        seconds = self.seconds if model.has_dead_time else None
        activity_bq = self._rate_factor * len(self.lines) / per_decay / seconds if seconds else None
        before = step = 0.0
        for _ in range(rounds):
            simulated = model.simulate(subject, activity_bq, events)
            trues, scattered, randoms = kinds = [ListModeData.of(view, endpoints) for endpoints in simulated[1:]]
            if not len(trues):
                raise InputError(
                    f"threshold_kev: {model.scanner.detector.name} would see no pair above {model.window.low_kev:g} "
                    "keV at this rate. Check the threshold, the energy window and the duration."
                )
            weight = len(self.lines) / sum(map(len, kinds))
            if not (seconds and activity_bq):
                break
            # The rate of lines goes as some power of the activity, which dead time lowers and randoms raise.
            shortfall = np.log(weight * simulated.decays / seconds / activity_bq)
            if abs(shortfall) < _RATE_TOLERANCE:
                break
            power = np.clip((before - shortfall) / step, *_RATE_POWERS) if step else 1.0
            before, step = shortfall, shortfall / power
            activity_bq *= float(np.exp(step))
            self._rate_factor *= float(np.exp(step))
        self.scatter_and_randoms.values[...] = self._delayed_image
        self.acceptance = len(trues) / (simulated.decays * per_decay)
        if model.mu and model.scatter:
            self._add_scatter_or_randoms(scattered, weight, geometric)
            self.info["scatter_share"] = weight * len(scattered) / len(self.lines)
        if seconds and not self._has_delayed:
            self._add_scatter_or_randoms(randoms, weight, geometric)
            self.info["random_share"] = weight * len(randoms) / len(self.lines)
        return sum(map(len, kinds))


def subject_voxels(frames: list[Frame]) -> Array:
    """Of the coarse image's grid. A frame with few lines finds no subject, and would ask for the whole field."""
    most = max(len(frame.lines) for frame in frames)
    return np.any([frame.active for frame in frames if len(frame.lines) > most / 20], axis=0)


def subject_box(frames: list[Frame]) -> Array:
    voxels, model = np.argwhere(subject_voxels(frames)), frames[0].model
    centres = model.coarse_grid.origin_mm + model.coarse_grid.voxel_mm * [voxels.min(axis=0), voxels.max(axis=0)]
    return np.clip(widened(centres, 0.6 * model.coarse_grid.voxel_mm), *view_box(model.scanner.view))
