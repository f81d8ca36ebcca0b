"""Coincidence time resolutions, all simulated.

    time_resolution.py estimators     the network beside the formulas, in a thick block and in slabs
    time_resolution.py calibration    skews and time walk, calibrated with a point source
    time_resolution.py published      small crystals, beside what was measured on them

Training ends by its steps, so the figures do not depend on the machine's speed.
"""

import argparse
from pathlib import Path

import numpy as np

import photopeak
from photopeak.data.events import Events
from photopeak.detector.model import load_detector
from photopeak.metrics.timing import coincidence_spectrum
from photopeak.simulation.simulator import Simulator
from photopeak.workflows.sources import build_simulator

EXAMPLES = Path(__file__).parents[1] / "examples"
METHODS = "first", "weighted", "network"
FAULTS = {"timing.skew_ps": 300, "timing.walk_ps": 3000}
PLACES = (0, 0, 0), (0, 40, 0), (5, -40, 5)
PATIENT = {"minutes": 1000, "threads": 1}

# The papers do not state all of their sensors and electronics, so these are assumed. None was fitted.
EARLY_SIPM = {"sensor.part": "S14160-3050HS", "sensor.pde": 0.3, "timing.sptr_ps": 250}
FAST_SIPM = {"sensor.part": "AFBR-S4N66P014M", "timing.sptr_ps": 70, "timing.pulse_rise_ns": 0.3}
CALCIUM = {"materials.LSO.photons_per_mev": 39_000, "timing.rise_ps": 10, "timing.decays": [[33, 1]]}
PUBLISHED = [
    ("LYSO", 3, 5, EARLY_SIPM, "147"),
    ("LYSO", 3, 20, EARLY_SIPM, "186"),
    ("LaBr3", 4, 5, EARLY_SIPM, "110"),
    ("LaBr3", 4, 30, EARLY_SIPM, "245"),
    ("LSO", 2, 3, FAST_SIPM | CALCIUM, "58"),
    ("LSO", 2, 3, FAST_SIPM | CALCIUM | {"timing.sptr_ps": 135}, "76"),
    ("BGO", 2, 3, FAST_SIPM, "158"),
    ("BGO", 2, 20, FAST_SIPM, "277"),
]


def figures(found):
    low, high = found["ctr_fwhm_95_ps"]
    return f"FWHM {found['ctr_fwhm_ps']:4.0f} ps ({low:.0f} to {high:.0f}), FWTM {found['ctr_fwtm_ps']:4.0f} ps"


def positioning(detector, arguments):
    events = photopeak.simulate(detector, "beam", arguments.events, optics="table", timing=True, seed=5, threads=1)
    return events, photopeak.train(detector, events, timing=False, steps=1000, **PATIENT)


def estimators(arguments):
    for name in ("thick-blocks", "slabs"):
        detector = EXAMPLES / f"{name}.toml"
        events, kept = positioning(detector, arguments)
        test, widths = photopeak.simulate(detector, "beam", 10_000, timing=True, seed=6, threads=1), []
        for method in METHODS:
            options = {"positioning": kept, "time_method": method, "steps": arguments.steps}
            model = photopeak.train(detector, events, **options, **PATIENT)
            found = photopeak.measure("timing", photopeak.position(model, test, pairs=False, threads=1))
            widths.append(found["ctr_fwhm_ps"])
            print(f"{name}, {method:8}: {figures(found)}; {found['within_sigma']:.1%} within sigma", flush=True)
        gain = 1 - widths[-1] / min(widths[:-1])
        print(f"{name}: the network gains {gain:.1%}; the Cramer-Rao bound is {found['cramer_rao_ps']:.0f} ps")


def calibration(arguments):
    detector = EXAMPLES / "thick-blocks.toml"

    def run(place, settings, seed):
        """As a lab has it: with no truth, and with nothing said of the detector."""
        source, options = {"kind": "points", "points_mm": [place]}, {"optics": "table", "timing": True, "threads": 1}
        events = photopeak.simulate(detector, source, arguments.events // 2, set=settings, seed=seed, **options)
        return Events(events.read(slice(None), ["event_id", "module", "time_ns", "light", "stamps_ps"]))

    def report(label, model, test):
        found = photopeak.measure("timing", photopeak.position(model, test, threads=1), source="point:0,15,0")
        print(
            f"{label:52}{figures(found)}; bias {found['bias_ps']:+.0f} ps; {found['within_sigma']:.1%} within sigma",
            flush=True,
        )

    events, kept = positioning(detector, arguments)
    tests = {"no faults": run((0, 15, 0), {}, 7), "faults": run((0, 15, 0), FAULTS, 7)}
    runs = [run(place, FAULTS, 10 + k) for k, place in enumerate(PLACES)]
    for method in METHODS:
        options = {"positioning": kept, "time_method": method, "steps": arguments.steps} | PATIENT
        from_truth = photopeak.train(detector, events, **options)
        for name, test in tests.items():
            report(f"{method}, {name}, trained on true times", from_truth, test)
        calibrated = photopeak.train(detector, coincidences=runs, at=PLACES, **options)
        report(f"{method}, faults, calibrated without truth", calibrated, tests["faults"])


def published(arguments):
    """Teflon, grease, polished faces and a sensor of the crystal's width; the best of three thresholds."""
    for material, side, length, assumed, theirs in PUBLISHED:
        settings = assumed | {"crystal.material": material, "crystal.thickness_mm": length, "modules": [{}]}
        settings |= dict.fromkeys(
            ("crystal.width_mm", "crystal.length_mm", "sensor.pitch_mm", "sensor.active_mm"), side
        )
        tried = []
        for threshold in (0.25, 1.5, 5):
            detector = load_detector(EXAMPLES / "pixel.toml", settings | {"timing.threshold_pe": threshold})
            simulator = build_simulator(detector, "beam", "trace", 1, timing=True)
            events = simulator.stamped(range(int(arguments.events / 10 / simulator.events_per_primary)))
            stamps = events["stamps_ps"][events["deposit_kev"] > 0.8 * 511, 0]
            tried.append(coincidence_spectrum(stamps[np.isfinite(stamps)], of_singles=True).widths | {"at": threshold})
        best = min(tried, key=lambda found: found["ctr_fwhm_ps"])
        crystal = f"{material} {side} x {side} x {length}, SPTR {assumed['timing.sptr_ps']}"
        print(f"{crystal:30} measured {theirs:>3} ps; ours {figures(best)}, at {best['at']} pe", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["estimators", "calibration", "published"])
    parser.add_argument("--events", type=int, default=100_000, help="to train on")
    parser.add_argument("--steps", type=int, default=2500, help="of the timing network")
    parser.add_argument("--table-share", type=float, default=0.12, help="of the light table's usual photons")
    given = parser.parse_args()
    Simulator.table_share = given.table_share
    {"estimators": estimators, "calibration": calibration, "published": published}[given.task](given)
