"""The default calibration: mend the scan's faults, pool repeated directions, and restore the response."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak.calibration.drift import Drift, find_drift
from photopeak.calibration.exposure import Exposure
from photopeak.calibration.faults import exposure_ratios, faulty_bins
from photopeak.calibration.misplaced import misplaced_directions
from photopeak.calibration.outages import Outage, find_outages
from photopeak.calibration.reference_fit import ReferenceFit
from photopeak.calibration.restore import first_estimate, restore
from photopeak.data.sky_grid import distinct_directions, local_weights, spacing_deg, summing

_FEWEST_TO_TRANSFER = 8


class Calibration(NamedTuple):
    directions: Array  # each once
    rates: Array
    dead: Array
    hot: Array
    exposure_ratio: Array  # for each row of the scan
    error: float  # as a share of the raw scan's noise
    reference_share: float
    pointing_error: float  # the same as `error`, of the noise that looks like a turn of the source
    seconds: Array  # in each direction
    outages: list[Outage]
    misplaced: dict[int, Array]  # for each such row of the scan, the direction that it looks like
    drift: Drift  # of the rows that were kept

    def at(self, directions: Array) -> Array:
        """[direction, bin]: the rates as they are where they were measured, and interpolated elsewhere."""
        apart, nearest = KDTree(self.directions).query(directions)
        rates, between = self.rates[nearest], apart > 2e-4
        if between.any():
            rates[between] = np.maximum(local_weights(self.directions, directions[between]) @ self.rates, 0)
        return rates

    def worth_seconds(self, directions: Array) -> Array:
        """[2, direction]: of the raw scans that have as little noise, and that place a source as well."""
        errors = np.maximum([[self.error], [self.pointing_error]], 0.01)
        return self.seconds[KDTree(self.directions).query(directions)[1]] / errors**2

    def reaches(self, directions: Array) -> Array:
        return np.degrees(KDTree(self.directions).query(directions)[0]) < 1.5 * spacing_deg(self.directions)


def calibrate_scan(
    directions: Array,
    exposure: Exposure,
    times: Array,
    bins: tuple[int, ...],
    reference: Calibration | None,
    seed: int,
    threads: int | None,
) -> Calibration:
    """`times` are when the rows were measured, in any unit."""
    distinct, which = distinct_directions(directions)
    if outages := find_outages(exposure, np.argsort(times, stable=True), which):
        exposure = _filled(directions, exposure, outages, seed)
    pooled = _pool(exposure, which, len(distinct))
    rates = first_estimate(distinct, pooled)
    exposure_ratio = exposure_ratios(distinct, which, exposure, rates)
    twins = misplaced_directions(distinct, rates, pooled.seconds)
    wrong = np.flatnonzero(np.isin(which, list(twins)) & exposure.counts.any(axis=1))
    misplaced = {int(row): distinct[twins[which[row]]] for row in wrong}
    exposure_ratio[wrong] = 1
    kept = exposure_ratio > 0
    kept[wrong] = False
    counts, seconds, background = exposure if kept.all() else (x[kept] for x in exposure)
    seconds = seconds * exposure_ratio[kept, None]
    drift = find_drift(directions[kept], Exposure(counts, seconds, background), times[kept])
    if misplaced or np.any(exposure_ratio != 1) or np.any(drift.factors != 1):
        distinct, which = distinct_directions(directions[kept])
        pooled = _pool(Exposure(counts, seconds * drift.factors[:, None], background), which, len(distinct))
        rates = first_estimate(distinct, pooled)

    theirs = reference_fit = None
    if reference is not None:
        # Beyond the reference's reach, this scan's own first estimate stands in for it.
        theirs, reached = reference.at(distinct), reference.reaches(distinct)
        theirs[~reached] = rates[~reached] * (theirs[reached].sum() + 1e-30) / (rates[reached].sum() + 1e-30)
    sound = np.ones(rates.shape[1], bool) if reference is None else ~(reference.dead | reference.hot)
    dead, hot = faulty_bins(pooled, rates, bins, None if theirs is None else np.where(sound, theirs, np.nan))
    usable = sound & ~dead & ~hot
    if theirs is not None and len(distinct) >= _FEWEST_TO_TRANSFER and theirs[:, usable].any():
        reference_fit = ReferenceFit(distinct, bins, theirs, usable & theirs.any(axis=0))
    restored = restore(distinct, pooled, reference_fit, seed, threads)
    restored.rates[:, dead & ~pooled.counts.any(axis=0)] = 0
    return Calibration(
        distinct,
        restored.rates,
        dead,
        hot,
        exposure_ratio,
        restored.error,
        restored.reference_share,
        restored.pointing_error,
        pooled.seconds[:, 0],
        outages,
        misplaced,
        drift,
    )


def _filled(directions: Array, exposure: Exposure, outages: list[Outage], seed: int) -> Exposure:
    """With counts drawn from an interpolation of the other directions. The denoiser expects Poisson noise in all."""
    counts, rng = exposure.counts.copy(), np.random.default_rng(seed)
    for rows, bins in outages:
        failed = np.concatenate([other.rows for other in outages if np.isin(other.bins, bins).any()])
        sound = np.setdiff1d(np.flatnonzero(exposure.counts.any(axis=1)), failed)
        if not len(sound):
            continue
        distinct, which = distinct_directions(directions[sound])
        rates = first_estimate(distinct, _pool(Exposure(*(x[sound] for x in exposure)), which, len(distinct)))
        expected = np.maximum(local_weights(distinct, directions[rows]) @ rates[:, bins], 0) * exposure.seconds[rows]
        counts[np.ix_(rows, bins)] = rng.poisson(expected + exposure.background[np.ix_(rows, bins)])
    return exposure._replace(counts=counts)


def _pool(exposure: Exposure, which: Array, groups: int) -> Exposure:
    adding = summing(which, groups)
    return Exposure(*((adding @ x).astype(np.float32) for x in exposure))
