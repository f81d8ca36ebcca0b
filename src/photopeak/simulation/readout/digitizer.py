"""What happens to events in time: pile-up, dead time, the energy window and coincidences.

Chunks are independent, so this runs after them, in order. It draws its random numbers event by event, from one
generator for each use, and so does not depend on where the batches end.
"""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.data.coincidences import CoincidenceWindow
from photopeak.data.events import BACKGROUND
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.detector.model import Detector
from photopeak.simulation.gamma.truth import trigger_numbers

_LOST = -1
_FWHM_PER_SIGMA = 2.355


class Digitizer:
    """Give it each batch in turn. Without a rate of decays, only the energy window applies.

    With a half-life, that rate is the one at time 0, and `time_ns` becomes infinite once the source is spent.
    """

    def __init__(
        self, detector: Detector, decays_per_s: float | None, *entropy: int, half_life_s: float | None = None
    ) -> None:
        self._detector, self._rate, self._settings = detector, decays_per_s, detector.description.acquisition
        self._gaps, self._pile, self._blur, self._survival = np.random.default_rng(entropy).spawn(4)
        self._life_ns = half_life_s and 1e9 * half_life_s / math.log(2)
        self._steady_ns = 0.0  # the time that a source of constant activity would have taken so far
        self._last_decay, self.time_ns, self._rows_seen = -1, 0.0, 0
        triggers = detector.modules * detector.solid.trigger_blocks
        self._opened, self._busy_until = np.full((2, triggers), -np.inf)
        self._opener = np.zeros(triggers, np.int64)
        self._waiting: Batch | None = None  # events whose gates are still open
        self._coincidences = CoincidenceWindow(self._settings.coincidence_ns)

    def __call__(self, batch: Batch) -> Batch:
        if self._rate:
            batch = self._gate(self._add_times(batch, self._rate))
        if window := self._settings.energy_window_kev:
            kev = _energy(batch) + batch.get("piled_kev", 0)
            blur = self._settings.energy_resolution / _FWHM_PER_SIGMA * np.sqrt(511 * kev)
            kev = kev + blur * self._blur.standard_normal(len(kev))
            batch = take(batch, (kev >= window[0]) & (kev <= window[1]))
        if self._rate:
            batch["decay_id"] = batch["event_id"]
            batch["event_id"] = self._coincidences.ids(batch["time_ns"], batch["decay_id"])
        return batch

    def _add_times(self, batch: Batch, rate: float) -> Batch:
        """The wait for k decays of a Poisson process has a gamma distribution."""
        ids = batch["event_id"]
        if not len(ids):
            return batch | {"time_ns": np.empty(0)}
        waited = np.diff(ids, prepend=self._last_decay)
        times = np.cumsum(np.append(self._steady_ns, self._gaps.gamma(waited, 1e9 / rate)))[1:]
        self._last_decay, self._steady_ns, self.time_ns = ids[-1], times[-1], times[-1]
        if not self._life_ns:
            return batch | {"time_ns": times}
        if self._settings.background:
            # The crystals' own decays keep their pace, so the source's are thinned (Lewis and Shedler).
            is_new = waited > 0
            chance = self._survival.random(np.count_nonzero(is_new))[np.cumsum(is_new) - 1]
            is_kept = (batch["origin"] & BACKGROUND > 0) | (chance < np.exp(-times / self._life_ns))
        else:
            # Each decay comes when the falling activity's integral reaches the constant one's.
            with np.errstate(divide="ignore"):
                times = -self._life_ns * np.log1p(-np.minimum(times / self._life_ns, 1))
            is_kept, self.time_ns = np.isfinite(times), times[-1]
        return take(batch | {"time_ns": times}, is_kept)

    def _gate(self, batch: Batch) -> Batch:
        description, rows = self._detector.description, self._rows_seen + np.arange(rows_in(batch))
        self._rows_seen += len(rows)
        gate_ns, opener = description.sensor.gate_ns, rows.copy()
        timing = gate_ns, self._settings.dead_time_ns, self._settings.paralysable
        triggers = trigger_numbers(batch, self._detector.solid)
        _trigger(batch["time_ns"], triggers, *timing, self._opened, self._busy_until, self._opener, opener)

        events = take(batch | {"row": rows, "piled_kev": np.zeros(len(rows), np.float32)}, opener == rows)
        events = concatenate([self._waiting, events]) if self._waiting else events
        is_piled = (opener != rows) & (opener != _LOST)
        piled, onto = take(batch, is_piled), np.searchsorted(events["row"], opener[is_piled])
        share = -np.expm1((piled["time_ns"] - events["time_ns"][onto] - gate_ns) / description.scintillator.decay_ns)
        np.add.at(events["piled_kev"], onto, (share * _energy(piled)).astype(np.float32))
        if "light" in events:
            np.add.at(
                events["light"], onto, self._pile.binomial(piled["light"], share[:, None]).astype(events["light"].dtype)
            )

        closed = np.searchsorted(events["time_ns"], self.time_ns - gate_ns)
        self._waiting = take(events, slice(closed, None))
        return {name: column[:closed] for name, column in events.items() if name != "row"}


def _energy(batch: Batch) -> Array:
    return batch["deposit_kev"] + batch.get("partner_deposit_kev", 0)


@kernel
def _trigger(
    times: Array,
    triggers: Array,
    gate_ns: float,
    dead_ns: float,
    paralysable: bool,
    opened: Array,
    busy_until: Array,
    last_opener: Array,
    opener: Array,
) -> None:
    """`opener` comes in as each event's own row, and leaves as the row whose gate it falls in, or _LOST."""
    for k in range(len(times)):
        time, t = times[k], triggers[k]
        is_free = time >= busy_until[t]
        if is_free:
            opened[t], last_opener[t] = time, opener[k]
        else:
            opener[k] = last_opener[t] if time < opened[t] + gate_ns else _LOST
        if is_free or paralysable:
            busy_until[t] = time + gate_ns + dead_ns
