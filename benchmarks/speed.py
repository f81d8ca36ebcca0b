"""Time Photopeak beside its peers, in one run on an idle machine. Takes about 25 minutes, and 25 GB of disk.

    benchmarks/geant4/build.sh benchmarks/geant4/env
    micromamba create -p benchmarks/stir -c conda-forge "stir=6.3.1=cpu*"
    micromamba create -p benchmarks/parallelproj -c conda-forge "libparallelproj=1.10.2=cpu*"
    python benchmarks/speed.py [CASE ...]

Geant4's times cover its event loop alone. Ours are wall-clock times of a whole command, with its
start-up and its file, or of a whole Python call. Kernels and tables are cached first.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import speed_commands
import speed_imaging
import speed_scaling
from timing import PHOTOPEAK, command

import photopeak
from photopeak.simulation.readout.sipm import Sipms

HERE = Path(__file__).parent


class Bench:
    def __init__(self, arguments, scratch):
        self.environment, self.scratch = arguments.env, scratch
        self.stir, self.parallelproj = arguments.stir.resolve(), arguments.parallelproj.resolve()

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
        """Primaries, seconds and peak GB of `photopeak simulate`."""
        output = self.scratch / "events.h5"
        words = "--events", events, "--optics", optics, "--threads", threads, "-o", output
        timed = command("simulate", detector, *words, *options, **environment)
        output.unlink()
        return timed.result["primaries"], timed.seconds, timed.gb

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


def first_run(bench):
    cache = {"PHOTOPEAK_CACHE": str(bench.scratch / "cache")}
    print(f"First command, compiling: {bench.command('annpet', 100, 'trace', 2, **cache)[1]:.0f} s")
    print(f"Building AnnPET's light table, 2 threads: {bench.command('annpet', 100, 'table', 2, **cache)[1]:.0f} s")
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
    imaging = (
        speed_imaging.projector,
        speed_imaging.fbp,
        speed_imaging.threads,
        speed_imaging.sart,
        speed_imaging.many_lines,
        speed_imaging.sky,
    )
    scaling = speed_scaling.cluster, speed_scaling.kills
    every = first_run, annpet, onchip, imager, sipm, *imaging, *scaling, speed_commands.commands
    cases = {case.__name__: case for case in every}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)}; by default all")
    parser.add_argument("--env", default=os.environ.get("G4REF_ENV", HERE / "geant4/env"), help="from build.sh")
    for peer in ("stir", "parallelproj"):
        parser.add_argument(f"--{peer}", type=Path, default=HERE / peer, help="its conda environment")
    arguments = parser.parse_args()
    for name in arguments.cases or cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](Bench(arguments, Path(scratch)))


if __name__ == "__main__":
    main()
