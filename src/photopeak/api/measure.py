"""The `measure` command."""

from typing import Any

import numpy as np

from photopeak.api.files import TableLike, obtain
from photopeak.data.events import THRESHOLD_KEV, Events
from photopeak.data.image import Image
from photopeak.detector.model import DetectorLike, load_detector
from photopeak.errors import InputError, check_choice, check_not_negative
from photopeak.metrics.position_error import LOCAL_AXES, error_summary, local_errors

_FILES = {"position": "the positions, then the truth unless they carry it", "fwhm": "one image"}


def measure(
    kind: str,
    *files: TableLike | Image,
    detector: DetectorLike | None = None,
    threshold_kev: float = THRESHOLD_KEV,
) -> dict[str, Any]:
    """Figures of merit.

    `measure("position", positions, truth)` gives the errors of events whose true deposit, where known,
    reaches `threshold_kev`. `measure("fwhm", image)` gives the places and widths of point sources.
    """
    check_choice("kind", kind, _FILES)
    check_not_negative("threshold_kev", threshold_kev)
    if not 1 <= len(files) <= (2 if kind == "position" else 1):
        raise InputError(f"measure {kind} got {len(files)} files. Give {_FILES[kind]}.")
    if kind == "fwhm":
        return _point_sources(obtain(files[0], Image))
    estimates = obtain(files[0], Events)
    truth = obtain(files[1], Events) if len(files) > 1 else estimates
    return _position_errors(estimates, truth, detector, threshold_kev)


def _point_sources(image: Image) -> dict[str, Any]:
    from photopeak.metrics.peaks import find_peaks  # SciPy is slow to import

    if not (np.isfinite(image.values).all() and image.values.max() > 0):
        raise InputError("the image is blank or holds NaN, so it has no peak. Reconstruct it again.")
    return {"voxel_mm": image.grid.voxel_mm.tolist(), "peaks": find_peaks(image)}


def _position_errors(
    estimates: Events, truth: Events, detector: DetectorLike | None, threshold_kev: float
) -> dict[str, Any]:
    label = "first_position" if "first_position" in truth or truth is estimates else "position"
    if "position" not in estimates:
        raise InputError(f"{estimates.origin} holds no estimated positions. Give the output of `position` first.")
    if label not in truth or (label == "position" and "sigma" in truth):
        raise InputError(f"{truth.origin} holds no true positions. Give the labelled events as a second file.")
    if len(estimates) != len(truth) or (
        "event_id" in estimates and "event_id" in truth and np.any(estimates["event_id"] != truth["event_id"])
    ):
        raise InputError(
            f"{estimates.origin} ({len(estimates):,} rows) and {truth.origin} ({len(truth):,} rows) are not "
            "the same events. Give the file that was positioned."
        )
    found, true = estimates["position"].astype(float), truth[label].astype(float)
    above = truth["deposit_kev"] >= threshold_kev if "deposit_kev" in truth else np.ones(len(truth), bool)
    keep = above & np.isfinite(found + true).all(axis=1)
    if not keep.any():
        raise InputError(
            f"{truth.origin}: no event of {threshold_kev:g} keV or more has both an estimated and a true "
            "position. Lower --threshold-kev, or check the labels."
        )
    known = detector or estimates.info.get("detector") or truth.info.get("detector")
    errors, axes = (found - true)[keep], ("x", "y", "z")
    if known:
        errors, axes = local_errors(load_detector(known).solid, found[keep], true[keep])[1], LOCAL_AXES
    summary = error_summary(errors, axes, truth["event_class"][keep] if "event_class" in truth else None)
    if "sigma" in estimates:
        summary["within_one_sigma"] = float(np.mean(np.abs(found - true)[keep] <= estimates["sigma"][keep]))
    if "deposit_kev" in truth:
        summary |= {"threshold_kev": threshold_kev, "events_below_threshold": int(np.sum(~above))}
    return summary | {"events_without_position": int(above.sum() - keep.sum())}
