"""Times of flight: where they place each decay along its line, and whether they agree with the lines themselves."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.invocation import warn
from photopeak.data.lines import MM_PER_TOF_PS, Lines
from photopeak.data.table import Batch, numbered
from photopeak.options.reconstruct import TOF_WIDTHS_PS, ReconstructOptions
from photopeak.reconstruction.operators.projector import Block, LineProjector
from photopeak.reconstruction.pet.field import smoothed
from photopeak.reconstruction.pet.list_mode_data import ListModeData
from photopeak.reconstruction.pet.osem import osem
from photopeak.reconstruction.pet.system_model import SystemModel

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
_UNITS = {1.0: "ps", 1e3: "ns", 1e12: "seconds", 1e-3: "fs"}  # by their ps
_WIDTHS = 0.25, 0.5, 1.0, 2.0, 4.0  # times the stated one
_STRAY_SHARES = np.array([0.003, 0.03, 0.15, 0.4, 0.7, 0.95])  # of lines whose times say nothing, as randoms' do
_CLEARLY = 5.0  # standard errors
_NOTABLE_GAIN = 0.03  # in a line's log likelihood: what a point source gains from mending a width by a sixth
_FEWEST_LINES, _IMAGED_LINES, _UPDATES = 100, 30_000, 12


class Timing(NamedTuple):
    usual_sigma_ps: float  # of lines without a width of their own; 0 if their times are not used

    def places(self, batch: Batch, endpoints: Array) -> Array:
        """[line, 2], as `Block.tof`, along `endpoints`: the batch's own, or those spread over their pixels."""
        sigmas = batch.get("tof_sigma_ps", np.zeros(len(endpoints)))
        with np.errstate(invalid="ignore", over="ignore"):
            places = np.column_stack([batch["tof_ps"], np.where(_has_width(sigmas), sigmas, self.usual_sigma_ps)])
            places = (MM_PER_TOF_PS * places).astype(np.float32)
            if endpoints is not batch["endpoints"]:  # the middle has moved, but the decay has not
                moves, way = endpoints - batch["endpoints"], endpoints[:, 3:] - endpoints[:, :3]
                places[:, 0] -= np.sum((moves[:, :3] + moves[:, 3:]) * way, axis=1) / 2 / np.linalg.norm(way, axis=1)
        places[~np.isfinite(places).all(axis=1)] = 0
        return places


def _has_width(sigmas_ps: Array) -> Array:
    return (sigmas_ps > 0) & np.isfinite(sigmas_ps)


def find_timing(lines: Lines, options: ReconstructOptions) -> Timing | None:
    """None if no times of flight are to be used."""
    if "tof_ps" not in lines and options.tof_fwhm_ps:
        raise InputError(f"tof_fwhm_ps: {lines.origin} has no times of flight. Add a column tof_ps, or leave it out.")
    if "tof_ps" not in lines or not options.tof or options.pet_method != "mlem":
        return None
    with_width = without_width = 0
    for start, batch in numbered(lines.batches(["tof_ps", "tof_sigma_ps", "delayed"])):
        is_timed = np.isfinite(batch["tof_ps"]) & (batch.get("delayed", 0) == 0)
        sigmas = batch.get("tof_sigma_ps", np.full(len(is_timed), np.nan))
        is_zero = is_timed & (sigmas <= 0)
        if is_zero.any() and not options.tof_fwhm_ps:
            raise InputError(
                f"{lines.origin}: tof_sigma_ps is {sigmas[is_zero][0]:g} in line {start + is_zero.argmax():,}, but a "
                "time of flight needs a width above zero. Mend it, or give --tof-fwhm-ps or --no-tof."
            )
        own = sigmas[is_timed & _has_width(sigmas)]
        if len(own) and not TOF_WIDTHS_PS[0] <= FWHM_PER_SIGMA * np.median(own) <= TOF_WIDTHS_PS[1]:
            raise InputError(
                f"{lines.origin}: tof_sigma_ps is about {np.median(own):.3g}, which looks like another unit. Give it "
                "and tof_ps in ps, or use --no-tof."
            )
        with_width, without_width = with_width + len(own), without_width + np.count_nonzero(is_timed) - len(own)
    if options.tof_fwhm_ps:
        if not without_width:
            warn(f"{lines.origin}: no time of flight lacks a width, so --tof-fwhm-ps is not used.")
        return Timing(options.tof_fwhm_ps / FWHM_PER_SIGMA)
    if without_width:
        warn(
            f"{lines.origin}: the times of flight of {without_width:,} lines have no width, and are not used. Give "
            "--tof-fwhm-ps to use them, or --no-tof."
        )
    return Timing(0.0) if with_width else None


def randoms_reach_mm(prompts: Block, random_share: float) -> float:
    """The coincidence window as a length along a line. Randoms fill it evenly, and are all that its far ends hold."""
    offsets, tail = prompts.tof[prompts.tof[:, 1] > 0], 0.01
    if not len(offsets):
        return math.inf
    low, high = np.quantile(offsets[:, 0], [tail * min(random_share, 1), 1 - tail * min(random_share, 1)])
    return float(max((high - low) / (1 - 2 * tail), offsets[:, 1].mean()))


class _Reading(NamedTuple):
    """A way to read the times, and each line's log likelihood under it."""

    scale: float
    width: float
    logs: Array

    def beats(self, other: "_Reading") -> bool:
        gains = self.logs - other.logs
        return bool(gains.sum() > _CLEARLY * math.sqrt(np.sum(gains**2)))


def check_times(lines: ListModeData, model: SystemModel, origin: str) -> None:
    """Refuse times that another sign or unit explains clearly better, and warn of such a width.

    An image made without the times says where along its line each decay may have been. That predicts its time.
    """
    sample, sensitivity = lines.sample(_IMAGED_LINES), model.coarse_sensitivity
    sample, projector = Block.of(sample.endpoints, sample.tof), LineProjector(model.coarse_grid, model.threads)
    image = osem(projector, [sample.untimed], sensitivity, np.ones_like(sensitivity), _UPDATES, 1)
    image = smoothed(image, sensitivity, 1.0)  # its noise would speak for a wider Gaussian
    (whole,) = projector.forward(image, [sample.untimed])
    rows = np.flatnonzero((sample.tof[:, 1] > 0) & (whole > 0))
    if len(rows) < _FEWEST_LINES:
        return
    sample, whole = sample.take(rows), whole[rows].astype(float)
    if not (spread := float(np.ptp(np.quantile(sample.tof[:, 0], [0.002, 0.998])))):
        raise InputError(f"{origin}: tof_ps is the same in all lines. Give each its time of flight, or use --no-tof.")

    def read(scale: float, width: float) -> _Reading:
        (along,) = projector.forward(image, [sample._replace(tof=sample.tof * np.float32([scale, width]))])
        logs = np.log(np.outer(1 - _STRAY_SHARES, abs(scale) * along / whole) + _STRAY_SHARES[:, None] / spread)
        return _Reading(scale, width, logs[logs.sum(axis=1).argmax()])

    def best(readings: list[_Reading]) -> _Reading:
        return max(readings, key=lambda reading: reading.logs.sum())

    as_given = {width: read(1.0, width) for width in _WIDTHS}
    own = best(list(as_given.values()))
    scales = [sign * unit for unit, sign in itertools.product(_UNITS, (1, -1))][1:]
    others = [read(scale, 1.0) for scale in scales] + [read(-1.0, width) for width in _WIDTHS if width != 1]
    if (other := best(others)).beats(own):
        faults = [] if abs(other.scale) == 1 else [f"are in the wrong unit: they look like {_UNITS[abs(other.scale)]}"]
        if other.beats(best([reading for reading in (own, *others) if reading.scale > 0])):
            faults.append("have the wrong sign")
        raise InputError(
            f"{origin}: the times of flight {', and '.join(faults)}. Give tof_ps in ps, as the arrival at end 1 minus "
            "that at end 2, or use --no-tof."
        )
    # The image's own blur passes for some of the width, so only a width well above a voxel can be called too large.
    sigma_mm = float(np.median(sample.tof[:, 1]))
    is_too_wide = own.width == _WIDTHS[0] and sigma_mm > 2 * model.coarse_grid.voxel_mm[0]
    matters = np.mean(own.logs - as_given[1.0].logs) > _NOTABLE_GAIN
    if (own.width > 1 or is_too_wide) and matters and own.beats(as_given[1.0]):
        warn(
            f"{origin}: the times of flight look {'sharper' if is_too_wide else 'wider'} than their stated "
            f"{FWHM_PER_SIGMA * sigma_mm / MM_PER_TOF_PS:.0f} ps FWHM, which distorts the image. Check the width."
        )
