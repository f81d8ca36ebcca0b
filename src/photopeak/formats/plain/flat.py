"""Events, hits and lines as flat tables with one number per cell: CSV and Parquet."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.files import replacing
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.stream import Stream
from photopeak.data.table import Batch, Table
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.delimited import DelimitedText
from photopeak.formats.base.hits import hit_columns, joined_labels, read_hits
from photopeak.formats.base.names import plain_name
from photopeak.formats.daq import petsys
from photopeak.formats.plain.arrays import bare_column

# Reads these columns, as row numbers and [row, column].
_Blocks = Callable[[list[int]], Iterator[tuple[Array, Array]]]

_ENDS = [f"{axis}{end}" for end in "12" for axis in "xyz"]
_HEADINGS: dict[type[Table], dict[str, list[str]]] = {
    Events: {
        "position": ["x_mm", "y_mm", "z_mm"],
        "energy_kev": ["energy_kev"],
        "sigma": ["sigma_x_mm", "sigma_y_mm", "sigma_z_mm"],
        **{name: [name] for name in ("event_id", "module", "time_ns", "gantry_deg", "deposit_kev", "event_class")},
        "sigma_95": ["sigma95_x_mm", "sigma95_y_mm", "sigma95_z_mm"],
        "compton": ["compton"],
    },
    Lines: {
        "endpoints": [f"{end}_mm" for end in _ENDS],
        "energies_kev": ["energy1_kev", "energy2_kev"],
        "sigmas": [f"sigma_{end}_mm" for end in _ENDS],
        **{name: [name] for name in ("event_id", "time_ns", "delayed", "gantry_deg")},
    },
}
_PROVENANCE = b"photopeak_provenance"
_FEWEST_CHANNELS = 4  # fewer unknown columns are somebody's notes


def read_csv(path: Path, settings: FileSettings) -> Stream:
    if compact := petsys.read_compact_text(path, settings):
        return compact
    text = DelimitedText(path)
    if text.names is not None:
        return _read_named(path, text.names, text.blocks, settings, "line")
    if hits := petsys.read_text(path, text, settings):
        return hits
    kind, name = bare_column((len(text.filled),))
    return Stream(kind, ({name: block.astype(np.float32)} for block in text.read(text.filled)), str(path))


def read_parquet(path: Path, settings: FileSettings) -> Stream:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    names = file.schema_arrow.names

    def blocks(columns: list[int]) -> Iterator[tuple[Array, Array]]:
        wanted, start = [names[k] for k in columns], 1
        for batch in file.iter_batches(2**20 // len(wanted) + 1, columns=wanted):
            rows = np.arange(start, start := start + len(batch))
            yield rows, np.array([batch[name].to_numpy(zero_copy_only=False).astype(float) for name in wanted]).T

    stream = _read_named(path, ["" if name.startswith("__index") else name for name in names], blocks, settings, "row")
    if provenance := (file.metadata.metadata or {}).get(_PROVENANCE):
        stream.info["provenance"] = json.loads(provenance)
    return stream


def _read_named(path: Path, names: list[str], blocks: _Blocks, settings: FileSettings, unit: str) -> Stream:
    names = list(map(plain_name, names))

    def chosen(columns: dict[str, str]) -> Iterator[Batch]:
        for rows, values in blocks([names.index(name) for name in columns.values()]):
            yield dict(zip(columns, values.T, strict=True)) | {"row": rows}

    if fields := petsys.fields_among(names):
        return petsys.read_records(str(path), len(fields), lambda: chosen(fields), settings, unit)
    if columns := hit_columns(names):
        return read_hits(str(path), columns, lambda: chosen(columns), settings, unit)
    kind, places = _find_columns(path, names)
    return Stream(
        kind, _assemble(path, places, blocks([k for group in places.values() for k in group]), unit), str(path)
    )


def _find_columns(path: Path, names: list[str]) -> tuple[type[Table], dict[str, list[int]]]:
    """The kind of table, and the places of each of its columns. Labels beside light may lack coordinates."""
    names = [f"{name}_mm" if name in ("x", "y", "z") and f"{name}_mm" not in names else name for name in names]
    if repeated := [
        name for name, count in zip(*np.unique(names, return_counts=True), strict=True) if name and count > 1
    ]:
        raise InputError(f"{path}: two columns are called '{repeated[0]}'. Keep one.")
    kind = Lines if set(names) & set(_HEADINGS[Lines]["endpoints"]) else Events
    known = {heading for headings in _HEADINGS[kind].values() for heading in headings}
    channels = _channels({k: name for k, name in enumerate(names) if name and name not in known})
    has_light = kind is Events and len(channels) >= _FEWEST_CHANNELS
    places = {"light": channels} if has_light else {}
    for column, headings in _HEADINGS[kind].items():
        absent = [heading for heading in headings if heading not in names]
        if column == "position" and has_light:
            places |= {heading[0]: [names.index(heading)] for heading in headings if heading in names}
        elif not absent:
            places[column] = [names.index(heading) for heading in headings]
        elif len(absent) < len(headings):
            raise InputError(f"{path} has no column {absent[0]}. It needs all of {', '.join(headings)}.")
    if not places:
        raise InputError(
            f"{path}: no column's name is known. Use x_mm, y_mm, z_mm; x1_mm to z2_mm; or event_id, channel, charge."
        )
    return kind, places


def _channels(names: dict[int, str]) -> list[int]:
    """Numbered columns such as ch0, ch1 in the order of their numbers; or else all, as they stand."""
    families = defaultdict(list)
    for k, name in names.items():
        if match := re.fullmatch(r"(\D*)(\d+)", name):
            families[match[1]].append((int(match[2]), k))
    largest = max(families.values(), key=len, default=[])
    return [k for _, k in sorted(largest)] if len(largest) > len(names) / 2 else list(names)


def _assemble(
    path: Path, places: dict[str, list[int]], blocks: Iterable[tuple[Array, Array]], unit: str
) -> Iterator[Batch]:
    bounds = np.cumsum([len(group) for group in places.values()])[:-1]
    for rows, block in blocks:
        batch = {
            name: part[:, 0].copy() if part.shape[1] == 1 else part.astype(np.float32, order="C")
            for name, part in zip(places, np.split(block, bounds, axis=1), strict=True)
        }
        for name in {"event_id", "module", "event_class", "delayed"} & set(batch):
            whole = (batch[name] % 1 == 0) & (np.abs(batch[name]) <= 2**53)
            if not whole.all():
                raise InputError(f"{path}, {unit} {rows[whole.argmin()]}: {name} is not a whole number. Mend it.")
            batch[name] = batch[name].astype(np.int64)
        yield joined_labels(batch)


def _flatten(kind: type[Table], batch: Batch) -> Any:
    import pyarrow

    if "position" in batch:  # estimates: a positions file holds no truth and no light
        batch = {name: batch[name] for name in batch if name not in ("light", "deposit_kev", "event_class")}
    elif "first_position" in batch:
        batch = batch | {"position": batch["first_position"]}
    headings = dict(_HEADINGS[kind])
    if "light" in batch:
        headings["light"] = [f"ch{k}" for k in range(batch["light"][0].size)]
    cells: dict[str, Array] = {}
    for column, names in headings.items():
        if column in batch:
            cells |= zip(names, np.ascontiguousarray(batch[column].reshape(-1, len(names)).T), strict=True)
    return pyarrow.table(cells)


def _flat_tables(stream: Stream) -> Iterator[Any]:
    for batch in stream.batches():
        if stream.acquisition.paired is False:
            # Here a shared event_id means a pair, which one photon that scatters between modules is not.
            batch = {name: column for name, column in batch.items() if name != "event_id"}
        yield _flatten(stream.kind, batch)


def write_csv(path: Path, stream: Stream) -> None:
    import pyarrow.csv

    with replacing(path) as scratch, scratch.open("wb") as file:
        for k, table in enumerate(_flat_tables(stream)):
            if k == 0:
                file.write(f"{','.join(table.column_names)}\n".encode())
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def write_parquet(path: Path, stream: Stream) -> None:
    import pyarrow.parquet

    tables = _flat_tables(stream)
    first = next(tables)
    with (
        replacing(path) as scratch,
        pyarrow.parquet.ParquetWriter(scratch, first.schema, use_dictionary=False) as writer,
    ):
        for table in itertools.chain([first], tables):
            writer.write_table(table)
        if "provenance" in stream.info:
            writer.add_key_value_metadata({_PROVENANCE: json.dumps(stream.info["provenance"])})
