"""Uniform water cylinders in scanners drawn from a seed, reconstructed with default settings.

    python benchmarks/pet_accuracy.py [--events N] [--seed N] [--methods mlem fbp] [KIND ...]

For each image it prints the mean over the truth, and the worst departure of any ring, sector and plane from the truth.
"""

import argparse
import math
from typing import Any

import numpy as np

import photopeak
from photopeak import Detector, Image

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
_PARTS = 6  # of each of the three kinds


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


def in_pixels(lines: photopeak.Lines, detector: Detector, pitch_mm: float) -> photopeak.Lines:
    """The lines as a scanner of such pixels would give them, without depths."""
    from photopeak.detector.locate import locate

    solid, (module, points) = detector.solid, locate(detector, lines["endpoints"].reshape(-1, 3))
    local = (np.floor(solid.to_local(points, np.zeros(len(points), int)) / pitch_mm) + 0.5) * pitch_mm * [1, 1, 0]
    ends = detector.placement.to_scanner(solid.centre + local @ solid.frames[0], module)
    return photopeak.Lines({"endpoints": ends.reshape(-1, 6)}, acquisition=lines.acquisition)


def parts(image: Image, centre: np.ndarray, radius: float, length: float) -> dict[str, np.ndarray]:
    """The means of rings, sectors and planes, within 0.8 of the cylinder's radius and length."""
    x, y, z = (axis - middle for axis, middle in zip(np.ix_(*image.grid.axes), centre, strict=True))
    rings, sectors, planes = np.broadcast_arrays(
        np.hypot(x, y) / (0.8 * radius), np.arctan2(y, x) / (2 * np.pi) % 1, z / (0.8 * length) + 0.5
    )
    inside = (rings < 1) & (planes >= 0) & (planes < 1)
    found = {"mean": image.values[inside].mean(keepdims=True)}
    for name, place in (("ring", rings), ("sector", sectors), ("plane", planes)):
        labels = np.minimum(place[inside] * _PARTS, _PARTS - 1).astype(int)
        found[name] = np.bincount(labels, image.values[inside]) / np.bincount(labels)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(BORES_MM))
    parser.add_argument("--events", type=int, default=4_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", default=["mlem", "fbp"])
    given = parser.parse_args()
    for kind in given.kinds:
        random = np.random.default_rng([given.seed, list(BORES_MM).index(kind)])
        detector = draw_scanner(kind, random)
        view = detector.field_of_view
        radius, length = min(0.5 * view.radius_mm, 100), 1.4 * view.z_high_mm
        centre = np.append(random.uniform(-0.25, 0.25, 2) * radius, 0.05 * length)
        source = {"kind": "cylinder", "radius_mm": radius, "length_mm": length, "material": "water"}
        source["centre_mm"] = centre.tolist()
        events = photopeak.simulate(detector, source, given.events, optics="none", seed=given.seed)
        lines = photopeak.convert(events, pairs=True)
        lines = in_pixels(lines, detector, 25 / 8) if kind == "pixels" else lines
        truth = 1000 * lines.acquisition.decays / (np.pi * radius**2 * length)
        for method in given.methods:
            found = parts(photopeak.reconstruct(lines, method=method, seconds=1), centre, radius, length)
            worst = {name: values[np.abs(values / truth - 1).argmax()] / truth - 1 for name, values in found.items()}
            figures = "  ".join(f"{name} {value:+.1%}" for name, value in worst.items())
            print(f"{kind:8} {detector.modules:3} modules {len(lines):9,} lines  {method:5} {figures}", flush=True)


if __name__ == "__main__":
    main()
