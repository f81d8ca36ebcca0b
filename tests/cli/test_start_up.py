"""No command imports what it does not use. Each of these libraries takes a tenth of a second or more."""

import subprocess
import sys

import numpy as np
import pytest

import photopeak
from photopeak.data.sinogram import Segment

SCIPY = "scipy._lib._array_api"  # which every part of it loads
COMPILER = "numba.np.linalg"  # Numba loads it only to compile
SLOW = {
    *(SCIPY, "scipy.optimize", "scipy.interpolate", "scipy.signal", "scipy.stats"),
    *("numba", COMPILER, "numba.cuda.compiler", "torch", "matplotlib", "skimage", "jinja2"),
    *("awkward", "pyarrow", "uproot", "petsird", "distributed", "onnx"),
}
SPLINES = {SCIPY, "scipy.optimize", "scipy.interpolate"}
USES = {
    "new block": set(),
    "convert lines.h5 -o lines.npy": set(),
    "simulate annpet --events 9 --optics none -o events.h5": {"numba"},
    "reconstruct flat.hs --method fbp -o flat.nii": {"numba"},
    "reconstruct lines.h5 --iterations 1 --voxel-mm 2 -o image.nii": {"numba", SCIPY},
    "measure nu4-resolution point.nii": {SCIPY},
    "show point.nii -o point.png": {"matplotlib", SCIPY},
    "calibrate scan.npz -o matrix.npz": SPLINES,
}
RUN = "import atexit, sys; from photopeak.cli.main import main; atexit.register(lambda: print(*sys.modules)); main()"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start-up")
    events = photopeak.simulate("annpet", "point:5,0,0", 3000, optics="none")
    lines = photopeak.convert(events, pairs=True, output=folder / "lines.h5")
    flat = photopeak.Sinogram([Segment(0, 0, np.ones((3, 12, 9), "f4"))], 1.0, 35.0, 2.0, 3)
    photopeak.save(flat, folder / "flat.hs")
    # These leave their kernels in the cache.
    photopeak.reconstruct(folder / "flat.hs", method="fbp")
    photopeak.reconstruct(lines, iterations=1, voxel_mm=2, output=folder / "point.nii")
    theta, phi = np.mgrid[0:181:30, 0:360:30].reshape(2, -1)
    counts = np.random.default_rng(0).poisson(50 + 20 * np.outer(np.cos(np.radians(theta)), np.linspace(-1, 1, 8)))
    np.savez(folder / "scan.npz", theta_deg=theta, phi_deg=phi, seconds=np.ones(len(phi)), counts=counts)
    return folder


@pytest.mark.parametrize("command", USES)
def test_a_command_imports_only_what_it_uses(inputs, command):
    done = subprocess.run([sys.executable, "-c", RUN, *command.split()], cwd=inputs, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert SLOW.intersection(done.stdout.splitlines()[-1].split()) <= USES[command]
