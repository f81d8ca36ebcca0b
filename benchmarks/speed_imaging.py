"""Cases of speed.py: reconstruction beside libparallelproj, STIR, scikit-image and dense NumPy."""

import compileall
import ctypes
import os
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon_sart, radon
from threadpoolctl import threadpool_limits
from timing import call, command

import photopeak
from photopeak.data.image import Grid
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.reconstruction.mlem import mlem, mlem_updates
from photopeak.reconstruction.operators.projector import Block, LineProjector, neighbour_order
from photopeak.reconstruction.pet.binning import bin_lines
from photopeak.reconstruction.pet.sart import sart as our_sart


def _ring_points(random, count):
    angle = random.uniform(0, 2 * np.pi, count)
    return np.column_stack([35 * np.cos(angle), 35 * np.sin(angle), random.uniform(-36, 36, count)]).astype("f4")


def _one_and_two(work):
    """The best seconds of three calls with one thread and with two, taken in turn, after one to warm up."""
    seconds = [[call(work, threads=threads)[0] for threads in (1, 2)] for _ in range(4)]
    return np.min(seconds[1:], axis=0)


def projector(bench):
    """A million lines through 200 x 200 x 288 voxels of 0.25 mm."""
    library, random = ctypes.CDLL(str(bench.parallelproj / "lib/libparallelproj_c.so")), np.random.default_rng(0)
    shape, voxel = np.array([200, 200, 288], np.int32), np.full(3, 0.25, "f4")
    origin, ends = (-(shape - 1) / 2 * voxel).astype("f4"), np.hstack([_ring_points(random, 10**6) for _ in range(2)])
    grid, image = Grid(tuple(shape.tolist()), voxel, origin), random.uniform(0.5, 1.5, shape).astype("f4")

    def theirs(function, lines, voxels, values):
        arrays = lines[:, :3].copy(), lines[:, 3:].copy(), voxels, origin, voxel, values
        with threadpool_limits(1):
            return call(function, *(x.ctypes for x in arrays), ctypes.c_longlong(len(lines)), shape.ctypes)[0]

    for order, lines in (("sorted", ends[neighbour_order(ends)]), ("unsorted", ends)):
        integrals, blocks = np.zeros(len(lines), "f4"), [Block.of(lines)]
        peer = theirs(library.joseph3d_fwd, lines, image, integrals)
        peer += theirs(library.joseph3d_back, lines, 0 * image, integrals)
        ours = {threads: LineProjector(grid, threads) for threads in (1, 2)}
        apart = np.abs(ours[1].forward(image, blocks)[0] - integrals).mean() / integrals.mean()
        updates = {n: mlem_updates(partial(own.back_ratio, blocks=blocks), image) for n, own in ours.items()}
        seconds = _one_and_two(lambda threads, updates=updates: next(updates[threads]))
        print(
            f"MLEM iteration, {order} lines: libparallelproj {peer:.2f} s, ours {seconds[0]:.2f} s = "
            f"{peer / seconds[0]:.1f}x; two threads {seconds[0] / seconds[1]:.2f}x one; integrals {apart:.2%} apart"
        )


def fbp(bench):
    """Exact chords through two balls: 36 rings, differences up to 11, 120 views and 121 bins of 0.5 mm."""
    layout, segments = Sinogram([Segment(0, 0, np.zeros((36, 120, 121)))], 0.5, 35.0, 2.0, 36), []
    for difference in range(-11, 12):
        segment = Segment(difference, difference, np.zeros((36 - abs(difference), 120, 121), "f4"))
        ends = bin_lines(layout, difference, layout.heights_mm(segment), layout.angles_rad, layout.offsets_mm)
        way = ends[..., 3:] - ends[..., :3]
        for centre, radius in (((0, 0, 0), 15), ((6, -4, 5), 4)):
            miss = np.linalg.norm(np.cross(centre - ends[..., :3], way), axis=-1) / np.linalg.norm(way, axis=-1)
            segment.values[...] += 2 * np.sqrt(np.maximum(radius**2 - miss**2, 0))
        segments.append(segment)
    sinogram, image = bench.scratch / "balls.hs", bench.scratch / "balls.nii"
    photopeak.save(replace(layout, segments=segments), sinogram)
    (bench.scratch / "fbp.par").write_text(
        "FBP3DRPParameters :=\ninput file := balls.hs\noutput filename prefix := stir\nEND :=\n"
    )
    settings = {"OMP_NUM_THREADS": "1", "STIR_CONFIG_DIR": str(next(bench.stir.glob("share/STIR-*/config")))}
    options = {"cwd": bench.scratch, "check": True, "capture_output": True, "env": os.environ | settings}
    peer = call(subprocess.run, [bench.stir / "bin/FBP3DRP", "fbp.par"], **options)[0]
    ours = photopeak.reconstruct(sinogram, method="fbp")
    one, two = _one_and_two(partial(photopeak.reconstruct, sinogram, method="fbp"))
    # As installing does. Under PYTHONDONTWRITEBYTECODE every start would compile the sources.
    compileall.compile_dir(Path(photopeak.__file__).parent, quiet=1)
    words = "reconstruct", sinogram, "--method", "fbp", "--threads", 1, "-o", image, "--force"
    whole = np.median([command(*words, OMP_NUM_THREADS="1").seconds for _ in range(3)])
    print(
        f"3D FBP: STIR {peer:.1f} s; command {whole:.2f} s = {peer / whole:.1f}x; Python {one:.2f} s = "
        f"{peer / one:.1f}x; two threads {one / two:.2f}x one"
    )
    for name, found in (("STIR", photopeak.load(bench.scratch / "stir.hv")), ("ours", ours)):
        x, y, z = np.ix_(*found.grid.axes)
        large, small = np.sqrt(x**2 + y**2 + z**2), np.sqrt((x - 6) ** 2 + (y + 4) ** 2 + (z - 5) ** 2)
        parts = [found.values[part] for part in ((large < 12) & (small > 7), small < 2, (large > 18) & (large < 24))]
        print(
            f"  {name}, {found.grid.shape} voxels: large ball {parts[0].mean():.3f} +- {parts[0].std():.3f}; over "
            f"it, small ball {parts[1].mean() / parts[0].mean():.3f}, outside {parts[2].mean() / parts[0].mean():.3f}"
        )


def threads(_):
    """Whole Python calls, on a million lines from a cylinder in AnnPET."""
    source = {"kind": "cylinder", "radius_mm": 15, "length_mm": 40}
    lines = photopeak.convert(photopeak.simulate("annpet", source, 2_500_000, optics="none"), pairs=True)
    for name, options in (("FBP", {"method": "fbp"}), ("five MLEM iterations", {"iterations": 5})):
        one, two = _one_and_two(partial(photopeak.reconstruct, lines, mu_map="none", **options))
        print(f"{len(lines):,} lines, {name}: {one:.2f} s; two threads {one / two:.2f}x one")


def sart(_):
    """Five iterations on 400 bins by 400 views."""
    phantom, angles = shepp_logan_phantom(), np.linspace(0, 180, 400, endpoint=False)
    sinogram, theirs, peer = radon(phantom, angles), None, 0
    for _ in range(5):
        seconds, theirs = call(iradon_sart, sinogram, angles, image=theirs)
        peer += seconds
    job = np.ascontiguousarray(sinogram.T[None], "f4"), np.radians(angles)
    our_sart(*job, 1, 1)
    seconds, ours = call(our_sart, *job, 5, 1)
    apart = np.std(ours[..., 0].T - theirs[(-np.arange(400)) % 400]) / theirs.std()
    print(f"SART: scikit-image {peer:.1f} s, ours {seconds:.2f} s = {peer / seconds:.0f}x; images {apart:.1%} apart")


def many_lines(bench):
    """50 million lines from a sphere, in one iteration of four subsets."""
    path, random = bench.scratch / "lines.npy", np.random.default_rng(0)
    lines = np.lib.format.open_memmap(path, "w+", "f4", (50_000_000, 6))
    for part in np.split(lines, 50):
        ends = _ring_points(random, len(part)) * np.float32([1, 1, 0.7])
        part[:] = np.hstack([ends, random.uniform(-8, 8, ends.shape).astype("f4") - ends * np.float32(0.95)])
    del lines, part
    options = "--detector", "annpet", "--iterations", 1, "--subsets", 4, "--voxel-mm", 0.5
    print(f"50 million lines, one iteration: {command('reconstruct', path, *options, '-o', path.with_suffix('.nii'))}")
    path.unlink()


def sky(bench):
    short, long, sources, matrix = (bench.scratch / f"{name}.h5" for name in ("short", "long", "sources", "matrix"))
    photopeak.scan("imager4pi", "Cs-137", 1.5, unit=2, output=short)
    photopeak.scan("imager4pi", "Cs-137", 15, unit=1, output=long)
    print(f"calibrate, 1,280 bins: {command('calibrate', short, '-o', matrix)}")
    print(f"  with a reference: {command('calibrate', short, '--reference', long, '-o', matrix, '--force')}")
    system = photopeak.load(matrix)
    coarse = system.response[:, ~system.bad_bins].reshape(10, 36, -1)
    around = CubicSpline(np.arange(0, 361, 10), np.hstack([coarse, coarse[:, :1]]), axis=1, bc_type="periodic")
    dense = CubicSpline(np.arange(0, 91, 10), around(np.arange(360)))(np.arange(91)).reshape(32_760, -1).astype("f4")
    counts = np.random.default_rng(0).poisson(15 * system.response[80::7][:36])
    seen = counts[0][~system.bad_bins].astype("f4")
    start = np.repeat(-np.diff(np.cos(np.radians(np.clip(np.arange(92) - 0.5, 0, None)))), 360)
    with threadpool_limits(1):
        peer, image = call(mlem, lambda x: dense @ (seen / (x @ dense)), dense.sum(axis=1), 200, start)
    same = photopeak.reconstruct(counts[0], matrix=system, iterations=200).image.ravel()
    one = call(photopeak.reconstruct, counts[0], matrix=system, iterations=10_000, threads=1)[0]
    print(
        f"10,000 iterations of 32,760 x 1,280: dense NumPy {50 * peer:.0f} s (from 200), ours {one:.2f} s = "
        f"{50 * peer / one:.0f}x; images {np.abs(same - image).max() / image.max():.2%} of the peak apart"
    )
    np.savez(sources := sources.with_suffix(".npz"), counts=counts)
    options = "--matrix", matrix, "--iterations", 10_000, "-o", bench.scratch / "sky.npz"
    print(f"  36 sources: {command('reconstruct', sources, *options)}")
