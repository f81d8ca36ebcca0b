"""Tables with one value in each cell, whatever holds them: text, Parquet, Feather or a workbook, gzipped or not."""

import csv
import gzip
import io
import itertools
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.invocation import warn
from photopeak.formats.base.delimited import DelimitedText, is_gzipped
from photopeak.formats.base.exact import exactly
from photopeak.formats.base.names import NS, stem_and_unit

TEXT, PARQUET, FEATHER, WORKBOOK = (".csv", ".tsv", ".txt"), (".parquet", ".pq"), (".feather", ".arrow"), (".xlsx",)
PROVENANCE = b"photopeak_provenance"
_BLOCK_CELLS, _TOP_ROWS = 2**20, 200


class Sheet(Protocol):
    names: list[str] | None  # in lower case; None without a header
    filled: list[int]  # the columns that hold anything
    row_word: str  # what messages call a row

    def cells(self, columns: list[int], exact: Mapping[int, float] = ...) -> Iterator[tuple[Array, list[Array]]]:
        """Blocks of row numbers and columns. Those that are `exact` keep every digit from the given size up."""

    def text(self, column: int) -> list[str]: ...


def inner_suffix(path: Path) -> str:
    """.csv of a.CSV and of a.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_sheet(path: Path, headings: Collection[str] = ()) -> Sheet:
    """Any other extension is read as text, in which a row with some of the `headings` is the header."""
    suffix = inner_suffix(path)
    if suffix in WORKBOOK:
        return DelimitedText(path, headings, _workbook_as_text(path))
    return ArrowSheet(path) if suffix in PARQUET + FEATHER else DelimitedText(path, headings)


def whole_sheet(sheet: Sheet, columns: list[int]) -> tuple[Array, Array]:
    """A small one's row numbers, and [row, column]."""
    blocks = [(rows, np.array(values, float).T) for rows, values in sheet.cells(columns)]
    rows, values = map(np.concatenate, zip(*blocks, strict=True))
    return rows, values


def _seekable(path: Path) -> IO[bytes]:
    if not is_gzipped(path):
        return path.open("rb")
    unpacked = tempfile.TemporaryFile()  # noqa: SIM115, it lasts as long as the sheet
    with gzip.open(path) as file:
        shutil.copyfileobj(file, unpacked)
    return unpacked


def _holds_numbers(page: Any) -> bool:
    """In two rows near its top, which a cover sheet does not."""
    top = itertools.islice(page.values, _TOP_ROWS)
    return sum(any(isinstance(cell, int | float) for cell in row) for row in top) > 1


def _workbook_as_text(path: Path) -> bytes:
    """The first worksheet that holds a table, as gzipped CSV with a line for each of its rows."""
    import openpyxl  # type: ignore[import-untyped]  # slow to import

    def written(cell: Any) -> Any:
        return " ".join(cell.splitlines()) if isinstance(cell, str) else cell

    packed = io.BytesIO()
    with _seekable(path) as file, gzip.open(packed, "wt", 1, "utf-8", newline="") as text:
        pages = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        pages = [page for page in pages if any(cell is not None for row in page.values for cell in row)]
        filled, pages = len(pages), [page for page in pages if _holds_numbers(page)] or pages
        if filled > 1:
            warn(f"{path}: of its {filled} worksheets, only '{pages[0].title}' is read.")
        for page in pages[:1]:
            page.calculate_dimension(force=True)  # without which rows differ in length
            csv.writer(text).writerows(map(written, row) for row in page.values)
    return packed.getvalue()


class ArrowSheet:
    """Parquet or Feather. A column of dates is in ns since 1970."""

    row_word = "row"

    def __init__(self, path: Path) -> None:
        import pyarrow.ipc
        import pyarrow.parquet

        self._path, self._file = path, _seekable(path)
        self._parquet = None
        if inner_suffix(path) in PARQUET:
            self._parquet = pyarrow.parquet.ParquetFile(self._file, buffer_size=2**16, pre_buffer=False)
        schema = self._parquet.schema_arrow if self._parquet else pyarrow.ipc.open_file(self._file).schema
        self.metadata = (self._parquet.metadata if self._parquet else schema).metadata or {}
        self._own_names, self.filled = schema.names, list(range(len(schema)))
        self.names: list[str] | None = [
            f"{stem_and_unit(field.name)[0]}_ns" if pyarrow.types.is_timestamp(field.type) else field.name.lower()
            for field in schema
        ]

    def _batches(self, columns: list[int]) -> Iterator[list[Any]]:
        import pyarrow.ipc

        size, wanted = _BLOCK_CELLS // len(columns) + 1, [self._own_names[k] for k in columns]
        if self._parquet:
            batches = self._parquet.iter_batches(size, columns=list(dict.fromkeys(wanted)), use_threads=False)
        else:
            file = pyarrow.ipc.open_file(self._file)
            whole = map(file.get_batch, range(file.num_record_batches))
            batches = (batch.slice(start, size) for batch in whole for start in range(0, len(batch), size))
        return ([batch[name] for name in wanted] for batch in batches)

    def cells(self, columns: list[int], exact: Mapping[int, float] = {}) -> Iterator[tuple[Array, list[Array]]]:
        start = 1
        for batch in self._batches(columns):
            rows = np.arange(start, start := start + len(batch[0]))
            yield rows, [self._numbers(k, cells, exact.get(k, np.inf)) for k, cells in zip(columns, batch, strict=True)]
        if start == 1:
            raise InputError(f"{self._path} holds no rows. Check that it is the right file.")

    def _numbers(self, column: int, cells: Any, limit: float) -> Array:
        import pyarrow

        kind = cells.type
        if pyarrow.types.is_timestamp(kind):
            return np.asarray(cells.cast(pyarrow.int64())) * round(NS[kind.unit])
        if pyarrow.types.is_integer(kind) or pyarrow.types.is_floating(kind):
            return np.asarray(cells)
        try:
            return exactly(cells, limit)
        except pyarrow.ArrowException:
            raise InputError(
                f"{self._path}: {self._own_names[column]} holds {kind}. Save it as one number in each row."
            ) from None

    def text(self, column: int) -> list[str]:
        return [str(cell) for (cells,) in self._batches([column]) for cell in cells.to_pylist()]
