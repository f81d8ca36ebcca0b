"""Contrast against noise, of the default and of plain OSEM: AnnPET's rods, and the on-chip phantom's spheres.

    python benchmarks/pet_contrast.py FOLDER [rods] [spheres] [quality] [--threads N]

Lines join true interactions, moved by long-tailed errors like a network's. They are kept in the folder, so that another
version of Photopeak can be given the same ones.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage

import photopeak

RODS = {"kind": "rods", "diameters_mm": [0.4, 0.5, 0.6, 0.75, 1.0, 1.35], "radius_mm": 7.0, "length_mm": 4.0}
RODS |= {"isotope": "F-18"}
WARM = {"kind": "cylinder", "centre_mm": [0, 0, 7], "radius_mm": 4, "length_mm": 3, "material": "water"}
WARM |= {"isotope": "F-18"}
UPDATES = 6, 12, 24, 48


def kept_lines(path: Path, detector: str, sources: list, events: int, threads: int | None) -> Path:
    if not path.exists():
        simulated = (photopeak.simulate(detector, s, events, optics="none", threads=threads) for s in sources)
        ends = np.vstack([photopeak.convert(part, pairs=True)["endpoints"] for part in simulated])
        random = np.random.default_rng(0)
        sigmas = np.repeat(np.minimum(random.lognormal(np.log(0.25), 0.8, (len(ends), 2)), 2), 3, axis=1)
        tails = random.choice([0.65, 1.5, 3.2], (len(ends), 1), p=[0.5, 0.35, 0.15])
        np.savez(path, endpoints=ends + sigmas * tails * random.normal(size=ends.shape), sigmas=sigmas)
    return path


def images(lines: Path, detector: str, **options: object):
    options |= {"isotope": "F-18"}
    yield "default", photopeak.reconstruct(lines, detector, **options)
    for updates in UPDATES:
        yield (
            f"{updates} updates",
            photopeak.reconstruct(lines, detector, iterations=updates // 3, subsets=3, **options),
        )


def rods(folder: Path, threads: int | None) -> None:
    """Noise is the standard deviation in a warm cylinder beside them, in cubes of three voxels."""
    lines = kept_lines(folder / "rods.npz", "annpet", [RODS, WARM], 250_000, threads)
    for name, image in images(lines, "annpet", voxel_mm=0.15, field_mm=(-8, 8, -8, 8, -4, 10), threads=threads):
        x, y, z = np.ix_(*image.grid.axes)
        warm = ndimage.uniform_filter(image.values, 3)[(np.hypot(x, y) < 2.8) & (np.abs(z - 7) < 0.7)]
        found = photopeak.measure("rods", image, source=RODS)["rods"][2:]
        ratios = ", ".join(f"{rod['diameter_mm']:g} mm {rod['peak_to_valley']:.2f}" for rod in found)
        print(f"Rods, {name}: noise {warm.std() / warm.mean():.1%}; peak over valley {ratios}", flush=True)


def spheres(folder: Path, threads: int | None) -> None:
    """Noise is the standard deviation of the warm shells round them. The true contrast is 9."""
    lines = kept_lines(folder / "spheres.npz", "onchip", ["spheres"], 300_000, threads)
    for name, image in images(lines, "onchip", voxel_mm=0.2, field_mm=(-3, 3, -3, 3, -18, 18), threads=threads):
        found = photopeak.measure("spheres", image, source="spheres", detector="onchip")["spheres"]
        noise = found[-1]["contrast"] / 10 ** (found[-1]["snr_db"] / 20)
        contrasts = ", ".join(f"{sphere['radius_mm']:g} mm {sphere['contrast']:.2f}" for sphere in found)
        print(f"Spheres, {name}: noise {noise:.1%}; contrast {contrasts}", flush=True)


def quality(folder: Path, threads: int | None) -> None:
    """NU 4's image-quality phantom in AnnPET, by default."""
    lines = kept_lines(folder / "quality.npz", "annpet", ["nu4-iq"], 4_000_000, threads)
    image = photopeak.reconstruct(lines, "annpet", isotope="F-18", mu_map="nu4-iq", threads=threads)
    photopeak.show(image, output=folder / "quality.png", force=True)
    found = photopeak.measure("nu4-quality", image)
    recovery = ", ".join(f"{rod['recovery_coefficient']:.2f}" for rod in found["rods"])
    spill = ", ".join(f"{cold['ratio']:.2f}" for cold in found["spill_over"].values())
    print(
        f"NU 4, {image.info['lines']:,} lines: uniformity {found['uniformity']['sd_percent']:.1f}%; "
        f"recovery {recovery}; spill-over {spill}"
    )


def main() -> None:
    cases = {case.__name__: case for case in (rods, spheres, quality)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(cases))
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    for name in given.cases:
        cases[name](given.folder, given.threads)


if __name__ == "__main__":
    main()
