"""Where the beam stood for each file of a scan: from the files' names, or from a side table."""

import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak._core.files import input_file
from photopeak.formats.base.names import BEAM_POSITIONS, MM, all_names, match_columns
from photopeak.formats.base.sheets import inner_suffix, open_sheet, whole_sheet

# x12.5, X_-3, y=4,5mm, zm2p5. The size in "8x8" is told apart below.
_LABEL = re.compile(r"(?:pos)?([xyz])[_= ]?([-+mnp]?)(\d+(?:[.,p]\d+)?)(mm|cm|um)?", re.IGNORECASE)


class Beam(NamedTuple):
    position: Array  # [3], NaN where unknown
    module: int | None = None


def beams_from_names(paths: list[Path]) -> list[Beam] | None:
    """None if no name holds a position."""
    found = list(map(_in_name, paths))
    if all(np.isnan(position).all() for position in found):
        return None
    counts = [int(np.isfinite(position).sum()) for position in found]
    if min(counts) < max(counts):
        raise InputError(
            f"{paths[np.argmin(counts)]}: the name gives {min(counts)} coordinates, and "
            f"{paths[np.argmax(counts)].name} gives {max(counts)}. Write them like x-12.5_z3, or use --positions."
        )
    return list(map(Beam, found))


def _stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" and inner_suffix(path) else path.stem


def _in_name(path: Path) -> Array:
    position, stem, end = np.full(3, np.nan), _stem(path), 0
    for match in _LABEL.finditer(stem):
        if match.start() > end and stem[match.start() - 1].isalnum():
            continue
        axis, rest = "xyz".index(match[1].lower()), stem[match.end() :]
        if np.isfinite(position[axis]) or (re.match(r"[a-zA-Z]|[.,]\d", rest) and not _LABEL.match(rest)):
            raise InputError(
                f"{path}: cannot read {match[1]} in the name. Write it once, like x-12.5, or use --positions."
            )
        size = float(re.sub("[,pP]", ".", match[3])) * MM[(match[4] or "mm").lower()]
        position[axis], end = -size if match[2].lower() in ("-", "m", "n") else size, match.end()
    return position


def beams_from_table(table: Path, paths: list[Path]) -> list[Beam]:
    with reading(table, "a table"):
        text = open_sheet(input_file(table), all_names(BEAM_POSITIONS))
        found = match_columns(BEAM_POSITIONS, text.names or [], table)
        axes = [axis for axis in "xyz" if axis in found]
        if "file" not in found or not axes:
            raise InputError(f"{table} needs a column `file`, and one or more of x_mm, y_mm and z_mm. Add them.")
        lines, values = whole_sheet(text, [found[name].place for name in (*axes, "module") if name in found])
        files = text.text(found["file"].place)
    listed: dict[str, list[tuple[tuple[str, ...], int, Beam]]] = {}
    for name, line, row in zip(files, lines, values, strict=True):
        position, module = np.full(3, np.nan), row[-1] if "module" in found else None
        for axis, value in zip(axes, row, strict=False):
            position["xyz".index(axis)] = value * found[axis].scale
        if not np.isfinite(position).any() or np.isinf(position).any():
            raise InputError(f"{table}, line {line}: {name} has no position. Give one, or remove the row.")
        if module is not None and not (module >= 0 and module % 1 == 0):
            raise InputError(f"{table}, line {line}: module is {module}. Count from 0.")
        parts = PureWindowsPath(name.lower()).parts or ("",)  # which takes either slash
        listed.setdefault(parts[-1], []).append((parts, line, Beam(position, None if module is None else int(module))))
    beams = []
    for path in paths:
        rows = listed.get(path.name.lower()) or listed.get(_stem(path).lower(), [])
        if len(rows) > 1:
            folders = [part.lower() for part in path.resolve().parts[:-1]]
            rows = [row for row in rows if list(row[0][:-1]) == folders[len(folders) - len(row[0]) + 1 :]] or rows
        if len(rows) != 1:
            cause = f"is on lines {rows[0][1]} and {rows[1][1]} of" if rows else "is not in"
            raise InputError(f"{path} {cause} {table}. List it once.")
        beams.append(rows[0][2])
    return beams
