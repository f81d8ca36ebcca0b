"""The GPU's checks and benchmarks, and the papers' networks at full scale. Each part should end within 10 minutes.

    pip install -e '.[dev]'
    python benchmarks/gpu.py FOLDER [PART ...]

Results are printed, and models kept in FOLDER. A network stops after --minutes, and says how far it got.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from timing import call

import photopeak
from photopeak.data.true_lines import true_lines
from photopeak.options.positioning import DR_CNNS, TIMM_NETWORKS

TESTS = Path(__file__).resolve().parents[1] / "tests"
_CHECKS = "core/cuda_cases", "simulation/test_optics", "simulation/test_gammas", "simulation/test_simulate"


def checks(_):
    """The kernels against the CPU's. The comparisons with Geant4 then take the GPU, as every default does."""
    files = [TESTS / f"{name}.py" for name in _CHECKS]
    photopeak.flash("annpet", (33, 0, 0), device="cuda")
    subprocess.run([sys.executable, "-m", "pytest", "-q", *files], check=True)


def tracing(_):
    with h5py.File(TESTS / "data" / "geant4" / "annpet-flash.h5") as file:
        point, theirs, photons = file["points"][0], file["counts"][0].ravel(), file.attrs["photons_per_point"]
    for device, count in (("cpu", 10**8), ("cuda", 2 * 10**9)):
        photopeak.flash("annpet", point, device=device)
        seconds, made = call(photopeak.flash, "annpet", point, count, device=device)
        expected = made["counts"] * photons / count
        chi_square = np.mean(((theirs - expected) ** 2 / np.maximum(expected, 1))[expected > 20])
        print(f"{device}: {count / seconds / 1e9:.2f} billion photons/s; chi-square against Geant4 {chi_square:.2f}")
        for optics, events in (("trace", 200_000), ("table", 1_000_000)):
            photopeak.simulate("annpet", events=100, optics=optics, device=device)
            seconds = call(photopeak.simulate, "annpet", events=events, optics=optics, device=device)[0]
            print(f"  --optics {optics}: {events / seconds:,.0f} events/s")


def projector(_):
    events, detector = (
        photopeak.simulate("annpet", "rods", 10_000_000, optics="none"),
        photopeak.load_detector("annpet"),
    )
    lines = true_lines(events.read(slice(None)), detector, 200)[0]["endpoints"]
    for device in ("cpu", "cuda"):
        seconds = call(photopeak.reconstruct, lines, detector, voxel_mm=0.15, iterations=20, device=device)[0]
        print(f"{device}: 20 iterations of {len(lines):,} lines in {seconds:.1f} s")


def network(method, arguments, detector=None):
    """On fresh events of the beam. ConvNeXt-T reads the faces of the on-chip paper's best result."""
    detector = detector or ("annpet" if method in DR_CNNS else "onchip")
    options = {"source": "beam", "minutes": arguments.minutes, "device": "cuda", "force": True}
    options["faces"] = ["back", "left", "right"] if method == "convnext_tiny" else None
    model = photopeak.train(
        detector, method=method, output=arguments.folder / f"{detector}-{method}.safetensors", **options
    )
    tests = {"simulated": photopeak.simulate(detector, "beam", 50_000)}
    if arguments.geant4 and detector == "annpet":  # the on-chip models expect SiPM noise, which Geant4's events lack
        tests["geant4"] = arguments.geant4
    result = {"detector": detector, "method": method} | {key: model.info[key] for key in ("examples", "steps")}
    for name, events in tests.items():
        found = photopeak.position(model, events, pairs=False)
        result[name] = photopeak.measure("position", found, threshold_kev=200 * (detector == "annpet"))["mae_mm"]
    print(json.dumps(result | {"curve": [(examples, round(mm, 3)) for examples, mm in model.info["curve"]]}))


def denoiser(method, arguments):
    long, short = (photopeak.scan("imager4pi", "Cs-137", seconds, unit=k) for k, seconds in ((1, 15), (2, 1.5)))
    options = {"width": 16, "epochs": 125, "minutes": arguments.minutes, "device": "cuda", "force": True}
    path = arguments.folder / f"{method}.safetensors"
    matrix = photopeak.calibrate(short, long, method=method, save_denoiser=path, **options)
    print(method, photopeak.measure("ssim", matrix, photopeak.scan("imager4pi", "Cs-137", 15, unit=2)))


def main():
    parts = {part.__name__: part for part in (checks, tracing, projector)}
    parts |= {name: partial(network, name) for name in (*DR_CNNS, *TIMM_NETWORKS)}
    parts |= {name: partial(network, "network", detector=name) for name in ("annpet", "onchip")}  # the default
    parts |= {name: partial(denoiser, name) for name in ("unet", "resunet")}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; by default all")
    parser.add_argument("--minutes", type=float, default=7, help="for each network")
    parser.add_argument("--geant4", type=Path, help="annpet.h5 from geant4/make_reference.sh, to test on too")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    for name in arguments.parts or parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
