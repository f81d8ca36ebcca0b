"""The counts that a manufactured imager is expected to record from a far source."""

import math
from collections.abc import Iterator

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.cluster import Scheduler, spread
from photopeak._core.errors import InputError
from photopeak._core.parallel import ordered_map
from photopeak._core.progress import progress
from photopeak.data.scan import unit_vectors
from photopeak.simulation.imager.exposure import FULL_SCAN_SECONDS, exposure, resolution_at_662
from photopeak.simulation.imager.far_field import FarField
from photopeak.simulation.imager.shading import Shading
from photopeak.simulation.imager.unit import ImagerUnit

_SURVEY_PRIMARIES = 1 << 13


class ImagerScan:
    """Rates are [direction, bar, bar, depth bin], per second."""

    def __init__(self, field: FarField, unit: int, threads: int | None) -> None:
        self._field, self._threads, self._shading = field, threads, Shading(field)
        self.exposure, fwhm = exposure(field.detector, field.isotope), resolution_at_662(field.detector, field.isotope)
        self._design, self.unit = (ImagerUnit(field, number, self.exposure.window_kev, fwhm) for number in (0, unit))
        self.bins = self.unit.bins

        # One brief look round the hemisphere gives the mean rates, whatever directions are asked for.
        towards = self._towards(*np.meshgrid([0, 30, 60, 90], [5, 25, 45, 65, 85]), tilted=False)
        weights = np.repeat([[1, 2, 2, 1]], 5, axis=0).ravel() * field.area_mm2(towards) / _SURVEY_PRIMARIES / 30
        survey = [field.transport(direction, _SURVEY_PRIMARIES, k) for k, direction in enumerate(towards)]
        self._survey = np.tensordot(weights, survey, 1).astype(np.float32)  # per unit of fluence
        counts, variance = (self._design.binned(self._design.in_window(self._survey, n), n).sum() for n in (1, 2))
        self._per_mm2_s, self._variance_per_count = self.exposure.per_mm2_s, float(variance / max(counts, 1e-30))

    def expected(
        self, theta_deg: Array, phi_deg: Array, truth_noise: float, scheduler: Scheduler = None
    ) -> tuple[Array, float]:
        """The rates from the cached response, and their own noise in units of a full scan's."""
        field, unit = self._field, self.unit
        towards = self._towards(theta_deg, phi_deg, tilted=False)
        folded, which = field.fold(towards)
        true = self._towards(theta_deg, phi_deg, tilted=True)
        folding = np.mean(0.5 ** np.sum(towards == 0, axis=1))  # a direction in a mirror plane is its own image
        if not self._variance_per_count:
            raise InputError(f"{field.detector.origin}: no count falls in the energy window. Widen its window_kev.")
        wanted = FULL_SCAN_SECONDS * self._per_mm2_s * self._variance_per_count * folding / truth_noise**2
        kept = list(field.kept(folded, float(f"{wanted:.1e}"), self._threads, scheduler))

        def mirror_images(k: int) -> Iterator[tuple[int, Array, Array]]:
            counts, per_mm2 = kept[k]
            design, scale = self._shading.counts(folded[k], 0 * unit.shifts_mm), self._per_mm2_s / per_mm2
            for row in np.flatnonzero(which == k):
                seen, images = field.unfold(counts, folded[k], towards[row])
                change = self._change(seen, field.unfold(design, folded[k], towards[row])[0], true[row])
                rate = unit.binned(unit.in_window(seen) + change).clip(0) * scale
                yield int(row), rate, unit.binned(unit.in_window(seen, 2), 2) * scale**2 / images

        rates, variances = np.zeros((2, len(towards), *unit.bins))
        for rows in ordered_map(lambda k: list(mirror_images(k)), range(len(folded)), self._threads):
            for row, rate, variance in rows:
                rates[row], variances[row] = rate, variance
        rates += self._noise_triggers
        return rates, math.sqrt(np.mean(FULL_SCAN_SECONDS**2 * variances / (FULL_SCAN_SECONDS * rates + 1)))

    def measured(
        self, theta_deg: Array, phi_deg: Array, seconds: Array, rng: np.random.Generator, scheduler: Scheduler = None
    ) -> Array:
        """Counts from gamma rays that are transported for this one measurement, at the mount's true tilt."""
        field, unit = self._field, self.unit
        towards = self._towards(theta_deg, phi_deg, tilted=True)

        def one(job: tuple[int, np.random.Generator]) -> Array:
            row, own = job
            primaries = own.poisson(self._per_mm2_s * seconds[row] * field.area_mm2(towards[row]))
            counts = field.transport(towards[row], primaries, int(own.integers(2**62)))
            passed = unit.draw_window(counts, own)
            change = self._change(counts, self._shading.counts(towards[row], 0 * unit.shifts_mm), towards[row])
            kept = np.maximum(passed + np.floor(change + own.random(change.shape)).astype(int), 0)
            return unit.draw_bins(kept, own) + own.poisson(self._noise_triggers * seconds[row])

        found = []
        with progress(f"Transporting {field.isotope}", len(towards)) as done:
            for counts in spread(one, enumerate(rng.spawn(len(towards))), self._threads, scheduler):
                found.append(counts)
                done(len(found))
        return np.array(found)

    @property
    def _noise_triggers(self) -> Array:
        rates = self._design.binned(self._design.in_window(self._survey)) * self._per_mm2_s
        for axis in range(3):  # the survey looked from one side
            rates = (rates + np.flip(rates, axis)) / 2
        return self.unit.hot * rates

    def _towards(self, theta_deg: Array, phi_deg: Array, tilted: bool) -> Array:
        """The scan's pole is the scanner's -y, and phi runs from +x to +z."""
        x, z, minus_y = unit_vectors(theta_deg, phi_deg).reshape(-1, 3).T
        towards = np.column_stack([x, -minus_y, z]) @ self._field.to_array.T
        return self.unit.tilt.apply(towards) if tilted else towards.round(12)

    def _change(self, counts: Array, design: Array, true: Array) -> Array:
        """[bar, bar, slice]: what this unit's placement adds to `counts`, whose shading was `design`."""
        if not self.unit.shifts_mm.any():
            return np.zeros(design.shape)
        spectrum = counts.sum(axis=(0, 1, 2), keepdims=True) / design.sum()
        return self.unit.in_window(spectrum) * (self._shading.counts(true, self.unit.shifts_mm) - design)
