"""A user's lines, read in batches into time frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, check_count
from photopeak.data.acquisition import Acquisition
from photopeak.data.lines import Lines
from photopeak.data.table import Batch, take
from photopeak.reconstruction.pet.list_mode_data import ListModeData
from photopeak.reconstruction.pet.scanner import Scanner, is_usable, turn_lines
from photopeak.reconstruction.pet.time_of_flight import Timing

MOST_LINES = 200_000_000
_MOST_FRAMES = 1000
_CHECKED_LINES = 5000


class Frames(NamedTuple):
    edges_s: Array
    start_ns: float  # the time of second 0


def time_frames(frames: int | Sequence[float], lines: Lines, acquisition: Acquisition) -> Frames:
    start_ns, seconds = acquisition.start_ns or 0.0, acquisition.elapsed_s
    if "time_ns" not in lines or seconds is None:
        raise InputError(f"{lines.origin} has no times, so it cannot be cut into frames. Add a column time_ns.")
    if isinstance(frames, int | np.integer):
        check_count("frames", int(frames), most=_MOST_FRAMES)
        return Frames(np.linspace(0, seconds, int(frames) + 1), start_ns)
    edges = np.asarray(frames, float)
    if not (edges.ndim == 1 and 2 <= len(edges) <= _MOST_FRAMES + 1 and np.all(np.diff(edges) > 0) and edges[0] >= 0):
        raise InputError("frames: give their number, or their edges in seconds, rising from 0 or more, like 0,5,20.")
    if edges[-2] >= seconds:
        raise InputError(
            f"frames: the last begins at {edges[-2]:g} s, but {lines.origin} ends after {seconds:.4g} s. Leave it out."
        )
    return Frames(np.minimum(edges, seconds), start_ns)


def read_list_mode(
    lines: Lines, scanner: Scanner, frames: Frames | None, uncertainty: bool = False, timing: Timing | None = None
) -> tuple[list[ListModeData], list[ListModeData]]:
    """Each frame's prompt lines, and its delayed ones. Only the first get times of flight."""
    if len(lines) > MOST_LINES:
        raise InputError(f"{lines.origin} holds over {MOST_LINES:,} lines, which is the limit. Split it.")
    count = len(frames.edges_s) - 1 if frames else 1
    sets = [ListModeData(scanner.view) for _ in range(2 * count)]
    names = ["endpoints", "delayed", "gantry_deg"]
    if uncertainty:
        names.append("sigmas")
    if frames:
        names.append("time_ns")
    if timing:
        names += ["tof_ps", "tof_sigma_ps"]
    random = np.random.default_rng(0)
    for batch in lines.batches(names):
        endpoints = _spread(batch, scanner, random) if scanner.pixels else batch["endpoints"]
        if timing:
            batch = batch | {"tof": timing.places(batch, endpoints)}
        batch = batch | {"endpoints": endpoints}
        if scanner.turns_endpoints:
            batch = _in_scanner_frame(batch)
        which = np.zeros(len(batch["endpoints"]), int)
        if frames:
            seconds = (batch["time_ns"] - frames.start_ns) / 1e9
            which = np.searchsorted(frames.edges_s[1:-1], seconds, "right")
            which[~((seconds >= frames.edges_s[0]) & (seconds <= frames.edges_s[-1] * (1 + 1e-12)))] = -2 * count
        if "delayed" in batch:
            which[batch["delayed"] != 0] += count
        present = np.flatnonzero(np.bincount(which[which >= 0]))
        for k in present:
            part = batch if np.all(which == k) else take(batch, which == k)
            sets[k].add(part["endpoints"], part.get("sigmas"), part.get("tof") if k < count else None)
    fullest = max(sets[:count], key=len)
    if not len(fullest) and any(map(len, sets)):
        raise InputError(f"{lines.origin}: every line is marked as delayed. Give prompt lines a 0 there.")
    if not len(fullest):
        raise InputError(
            f"{lines.origin}: no line crosses the field of view{' in these frames' if frames else ''}. "
            "Give endpoints in mm in the scanner's frame, whose axis is z."
        )
    scanner.check_lines(fullest.sample(_CHECKED_LINES).endpoints, lines.origin)
    return sets[:count], sets[count:]


def _spread(batch: Batch, scanner: Scanner, random: np.random.Generator) -> Array:
    """The endpoints, each somewhere in its pixel. Those of useless lines stay, to be counted as what they are."""
    assert scanner.pixels is not None
    endpoints = batch["endpoints"].astype(float)
    rows = is_usable(endpoints)
    has_turned = "gantry_deg" in batch and scanner.detector and not scanner.turns_endpoints
    angles = batch["gantry_deg"][rows] if has_turned else 0.0
    at_rest = turn_lines(endpoints[rows], -angles).reshape(-1, 3)
    endpoints[rows] = turn_lines(scanner.pixels.spread(at_rest, random), angles)
    return endpoints


def _in_scanner_frame(batch: Batch) -> Batch:
    angles = batch["gantry_deg"]
    changed = {"endpoints": turn_lines(batch["endpoints"], angles)}
    if "sigmas" in batch:
        parts = [turn_lines(batch["sigmas"] * np.tile(axis, 2), angles) for axis in np.eye(3)]
        changed["sigmas"] = np.linalg.norm(parts, axis=0)
    return batch | changed
