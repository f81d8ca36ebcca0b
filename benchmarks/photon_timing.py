"""Photon timing beside Geant4's, for wrapped crystals in a beam of 511 keV gamma rays.

    photon_timing.py arrivals                        against the stored Geant4 quantiles
    photon_timing.py reference --env DIR --program G4TIMING    makes those anew

geant4/timing/README.md says how to build the program. speed_light.py times these cases.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from photopeak.detector.formula import mass_fractions
from photopeak.detector.model import load_detector
from photopeak.detector.timing_constants import crystal_timing
from photopeak.simulation.kernels import CPU
from photopeak.simulation.optics.bands import Bands
from photopeak.simulation.timing.colours import LONGEST_NM
from photopeak.simulation.timing.stamper import Stamper
from photopeak.workflows.sources import build_simulator

REFERENCE = Path(__file__).parents[1] / "tests" / "data" / "geant4" / "timing.json"
PHOTONS, QUANTILES, LEAST_KEV = (1, 5, 20), (0.1, 0.25, 0.5, 0.75, 0.9), 505.0


class Case(NamedTuple):
    material: str
    side_mm: float
    thickness_mm: float
    roughness_deg: float
    sensors: int  # along a side, in the speed test. Arrivals are at a single sensor
    geant4: dict  # for the reference


CASES = {
    "pixel": Case("LYSO", 3, 20, 1.3, 1, {"events": 7000, "early_ns": 1.2}),
    "block": Case("LYSO", 32, 22, 6.0, 8, {"events": 4000, "early_ns": 1.5}),
    "bgo": Case("BGO", 3, 20, 1.3, 1, {"events": 11_000, "early_ns": 10.0, "surplus": 4}),
}


def description(case, sensors=1):
    material, side, thickness, roughness = CASES[case][:4]
    pitch = side / sensors
    return {
        "name": case,
        "crystal": {"shape": "box", "material": material, "width_mm": side, "length_mm": side}
        | {"thickness_mm": thickness, "front_mm": 0, "roughness_deg": roughness, "light": "ideal"},
        "faces": dict.fromkeys(("front", "left", "right", "top", "bottom"), "teflon") | {"back": "sensor"},
        "sensor": {
            "pitch_mm": pitch,
            "active_mm": pitch if sensors == 1 else 0.95 * pitch,
            "pde": 0.5,
            "coupling_mm": 0.1,
        },
        "timing": {"sptr_ps": 0, "trigger": "photon"},
        "sources": {
            "front": {"kind": "beam", "centre_mm": [0, -1e-3, 0], "direction": [0, 1, 0], "size_mm": [side, 0, side]}
        },
    }


def geant4(arguments, case, sensors, **run):
    """Each event's deposit, Cerenkov photons and first arrivals; and the CPU seconds."""
    detector = load_detector(description(case, sensors))
    own, crystal = detector.description, crystal_timing(detector)
    material, shares = own.scintillator, mass_fractions(own.scintillator.formula)
    wavelengths = 1 / np.linspace(1 / LONGEST_NM, 1 / crystal.cutoff_nm, 60)
    settings = (
        {
            "elements": list(shares),
            "mass_fractions": list(shares.values()),
            "density": material.density_g_cm3,
            "wavelengths": wavelengths,
            "indices": crystal.indices(wavelengths)[0],
            "absorption_length": material.absorption_length_mm,
            "photons_per_mev": material.photons_per_mev,
            "emission": crystal.wavelength_nm,
            "rise": crystal.rise_ps / 1000,
            "decays": [decay for decay, _ in crystal.decays],
            "decay_shares": [share for _, share in crystal.decays],
            "side": own.crystal.width_mm,
            "thickness": own.crystal.thickness_mm,
            "sigma_alpha": np.radians(own.crystal.roughness_deg),
            "reflectivity": own.surfaces["teflon"].reflectivity,
            "coupling_index": own.materials["grease"].refractive_index,
            "coupling_thickness": own.sensor.coupling_mm,
            "pde": own.sensor.pde,
            "pitch": own.sensor.pitch_mm,
            "active": own.sensor.active_mm,
            "sensors": sensors,
        }
        | {"seed": 1, "surplus": 1}
        | run
    )
    data = arguments.env / "share" / "Geant4" / "data"
    folders = {"G4LEDATA": "EMLOW*", "G4ENSDFSTATEDATA": "ENSDFSTATE*"}
    environment = os.environ | {name: str(max(data.glob(pattern))) for name, pattern in folders.items()}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "events.txt"
        words = [f"{key}={','.join(map(str, np.atleast_1d(value)))}" for key, value in settings.items()]
        subprocess.run(
            [arguments.program, f"out={out}", *words], env=environment, stdout=subprocess.DEVNULL, check=True
        )
        return np.loadtxt(out, ndmin=2), float(out.read_text().rpartition("#")[2])


def reference(arguments):
    stored = json.loads(REFERENCE.read_text()) if REFERENCE.exists() else {}
    for case in arguments.cases:
        rows, seconds = geant4(arguments, case, 1, least_kev=LEAST_KEV, **CASES[case].geant4)
        arrivals, random = rows[:, 1 + np.array(PHOTONS)].clip(max=1e9), np.random.default_rng(0)
        resampled = [np.quantile(random.choice(arrivals, len(rows)), QUANTILES, axis=0).T for _ in range(200)]
        stored[case] = {
            "description": description(case),
            "events": len(rows),
            "least_kev": LEAST_KEV,
            "photons": PHOTONS,
            "quantiles": QUANTILES,
            "arrivals_ps": np.quantile(arrivals, QUANTILES, axis=0).T.round(1).tolist(),
            "standard_errors_ps": np.std(resampled, axis=0).round(1).tolist(),
            "cerenkov_photons": round(rows[:, 1].mean(), 2),
        }
        print(f"{case}: {len(rows):,} events in {seconds:.0f} s", flush=True)
        REFERENCE.write_text("{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in stored.items()) + "\n}\n")


def cerenkov_photons(detector):
    """The mean number born when a gamma ray is absorbed."""
    deposits = build_simulator(detector, "front", "none", 1)._deposits(range(20_000), CPU)
    born = Stamper(Bands(detector)).cerenkov_photons(deposits, counted=False)
    kev, photons = (np.bincount(deposits["primary"], values) for values in (deposits["kev"], born.sum(axis=0)))
    return photons[kev >= LEAST_KEV].mean()


def arrivals(arguments):
    """A single digital sensor without jitter stamps its n-th photon."""
    stored = json.loads(REFERENCE.read_text())
    for case in arguments.cases:
        theirs = stored[case]
        print(f"{case}: ours / Geant4's, in ps, of {theirs['events']:,} gamma rays that it absorbed")
        print("  photon" + "".join(f"{quantile:>22.0%}" for quantile in QUANTILES))
        for photon, expected in zip(PHOTONS, theirs["arrivals_ps"], strict=True):
            detector = load_detector(theirs["description"], {"timing.threshold_pe": photon})
            simulator = build_simulator(detector, "front", arguments.optics, 1, timing=True)
            simulator.prepare(1)
            events = simulator.stamped(range(arguments.gammas))
            ours = np.quantile(events["stamps_ps"][events["deposit_kev"] >= LEAST_KEV], QUANTILES)
            cells = (f"{a:8.0f} /{b:5.0f}{a / b - 1:+7.1%}" for a, b in zip(ours, expected, strict=True))
            print(f"{photon:8}" + "".join(cells), flush=True)
        born = cerenkov_photons(load_detector(theirs["description"]))
        print(f"  Cerenkov photons born: {born:.1f} / {theirs['cerenkov_photons']:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["arrivals", "reference"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--env", type=Path, default=os.environ.get("G4REF_ENV"), help="Geant4's environment")
    parser.add_argument("--program", type=Path, help="g4timing")
    parser.add_argument("--optics", default="trace", choices=["trace", "table"])
    parser.add_argument("--gammas", type=int, default=20_000)
    given = parser.parse_args()
    {"arrivals": arrivals, "reference": reference}[given.task](given)
