"""`measure position`: estimates against labels."""

from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.events import EVENT_CLASSES, SCATTERED, Events
from photopeak.data.light import face_labels
from photopeak.detector.model import Detector
from photopeak.metrics.crystal_identification import crystal_identification
from photopeak.metrics.error_shape import regions, uncertainty_summary
from photopeak.metrics.position_error import LOCAL_AXES, error_summary, local_errors


class PositionErrors(NamedTuple):
    summary: dict[str, Any]
    places: Array  # [event, 3], in mm along `axes`
    errors: Array  # the same
    axes: tuple[str, ...]


def position_errors(
    estimates: Events, truth: Events, described: Detector | None, threshold_kev: float, beam_mm: float | None = None
) -> PositionErrors:
    """Labels that lack a coordinate are a beam's, by default of 1 mm. Their errors also come without its width."""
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
    true = face_labels(true, described) if described else true
    is_partial = not np.isfinite(true).all(axis=1).any()
    energies = None
    if "deposit_kev" in truth:
        energies = truth["deposit_kev"]
    elif is_partial and "energy_kev" in estimates:
        energies = estimates["energy_kev"]
    above = np.ones(len(truth), bool) if energies is None else energies >= threshold_kev
    keep = above & np.isfinite(found).all(axis=1) & (np.isfinite(true).sum(axis=1) >= (1 if is_partial else 3))
    if not keep.any():
        raise InputError(
            f"{truth.origin}: no event of {threshold_kev:g} keV or more has both an estimated and a true "
            "position. Lower --threshold-kev, or check the labels."
        )
    found, true = found[keep], true[keep]
    places, errors, axes, groups = true, found - true, ("x", "y", "z"), {}
    if "event_class" in truth:
        classes = truth["event_class"][keep]
        groups["classes"] = {name: classes == code for code, name in EVENT_CLASSES.items()}
    if described:  # an unknown coordinate takes the estimate's value for the turn, and is then unknown again
        filled = np.where(np.isfinite(true), true, found)
        (places, errors), axes = local_errors(described.solid, found, filled), LOCAL_AXES
        groups |= {
            name: rows
            for name, rows in regions(described.solid, places).items()
            if not (is_partial and name == "depths")
        }
        if is_partial:
            frames = described.solid.frames[described.solid.sector(filled)]
            errors[np.einsum("nij,nj->ni", frames**2, np.isnan(true)) > 0.5] = np.nan
    summary = error_summary(errors, axes, groups)
    if described and not is_partial and (shares := crystal_identification(described.solid, found, true)):
        summary["identification"] = shares
    if is_partial or beam_mm is not None:
        from photopeak.metrics.beam_width import beam_errors  # SciPy is slow to import

        summary["beam"] = beam_errors(errors, axes, 1.0 if beam_mm is None else beam_mm)
    if "sigma" in estimates:
        wide = estimates["sigma_95"][keep] if "sigma_95" in estimates else None
        summary |= uncertainty_summary(found - true, estimates["sigma"][keep], wide)
    if "compton" in estimates and "event_class" in truth:
        summary["compton_flag_right"] = float(np.mean((estimates["compton"][keep] > 0.5) == (classes & SCATTERED > 0)))
    if energies is not None:
        summary |= {"threshold_kev": threshold_kev, "events_below_threshold": int(np.sum(~above))}
    summary["events_without_position"] = int(above.sum() - keep.sum())
    return PositionErrors(summary, places, errors, axes)
