"""Arrays that take long to compute, kept in the cache."""

import hashlib
import io
import math
from collections.abc import Callable

import numba
import numpy as np
import periodictable
import scipy
from numpy.lib import format as npy

from photopeak._core.arrays import Array
from photopeak._core.cache import only_maker_of, read_entry, write_entry
from photopeak._core.code_hash import code_hash

_MOST_HEADER_BYTES = 2**12


def table_name(label: str, module: str, *settings: str | bytes) -> str:
    """It differs once any of the `settings` does, or the code that `module` can reach, or a numerical library."""
    versions = [library.__version__ for library in (np, scipy, numba, periodictable)]
    digest = hashlib.sha256(repr([code_hash(module), versions, settings]).encode())
    return f"tables/{label}-{digest.hexdigest()[:16]}.npy"


def cached_table(name: str, make: Callable[[], Array]) -> Array:
    """The array of that `table_name`, from the cache or else from `make`."""
    if (kept := read_entry(name)) is not None:
        return _array_in(kept)
    with only_maker_of(name):
        if (kept := read_entry(name)) is not None:  # another process has made it meanwhile
            return _array_in(kept)
        array, stream = np.ascontiguousarray(make()), io.BytesIO()
        npy.write_array(stream, array, version=(1, 0), allow_pickle=False)
        write_entry(name, stream.getbuffer())
        return array


def _array_in(content: memoryview) -> Array:
    """Without the copy that `np.load` would make."""
    header = io.BytesIO(content[:_MOST_HEADER_BYTES])
    npy.read_magic(header)
    shape, _, dtype = npy.read_array_header_1_0(header)
    return np.frombuffer(content, dtype, math.prod(shape), header.tell()).reshape(shape)
