"""Load and save any of our objects, by the file's extension."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from photopeak.arrays import Array
from photopeak.atomic import check_output
from photopeak.data.events import Events
from photopeak.data.image import Image
from photopeak.data.table import Batch, Table
from photopeak.errors import InputError, existing_file, reading
from photopeak.formats.arrays import from_arrays, from_matrix
from photopeak.formats.tables import WRITABLE, read_table, write_table
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.model_file import SUFFIX, read_model, write_model

PathLike: TypeAlias = str | Path
TableLike: TypeAlias = Table | PathLike | Array | dict[str, Array]
Kind = TypeVar("Kind")
TableKind = TypeVar("TableKind", bound=Table)

NIFTI = (".nii", ".nii.gz")


def load(path: PathLike) -> Table | Image | Estimator:
    """Events, lines, an image or a model. Large tables stay on disk until they are read."""
    path = existing_file(path)
    if path.suffix.lower() == SUFFIX:
        return read_model(path)
    if path.name.lower().endswith(NIFTI):
        from photopeak.formats.nifti import read_nifti  # nibabel is slow to import

        with reading(path, "a NIfTI image"):
            return read_nifti(path)
    return read_table(path)


def save(thing: Table | Image | Estimator, output: PathLike, force: bool = False) -> None:
    """Write events, lines, an image or a model, in the format that the name's extension says."""
    path = Path(output)
    if isinstance(thing, Table):
        check_output(path, force, WRITABLE)
        if not len(thing):
            raise InputError(f"{path}: there are no {thing.KIND} to save.")
        write_table(path, type(thing), thing.batches(), thing.info)
    elif isinstance(thing, Image):
        from photopeak.formats.nifti import write_nifti

        check_output(path, force, NIFTI)
        write_nifti(path, thing)
    else:
        check_output(path, force, [SUFFIX])
        write_model(path, thing)


def obtain(given: Any, kind: type[Kind]) -> Kind:
    """An argument as an object of this kind, whether it came as one, as a file's name or as arrays."""
    if isinstance(given, str | Path):
        found, origin = load(given), str(given)
    elif isinstance(given, np.ndarray):
        found, origin = from_matrix(given, "the array"), "the array"
    elif isinstance(given, dict):
        found, origin = from_arrays(given, "the arrays"), "the arrays"
    else:
        found, origin = given, "the argument"
    if not isinstance(found, kind):
        mend = " Make lines from events with `photopeak position`." if isinstance(found, Events) else ""
        raise InputError(f"{origin} holds {_noun(type(found))}, where {_noun(kind)} should be.{mend}")
    if isinstance(found, Table) and not len(found):
        raise InputError(f"{origin} holds no {found.KIND}. Check that it is the right file.")
    return found


def _noun(kind: type) -> str:
    if issubclass(kind, Table):
        return kind.KIND
    return "a model" if issubclass(kind, Estimator) else "an image" if kind is Image else f"a {kind.__name__}"


def output_path(output: PathLike | None, force: bool, suffixes: Collection[str], *inputs: object) -> Path | None:
    """Check an optional output before the work starts."""
    if output is None:
        return None
    check_output(Path(output), force, suffixes, inputs)
    return Path(output)


def deliver(
    kind: type[TableKind], batches: Iterable[Batch], info: dict[str, Any], path: Path | None, rows: int | None = None
) -> TableKind:
    """Collect batches in memory, or stream them to a file that is read again only if it is asked for."""
    if path is None:
        return kind.collect(batches, info, rows)
    write_table(path, kind, batches, info)
    return kind.deferred(lambda: read_table(path), info, str(path))
