"""Rows in the order of one column, in flat memory: an external merge sort."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from photopeak.data.table import Batch, concatenate, rows_in, take

_RUN_BYTES, _PIECES_IN_A_RUN = 2**25, 64


def sorted_rows(batches: Iterable[Batch], key: str) -> Iterator[Batch]:
    """The rows by rising `key`, which must hold no NaN. Rows with equal keys come in one batch.

    Runs of some megabytes are sorted and set aside on disk, in pieces. Those come back in the order of their first
    keys, so that only one piece of each run that overlaps the others is ever held.
    """
    with tempfile.TemporaryFile() as scratch:
        pieces: list[tuple[float, int]] = []
        names: list[str] = []
        for run, is_last in _runs(batches):
            run, names = _in_order(run, key), list(run)
            if is_last and not pieces:
                yield run
                return
            step = rows_in(run) // _PIECES_IN_A_RUN + 1
            for start in range(0, rows_in(run), step):
                pieces.append((run[key][start], scratch.tell()))
                for column in run.values():
                    np.save(scratch, column[start : start + step], allow_pickle=False)
        yield from _merged(scratch, sorted(pieces), names, key)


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


def _merged(scratch: IO[bytes], pieces: list[tuple[float, int]], names: list[str], key: str) -> Iterator[Batch]:
    held: list[Batch] = []
    fresh = 0
    for first_key, offset in pieces:
        if fresh >= _PIECES_IN_A_RUN // 4 and sum(map(rows_in, held)) >= 2 * rows_in(held[0]):
            rows = _in_order(concatenate(held), key)
            end = int(np.searchsorted(rows[key], first_key))
            held, fresh = [take(rows, slice(end, None))], 0
            if end:
                yield take(rows, slice(end))
        scratch.seek(offset)
        held.append({name: np.load(scratch, allow_pickle=False) for name in names})
        fresh += 1
    if held:
        yield _in_order(concatenate(held), key)
