"""Numba decorators, with a disk cache that notices edits to callees in other files.

Neither enables fastmath: plain IEEE arithmetic gives a photon the same bits in a vector lane and in a
loop's scalar remainder, which is why results do not depend on how the work was split.
"""

import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from photopeak.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])
_SOURCE_ROOT = Path(__file__).parents[1]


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
            print("Compiling kernels. They are kept, so later runs start at once.", file=sys.stderr, flush=True)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def kernel(function: Function) -> Function:
    """An entry point from Python that fills its arguments: serial, free of the GIL, cached on disk."""
    with cached_by_source(function):
        return cast(Function, numba.njit(function, error_model="numpy", nogil=True, cache=True, _nrt=False))


@contextmanager
def cached_by_source(function: Callable[..., Any]) -> Iterator[None]:
    """Numba reads its cache folder when it decorates a function, so the user's own functions keep theirs."""
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_folder() / "kernels" / source_hash(function.__module__))
    try:
        yield
    finally:
        numba.config.CACHE_DIR = users_folder


@cache
def source_hash(module: str) -> str:
    """A digest of one of our modules and of all the stages' modules that it imports, directly or not."""
    source = _SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
    imports = re.findall(r"^from (photopeak\.(?:\w+\.\w+|jit)) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(source_hash, imports)]).encode()).hexdigest()[:16]


# A counter's start. Numba compiles a callee a second time if it is first handed the literal 0.
START = cast(int, np.int64(0))
