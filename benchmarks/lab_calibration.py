"""Calibrate the simulated stand-in for a real detector (stand_in.py) in each way, and compare the errors.

    python benchmarks/lab_calibration.py FOLDER [--minutes 4] [--threads N] [--geant4 FILE]

Events and models are kept in FOLDER, so a run resumes. FILE comes from the Geant4 program, with the stand-in's optics:

    python benchmarks/geant4/run.py block 8000 2 FILE --set photons_per_mev=26000 --set resolution_scale=3 \\
        --set front_reflectivity=0.94 --set side_reflectivity=0.92 --set side_sigma_alpha=0.349066 \\
        --set sipm_shift_x=0.5
"""

import argparse
import itertools
from pathlib import Path

import h5py
import numpy as np
from stand_in import Readout, photons

import photopeak
from photopeak.data.table import concatenate, take

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("--minutes", type=float, default=4.0)
parser.add_argument("--threads", type=int)
parser.add_argument("--geant4", type=Path)
args, readout = parser.parse_args(), Readout()
args.folder.mkdir(exist_ok=True)


def kept(name, make):
    if not (path := args.folder / f"{name}.npz").exists():
        np.savez(path, **make())
    return dict(np.load(path))


def flood(name, events, seed, optics="trace"):
    return kept(name, lambda: photons({"kind": "flood"}, events, seed, optics, threads=args.threads))


def scan(name, labels, events, seed):
    """Beams 1 mm wide: pencils, or fans where a coordinate is NaN."""

    def one(k, label):
        beam = {"centre_mm": np.nan_to_num(label).tolist(), "direction": [0, 1, 0], "kind": "pencil"}
        if np.isnan(label[::2]).any():
            beam |= {"kind": "beam", "size_mm": np.where(np.isnan(label), [50, 0, 50], 1).tolist()}
        return photons(beam, events, seed + k, threads=args.threads) | {"label": np.tile(label, (events, 1))}

    return kept(name, lambda: concatenate(list(itertools.starmap(one, enumerate(np.array(labels))))))


def labelled(batch, seed):
    return {"light": readout(batch, seed), "position": batch["first_position"], "deposit_kev": batch["deposit_kev"]}


def report(name, train, tests, scale=1):
    if not (path := args.folder / f"{name}.safetensors").exists():
        train(minutes=args.minutes, threads=args.threads, output=path)
    for test, events in tests.items():
        found = photopeak.position(path, events | {"light": scale * events["light"]}, threads=args.threads)
        errors = photopeak.measure("position", found)
        best = truth.setdefault(test, errors["mae_mm"]["mean"])
        figures = ", ".join(f"{axis} {mm:.3f}" for axis, mm in errors["mae_mm"].items())
        print(
            f"{name} on {test} ({errors['events']:,} events): {figures}; {errors['mae_mm']['mean'] / best - 1:+.1%}",
            flush=True,
        )


def trainer(*events, **options):
    """Events are made only if the model is."""
    return lambda **rest: photopeak.train("block", *(make() for make in events), **options, **rest)


steps, nan, truth = [-20, -10, 0, 10, 20], np.nan, {}
pencils = scan("pencils", [(x, nan, z) for x in steps for z in steps], 400, 100)
fans = scan("fans", [(x, nan, nan) for x in steps] + [(nan, nan, z) for z in steps], 1000, 200)
between = scan("between", [(x + 5, nan, z + 5) for x in steps[:-1] for z in steps[:-1]], 750, 300)
tests = {"a flood": labelled(flood("test", 20_000, 2), 5), "pencils between": labelled(between, 6)}
measured = readout(flood("flood", 20_000, 1))
if args.geant4:
    with h5py.File(args.geant4) as file:
        names = {
            "light": "counts",
            "first_position": "first_position",
            "centroid": "deposit_centroid",
            "deposit_kev": "deposit",
        }
        geant4 = {ours: file[theirs][:] for ours, theirs in names.items()}
    tests["Geant4"] = labelled(take(geant4, slice(3000, None)), 8)

known = trainer(lambda: labelled(flood("big", 2_000_000, 3, "table"), 7), set={"sensor.gain_spread": 0.15})
report("truth", known, tests)
report("flood", trainer(flood=measured), tests)
for name, beams in (("pencils", pencils), ("fans", fans)):
    events = {"light": readout(beams, 9), "position": beams["label"]}
    report(f"flood and {name}", trainer(events.copy, flood=measured), tests)
if args.geant4:
    report("Geant4 flood", trainer(flood=readout(take(geant4, slice(3000)), 10)), {"Geant4": tests["Geant4"]})
report("unadapted", trainer(source="flood", optics="table"), tests, 1 / readout.units_per_pe)
