"""Beam scans: their positions, and where the stage that moved the beam has its zero."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.solid import Solid
from photopeak.positioning.lab.channel_calibration import Neighbourhood
from photopeak.positioning.lab.corrections import face_axes

FEWEST_BEAMS = 4  # to hold one out
_EVENTS_A_BEAM = 10  # with fewer, labels are each event's own
_HELD_OUT_SHARE = 0.15
_COUNT_ERROR = 0.05  # beyond chance: the source's decay, escape near the edges
_STEP_MM, _SEARCH_MM = 0.01, 4.0


class Stage(NamedTuple):
    offset: Array  # [3]: the labels less the module's coordinates
    basis: dict[str, str]  # what each axis's offset rests on
    profiles: dict[str, Array]  # [2, position]: the stage's coordinate, and the events there


def number_beams(labels: Array) -> Array | None:
    """Each event's beam position, counting from 0; None if the labels are no scan."""
    keys = np.nan_to_num(labels.astype(np.float32) + 0.0, nan=np.inf)
    beams = np.unique(np.ascontiguousarray(keys).view("V12").ravel(), return_inverse=True)[1]
    return beams if (beams.max() + 1) * _EVENTS_A_BEAM <= len(labels) else None


def hold_out(labels: Array, beams: Array | None, seed: int) -> Array:
    """Whole beam positions, since a network that is tested on its own grid only shows that it remembers the grid.

    They are taken from inside the scan where possible.
    """
    random = np.random.default_rng(seed)
    if beams is None:
        return random.random(len(labels)) < min(_HELD_OUT_SHARE, 20_000 / len(labels))
    numbers, first = np.unique(beams, return_index=True)
    if len(numbers) < FEWEST_BEAMS:
        return np.zeros(len(labels), bool)
    places = labels[first]
    low, high = np.fmin.reduce(places), np.fmax.reduce(places)
    is_outermost = np.any(((places == low) | (places == high)) & (low < high), axis=1)
    order = np.argsort(random.random(len(numbers)) + is_outermost)
    count = min(_HELD_OUT_SHARE * len(numbers), np.sum(~is_outermost) / 3)
    return np.isin(beams, numbers[order[: max(round(count), 1)]])


def light_centres(channels: Neighbourhood, light: Array) -> Array:
    """Rough positions that need no model: the centre of the light above the mean."""
    weights = np.maximum(light - light.mean(axis=1, keepdims=True), 0) ** 2 + 1e-12
    return weights @ channels.windows.detector.readout.positions.astype(np.float32) / weights.sum(axis=1)[:, None]


def fit_stage(
    solid: Solid, labels: Array, beams: Array, rough: Array, rough_error_mm: float, beam_mm: float, origin: str
) -> Stage:
    """The offset follows from the fall in counts where the beam leaves the crystal. A scan that stays inside keeps
    its labels, unless the `rough` positions of its events contradict them."""
    stage = Stage(np.zeros(3), {}, {})
    _, first, counts = np.unique(beams, return_index=True, return_counts=True)
    middles = np.array([np.median(part, axis=0) for part in np.split(rough[np.argsort(beams)], counts.cumsum()[:-1])])
    for axis, (low, high) in zip(face_axes(solid), solid.local_bounds.T, strict=False):
        known, name = np.isfinite(labels[first, axis]), "xyz"[axis]
        if not known.any():
            continue
        values, events, centre = labels[first[known], axis].astype(float), counts[known], solid.centre[axis]
        lit = events >= 0.5 * np.quantile(events, 0.75)
        by_light = _offset_by_light(values[lit], middles[known][lit] - solid.centre, axis, high - low, origin) - centre
        steps = np.unique(values)
        profile = np.array([np.quantile(events[values == step], 0.75) for step in steps])
        stage.profiles[name] = np.array([steps, profile])
        guess, basis = (0.0, "labels") if abs(by_light) < rough_error_mm else (by_light, "light")
        trials = by_light + np.arange(-_SEARCH_MM, _SEARCH_MM, _STEP_MM)
        misfit = _edge_misfit(steps - centre - trials[:, None], profile, high, beam_mm)
        if misfit.min() < 3 * len(steps):
            allowed = trials[misfit < misfit.min() + 4]
            if np.ptp(allowed) < max(beam_mm, 0.5):
                guess, basis = trials[misfit.argmin()], "edges"
            elif not allowed[0] <= guess <= allowed[-1]:  # the edges lie somewhere between two positions
                guess, basis = np.clip(by_light, allowed[0], allowed[-1]), "edges and light"
        stage.offset[axis], stage.basis[name] = guess, basis
    return stage


def _offset_by_light(labels: Array, found: Array, axis: int, width: float, origin: str) -> float:
    """The label at which the light lies in the middle."""
    if max(np.ptp(labels), np.ptp(found[:, axis])) < 0.15 * width or not np.ptp(labels):
        return float(np.median(labels - found[:, axis]))
    slope, offset = np.polyfit(labels - labels.mean(), found[:, axis], 1)
    if not 0.25 < slope < 2:
        raise InputError(
            f"{origin}: as the label {'xyz'[axis]} rises by 1, the light moves {slope:.2f} mm along the module's "
            f"{'xyz'[axis]}. Give labels in mm in the module's frame (`convert --axes` turns them), and check the "
            "channel map against `photopeak show`."
        )
    return float(labels.mean() - offset / slope)


def _edge_misfit(places: Array, counts: Array, half_width: float, beam_mm: float) -> Array:
    """Chi-square of counts as a background plus a beam, for each row of places; infinite if no edge shows."""
    on = ndtr((half_width - np.abs(places)) / max(beam_mm / 3, 0.1))
    mean = on.mean(axis=1, keepdims=True)
    beam = (on - mean) @ counts / np.maximum(np.sum((on - mean) ** 2, axis=1), 1e-9)
    beam = np.minimum(beam, on @ counts / np.maximum(np.sum(on**2, axis=1), 1e-9))  # the background is not negative
    background = counts.mean() - beam * mean[:, 0]
    squares = np.sum((background[:, None] + beam[:, None] * on - counts) ** 2, axis=1)
    shows = (beam > background) & (counts.min() < 0.7 * np.median(counts[counts >= counts.mean()]))
    return np.where(shows, squares / (counts.max() + (_COUNT_ERROR * counts.max()) ** 2), np.inf)
