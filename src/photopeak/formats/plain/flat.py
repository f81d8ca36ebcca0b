"""Events, hits and lines as flat tables with one number per cell: CSV, Parquet, Feather and workbooks."""

import gzip
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.files import replacing
from photopeak.data.jobs import Jobs
from photopeak.data.stream import Stream
from photopeak.data.table import Batch, Table
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.exact import MOST_EXACT, Clock, whole_numbers
from photopeak.formats.base.hits import hit_columns, joined_labels, read_hits
from photopeak.formats.base.names import NS, Found, note_left_out, plain_name
from photopeak.formats.base.sheets import PROVENANCE, ArrowSheet, Sheet
from photopeak.formats.daq import petsys
from photopeak.formats.plain.columns import HEADINGS, SECOND_TIME, bare_column, find_table

_WHOLE = "event_id", "module", "event_class", "delayed"
_GATE_TEXT = re.compile(r".*(Hits|Singles|Coincidences|[Dd]elay)(_\d+)?\.dat(\.gz)?")  # as GATE names them
_FEWEST_INDEXED = 8  # rows that count up by one, for a column without a name to be their index


def read_sheet(origin: str, sheet: Sheet, settings: FileSettings) -> Stream:
    """By the headings; or, if there are none, by the number of columns."""
    names = sheet.names or []
    numbered = [k for k in sheet.filled if names and names[k].isdigit()]
    if not names:
        stream = petsys.read_text(Path(origin), sheet, settings) or _read_bare(origin, sheet, sheet.filled, settings)
    elif len(numbered) in {3, 6} - {settings.expected_channels} and len(numbered) >= len(sheet.filled) - 1:
        stream = _read_bare(origin, sheet, numbered, settings)  # pandas numbers the columns of any array
    else:
        stream = _read_named(origin, sheet, names, settings)
    if isinstance(sheet, ArrowSheet) and PROVENANCE in sheet.metadata:
        stream.info["provenance"] = json.loads(sheet.metadata[PROVENANCE])
    return stream


def _read_bare(origin: str, sheet: Sheet, columns: list[int], settings: FileSettings) -> Stream:
    info: dict[str, Any] = {}
    if not sheet.names and len(columns) > 3 and len(columns) != settings.expected_channels:
        (first,) = next(sheet.cells(columns[:1]))[1]
        is_enough = len(first) >= _FEWEST_INDEXED or len(columns) == settings.expected_channels + 1
        if is_enough and first[0] in (0, 1) and np.all(np.diff(first) == 1):
            columns, info["columns_left_out"] = columns[1:], ["the first, which counts the rows"]
    kind, name = bare_column((len(columns),))
    if name == "light" and len(columns) != settings.expected_channels and _GATE_TEXT.fullmatch(origin):
        raise InputError(
            f"{origin} seems to be GATE's ASCII output, whose columns have no names. Use its ROOT output, or add a row "
            "of the branches' names. If it holds light patterns, give --detector."
        )
    return Stream(kind, ({name: _side_by_side(values)} for _, values in sheet.cells(columns)), origin, info)


def _side_by_side(columns: list[Array]) -> Array:
    return np.ascontiguousarray(np.array(columns, np.float32).T)


def _read_named(origin: str, sheet: Sheet, names: list[str], settings: FileSettings) -> Stream:
    def chosen(places: Mapping[str, int], exact: Mapping[int, float]) -> Iterator[Batch]:
        for rows, values in sheet.cells(list(places.values()), exact):
            yield dict(zip(places, values, strict=True)) | {"row": rows}

    plain = list(map(plain_name, names))
    if fields := petsys.fields_among(plain):
        places = {field: plain.index(name) for field, name in fields.items()}
        stream = petsys.read_records(origin, len(fields), lambda: chosen(places, {}), settings, sheet.row_word)
        used = set(places.values())
    elif hits := hit_columns(origin, names):
        places = {key: column.place for key, column in hits.items()}
        exact = _exact(hits.get("event"), hits.get("time"))
        stream = read_hits(origin, hits, lambda: chosen(places, exact), settings, sheet.row_word)
        used = set(places.values())
    else:
        kind, columns = find_table(origin, names, settings.expected_channels)
        stream = Stream(kind, (), origin)
        stream.parts = Jobs(stream.info, place="module").kept_apart(_assemble(origin, sheet, columns, stream.info))
        used = {column.place for group in columns.values() for column in group}
    note_left_out(stream.info, origin, (names[k] for k in sheet.filled if k not in used))
    return stream


def _exact(event: Found | None, *times: Found | None) -> dict[int, float]:
    limits: dict[int, float] = {event.place: MOST_EXACT} if event else {}
    return limits | {time.place: Clock(NS.get(time.unit), {}).limit for time in times if time}


def _assemble(origin: str, sheet: Sheet, columns: dict[str, list[Found]], info: dict[str, Any]) -> Iterator[Batch]:
    event, time, second = (columns[n][0] if n in columns else None for n in ("event_id", "time_ns", SECOND_TIME))
    clock = Clock(time.scale if time else None, info)
    for rows, values in sheet.cells(
        [found.place for group in columns.values() for found in group], _exact(event, time, second)
    ):
        batch, cells = {}, iter(values)
        for name, group in columns.items():
            own = list(itertools.islice(cells, len(group)))
            if name in _WHOLE:
                batch[name] = whole_numbers(own[0], name, f"{origin}, {sheet.row_word}", rows)
            elif name in ("time_ns", SECOND_TIME):
                batch[name] = clock.elapsed(own[0]) * group[0].scale
            elif len(group) == 1:
                batch[name] = own[0].astype(float) * group[0].scale
            else:
                scaled = [x if found.scale == 1 else x * found.scale for x, found in zip(own, group, strict=True)]
                batch[name] = _side_by_side(scaled)
        if second:
            batch["tof_ps"] = (1000 * (batch["time_ns"] - batch.pop(SECOND_TIME))).astype(np.float32)
        yield joined_labels(batch)


def _flatten(kind: type[Table], batch: Batch) -> Any:
    import pyarrow

    if "position" in batch:  # estimates: a positions file holds no truth and no light
        batch = {name: batch[name] for name in batch if name not in ("light", "deposit_kev", "event_class")}
    elif "first_position" in batch:
        batch = batch | {"position": batch["first_position"]}
    headings = dict(HEADINGS[kind])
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

    with (
        replacing(path) as scratch,
        scratch.open("wb") as raw,
        gzip.GzipFile("", "wb", 1, raw, mtime=0) if scratch.suffix == ".gz" else nullcontext(raw) as file,
    ):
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
            writer.add_key_value_metadata({PROVENANCE: json.dumps(stream.info["provenance"])})


def write_feather(path: Path, stream: Stream) -> None:
    import pyarrow.ipc

    tables = _flat_tables(stream)
    first = next(tables)
    with replacing(path) as scratch, pyarrow.ipc.new_file(scratch, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
