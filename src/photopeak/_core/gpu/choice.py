"""Whether our own kernels run on a GPU. None is trusted until it has given the CPU's result on a sample of the job."""

import ctypes
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec

from photopeak._core.errors import InputError
from photopeak._core.invocation import warn


class Disagreement(Exception):
    """The GPU's result is further from the CPU's than rounding explains."""


def has_gpu(device: str) -> bool:
    """Whether there is one that `device` allows. With "cuda", its absence is an error."""
    if device == "cpu":
        return False
    is_simulated = device == "cuda" and os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
    if not (is_simulated or _driver_finds_gpu()):
        if device == "cuda":
            raise InputError("device: no CUDA GPU is found here. Use --device cpu.")
        return False
    if find_spec("numba_cuda") is None:
        return _give_up(device, "numba-cuda is not installed (pip install 'photopeak[cuda]')")
    return True


def is_worth_asking(device: str) -> bool:
    """Whether PyTorch, which is slow to load, might take a GPU that `device` allows."""
    return device == "cuda" or (device == "auto" and _driver_finds_gpu())


def passes(device: str, check: Callable[[], object]) -> bool:
    """Run a sample on both processors. If that fails, "cuda" is an error and "auto" stays on the CPU."""
    try:
        check()
    except Exception as error:  # the compiler, the linker and the driver each have their own
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        return _give_up(device, f"it failed its check against the CPU ({cause})")
    return True


def _give_up(device: str, reason: str) -> bool:
    if device == "cuda":
        raise InputError(f"device: the GPU cannot be used, since {reason}. Use --device cpu.")
    warn(f"Running on the CPU. The GPU is not used, since {reason}.")
    return False


def _driver_finds_gpu() -> bool:
    """Asked directly, since loading numba-cuda would slow every start on machines that have none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuInit(0) == 0)
