"""Hit lists, with one row for each channel that triggered, and their way into light patterns."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from photopeak._core.arrays import MOST_CHANNELS, Array
from photopeak._core.errors import InputError
from photopeak.data.acquisition import Acquisition
from photopeak.data.events import Events
from photopeak.data.jobs import Jobs
from photopeak.data.sorting import sorted_rows
from photopeak.data.stream import Stream, count
from photopeak.data.table import Batch, Table, concatenate, rows_in, take
from photopeak.detector.schema import MOST_MODULES
from photopeak.formats.base.channel_map import IGNORED, UNKNOWN, ChannelMap, FileSettings, signals_of
from photopeak.formats.base.exact import Clock, whole_numbers
from photopeak.formats.base.names import CHARGE, HIT_LIST, NS, Found, match_columns, plain_name

BLOCK_HITS = 2**17
_BATCH_CELLS = 2**21
# A block of hits has `channel`, `charge`, `row` for messages, and `event`, which is equal in neighbouring rows of
# one event. It ends where an event does. It may have `time_ns`, `module`, `x`, `y` and `z`.
Blocks = Callable[[], Iterator[Batch]]


class OutOfOrder(InputError):
    """Hits that were taken to be in order are not."""


def hit_columns(origin: object, names: Sequence[str]) -> dict[str, Found] | None:
    """Which of these headings holds what; None if they are not a hit list's."""
    if "channel" not in match_columns({"channel": HIT_LIST["channel"]}, names, origin):
        return None
    found = match_columns(HIT_LIST, names, origin)
    for k, name in enumerate(names):  # such as charge_raw
        if plain_name(name).partition("_")[0] in CHARGE and not name[-1].isdigit():
            found.setdefault("charge", Found(k, "", 1.0))
    return found if "charge" in found else None


def joined_labels(batch: Batch) -> Batch:
    """With whichever of the columns x, y and z it has as one label."""
    if not set("xyz") & set(batch):
        return batch
    label = np.column_stack([batch.get(axis, np.full(rows_in(batch), np.nan)) for axis in "xyz"]).astype(np.float32)
    return {name: batch[name] for name in batch if name not in ("x", "y", "z")} | {"first_position": label}


def read_hits(
    origin: str,
    columns: Mapping[str, Found],
    blocks: Blocks,
    settings: FileSettings,
    unit: str = "row",
    is_nearly_sorted: bool = False,
) -> Stream:
    """`blocks` have the keys of `columns`, and `row`, and may end anywhere.

    Hits that a readout has left `is_nearly_sorted` by time need not go through a temporary file.
    """
    if not {"event", "time"} & set(columns):
        raise InputError(f"{origin}: nothing says which hits belong together. Add a column event_id or time_ns.")
    ns = NS.get(columns["time"].unit) if "time" in columns else None
    info: dict[str, Any] = {}

    def checked() -> Iterator[Batch]:
        clock = Clock(ns, info)
        for block in filter(rows_in, blocks()):
            for name in {"channel", "event", "module", "run"} & set(block):
                block[name] = whole_numbers(block[name], name, f"{origin}, {unit}", block["row"])
            for axis in set("xyz") & set(block):
                block[axis] = block[axis] * columns[axis].scale
            if "time" in block:
                block["time"] = clock.elapsed(block["time"])
                if not (known := np.isfinite(block["time"])).all():
                    raise InputError(f"{origin}, {unit} {block['row'][known.argmin()]}: time is nan. Mend the row.")
            if "run" in block and "event" in block:
                block["event"] += block["run"] << 40
            yield block if ns is None else block | {"time_ns": block["time"] * ns}

    def grouped() -> Iterator[Batch]:
        if "event" in columns:
            numbered = Jobs(info, "event", "channel").kept_apart(checked())
            return _whole_events(numbered, origin) if settings.trusts_order else _by_number(numbered, origin)
        # Without a unit, the first hits must tell the gap between events, and only sorted ones can.
        is_trusted = is_nearly_sorted or (settings.trusts_order and ns is not None)
        hits = checked() if is_trusted else sorted_rows(checked(), "time")
        return by_time(hits, None if ns is None else settings.group_ns / ns, origin, unit, info)

    return gather(origin, grouped, settings, unit, info)


def _starts(event: Array) -> Array:
    return np.flatnonzero(np.concatenate([[True], event[1:] != event[:-1]]))


def _whole_events(blocks: Iterator[Batch], origin: str) -> Iterator[Batch]:
    """The last event of each block waits for the next."""
    waiting: list[Batch] = []
    for block in blocks:
        hits = concatenate([*waiting, block])
        if np.any(np.diff(hits["event"]) < 0):
            raise OutOfOrder(f"{origin}: the event numbers fall. Sort by them.")
        end = int(np.searchsorted(hits["event"], hits["event"][-1]))
        waiting = [take(hits, slice(end, None))]
        if end:
            yield take(hits, slice(end))
    yield from waiting


def _by_number(blocks: Iterator[Batch], origin: str) -> Iterator[Batch]:
    for hits in sorted_rows(blocks, "event"):
        if np.any(np.diff(hits["row"]) < 0):  # the hits of an event were not together
            keys = np.column_stack([hits[name] for name in ("event", "module", "channel") if name in hits])
            keys = keys[:BLOCK_HITS]
            if len(np.unique(keys, axis=0)) < 0.9 * len(keys):
                raise InputError(f"{origin}: event numbers come round again, with other hits. Give each event its own.")
        yield hits


def by_time(
    blocks: Iterator[Batch], gap: float | None, origin: str, unit: str, info: dict[str, Any]
) -> Iterator[Batch]:
    """An event ends at a gap in time. Half of each block waits for the next, since readouts sort only roughly."""
    waiting: Batch | None = None
    events, reached = 0, -np.inf
    for block in itertools.chain(blocks, [None]):
        if block is not None and block["time"].min() <= reached:
            raise OutOfOrder(f"{origin}, {unit} {block['row'][block['time'].argmin()]}: time runs back. Sort by time.")
        parts = [part for part in (waiting, block) if part is not None]
        if not parts:
            return
        hits = concatenate(parts)
        if np.any(hits["time"][1:] < hits["time"][:-1]):
            hits = take(hits, np.argsort(hits["time"], stable=True))
        steps = np.diff(hits["time"])
        if gap is None:
            gap = info["group_gap"] = _natural_gap(steps, origin)
        event = np.concatenate([[0], np.cumsum(steps > gap)])
        end = len(event) if block is None else int(np.searchsorted(event, event[-1 - rows_in(block) // 2]))
        if rows_in(waiting := take(hits, slice(end, None))) > 64 * BLOCK_HITS:
            raise InputError(f"{origin}: the hits never pause for --group-ns. Check the unit of time, or lower it.")
        if end:
            yield take(hits, slice(end)) | {"event": events + event[:end]}
            events, reached = events + event[end - 1] + 1, hits["time"][end - 1] + gap


def _natural_gap(steps: Array, origin: str) -> float:
    """For times of unknown unit: the valley between the steps within events and those between them."""
    if np.mean(steps == 0) > 0.5 and not np.any(np.diff(np.flatnonzero(steps)) == 1):
        return 0.0  # the hits of an event share one time
    logs = np.log10(steps[steps > 0])
    edges = np.arange(logs.min(), logs.max() + 0.5, 0.5) if len(logs) else np.zeros(2)
    counts = np.histogram(logs, edges)[0]
    depth = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]) / (counts + 1)
    if depth.max() >= 4:
        return float(10 ** edges[depth.argmax() + 1])
    if np.mean(steps == 0) > 0.5:
        return 0.0
    raise InputError(
        f"{origin}: the times have no unit, and do not fall into events. Call the column time_ns or time_ps."
    )


class _Gathered(Stream):
    """Of hits, whose channels go through the map and the gains as they are read."""


def gather(origin: str, blocks: Blocks, settings: FileSettings, unit: str, info: dict[str, Any]) -> Stream:
    """One pattern for each module that an event's hits lie in."""

    def batches() -> Iterator[Batch]:
        sensors = signals_of(settings.detector) if settings.detector else 0
        if not sensors and not settings.mapped:  # the highest channel has to tell
            sensors = min(max((int(block["channel"].max()) for block in blocks()), default=0) + 1, MOST_CHANNELS)
            for key in [key for key in info if key.startswith("hits")]:  # which are counted again
                del info[key]
        channels = settings.channels(sensors)
        info["hits"], has_stamps = 0, None
        for block in blocks():
            has_stamps = _has_stamps(block) if has_stamps is None else has_stamps
            yield from _patterns(block, channels, settings, f"{origin}, {unit}", info, has_stamps)

    acquisition = Acquisition(channel_map=settings.map.name if settings.map else None, from_hits=True)
    return _Gathered(Events, batches(), origin, info, acquisition)


def _has_stamps(hits: Batch) -> bool:
    """Whether each hit has a time of its own, and not just its event's, or its module's."""
    if "time_ns" not in hits:
        return False
    together = np.diff(hits["event"]) == 0
    if "module" in hits:
        together &= np.diff(hits["module"]) == 0
    return bool(np.any(np.diff(hits["time_ns"])[together]))


def _places(hits: Batch, channels: ChannelMap, settings: FileSettings, where: str) -> Array:
    numbers = hits["channel"]
    place = channels.place.take(numbers, mode="clip")
    if place.min() == UNKNOWN or numbers.min() < 0 or numbers.max() >= len(channels.place):
        k = np.argmax((place == UNKNOWN) | (numbers < 0) | (numbers >= len(channels.place)))
        mend = (
            f"is not in {settings.map}. Add it there; sensor -1 leaves a channel out"
            if settings.map
            else f"is none of the sensors 0 to {channels.sensors - 1}. Give a channel map with --map"
        )
        raise InputError(f"{where} {hits['row'][k]}: channel {numbers[k]} {mend}.")
    return place


def _patterns(
    hits: Batch, channels: ChannelMap, settings: FileSettings, where: str, info: dict[str, Any], has_stamps: bool
) -> Iterator[Batch]:
    count(info, "hits", rows_in(hits))
    hits = hits | {"place": _places(hits, channels, settings, where)}
    if hits["place"].min() == IGNORED:
        before, hits = hits, take(hits, hits["place"] >= 0)
        count(info, "hits_left_out", rows_in(before) - rows_in(hits))
        count(
            info, "events_left_out", len(_starts(before["event"])) - len(_starts(hits["event"])) * bool(rows_in(hits))
        )
        if not rows_in(hits):
            return
    charge = hits["charge"].astype(np.float32)
    if settings.gains:
        charge = (charge - channels.pedestal[hits["channel"]]) * channels.factor[hits["channel"]]
    if not np.isfinite(charge).all():
        k = int(np.isfinite(charge).argmin())
        cause = (
            f"is not in {settings.gains}. Add it" if np.isfinite(hits["charge"][k]) else "has no charge. Mend the row"
        )
        raise InputError(f"{where} {hits['row'][k]}: channel {hits['channel'][k]} {cause}.")

    module, sensor = np.divmod(hits["place"], channels.sensors)
    if not channels.modules and "module" in hits:
        module = hits["module"]
        if (wrong := (module < 0) | (module >= MOST_MODULES)).any():
            raise InputError(
                f"{where} {hits['row'][wrong.argmax()]}: module is {module[wrong.argmax()]}. Count from 0."
            )
    is_new = np.concatenate([[True], hits["event"][1:] != hits["event"][:-1]])
    if np.any((np.diff(module) < 0) & ~is_new[1:]):
        order = np.argsort(np.cumsum(is_new) * MOST_MODULES + module, stable=True)
        hits, charge, module, sensor = take(hits, order), charge[order], module[order], sensor[order]
    is_new[1:] |= module[1:] != module[:-1]
    if settings.keeps_hits:  # with the number of its `pattern` in the batch, and of the `channels` that one has
        kept = {"event_id": hits["event"], "pattern": np.cumsum(is_new), "channel": sensor, "charge": charge}
        if channels.modules or "module" in hits:
            kept["module"] = module.astype(np.int16)
        if "time_ns" in hits:
            kept["time_ns"] = hits["time_ns"]
        yield kept | {"channels": np.broadcast_to(channels.sensors, len(sensor))}
        return
    starts = np.flatnonzero(is_new)
    rows = {"event_id": hits["event"][starts]}
    if channels.modules or "module" in hits:
        rows["module"] = module[starts].astype(np.int16)
    if "time_ns" in hits:
        rows["time_ns"] = np.minimum.reduceat(hits["time_ns"], starts)
    for axis in set("xyz") & set(hits):
        if np.any(np.abs(np.diff(hits[axis]))[~is_new[1:]] > 0):
            raise InputError(
                f"{where} {hits['row'][0]} and on: {axis} differs between the hits of an event, so it is no label of "
                "the beam. Rename the column."
            )
    rows = joined_labels(rows | {axis: hits[axis][starts] for axis in "xyz" if axis in hits})

    pattern = np.cumsum(is_new) - 1
    cells, size = pattern * channels.sensors + sensor, _BATCH_CELLS // channels.sensors
    bounds = [*starts[::size], len(cells)]
    for k, part in enumerate(itertools.starmap(slice, itertools.pairwise(bounds))):
        batch = take(rows, slice(k * size, (k + 1) * size))
        light, cell = (
            np.zeros((rows_in(batch), channels.sensors), np.float32),
            cells[part] - k * size * channels.sensors,
        )
        light.ravel()[cell] = charge[part]
        if np.count_nonzero(light) < np.count_nonzero(charge[part]):
            _add_second_hits(light, cell, charge[part], hits.get("time", hits["event"])[part], info)
        if has_stamps:
            after_ps = (1000 * (hits["time_ns"][part] - rows["time_ns"][pattern[part]])).astype(np.float32)
            batch["stamps_ps"] = np.full_like(light, np.nan)
            np.fmin.at(batch["stamps_ps"].ravel(), cell, after_ps)  # a channel that fires twice keeps its first
        yield batch | {"light": light}


def _add_second_hits(light: Array, cell: Array, charge: Array, time: Array, info: dict[str, Any]) -> None:
    """A channel that fires twice in an event has the sum, but a hit that is merely listed twice counts once."""
    shared = np.flatnonzero(np.bincount(cell)[cell] > 1)
    distinct = shared[
        np.unique(np.column_stack([cell[shared], charge[shared], time[shared]]), axis=0, return_index=True)[1]
    ]
    light.ravel()[cell[shared]] = 0
    np.add.at(light.ravel(), cell[distinct], charge[distinct])
    count(info, "hits_repeated", len(shared) - len(distinct))
    count(info, "hits_summed", len(distinct) - len(np.unique(cell[distinct])))


def _by_sensor(values: Array, place: Array, channels: ChannelMap, absent: float) -> Array:
    """[event, module, sensor], from [event, channel]."""
    wired = np.full((len(values), max(channels.modules, 1) * channels.sensors), absent, np.float32)
    wired[:, place[place >= 0]] = values[:, place >= 0]
    return wired.reshape(len(values), -1, channels.sensors)


def through_channel_map(found: Table | Stream, settings: FileSettings) -> Table | Stream:
    """Dense patterns through a map and gains. Their columns are the map's channels, in rising order."""
    if not (settings.map or settings.gains) or isinstance(found, _Gathered):
        return found
    stream = Stream.of(found)
    if settings.map and stream.acquisition.channel_map:  # `convert` has seen to it
        if settings.gains:
            raise InputError(f"{stream.origin} went through a map already. Leave --map out, and list gains by sensor.")
        return found
    if settings.map:
        stream.update(channel_map=settings.map.name)

    def mapped(batches: Iterator[Batch]) -> Iterator[Batch]:
        channels, start = None, 0
        for batch in batches:
            if "light" not in batch:
                raise InputError(f"{stream.origin} holds no light, so it takes no --map or --gains. Leave them out.")
            light = batch.pop("light")
            light = light.reshape(len(light), -1)
            channels = channels or settings.channels(light.shape[1])
            numbers = np.flatnonzero(channels.place != UNKNOWN)
            if len(numbers) != light.shape[1]:
                numbers = np.arange(light.shape[1])
            place = _places(
                {"channel": numbers, "row": np.arange(len(numbers)) + 1}, channels, settings, f"{stream.origin}, column"
            )
            if (lacking := np.isnan(channels.factor[numbers]) & (place >= 0)).any():
                raise InputError(
                    f"{stream.origin}: channel {numbers[lacking.argmax()]} is not in {settings.gains}. Add it."
                )
            values = (light - channels.pedestal[numbers]) * channels.factor[numbers] * (light != 0)
            wired = {"light": _by_sensor(values, place, channels, 0)}
            if "stamps_ps" in batch:
                wired["stamps_ps"] = _by_sensor(batch.pop("stamps_ps").reshape(light.shape), place, channels, np.nan)
            if channels.modules > 1:  # a row for each module that has any light
                lit = np.count_nonzero(wired["light"], axis=2) > 0
                count(stream.info, "events_left_out", np.sum(~lit.any(axis=1)))
                event, module = np.nonzero(lit)
                batch = take({"event_id": start + np.arange(len(light))} | batch, event) | {
                    "module": module.astype(np.int16)
                }
                wired = {name: values[lit] for name, values in wired.items()}
            start += len(light)
            yield batch | {name: values.reshape(-1, channels.sensors) for name, values in wired.items()}

    stream.pipe(mapped)
    return stream
