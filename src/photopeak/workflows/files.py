"""Load and save any of our objects, by the file's extension."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, existing_file, reading
from photopeak._core.files import check_output
from photopeak.data.events import Events
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.data.scan import Record
from photopeak.data.sinogram import Sinogram
from photopeak.data.table import Batch, Table
from photopeak.formats.base.channel_map import ReadSettings
from photopeak.formats.base.hits import rewired
from photopeak.formats.external import interfile
from photopeak.formats.native.records import RECORD_SUFFIXES, read_record, write_record
from photopeak.formats.plain.arrays import from_arrays, read_matrix
from photopeak.formats.registry import WRITABLE, as_table, read_table, write_table
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.model_file import SUFFIX, read_model, write_model

PathLike: TypeAlias = str | Path
TableLike: TypeAlias = Table | PathLike | Array | dict[str, Array]
Stored: TypeAlias = Table | Image | Sinogram | Estimator | Record
Kind = TypeVar("Kind")
TableKind = TypeVar("TableKind", bound=Table)

NIFTI = (".nii", ".nii.gz")
IMAGES = (*NIFTI, ".hv")
SINOGRAM = (".hs",)


def is_table_file(path: Path) -> bool:
    return not path.name.lower().endswith((SUFFIX, *IMAGES, *SINOGRAM))


def load(path: PathLike, module: Any = None) -> Stored:
    """Whatever one of our files holds, or one that `convert` reads. Large tables stay on disk until they are read.

    The model of your own network needs that `module` again, since a file holds no code.
    """
    return _load(Path(path), ReadSettings()) if module is None else read_model(existing_file(path), module)


def _load(path: Path, settings: ReadSettings) -> Stored:
    is_for_light = settings.detector or settings.map  # which others may call `counts` too
    if not is_for_light and (record := read_record(path)):
        return record
    path = existing_file(path)
    if is_table_file(path):
        return read_table(path, settings)
    if path.suffix.lower() == SUFFIX:
        return read_model(path)
    if path.name.lower().endswith(NIFTI):
        from photopeak.formats.external.nifti import read_nifti  # nibabel is slow to import

        with reading(path, "a NIfTI image"):
            return read_nifti(path)
    return interfile.read_interfile(path)


def save(thing: Stored, output: PathLike, force: bool = False) -> None:
    """Write anything that `load` gives, in the format that the name's extension says."""
    path = Path(output)
    if isinstance(thing, Table):
        output_path(path, force, WRITABLE)
        if not len(thing):
            raise InputError(f"{path}: there are no {thing.KIND} to save.")
        write_table(path, type(thing), thing.batches(), dict(thing.info))
    elif isinstance(thing, Record):
        output_path(path, force, RECORD_SUFFIXES)
        write_record(path, thing)
    elif isinstance(thing, Sinogram):
        output_path(path, force, SINOGRAM)
        interfile.write_sinogram(path, thing)
    elif isinstance(thing, Image):
        from photopeak.formats.external.nifti import write_nifti

        output_path(path, force, IMAGES)
        (write_nifti if path.name.lower().endswith(NIFTI) else interfile.write_image)(path, thing)
    else:
        output_path(path, force, [SUFFIX])
        write_model(path, thing)


def obtain(given: Any, kind: type[Kind], settings: ReadSettings | None = None) -> Kind:
    """An argument as an object of this kind, whether it came as one, as a file's name or as arrays."""
    found: Any
    settings = settings or ReadSettings()
    if isinstance(given, str | Path):
        found, origin = _load(Path(given), settings), str(given)
    elif isinstance(given, np.ndarray):
        found = as_table(rewired(read_matrix(given, origin := "the array", settings), settings))
    elif isinstance(given, dict):
        found = as_table(rewired(from_arrays(given, origin := "the arrays", settings), settings))
    else:
        found, origin = as_table(rewired(given, settings)) if isinstance(given, Table) else given, "the argument"
    if not isinstance(found, kind):
        mend = " Make lines from events with `photopeak position`." if (type(found), kind) == (Events, Lines) else ""
        raise InputError(f"{origin} holds {_noun(type(found))}, where {_noun(kind)} should be.{mend}")
    if isinstance(found, Table) and not len(found):
        raise InputError(f"{origin} holds no {found.KIND}. Check that it is the right file.")
    return found


def _noun(kind: type) -> str:
    if issubclass(kind, Table):
        return getattr(kind, "KIND", "events or lines")
    if issubclass(kind, Record):
        return f"a {kind.KIND}"
    return "a model" if issubclass(kind, Estimator) else "an image" if kind is Image else f"a {kind.__name__.lower()}"


def output_path(output: PathLike | None, force: bool, suffixes: Collection[str], *inputs: object) -> Path | None:
    """Check an optional output before the work starts."""
    if output is None:
        return None
    check_output(Path(output), force, suffixes, inputs)
    if Path(output).suffix.lower() in (".hv", *SINOGRAM):
        check_output(interfile.data_path(Path(output)), force, [""], inputs)
    return Path(output)


def deliver(
    kind: type[TableKind], batches: Iterable[Batch], info: dict[str, Any], path: Path | None, rows: int | None = None
) -> TableKind:
    """Collect batches in memory, or stream them to a file that is read again only if it is asked for."""
    if path is None:
        return kind.collect(batches, info, rows)
    write_table(path, kind, batches, info)
    return kind.deferred(lambda: read_table(path), info, str(path))
