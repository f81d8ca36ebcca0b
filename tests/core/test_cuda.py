"""What can be checked of the GPU path without a GPU."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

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


@pytest.fixture
def launches(monkeypatch):
    """numba-cuda's own path, with only the driver replaced: copying, compiling, linking and packing the arguments."""
    from cuda.core._kernel_arg_handler import ParamHolder
    from numba.cuda import dispatcher
    from numba.cuda.cudadrv import devices, driver, runtime

    memory, launched = [], []

    def allocate(size):
        memory.append(np.zeros(size, np.uint8))
        return driver.MemoryPointer(context, driver.binding.CUdeviceptr(memory[-1].ctypes.data), size)

    def load(cubin, *_):
        assert cubin.code.startswith(b"\x7fELF")
        module = SimpleNamespace(initialized=True)
        return SimpleNamespace(get_function=lambda name: SimpleNamespace(kernel=name, module=module))

    def to_device(target, source, size, stream=0):
        ctypes.memmove(target.device_ctypes_pointer.value, driver.host_pointer(source, readonly=True), size)

    def to_host(target, source, size, stream=0):
        ctypes.memmove(driver.host_pointer(target), source.device_ctypes_pointer.value, size)

    def launch(stream, config, kernel, *arguments):
        ParamHolder(arguments)
        launched.append(kernel)

    device = SimpleNamespace(compute_capability=(8, 6), id=0)
    context = SimpleNamespace(device=device, memalloc=allocate, create_module_image=load)
    for owner, name, stand_in in (
        (devices, "get_context", lambda *_: context),
        (devices._runtime, "ensure_context", contextlib.nullcontext),
        (runtime.runtime, "get_version", lambda: (13, 0)),
        (driver, "_to_core_stream", lambda stream: stream),
        (driver, "host_to_device", to_device),
        (driver, "device_to_host", to_host),
        (dispatcher, "get_current_device", lambda: device),
        (dispatcher, "LaunchConfig", dict),
        (dispatcher, "launch", launch),
    ):
        monkeypatch.setattr(owner, name, stand_in)
    return launched


@needs_numba_cuda
def test_every_kernel_is_compiled_linked_and_launched(monkeypatch, launches):
    from numba.core.caching import NullCache
    from numba.cuda.dispatcher import CUDADispatcher

    from photopeak.reconstruction.operators import cuda_projector

    paths, kernels = sorted(SOURCE.rglob("cuda_*.py")), {}
    for path in paths:
        module = import_module(".".join(path.relative_to(SOURCE.parent).with_suffix("").parts))
        kernels |= {name: value for name, value in vars(module).items() if isinstance(value, CUDADispatcher)}
    for kernel in kernels.values():  # a cached kernel has no PTX to look at
        monkeypatch.setattr(kernel, "_cache", NullCache())
    monkeypatch.setattr(light_table, "cached_table", lambda name, make: np.zeros((1, 1024), np.uint16))

    gpu, detector = cuda_kernels(), photopeak.load_detector("annpet")
    for optics in ("trace", "table"):
        simulator = build_simulator(detector, "beam", optics, 0)
        simulator.prepare(1)
        simulator._events(range(10), gpu._replace(find_deposits=CPU.find_deposits))
    gpu.find_deposits(simulator._transport, 0, 0, range(10))

    cuda_projector.CudaProjector(Grid((4, 4, 4), np.ones(3), np.zeros(3)), 1).forward(
        np.ones((4, 4, 4)), [Block.of(np.ones((1, 6)))]
    )
    assert len(set(launches)) == sum(path.read_text().count("@cuda_kernel") for path in paths)
    by_name = {name: "".join(kernel.inspect_asm().values()) for name, kernel in kernels.items()}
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
