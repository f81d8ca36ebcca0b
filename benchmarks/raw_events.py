"""An imager's raw events: how good a matrix they give, and how fast they and its verdicts go.

python benchmarks/raw_events.py accuracy      # about a minute
python benchmarks/raw_events.py speed         # under a minute, and 1 GB of temporary files
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import call, command

import photopeak
from photopeak.data.scan import unit_vectors
from photopeak.detector.sources import Parallel
from photopeak.simulation.base.random import EVENTS
from photopeak.simulation.gamma.transport import find_deposits, prepare_transport
from photopeak.simulation.sources.compiling import compile_source

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import unlike_imagers

DETECTOR = photopeak.load_detector("imager4pi")
FACING = np.array([panel.channels.ravel() for panel in DETECTOR.readout.panels])
THETA, PHI = (x.ravel() for x in np.meshgrid(np.arange(0, 91.0, 15), np.arange(0, 360.0, 15), indexing="ij"))
HIT = [("time_ns", "f8"), ("channel", "i2"), ("charge", "f4")]
LINE_KEV, DEPTH_SIGMA = 661.7, 4 / 2.355 / 20  # the description's 4 mm, in bar lengths


def lit_bars(row, rays, rng):
    """Gamma rays are transported. For each bar that one lit: the ray, the bar, and its keV and depth as read."""
    x, z, minus_y = unit_vectors(THETA[row], PHI[row]).round(12)
    source = compile_source(DETECTOR, Parallel(kind="parallel", isotope="Cs-137", direction=(-x, minus_y, -z)), {})
    transport = prepare_transport(DETECTOR, source.emitters, source.matter)
    deposits = find_deposits(transport, int(rng.integers(2**62)), EVENTS, range(rays))
    keys, which = np.unique(deposits["primary"] * 256 + deposits["cell"], return_inverse=True)
    kev, along = np.bincount(which, deposits["kev"]), (deposits["at"][:, 2] - DETECTOR.solid.centre[2]) / 20
    depth = rng.normal(np.bincount(which, deposits["kev"] * along) / (kev + 1e-9), DEPTH_SIGMA)
    kev = rng.normal(kev, 0.11 / 2.355 * np.sqrt(LINE_KEV * kev))
    return [x[kev > 20] for x in (keys // 256, keys % 256, kev, depth)]


def ideal_bins(ray, bar, kev, depth, edges):
    """With the true gains, and the same depth bins for every bar."""
    starts = np.flatnonzero(np.diff(ray, prepend=-1))
    brightest = np.lexsort((-kev, ray))[starts][np.abs(np.add.reduceat(kev, starts) / LINE_KEV - 1) <= 0.2]
    return np.bincount(bar[brightest] * 5 + np.searchsorted(edges, depth[brightest]), minlength=1280)


def hit_list(ray, bar, kev, depth, gains, start_s, rng):
    """One second of it."""
    hits = np.zeros((len(ray), 2), HIT)
    hits["time_ns"] = 1e9 * (start_s + np.sort(rng.random(ray[-1] + 1))[ray, None])
    hits["channel"], hits["charge"] = FACING[:, bar].T, (kev * np.exp(np.outer([-1, 1], depth)) * gains[:, bar]).T
    return hits.ravel()


def write_stage(path, rows):
    table = np.column_stack([np.arange(rows), np.ones(rows), np.resize(THETA, rows), np.resize(PHI, rows)])
    np.savetxt(path, table, "%g", ",", header="start_s,seconds,theta_deg,phi_deg", comments="")


def accuracy(folder, rays=30_000):
    """Both matrices are held against a second, independent scan in ideal bins, whose own noise is taken out."""
    rng = np.random.default_rng(0)
    gains, edges = rng.lognormal(1, 0.25, (2, 256)), np.linspace(-0.5, 0.5, 6)[1:-1]
    hits, ideal, other = [], [], []
    for row in range(len(THETA)):
        lit = lit_bars(row, rays, rng)
        hits.append(hit_list(*lit, gains, row, rng))
        ideal.append(ideal_bins(*lit, edges))
        other.append(ideal_bins(*lit_bars(row, rays, rng), edges))
    np.save(folder / "hits.npy", np.concatenate(hits))
    write_stage(folder / "stage.csv", len(THETA))
    ours = photopeak.histogram(
        folder / "hits.npy", detector="imager4pi", isotope="Cs-137", stage=folder / "stage.csv", group_ns=1e-3
    )
    ideal, other = (np.reshape(x, ours.counts.shape) for x in (ideal, other))
    variance = other.mean(axis=0) + 1e-3
    print(f"{ideal.sum() / len(ideal):,.0f} counts in each of {len(ideal)} directions")
    for name, scan in (("ideal bins", photopeak.Scan(THETA, PHI, 1.0, ideal)), ("raw events", ours)):
        response = photopeak.calibrate(scan, threads=1).response
        # Field data pass through the same calibration, so a bin's own efficiency is no error.
        for label, scale in (("as it is", 1), ("each bin scaled", ideal.sum(axis=0) / (response.sum(axis=0) + 1e-9))):
            error = np.sqrt(np.mean(((response * scale - other) ** 2 - other) / variance))
            print(f"{name}, {label}: error {error:.3f} of the raw scan's")


def speed(folder):
    rng = np.random.default_rng(0)
    second = hit_list(*lit_bars(40, 500_000, rng), rng.lognormal(1, 0.25, (2, 256)), 0, rng)
    path, pixels, shared = (
        folder / "hits.npy",
        folder / "pixels.npz",
        ("--isotope", "Cs-137", "--detector", "imager4pi"),
    )
    for rows in (20, 80):
        hits = np.lib.format.open_memmap(path, "w+", HIT, (rows * len(second),))
        for row, part in enumerate(np.split(hits, rows)):
            part[:] = second
            part["time_ns"] += 1e9 * row
        del hits, part
        write_stage(folder / "stage.csv", rows)
        words = "histogram", path, *shared, "--stage", folder / "stage.csv", "-o", folder / "scan.h5", "--force"
        for name, option in (("calibrating the pixels too", "--save-pixels"), ("with saved pixels", "--pixels")):
            timed = command(*words, option, pixels)
            events = timed.result["events"] / 1e6
            print(f"{events:.0f} M events of {len(second) * rows / 1e6:.0f} M hits, {name}: {timed}; "
                  f"{events / timed.seconds:.1f} M/s", flush=True)  # fmt: skip

    imager = unlike_imagers.draw("sharp block", rng)
    locator, pattern = photopeak.Locator(imager.matrix(1e5, rng)), 1e4 * imager.background(rng)
    for counts in (0, 1e3, 1e5, 1e7):
        given = [
            {"counts": rng.poisson(counts * shares + pattern), "background": rng.poisson(pattern)}
            for shares in imager.shares(imager.directions(20, rng))
        ]
        times = [1e3 * call(locator.locate, one)[0] for one in given]
        print(f"A verdict, 1,280 bins, a source of {counts:,.0f}: {np.median(times):.0f} ms, at most {max(times):.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"accuracy": accuracy, "speed": speed}[sys.argv[1]](Path(scratch))
