"""Calibration from a flood alone, on detectors whose light no twin of their description can express.

    python benchmarks/flood_calibration.py [--minutes 2] [--label-minutes 1] [--readout plain] [NAME ...]
        [--geant4 FILE ...]

Prints the mean absolute error across the face, of events that left over 200 keV, for the flood's model and for two
that were given the same 10,000 events with their labels. Minutes are of this process's processor time. The detectors
`geant4` and `geant4-anger` take their light from FILE, which this command makes. Seeds 3 and 4 give events enough.

    python benchmarks/geant4/run.py block 16000 SEED FILE --set pde=1 --set photons_per_mev=5000 \\
        --set resolution_scale=1.5 --set thickness=10 --set guide_thickness=1.5 --set front_cover=esr \\
        --set front_reflectivity=0.985 --set side_cover=paint --set side_reflectivity=0.4
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

import photopeak
from photopeak.data.table import concatenate, take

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
    pieces: tuple[int, int] = 1, 1  # slabs or pixels, whose light leaves through a guide
    signals: str = "sensors"
    amplifiers: float = 0.0  # the spread of the gains of summed signals
    traced: dict | None = None  # with these settings the tracer gives the light, in place of a closed form


POLISHED = {f"faces.{side}": "esr" for side in ("left", "right", "top", "bottom")} | {
    "faces.front": "black",
    "crystal.roughness_deg": 1.3,
    "guide": {"material": "glass", "thickness_mm": 1.0},
    "materials.LYSO.photons_per_mev": 15_000,
}
BLOCKS = {
    "cone": Block(8, 6.25, 16, 2500, 1, 53, 0.97, 0.0, 0.0, "black"),
    "mirrors": Block(6, 4.2, 8, 4000, 2, 80, 0.9, 0.7, 0.2, "black"),
    "hazy": Block(8, 6.25, 10, 1000, 1, 70, 0.3, 0.3, 0.5, "teflon"),
    "narrow": Block(8, 3.2, 6, 400, 4, 90, 0.8, 0.0, 0.1, "teflon"),
    "dim": Block(6, 6.25, 12, 100, 2, 60, 0.9, 0.4, 0.1, "black"),
    "polished": Block(6, 4.2, 8, 0, 0, 0, 0, 0, 0, "teflon", traced=POLISHED),
    "slabs": Block(8, 4.0, 15, 1500, 2, 70, 0.8, 0.3, 0.1, "black", pieces=(8, 1)),
    "pixels": Block(4, 6.4, 15, 1500, 0, 0, 0, 0.6, 0.05, "esr", pieces=(8, 8)),
    "rows": Block(8, 6.25, 12, 2500, 2, 65, 0.9, 0.3, 0.1, "black", signals="rows_columns"),
    "anger": Block(6, 4.2, 6, 2500, 2, 65, 0.9, 0.3, 0.1, "black", signals="anger"),
    "camera": Block(8, 6.25, 10, 1000, 1, 55, 0.5, 0.0, 0.3, "teflon", signals="anger", amplifiers=0.05),
    "pet-block": Block(4, 6.4, 15, 1500, 0, 0, 0, 0.6, 0.05, "esr", pieces=(8, 8), signals="anger", amplifiers=0.05),
}
GEANT4 = {
    "geant4": Block(8, 6.25, 10, 0, 0, 0, 0, 0, 0, "teflon"),
    "geant4-anger": Block(8, 6.25, 10, 0, 0, 0, 0, 0, 0, "teflon", signals="anger", amplifiers=0.05),
}
GEANT4_MIDDLE_MM = np.array([0, 67, 0], "f4")


def description(block):
    width = block.sensors * block.pitch_mm
    crystal = {"shape": "box", "material": "LYSO", "width_mm": width, "length_mm": width}
    tables = {
        "crystal": crystal | {"thickness_mm": block.thickness_mm},
        "faces": {"back": "sensor", "front": "esr"}
        | dict.fromkeys(("left", "right", "top", "bottom"), block.described_sides),
        "sensor": {"pitch_mm": block.pitch_mm, "active_mm": 0.93 * block.pitch_mm, "pde": 0.4},
        "readout": {"signals": block.signals},
    }
    if block.pieces != (1, 1):
        sizes = {name: (width + 0.1) / n - 0.1 for name, n in zip(("width_mm", "length_mm"), block.pieces, strict=True)}
        tables["crystal"] |= sizes | {"pieces": [block.pieces[0], 1, block.pieces[1]], "reflector": "esr"}
        tables["crystal"] |= {"glue": "air", "glue_mm": 0.1}
        tables["guide"] = {"material": "glass", "thickness_mm": 2.0 if min(block.pieces) > 1 else 0.5}
    return tables


def through_guide(block, sensors, points):
    """[point, sensor]. Each piece sends out a spot of its own brightness, which lies a little off its middle."""
    width, pieces, random = block.sensors * block.pitch_mm, np.array(block.pieces), np.random.default_rng(5)
    cells = np.clip((points[:, ::2] / width + 0.5) * pieces, 0, pieces - 1).astype(int)
    middles = ((cells + 0.5) / pieces - 0.5) * width + random.normal(0, 0.2, (*pieces, 2))[tuple(cells.T)]
    spread = block.pitch_mm * (0.42 - 0.05 * points[:, 1:2] / block.thickness_mm)
    light = random.normal(1, 0.06, pieces)[tuple(cells.T)][:, None]
    for axis in np.flatnonzero(pieces > 1):
        at = middles[:, [axis]]
        images = (at, 1), (width - at, block.sides), (-width - at, block.sides)
        light = light * sum(share / np.cosh((x - sensors[:, 2 * axis]) / spread) ** 2 for x, share in images)
    if pieces[1] == 1:  # along a slab the light spreads as in a block, and its mirrors keep most of it
        along = flash(block, sensors * [0, 1, 1], points * [0, 1, 1])
        light = light * along / along.sum(axis=1, keepdims=True) ** 0.8
    return light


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


def closed_form(block, detector, truth, random):
    """[event, sensor]: the photoelectrons that are expected."""
    centre, sensors = detector.solid.centre, detector.readout.positions.astype("f4")
    first, mean, kev = (truth[name] for name in ("first_position", "centroid", "deposit_kev"))
    second = np.where(np.isfinite(truth["second_position"]), truth["second_position"], first)
    later = np.sum((mean - first) * (second - first), axis=1) / np.maximum(np.sum((second - first) ** 2, axis=1), 1e-9)
    later, light_of = later.clip(0, 1)[:, None], flash if block.pieces == (1, 1) else through_guide
    at_first, at_second = (light_of(block, sensors - centre, (at - centre).astype("f4")) for at in (first, second))
    light = ((1 - later) * at_first + later * at_second) / np.median(at_first.sum(axis=1))
    light = (1 - block.diffuse) * light + block.diffuse / len(sensors)
    return light * (block.photoelectrons * kev / 511 * random.normal(1, 0.035, len(kev)))[:, None]


def simulated(block, count, seed):
    optics = "trace" if block.traced else "none"
    made = photopeak.simulate(description(block), "flood", count, optics=optics, set=block.traced, seed=seed, threads=1)
    return made.read(slice(None))


def from_geant4(block, paths):
    """The flood, and the rest."""
    names, parts = {"light": "counts", "first_position": "first_position", "deposit_kev": "deposit"}, []
    for path in paths:
        with h5py.File(path) as file:
            parts.append({ours: file[theirs][:] for ours, theirs in names.items()})
    truth = concatenate(parts)
    truth["light"] = truth["light"].reshape(-1, block.sensors**2)
    truth["first_position"] += photopeak.load_detector(description(block)).solid.centre - GEANT4_MIDDLE_MM
    return take(truth, slice(FLOOD_EVENTS)), take(truth, slice(FLOOD_EVENTS, None))


def read_out(block, truth, seed, readout="plain"):
    """Readings, with gains spread by 10%, and their truth."""
    detector, random = photopeak.load_detector(description(block)), np.random.default_rng(seed)
    truth = take(truth, np.isfinite(truth["first_position"][:, 0]))
    first, kev = truth["first_position"], truth["deposit_kev"]
    if not block.photoelectrons:
        expected = charge = truth["light"].astype(float)
    else:
        expected = closed_form(block, detector, truth, random)
        charge = random.poisson(expected) + random.normal(size=expected.shape) * np.sqrt(0.1 + 0.1 * expected)
    charge = charge * np.exp(np.random.default_rng(7).normal(0, 0.1, detector.channels))
    if detector.readout.matrix is not None:
        matrix = detector.readout.matrix
        charge = charge @ matrix.T * np.exp(np.random.default_rng(8).normal(0, block.amplifiers, len(matrix)))
    bright = np.quantile(expected.max(axis=1), 0.8)
    if readout == "clipped":
        charge = np.minimum(charge, 0.7 * bright)
    elif readout == "brightest":
        charge *= charge >= np.sort(charge, axis=1)[:, [-detector.channels // 2]]
    elif readout == "tot":
        charge = 0.3 * bright * np.log1p(charge.clip(0) / (0.3 * bright))
    elif readout == "log":  # the time for which an exponential pulse stays over a threshold
        charge = np.log(np.maximum(charge / (0.01 * bright), 1))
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
    parser.add_argument("--geant4", type=Path, nargs="+", default=[])
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--label-minutes", type=float, default=1)
    parser.add_argument("--readout", default="plain", choices=["plain", "clipped", "brightest", "tot", "log", "drift"])
    parser.add_argument("--no-labels", action="store_true", help="leave out the two models with labels")
    parser.add_argument("--pictures", type=Path, help="a folder for what `show` draws")
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", photopeak.PhotopeakWarning)
    time.monotonic = time.process_time  # so that a busy machine gives the same result
    for name in chosen.names:
        block, options = (BLOCKS | GEANT4)[name], {"minutes": chosen.minutes, "threads": 1}
        if name in GEANT4:
            truths = from_geant4(block, chosen.geant4)
        else:
            truths = simulated(block, FLOOD_EVENTS, 0), simulated(block, TEST_EVENTS, 1)
        flood, test = (read_out(block, truth, seed, chosen.readout) for seed, truth in enumerate(truths))
        model = photopeak.train(description(block), flood=flood["light"], **options)
        (error, covered), report = errors(model, test), model.info["modules"]["0"]
        expected = np.mean([report["expected_mae_mm"][axis] for axis in "xz"])
        print(f"{name}: flood alone {error:.3f} mm, expected {expected:.3f} mm, {covered:.1%} within sigma")
        keys = "mismatch", "sensor_offset_mm", "charge_compression", "gain_drift"
        found = {key: report[key] for key in keys if key in report}
        print(f"  {found}", flush=True)
        if chosen.pictures:
            photopeak.show(model, output=chosen.pictures / f"{name}-{chosen.readout}.png", force=True)
        for method in () if chosen.no_labels else ("network", "knn"):
            faulty = {"sensor.gain_spread": 0.1}  # so that it does not count on the block's symmetry
            labelled = photopeak.train(
                description(block), flood, method=method, set=faulty, minutes=chosen.label_minutes, threads=1
            )
            print(f"  {method} with labels {errors(labelled, test)[0]:.3f} mm", flush=True)


if __name__ == "__main__":
    main()
