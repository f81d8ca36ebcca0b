"""Tables of numbers in text, as people save them: any common separator, decimal commas, titles, gaps."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import IO

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.formats.base.exact import exactly
from photopeak.formats.base.names import UNITS, plain_name, stem_and_unit

_SAMPLE_LINES = 200
_BLOCK_CHARACTERS = 1 << 22
_LONGEST_LINE = 1 << 20
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|##+[,;\t])")  # not a spreadsheet's error value
_ONLY_UNITS = {"mm", "cm", "kev", "mev", "ns", "ps", "a.u.", "-"}  # which are no column's name
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ",."}
_SURELY_GROUPED = re.compile(r"[-+]?\d{1,3}(?:([\s'\u2019])\d{3})+([.,]\d+)?|[-+]?\d{1,3}([.,]\d{3})+[.,]\d+")
_WORDS = {"true": "1", "false": "0", "na": "nan"}  # as pandas, R and spreadsheets write them
_WORD = re.compile(r"(?<![^\s,;|])(?:[Tt]rue|TRUE|[Ff]alse|FALSE|NA)(?![^\s,;|])")
_MINUS = "\N{MINUS SIGN}"


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_text(path: Path) -> IO[str]:
    """Only a title can be other than UTF-8."""
    if is_gzipped(path):
        return gzip.open(path, "rt", encoding="utf-8-sig", errors="replace")
    return path.open(encoding="utf-8-sig", errors="replace")


class DelimitedText:
    """`names` are the header's, in lower case, or None without one. `read` parses chosen columns.

    A row with one of the `headings` is the header, however few numbers the rows below it hold. `packed` is
    gzipped text to read in place of the file's own.
    """

    def __init__(self, path: Path, headings: Collection[str] = (), packed: bytes | None = None) -> None:
        self._path, self._packed, self.row_word = path, packed, "line" if packed is None else "row"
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
        self.names = self._header(rows[first - 1][1], cells) if first else None
        units = {name.strip("[]()") for name in self.names or ()} - {""}
        if units & _ONLY_UNITS or (first > 1 and units and units <= UNITS):
            raise InputError(f"{path}, line {rows[first - 1][0]} is a row of units. Remove it; the names give them.")
        self.width = len(self.names or cells)
        # A separator at the start or end of every line makes columns with nothing in them.
        self.filled = [k for k in range(self.width) if any(k < len(c) and c[k] for *_, c in rows[first:])]
        self._marks_unseen = set("," if self._separator in ", " else ",.")  # that might group digits
        self._refuse_grouped_digits(rows[first:], is_top=True)

    def _below_headings(self, sample: list[tuple[int, str]], headings: Collection[str]) -> int | None:
        """The row under the last one that has the most headings. That one also tells the separator."""
        best, separator = (0, 0), self._separator
        for k, (_, line) in enumerate(sample[:-1] if headings else ()):
            self._separator = _separator(line)
            names = self._split(line.lstrip("# "))
            known = sum(plain_name(name) in headings or stem_and_unit(name)[0] in headings for name in names)
            below = sample[k + 1][1]
            is_alone = len(names) == 1 and not re.search(r"\d[;\t| ]+[-\d]", below)
            fits = len(list(filter(None, self._split(below)))) - 1 <= len(names) <= len(self._split(below)) + 1
            # One known word could be a title's, so then only numbers may follow.
            is_clear = known > 1 or not re.search(r"[a-df-z]", below, re.IGNORECASE)
            if known >= max(best[0], 1) and is_clear and (is_alone or (fits and len(names) > 1)):
                best, separator = (known, k + 1), ";" if is_alone else self._separator
        self._separator = separator
        return best[1] or None

    def _chunks(self) -> Iterator[tuple[int, str]]:
        """Whole lines, and the first one's number."""
        packed = self._packed
        with gzip.open(io.BytesIO(packed), "rt", encoding="utf-8") if packed else open_text(self._path) as file:
            number, size = 1, 1 << 16
            while chunk := file.read(size):
                chunk += (end := file.readline(_LONGEST_LINE))
                if len(end) == _LONGEST_LINE or "\0" in chunk:
                    number += chunk.partition("\0")[0].count("\n")
                    raise InputError(f"{self._path}, line {number} is not a table's. Save it as UTF-8 CSV.")
                if any(letter in chunk for letter in "uUlLN"):  # one letter is found many times faster than a word
                    chunk = _with_words_as_numbers(chunk)
                yield number, chunk
                number, size = number + chunk.count("\n"), _BLOCK_CHARACTERS

    def _lines(self) -> Iterator[tuple[int, str]]:
        return (line for chunk in self._chunks() for line in _filled_lines(*chunk))

    def _split(self, line: str) -> list[str]:
        cells = next(csv.reader([line], delimiter=self._separator, skipinitialspace=True))
        return [cell.strip() for cell in cells]

    def _is_data(self, line: str, cells: list[str]) -> bool:
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell) or _SURELY_GROUPED.fullmatch(cell)]
        # Channel numbers make a header too, as pandas writes them. But 1 to 6 are more likely a line's ends.
        counting = [[str(k + start) for k in range(len(numbers))] for start in (0, 1)]
        is_header = len(numbers) >= 3 and numbers in counting[: 1 if len(numbers) in (3, 6) else 2]
        mostly_numbers = len(numbers) > max(sum(map(bool, cells)) / 2, min(self.width / 2, 2))
        return mostly_numbers and not is_header and not _COMMENT.match(line)

    def _header(self, line: str, below: list[str]) -> list[str] | None:
        names, width = [name.lower() for name in self._split(line.lstrip("# "))], len(below)
        if self._separator == " ":  # as in "x [mm]"
            names = re.sub(r"\0([(\[][^\0]*[)\]])(?![^\0])", r" \1", "\0".join(names)).split("\0")
        if len(names) == width - 1 and len(names) > 1:
            if not below[-1]:  # only the rows end in a separator
                names.append("")
            elif self._separator != " " or '"' in line:  # R gives its row names no heading
                names.insert(0, "")
        return names if len(names) >= width and sum(map(bool, names)) > width / 2 else None

    def _refuse_grouped_digits(self, rows: list[tuple[int, str, list[str]]], is_top: bool) -> None:
        """A mark is a decimal one if some number has it where grouping could not put it.

        Failing that, no number in its columns may lack it, and it must be the separator's usual one or stand in
        negative numbers, such as coordinates.
        """
        cells = [(n, k, cell) for n, line, row in rows if not _COMMENT.match(line) for k, cell in enumerate(row)]
        doubtful = [(number, cell) for number, _, cell in cells if _SURELY_GROUPED.fullmatch(cell)]
        cells = [(number, k, cell) for number, k, cell in cells if _NUMBER.fullmatch(cell) and cell[-1].isdigit()]
        for mark in sorted(self._marks_unseen):
            if not (marked := [(number, k, cell) for number, k, cell in cells if mark in cell]):
                continue
            self._marks_unseen.remove(mark)
            columns = {k for _, k, _ in marked}
            is_usual = (mark == ",") == (self._separator == ";") or any(cell[0] == "-" for *_, cell in marked)
            is_fixed = is_top and len(marked) == sum(k in columns for _, k, _ in cells)
            is_fixed &= len(marked) > len(cells) / 2 or len(rows) > 3  # or else the columns show nothing
            if all(_GROUPED[mark].fullmatch(cell) for *_, cell in marked) and not (is_usual and is_fixed):
                doubtful.append(marked[0][::2])
        if doubtful:
            raise InputError(
                f"{self._path}, {self.row_word} {doubtful[0][0]}: '{doubtful[0][1]}' seems to have a thousands "
                "separator. Save the numbers without digit grouping, or with other than three decimals."
            )

    def _check_new_marks(self, start: int, chunk: str) -> None:
        """Numbers that count up reach 1,000 only far down."""
        signs = ['"' if mark == self._separator else mark for mark in self._marks_unseen]
        if signs := [sign for sign in signs if sign in chunk]:
            lines = (row for row in self._rows(_filled_lines(start, chunk)) if any(sign in row[1] for sign in signs))
            rows = [(number, line, self._split(line)) for number, line in lines]
            self._refuse_grouped_digits(rows, is_top=False)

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
        return ((rows, np.array(values).T) for rows, values in self.cells(columns))

    def cells(self, columns: list[int], exact: Mapping[int, float] = {}) -> Iterator[tuple[Array, list[Array]]]:
        """Blocks of line numbers and columns. Those that are `exact` keep every digit from the given size up."""
        for start, chunk in self._chunks():
            self._check_new_marks(start, chunk)
            if start <= self._first_line:
                chunk = "".join(chunk.split("\n", self._first_line - start)[self._first_line - start :])
                start = self._first_line
            if values := self._read_plain(chunk, columns, exact):
                yield start + np.arange(len(values[0])), values
            elif rows := self._rows(_filled_lines(start, chunk)):
                numbers, clean = [number for number, _ in rows], [self._clean(*row) for row in rows]
                try:
                    table = np.loadtxt(clean, delimiter=self._separator, usecols=columns, ndmin=2, comments=None)
                except ValueError:
                    self._name_bad_cell(numbers, clean, columns)
                    raise
                values = list(table.T)
                for place, k in enumerate(columns):
                    if k in exact and np.any(np.abs(values[place]) >= exact[k]):
                        values[place] = np.array([Decimal(line.split(self._separator)[k]) for line in clean])
                yield np.array(numbers), values

    def _read_plain(self, chunk: str, columns: list[int], exact: Mapping[int, float]) -> list[Array] | None:
        """Several times faster, for the usual chunk in which every line is a row of numbers."""
        import pyarrow.csv

        names = list(map(str, range(self.width)))
        kinds = {names[k]: pyarrow.string() if k in exact else pyarrow.float64() for k in columns}
        try:
            table = pyarrow.csv.read_csv(
                pyarrow.py_buffer((chunk if self._separator == "," else chunk.replace(",", ".")).encode()),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2 * _BLOCK_CHARACTERS),
                pyarrow.csv.ParseOptions(delimiter=self._separator, quote_char=False, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=kinds, include_columns=list(kinds), null_values=[""], strings_can_be_null=True
                ),
            )
            values = [exactly(table[names[k]], exact[k]) if k in exact else table[names[k]].to_numpy() for k in columns]
        except pyarrow.ArrowInvalid:
            return None
        has_empty_row = all(column.null_count for column in table.columns)
        return None if "#" in chunk or has_empty_row else values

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
                    mend = "Save it without digit grouping" if _SURELY_GROUPED.fullmatch(cells[k]) else "Mend it"
                    raise InputError(
                        f"{self._path}, {self.row_word} {number}, {column}: '{cells[k][:40]}' is not a number. {mend}."
                    ) from None


def _with_words_as_numbers(chunk: str) -> str:
    has_words = any(word in chunk for word in ("rue", "RUE", "alse", "ALSE", "NA"))
    return _WORD.sub(lambda word: _WORDS[word[0].lower()], chunk) if has_words else chunk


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
