"""Water cylinders in scanners drawn from a seed, reconstructed with default settings.

    python benchmarks/pet_accuracy.py CASE [KIND ...] [--lines N] [--seed N] [--methods mlem fbp] [-o FOLDER]

uniform   the mean over the true Bq/ml, the worst of six rings, sectors and planes, with its standard error, and the
          whole field's sum over the true activity
inserts   the middles of hot rods over their truth, and of a cold rod over its surroundings. Widths are in resolutions:
          the ends are blurred so that a line passes its decay with a FWHM of a 25th of the cylinder's diameter
shell     a core with a quarter of the activity round it, as in a brain: each over its truth. The cylinder is wider

The folder gets a picture of each image, and keeps the lines for the next run.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pet_scanners import BORES_MM, PIXEL_MM, draw_scanner, in_pixels, mirrored_into_crystals, simulated_lines

import photopeak
from photopeak import Detector, Image, Lines
from photopeak.reconstruction.operators.psf import ERROR_SHARES, ERROR_WIDTHS

_PARTS = 6  # of each of the three kinds
_INNER = 0.8  # of the cylinder's radius and length, within which it is judged
_RESOLUTIONS_ACROSS = 25
_HOT, _HOT_WIDTHS, _COLD_WIDTH = 4.0, (1.5, 2, 3, 4, 6), 5
_CORE_RADIUS, _CORE_LEVEL = 2 / 3, 0.25  # of the cylinder's
_FWHM_PER_SIGMA = 1.29  # of a line whose two ends have the long-tailed errors of a network


class Cylinder(NamedTuple):
    centre: np.ndarray
    radius: float
    length: float

    def volume(self, **more: Any) -> dict[str, Any]:
        size = {"radius_mm": self.radius, "length_mm": self.length}
        return {"shape": "cylinder", "centre_mm": self.centre.tolist(), **size, **more}

    @property
    def ml(self) -> float:
        return np.pi * self.radius**2 * self.length / 1000

    def places(self, image: Image) -> list[np.ndarray]:
        """Of each voxel: its distance from the axis over the radius, its share of a turn, and its height."""
        x, y, z = (axis - middle for axis, middle in zip(np.ix_(*image.grid.axes), self.centre, strict=True))
        return np.broadcast_arrays(np.hypot(x, y) / self.radius, np.arctan2(y, x) / (2 * np.pi) % 1, z / self.length)

    def core(self, image: Image, radius_mm: float) -> float:
        """The image's mean near the axis."""
        out, _, height = self.places(image)
        reach = max(radius_mm, 0.75 * image.grid.voxel_mm[0]) / self.radius
        return float(image.values[(out <= reach) & (np.abs(height) < _INNER / 2)].mean())


def uniformity(image: Image, body: Cylinder, truth: float, among: np.ndarray | bool = True) -> str:
    out, turn, height = body.places(image)
    places = np.stack([out / _INNER, turn, height / _INNER + 0.5])
    inside = among & (places[0] < 1) & (places[2] >= 0) & (places[2] < 1)
    labels, values = np.minimum(places[:, inside] * _PARTS, _PARTS - 1).astype(int), image.values[inside] / truth
    figures = [f"mean {values.mean() - 1:+.1%}"]
    for name, own, across in (("ring", 0, 2), ("sector", 1, 2), ("plane", 2, 1)):
        means = np.bincount(labels[own], values) / np.bincount(labels[own])
        cells = labels[own] * _PARTS + labels[across]
        table = (np.bincount(cells, values) / np.bincount(cells)).reshape(_PARTS, _PARTS)
        errors = (table - np.median(table, axis=0)).std(axis=1, ddof=1) / np.sqrt(_PARTS)
        worst = np.abs(means - 1).argmax()
        figures.append(f"{name} {worst} {means[worst] - 1:+.1%} +- {errors[worst]:.1%}")
    return "   ".join(figures)


def rods_in(body: Cylinder, resolution_mm: float) -> Iterator[Cylinder]:
    """The hot ones, and then the cold one."""
    for width, degrees in zip((*_HOT_WIDTHS, _COLD_WIDTH), (0, 40, 88, 146, 218, 304), strict=True):
        way = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0])
        yield Cylinder(body.centre + 0.56 * body.radius * way, width * resolution_mm / 2, body.length)


def blurred(lines: Lines, resolution_mm: float, random: np.random.Generator, within: Detector | None) -> Lines:
    sigmas = np.full(lines["endpoints"].shape, resolution_mm / _FWHM_PER_SIGMA, np.float32)
    errors = sigmas * random.normal(size=sigmas.shape) * random.choice(ERROR_WIDTHS, (len(sigmas), 1), p=ERROR_SHARES)
    ends = lines["endpoints"] + errors
    changed = {"endpoints": mirrored_into_crystals(ends, lines, within) if within else ends, "sigmas": sigmas}
    return Lines(lines.read(slice(None)) | changed, acquisition=lines.acquisition)


def contrasts(image: Image, body: Cylinder, rods: list[Cylinder], truth: float) -> str:
    *hot, cold = rods
    middles = [rod.core(image, rod.radius / 3) / (_HOT * truth) for rod in hot]
    warm = body.core(image, 0.25 * body.radius)
    figures = "  ".join(f"{width:g}: {middle:.2f}" for width, middle in zip(_HOT_WIDTHS, middles, strict=True))
    return f"hot, by width {figures}   cold {cold.core(image, cold.radius / 2) / warm:.2f}   warm {warm / truth:.2f}"


def core_and_shell(image: Image, body: Cylinder, truth: float) -> str:
    out, _, height = body.places(image)
    values, out = (x[np.abs(height) < _INNER / 2] for x in (image.values / truth, out))
    core, shell = values[out < _INNER * _CORE_RADIUS], values[np.abs(out - (1 + _CORE_RADIUS) / 2) < 0.08]
    return f"core {core.mean() / _CORE_LEVEL:.2f}   shell {shell.mean():.2f}"


def run(kind: str, given: argparse.Namespace) -> None:
    random = np.random.default_rng([given.seed, list(BORES_MM).index(kind)])
    detector = draw_scanner(kind, random)
    view = detector.field_of_view
    radius, length = min((0.7 if given.case == "shell" else 0.5) * view.radius_mm, 100), 1.4 * view.z_high_mm
    body = Cylinder(np.append(random.uniform(-0.25, 0.25, 2) * radius, 0.05 * length), radius, length)
    resolution_mm = PIXEL_MM * 0.75 if kind == "pixels" else 2 * radius / _RESOLUTIONS_ACROSS
    rods = list(rods_in(body, resolution_mm)) if given.case == "inserts" else []
    levels = [_HOT] * len(_HOT_WIDTHS) + [0] if rods else []
    if given.case == "shell":
        rods, levels = [body._replace(radius=_CORE_RADIUS * radius)], [_CORE_LEVEL]
    volumes = [body.volume(material="water", concentration=1)]
    volumes += [rod.volume(concentration=level) for rod, level in zip(rods, levels, strict=True)]

    name = f"{given.case}-{kind}-{given.seed}-{given.lines}"
    kept = given.output and given.output / f"{name}.h5"
    source = {"kind": "phantom", "volumes": volumes}
    lines = simulated_lines(detector, source, given.lines, given.seed, given.threads, kept)
    if kind == "pixels":
        lines = in_pixels(lines, detector)
    elif given.case == "inserts":
        lines = blurred(lines, resolution_mm, random, None if given.into_gaps else detector)
    truth = lines.acquisition.decays / (body.ml + sum(r.ml * (x - 1) for r, x in zip(rods, levels, strict=True)))
    for method in given.methods or (["mlem"] if given.case == "inserts" else ["mlem", "fbp"]):
        image = photopeak.reconstruct(lines, method=method, seconds=1, threads=given.threads)
        if given.case == "inserts":
            figures = contrasts(image, body, rods, truth)
        elif given.case == "shell":
            figures = core_and_shell(image, body, truth)
        else:
            figures = uniformity(image, body, truth)
        figures += (
            f"   sum {image.values.sum(dtype=float) * image.grid.voxel_mm3 / 1000 / lines.acquisition.decays:.3f}"
        )
        print(f"{kind:8} {detector.modules:3} modules {len(lines):9,} lines  {method:5} {figures}", flush=True)
        if given.output:
            photopeak.show(image, output=given.output / f"{name}-{method}.png", force=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["uniform", "inserts", "shell"])
    parser.add_argument("kinds", nargs="*", default=list(BORES_MM))
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--into-gaps", action="store_true", help="let the blur take ends out of their crystals")
    parser.add_argument("--threads", type=int)
    parser.add_argument("-o", "--output", type=Path)
    given = parser.parse_args()
    if given.output:
        given.output.mkdir(exist_ok=True)
    for kind in given.kinds:
        run(kind, given)


if __name__ == "__main__":
    main()
