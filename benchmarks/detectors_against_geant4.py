"""Slabs, shared light, a housed probe, a collimator and a mask beside Geant4: the figures of docs/physics.md.

    python benchmarks/detectors_against_geant4.py agreement     # with the files in tests/data/geant4
    python benchmarks/detectors_against_geant4.py closed-forms
    G4REF_ENV=benchmarks/geant4/env python benchmarks/detectors_against_geant4.py speed

Speeds are for one thread, in CPU time: Geant4's event loop, and our whole Python call with its kernels cached.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from geant4.assemblies import ASSEMBLIES

import photopeak

HERE = Path(__file__).parent
EXAMPLES, REFERENCE = HERE.parent / "examples", HERE.parent / "tests/data/geant4"
ONE_THREAD = {"threads": 1, "device": "cpu"}


def expose(detector, gamma, events):
    source = {"kind": "points", "energy_kev": gamma[0], "points_mm": [gamma[1:]], "forced_detection": True}
    return photopeak.simulate(detector, source, events, optics="none", **ONE_THREAD)


def agreement():
    sys.path.append(str(HERE.parent / "tests"))
    from conftest import chi_square_per_bin  # the tests' own measure

    for case in ("slabs", "light-sharing"):
        with h5py.File(REFERENCE / f"{case}-flash.h5") as file:
            for point, theirs in zip(file["points"], file["counts"][:].astype(float), strict=True):
                photons = 5 * int(file.attrs["photons_per_point"])
                ours = photopeak.flash(EXAMPLES / f"{case}.toml", point, photons, **ONE_THREAD)["counts"]
                chi_square = chi_square_per_bin(ours, 1 / 5, theirs.ravel())
                print(f"{case} {point}: light {ours.sum() / 5 / theirs.sum() - 1:+.2%}, chi-square {chi_square:.2f}")
    for case, assembly in ASSEMBLIES.items():
        with h5py.File(REFERENCE / f"{case}.h5") as file:
            rows = zip(
                *(file[name][:].astype(float) for name in ("gammas", "emitted", "spectrum", "image")), strict=True
            )
        for gamma, emitted, spectrum, image in rows:
            # Events behind a collimator share histories, so it takes more of them for their noise not to matter.
            wanted = int(spectrum.sum()) * (30 if case == "collimated-camera" else 3)
            events = expose(EXAMPLES / f"{case}.toml", gamma.tolist(), wanted)
            ours = assembly.histograms(gamma[0], events["deposit_kev"], events["centroid"])
            scale = emitted / events.info["primaries"]
            print(
                f"{case} {gamma[0]:g} keV: counts {ours[0].sum() * scale / spectrum.sum() - 1:+.2%}, in the peak "
                f"{ours[1].sum() * scale / image.sum() - 1:+.2%} (+- {image.sum() ** -0.5:.2%}); chi-square of the "
                f"spectrum {chi_square_per_bin(ours[0], scale, spectrum):.2f}, of the image "
                f"{chi_square_per_bin(ours[1].ravel(), scale, image.ravel()):.2f}",
                flush=True,
            )


def closed_forms():
    """At 20 keV, of which 8 micrometres of tungsten stop most. A width is a standard deviation."""
    camera = photopeak.load_detector(EXAMPLES / "collimated-camera.toml").written
    plate = camera["parts"][0] | {"material": "tungsten"}
    size, pitch, length, distance = 1.5, 1.7, 25.0, 300.0
    hexagons = (
        size**4 * 0.75**0.5 / (4 * np.pi * length**2 * pitch**2),
        (5 / 36) ** 0.5 * size * (distance + 26) / length,
    )
    pinhole = plate | {"thickness_mm": 4.0, "holes": {"kind": "pinhole", "diameter_mm": 3.0}}
    cases = [
        ("parallel holes", plate, -distance, hexagons),
        ("pinhole", pinhole, -28.0, (3.0**2 / (16 * 30**2), 3.0 * (28 + 26) / 30 / 4)),
    ]
    for name, part, y, (sensitivity, width) in cases:
        events = expose(camera | {"parts": [part]}, [20.0, 0, y, 0], 20_000)
        points = events["centroid"][:, [0, 2]]
        points = points[np.hypot(*points.T) < 4 * width]  # a rare scattered ray lands far outside the image
        found = len(events) / events.info["primaries"], points.std()
        print(
            f"{name}: sensitivity {found[0]:.3e} ({found[0] / sensitivity - 1:+.1%}), "
            f"width {found[1]:.3f} mm ({found[1] / width - 1:+.1%})"
        )


def geant4(case, primaries, *options):
    """Photons emitted per second. Gamma rays that miss the box round the detector cost Geant4 nothing."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "out.h5"
        words = [sys.executable, HERE / "geant4/run.py", case, primaries, 1, output, *options]
        subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)
        with h5py.File(output) as file:
            return (file["emitted"][0] if "emitted" in file else primaries) / file.attrs["cpu_seconds"]


def timed(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start, result


def speed():
    for case, point, photons in (("slabs", (-2, 0, 0), 200_000), ("light-sharing", (1.6, 0, 1.6), 30_000)):
        peer, detector = geant4(f"{case}-flash", photons, "--point", *point), EXAMPLES / f"{case}.toml"
        photopeak.flash(detector, point, 1000, **ONE_THREAD)
        rate = 100 * photons / timed(photopeak.flash, detector, point, 100 * photons, **ONE_THREAD)[0]
        print(f"{case}: {rate:,.0f} photons/s, Geant4 {peer:,.0f}: {rate / peer:,.0f}x", flush=True)
    cases = [
        ("nai-probe", [661.7, 0, -250, 0], 100_000, 1_000_000),
        ("coded-mask", [122.06, 40, -500, -70], 200_000, 300_000),
        ("collimated-camera", [140.5, 0, -100, 0], 100_000, 100_000),
    ]
    for case, gamma, primaries, events in cases:
        peer, detector = geant4(case, primaries, "--gamma", *gamma), EXAMPLES / f"{case}.toml"
        expose(detector, gamma, 10)
        seconds, found = timed(expose, detector, gamma, events)
        rate = found.info["primaries"] / seconds
        print(f"{case}: {rate:,.0f} gamma rays emitted/s, Geant4 {peer:,.0f}: {rate / peer:,.0f}x", flush=True)
    for name, least_kev in (("all counts", 0), ("the peak's counts", 0.9 * gamma[0])):
        # Events that share a history share their centroid, and a sum's variance is that of its independent terms.
        copies = np.unique(found["centroid"][found["deposit_kev"] > least_kev], axis=0, return_counts=True)[1]
        excess = np.sum(copies**2) / np.sum(copies)
        print(
            f"  at equal noise in {name}, whose variance is {excess:.2f} times Poisson's: {rate / excess / peer:,.0f}x"
        )


if __name__ == "__main__":
    {"agreement": agreement, "closed-forms": closed_forms, "speed": speed}[sys.argv[1]]()
