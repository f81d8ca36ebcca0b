"""The papers' networks and the default, each trained for a budget of core-hours, and tested on Geant4's events.

    python benchmarks/paper_networks.py FOLDER GEANT4_FOLDER [RUN ...]    # annpet.h5 and onchip.h5, from geant4/

That takes 4.6 core-hours. A GPU can take the same steps in minutes: `--pace` times a few steps on one core of this
machine, and `--device cuda` then takes as many as the budget would buy there.
FOLDER gets the models, a result for each run, and the curves of each detector. Finished runs are not repeated.
"""

import argparse
import contextlib
import json
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.optim.optimizer import register_optimizer_step_post_hook

import photopeak
from photopeak.simulation.readout.sipm import Sipms


class Run(NamedTuple):
    detector: str
    method: str
    core_hours: float
    faces: list[str] | None = None


RUNS = {
    "drcnn10": Run("annpet", "drcnn10", 1.9),
    "resnet18": Run("onchip", "resnet18", 0.6),
    "convnext_tiny": Run("onchip", "convnext_tiny", 0.7, ["back", "left", "right"]),
    "efficientnet_b0": Run("onchip", "efficientnet_b0", 0.2),
    "default-annpet": Run("annpet", "network", 1),
    "default-onchip": Run("onchip", "network", 0.2),
}
THRESHOLD_KEV = {"annpet": 200, "onchip": 0}  # as in each paper
LEARNING_SHARE = 0.84  # of a run. `train` gives at most 12% to the simulator, and 4% to checks.
TIMED_STEPS = 5


def train(run, **options):
    return photopeak.train(
        run.detector, method=run.method, source="beam", faces=run.faces, minutes=60 * run.core_hours, **options
    )


def seconds_per_step(run):
    """Of one core. The run is begun, since its length sets the batch and the size, and broken off."""
    ends = []

    def note(optimiser, *_):
        if isinstance(optimiser, torch.optim.AdamW):
            ends.append(time.thread_time())
        if len(ends) > TIMED_STEPS:
            raise TimeoutError

    with register_optimizer_step_post_hook(note), contextlib.suppress(TimeoutError):
        train(run, device="cpu", threads=1, examples=None if run.method == "network" else 100_000)
    return float(np.median(np.diff(ends)))


def geant4_events(folder, name):
    """Geant4 counts photons. Where the detector has SiPM noise, ours is added to them."""
    events, detector = photopeak.load(folder / f"{name}.h5"), photopeak.load_detector(name)
    columns = events.read(slice(None))
    if detector.description.sensor.noise:
        light, zeros = columns["light"], np.zeros(len(events), np.int64)
        sensors = Sipms(detector, int(light.max()))
        columns["light"] = sensors.charges(light, np.arange(len(light)), zeros, zeros, seed=0, purpose=0)
    return photopeak.Events(columns, acquisition=events.acquisition)


def result_of(name, arguments):
    run, folder = RUNS[name], arguments.folder
    run = run._replace(core_hours=arguments.hours or run.core_hours)
    options = {"device": arguments.device, "threads": 1, "optics": "table"}
    if arguments.device == "cuda":
        pace = json.loads((folder / f"{name}-pace.json").read_text())
        options["steps"] = int(LEARNING_SHARE * run.core_hours * 3600 / pace)
    # By this process's own CPU time, so that other jobs on the machine take nothing from the budget.
    with mock.patch("time.monotonic", time.process_time):
        model = train(run, output=folder / f"{name}.safetensors", force=True, **options)
    found = photopeak.position(model, geant4_events(arguments.geant4, run.detector), pairs=False)
    errors = photopeak.measure("position", found, threshold_kev=THRESHOLD_KEV[run.detector])
    result = {key: model.info[key] for key in ("steps", "examples", "seconds", "curve")}
    return result | {"core_hours": run.core_hours, "geant4": errors}


def draw_curves(results, detector, path):
    figure = Figure(figsize=(4.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, result in results.items():
        if RUNS[name].detector == detector:
            examples, errors = np.transpose(result["curve"])
            axes.plot(result["core_hours"] * examples / examples[-1], errors, ".-", label=name)
    axes.set(title=detector, xlabel="Core-hours", ylabel="Error on held-out events (mm)", ylim=(0, 2.5))
    axes.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("geant4", type=Path)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"{', '.join(RUNS)}; by default all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--hours", type=float, help="core-hours for each run, in place of its budget")
    parser.add_argument("--pace", action="store_true")
    arguments, results = parser.parse_args(), {}
    arguments.folder.mkdir(exist_ok=True)
    for name in arguments.runs or RUNS:
        if arguments.pace:
            seconds = seconds_per_step(RUNS[name])
            (arguments.folder / f"{name}-pace.json").write_text(json.dumps(seconds))
            print(f"{name}: {seconds:.3g} s a step")
            continue
        path = arguments.folder / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(result_of(name, arguments)))
        results[name] = result = json.loads(path.read_text())
        print(f"{name}: {result['steps']:,} steps, {result['examples']:,} examples: {result['geant4']['mae_mm']}")
    for detector in {RUNS[name].detector for name in results}:
        draw_curves(results, detector, arguments.folder / f"networks-{detector}.png")


if __name__ == "__main__":
    main()
