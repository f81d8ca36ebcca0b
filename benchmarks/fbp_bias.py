"""FBP's own error in a uniform cylinder, apart from counting noise, attenuation and scatter.

    python benchmarks/fbp_bias.py [KIND ...] [--lines N] [--seed N] [-o FOLDER]

The scanners and cylinders are those of pet_accuracy.py, but in air. Each pair is kept with the chance that the system
model gives its line, so millions take seconds. The figures are over the truth, with standard errors.
"""

import argparse
from pathlib import Path

import numpy as np
from pet_accuracy import Cylinder, uniformity
from pet_scanners import BORES_MM, draw_scanner

import photopeak
from photopeak import Detector, Lines
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.simulation.gamma.pair_efficiency import PairEfficiency

_PAIRS_AT_ONCE = 500_000


def ideal_lines(detector: Detector, body: Cylinder, given: argparse.Namespace) -> tuple[Lines, float]:
    """And the decays that gave them."""
    random, view = np.random.default_rng(given.seed), detector.field_of_view
    chance, stops = PairEfficiency(detector, THRESHOLD_KEV, given.threads), detector.description.acquisition.gantry_deg
    half_length = (view.z_high_mm - view.z_low_mm) / 2
    most_sine = half_length / np.hypot(half_length, 0.75 * view.radius_mm)  # steeper lines meet no two crystals
    parts, decays = [], 0.0
    while sum(map(len, parts)) < given.lines:
        for stop in stops or [0.0]:
            out, turn, height, heading, climb, luck = random.random((6, _PAIRS_AT_ONCE), np.float32)
            out, turn, heading = body.radius * np.sqrt(out), 2 * np.pi * turn, np.pi * heading
            places = np.column_stack([out * np.cos(turn), out * np.sin(turn), body.length * (height - 0.5)])
            places += body.centre
            slope = np.tan(np.arcsin(most_sine * (2 * climb - 1)))
            ways = np.column_stack([np.cos(heading), np.sin(heading), slope])
            middles = places - ways * np.sum(places[:, :2] * ways[:, :2], axis=1, keepdims=True)
            reach = np.sqrt((view.radius_mm + 5) ** 2 - np.sum(middles[:, :2] ** 2, axis=1, keepdims=True))
            ends = np.hstack([middles - reach * ways, middles + reach * ways]).astype(np.float32)
            parts.append(ends[luck < chance.along_lines(ends, stop)])
            decays += _PAIRS_AT_ONCE / most_sine
    return Lines({"endpoints": random.permutation(np.concatenate(parts))}), decays


def run(kind: str, given: argparse.Namespace) -> None:
    random = np.random.default_rng([given.seed, list(BORES_MM).index(kind)])
    detector = draw_scanner(kind, random)
    radius, length = min(0.5 * detector.field_of_view.radius_mm, 100), 1.4 * detector.field_of_view.z_high_mm
    body = Cylinder(np.append(random.uniform(-0.25, 0.25, 2) * radius, 0.05 * length), radius, length)
    lines, decays = ideal_lines(detector, body, given)
    image = photopeak.reconstruct(lines, detector, method="fbp", threads=given.threads)
    truth = decays * image.grid.voxel_mm3 / (1000 * body.ml)
    print(f"{kind:8} {len(lines):10,} lines  {uniformity(image, body, truth)}", flush=True)
    if given.output:
        photopeak.show(image, output=given.output / f"{kind}.png", force=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(BORES_MM))
    parser.add_argument("--lines", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("-o", "--output", type=Path)
    given = parser.parse_args()
    for kind in given.kinds:
        run(kind, given)


if __name__ == "__main__":
    main()
