"""Simulated light beside Geant4's, on one thread each: traced and by table, with and without times.

    python benchmarks/speed_light.py --env DIR --program G4TIMING [CASE ...]

It takes about three minutes and 4 GB of disk. The first run also compiles, and builds three light tables.
geant4/README.md and geant4/timing/README.md say how to build Geant4's two programs.

Geant4's time is its event loop alone. Ours is a whole command's, with its start-up and its file. Geant4 makes so few
events that their light varies, so the two are compared at equal light.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import photon_timing
from timing import command

from photopeak.detector.model import load_detector
from photopeak.workflows.sources import build_simulator

HERE = Path(__file__).parent
# Geant4's block, with the optics and the light of `anger`. It stays LYSO for gamma rays, which take little of the time.
ANGER = {"crystal_side": 100, "thickness": 9.5, "guide_thickness": 5, "sipms": 16, "energy": 140.5}
ANGER |= {"lyso_index": 1.85, "absorption_length": 500, "photons_per_mev": 38000, "front_sigma_alpha": np.radians(12)}
ANGER |= {"side_cover": "paint", "side_reflectivity": 0, "side_sigma_alpha": 0}
PRESETS = {  # Geant4's case, primaries and changes; and our events for each kind of optics
    "annpet": ("annpet", 500, {}, {"trace": 100_000, "table": 2_000_000}),
    "onchip": ("onchip", 200, {}, {"trace": 50_000}),
    "block": ("block", 100, {}, {"trace": 30_000}),
    "anger": ("block", 500, ANGER, {"trace": 160_000}),
}
WRAPPED = {  # the case of photon_timing.py and Geant4's events; and our optics, timing and events
    "pixel": ("pixel", 20, [("trace", False, 6000), ("trace", True, 4000), ("table", True, 100_000)]),
    "thick-block": ("block", 40, [("trace", True, 10_000), ("table", True, 100_000)]),
}


def children_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def simulate(arguments, folder, detector, events, optics, is_timed=False):
    """The command's seconds, and the photons that survived the PDE."""
    output = folder / "events.h5"
    words = ["simulate", detector, "--optics", optics, "--device", "cpu", "-o", output]
    words += ["--timing"] if is_timed else []
    command(*words, "--events", 100)  # compiles, and builds any table
    output.unlink()
    before = children_cpu_seconds()
    timed = command(*words, "--threads", 1, "--events", round(events * arguments.scale))
    seconds = children_cpu_seconds() - before if arguments.cpu_time else timed.seconds
    output.unlink()
    return seconds, sum(count for fate, count in timed.result["budget"].items() if fate != "pde")


def report(name, optics, events, seconds, ratio):
    print(f"{name:14}{optics:14}{events:>10,.0f}{seconds:9.1f}{events / seconds:12,.0f}{ratio:12,.0f}x", flush=True)


def preset(arguments, folder, name):
    case, primaries, changes, runs = PRESETS[name]
    words = [sys.executable, HERE / "geant4/run.py", case, primaries, 1, folder / "geant4.h5", "--env", arguments.env]
    words += [f"--set={key}={value}" for key, value in changes.items()]
    subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)
    with h5py.File(folder / "geant4.h5") as file:
        photons_per_s = file.attrs["n_optical_tracked"] / file.attrs["cpu_seconds"]
    for optics, events in runs.items():
        seconds, photons = simulate(arguments, folder, name, events, optics)
        report(name, optics, events * arguments.scale, seconds, photons / seconds / photons_per_s)


def wrapped(arguments, folder, name):
    """Geant4 follows only the photons that survive the PDE, and always keeps their times."""
    case, count, runs = WRAPPED[name]
    sensors = photon_timing.CASES[case].sensors
    rows, seconds = photon_timing.geant4(arguments, case, sensors, events=count, early_ns=0, least_kev=1e-3)
    tables = photon_timing.description(case, sensors)
    mean_kev = build_simulator(load_detector(tables), "front", "none", 1).events(range(20_000))["deposit_kev"].mean()
    events_per_s = rows[:, 0].sum() / mean_kev / seconds

    tables["sensor"]["part"] = "S14160-3050HS"  # with its noise, and the leading edge
    settings = [
        f"{table}.{key}={json.dumps(value)}"
        for table in ("crystal", "faces", "sensor")
        for key, value in tables[table].items()
    ]
    detector = folder / f"{case}.toml"
    detector.write_text("\n".join(settings))
    for optics, is_timed, events in runs:
        seconds, made = simulate(arguments, folder, detector, events, optics, is_timed)[0], events * arguments.scale
        report(name, f"{optics}, timed" if is_timed else optics, made, seconds, made / seconds / events_per_s)


def main():
    cases = dict.fromkeys(PRESETS, preset) | dict.fromkeys(WRAPPED, wrapped)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)}; by default all")
    parser.add_argument("--env", type=Path, default=os.environ.get("G4REF_ENV", HERE / "geant4/env"))
    parser.add_argument("--program", type=Path, help=f"g4timing, for {' and '.join(WRAPPED)}")
    parser.add_argument("--scale", type=float, default=1.0, help="of our numbers of events")
    parser.add_argument("--cpu-time", action="store_true", help="in place of our wall-clock time, on a busy machine")
    arguments = parser.parse_args()
    names = arguments.cases or list(cases)
    if unknown := set(names) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    if set(names) & set(WRAPPED) and not arguments.program:
        parser.error("give --program, or name cases that do not need it")
    print(f"{'detector':14}{'optics':14}{'events':>10}{'seconds':>9}{'a second':>12}{'over Geant4':>13}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](arguments, Path(folder), name)


if __name__ == "__main__":
    main()
