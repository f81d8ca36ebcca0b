"""Compiled kernels in our cache.

Numba's own files have no checksum, notice no edit to a callee in another file, and move to another folder if theirs
cannot be written. So Numba still turns a kernel into bytes and back, but we name and store them.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from photopeak._core.cache import cache_folder, read_entry, write_entry
from photopeak._core.code_hash import code_hash


def keep_compiled(dispatcher: Any, numba_cache: Any, compiler: str = "") -> None:
    """In place of `cache=True`. `numba_cache` is the class that Numba would use for this kind of dispatcher.

    `compiler` is the version of any package that compiles it, besides Numba.
    """

    class Packing(numba_cache._impl_class):  # type: ignore[misc]
        _locator_classes = [_Locator]

    class Cache(numba_cache):  # type: ignore[misc]
        _impl_class = Packing

        def load_overload(self, signature: Any, context: Any) -> Any:
            if numba_cache is not FunctionCache:
                return super().load_overload(signature, context)
            # Numba would first import all that compiling needs, with SciPy's linear algebra and every package that
            # extends it. That takes longer than most commands do. Finished code needs only the run-time library.
            rtsys.initialize(context)
            return self._load_overload(signature, context)

    if numba_cache is FunctionCache:  # the same again, before it looks at the arguments' types
        dispatcher._compilation_chain_init_hook = lambda: None
    dispatcher._cache = Cache(dispatcher.py_func)
    dispatcher._cache._cache_file = _Entries(dispatcher.py_func, compiler)


class _Locator:
    """What Numba asks about a function's place in the cache. It touches no file."""

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        return cls()

    def get_cache_path(self) -> str:
        return str(cache_folder() / "kernels")

    def get_source_stamp(self) -> None:
        pass

    def get_disambiguator(self) -> str:
        return ""

    def ensure_cache_path(self) -> None:
        pass


class _Entries:
    """One for each of Numba's keys, which hold the arguments' types and the processor."""

    def __init__(self, function: Callable[..., Any], compiler: str) -> None:
        self._function, self._compiler = function, f"{numba.__version__} {compiler}"

    def load(self, key: Any) -> Any:
        if (kept := read_entry(self._name(key))) is None:
            return None
        kept_key, compiled = pickle.loads(kept)  # our own bytes, as their checksum has shown
        return compiled if kept_key == key else None

    def save(self, key: Any, compiled: Any) -> None:
        write_entry(self._name(key), dumps((key, compiled)))

    def flush(self) -> None:
        pass

    def _name(self, key: Any) -> str:
        function = self._function
        digest = hashlib.sha256(repr([function.__module__, key, sys.version, self._compiler]).encode()).hexdigest()
        return f"kernels/{code_hash(function.__module__)}/{function.__name__}-{digest[:16]}.nbc"
