"""PETsys TOFPET2 files, as convert_raw_to_singles, _group and _coincidence write them.

The layouts are those of DataFileWriter.cpp in PETsys's sw_daq_tofpet2. The files do not say which they have, so it
is told from their first records. Times are in ps.
"""

import itertools
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.invocation import warn
from photopeak.data.coincidences import whole_events
from photopeak.data.stream import Stream, count
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.delimited import open_text
from photopeak.formats.base.exact import MOST_EXACT
from photopeak.formats.base.hits import BLOCK_HITS, Blocks, gather, read_hits
from photopeak.formats.base.names import Found
from photopeak.formats.base.sheets import Sheet, inner_suffix

_HIT = [("time", "<i8"), ("charge", "<f4"), ("channel", "<i4")]
_NUMBERED = [("n", "u1"), ("j", "u1"), *_HIT]  # hit j of n
_SINGLE, _GROUP = np.dtype(_HIT), np.dtype(_NUMBERED)
_COINCIDENCE = np.dtype([(name + side, kind) for side in "12" for name, kind in _NUMBERED])
FIELDS = {len(kind.descr): list(kind.names or ()) for kind in (_SINGLE, _GROUP, _COINCIDENCE)}
_NAMES = {"n": "mh_n", "j": "mh_j", "time": "time", "charge": "energy", "channel": "channelid"}  # as in its ROOT files
_SAMPLE_BYTES = 2**16
_NEAR_PS = 1e6  # the hits of one event lie closer


def fields_among(names: Collection[str]) -> dict[str, str] | None:
    """The name of each field of a group or a coincidence, if these names in lower case hold them all."""
    for layout in (_COINCIDENCE, _GROUP):
        fields = {
            field: _NAMES[field.rstrip("12")] + field[-1] * field[-1].isdigit() for field in FIELDS[len(layout.descr)]
        }
        if set(fields.values()) <= set(names):
            return fields
    return None


def read_binary(path: Path, settings: FileSettings) -> Stream:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    if (index := path.with_suffix(".lidx")).is_file() and not index.is_symlink():  # a line for each step
        with open_text(index) as lines:
            warn_of_steps(path, len(lines.read(_SAMPLE_BYTES).strip().splitlines()))
    for layout in (_COINCIDENCE, _GROUP, _SINGLE):
        records = np.frombuffer(sample, layout, len(sample) // layout.itemsize)
        if len(records) and is_petsys({name: records[name] for name in layout.names or ()}):
            return read_records(str(path), len(layout.descr), lambda: _records(path, layout), settings, "record")  # noqa: B023
    for sides in (2, 1):
        hits = _split_compact(sample, sides)[0]
        if rows_in(hits) and _is_plausible(hits).all():
            return gather(str(path), partial(_whole_compact, _compact_binary, path, sides), settings, "hit", {})
    raise InputError(
        f"{path} is binary, and no PETsys singles, group or coincidence file. It may be cut off, or raw data: "
        "run PETsys's convert_raw_to_group on that."
    )


def _is_plausible(hits: Batch, side: str = "") -> Array:
    channel, size = hits["channel" + side], np.abs(hits["charge" + side])
    is_charge = (size == 0) | ((size > 1e-12) & (size < 1e9))
    return (
        is_charge & (channel >= 0) & (channel < 2**22) & (channel == np.rint(channel)) & (hits["time" + side] > -1e15)
    )


def _follows(records: Batch) -> Array:
    """Whether each record goes on from the one before, or starts an event."""
    if "j" in records:
        j = records["j"].astype(np.int32)
        return (j == 0) | (j == np.concatenate([[-2], j[:-1]]) + 1)
    m, n = records["j1"].astype(np.int32), records["j2"].astype(np.int32)
    last_m, last_n = (np.concatenate([[-2], x[:-1]]) for x in (m, n))
    return ((m == 0) & (n == 0)) | ((m == 0) & (last_m == 0) & (n == last_n + 1)) | ((n == 0) & (m == last_m + 1))


def is_petsys(records: Batch) -> bool:
    """Nearly all records must fit, so that a damaged one is named later."""
    if "n" in records:
        fits = _is_plausible(records) & _follows(records) & ((records["j"] < records["n"]) | (records["j"] > 0))
    elif "n1" in records:
        fits = _is_plausible(records, "1") & _is_plausible(records, "2") & _follows(records) & (records["n1"] > 0)
        fits &= np.abs(records["time1"].astype(float) - records["time2"]) < _NEAR_PS
    else:
        fits = _is_plausible(records)
    return bool(fits[0] and fits.mean() > 0.95)


def _records(path: Path, layout: np.dtype[Any]) -> Iterator[Batch]:
    whole, rest = divmod(path.stat().st_size, layout.itemsize)
    if rest:
        raise InputError(
            f"{path}, record {whole + 1} is cut off after {rest} of {layout.itemsize} bytes. Copy or convert it again."
        )
    with path.open("rb") as file:
        for start in range(0, whole, BLOCK_HITS):
            records = np.fromfile(file, layout, BLOCK_HITS)
            yield {name: records[name] for name in layout.names or ()} | {"row": start + 1 + np.arange(len(records))}


def _hit_columns(time_unit: str) -> dict[str, Found]:
    return {name: Found(k, time_unit if name == "time" else "", 1.0) for k, name in enumerate(FIELDS[len(_HIT)])}


def warn_of_steps(origin: object, steps: int) -> None:
    """PETsys can write a whole scan of bias or thresholds into one file."""
    if steps > 1:
        warn(f"{origin} holds {steps} steps of a scan, which are joined. If their gains differ, convert each alone.")


def _first_hits_only(origin: object) -> InputError:
    return InputError(f"{origin} has only each event's first hit. Convert it with --writeMultipleHits 64 or more.")


def _whole_compact(read: Callable[[Path, int], Iterator[Batch]], path: Path, sides: int) -> Iterator[Batch]:
    """A compact file states only the hits that were written, and by default that is one on each side."""
    blocks = read(path, sides)
    for hits in itertools.islice(blocks, 1):
        if (events := int(hits["event"][-1]) + 1) > 10 and rows_in(hits) == sides * events:
            raise _first_hits_only(path)
        yield hits
    yield from blocks


def read_records(origin: str, fields: int, blocks: Blocks, settings: FileSettings, unit: str) -> Stream:
    """`blocks` have FIELDS[fields], and `row`."""
    if fields == len(_HIT):
        return read_hits(origin, _hit_columns("ps"), blocks, settings, unit, is_nearly_sorted=True)
    info: dict[str, Any] = {}
    return gather(
        origin,
        lambda: _events(blocks(), ["1", "2"] if fields > len(_NUMBERED) else [""], origin, unit, info),
        settings,
        unit,
        info,
    )


def _events(blocks: Iterator[Batch], sides: list[str], origin: str, unit: str, info: dict[str, Any]) -> Iterator[Batch]:
    """A coincidence pairs each side's first hit with every hit of the other, so those two come many times."""

    def is_first(records: Batch) -> Array:
        return np.logical_and.reduce([records["j" + side] == 0 for side in sides])

    events, most, last = 0, 0, None
    for records in whole_events(blocks, lambda b: rows_in(b) - 1 - int(is_first(b)[::-1].argmax())):
        fits = _follows(records) & np.logical_and.reduce([_is_plausible(records, side) for side in sides])
        if not fits.all():
            raise InputError(
                f"{origin}, {unit} {records['row'][fits.argmin()]} is damaged, or one is missing before it."
            )
        first = is_first(records)
        event, starts, parts = events + np.cumsum(first) - 1, np.flatnonzero(first), []
        for side, other in zip(sides, sides[::-1], strict=True):
            new = slice(None) if side == other else records["j" + other] == 0
            own = {name: records[name + side] for name in ("time", "charge", "channel")} | {"row": records["row"]}
            parts.append(take(own | {"event": event}, new))
        seen = np.array([np.maximum.reduceat(records["j" + side], starts).astype(int) + 1 for side in sides])
        stated = np.array([records["n" + side][starts] for side in sides], int)
        count(info, "hits_not_written", np.maximum(stated - seen, 0).sum())
        most, last = max(most, int(seen.max())), (seen[:, -1], stated[:, -1], records["row"][-1])
        if most == 1 and len(starts) > 10 and stated.max() > 1:
            raise _first_hits_only(origin)
        hits = parts[0]
        if len(parts) > 1:
            hits = concatenate(parts)
            hits = take(hits, np.argsort(hits["event"], stable=True))
        events = int(event[-1]) + 1
        yield hits | {"time_ns": hits["time"] * 1e-3, "channel": hits["channel"].astype(np.int64)}
    if last is not None and np.any(last[0] < np.minimum(last[1], most)):
        raise InputError(
            f"{origin}, {unit} {last[2]}: the last event is cut off after {last[0].sum()} of {last[1].sum()} hits. "
            "Copy or convert the file again."
        )


def _split_compact(data: bytes, sides: int) -> tuple[Batch, int]:
    """The hits of the whole events, each after a byte for each side with its number of hits; and the bytes used."""
    heads, at = [], 0
    while at + sides <= len(data):
        hits = data[at] + (data[at + 1] if sides == 2 else 0)
        if not hits or (end := at + sides + hits * _SINGLE.itemsize) > len(data):
            break
        heads.append(at)
        at = end
    sizes, is_hit = np.diff([*heads, at]) // _SINGLE.itemsize, np.ones(at, bool)
    is_hit[np.add.outer(np.array(heads, int), np.arange(sides))] = False
    records = np.frombuffer(data, np.uint8, at)[is_hit].view(_SINGLE)
    return {name: records[name] for name in FIELDS[3]} | {
        "event": np.repeat(np.arange(len(heads)), sizes.astype(int))
    }, at


def _compact_binary(path: Path, sides: int) -> Iterator[Batch]:
    rest, events, seen = b"", 0, 0
    with path.open("rb") as file:
        while data := rest + file.read(BLOCK_HITS * _SINGLE.itemsize):
            hits, used = _split_compact(data, sides)
            fits = _is_plausible(hits)
            if not used or not fits.all():
                raise InputError(
                    f"{path}, hit {seen + 1 + (fits.argmin() if used else 0)}: the event is cut off or damaged. Copy "
                    "or convert the file again."
                )
            hits["event"] += events
            yield hits | {"time_ns": hits["time"] * 1e-3, "row": seen + 1 + np.arange(len(fits))}
            rest, events, seen = data[used:], int(hits["event"][-1]) + 1, seen + len(fits)


def read_compact_text(path: Path, settings: FileSettings) -> Stream | None:
    """A line with the number of hits on each side, then a line for each hit. None if the file is not like that."""
    with open_text(path) as file:
        head = [cells for line in file.read(4096).splitlines() if (cells := line.split())][:2]
    if len(head) < 2 or len(head[0]) > 2 or not all(map(str.isdigit, head[0])) or len(head[1]) != 3:
        return None
    return gather(str(path), partial(_whole_compact, _compact_text, path, len(head[0])), settings, "line", {})


def _compact_text(path: Path, sides: int) -> Iterator[Batch]:
    def parsed(number: int, cells: list[str], kinds: list[Callable[[str], Any]]) -> list[Any]:
        try:
            return [kind(cell) for kind, cell in zip(kinds, cells, strict=True)]
        except ValueError:
            raise InputError(
                f"{path}, line {number} should have {len(kinds)} numbers. It may be cut off; mend it."
            ) from None

    def block(hits: list[tuple[Any, ...]]) -> Batch:
        found = dict(zip(("event", "row", *FIELDS[3]), map(np.array, zip(*hits, strict=True)), strict=True))
        return found | {"time_ns": found["time"] * 1e-3}

    hits: list[tuple[Any, ...]] = []
    with open_text(path) as file:
        lines = ((number, cells) for number, line in enumerate(file, 1) if (cells := line.split()))
        for event, (start, head) in enumerate(lines):
            stated = sum(parsed(start, head, [int] * sides))
            own = [
                (event, k, *parsed(k, cells, [int, float, int])) for k, cells in itertools.islice(lines, max(stated, 0))
            ]
            if len(own) != stated:
                raise InputError(
                    f"{path}, line {start}: the event is cut off after {len(own)} of {stated} hits. Mend it."
                )
            hits += own
            if len(hits) >= BLOCK_HITS:
                yield block(hits)
                hits = []
    if hits:
        yield block(hits)


def read_text(path: Path, text: Sheet, settings: FileSettings) -> Stream | None:
    """None if this table, which has no names, is no hit list."""
    if len(text.filled) not in FIELDS:
        return None
    fields = FIELDS[len(text.filled)]

    def blocks() -> Iterator[Batch]:
        exact = {text.filled[0]: MOST_EXACT} if len(fields) == len(_HIT) else {}
        for lines, values in text.cells(text.filled, exact):
            yield dict(zip(fields, values, strict=True)) | {"row": lines}

    sample = {name: column[:1000].astype(float) for name, column in next(blocks()).items()}
    is_whole = np.isfinite(list(sample.values())).all(axis=0)
    # A row with a gap is passed over here, so that it is named later and the file is not taken for light.
    starts = is_whole & np.logical_and.reduce([sample.get(name, 0 * is_whole) == 0 for name in ("j", "j1", "j2")])
    if not starts.any() or not is_petsys(take(sample, slice(starts.argmax(), None))):
        return None
    if len(fields) == len(_HIT):  # or else x, y and z
        if not (settings.detector or settings.map or np.abs(sample["time"]).max() > 1e5):
            return None
        if np.any(sample["time"] % 1) or inner_suffix(path) in (".csv", ".xlsx"):  # somebody else's, in any unit
            return read_hits(str(path), _hit_columns(""), blocks, settings, "line")
    return read_records(str(path), len(fields), blocks, settings, "line")
