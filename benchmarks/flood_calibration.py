"""Calibration from a flood alone, on detectors whose light follows closed forms that no twin can express.

    python benchmarks/flood_calibration.py [--minutes 2] [--readout plain] [NAME ...]

Prints the mean absolute error across the face, of events that left over 200 keV, for the flood's model and for two
that were given the same 10,000 events with their labels.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np

import photopeak

FLOOD_EVENTS, TEST_EVENTS = 10_000, 10_000


class Block(NamedTuple):
    """Each flash and its mirror images light a sensor as cos^power over the distance squared, within a cone."""

    sensors: int  # along a side
    pitch_mm: float
    thickness_mm: float
    photoelectrons: float  # at 511 keV
    power: float
    cone_deg: float
    front: float  # the reflectivities
    sides: float
    diffuse: float  # the share of the light that is spread evenly
    described_sides: str


BLOCKS = {
    "cone": Block(8, 6.25, 16, 2500, 1, 53, 0.97, 0.0, 0.0, "black"),
    "mirrors": Block(6, 4.2, 8, 4000, 2, 80, 0.9, 0.7, 0.2, "black"),
    "hazy": Block(8, 6.25, 10, 1000, 1, 70, 0.3, 0.3, 0.5, "teflon"),
    "narrow": Block(8, 3.2, 6, 400, 4, 90, 0.8, 0.0, 0.1, "teflon"),
    "dim": Block(6, 6.25, 12, 100, 2, 60, 0.9, 0.4, 0.1, "black"),
}


def description(block):
    width = block.sensors * block.pitch_mm
    crystal = {"shape": "box", "material": "LYSO", "width_mm": width, "length_mm": width}
    return {
        "crystal": crystal | {"thickness_mm": block.thickness_mm},
        "faces": {"back": "sensor", "front": "esr"}
        | dict.fromkeys(("left", "right", "top", "bottom"), block.described_sides),
        "sensor": {"pitch_mm": block.pitch_mm, "active_mm": 0.93 * block.pitch_mm, "pde": 0.4},
    }


def flash(block, sensors, points):
    """[point, sensor]. A window 1.5 mm thick lies between the crystal and the sensors."""
    width, height = block.sensors * block.pitch_mm, block.thickness_mm / 2 - points[:, 1:2] + 1.5
    light = np.zeros((len(points), len(sensors)), "f4")
    for side_x, side_z in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))[: 5 if block.sides else 1]:
        x, z = (side * width - at if side else at for side, at in ((side_x, points[:, :1]), (side_z, points[:, 2:])))
        across = (x - sensors[:, 0]) ** 2 + (z - sensors[:, 2]) ** 2 + block.pitch_mm**2 / 6
        for h, share in ((height, 1), (2 * block.thickness_mm + 3 - height, block.front)):
            cosine = h / np.sqrt(across + h**2)
            in_cone = 0.5 + 0.5 * np.tanh((cosine - np.cos(np.radians(block.cone_deg))) / 0.15)
            light += share * (block.sides if side_x or side_z else 1) * in_cone * cosine ** (block.power + 2) / h**2
    return light


def events(block, count, seed, readout="plain"):
    """Readings, with gains spread by 10%, and their truth. The gamma rays are the simulator's."""
    detector, random = photopeak.load_detector(description(block)), np.random.default_rng(seed)
    truth = photopeak.simulate(description(block), "flood", count, optics="none", seed=seed, threads=1)
    centre, sensors = detector.solid.hull.mean(axis=0), detector.readout.positions.astype("f4")
    rows = np.isfinite(truth["first_position"][:, 0])
    first, mean, kev = (truth[name][rows] for name in ("first_position", "centroid", "deposit_kev"))
    second = np.where(np.isfinite(truth["second_position"][rows]), truth["second_position"][rows], first)
    later = np.sum((mean - first) * (second - first), axis=1) / np.maximum(np.sum((second - first) ** 2, axis=1), 1e-9)
    later = later.clip(0, 1)[:, None]
    at_first, at_second = (flash(block, sensors - centre, (at - centre).astype("f4")) for at in (first, second))
    light = ((1 - later) * at_first + later * at_second) / np.median(at_first.sum(axis=1))
    light = (1 - block.diffuse) * light + block.diffuse / len(sensors)
    expected = light * (block.photoelectrons * kev / 511 * random.normal(1, 0.035, len(kev)))[:, None]
    charge = random.poisson(expected) + random.normal(size=light.shape) * np.sqrt(0.1 + 0.1 * expected)
    charge *= np.exp(np.random.default_rng(7).normal(0, 0.1, len(sensors)))
    bright = np.quantile(expected.max(axis=1), 0.8)
    if readout == "clipped":
        charge = np.minimum(charge, 0.7 * bright)
    elif readout == "brightest":
        charge *= charge >= np.sort(charge, axis=1)[:, [-len(sensors) // 2]]
    elif readout == "tot":
        charge = 0.3 * bright * np.log1p(charge.clip(0) / (0.3 * bright))
    elif readout == "drift":
        charge *= np.linspace(0.95, 1.05, len(charge))[:, None]
    return {"light": (3.7 * charge).astype("f4"), "position": first, "deposit_kev": kev}


def errors(model, test):
    """Across the face: the mean absolute error in mm, and the share of errors within `sigma`."""
    found, rows = photopeak.position(model, test["light"], threads=1), test["deposit_kev"] > 200
    missed = np.abs(found["position"] - test["position"])[rows][:, ::2]
    return float(np.nanmean(missed)), float(np.mean(missed <= found["sigma"][rows][:, ::2]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BLOCKS))
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--steps", type=int, help="of each training, so that the machine's speed matters less")
    parser.add_argument("--readout", default="plain", choices=["plain", "clipped", "brightest", "tot", "drift"])
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", photopeak.PhotopeakWarning)
    for name in chosen.names:
        block, options = BLOCKS[name], {"minutes": chosen.minutes, "steps": chosen.steps, "threads": 1}
        flood, test = (events(block, n, seed, chosen.readout) for seed, n in enumerate((FLOOD_EVENTS, TEST_EVENTS)))
        model = photopeak.train(description(block), flood=flood["light"], **options)
        error, covered = errors(model, test)
        print(f"{name}: flood alone {error:.3f} mm, {covered:.0%} within sigma", flush=True)
        report = model.info["modules"]["0"]
        print(f"  expected {report['expected_mae_mm']['x']:.3f} mm; mismatch {report['mismatch']}", flush=True)
        for method in ("network", "knn"):
            faulty = {"sensor.gain_spread": 0.1}  # so that it does not count on the block's symmetry
            labelled = photopeak.train(description(block), flood, method=method, set=faulty, **options)
            print(f"  {method} with labels {errors(labelled, test)[0]:.3f} mm", flush=True)


if __name__ == "__main__":
    main()
