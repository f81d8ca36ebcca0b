"""Tables of numbers in text, as people save them: any common separator, decimal commas, titles, gaps."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from photopeak.arrays import Array
from photopeak.errors import InputError

_SAMPLE_LINES = 200
_BLOCK_CELLS = 1 << 20
_LONGEST_LINE = 1 << 20
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|##+[,;\t])")  # not a spreadsheet's error value
_UNITS = {"mm", "cm", "kev", "ns"}
_MINUS = "\N{MINUS SIGN}"


class DelimitedText:
    """`names` are the header's, in lower case, or None without one. `read` parses chosen columns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        sample = list(itertools.islice(self._lines(), _SAMPLE_LINES))
        body = [line for _, line in sample if not _COMMENT.match(line)]
        if not body:
            raise InputError(f"{path} holds no rows. Check that it is the right file.")
        self._separator = _separator(body[len(body) // 2])
        self.width = len(self._split(body[len(body) // 2]))
        rows = [(number, line, self._split(line)) for number, line in sample]
        first = next((k for k, (_, line, cells) in enumerate(rows) if self._is_data(line, cells)), None)
        if first is None:
            raise InputError(
                f"{path} has no row of numbers near its top. Save it as UTF-8 text, with one row per event."
            )
        self._first_line, _, cells = rows[first]
        self.names = self._header(rows[first - 1][1], len(cells)) if first else None
        if _UNITS & {name.strip("[]()") for name in self.names or ()}:
            raise InputError(f"{path}, line {rows[first - 1][0]} is a row of units. Remove it; the names give them.")
        self.width = len(self.names or cells)
        # A separator at the start or end of every line makes columns with nothing in them.
        self.filled = [k for k in range(self.width) if any(k < len(c) and c[k] for *_, c in rows[first:])]
        self._refuse_grouped_digits(rows[first:])

    def _lines(self) -> Iterator[tuple[int, str]]:
        with self._path.open(encoding="utf-8-sig", errors="replace") as file:  # only a title can be other
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE or "\0" in line:
                    raise InputError(f"{self._path}, line {number} is not a table's. Save it as UTF-8 CSV.")
                if line.strip(' \t\n,;|"'):
                    yield number, line.strip(" \n").replace(_MINUS, "-")

    def _split(self, line: str) -> list[str]:
        cells = next(csv.reader([line], delimiter=self._separator, skipinitialspace=True))
        return [cell.strip() for cell in cells]

    def _is_data(self, line: str, cells: list[str]) -> bool:
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
        # Channel numbers make a header too, though six small numbers are more likely a line's ends.
        counting = [[str(k + start) for k in range(len(numbers))] for start in (0, 1)]
        is_header = len(numbers) >= 4 and len(numbers) != 6 and numbers in counting
        mostly_numbers = len(numbers) > max(sum(map(bool, cells)) / 2, min(self.width / 2, 2))
        return mostly_numbers and not is_header and not _COMMENT.match(line)

    def _header(self, line: str, width: int) -> list[str] | None:
        names = [name.lower() for name in self._split(line.lstrip("# "))]
        if len(names) == width - 1 and self._separator != " " and len(names) > 1:
            names.append("")  # only the rows end in a separator
        return names if len(names) >= width and sum(map(bool, names)) > width / 2 else None

    def _refuse_grouped_digits(self, rows: list[tuple[int, str, list[str]]]) -> None:
        cells = [(number, c) for number, line, row in rows if not _COMMENT.match(line) for c in row if c]
        for mark in "," if self._separator in ", " else ",.":
            marked = [(number, cell) for number, cell in cells if mark in cell]
            grouped = re.compile(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
            if 0 < len(marked) < len(cells) / 2 and all(grouped.fullmatch(cell) for _, cell in marked):
                raise InputError(
                    f"{self._path}, line {marked[0][0]}: '{marked[0][1]}' may be a decimal or have a "
                    "thousands separator. Save the numbers without digit grouping."
                )

    def _rows(self) -> Iterator[tuple[int, str]]:
        return ((n, line) for n, line in self._lines() if n >= self._first_line and not _COMMENT.match(line))

    def line_numbers(self) -> Iterator[int]:
        """Of each row that `read` gives."""
        return (number for number, _ in self._rows())

    def text(self, column: int) -> list[str]:
        """A column's cells as they stand, one for each row that `read` gives."""
        return [(self._split(line) + [""] * self.width)[column] for _, line in self._rows()]

    def read(self, columns: list[int]) -> Iterator[Array]:
        """Blocks of [row, column]. An empty cell is NaN."""
        lines = self._rows()
        while block := list(itertools.islice(lines, _BLOCK_CELLS // self.width + 1)):
            clean = [self._clean(number, line) for number, line in block]
            try:
                yield np.loadtxt(clean, delimiter=self._separator, usecols=columns, ndmin=2, comments=None)
            except ValueError:
                self._name_bad_cell([number for number, _ in block], clean, columns)
                raise

    def _clean(self, number: int, line: str) -> str:
        """The line with decimal points, no quotes and no empty cell."""
        gap = self._separator
        if '"' in line or gap * 2 in line or gap in (line[0], line[-1]) or (gap != " " and " " in line):
            line = gap.join(cell.replace(",", ".").replace(gap, "_") or "nan" for cell in self._split(line))
        elif gap != ",":
            line = line.replace(",", ".")
        if line.count(gap) + 1 != self.width:
            raise InputError(
                f"{self._path}, line {number} has {line.count(gap) + 1} values, and the table {self.width} "
                "columns. The file may be cut off; complete or remove that line."
            )
        return line

    def _name_bad_cell(self, numbers: list[int], lines: list[str], columns: list[int]) -> None:
        for number, line in zip(numbers, lines, strict=True):
            cells = line.split(self._separator)
            for k in columns:
                try:
                    float(cells[k])
                except ValueError:
                    column = self.names[k] if self.names else f"column {k + 1}"
                    raise InputError(
                        f"{self._path}, line {number}, {column}: '{cells[k][:40]}' is not a number. Mend it."
                    ) from None


def plain_name(name: str) -> str:
    """A heading such as "X (mm)" as x_mm."""
    return re.sub(r"[\s\[\]()_-]+", "_", name.lower()).strip("_")


def _separator(line: str) -> str:
    line = re.sub(r'"[^"]*"', "0", line)
    for separator in ";\t|":
        if separator in line:
            return separator
    return "," if "," in line and not re.search(r"\d +[-\d]", line) else " "
