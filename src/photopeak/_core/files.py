"""Which files may be read and written. Outputs appear whole or not at all, and replace nothing unasked."""

import glob
import hashlib
import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from photopeak._core.errors import InputError
from photopeak._core.invocation import FileId, current


def input_file(name: str | Path) -> Path:
    """Every reader's way to a file. It must exist, and be no output of the running command."""
    path = Path(name)
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    invocation, identity = current(), _file_id(path)
    for output in invocation.outputs:
        if output.exists() and _file_id(output) == identity:
            raise _also_an_input(output)
    invocation.inputs.setdefault(identity, path)
    return path


def companion_file(owner: Path, name: str) -> Path:
    """The file that `owner` names. It must lie in the same folder, or whoever sent `owner` could have us read any.

    A path that leads elsewhere stands for its last part, as after both files were moved.
    """
    folder, given = owner.parent, Path(name.replace("\\", "/"))
    homes = folder.resolve(), owner.resolve().parent  # the owner may be a link
    for path in (folder / given, folder / given.name):
        if any(_lies_in(path, home) for home in homes) and path.is_file():
            return input_file(path)
    raise InputError(
        f"{owner} names the file '{name}', which does not exist in its folder. Keep the two together: a file that "
        "lies elsewhere is not read, even through a link."
    )


def _lies_in(path: Path, folder: Path) -> bool:
    """Hidden files and folders do not count, since a home folder keeps its secrets in them."""
    resolved = Path(os.path.realpath(path))
    return resolved.is_relative_to(folder) and not any(p.startswith(".") for p in resolved.relative_to(folder).parts)


def check_output(path: Path, force: bool, suffixes: Collection[str]) -> Path:
    """Refuse an output that could not or should not be written. Call it once, before the work starts."""
    if not path.name.lower().endswith(tuple(suffixes)):
        raise InputError(f"{path}: the output's name must end in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: the folder {path.parent} is not writable. Choose another.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name for the output.")
    if any(path.resolve() == other.resolve() for other in current().outputs):
        raise InputError(f"{path} is named for two outputs. Choose another name for one.")
    refuse_input(path)
    if os.path.lexists(path) and not force:
        raise InputError(f"{path} exists. Choose another name, or replace it with --force.")
    current().outputs.append(path)
    return path


def refuse_input(path: Path) -> None:
    """Before `path` is replaced or deleted."""
    if path.exists() and _file_id(path) in current().inputs:
        raise _also_an_input(path)


def _file_id(path: Path) -> FileId:
    status = path.stat()
    return status.st_dev, status.st_ino


def _also_an_input(path: Path) -> InputError:
    return InputError(f"{path} is also an input. Choose another name for the output.")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
            for invocation in current().with_outer_ones():
                if invocation.on_write:
                    invocation.on_write(path, scratch)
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
    for stale in path.parent.glob(f".partial-{'[0-9a-f]' * 8}-{glob.escape(path.name.lower())}"):
        stale.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())
