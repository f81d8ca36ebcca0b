"""Channel maps and gain tables: from a readout's channels to the sensors of a description."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import MOST_CHANNELS, Array
from photopeak._core.errors import InputError, reading
from photopeak._core.files import input_file
from photopeak._core.invocation import warn
from photopeak.detector.model import Detector
from photopeak.detector.schema import MOST_MODULES
from photopeak.formats.base.names import CHANNEL_TABLE, all_names, match_columns, note_left_out
from photopeak.formats.base.sheets import open_sheet, whole_sheet
from photopeak.options.positioning import GROUP_NS, PIXEL_MM

IGNORED, UNKNOWN = -1, -2
_HIGHEST_CHANNEL = 2**24
_PETSYS_MAP = ["port", "slave", "chip", "channel", "module", "row", "column", "x", "y", "z"]


class ChannelMap(NamedTuple):
    """By the readout's number for a channel."""

    place: Array  # module * sensors + sensor; or IGNORED, or UNKNOWN
    pedestal: Array
    factor: Array  # NaN where a gain table lacks the channel
    sensors: int
    modules: int  # 0 if the map does not name any


def signals_of(detector: Detector) -> int:
    """How many values a module's readout gives. Where it sums sensors, its signals stand in their place."""
    matrix = detector.readout.matrix
    return detector.channels if matrix is None else len(matrix)


@dataclass(frozen=True)
class FileSettings:
    """What a reader or writer may need beyond the file."""

    detector: Detector | None = None
    map: Path | None = None
    gains: Path | None = None
    tree: str | None = None
    group_ns: float = GROUP_NS
    pixel_mm: float = PIXEL_MM
    keeps_hits: bool = False  # a hit list stays a row for each hit, which is far quicker where few channels fire
    trusts_order: bool = False  # its hits skip the sort through a temporary file, and raise OutOfOrder if they need it

    @cached_property
    def mapped(self) -> ChannelMap | None:
        return None if self.map is None else self._with_gains(_read_map(input_file(self.map), self.detector))

    @property
    def expected_channels(self) -> int:
        """Of a dense pattern in a file; 0 if nothing tells."""
        if self.mapped:
            return int(np.sum(self.mapped.place != UNKNOWN))
        return signals_of(self.detector) if self.detector else 0

    def channels(self, sensors: int) -> ChannelMap:
        """Without a map, the readout's numbers are those of so many sensors."""
        plain = ChannelMap(np.arange(sensors), np.zeros(sensors, "f4"), np.ones(sensors, "f4"), sensors, 0)
        return self.mapped or self._with_gains(plain)

    def _with_gains(self, channels: ChannelMap) -> ChannelMap:
        return channels if self.gains is None else _read_gains(input_file(self.gains), channels)


class _Sheet:
    def __init__(self, path: Path, without_header: dict[int, list[str]]) -> None:
        with reading(path, "a table"):
            text = open_sheet(path, all_names(CHANNEL_TABLE))
        names = text.names or []
        found = match_columns(CHANNEL_TABLE, names, path)
        # An `index` is the row's own number, unless nothing else says where a channel is.
        is_placed = {"row", "column"} <= found.keys() or len(found.keys() & set("xyz")) > 1
        if is_placed and "sensor" in found and names[found["sensor"].place] == "index":
            del found["sensor"]
        if "gain" in found and found["gain"].unit.startswith(("kev/", "mev/", "pe/")):
            found["factor"] = found.pop("gain")  # light for each unit of the reading multiplies
        places = {key: column.place for key, column in found.items()}
        if not places and len(text.filled) in without_header:
            places = dict(zip(without_header[len(text.filled)], text.filled, strict=True))
        if not places:
            wanted = " and ".join(without_header[2])
            raise InputError(f"{path}: the columns have no names that are known. Put {wanted} above them.")
        others = [k for k in text.filled if k not in places.values() and (not names or names[k])]
        others = [k for k in others if not names or "index" not in names[k]]
        if len(places) == len(others) == 1 and "channel" not in places:
            places["channel"] = others[0]
        elif others and "channel" not in places and (len(places) == 1 or "sensor" not in places):
            raise InputError(f"{path} has no column `channel`, for the readout's numbers. Name it so.")
        note_left_out({}, path, (names[k] for k in others if names and k not in places.values()))
        with reading(path, "a table"):
            self._lines, values = whole_sheet(text, list(places.values()))
        scales = [found[key].scale if key in found else 1 for key in places]
        self.path, self._row_word, self.columns = (
            path,
            text.row_word,
            dict(zip(places, (values * scales).T, strict=True)),
        )

    def refuse(self, wrong: Array, message: str, values: Array) -> None:
        if wrong.any():
            raise InputError(
                f"{self.path}, {self._row_word} {self._lines[wrong.argmax()]}: "
                + message.format(values[wrong.argmax()])
            )

    def whole(self, name: str, least: int, most: int) -> Array:
        values = self.columns[name]
        wrong = ~((values >= least) & (values <= most) & (values == np.rint(values)))
        self.refuse(wrong, f"{name} is {{:g}}. Give a whole number from {least} to {most:,}.", values)
        return values.astype(np.int64)

    def channels(self) -> Array:
        numbers = self.whole("channel", 0, _HIGHEST_CHANNEL)
        for name, shift, most in (("chip", 6, 63), ("slave", 12, 31), ("port", 17, 31)):  # as PETsys numbers them
            numbers += self.whole(name, 0, most) << shift if name in self.columns else 0
        self.refuse(_repeats(numbers), "channel {} comes a second time. Keep one.", numbers)
        return numbers


def _repeats(values: Array) -> Array:
    return ~np.isin(np.arange(len(values)), np.unique(values, return_index=True)[1])


def _read_map(path: Path, detector: Detector | None) -> ChannelMap:
    sheet = _Sheet(path, {1: ["sensor"], 2: ["channel", "sensor"], 10: _PETSYS_MAP})
    if list(sheet.columns) == ["sensor"]:
        sheet.columns["channel"] = np.arange(len(sheet.columns["sensor"]))
    if "channel" not in sheet.columns:
        raise InputError(f"{path} has no column `channel`, for the readout's numbers. Add it.")
    numbers = sheet.channels()
    module = np.zeros(len(numbers), np.int64)
    if "port" in sheet.columns and "module" in sheet.columns:  # PETsys's trigger regions count as modules, in order
        module = np.unique(sheet.whole("module", 0, 2**16), return_inverse=True)[1]
    elif "module" in sheet.columns:
        module = sheet.whole("module", IGNORED, (detector.modules if detector else MOST_MODULES) - 1)
    is_petsys = {"port", "row", "column"} <= sheet.columns.keys() and "sensor" not in sheet.columns
    if is_petsys and not (sheet.columns["row"].any() or sheet.columns["column"].any()):  # as its own script writes it
        warn(f"{path} gives its channels no places, so each region's sensors are taken to be in their channels' order.")
        order = np.lexsort((numbers, module))
        ranks = np.arange(len(order)) - np.searchsorted(module[order], module[order])
        sheet.columns["sensor"] = ranks[np.argsort(order)]
    sensor, sensors = _sensors(sheet, module, detector)
    places = np.where((sensor < 0) | (module < 0), IGNORED, module * sensors + sensor)
    mend = "Give each its own" if "module" in sheet.columns else "Add a column `module` if there are several"
    sheet.refuse(_repeats(places) & (places >= 0), f"sensor {{}} has a second channel. {mend}.", sensor)
    place = np.full(numbers.max() + 1, UNKNOWN, np.int32)
    place[numbers] = places
    modules = int(module.max()) + 1 if "module" in sheet.columns else 0
    return ChannelMap(place, np.zeros(len(place), "f4"), np.ones(len(place), "f4"), sensors, modules)


def _sensors(sheet: _Sheet, module: Array, detector: Detector | None) -> tuple[Array, int]:
    """Each row's sensor, and how many a module has."""
    if "sensor" in sheet.columns:
        sensor = sheet.whole("sensor", IGNORED, (signals_of(detector) if detector else MOST_CHANNELS) - 1)
        return sensor, signals_of(detector) if detector else int(sensor.max()) + 1
    if detector and detector.readout.matrix is not None:
        raise InputError(
            f"{sheet.path} needs a column `sensor` with each signal's number, since the readout sums sensors."
        )
    if {"row", "column"} <= set(sheet.columns):
        cells = np.column_stack([sheet.whole(name, IGNORED, MOST_CHANNELS) for name in ("row", "column")])
        used = (cells >= 0).all(axis=1) & (module >= 0)
        groups = [used & (module == m) for m in np.unique(module[used])]
        shape = np.max([np.ptp(cells[rows], axis=0) + 1 for rows in groups] or [[1, 1]], axis=0)
        grid = detector.readout.panels[0].channels if detector else np.arange(shape.prod()).reshape(shape)
        for rows in groups:  # numbers may start at 1, or run on from module to module
            cells[rows] -= cells[rows].min(axis=0) * (np.ptp(cells[rows], axis=0) + 1 == grid.shape)
        beyond = used & np.any(cells >= grid.shape, axis=1)
        sheet.refuse(beyond, f"{{}} is beyond the {' x '.join(map(str, grid.shape))} sensors. Count from 0.", cells)
        return np.where(
            used, grid[tuple((cells * used[:, None]).T)], IGNORED
        ), detector.channels if detector else grid.size
    axes = [axis for axis in "xyz" if axis in sheet.columns]
    if len(axes) < 2 or detector is None:
        raise InputError(
            f"{sheet.path} needs a column `sensor`; `row` and `column`; or x_mm and z_mm with a --detector. Add one."
        )
    given, face = np.column_stack([sheet.columns[axis] for axis in axes]), detector.readout.panels[0].rectangles[0]
    centres = (
        detector.readout.positions
        if len(axes) == 3
        else (detector.readout.positions - face.centre) @ np.transpose([face.u, face.v])
    )
    sensor = np.array([np.linalg.norm(centres - point, axis=1).argmin() for point in given])
    astray = ~(np.linalg.norm(centres[sensor] - given, axis=1) < 0.3 * detector.description.sensor.pitch_mm)
    sheet.refuse(astray, f"{detector.name} has no sensor at {{}}. Measure in mm from the middle of the sensors.", given)
    return sensor, detector.channels


def _read_gains(path: Path, channels: ChannelMap) -> ChannelMap:
    sheet = _Sheet(path, {1: ["gain"], 2: ["channel", "gain"], 3: ["channel", "gain", "pedestal"]})
    columns, known = sheet.columns, np.flatnonzero(channels.place != UNKNOWN)
    if len({"gain", "factor"} & set(columns)) != 1 and set(columns) & {"gain", "factor", "pedestal"} != {"pedestal"}:
        raise InputError(
            f"{path} needs either a column `gain`, which divides, or `factor`, which multiplies. Give one."
        )
    size = len(next(iter(columns.values())))
    if "channel" in columns:
        keys, wanted = sheet.channels(), known
    elif "sensor" in columns:
        keys, wanted = sheet.whole("sensor", 0, channels.sensors - 1), channels.place[known]
        keys += channels.sensors * sheet.whole("module", 0, MOST_MODULES) if "module" in columns else 0
        sheet.refuse(_repeats(keys), "sensor {} comes a second time. Keep one.", keys % channels.sensors)
    elif size == len(known):
        keys, wanted = known, known
    else:
        raise InputError(f"{path} has {size} rows for {len(known)} channels. Add a column `channel`.")
    for name in {"gain", "factor", "pedestal"} & set(columns):
        sheet.refuse(
            ~np.isfinite(columns[name]), f"{name} is {{}}. Give a number; a gain of 0 masks the channel.", columns[name]
        )
    gain = columns.get("gain", np.ones(size))
    order = np.argsort(keys)
    rows = order[np.searchsorted(keys, wanted, sorter=order).clip(max=size - 1)]
    factor, pedestal = channels.factor.copy(), channels.pedestal.copy()
    factor[known] = np.where(
        keys[rows] == wanted, columns.get("factor", (gain != 0) / np.where(gain, gain, 1))[rows], np.nan
    )
    pedestal[known] = columns.get("pedestal", np.zeros(size))[rows]
    return channels._replace(factor=factor, pedestal=pedestal)
