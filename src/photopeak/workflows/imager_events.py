"""An imager's raw events, counted into the bins of a scan or of a measurement."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, PhotopeakWarning, suggest
from photopeak.calibration.pixels import Hits, PixelCalibration, calibrate_pixels, even_sample, hits_in
from photopeak.data.acquisition import Acquisition
from photopeak.data.scan import MOST_VALUES, Measurement, Scan
from photopeak.data.stream import Stream
from photopeak.data.table import Batch
from photopeak.detector.isotopes import GAMMA, ISOTOPES, find_isotope
from photopeak.detector.model import Detector
from photopeak.formats.native.pixel_file import read_pixels, write_pixels
from photopeak.formats.plain.stage_log import Dwells
from photopeak.options.imager import HistogramOptions
from photopeak.positioning.lab.spectrum import find_photopeak

_DEPTHS, _WINDOW = 5, (0.8, 1.2)
_ANNIHILATION_KEV = 511.0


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
    """The line that carries most of an isotope's energy."""
    if (isotope := find_isotope(name)) is None:
        raise InputError(f"isotope: '{name}' is not known. {suggest(name, ISOTOPES)}")
    if isotope.positron:
        return _ANNIHILATION_KEV
    return max((line for line in isotope.emissions if line.kind == GAMMA), key=lambda x: x.kev * x.chance).kev


def pixels_from(events: Stream, detector: Detector | None, options: HistogramOptions) -> Pixels:
    """Calibrated on the first isotope's photopeak."""
    line, first = line_kev(options.isotopes[0]), _light(events.first_batch(), events.origin)
    channels = _channels(detector, first.shape[1], options.ends, events.origin)
    flat = channels.reshape(-1, channels.shape[-1])
    sample = even_sample(hits for hits, _ in _hits(events, flat, first.shape[1]))
    if not len(sample.pixel):
        raise InputError(f"{events.origin}: no event lights both ends of a bar. Check the channel map, and --ends.")
    modules = int(sample.pixel.max()) // len(flat) + 1
    calibration = calibrate_pixels(sample, modules * len(flat), line, lambda signals: find_photopeak(signals)[:2])
    if not calibration.kev_per_unit.any():
        raise InputError(f"{events.origin}: no pixel has enough events to show a photopeak. Give a longer run.")
    if flat.shape[1] == 1 and (options.depths or 1) > 1:
        raise InputError("depths: a pixel with one channel has none. Leave it out, or give --ends 2.")
    depths = options.depths or (_DEPTHS if flat.shape[1] == 2 else 1)
    return Pixels(flat, first.shape[1], (*[modules] * (modules > 1), *channels.shape[:-1], depths), calibration)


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


def _light(batch: Batch | None, origin: str) -> Array:
    if batch is None or "light" not in batch:
        raise InputError(f"{origin} holds no readings of channels. Give a hit list, or events with light.")
    return batch["light"].reshape(len(batch["light"]), -1)


def _hits(events: Stream, channels: Array, width: int) -> Iterator[tuple[Hits, Array | None]]:
    """With each event's time in seconds, if the file has it."""
    for batch in events.batches():
        light = _light(batch, events.origin)
        if light.shape[1] > width:
            raise InputError(
                f"{events.origin} has {light.shape[1]} channels, and the pixels were calibrated with {width}. Give the "
                "same --map and --detector as then."
            )
        if light.shape[1] < width:  # a short hit list may never reach the last channels
            light = np.pad(light, ((0, 0), (0, width - light.shape[1])))
        hits, rows = hits_in(light, channels, batch.get("module"))
        events.info["events"] = events.info.get("events", 0) + len(light)
        yield hits, batch["time_ns"][rows] * 1e-9 if "time_ns" in batch else None


def histogram_events(
    events: Stream, pixels: Pixels, dwells: Dwells | None, options: HistogramOptions
) -> dict[str, Scan | Measurement]:
    """For each isotope, a scan if there is a stage's log, and otherwise one measurement."""
    windows = [options.window_kev or tuple(line_kev(name) * x for x in _WINDOW) for name in options.isotopes]
    rows, size, depths = 1 if dwells is None else len(dwells.start_s), math.prod(pixels.bins), pixels.bins[-1]
    if rows * size > MOST_VALUES:
        raise InputError(f"{options.stage}: its {rows:,} directions make over {MOST_VALUES:,} counts. Use fewer.")
    counts, triggers = np.zeros((len(windows), rows * size), np.int64), np.zeros(rows)
    first, last, moving = np.inf, -np.inf, 0
    for hits, times in _hits(events, pixels.channels, pixels.readout_channels):
        if not len(hits.starts):
            continue
        if hits.pixel.max() >= size // depths:
            raise InputError(f"{events.origin} has more modules than were calibrated. Calibrate the pixels again.")
        kev, pixel, depth = pixels.calibration.located(hits)
        row, is_still = np.zeros(len(kev), int), np.ones(len(kev), bool)
        if times is not None:
            first, last = min(first, times.min()), max(last, times.max())
        if dwells is not None:
            if times is None:
                raise InputError(f"{events.origin} has no times to match the stage's. Add a column such as time_ns.")
            row = np.searchsorted(dwells.start_s, times + options.clock_offset_s, "right") - 1
            is_still = (row >= 0) & (times + options.clock_offset_s < dwells.stop_s[row])
        moving += int(np.sum(~is_still))
        triggers += np.bincount(row[is_still], minlength=rows)
        places = row * size + pixel * depths + np.minimum(((depth + 1) / 2 * depths).astype(int), depths - 1)
        for tally, (low, high) in zip(counts, windows, strict=True):
            np.add.at(tally, places[is_still & (kev >= low) & (kev <= high)], 1)

    info = _report(events, pixels) | ({} if dwells is None else {"events_between_directions": moving})
    build = _builder(events, dwells, (first, last), triggers, options)
    bins, made = pixels.bins[: -1 if depths == 1 else None], {}
    for name, window, tally in zip(options.isotopes, windows, counts, strict=True):
        acquisition = Acquisition(isotope=name, window_kev=(window[0], window[1]), activity_bq=options.activity_bq)
        made[name] = build(tally.reshape(rows, *bins), info | {"counts": int(tally.sum())}, acquisition)
    return made


def _builder(
    events: Stream, dwells: Dwells | None, span: tuple[float, float], triggers: Array, options: HistogramOptions
) -> Callable[[Array, dict[str, Any], Acquisition], Scan | Measurement]:
    """What makes a record of the counts, with their live times."""

    def live(seconds: Array) -> Array:
        if np.any((left := seconds - triggers * options.dead_time_ns * 1e-9) <= 0):
            raise InputError(f"dead_time_ns: {events.origin} has more events than that leaves time for. Lower it.")
        return left

    if dwells is None:
        seconds = options.seconds or events.acquisition.seconds or span[1] - span[0]
        time = live(np.array([seconds])) if seconds > 0 else None
        return lambda counts, info, acquisition: Measurement(counts[0], time, info=info, acquisition=acquisition)
    first, last = (time + options.clock_offset_s for time in span)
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


def _report(events: Stream, pixels: Pixels) -> dict[str, Any]:
    gains = pixels.calibration.kev_per_unit
    lost = np.argwhere(gains.reshape(pixels.bins[:-1]) == 0).tolist()
    if lost:
        message = f"{len(lost)} of {len(gains)} pixels showed no photopeak, and count nothing. See pixels_left_out."
        warnings.warn(message, PhotopeakWarning, stacklevel=2)
    return {
        "events": events.info.get("events", 0),
        "energy_resolution": float(np.median(pixels.calibration.resolution[gains > 0])),
        "gain_spread": float(np.log(gains[gains > 0]).std()),
        "pixels_left_out": lost,
    }
