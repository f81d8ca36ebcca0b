"""Scanners drawn from a seed, and their lines, for the PET benchmarks."""

import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import photopeak
from photopeak import Detector, Lines
from photopeak.data.table import concatenate
from photopeak.detector.locate import locate
from photopeak.detector.placement import turned

BORES_MM = {
    "annulus": 60,
    "blocks": 120,
    "rows": 300,
    "pixels": 160,
    "heads": 100,
    "body": 700,
    "small": 70,
    "long": 200,
}
PIXEL_MM = 25 / 8
_EVENTS_AT_ONCE = 1_000_000


def draw_scanner(kind: str, random: np.random.Generator) -> Detector:
    if kind == "annulus":
        return photopeak.load_detector("annpet")
    radius, gap = BORES_MM[kind] / 2 * random.uniform(0.95, 1.05), random.uniform(1, 4)
    width = 25 if kind in ("small", "pixels") else 50
    sets: dict[str, Any] = {"crystal.front_mm": radius, "crystal.width_mm": width}
    sets["repeat.ring"] = int(math.pi / math.atan((width + gap) / 2 / radius))
    rows = {"rows": 3, "body": 4, "long": 5}.get(kind, 1)
    sets |= {"repeat.rows": rows, "repeat.row_pitch_mm": 50 + gap}
    if kind == "heads":
        sets |= {"repeat.ring": 2, "crystal.width_mm": 75, "acquisition.gantry_deg": list(range(0, 180, 30))}
    return photopeak.load_detector("block", sets)


def in_pixels(lines: Lines, detector: Detector) -> Lines:
    """The lines as a scanner of pixels would give them, without depths."""
    solid, (module, points) = detector.solid, locate(detector, lines["endpoints"].reshape(-1, 3))
    local = (np.floor(solid.to_local(points, np.zeros(len(points), int)) / PIXEL_MM) + 0.5) * PIXEL_MM * [1, 1, 0]
    ends = detector.placement.to_scanner(solid.centre + local @ solid.frames[0], module)
    return Lines({"endpoints": ends.reshape(-1, 6)}, acquisition=lines.acquisition)


def mirrored_into_crystals(ends: np.ndarray, lines: Lines, detector: Detector) -> np.ndarray:
    """Positioning keeps each of the ends [n, 6] between the sides of the crystal that was struck."""
    solid, placement = detector.solid, detector.placement
    degrees = np.repeat(lines["gantry_deg"], 2) if "gantry_deg" in lines else 0.0
    points, true_points = (turned(x.reshape(-1, 3), -degrees) for x in (ends, lines["endpoints"]))
    module = locate(detector, true_points)[0]
    points = np.einsum("nji,nj->ni", placement.rotations[module], points - placement.shifts[module])
    local = solid.to_local(points, np.zeros(len(points), int))
    moves = 2 * (np.clip(local, *solid.local_bounds) - local) * [not solid.is_ring, 1, 0]
    return turned(placement.to_scanner(points + moves @ solid.frames[0], module), degrees).reshape(-1, 6)


def simulated_lines(
    detector: Detector, source: dict[str, Any], count: int, seed: int, threads: int | None, kept: Path | None = None
) -> Lines:
    """At least `count` lines between true first interactions. A file at `kept` is used, or else written."""
    if kept and kept.exists():
        return photopeak.load(kept)
    parts, decays = [], 0
    for k in itertools.count():
        events = photopeak.simulate(
            detector, source, min(count, _EVENTS_AT_ONCE), optics="none", seed=1000 * seed + k, threads=threads
        )
        part = photopeak.convert(events, pairs=True)
        parts.append(part.read(slice(None), ["endpoints", "gantry_deg"]))
        decays += part.acquisition.decays
        if sum(len(batch["endpoints"]) for batch in parts) >= count:
            break
    lines = Lines(concatenate(parts), acquisition=replace(part.acquisition, decays=decays))
    if kept:
        photopeak.save(lines, kept)
    return lines
