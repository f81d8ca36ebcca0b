"""Time Photopeak beside Geant4 and SimSiPM, in one run on an idle machine. Takes about ten minutes.

    benchmarks/geant4/build.sh benchmarks/geant4/env
    python benchmarks/speed.py [--env DIR] [CASE ...]

The peers' times cover their event loops alone. Ours are wall-clock times of a whole command, with its
start-up and its file, or of a whole Python call. Kernels and tables are cached first.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import photopeak
from photopeak.simulation.sipm import Sipms

HERE = Path(__file__).parent
PHOTOPEAK = Path(sys.executable).with_name("photopeak")


class Bench:
    def __init__(self, environment, scratch):
        self.environment, self.scratch = environment, scratch

    def geant4(self, case, primaries, *options):
        """Primaries per second."""
        output = self.scratch / "geant4.h5"
        words = [
            sys.executable,
            HERE / "geant4/run.py",
            case,
            primaries,
            1,
            output,
            "--env",
            self.environment,
            *options,
        ]
        subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)
        with h5py.File(output) as file:
            rate = primaries / file.attrs["cpu_seconds"]
        print(f"Geant4 {case} {' '.join(options)}: {rate:,.0f} primaries/s")
        return rate

    def command(self, detector, events, optics, threads, *options, **environment):
        """Primaries, seconds and peak bytes of `photopeak simulate`."""
        output, start = self.scratch / "events.h5", time.perf_counter()
        words = [
            PHOTOPEAK,
            "simulate",
            detector,
            "--events",
            events,
            "--optics",
            optics,
            "--threads",
            threads,
            *options,
        ]
        words = list(map(str, [*words, "-o", output, "--json"]))
        with subprocess.Popen(words, stdout=subprocess.PIPE, env=os.environ | environment) as process:
            printed, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        output.unlink()
        return json.loads(printed)["primaries"], seconds, usage.ru_maxrss * 1024

    def compare(self, peer, detector, events, optics, source="beam", threads=1):
        """Prints our rate by both routes, and returns the command's."""
        photopeak.simulate(detector, source, 10, optics=optics)
        start = time.perf_counter()
        made = photopeak.simulate(detector, source, events // 2, optics=optics, threads=threads)
        in_memory = made.info["primaries"] / (time.perf_counter() - start)
        del made
        primaries, seconds, _ = self.command(detector, events, optics, threads, "--source", source)
        print(
            f"  {detector}, --optics {optics}, {threads} thread(s): command {primaries / seconds:,.0f}/s = "
            f"{primaries / seconds / peer:,.0f}x; in memory {in_memory:,.0f}/s = {in_memory / peer:,.0f}x"
        )
        return primaries / seconds


def annpet(bench):
    peer = bench.geant4("annpet", 2000)
    one, two = (bench.compare(peer, "annpet", 200_000, "trace", threads=n) for n in (1, 2))
    print(f"  two threads over one: {two / one:.2f}")
    bench.compare(peer, "annpet", 1_500_000, "table")


def bulk(bench):
    cache = {"PHOTOPEAK_CACHE": str(bench.scratch / "cache")}
    print(f"First command, compiling: {bench.command('annpet', 100, 'trace', 2, **cache)[1]:.0f} s")
    print(f"100 traced events after that: {bench.command('annpet', 100, 'trace', 2, **cache)[1]:.1f} s")
    print(f"Building AnnPET's light table, 2 threads: {bench.command('annpet', 100, 'table', 2, **cache)[1]:.0f} s")
    _, seconds, peak = bench.command("annpet", 3_000_000, "table", 2, **cache)
    print(f"3 million AnnPET events to disk, 2 threads: {seconds:.0f} s, {peak / 1e9:.2f} GB")
    start = time.perf_counter()
    subprocess.run([PHOTOPEAK, "--help"], check=True, stdout=subprocess.DEVNULL)
    print(f"photopeak --help: {time.perf_counter() - start:.2f} s")


def onchip(bench):
    bench.compare(bench.geant4("onchip", 700), "onchip", 80_000, "trace")


def imager(bench):
    for kev in ("140.5", "661.7"):
        source = bench.scratch / "source.toml"
        source.write_text(f'kind = "parallel"\nenergy_kev = {kev}')
        peer = bench.geant4("imager", 400_000, "--energy", kev, "--direction", "0", "0")
        bench.compare(peer, "imager4pi", 40_000_000, "none", source)


def sipm(_):
    import SiPM

    properties, channels, photons = SiPM.SiPMProperties(), 50_000, 50
    for key, value in {"Size": 3, "Pitch": 50, "Dcr": 990e3, "Xt": 0.07, "Ap": 0.06, "Sampling": 10}.items():
        getattr(properties, f"set{key}")(value)
    sensor, times = SiPM.SiPMSensor(properties), np.random.default_rng(0).exponential(40, (channels, photons)).tolist()
    start = time.perf_counter()
    for arrivals in times:
        sensor.resetState()
        sensor.addPhotons(arrivals)
        sensor.runEvent()
        sensor.signal().integral(0, 480, 0)
    peer = channels / (time.perf_counter() - start)

    sipms, light = Sipms(photopeak.load_detector("onchip"), 1000), np.full((50_000, 896), photons, np.uint16)
    rows, zeros = np.arange(len(light)), np.zeros(len(light), int)
    sipms.charges(light[:1], rows, zeros, zeros, 0, 0)
    start = time.perf_counter()
    sipms.charges(light, rows, zeros, zeros, 0, 0)
    ours = light.size / (time.perf_counter() - start)
    print(f"SimSiPM, which builds a waveform in 10 ns steps: {peer:,.0f} channels/s")
    print(f"  ours: {ours:,.0f}/s = {ours / peer:,.0f}x")


def main():
    cases = {case.__name__: case for case in (bulk, annpet, onchip, imager, sipm)}  # a child inherits our peak memory
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)}; by default all")
    parser.add_argument("--env", default=os.environ.get("G4REF_ENV", HERE / "geant4/env"), help="from build.sh")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.cases or cases:
            cases[name](Bench(arguments.env, Path(scratch)))


if __name__ == "__main__":
    main()
