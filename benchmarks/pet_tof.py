"""What time of flight gains in a body-sized scanner: variance at equal contrast, and the activity by default.

    python benchmarks/pet_tof.py [--lines N] [--fwhm-ps 200] [--threads N] [-o FOLDER]

The phantom is a water cylinder with hot rods. Lines join true interactions, and their times are blurred by a Gaussian.
The textbook's gain in variance is the diameter over 2 sqrt(pi) sigma, where sigma is the time's, along the line.
"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
from pet_accuracy import Cylinder, uniformity
from pet_scanners import draw_scanner
from scipy import ndimage

import photopeak
from photopeak import Image, Lines
from photopeak.api.reconstruct import pet_problem
from photopeak.data.image import Grid
from photopeak.data.lines import MM_PER_TOF_PS
from photopeak.data.table import concatenate
from photopeak.detector.phantoms import paint
from photopeak.reconstruction.mlem import mlem_updates
from photopeak.reconstruction.operators.projector import line_integrals
from photopeak.reconstruction.pet.time_of_flight import FWHM_PER_SIGMA
from photopeak.simulation.gamma.pair_flight import Births
from photopeak.simulation.sources.compiling import compile_source
from photopeak.workflows.sources import resolve_source

BODY = Cylinder(np.array([10.0, -15, 0]), 150, 140)
RODS = [Cylinder(BODY.centre + 50 * np.array([np.cos(a), np.sin(a), 0]), 10, 140) for a in np.arange(4) * np.pi / 2]
HOT, THRESHOLD_KEV, VOXEL_MM = 4.0, 350, 5.0
CONTRASTS = 0.3, 0.4, 0.5  # of the true one


def exactly_timed_lines(count: int, threads: int | None) -> Lines:
    volumes = [BODY.volume(material="water", concentration=1), *(rod.volume(concentration=HOT) for rod in RODS)]
    source = {"kind": "phantom", "volumes": volumes}
    scanner = draw_scanner("body", np.random.default_rng(0))
    detector, found = resolve_source(scanner, source)
    grid = Grid((90, 90, 40), np.full(3, 4.0), np.array([-178.0, -178, -78]))
    water, compiled = paint([(found.volumes[0], 1.0)], grid.axes), compile_source(detector, found, {})
    parts, decays = [], 0
    for seed in itertools.count():
        events = photopeak.simulate(scanner, source, 2_000_000, optics="none", seed=seed, threads=threads)
        part = photopeak.convert(events, pairs=True, threshold_kev=THRESHOLD_KEV)
        births = Births.of(compiled, seed, part["event_id"])
        offsets = births.tof_offsets_mm(part["endpoints"], lambda rays: line_integrals(water, grid, rays, threads))
        parts.append({"endpoints": part["endpoints"], "tof_ps": offsets / MM_PER_TOF_PS})
        decays += part.acquisition.decays
        if sum(len(batch["tof_ps"]) for batch in parts) >= count:
            break
    return Lines(concatenate(parts), acquisition=replace(part.acquisition, decays=decays))


def warm_voxels(image: Image) -> np.ndarray:
    out, _, height = BODY.places(image)
    is_clear = np.all([rod.places(image)[0] > 2.5 for rod in RODS], axis=0)
    return is_clear & (out < 0.8) & (np.abs(height) < 0.4)


def variances(lines: Lines, **options: object) -> tuple[np.ndarray, Image]:
    """Near the middle, at each contrast that plain MLEM passes, after smoothing by half a voxel; and its last image."""
    field = (BODY.centre[:, None] + np.outer([160, 160, 80], [-1, 1])).ravel().tolist()
    scan = pet_problem(lines, voxel_mm=VOXEL_MM, field_mm=field, seconds=1, **options)

    def ratio(x: np.ndarray) -> np.ndarray:
        return scan.projection.adjoint(1 / (scan.projection.forward(x) + scan.additive + 1e-30))

    empty, curve = Image(scan.sensitivity, scan.grid), []
    is_warm = warm_voxels(empty) & (BODY.places(empty)[0] < 0.6)
    is_hot = np.any([rod.places(empty)[0] < 0.8 for rod in RODS], axis=0) & is_warm.any(axis=(0, 1))
    start = np.full(scan.grid.shape, len(lines) / scan.sensitivity.sum())
    for x in itertools.islice(mlem_updates(ratio, scan.sensitivity, start), 100):
        smooth = ndimage.gaussian_filter(x, 0.5) / x[is_warm].mean()
        curve.append(((smooth[is_hot].mean() - 1) / (HOT - 1), smooth[is_warm].var()))
        if curve[-1][0] > max(CONTRASTS):
            break
    return np.interp(CONTRASTS, *np.transpose(curve), left=np.nan, right=np.nan), Image(x, scan.grid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lines", type=int, default=500_000)
    parser.add_argument("--fwhm-ps", type=float, default=200)
    parser.add_argument("--threads", type=int)
    parser.add_argument("-o", "--output", type=Path, help="a folder for the picture, which also keeps the lines")
    given = parser.parse_args()
    kept = given.output and given.output / f"tof-{given.lines}.h5"
    exact = photopeak.load(kept) if kept and kept.exists() else exactly_timed_lines(given.lines, given.threads)
    if kept and not kept.exists():
        given.output.mkdir(exist_ok=True)
        photopeak.save(exact, kept)
    sigma_ps = given.fwhm_ps / FWHM_PER_SIGMA
    times = np.random.default_rng(0).normal(exact["tof_ps"], sigma_ps)
    lines = Lines({"endpoints": exact["endpoints"], "tof_ps": times}, acquisition=exact.acquisition)

    image = photopeak.reconstruct(lines, tof_fwhm_ps=given.fwhm_ps, seconds=1, threads=given.threads)
    truth = lines.acquisition.decays / (BODY.ml + (HOT - 1) * sum(rod.ml for rod in RODS))
    total = image.values.sum(dtype=float) * image.grid.voxel_mm3 / 1000 / lines.acquisition.decays
    print(f"{len(lines):,} lines, {image.info['scatter_share']:.0%} of them scattered, at {given.fwhm_ps:g} ps")
    print(
        f"By default: total {total - 1:+.1%}; away from the rods, {uniformity(image, BODY, truth, warm_voxels(image))}"
    )
    print(f"The rods' middles: {np.mean([rod.core(image, rod.radius / 2) for rod in RODS]) / HOT / truth:.2f}")
    if given.output:
        photopeak.show(image, output=given.output / "tof.png", force=True)
    without, _ = variances(lines, tof=False, threads=given.threads)
    timed, image = variances(lines, tof_fwhm_ps=given.fwhm_ps, threads=given.threads)
    print(f"Plain MLEM at the last contrast: {uniformity(image, BODY, truth, warm_voxels(image))}")
    gains = without / timed
    textbook = 2 * BODY.radius / (2 * np.sqrt(np.pi) * sigma_ps * MM_PER_TOF_PS)
    print(f"Variance falls {gains.round(1)} times at {CONTRASTS} of the true contrast; textbook {textbook:.1f}")


if __name__ == "__main__":
    main()
