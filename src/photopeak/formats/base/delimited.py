"""Tables of numbers in text, as people save them: any common separator, decimal commas, titles, gaps."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.formats.base.names import plain_name

_SAMPLE_LINES = 200
_BLOCK_CHARACTERS = 1 << 22
_LONGEST_LINE = 1 << 20
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|##+[,;\t])")  # not a spreadsheet's error value
_UNITS = {"mm", "cm", "kev", "ns", "ps", "a.u.", "-"}
_MINUS = "\N{MINUS SIGN}"


class DelimitedText:
    """`names` are the header's, in lower case, or None without one. `read` parses chosen columns.

    A row with one of the `headings` is the header, however few numbers the rows below it hold.
    """

    def __init__(self, path: Path, headings: Collection[str] = ()) -> None:
        self._path = path
        sample = list(itertools.islice(self._lines(), _SAMPLE_LINES))
        body = [line for _, line in sample if not _COMMENT.match(line)]
        if not body:
            raise InputError(f"{path} holds no rows. Check that it is the right file.")
        self._separator = _separator(body[len(body) // 2])
        first = self._below_headings(sample, headings)
        self.width = len(self._split(body[len(body) // 2]))
        rows = [(number, line, self._split(line)) for number, line in sample]
        first = first or next((k for k, (_, line, cells) in enumerate(rows) if self._is_data(line, cells)), None)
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

    def _below_headings(self, sample: list[tuple[int, str]], headings: Collection[str]) -> int | None:
        """The row under the last one that has the most headings. That one also tells the separator."""
        best, separator = (0, 0), self._separator
        for k, (_, line) in enumerate(sample[:-1] if headings else ()):
            self._separator = _separator(line)
            names = [plain_name(name) for name in self._split(line.lstrip("# "))]
            known = sum(name in headings for name in names)
            below = sample[k + 1][1]
            is_alone = len(names) == 1 and not re.search(r"\d[;\t| ]+[-\d]", below)
            fits = len(list(filter(None, self._split(below)))) <= len(names) <= len(self._split(below)) + 1
            # One known word could be a title's, so then only numbers may follow.
            is_clear = known > 1 or not re.search(r"[a-df-z]", below, re.IGNORECASE)
            if known >= max(best[0], 1) and is_clear and (is_alone or (fits and len(names) > 1)):
                best, separator = (known, k + 1), ";" if is_alone else self._separator
        self._separator = separator
        return best[1] or None

    def _chunks(self) -> Iterator[tuple[int, str]]:
        """Whole lines, and the first one's number."""
        with self._path.open(encoding="utf-8-sig", errors="replace") as file:  # only a title can be other
            number, size = 1, 1 << 16
            while chunk := file.read(size):
                chunk += (end := file.readline(_LONGEST_LINE))
                if len(end) == _LONGEST_LINE or "\0" in chunk:
                    number += chunk.partition("\0")[0].count("\n")
                    raise InputError(f"{self._path}, line {number} is not a table's. Save it as UTF-8 CSV.")
                yield number, chunk
                number, size = number + chunk.count("\n"), _BLOCK_CHARACTERS

    def _lines(self) -> Iterator[tuple[int, str]]:
        return (line for chunk in self._chunks() for line in _filled_lines(*chunk))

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

    def _rows(self, lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
        return [(number, line) for number, line in lines if number >= self._first_line and not _COMMENT.match(line)]

    def text(self, column: int) -> list[str]:
        """A column's cells as they stand, one for each row that `read` gives."""
        return [(self._split(line) + [""] * self.width)[column] for _, line in self._rows(self._lines())]

    def read(self, columns: list[int]) -> Iterator[Array]:
        """Blocks of [row, column]. An empty cell is NaN."""
        return (values for _, values in self.blocks(columns))

    def blocks(self, columns: list[int]) -> Iterator[tuple[Array, Array]]:
        """The same, each with its rows' line numbers."""
        for start, chunk in self._chunks():
            if start > self._first_line and (values := self._read_plain(chunk, columns)) is not None:
                yield start + np.arange(len(values)), values
            elif rows := self._rows(_filled_lines(start, chunk)):
                numbers, clean = [number for number, _ in rows], [self._clean(*row) for row in rows]
                try:
                    values = np.loadtxt(clean, delimiter=self._separator, usecols=columns, ndmin=2, comments=None)
                except ValueError:
                    self._name_bad_cell(numbers, clean, columns)
                    raise
                yield np.array(numbers), values

    def _read_plain(self, chunk: str, columns: list[int]) -> Array | None:
        """Several times faster, for the usual chunk in which every line is a row of numbers."""
        import pyarrow.csv

        names = list(map(str, range(self.width)))
        wanted = [names[k] for k in columns]
        try:
            table = pyarrow.csv.read_csv(
                pyarrow.py_buffer((chunk if self._separator == "," else chunk.replace(",", ".")).encode()),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2 * _BLOCK_CHARACTERS),
                pyarrow.csv.ParseOptions(delimiter=self._separator, quote_char=False, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pyarrow.float64()), include_columns=wanted, null_values=[""]
                ),
            )
        except pyarrow.ArrowInvalid:
            return None
        values = np.array([column.to_numpy() for column in table.columns]).T
        return None if "#" in chunk or np.isnan(values).all(axis=1).any() else values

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
                    float(cells[k].encode())  # as bytes, so that only plain digits pass
                except ValueError:
                    column = self.names[k] if self.names else f"column {k + 1}"
                    raise InputError(
                        f"{self._path}, line {number}, {column}: '{cells[k][:40]}' is not a number. Mend it."
                    ) from None


def _filled_lines(start: int, chunk: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(chunk.split("\n"), start):
        if line.strip(' \t,;|"'):
            yield number, line.strip(" ").replace(_MINUS, "-")


def _separator(line: str) -> str:
    line = re.sub(r'"[^"]*"', "0", line)
    for separator in ";\t|":
        if separator in line:
            return separator
    return "," if "," in line and not re.search(r"\d +[-\d]", line) else " "
