"""One simulation. Its core is a pure function from a range of primaries to their events."""

import hashlib
import json
import math
from collections.abc import Mapping

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.code_hash import code_hash
from photopeak._core.errors import InputError
from photopeak._core.gpu.choice import has_gpu, passes
from photopeak.data.image import Image
from photopeak.data.table import Batch, rows_in, take
from photopeak.detector.model import Detector
from photopeak.detector.sources import Beam, Pencil, Source, is_forced
from photopeak.detector.timing_constants import LIGHT_MM_PER_PS
from photopeak.simulation.base.matter import turn_gantry
from photopeak.simulation.base.random import ELECTRONS, EVENTS, LIGHT, SENSORS, TIMING
from photopeak.simulation.gamma.forced_detection import ForcedDetection
from photopeak.simulation.gamma.transport import prepare_transport
from photopeak.simulation.gamma.truth import group_deposits, trigger_numbers
from photopeak.simulation.kernels import CPU, Kernels, compared, cuda_kernels
from photopeak.simulation.optics.bands import Bands, split_tally
from photopeak.simulation.optics.electron_response import as_light, electron_response
from photopeak.simulation.optics.faces import FATES
from photopeak.simulation.optics.light_table import LightTable, TablePlan
from photopeak.simulation.optics.scintillation import traced_light
from photopeak.simulation.readout.digitizer import Digitizer
from photopeak.simulation.readout.multiplexer import Multiplexer
from photopeak.simulation.readout.sipm import Sipms
from photopeak.simulation.sources.compiling import compile_source
from photopeak.simulation.timing.stamper import Stamper

BUDGET = (*FATES, "pde")  # the columns of an event's `fates`
_MOST_LOAD = 100
_TRIGGER_PILOT_EVENTS = 300
_PRIMARIES_PER_STOP = 256  # a gantry goes round and round, so that a run of any length gives its stops equal time
_MOST_PILOT_PRIMARIES, _MOST_AIMED_PILOT_PRIMARIES = 1 << 22, 1 << 12
_CHUNK_LIMITS = {"cpu": (4e6, 3e7), "cuda": (3.2e7, 3e9)}  # bytes of events, and steps of photons
_CHECKED_EVENTS, _CHECKED_PHOTONS, _MOST_CHECKED_PRIMARIES = 500, 200_000, 1 << 20


class Simulator:
    """Making one checks the settings, and refuses a detector or source that could give no events."""

    table_share = 1.0  # of the usual tracing time; set it before the table is planned
    half_life_s: float | None = None  # with which the activity falls; without one it is constant
    device = "cpu"  # or "cuda"; a GPU that `choose_device` has not checked is checked before its first chunk
    _gpu: Kernels | None = None

    def __init__(
        self,
        detector: Detector,
        source: Source,
        images: Mapping[str, Image],
        optics: str,
        seed: int,
        purpose: int = EVENTS,
        timing: bool = False,
    ) -> None:
        self.detector, self.source, self.optics, self.seed, self.purpose = detector, source, optics, int(seed), purpose
        compiled = compile_source(detector, source, images)
        self.paired, self.decays_per_s = compiled.makes_pairs, compiled.decays_per_s
        self._transport = prepare_transport(detector, compiled.emitters, compiled.matter)
        self._forced = ForcedDetection(detector, self._transport) if is_forced(source) else None
        self._skip = math.ceil(self._forced.primaries_per_history) if self._forced else 1
        # Sources that aim at the first module are calibrations, for which the gantry stands still.
        is_aimed = source.first_module_only or isinstance(source, Beam | Pencil)
        self._gantry_deg = [] if is_aimed else detector.description.acquisition.gantry_deg or []
        self._stops = [self._transport._replace(matter=turn_gantry(compiled.matter, a)) for a in self._gantry_deg]
        self._crystal = detector.description.scintillator
        self._most_kev = compiled.most_kev
        self._photons = self._crystal.photons_per_mev / 1000 * compiled.most_kev
        is_real = optics != "none" and detector.description.crystal.light == "real"
        self._response = electron_response(self._crystal) if is_real else None
        self._table: LightTable | None = None
        self._sipms: Sipms | None = None
        matrix = detector.readout.matrix
        self._multiplexer = None if matrix is None or optics == "none" else Multiplexer(matrix)
        self._trigger = 0.0 if optics == "none" else detector.description.readout.trigger_photons
        if optics != "none":
            self._bands = Bands(detector)
            self._steps_per_photon = self._require_light()
        self._stamper = Stamper(self._bands) if timing else None
        if optics == "table" and (reason := self.table_plan.objection):
            raise InputError(f"{detector.origin}: there can be no light table, since {reason}. Use --optics trace.")
        self.events_per_primary = self._pilot()
        if self._trigger:
            self.events_per_primary *= self._triggered_share()

    @property
    def table_plan(self) -> TablePlan:
        return TablePlan(self._bands, self._steps_per_photon, self.table_share)

    def prepare(self, threads: int | None) -> None:
        """Load the tables that events need, or build them the first time."""
        if self.optics == "table" and self._table is None:
            self._table = self.table_plan.table(threads)
        if self.has_noise and self._sipms is None:
            self._sipms = Sipms(self.detector, self._most_counts)
        if self._stamper and self._table:
            self._stamper.use_table(self._table, self._steps_per_photon, threads)
        if self._stamper and self._sipms:
            self._stamper.gains = self._sipms.gains

    def choose_device(self, device: str, threads: int | None) -> None:
        """Move to a GPU if `device` allows, and if it gives the CPU's results for this run's first events."""
        self.device = "cpu"
        if has_gpu(device):
            self.prepare(threads)
            self.device = "cuda" if passes(device, self._check_gpu) else "cpu"

    def _check_gpu(self) -> None:
        def first(events: float) -> range:
            return range(min(math.ceil(events / self.events_per_primary), _MOST_CHECKED_PRIMARIES))

        kernels = cuda_kernels()
        self._deposits(first(_CHECKED_EVENTS), compared(kernels))
        if self.optics != "none":
            events = _CHECKED_PHOTONS / (self._photons * float(self._bands.survival.sum()))
            # The CPU's deposits serve both, so that only the light is compared.
            light = compared(kernels)._replace(find_deposits=CPU.find_deposits)
            self._events(first(np.clip(events, 20, _CHECKED_EVENTS)), light)
        self._gpu = kernels

    @property
    def has_noise(self) -> bool:
        return self.optics != "none" and self.detector.description.sensor.noise

    @property
    def has_electronics(self) -> bool:
        """Whether `read_out` changes anything."""
        return self._has_charges or self._stamper is not None

    @property
    def _has_charges(self) -> bool:
        return self.has_noise or self._multiplexer is not None

    @property
    def event_bytes(self) -> int:
        """Roughly."""
        light = self.detector.channels * np.dtype(np.float32 if self._has_charges else self._count_type).itemsize
        return 100 + (self.optics != "none") * light + bool(self._stamper) * 4 * self.detector.channels

    @property
    def fingerprint(self) -> str:
        """Differs between any two simulators whose chunks could differ."""
        settings = self.detector.tables(), self.source.model_dump(), self.optics, self.seed, self.purpose
        code = code_hash(__name__), self.device, bool(self._stamper)
        digest = hashlib.sha256(json.dumps([settings, code]).encode())
        for from_files in (
            self._transport.source.sites,
            self._transport.matter.phantom,
            self._transport.matter.density,
        ):
            digest.update(from_files.tobytes())
        return digest.hexdigest()[:16]

    @property
    def chunk_primaries(self) -> int:
        """Enough for about 0.1 s of work, and at most some megabytes."""
        most_bytes, most_steps = _CHUNK_LIMITS[self.device]
        events = most_bytes / self.event_bytes
        if self.optics == "trace":
            events = min(events, most_steps / self._steps_per_photon / self._photons)
        return min(math.ceil(events / self.events_per_primary), self._skip << 20)

    def events(self, primaries: range) -> Batch:
        """With ideal photon counts, and before any acquisition."""
        if self.device == "cuda" and self._gpu is None:  # as on a cluster's worker
            has_gpu("cuda")
            passes("cuda", self._check_gpu)  # each raises InputError otherwise
        events = self._events(primaries, self._gpu if self._gpu and self.device == "cuda" else CPU)
        return take(events, events["light"].sum(axis=1) >= self._trigger) if self._trigger else events

    def _events(self, primaries: range, kernels: Kernels) -> Batch:
        deposits, columns, rows = self._truth(primaries, kernels)
        if self.optics == "none":
            return columns
        if self._stamper:
            columns |= self._stamper.columns(columns, deposits, *self._light_in_time(deposits, rows))
        deposits = self._as_light(deposits)
        count, stream = rows_in(columns), (self.seed, self.purpose + LIGHT)
        if self._table:
            light: Array = np.empty((count, self.detector.channels), self._count_type)
            triggers = trigger_numbers(columns, self.detector.solid)
            fates = kernels.table_light(self._table, self._crystal, deposits, rows, triggers, *stream, light)
        else:
            tally, missed = traced_light(kernels.trace, self._bands, deposits, rows, count, *stream)
            light, fates = split_tally(tally, self._count_type)
            fates = np.column_stack([fates, missed.astype(fates.dtype)])
        return columns | {"light": light, "fates": fates}

    def _as_light(self, deposits: Array) -> Array:
        return as_light(self._response, deposits, self.seed, self.purpose + ELECTRONS) if self._response else deposits

    def _light_in_time(self, deposits: Array, rows: Array) -> tuple[Array, Array]:
        """Each deposit's time since its decay, in ps, and the flashes of its light."""
        assert self._stamper is not None
        times_ps = deposits["path_mm"].astype(float) / LIGHT_MM_PER_PS
        lit = self._as_light(deposits)
        return times_ps, self._stamper.flashes(deposits, lit, rows, self.seed, self.purpose + LIGHT)

    def stamped(self, primaries: range) -> Batch:
        """A timed simulator's truth, and stamps in ps after the decay. It spares the time that light patterns take."""
        assert self._stamper is not None
        deposits, columns, rows = self._truth(primaries)
        found = self._stamper.columns(columns, deposits, *self._light_in_time(deposits, rows))
        return columns | {"stamps_ps": found["stamps_ps"] + found["onset_ps"][:, None]}

    def waveforms(self, events: int, times_ps: Array) -> Batch:
        """Of a timed simulator's first events: `pulses_pe` [event, channel, time], at times after the first deposit."""
        assert self._stamper is not None
        deposits, columns, rows = self._truth(range(math.ceil(2 * events / self.events_per_primary)))
        deposits, rows, columns = deposits[rows < events], rows[rows < events], take(columns, slice(events))
        pulses = self._stamper.waveforms(columns, *self._light_in_time(deposits, rows), times_ps)
        return {"pulses_pe": pulses, "decay_id": columns["event_id"], "module": columns["module"]}

    def digitizer(self) -> Digitizer:
        entropy = self.seed, self.purpose + TIMING
        return Digitizer(self.detector, self.decays_per_s, *entropy, half_life_s=self.half_life_s)

    def read_out(self, batch: Batch) -> Batch:
        """Acquired events as the electronics give them: their charges, and any stamps."""
        batch = self.add_noise(batch)
        return self._stamper.read_out(batch) if self._stamper else batch

    def add_noise(self, batch: Batch) -> Batch:
        """The sensors' noise, and then any summing of their charges."""
        if self._sipms:
            triggers = trigger_numbers(batch, self.detector.solid)
            keys = batch.get("decay_id", batch["event_id"]), triggers, batch["module"]
            batch = batch | {"light": self._sipms.charges(batch["light"], *keys, self.seed, self.purpose + SENSORS)}
        return batch | {"light": self._multiplexer.patterns(batch["light"])} if self._multiplexer else batch

    def _truth(self, primaries: range, kernels: Kernels = CPU) -> tuple[Array, Batch, Array]:
        deposits = self._deposits(primaries, kernels)
        columns, rows = group_deposits(deposits, self.detector.solid, self.paired and self.detector.solid.is_ring)
        if self._stops:
            stop = columns["event_id"] // _PRIMARIES_PER_STOP % len(self._stops)
            columns["gantry_deg"] = np.array(self._gantry_deg, np.float32)[stop]
        return deposits, columns, rows

    def _deposits(self, primaries: range, kernels: Kernels) -> Array:
        if self._forced:
            return self._forced.deposits(kernels.find_deposits, self.seed, self.purpose, primaries)
        if not self._stops:
            return kernels.find_deposits(self._transport, self.seed, self.purpose, primaries)
        parts, size = [], _PRIMARIES_PER_STOP  # too few for a GPU
        for turn in range(primaries.start // size, (primaries.stop - 1) // size + 1):
            part = range(max(turn * size, primaries.start), min((turn + 1) * size, primaries.stop))
            parts.append(CPU.find_deposits(self._stops[turn % len(self._stops)], self.seed, self.purpose, part))
        return np.concatenate(parts)

    @property
    def _most_counts(self) -> int:
        """A decay's light and ten standard deviations, in any one column of a tally; more if decays pile up."""
        born = self._photons * (10 if self.decays_per_s else 1)
        if self._response:  # real light exceeds its mean by two of its FWHM once in a million events
            born *= self._response.relative_yield.max() * (1 + 2 * self._response.fwhm(self._most_kev))
        return int(born + 10 * (self._crystal.resolution_scale + 1) * born**0.5)

    @property
    def _count_type(self) -> type:
        return np.uint16 if self._most_counts < 2**16 else np.uint32

    def _require_light(self) -> float:
        description, (share, steps_per_photon) = self.detector.description, self._bands.probe()
        detected = self._photons * self._bands.survival.sum() * share
        if detected < 1:
            raise InputError(
                f"{self.detector.origin}: the detector sees no light: less than one photon per gamma ray, with "
                f"sensor.pde = {self._bands.survival.sum():g}, materials.{description.crystal.material}."
                f"photons_per_mev = {self._crystal.photons_per_mev:g} and {share:.2%} of the light reaching "
                "a sensor. Raise whichever is too low."
            )
        if self.has_noise and (description.sensor.threshold_pe or 0) > 2 * detected:
            raise InputError(
                f"{self.detector.origin}: the detector sees no light: sensor.threshold_pe is far above the "
                f"{detected:,.0f} photoelectrons of a whole event. Lower it."
            )
        return steps_per_photon

    def _refuse_overload(self, columns: Batch, primaries: int) -> None:
        description = self.detector.description
        busiest = np.bincount(trigger_numbers(columns, self.detector.solid), minlength=1).max() / primaries
        busy_s = (description.sensor.gate_ns + description.acquisition.dead_time_ns) / 1e9
        if (load := busiest * (self.decays_per_s or 0) * busy_s) > _MOST_LOAD:
            raise InputError(
                f"activity_bq: about {load:,.0f} events would fall in each gate and its dead time, and the limit "
                f"is {_MOST_LOAD}. Lower the activity, which is in Bq."
            )

    def _triggered_share(self) -> float:
        totals = self._events(range(math.ceil(_TRIGGER_PILOT_EVENTS / self.events_per_primary)), CPU)["light"].sum(
            axis=1
        )
        if not (share := float(np.mean(totals >= self._trigger))):
            raise InputError(
                f"{self.detector.origin}: readout.trigger_photons = {self._trigger:g} stops all of {len(totals)} "
                f"events, of which the brightest has {totals.max():,} photons. Lower it."
            )
        return share

    def _pilot(self) -> float:
        """Events per primary, before any are lost in the acquisition."""
        is_aimed = self.source.first_module_only and not self.detector.description.parts  # a collimator stops most
        most = _MOST_AIMED_PILOT_PRIMARIES if is_aimed else _MOST_PILOT_PRIMARIES
        primaries, events, kept = 256, 0, 0
        while kept < 20 and primaries < self._skip * (_MOST_PILOT_PRIMARIES if events else most):
            primaries *= 4
            columns = self._truth(range(primaries))[1]
            self._refuse_overload(columns, primaries)
            events, kept = rows_in(columns), rows_in(self.digitizer()(columns))
        if not events:
            raise InputError(
                f"source: none of {primaries:,} primaries left energy in {self.detector.origin}. "
                "Move or aim the source at the crystal; positions are in mm."
            )
        if kept < 2:  # a paralysed detector still takes its first event
            raise InputError(
                f"{self.detector.origin}: the acquisition keeps {kept} of {events:,} events. Widen "
                "acquisition.energy_window_kev, or lower the activity or acquisition.dead_time_ns."
            )
        return events / primaries
