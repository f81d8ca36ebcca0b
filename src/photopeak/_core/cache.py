"""Where Photopeak keeps what it can make again. An entry that is damaged, or cannot be written, only costs time."""

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from photopeak._core.files import replacing
from photopeak._core.invocation import warn

_CHECKSUM_BYTES = 4


def cache_folder() -> Path:
    return Path(os.environ.get("PHOTOPEAK_CACHE") or user_cache_path("photopeak"))


def has_entry(name: str) -> bool:
    """Whether one is there, whole or not."""
    return os.path.isfile(cache_folder() / name)  # noqa: PTH113, since Path's own raises in a forbidden folder


def read_entry(name: str) -> memoryview | None:
    """What `write_entry` was given under that name; None if it is absent or damaged."""
    try:
        with (cache_folder() / name).open("rb", buffering=0) as file:
            stored = memoryview(bytearray(os.fstat(file.fileno()).st_size))
            file.readinto(stored)
    except OSError:
        return None
    content = stored[:-_CHECKSUM_BYTES]
    return content if stored[-_CHECKSUM_BYTES:] == _checksum(name, content) else None


def write_entry(name: str, content: bytes | memoryview) -> None:
    path = cache_folder() / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, is_result=False) as scratch, scratch.open("wb") as file:
            file.write(content)
            file.write(_checksum(name, content))
    except OSError as error:
        _warn_once(cache_folder(), error.strerror)


@contextmanager
def only_maker_of(name: str) -> Iterator[None]:
    """If several processes want an entry at once, one makes it and the others wait."""
    from filelock import FileLock  # slow to import, and needed only the first time

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # without a lock, each makes its own
            stack.enter_context(FileLock(cache_folder() / f"{name}.lock"))
        yield


def _checksum(name: str, content: bytes | memoryview) -> bytes:
    """It covers the name, so that one entry cannot pass for another."""
    return zlib.crc32(content, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES)


@cache
def _warn_once(folder: Path, cause: str | None) -> None:
    warn(f"The cache {folder} cannot be written ({cause}), so every run will start slowly. Set PHOTOPEAK_CACHE.")
