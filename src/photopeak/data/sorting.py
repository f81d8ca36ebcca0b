"""Rows in the order of one column, in flat memory: an external merge sort."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.table import Batch, concatenate, rows_in, take

_RUN_BYTES, _PIECES_IN_A_RUN = 2**25, 64


class _Piece(NamedTuple):
    first_key: float
    offset: int  # in the temporary file
    rows: int
    empty: Batch  # its columns' types and shapes


def sorted_rows(batches: Iterable[Batch], key: str) -> Iterator[Batch]:
    """The rows by rising `key`, which must hold no NaN. Rows with equal keys come in one batch.

    Runs of some megabytes are sorted and set aside on disk, in pieces. Those come back in the order of their first
    keys, so that only one piece of each run that overlaps the others is ever held.
    """
    with tempfile.TemporaryFile() as scratch:
        pieces: list[_Piece] = []
        for run, is_last in _runs(batches):
            run = _in_order(run, key)
            if is_last and not pieces:
                yield run
                return
            step = rows_in(run) // _PIECES_IN_A_RUN + 1
            empty = {name: column[:0].copy() for name, column in run.items()}
            for start in range(0, rows_in(run), step):
                piece = take(run, slice(start, start + step))
                pieces.append(_Piece(piece[key][0], scratch.tell(), rows_in(piece), empty))
                scratch.writelines(column.tobytes() for column in piece.values())
        yield from _merged(scratch, sorted(pieces), key)


def _in_order(batch: Batch, key: str) -> Batch:
    keys = batch[key]
    return take(batch, np.argsort(keys, stable=True)) if np.any(keys[1:] < keys[:-1]) else batch


def _runs(batches: Iterable[Batch]) -> Iterator[tuple[Batch, bool]]:
    held: list[Batch] = []
    size = 0
    for batch in filter(rows_in, batches):
        if size >= _RUN_BYTES:
            run, held, size = concatenate(held), [], 0
            yield run, False
        held.append(batch)
        size += sum(column.nbytes for column in batch.values())
    if held:
        yield concatenate(held), True


def _read(scratch: IO[bytes], rows: int, like: Array) -> Array:
    shape = rows, *like.shape[1:]
    return np.frombuffer(scratch.read(math.prod(shape) * like.itemsize), like.dtype).reshape(shape)


def _merged(scratch: IO[bytes], pieces: list[_Piece], key: str) -> Iterator[Batch]:
    held: list[Batch] = []
    fresh = 0
    for first_key, offset, count, empty in pieces:
        if fresh >= _PIECES_IN_A_RUN // 4 and sum(map(rows_in, held)) >= 2 * rows_in(held[0]):
            rows = _in_order(concatenate(held), key)
            end = int(np.searchsorted(rows[key], first_key))
            held, fresh = [take(rows, slice(end, None))], 0
            if end:
                yield take(rows, slice(end))
        scratch.seek(offset)
        held.append({name: _read(scratch, count, column) for name, column in empty.items()})
        fresh += 1
    if held:
        yield _in_order(concatenate(held), key)
