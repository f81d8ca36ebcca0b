"""One simulation, as a pure function from a range of primaries to their events."""

import hashlib
import json
import math

import numpy as np

from photopeak.arrays import Array
from photopeak.data.table import Batch
from photopeak.detector.model import Detector
from photopeak.errors import InputError, check_choice, check_seed
from photopeak.jit import source_hash
from photopeak.simulation.cross_sections import gamma_tables
from photopeak.simulation.flash import collection_efficiency
from photopeak.simulation.gammas import transport
from photopeak.simulation.geometry import FATES, compile_geometry
from photopeak.simulation.optics import trace
from photopeak.simulation.random import EVENTS
from photopeak.simulation.scintillation import scintillate
from photopeak.simulation.sources import SourceLike, build_emitters, find_source
from photopeak.simulation.truth import group_deposits

OPTICS = ("trace", "none")
BUDGET = (*FATES, "pde")  # the columns of an event's `fates`
_MOST_PILOT_PRIMARIES = 1 << 22


class Simulator:
    """Making one checks the settings, and refuses a detector or source that could give no events."""

    def __init__(self, detector: Detector, source: SourceLike, optics: str, seed: int, purpose: int = EVENTS) -> None:
        check_choice("optics", optics, OPTICS)
        check_seed(seed)
        self.detector, self.optics, self.seed, self.purpose = detector, optics, int(seed), purpose
        self.source = find_source(detector, source)
        self._emitters = build_emitters(detector, self.source)
        self._gammas = int(self._emitters["gammas"].max())
        self._geometry = compile_geometry(detector)
        materials = detector.description.materials
        self._tables = gamma_tables(list(materials.values()))
        self._crystal = materials[detector.description.crystal.material]
        self._photons = self._crystal.photons_per_mev / 1000 * self.source.energy_kev
        if optics != "none":
            self._require_light()
        self.events_per_primary = self._pilot()

    @property
    def paired(self) -> bool:
        return self._gammas > 1

    @property
    def fingerprint(self) -> str:
        """Differs between any two simulators whose events could differ."""
        settings = self.detector.tables(), self.source.model_dump(), self.optics, self.seed, self.purpose
        return hashlib.sha256(json.dumps([settings, source_hash(__name__)]).encode()).hexdigest()[:16]

    @property
    def chunk_primaries(self) -> int:
        """Enough for about 0.2 s of work, and at most a few megabytes."""
        events = 65_536 if self.optics == "none" else min(16e6 / self._photons, 2**20 / self.detector.channels)
        return min(math.ceil(events / self.events_per_primary), 1 << 20)

    def events(self, primaries: range) -> Batch:
        deposits = self._deposits(primaries)
        columns, rows = group_deposits(deposits, self._gammas)
        if self.optics == "none":
            return columns
        count, pde = len(columns["event_id"]), self.detector.description.sensor.pde
        flashes, missed = scintillate(deposits, rows, self._crystal, pde, self.seed, self.purpose)
        light, fates = trace(self._geometry, flashes, count, self.detector.channels)
        fates = np.column_stack([fates, np.bincount(rows, missed, count).astype(fates.dtype)])
        return columns | {"light": light.astype(self._count_type()), "fates": fates}

    def _deposits(self, primaries: range) -> Array:
        return transport(self._geometry, self._tables, self._emitters, self.seed, self.purpose, primaries)

    def _count_type(self) -> type:
        """16 bits, if even ten standard deviations too much light, all in one channel, would fit."""
        born = self._gammas * self._photons
        most = self.detector.description.sensor.pde * born + 10 * (self._crystal.resolution_scale + 1) * born**0.5
        return np.uint16 if most < 2**16 else np.uint32

    def _require_light(self) -> None:
        description = self.detector.description
        share = collection_efficiency(self.detector, self._geometry)
        if self._photons * description.sensor.pde * share < 1:
            raise InputError(
                f"{self.detector.origin}: the detector sees no light: less than one photon per gamma ray, with "
                f"sensor.pde = {description.sensor.pde:g}, materials.{description.crystal.material}."
                f"photons_per_mev = {self._crystal.photons_per_mev:g} and {share:.2%} of the light reaching "
                "a sensor. Raise whichever is too low."
            )

    def _pilot(self) -> float:
        primaries, events = 256, 0
        while events < 100 and primaries < _MOST_PILOT_PRIMARIES:
            primaries *= 4
            events = len(group_deposits(self._deposits(range(primaries)), self._gammas)[0]["event_id"])
        if not events:
            raise InputError(
                f"source: none of {primaries:,} primaries left energy in {self.detector.origin}. "
                "Move or aim the source at the crystal; positions are in mm."
            )
        return events / primaries
