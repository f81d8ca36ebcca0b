"""PET reconstruction's speed. Each case takes under 90 s on two idle cores.

micromamba create -p benchmarks/parallelproj -c conda-forge "libparallelproj=1.10.2=cpu*"
python benchmarks/pet_speed.py [head] [modules] [iteration] [tof] [--parallelproj FOLDER]
"""

import argparse
import ctypes
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pet_scanners import draw_scanner
from threadpoolctl import threadpool_limits
from timing import Timed, command

import photopeak
from photopeak._core.cache import cache_folder
from photopeak.data.image import Grid
from photopeak.data.lines import MM_PER_TOF_PS
from photopeak.reconstruction.mlem import mlem
from photopeak.reconstruction.operators.projector import Block, LineProjector, neighbour_order
from photopeak.reconstruction.pet.time_of_flight import FWHM_PER_SIGMA


def cold(folder: Path, *words: object) -> Timed:
    """A command with compiled kernels, but no stored sensitivity."""
    shutil.rmtree(folder / "cache", ignore_errors=True)
    shutil.copytree(cache_folder() / "kernels", folder / "cache/kernels")
    return command(*words, "-o", folder / "image.nii", "--force", PHOTOPEAK_CACHE=str(folder / "cache"))


def head(folder: Path, _: argparse.Namespace) -> None:
    """F-18 in water, with attenuation, scatter, randoms, dead time, decay and positron range."""
    detector = draw_scanner("rows", np.random.default_rng(0))
    source = {"kind": "cylinder", "radius_mm": 75, "length_mm": 110, "material": "water", "isotope": "F-18"}
    for name, seconds in (("few.h5", 0.01), ("lines.h5", 8.5)):
        events = photopeak.simulate(detector, source, optics="none", activity_bq=2e6, seconds=seconds)
        lines = photopeak.convert(events, pairs=True, output=folder / name)
    command("reconstruct", folder / "few.h5", "-o", folder / "image.nii")  # compiles
    timed = cold(folder, "reconstruct", folder / "lines.h5", "--threads", 2)
    shares = ", ".join(f"{timed.result[f'{name}_share']:.0%} {name}" for name in ("scatter", "random"))
    print(f"Head scanner, {len(lines):,} lines ({shares}), cold sensitivity, 2 threads: {timed}")


def modules(folder: Path, _: argparse.Namespace) -> None:
    large = {"repeat.ring": 32, "repeat.rows": 10, "repeat.row_pitch_mm": 52, "crystal.front_mm": 264}
    seconds = []
    for sets in ({}, large):
        events = photopeak.simulate("block", "point:5,0,0", 5000, optics="none", set=sets)
        photopeak.convert(events, pairs=True, output=folder / "lines.h5", force=True)
        if not sets:
            command("reconstruct", folder / "lines.h5", "-o", folder / "image.nii")  # compiles
        seconds.append(cold(folder, "reconstruct", folder / "lines.h5", "--iterations", 1).seconds)
    print(f"First image: 8 modules {seconds[0]:.1f} s, 320 modules {seconds[1]:.1f} s = {seconds[1] / seconds[0]:.1f}x")


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def beside_parallelproj(given: argparse.Namespace, grid: Grid, block: Block, name: str) -> None:
    """One MLEM iteration each, on one thread. Both get the lines in the order that suits the cache."""
    library = ctypes.CDLL(str(given.parallelproj / "lib/libparallelproj_c.so"))
    block = block.take(neighbour_order(block.endpoints, block.tof))
    ends = block.endpoints[:, :3].copy(), block.endpoints[:, 3:].copy()
    geometry, shape = (grid.origin_mm.astype("f4"), grid.voxel_mm.astype("f4")), np.array(grid.shape, np.int32)
    suffix, timing = "", []
    if len(block.tof):  # in bins of 1 mm
        bins, sigmas, offsets = block.tof[:, 0].astype(np.int16), block.tof[:, 1].copy(), np.zeros(len(block.tof), "f4")
        suffix, each = "_tof_lm", ctypes.c_ubyte(1)
        timing = [ctypes.c_float(1), sigmas.ctypes, offsets.ctypes, ctypes.c_float(3), bins.ctypes, each, each]

    def theirs(way: str, voxels: np.ndarray, values: np.ndarray) -> None:
        arrays = (x.ctypes for x in (*ends, voxels, *geometry, values))
        getattr(library, f"joseph3d_{way}{suffix}")(*arrays, ctypes.c_longlong(len(values)), shape.ctypes, *timing)

    def their_ratio(image: np.ndarray) -> np.ndarray:
        along, back = np.zeros(len(block.psfs), "f4"), np.zeros_like(image)
        theirs("fwd", image, along)
        theirs("back", back, np.divide(1, along, out=np.zeros_like(along), where=along > 0))
        return back

    projector, flat, images = LineProjector(grid, 1), np.ones(grid.shape, "f4"), []
    projector.back_ratio(flat, [block], 0, 50)  # compiles
    with threadpool_limits(1):
        peer, ours = (
            cpu_seconds(lambda ratio=ratio: images.append(mlem(ratio, flat, 2))) / 2
            for ratio in (their_ratio, lambda image: projector.back_ratio(image, [block]))
        )
    apart = np.abs(images[1] - images[0]).sum(dtype=float) / images[0].sum(dtype=float)
    print(f"{name}: libparallelproj {peer:.2f} s, ours {ours:.2f} s = {peer / ours:.1f}x; images {apart:.2%} apart")


def centred_grid(shape: tuple[int, int, int], voxel_mm: float) -> Grid:
    return Grid(shape, np.full(3, voxel_mm), -(np.array(shape) - 1) / 2 * voxel_mm)


def iteration(_: Path, given: argparse.Namespace) -> None:
    random = np.random.default_rng(0)
    angles, heights = random.uniform(0, 2 * np.pi, (given.lines, 2)), random.uniform(-36, 36, (given.lines, 2))
    ends = np.stack([35 * np.cos(angles), 35 * np.sin(angles), heights], axis=-1).reshape(-1, 6)
    name = f"MLEM iteration, {given.lines:,} lines, 200 x 200 x 288 voxels"
    beside_parallelproj(given, centred_grid((200, 200, 288), 0.25), Block.of(ends), name)


def tof(_: Path, given: argparse.Namespace) -> None:
    """Decays in a cylinder 300 mm wide, and a width of its own for each line."""
    random, count = np.random.default_rng(0), given.lines
    turns, out = random.uniform(0, 2 * np.pi, (2, count)), 150 * np.sqrt(random.random(count))
    decays = np.column_stack([out * np.cos(turns[0]), out * np.sin(turns[0]), random.uniform(-90, 90, count)])
    ways = np.column_stack([np.cos(turns[1]), np.sin(turns[1]), random.uniform(-0.2, 0.2, count)])
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    offsets = np.sum(decays * ways, axis=1)
    middles = decays - offsets[:, None] * ways
    for fwhm_ps in (200, 400):
        sigmas = fwhm_ps * MM_PER_TOF_PS / FWHM_PER_SIGMA * random.uniform(0.8, 1.2, count)
        places = np.column_stack([random.normal(offsets, sigmas).round(), sigmas])
        block = Block.of(np.hstack([middles - 350 * ways, middles + 350 * ways]), places)
        name = f"MLEM iteration at {fwhm_ps} ps, {count:,} lines, 200 x 200 x 100 voxels"
        beside_parallelproj(given, centred_grid((200, 200, 100), 2.0), block, name)


def main() -> None:
    cases = {case.__name__: case for case in (head, modules, iteration, tof)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(cases))
    parser.add_argument("--parallelproj", type=Path, default=Path(__file__).with_name("parallelproj"))
    parser.add_argument("--lines", type=int, default=1_000_000, help="for iteration and tof")
    given = parser.parse_args()
    for name in given.cases:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder), given)


if __name__ == "__main__":
    main()
