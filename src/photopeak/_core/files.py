"""Outputs appear whole or not at all, and replace nothing unasked."""

import glob
import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from photopeak._core.errors import InputError


def check_output(path: Path, force: bool, suffixes: Collection[str], inputs: Collection[object] = ()) -> None:
    """Refuse an output that could not or should not be written. Call it before the work starts."""
    if not path.name.lower().endswith(tuple(suffixes)):
        raise InputError(f"{path}: the output's name must end in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: the folder {path.parent} is not writable. Choose another.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name for the output.")
    if not path.exists():
        return
    if any(isinstance(i, str | Path) and Path(i).exists() and path.samefile(i) for i in inputs):
        raise InputError(f"{path} is also an input. Choose another name for the output.")
    if not force:
        raise InputError(f"{path} exists. Choose another name, or replace it with --force.")


@contextmanager
def replacing(path: Path, is_result: bool = True) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, and move it onto `path` if the block succeeds.

    A result waits for the disk first, so that a power cut cannot leave an empty file in its place. What we keep only
    to save time has a checksum instead.
    """
    scratch = path.with_name(f".partial-{secrets.token_hex(4)}-{path.name.lower()}")
    try:
        yield scratch
        if is_result:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
        if is_result:
            remove_partials(path)
    except OSError as error:
        error.filename = str(path) if error.filename in (None, str(scratch)) else error.filename
        raise
    finally:
        scratch.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Delete what killed runs wrote towards `path`."""
    for stale in path.parent.glob(f".partial-{'?' * 8}-{glob.escape(path.name.lower())}"):
        stale.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())
