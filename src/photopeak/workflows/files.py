"""From a command's arguments to our objects, and from its results to files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from photopeak._core.errors import InputError
from photopeak._core.weights import Weights
from photopeak.data.events import Events
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.data.provenance import note_history, sign
from photopeak.data.scan import Measurement, Record, RecordLike, Scan
from photopeak.data.sinogram import Sinogram
from photopeak.data.stream import Stream
from photopeak.data.table import Batch, Table, TableLike
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.hits import through_channel_map
from photopeak.formats.joining import files_in, join
from photopeak.formats.native.records import record_from
from photopeak.formats.native.tables import as_table
from photopeak.formats.plain.arrays import from_arrays, read_matrix
from photopeak.formats.plain.scan_folder import read_counts
from photopeak.formats.registry import Contents, open_table, read, read_unless_table, suffixes_for, write
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.model_file import model_from, model_weights
from photopeak.workflows.signals import as_patterns

Stored: TypeAlias = Table | Image | Sinogram | Estimator | Record
Kind = TypeVar("Kind")
RecordKind = TypeVar("RecordKind", bound=Record)
Made = TypeVar("Made", bound=Image | Sinogram | Estimator | Record)


def read_stored(path: Path, settings: FileSettings) -> Stored:
    return as_stored(read(path, settings), path)


def as_stored(found: Contents, path: Path) -> Stored:
    if isinstance(found, Weights):
        return model_from(found, path)
    return as_table(found) if isinstance(found, Stream) else found


def stored_kind(thing: Stored) -> type:
    """What the formats know it as."""
    return Weights if isinstance(thing, Estimator) else type(thing)


def write_stored(path: Path, thing: Stored) -> None:
    write(path, model_weights(thing) if isinstance(thing, Estimator) else thing)


def obtain(given: Any, kind: type[Kind], settings: FileSettings | None = None) -> Kind:
    """An argument as an object of this kind, whether it came as one, as a file's name or as arrays."""
    settings = settings or FileSettings()
    found: Any = given
    origin = "the argument"
    if isinstance(given, str | Path):
        found, origin = read_stored(Path(given), settings), str(given)
    elif isinstance(given, np.ndarray):
        found = read_matrix(given, origin := "the array", settings)
    elif isinstance(given, dict):
        found = from_arrays(given, origin := "the arrays", settings)
    if isinstance(found, Table | Stream) and not isinstance(given, str | Path):
        found = as_table(through_channel_map(found, settings))
    if isinstance(found, Events):
        found = as_table(as_patterns(found, settings.detector))
    if not isinstance(found, kind):
        mend = " Make lines from events with `photopeak position`." if (type(found), kind) == (Events, Lines) else ""
        raise InputError(f"{origin} holds {_noun(type(found))}, where {_noun(kind)} should be.{mend}")
    if isinstance(found, Table) and not len(found):
        raise InputError(f"{origin} holds no {found.KIND}. Check that it is the right file.")
    note_history(origin if isinstance(given, str | Path) else _noun(kind), getattr(found, "info", {}))
    return found


def _noun(kind: type) -> str:
    if issubclass(kind, Table):
        return getattr(kind, "KIND", "events or lines")
    if issubclass(kind, Record):
        return f"a {kind.KIND}"
    return "a model" if issubclass(kind, Estimator) else "an image" if kind is Image else f"a {kind.__name__.lower()}"


def obtain_events(given: TableLike, settings: FileSettings) -> Events:
    """Light that may be a hit list, need a map, or fill a folder."""
    if isinstance(given, str | Path) and Path(given).is_dir():
        return obtain(
            as_table(join(files_in([given], settings.map), settings)), Events, FileSettings(settings.detector)
        )
    return obtain(given, Events, settings)


def obtain_labelled(given: Sequence[TableLike], settings: FileSettings, positions: str | Path | None) -> list[Events]:
    """Files without labels of their own are a scan, and become one table."""
    tables = [obtain(x, Events, settings) for x in given if not isinstance(x, str | Path)]
    paths = files_in([x for x in given if isinstance(x, str | Path)], settings.map, positions)
    while paths and positions is None and paths[0].stat().st_size:
        if "first_position" not in (events := obtain(paths[0], Events, settings)):
            break
        tables.append(events)
        paths.pop(0)
    if paths:
        tables.append(
            obtain(as_table(join(paths, settings, positions, from_names=True)), Events, FileSettings(settings.detector))
        )
    return tables


def obtain_record(given: RecordLike, kind: type[RecordKind]) -> RecordKind:
    """An imager's data. A scan also serves as a measurement, of one source in each of its directions."""
    found: Contents | None
    if isinstance(given, str | Path):
        path = Path(given)
        found = read_unless_table(path, FileSettings())
        if found is None and kind is Measurement and path.suffix.lower() not in suffixes_for(Record):
            found = Measurement(read_counts(path), origin=str(path))
    elif isinstance(given, dict):
        found = record_from({name.lower(): value for name, value in given.items()}, "the arrays")
    else:
        found = given if isinstance(given, Record) else Measurement(np.asarray(given), origin="the array")
    if kind is Measurement and isinstance(found, Scan):
        parts = found.counts, found.seconds, found.background, found.background_seconds
        found = Measurement(*parts, info=found.info, acquisition=found.acquisition, origin=found.origin)
    if not isinstance(found, kind):
        holds = f"{found.origin} holds a {found.KIND}" if isinstance(found, Record) else f"{given} holds something else"
        mend = "Make one with `photopeak calibrate`" if isinstance(found, Scan) else "See docs/imager.md for its arrays"
        raise InputError(f"{holds}, where a {kind.KIND} should be. {mend}.")
    note_history(found.origin, found.info)
    return found


def deliver(made: Made, path: Path | None) -> Made:
    """Give a result its provenance, and write it if there is a `path`."""
    sign(made.info)
    if path is not None:
        write_stored(path, made)
    return made


def deliver_stream(
    stream: Stream, path: Path | None, rows: int | None = None, settings: FileSettings | None = None
) -> Any:
    """A table of the stream's kind: in memory, or in a file that is read again only if it is asked for."""

    def signed(batches: Iterator[Batch]) -> Iterator[Batch]:
        yield from batches
        sign(stream.info)

    stream.pipe(signed)
    if path is None:
        return stream.collect(rows)
    write(path, stream, settings)
    return stream.kind.deferred(
        lambda: as_table(open_table(path, FileSettings())), stream.info, str(path), stream.acquisition
    )
