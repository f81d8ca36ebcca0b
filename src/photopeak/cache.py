"""Where Photopeak keeps what it can make again."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from photopeak.arrays import Array
from photopeak.atomic import replacing


def cache_folder() -> Path:
    return Path(os.environ.get("PHOTOPEAK_CACHE") or user_cache_path("photopeak"))


def _table_path(name: str) -> Path:
    return cache_folder() / "tables" / f"{name}.npy"


def is_cached(name: str) -> bool:
    return _table_path(name).exists()


def cached_array(name: str, make: Callable[[], Array]) -> Array:
    """The array of that name. If several processes want it at once, one makes it and the others wait."""
    path = _table_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        with suppress(OSError, EOFError, ValueError):  # absent or damaged
            return np.load(path)
        array = make()
        with replacing(path) as scratch:
            np.save(scratch, array)
        return array
