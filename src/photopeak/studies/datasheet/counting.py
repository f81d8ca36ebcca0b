"""Sensitivity and count rate. They need no light, so only gamma rays are simulated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

import photopeak
from photopeak._core.arrays import Array
from photopeak.data.table import Batch, rows_in, take
from photopeak.detector.model import Detector
from photopeak.detector.sources import ANNIHILATION_KEV
from photopeak.metrics.spectrum import FWHM_PER_SIGMA
from photopeak.simulation.readout.digitizer import Digitizer
from photopeak.studies.datasheet.bench import DISTANCE_MM, Bench
from photopeak.studies.datasheet.entry import Entry, measured, share_with_error

LOSS = 0.2
_SENSITIVITY, _COUNT_RATE = "Sensitivity", ("count_rate_kcps", "Count rate")
_STRETCHES = 50  # of the primaries. Their spread gives the error, since forced detection repeats some events.


@dataclass(frozen=True)
class Counter:
    """Counts a source's events, or for PET its coincidences, in the bench's window."""

    bench: Bench
    energy_fwhm: float  # relative, at the bench's line. It blurs what the window sees.
    events: int
    seed: int
    threads: int

    def entries(self, far: bool = False) -> list[Entry]:
        """Of a central point in a scanner, and else of a point before one module or, if `far`, of a source at -y."""
        bench, line_kev = self.bench, self.bench.line_kev
        detector = bench.counting(whole=bench.is_pet or far)
        view = detector.field_of_view
        if bench.is_pet and view:
            centre = [0, 0, (view.z_low_mm + view.z_high_mm) / 2]
            source: dict[str, Any] = {"kind": "points", "points_mm": [centre], "pairs": True}
            line_kev, key, unit, scale = ANNIHILATION_KEV, "sensitivity_percent", "%", 100.0
            how = "Pairs from a point in the centre that leave both ends in the window"
        elif far:
            source = {"kind": "parallel"}
            size_mm = np.ptp(detector.placement.copies(detector.hull), axis=(0, 1))
            key, unit, scale = "effective_area_cm2", "cm\N{SUPERSCRIPT TWO}", size_mm[0] * size_mm[2] / 100
            how = "Effective area for a far source on the axis. Events are in the window"
        else:
            source = {"kind": "points", "points_mm": [bench.point_in_front().tolist()], "pairs": False}
            source["forced_detection"] = True
            key, unit, scale = "sensitivity_per_million", "cps/MBq", 1e6
            how = f"For a point {DISTANCE_MM:g} mm before a module, with one photon a decay. Events are in the window"
        low, high = bench.window_kev(line_kev)
        how += f", {low:g} to {high:g} keV."
        rows, primaries = self._simulate(detector, source, line_kev)
        counted = self._counted(rows)
        if not len(counted):
            return [Entry(key, _SENSITIVITY, f"None counts. {how}"), Entry(*_COUNT_RATE, "Nothing is counted.")]
        stretches = np.histogram(counted, _STRETCHES, (0, primaries))[0] * _STRETCHES / primaries
        found = stretches.mean(), stretches.std(ddof=1) / np.sqrt(_STRETCHES)
        return [measured(key, _SENSITIVITY, how, found, unit, scale), self._count_rate(detector, rows, primaries, far)]

    def efficiency(self) -> Entry:
        detector, solid = self.bench.counting(bare=True), self.bench.detector.solid
        rows, primaries = self._simulate(detector, {"kind": "beam"}, self.bench.line_kev)
        is_round = not solid.is_ring and any(cell.wall for cell in solid.cells)
        found = share_with_error(len(np.unique(rows["event_id"][rows["ends"] > 0])), primaries)
        how = "Photons that meet the crystal's front squarely, and give an event in the window."
        return measured("efficiency_percent", "Photopeak efficiency", how, found, "%", 400 / np.pi if is_round else 100)

    def _simulate(self, detector: Detector, source: dict[str, Any], line_kev: float) -> tuple[Batch, int]:
        """The events, with how many `ends` of each lie in the window; and the number of primaries."""
        source = source | {"energy_kev": line_kev}
        events = photopeak.simulate(detector, source, self.events, optics="none", seed=self.seed, threads=self.threads)
        rows = events.read(slice(None), ["event_id", "module", "block", "deposit_kev", "partner_deposit_kev"])
        kev = np.array([rows[name] for name in rows if name.endswith("deposit_kev")])
        sigma = self.energy_fwhm / FWHM_PER_SIGMA * np.sqrt(self.bench.line_kev * kev)
        kev = np.random.default_rng(self.seed).normal(kev, sigma)
        low, high = self.bench.window_kev(line_kev)
        return rows | {"ends": np.sum((kev >= low) & (kev <= high), axis=0)}, round(events.acquisition.decays or 1)

    def _counted(self, rows: Batch, by: str = "event_id") -> Array:
        """The primaries that give a count."""
        ids, which = np.unique(rows[by], return_inverse=True)
        return ids[np.bincount(which, rows["ends"], len(ids)) >= (2 if self.bench.is_pet else 1)]

    def _count_rate(self, detector: Detector, rows: Batch, primaries: int, far: bool) -> Entry:
        """The same events pass through the acquisition at one rate after another, until it loses `LOSS` of the counts.

        Only the primaries that left energy get times: a part of a Poisson process is one too. They are shuffled, which
        parts the copies that forced detection makes.
        """
        which = np.unique(rows["event_id"], return_inverse=True)[1]
        seen, counts = int(which.max()) + 1, len(self._counted(rows))
        shuffled = np.random.default_rng(self.seed).permutation(seen)[which]
        rows = take(rows | {"event_id": shuffled}, np.argsort(shuffled, stable=True))
        description = detector.description
        busy_s = 1e-9 * (description.sensor.gate_ns + description.acquisition.dead_time_ns)

        def surplus(log_rate: float) -> float:
            acquired = Digitizer(detector, np.exp(log_rate), self.seed)(dict(rows))
            clean = take(acquired, acquired["piled_kev"] == 0)
            return (len(self._counted(clean, "decay_id")) if rows_in(clean) else 0) / counts - (1 - LOSS)

        # From where one trigger that saw everything would lose 2%, to where each of them sees an event a gate.
        triggers = detector.modules * detector.solid.trigger_blocks
        limits = np.log([0.01 / busy_s, triggers / busy_s])
        if not surplus(limits[0]) > 0 > surplus(limits[1]):
            return measured(*_COUNT_RATE, "", (np.nan, np.nan), "kcps")
        rate = float(np.exp(brentq(surplus, *limits, xtol=0.002)))
        kcps = (1 - LOSS) * rate * counts / seen / 1000
        # What is left falls about exponentially with the rate, which carries the loss's binomial error over to it.
        of_the_rate = share_with_error(LOSS * counts, counts)[1] / ((1 - LOSS) * -np.log(1 - LOSS))
        error = kcps * np.hypot(of_the_rate, np.sqrt((1 - counts / seen) / counts))
        what = "True coincidences" if self.bench.is_pet else "Counts"
        how = f"{what} of that source, when dead time and pile-up take {LOSS:.0%} of them."
        if not far:
            emitted = "pairs" if self.bench.is_pet else "photons"
            how += f" It then emits {rate * primaries / seen / 1e6:,.3g} million {emitted} a second."
        return measured(*_COUNT_RATE, how, (kcps, error), "kcps")
