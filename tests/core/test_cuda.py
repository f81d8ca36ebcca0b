"""What can be checked of the GPU path without a GPU."""

import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import photopeak
from photopeak._core.gpu import choice
from photopeak.data.image import Grid
from photopeak.reconstruction.operators.projector import Block
from photopeak.simulation.kernels import CPU, cuda_kernels
from photopeak.simulation.optics import light_table
from photopeak.workflows.sources import build_simulator

needs_numba_cuda = pytest.mark.skipif(not find_spec("numba_cuda"), reason="numba-cuda is not made for this platform")
SOURCE = Path(photopeak.__file__).parent


@needs_numba_cuda
def test_the_kernels_give_the_cpus_results_in_the_cuda_simulator():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("cuda_cases.py"),
    ]
    finished = subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True)
    assert finished.returncode == 0 and "skipped" not in finished.stdout, finished.stdout + finished.stderr


@needs_numba_cuda
def test_every_kernel_compiles_to_ptx(monkeypatch):
    from numba import cuda

    from photopeak.reconstruction.operators import cuda_projector

    compiled = {}

    def compile_instead(kernel, threads, *arguments):
        signature = tuple(map(numba.typeof, arguments))
        compiled[kernel.py_func] = cuda.compile_ptx(kernel.py_func, signature, cc=(8, 0))[0]

    # Numba asks the GPU which architecture to compile callees for.
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(8, 0)))
    monkeypatch.setattr(cuda, "to_device", np.copy)
    monkeypatch.setattr(cuda, "device_array", np.zeros)
    monkeypatch.setattr(light_table, "cached_table", lambda name, make: np.zeros((1, 1024), np.uint16))
    paths = sorted(SOURCE.rglob("cuda_*.py"))
    for path in paths:
        module = import_module(".".join(path.relative_to(SOURCE.parent).with_suffix("").parts))
        monkeypatch.setattr(module, "launch", compile_instead)
        monkeypatch.setattr(module, "to_host", np.copy)

    gpu, detector = cuda_kernels(), photopeak.load_detector("annpet")
    for optics in ("trace", "table"):
        simulator = build_simulator(detector, "beam", optics, 0)
        simulator.prepare(1)
        simulator._events(range(10), gpu._replace(find_deposits=CPU.find_deposits))
    gpu.find_deposits(simulator._transport, 0, 0, range(10))

    cuda_projector.CudaProjector(Grid((4, 4, 4), np.ones(3), np.zeros(3)), 1).forward(
        np.ones((4, 4, 4)), [Block.of(np.ones((1, 6)))]
    )
    assert len(compiled) == sum(path.read_text().count("@cuda_kernel") for path in paths)
    by_name = {function.__name__: ptx for function, ptx in compiled.items()}
    for name in ("_trace", "_count"):  # most GPUs are 64 times slower in float64
        assert "sqrt.rn.f32" in by_name[name] and not re.search(r"(add|mul|fma|div|cvt)\S*\.f64", by_name[name])
    assert "atom.global.add.u32" in by_name["_trace"]


@pytest.mark.parametrize("command", [["flash", "annpet", "--at", 33, 0, 0], ["simulate", "annpet", "-o", "events.h5"]])
def test_asking_for_an_absent_gpu_is_one_clear_error(cli, monkeypatch, command):
    monkeypatch.setattr(choice, "_driver_finds_gpu", lambda: False)
    assert "no CUDA GPU is found here. Use --device cpu" in cli(*command, "--device", "cuda").error
    assert "Did you mean 'cuda'" in cli(*command, "--device", "cude").error
    assert not list(Path().iterdir())


def test_a_gpu_without_the_extra_is_pointed_out(monkeypatch):
    monkeypatch.setattr(choice, "_driver_finds_gpu", lambda: True)
    monkeypatch.setattr(choice, "find_spec", lambda name: None)
    with pytest.warns(photopeak.PhotopeakWarning, match=r"photopeak\[cuda\]"):
        assert photopeak.simulate("annpet", events=5).info["device"] == "cpu"
