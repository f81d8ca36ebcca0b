"""An imager's raw events, counted into the bins of a scan or of a measurement."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, PhotopeakWarning, suggest
from photopeak._core.parallel import ordered_map
from photopeak.calibration.dead_time import MOST_GAPS, dead_time_s
from photopeak.calibration.pixels import Hits, PixelCalibration, calibrate_pixels, even_sample, pixel_hits
from photopeak.data.acquisition import Acquisition
from photopeak.data.scan import MOST_VALUES, Measurement, Scan
from photopeak.data.stream import Stream
from photopeak.data.table import Batch, rows_in
from photopeak.detector.isotopes import ISOTOPES, is_same_isotope
from photopeak.detector.model import Detector
from photopeak.formats.native.pixel_file import read_pixels, write_pixels
from photopeak.formats.plain.stage_log import Dwells
from photopeak.options.imager import HistogramOptions
from photopeak.positioning.lab.spectrum import find_photopeak
from photopeak.simulation.imager.exposure import main_line_kev

_DEPTHS, _WINDOW = 5, (0.8, 1.2)
_MOST_DEAD = 0.7  # of the median gap between events, which is 60% of the time


@dataclass(frozen=True)
class Pixels:
    """How an imager's readout is laid out, and calibrated."""

    channels: Array  # [pixel of one module, end]
    readout_channels: int
    bins: tuple[int, ...]  # the pixels' shape, and then the depths
    calibration: PixelCalibration

    def save(self, path: Path) -> None:
        layout = {"channels": self.channels, "readout_channels": self.readout_channels, "bins": self.bins}
        write_pixels(path, {name: np.asarray(x) for name, x in (self.calibration._asdict() | layout).items()})

    @classmethod
    def load(cls, path: Path) -> "Pixels":
        arrays = read_pixels(path)
        calibration = PixelCalibration(*(arrays[name] for name in PixelCalibration._fields))
        bins = tuple(arrays["bins"].astype(int).ravel().tolist())
        return cls(arrays["channels"].astype(int), int(arrays["readout_channels"]), bins, calibration)


def line_kev(name: str) -> float:
    """The isotope's main line, as a simulated scan takes it."""
    if (known := next((known for known in ISOTOPES if is_same_isotope(name, known)), None)) is None:
        raise InputError(f"isotope: '{name}' is not known. {suggest(name, ISOTOPES)}")
    return main_line_kev(known)


def pixels_from(events: Stream, detector: Detector | None, options: HistogramOptions) -> Pixels:
    """Calibrated on the first isotope's photopeak."""
    line, width = line_kev(options.isotopes[0]), _width(events.first_batch(), events)
    channels = _channels(detector, width, options.ends, events.origin)
    flat = channels.reshape(-1, channels.shape[-1])
    sample = even_sample(_read(batch, events, flat, width).hits for batch in events.batches())
    if not len(sample.pixel):
        raise InputError(f"{events.origin}: no event lights both ends of a bar. Check the channel map, and --ends.")
    modules = int(sample.pixel.max()) // len(flat) + 1
    calibration = calibrate_pixels(sample, modules * len(flat), line, lambda signals: find_photopeak(signals)[:2])
    if not calibration.kev_per_unit.any():
        raise InputError(f"{events.origin}: no pixel has enough events to show a photopeak. Give a longer run.")
    if flat.shape[1] == 1 and (options.depths or 1) > 1:
        raise InputError("depths: a pixel with one channel has none. Leave it out, or give --ends 2.")
    depths = options.depths or (_DEPTHS if flat.shape[1] == 2 else 1)
    return Pixels(flat, width, (*[modules] * (modules > 1), *channels.shape[:-1], depths), calibration)


def _channels(detector: Detector | None, count: int, ends: int | None, origin: str) -> Array:
    """[...pixels, end]"""
    if detector is None:
        if count % (ends or 1):
            raise InputError(f"{origin} has {count} channels, which cannot be two for each bar. Give a channel --map.")
        return np.arange(count).reshape(ends or 1, -1).T
    panels, places = detector.readout.panels, detector.readout.positions
    if len(panels) > 2 or len({panel.channels.size for panel in panels}) > 1 or panels[0].channels.min() < 0:
        raise InputError(f"{detector.name} has no one sensor at the end of each pixel. Leave --detector out.")
    if count != detector.channels:
        raise InputError(
            f"{origin} has {count} channels, and {detector.name} {detector.channels}. Give a channel --map."
        )
    first = panels[0].channels
    facing = [x.channels.ravel()[KDTree(places[x.channels.ravel()]).query(places[first])[1]] for x in panels[1:]]
    return np.stack([first, *facing], axis=-1)


def _width(batch: Batch | None, events: Stream) -> int:
    """How many channels the readout has. A batch has patterns of `light`, or a row for each hit."""
    if batch is None or not {"light", "charge"} & set(batch):
        raise InputError(f"{events.origin} holds no readings of channels. Give a hit list, or events with light.")
    return int(batch["light"][0].size if "light" in batch else batch["channels"][0])


class _Events(NamedTuple):
    hits: Hits
    times_s: Array | None  # of the events in `hits`
    triggers_s: Array | None  # of all, also those that lit no pixel
    number: int


def _read(batch: Batch, events: Stream, channels: Array, width: int) -> _Events:
    if (own := _width(batch, events)) > width:  # a short hit list may have fewer
        raise InputError(
            f"{events.origin} has {own} channels, and the pixels were calibrated with {width}. Give the "
            "same --map and --detector as then."
        )
    if "light" in batch:
        light = batch["light"].reshape(-1, own)
        event, channel = np.divmod(np.flatnonzero(light > 0), own)
        hits, readings = pixel_hits(event, channel, light[event, channel], channels, width)
        rows, is_first = event[readings], np.ones(rows_in(batch), bool)
    else:
        hits, rows = pixel_hits(batch["pattern"], batch["channel"], batch["charge"], channels, width)
        is_first = np.diff(batch["pattern"], prepend=-1) != 0
    if "module" in batch:
        hits = hits._replace(pixel=hits.pixel + batch["module"][rows].astype(np.int64)[hits.event] * len(channels))
    count = int(np.count_nonzero(is_first))
    if "time_ns" not in batch:
        return _Events(hits, None, None, count)
    times_s = batch["time_ns"] * 1e-9
    if "event_id" in batch:  # one that lit two modules is one trigger
        is_first[1:] &= batch["event_id"][1:] != batch["event_id"][:-1]
    return _Events(hits, times_s[rows], times_s[is_first], count)


class _Tally:
    """Counts [isotope, row x bin]; and for each row, the triggers of any energy. A row is a direction."""

    def __init__(self, events: Stream, pixels: Pixels, dwells: Dwells | None, options: HistogramOptions) -> None:
        self._events, self._pixels, self._dwells, self._offset_s = events, pixels, dwells, options.clock_offset_s
        self.windows = [options.window_kev or tuple(line_kev(name) * x for x in _WINDOW) for name in options.isotopes]
        rows, self._size = 1 if dwells is None else len(dwells.start_s), math.prod(pixels.bins)
        if rows * self._size > MOST_VALUES:
            raise InputError(f"{options.stage}: its {rows:,} directions make over {MOST_VALUES:,} counts. Use fewer.")
        self.counts, self.triggers = np.zeros((len(self.windows), rows * self._size), np.int64), np.zeros(rows, int)
        self.span_s, self.events, self.moving, self.gaps_s = (np.inf, -np.inf), 0, 0, [np.zeros(0)]

    @property
    def offset_s(self) -> float:
        """From the events' times to the stage's. A reader counts very large times from a `time_origin_s`."""
        return float(self._offset_s + self._events.info.get("time_origin_s", 0))

    def _rows(self, times_s: Array | None, count: int) -> Array:
        """-1 while the stage moves."""
        if self._dwells is None:
            return np.zeros(count, int)
        if times_s is None:
            raise InputError(f"{self._events.origin} has no times to match the stage's. Add a column such as time_ns.")
        row = np.searchsorted(self._dwells.start_s - self.offset_s, times_s, "right") - 1
        return np.where(times_s < (self._dwells.stop_s - self.offset_s)[row], row, -1)

    def sort(self, batch: Batch) -> tuple[_Events, list[Array], Array]:
        """With each window's places in `counts`, and each trigger's row. Threads may do this side by side."""
        pixels, depths = self._pixels, self._pixels.bins[-1]
        found = _read(batch, self._events, pixels.channels, pixels.readout_channels)
        if found.hits.pixel.max(initial=0) >= self._size // depths:
            raise InputError(f"{self._events.origin} has more modules than were calibrated. Calibrate them again.")
        kev, pixel, depth = pixels.calibration.located(found.hits)
        row = self._rows(found.times_s, len(kev))
        places = row * self._size + pixel * depths + np.minimum(((depth + 1) / 2 * depths).astype(int), depths - 1)
        triggers = self._rows(found.triggers_s, found.number if found.triggers_s is None else len(found.triggers_s))
        return found, [places[(row >= 0) & (kev >= low) & (kev <= high)] for low, high in self.windows], triggers

    def add(self, found: _Events, places: list[Array], triggers: Array) -> None:
        for counts, own in zip(self.counts, places, strict=True):
            np.add.at(counts, own, 1)
        moving, *still = np.bincount(triggers + 1, minlength=len(self.triggers) + 1).tolist()
        self.triggers += still
        self.events, self.moving = self.events + found.number, self.moving + moving
        if (times := found.triggers_s) is not None:
            self.span_s = min(self.span_s[0], times.min()), max(self.span_s[1], times.max())
            if sum(map(len, self.gaps_s)) < MOST_GAPS:
                self.gaps_s.append(np.diff(np.sort(times)))


def histogram_events(
    events: Stream, pixels: Pixels, dwells: Dwells | None, options: HistogramOptions
) -> dict[str, Scan | Measurement]:
    """For each isotope, a scan if there is a stage's log, and otherwise one measurement."""
    tally = _Tally(events, pixels, dwells, options)
    for sorted_batch in ordered_map(tally.sort, events.batches(), options.threads):
        tally.add(*sorted_batch)
    dead_s = _dead_time_s(tally, options, events.origin)
    info: dict[str, Any] = {"events": tally.events}
    if dwells is not None:
        info["events_between_directions"] = tally.moving
    info |= {"dead_time_ns": None if dead_s is None else dead_s * 1e9} | _report(pixels)
    build = _builder(events, dwells, tally, dead_s or 0.0, options)
    bins, made = pixels.bins[: -1 if pixels.bins[-1] == 1 else None], {}
    for name, window, counts in zip(options.isotopes, tally.windows, tally.counts, strict=True):
        acquisition = Acquisition(isotope=name, window_kev=(window[0], window[1]), activity_bq=options.activity_bq)
        made[name] = build(counts.reshape(-1, *bins), info | {"counts": int(counts.sum())}, acquisition)
    return made


def _dead_time_s(tally: _Tally, options: HistogramOptions, origin: str) -> float | None:
    """As given, or as the events show it. None if it cannot be known."""
    if options.dead_time_ns is not None:
        return options.dead_time_ns * 1e-9
    found = dead_time_s(gaps := np.concatenate(tally.gaps_s))
    if found and found > np.median(gaps) * _MOST_DEAD:
        message = f"{origin}: the events come too evenly to be a source's, so no dead time is taken from their gaps."
        warnings.warn(f"{message} Give --dead-time-ns.", PhotopeakWarning, stacklevel=2)
        return None
    return found


def _builder(
    events: Stream, dwells: Dwells | None, tally: _Tally, dead_s: float, options: HistogramOptions
) -> Callable[[Array, dict[str, Any], Acquisition], Scan | Measurement]:
    """What makes a record of the counts, with their live times."""
    span, triggers = tally.span_s, tally.triggers

    def live(seconds: Array) -> Array:
        if np.any((left := seconds - triggers * dead_s) <= 0):
            raise InputError(f"dead_time_ns: {events.origin} has more events than that leaves time for. Lower it.")
        return left

    if dwells is None:
        seconds = options.seconds or events.acquisition.seconds or span[1] - span[0]
        time = live(np.array([seconds])) if seconds > 0 else None
        return lambda counts, info, acquisition: Measurement(counts[0], time, info=info, acquisition=acquisition)
    first, last = (time + tally.offset_s for time in span)
    if not triggers.any():
        raise InputError(
            f"{events.origin} runs from {first:g} to {last:g} s, and {options.stage} starts at {dwells.start_s[0]:g} "
            "s, so no event has a direction. Give the difference between their clocks as --clock-offset-s."
        )
    # The readout may have started late or stopped early.
    start, stop, kept = np.maximum(dwells.start_s, first), np.minimum(dwells.stop_s, last), triggers > 1
    if not kept.all():
        message = f"{options.stage}: {np.sum(~kept)} of {len(kept)} directions have no events, and are left out."
        warnings.warn(f"{message} Check --clock-offset-s.", PhotopeakWarning, stacklevel=2)
    exposure, angles = live(np.where(kept, stop - start, np.inf))[kept], (dwells.theta_deg[kept], dwells.phi_deg[kept])
    return lambda counts, info, acquisition: Scan(
        *angles,
        exposure,
        counts[kept],
        start_s=start[kept],
        info=info,
        acquisition=acquisition,
        origin=str(options.stage),
    )


def _report(pixels: Pixels) -> dict[str, Any]:
    gains = pixels.calibration.kev_per_unit
    lost = np.argwhere(gains.reshape(pixels.bins[:-1]) == 0).tolist()
    if lost:
        message = f"{len(lost)} of {len(gains)} pixels showed no photopeak, and count nothing. See pixels_left_out."
        warnings.warn(message, PhotopeakWarning, stacklevel=2)
    return {
        "photopeak_resolution": float(np.median(pixels.calibration.resolution[gains > 0])),
        "gain_spread": float(np.log(gains[gains > 0]).std()),
        "pixels_left_out": lost,
    }
