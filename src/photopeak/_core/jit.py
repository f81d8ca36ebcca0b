"""Numba decorators.

None enables fastmath: plain IEEE arithmetic gives a photon the same bits in a vector lane and in a
loop's scalar remainder, which is why results do not depend on how the work was split.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache

from photopeak._core.kernel_cache import keep_compiled
from photopeak._core.progress import say

Function = TypeVar("Function", bound=Callable[..., Any])


def inline(function: Function) -> Function:
    """A helper that allocates nothing and is inlined into its callers, so that their loops vectorise."""
    return cast(Function, numba.njit(function, error_model="numpy", forceinline=True, _nrt=False))


def subroutine(function: Function) -> Function:
    """A larger part of a kernel, compiled once. It allocates nothing, so it counts no references."""
    return cast(Function, numba.njit(function, error_model="numpy", _nrt=False))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the one long wait."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("photopeak."):
            self.given = True
            say("Compiling kernels. They are kept, so later runs start at once.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def kernel(function: Function) -> Function:
    """An entry point from Python that fills its arguments: serial, free of the GIL, cached on disk."""
    dispatcher = numba.njit(function, error_model="numpy", nogil=True, _nrt=False)
    if not numba.config.DISABLE_JIT:
        keep_compiled(dispatcher, FunctionCache)
    return cast(Function, dispatcher)


# A counter's start. Numba compiles a callee a second time if it is first handed the literal 0.
START = cast(int, np.int64(0))
