"""A scan as a folder: one file of counts for each direction, and a table of angles and times."""

import re
from pathlib import Path

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak._core.files import companion_file, input_file
from photopeak.data.scan import MOST_DIRECTIONS, MOST_VALUES, Scan, shape_text
from photopeak.formats.base.delimited import DelimitedText
from photopeak.formats.base.named_arrays import read_named_arrays
from photopeak.formats.base.names import SCAN_DIRECTIONS, all_names, find_columns, plain_name

_TEXT = (".csv", ".tsv", ".txt", ".dat")
_COUNTS = (".npy", ".npz", ".mat", *_TEXT)


def read_scan_folder(folder: Path) -> Scan:
    files = [f for f in sorted(folder.iterdir()) if f.suffix.lower() in _COUNTS and not f.name.startswith((".", "~"))]
    tables = [file for file in files if file.suffix.lower() in _TEXT and _names_theta(file)]
    if len(tables) != 1:
        raise InputError(
            f"{folder} has {len(tables)} tables with a theta_deg column. Give it one CSV of file, theta_deg, "
            "phi_deg and seconds."
        )
    columns, names = _read_angles(input_file(tables[0]))
    files.remove(tables[0])
    files = _in_numbered_order(tables[0], files, len(columns["seconds"])) if names is None else _named(tables[0], names)
    first = read_counts(files[0])
    if first.size * len(files) > MOST_VALUES:
        raise InputError(f"{folder} holds over {MOST_VALUES:,} counts, which is the limit. Use fewer bins.")
    counts = np.empty((len(files), *first.shape))
    for row, file in zip(counts, files, strict=True):
        values = read_counts(file)
        if values.shape != first.shape:
            raise InputError(
                f"{file} has {shape_text(values.shape)} bins, and {files[0].name} {shape_text(first.shape)}. "
                "It may be cut off; save both alike."
            )
        if not (np.isfinite(values).all() and values.min() >= 0):
            raise InputError(f"{file} has a negative or empty count. Give raw counts in every bin.")
        row[:] = values
    if "half_life_s" in columns:
        columns["half_life_s"] = columns["half_life_s"][:1]
    return Scan(counts=counts, origin=str(folder), **columns)  # type: ignore[arg-type]


def read_counts(path: Path) -> Array:
    """One array: a .npy, a table of numbers, or the `counts` or only array of an .npz or .mat."""
    suffix = input_file(path).suffix.lower()
    with reading(path, "counts"):
        if suffix in _TEXT:
            text = DelimitedText(path)
            named = [k for k, name in enumerate(text.names or []) if name in ("count", "counts")]
            values = np.concatenate(list(text.read(named or text.filled))).squeeze()
        elif suffix == ".npy":
            values = np.lib.format.open_memmap(path, "r")
        else:
            arrays = read_named_arrays(path)
            if "counts" not in arrays and len(arrays) != 1:
                raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}. Call the array `counts`.")
            values = arrays.get("counts", next(iter(arrays.values())))
    if values.dtype.kind not in "iuf" or not 0 < values.size <= MOST_VALUES:
        raise InputError(f"{path}: counts must be real numbers, from 1 to {MOST_VALUES:,} of them. Save it again.")
    return np.array(values, ndmin=1)


def _names_theta(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        top = file.read(4096)
    # A count file's title may name its angles too, but then with their values.
    return any("theta" in line and "phi" in line and not re.search(r"\d", line) for line in top.lower().splitlines())


def _read_angles(path: Path) -> tuple[dict[str, Array], list[str] | None]:
    with reading(path, "a table"):
        text = DelimitedText(path, all_names(SCAN_DIRECTIONS))
        header = [plain_name(name) for name in text.names or []]
        places = {ours: header.index(name) for ours, name in find_columns(SCAN_DIRECTIONS, header).items()}
        if absent := [name for name in ("theta_deg", "phi_deg", "seconds") if name not in places]:
            raise InputError(f"{path} has no column {absent[0]}. It needs theta_deg, phi_deg and seconds.")
        names = text.text(places.pop("file")) if "file" in places else None
        values = np.concatenate(list(text.read(list(places.values()))))
    if len(values) > MOST_DIRECTIONS:
        raise InputError(f"{path} has over {MOST_DIRECTIONS:,} rows, which is the limit. Use fewer.")
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(f"{path}: {list(places)[column]} is empty in row {row + 1}. Fill it in.")
    return dict(zip(places, values.T, strict=True)), names


def _named(table: Path, names: list[str]) -> list[Path]:
    by_lower_case = {file.name.lower(): file.name for file in table.parent.iterdir()}
    files: dict[Path, int] = {}
    for row, name in enumerate(names, 1):
        spelt = name if (table.parent / name).is_file() else by_lower_case.get(name.lower(), name)
        try:
            file = companion_file(table, spelt)
        except InputError as error:
            raise InputError(str(error).replace(f"{table} names", f"{table}, row {row}, names")) from None
        if files.setdefault(file, row) != row:
            raise InputError(f"{table}, row {row}: the file '{name}' is named twice. Mend the name.")
    return list(files)


def _in_numbered_order(table: Path, files: list[Path], rows: int) -> list[Path]:
    """Only a plain running number says safely which file is which row's."""
    numbers = {int(found[-1]): file for file in files if (found := re.findall(r"\d+", file.stem))}
    if len(numbers) != rows or len(files) < rows or max(numbers) - min(numbers) != rows - 1:
        raise InputError(
            f"{table} has {rows:,} rows, but the {len(files):,} files beside it are not numbered to match. "
            "Add a `file` column."
        )
    return [numbers[number] for number in sorted(numbers)]
