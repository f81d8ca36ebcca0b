"""Compiling and launching CUDA kernels. Importing this loads numba-cuda.

A kernel only finds its thread's number and calls a Numba function that does the rest. Its arrays come in tuples,
which Numba's CUDA simulator hands over as they are. So the simulator can run the compiled physics, and CI can
afford to compare it with the CPU's.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
import numba_cuda
import numpy as np
from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.jit import Function, inline
from photopeak._core.kernel_cache import keep_compiled

Arrays = TypeVar("Arrays")

IS_SIMULATED = bool(numba.config.ENABLE_CUDASIM)
_BLOCK = 128  # threads
_TURN = threading.RLock()


def cuda_kernel(function: Function) -> Function:
    dispatcher = cuda.jit(function)
    if not IS_SIMULATED:
        from numba.cuda.dispatcher import CUDACache  # which the simulator lacks

        keep_compiled(dispatcher, CUDACache, numba_cuda.__version__)
    return cast(Function, dispatcher)


if IS_SIMULATED:  # there compiled code holds the GIL, which makes any step atomic

    @inline
    def atomic_add(array: Array, index: Any, value: Any) -> Any:
        before = array[index]
        array[index] += value
        return before

else:

    @inline
    def atomic_add(array: Array, index: Any, value: Any) -> Any:
        return cuda.atomic.add(array, index, value)


@contextmanager
def taking_turns() -> Iterator[None]:
    """One thread uses the GPU at a time, while the others do their part on the CPU."""
    with _TURN:
        try:
            yield
        except CudaAPIError as error:
            raise InputError(f"device: the GPU failed ({error}). Free its memory, or use --device cpu.") from error


def launch(kernel: Any, threads: int, *arguments: Any) -> None:
    """The last block has spare threads, which the kernel must turn away."""
    if threads:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size")  # small jobs leave the GPU half empty
            kernel[-(-threads // _BLOCK), _BLOCK](*arguments)


def to_gpu(value: Arrays) -> Arrays:
    """An array, or a named tuple of arrays, numbers and further named tuples."""
    if isinstance(value, tuple):
        return cast(Arrays, type(value)(*map(to_gpu, value)))
    if not isinstance(value, np.ndarray):
        return value
    array = value if value.flags.forc else np.ascontiguousarray(value)
    if IS_SIMULATED:
        return cast(Arrays, np.copy(array))
    if array.dtype.names and not array.dtype.isalignedstruct:  # or each field would be loaded byte by byte
        array = array.astype(np.dtype(array.dtype.descr, align=True))
    return cast(Arrays, cuda.to_device(array))


def empty_on_gpu(shape: int | tuple[int, ...], dtype: Any) -> Array:
    return np.empty(shape, dtype) if IS_SIMULATED else cuda.device_array(shape, dtype)


def to_host(array: Any) -> Array:
    return array.copy() if IS_SIMULATED else array.copy_to_host()


class Resident:
    """Copies of what stays the same from launch to launch, each made once."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Arrays) -> Arrays:
        if id(value) not in self._copies:
            self._copies[id(value)] = value, to_gpu(value)  # holding the original keeps its id from being reused
        return self._copies[id(value)][1]
