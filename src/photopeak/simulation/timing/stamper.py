"""The time stamps of events, from their deposits."""

from collections.abc import Iterator

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.events import SCATTERED, TRUE_TIMES
from photopeak.data.table import Batch, rows_in
from photopeak.detector.timing_constants import channel_skews_ps, channel_timing, crystal_timing
from photopeak.simulation.optics.bands import Bands
from photopeak.simulation.optics.electron_response import electron_response
from photopeak.simulation.optics.light_table import LightTable
from photopeak.simulation.optics.scintillation import traced_light
from photopeak.simulation.optics.tracer import trace_in_time
from photopeak.simulation.timing.births import (
    DarkCounts,
    EarlyLight,
    Flashes,
    birth_curve,
    draw_cerenkov_flashes,
    early_light,
    unborn_share,
)
from photopeak.simulation.timing.colours import Colours
from photopeak.simulation.timing.discriminator import build_discriminator, stamp_times, summed_pulses
from photopeak.simulation.timing.time_table import TimePlan, TimeTable, look_up_arrivals

_PHOTONS_AT_ONCE = 200_000
_PULSE_LIFETIMES = 4  # for which an earlier dark count still lifts the baseline
_FIRST_GUESS_PHOTONS = 40  # born before a channel's stamp; a wrong guess costs time and changes nothing


class Stamper:
    """A channel has a stamp if it triggers no sooner than a lead before the event, and within a window of the first.

    Light is followed up to a deadline. The events whose stamps later photons could still change get a later one.
    """

    def __init__(self, bands: Bands) -> None:
        self._bands, self._detector = bands, bands.detector
        self._crystal, self._timing = crystal_timing(self._detector), channel_timing(self._detector)
        self.colours, self._curve = Colours(bands, self._crystal), birth_curve(self._crystal)
        self.discriminator = build_discriminator(self._timing, self._detector.description.sensor)
        memory_ps = 0 if self._timing.counts_photons else _PULSE_LIFETIMES * self._timing.pulse_fall_ps
        self._dark = DarkCounts(
            self._timing.dark_per_ps, self.discriminator.opens_ps - memory_ps, self._detector.channels
        )
        self._hole_kev = electron_response(self._detector.description.scintillator).cascade_kev
        self._skews_ps = channel_skews_ps(self._detector)
        self._table: TimeTable | None = None
        self.gains = np.ones(self._skews_ps.shape, np.float32)  # [module, channel]

    def use_table(self, grid: LightTable, steps_per_photon: float, threads: int | None) -> None:
        if self._table is None:
            self._table = TimePlan(self._bands, steps_per_photon, self.colours).times(grid, threads)

    def cerenkov_photons(self, deposits: Array, counted: bool = True) -> Array:
        """[band, deposit]: as `Colours` has them. An absorption leaves a hole, whose energy no fast electron gets."""
        return self.colours.cerenkov_photons(
            deposits["kev"] - self._hole_kev * (deposits["kind"] != SCATTERED), counted
        )

    def flashes(self, deposits: Array, lit: Array, rows: Array, seed: int, purpose: int) -> Array:
        """[colour, deposit], with the photons that survive the PDE. `lit` are the deposits as light."""
        found: list[Array] = []

        def keep(_optics: object, flashes: Array, _tally: Array) -> int:
            found.append(flashes)
            return 0

        traced_light(keep, self._bands, lit, rows, 0, seed, purpose)
        means = self.cerenkov_photons(deposits)
        flashes = np.array(found + found[:1] * len(means), found[0].dtype)
        draw_cerenkov_flashes(found[0], means, np.zeros(2, np.uint32), flashes[len(found) :])
        return flashes

    def columns(self, events: Batch, deposits: Array, flight_ps: Array, flashes: Array) -> Batch:
        """`stamps_ps` and the true times, after `onset_ps`: the time from the decay to the event's first deposit."""
        rows, count = flashes["row"][0], rows_in(events)
        onset_ps = _earliest(rows, flight_ps, count)
        found = {"onset_ps": onset_ps}
        for name in TRUE_TIMES:
            if (place := name.replace("time_ps", "position")) in events:
                is_first = (deposits["at"] == events[place][rows]).all(axis=1)
                found[name] = (_earliest(rows[is_first], flight_ps[is_first], count) - onset_ps).astype(np.float32)
        light = _by_event(flashes, flight_ps - onset_ps[rows], count)
        return found | {"stamps_ps": self._stamps(light, events["module"])}

    def waveforms(self, events: Batch, flight_ps: Array, flashes: Array, times_ps: Array) -> Array:
        """[event, channel, time]: the summed pulses, at these times after each event's first deposit."""
        rows, count = flashes["row"][0], rows_in(events)
        deadlines_ps = np.full(count, times_ps[-1] + self.discriminator.earliest_jitter_ps)
        light = _by_event(flashes, flight_ps - _earliest(rows, flight_ps, count)[rows], count)
        early = self._arrivals(light, deadlines_ps, _PHOTONS_AT_ONCE)
        parts = zip(np.split(early.photons, early.event_starts[1:-1]), self.gains[events["module"]], strict=True)
        return np.array([summed_pulses(self.discriminator, *part, times_ps) for part in parts], np.float32)

    def read_out(self, events: Batch) -> Batch:
        """The events as the electronics give them, with `time_ns` at the earliest stamp, or else at the first deposit.

        Their `time_ns` comes in as the decay's. A channel that gives no charge gives no stamp.
        """
        events, timing, charge = dict(events), self._timing, events["light"]
        decay_ns = events.get("time_ns", np.zeros(rows_in(events)))
        onset_ps = events.pop("onset_ps")
        stamps_ps = np.where(charge > 0, events["stamps_ps"], np.float32(np.nan))
        if self._skews_ps.any():
            stamps_ps += self._skews_ps[events["module"]]
        if timing.walk_ps:
            stamps_ps += timing.walk_ps / np.sqrt(np.maximum(charge, 1, dtype=np.float32))
        if timing.bin_ps:
            phase_ps = ((1000 * decay_ns + onset_ps) % timing.bin_ps)[:, None]
            stamps_ps = np.rint((stamps_ps + phase_ps) / timing.bin_ps) * timing.bin_ps - phase_ps
        first_ps = np.nan_to_num(np.fmin.reduce(stamps_ps, axis=1))
        events["time_ns"] = decay_ns + (onset_ps + first_ps) / 1000
        events["stamps_ps"] = (stamps_ps - first_ps[:, None]).astype(np.float32, copy=False)
        return events | {name: (events[name] - first_ps).astype(np.float32) for name in TRUE_TIMES if name in events}

    def _stamps(self, light: Flashes, modules: Array) -> Array:
        window_ps, margin_ps = self._timing.window_ps, self.discriminator.earliest_jitter_ps
        gate_ps = 1000 * self._detector.description.sensor.gate_ns
        stamps_ps = np.full((len(modules), self._detector.channels), np.nan, np.float32)
        waiting = np.arange(len(modules))
        photons = np.add.reduceat(light.by_colour["photons"].sum(axis=0), light.event_starts[:-1])
        known_ps = np.minimum(self._first_guess_ps(photons), gate_ps)  # up to which the pulses will be complete
        while len(waiting):
            unsettled = []
            born = photons[waiting] * (1 - unborn_share(self._crystal, known_ps[waiting] + margin_ps))
            dark = self._dark.per_ps * self._dark.channels * (known_ps[waiting] - self._dark.from_ps)
            for events, room in _groups(waiting, born + dark):
                part, gains = _select(light, events), self.gains[modules[events]]
                early = self._arrivals(part, known_ps[events] + margin_ps, room)
                found = stamp_times(self.discriminator, part, early, gains)
                closes_ps = np.minimum(np.maximum(found.min(axis=1), 0) + window_ps, gate_ps)
                is_known = found <= known_ps[events, None]
                is_settled = (closes_ps <= known_ps[events]) | (is_known | (gains == 0)).all(axis=1)
                stamps_ps[events] = np.where(found <= closes_ps[:, None], found, np.nan)
                further_ps = np.minimum(3 * known_ps[events], closes_ps)
                known_ps[events] = np.where(is_known.any(axis=1), closes_ps, further_ps)
                unsettled.append(events[~is_settled])
            waiting = np.concatenate(unsettled)
        return stamps_ps

    def _first_guess_ps(self, photons: Array) -> Array:
        times_ps = np.append(0, np.geomspace(1, self._curve[-1], 200))
        wanted = _FIRST_GUESS_PHOTONS * max(self._timing.threshold_pe, 1) / np.maximum(photons, 1)
        lit_ps = np.interp(wanted, 1 - unborn_share(self._crystal, times_ps), times_ps)
        crossing_ps = 2 * self._detector.solid.thickness * float(self.colours.all[0].ps_per_mm.max())
        return lit_ps + crossing_ps + self._timing.window_ps * (self._detector.channels > 1)

    def _arrivals(self, light: Flashes, deadlines_ps: Array, room: int) -> EarlyLight:
        early = early_light(light, self.colours.scintillation_bands, self._curve, self._dark, deadlines_ps, room)
        if self._table:
            look_up_arrivals(self._table, early)
        else:
            for colour, flashes in zip(self.colours.all, early.flashes, strict=True):
                trace_in_time(colour.optics, colour.ps_per_mm, flashes, early.photons)
        return early


def _earliest(rows: Array, times: Array, count: int) -> Array:
    earliest = np.full(count, np.nan)
    np.fmin.at(earliest, rows, times)
    return earliest


def _by_event(flashes: Array, start_ps: Array, count: int) -> Flashes:
    order = np.argsort(flashes["row"][0], stable=True)
    starts = np.searchsorted(flashes["row"][0, order], np.arange(count + 1))
    return Flashes(flashes.take(order, axis=1), start_ps[order], starts)


def _select(light: Flashes, events: Array) -> Flashes:
    sizes = light.event_starts[events + 1] - light.event_starts[events]
    starts = np.append(0, sizes.cumsum())
    deposits = np.arange(starts[-1]) + np.repeat(light.event_starts[events] - starts[:-1], sizes)
    return Flashes(light.by_colour.take(deposits, axis=1), light.start_ps[deposits], starts)


def _groups(events: Array, photons: Array) -> Iterator[tuple[Array, int]]:
    """Events whose photons fit the processor's cache, and room for those with some to spare."""
    sizes = 1.05 * photons + 16
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // _PHOTONS_AT_ONCE)) + 1
    for group, size in zip(np.split(events, cuts), np.split(sizes, cuts), strict=True):
        yield group, int(size.sum())
