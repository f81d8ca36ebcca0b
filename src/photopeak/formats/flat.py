"""Events and lines as flat tables with one number per cell: CSV and Parquet."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from photopeak.arrays import Array
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.table import MOST_BYTES_IN_MEMORY, Batch, Table, concatenate
from photopeak.errors import InputError
from photopeak.formats.arrays import from_matrix
from photopeak.formats.delimited import DelimitedText, plain_name
from photopeak.formats.named_arrays import too_large

_ENDS = [f"{axis}{end}" for end in "12" for axis in "xyz"]
_HEADINGS: dict[type[Table], dict[str, list[str]]] = {
    Events: {
        "position": ["x_mm", "y_mm", "z_mm"],
        "energy_kev": ["energy_kev"],
        "sigma": ["sigma_x_mm", "sigma_y_mm", "sigma_z_mm"],
        **{name: [name] for name in ("event_id", "module", "time_ns", "deposit_kev", "event_class")},
    },
    Lines: {
        "endpoints": [f"{end}_mm" for end in _ENDS],
        "energies_kev": ["energy1_kev", "energy2_kev"],
        "sigmas": [f"sigma_{end}_mm" for end in _ENDS],
        **{name: [name] for name in ("event_id", "time_ns")},
    },
}
_FEWEST_CHANNELS = 4  # fewer unknown columns are somebody's notes


def read_csv(path: Path) -> Table:
    text = DelimitedText(path)
    if text.names is None:
        blocks = [{"all": block.astype(np.float32)} for block in _limited(path, text.read(text.filled))]
        return from_matrix(concatenate(blocks)["all"], str(path))
    kind, places = _find_columns(path, text.names)
    return _assemble(path, kind, places, text.read([k for group in places.values() for k in group]))


def read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    names = file.schema_arrow.names
    kind, places = _find_columns(path, ["" if n.startswith("__index") else n.strip().lower() for n in names])
    wanted = [names[k] for group in places.values() for k in group]
    if file.metadata.num_rows * len(wanted) * 4 > MOST_BYTES_IN_MEMORY:
        raise too_large(path)
    blocks = (
        np.column_stack([batch[name].to_numpy(zero_copy_only=False).astype(float) for name in wanted])
        for batch in file.iter_batches(2**20 // len(wanted) + 1, columns=wanted)
    )
    return _assemble(path, kind, places, blocks)


def _find_columns(path: Path, names: list[str]) -> tuple[type[Table], dict[str, list[int]]]:
    """The kind of table, and the places of each of its columns."""
    names = list(map(plain_name, names))
    if repeated := [
        name for name, count in zip(*np.unique(names, return_counts=True), strict=True) if name and count > 1
    ]:
        raise InputError(f"{path}: two columns are called '{repeated[0]}'. Keep one.")
    kind = Lines if set(names) & set(_HEADINGS[Lines]["endpoints"]) else Events
    places = {}
    for column, headings in _HEADINGS[kind].items():
        absent = [heading for heading in headings if heading not in names]
        if not absent:
            places[column] = [names.index(heading) for heading in headings]
        elif len(absent) < len(headings):
            raise InputError(f"{path} has no column {absent[0]}. It needs all of {', '.join(headings)}.")
    taken = {k for group in places.values() for k in group}
    channels = _channels({k: name for k, name in enumerate(names) if name and k not in taken})
    if kind is Events and len(channels) >= _FEWEST_CHANNELS:
        places["light"] = channels
        if "position" in places:  # beside light, a position is a label
            places["first_position"] = places.pop("position")
    if not places:
        raise InputError(f"{path}: no column's name is known. Use x_mm, y_mm, z_mm, or x1_mm to z2_mm.")
    return kind, places


def _channels(names: dict[int, str]) -> list[int]:
    """Numbered columns such as ch0, ch1 in the order of their numbers; or else all, as they stand."""
    families = defaultdict(list)
    for k, name in names.items():
        if match := re.fullmatch(r"(\D*)(\d+)", name):
            families[match[1]].append((int(match[2]), k))
    largest = max(families.values(), key=len, default=[])
    return [k for _, k in sorted(largest)] if len(largest) > len(names) / 2 else list(names)


def _limited(path: Path, blocks: Iterable[Array]) -> Iterator[Array]:
    cells = 0
    for block in blocks:
        cells += block.size
        if 4 * cells > MOST_BYTES_IN_MEMORY:
            raise too_large(path)
        yield block


def _assemble(path: Path, kind: type[Table], places: dict[str, list[int]], blocks: Iterable[Array]) -> Table:
    bounds = np.cumsum([len(group) for group in places.values()])[:-1]
    batches = [
        {
            name: part[:, 0].copy() if part.shape[1] == 1 else part.astype(np.float32)
            for name, part in zip(places, np.split(block, bounds, axis=1), strict=True)
        }
        for block in _limited(path, blocks)
    ]
    if not batches:
        raise InputError(f"{path} holds no rows. Check that it is the right file.")
    columns = concatenate(batches)
    for name in {"event_id", "module", "event_class"} & set(columns):
        whole = (columns[name] % 1 == 0) & (np.abs(columns[name]) <= 2**53)
        if not whole.all():
            raise InputError(f"{path}: {name} in row {whole.argmin() + 1} is not a whole number. Mend it.")
        columns[name] = columns[name].astype(np.int64)
    return kind(columns, origin=str(path))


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


def write_csv(path: Path, kind: type[Table], batches: Iterable[Batch]) -> None:
    import pyarrow.csv

    with path.open("wb") as file:
        for k, batch in enumerate(batches):
            table = _flatten(kind, batch)
            if k == 0:
                file.write(f"{','.join(table.column_names)}\n".encode())
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def write_parquet(path: Path, kind: type[Table], batches: Iterable[Batch]) -> None:
    import pyarrow.parquet

    tables = (_flatten(kind, batch) for batch in batches)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
