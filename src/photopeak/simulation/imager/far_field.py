"""A pixel array's response to a far source, fine in depth and energy, from gamma transport.

Directions here are in the array's own frame: along its two rows, and along the bars. Mirror images of a
direction share one transport.
"""

import hashlib
import itertools
import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.cache import has_entry
from photopeak._core.cached_tables import cached_table, table_name
from photopeak._core.cluster import Scheduler, spread
from photopeak._core.jit import kernel
from photopeak._core.parallel import ordered_map
from photopeak._core.progress import progress
from photopeak.data.table import Batch
from photopeak.detector.model import Detector
from photopeak.detector.sources import Parallel
from photopeak.simulation.imager.exposure import exposure, main_line_kev, photon_lines
from photopeak.simulation.simulator import Simulator

DEPTH_SLICES = 20
_ENERGY_STEP, _STEPS_BELOW = 0.025, 20  # of the main line, which lies in the middle of a bin
_WIDEST_WINDOW = 0.65, 1.35  # of the line. The bins reach half of it either way, and deposits are blurred
_CHUNK = 1 << 15  # its deposits stay in the processor's cache
_PILOT_PRIMARIES = 1 << 16
SPREAD_REACH = np.array([5, 5, 12])  # bars, bars and slices


def has_far_field(detector: Detector, isotope: str) -> bool:
    """Whether it is one bare pixel array, which has the mirror symmetries, with a window that the energy bins cover."""
    (low, high), line = exposure(detector, isotope).window_kev, main_line_kev(isotope)
    is_bare = detector.solid.lattice is not None and detector.modules == 1 and not detector.description.parts
    return is_bare and _WIDEST_WINDOW[0] * line <= low and high <= _WIDEST_WINDOW[1] * line


class FarField:
    def __init__(self, detector: Detector, isotope: str) -> None:
        lattice = detector.solid.lattice
        assert lattice is not None and has_far_field(detector, isotope)
        self.detector, self.lattice, self.isotope = detector, lattice, isotope
        self.size_mm = np.array([*np.multiply(lattice.pixels, lattice.pitch), detector.solid.thickness])
        self.to_array = detector.solid.frames[0] @ detector.placement.rotations[0].T
        lines, self.line_kev = photon_lines(isotope), main_line_kev(isotope)
        above = math.ceil((min(max(kev for _, kev in lines) / self.line_kev, 1.5) - 1) / _ENERGY_STEP)
        self.energies_kev = self.line_kev * (1 + _ENERGY_STEP * np.arange(-_STEPS_BELOW, above + 1))
        self.shape = (*lattice.pixels, DEPTH_SLICES, len(self.energies_kev))

    def area_mm2(self, towards: Array) -> Array:
        """Of the array's shadow."""
        return np.abs(towards) @ (self.size_mm.prod() / self.size_mm)

    def transport(self, towards: Array, primaries: int, seed: int) -> Array:
        """[bar, bar, slice, energy]: one count for each trigger block that a gamma ray lit, at its centroid."""
        simulator, counts = self._simulator(towards, seed), np.zeros(self.shape, np.uint32)
        for start in range(0, primaries, _CHUNK):
            events = simulator.events(range(start, min(start + _CHUNK, primaries)))
            _tally(events["centroid"], events["deposit_kev"], self._to_cells, self.line_kev, counts)
        return counts

    def fold(self, towards: Array) -> tuple[Array, Array]:
        """The few directions that need transport, and which of them serves each of `towards`."""
        folded = np.abs(towards).round(9)
        if self._is_square:
            folded[:, :2] = np.sort(folded[:, :2])
        distinct, which = np.unique(folded, axis=0, return_inverse=True)
        return distinct, which.ravel()

    def unfold(self, values: Array, folded: Array, towards: Array) -> tuple[Array, int]:
        """`values` [bar, bar, slice, ...] as seen from `towards`, and over how many mirror images they are a mean."""
        images = []
        for order, signs in itertools.product(
            [(0, 1, 2), (1, 0, 2)][: 1 + self._is_square], itertools.product((1, -1), repeat=3)
        ):
            if np.abs(folded[list(order)] * signs - towards).max() < 1e-7:
                turned = values.swapaxes(0, order[0])
                images.append(turned[:: signs[0], :: signs[1], :: signs[2]])
        return np.array(images, np.float32).mean(axis=0), len(images)

    def kept(
        self, folded: Array, per_mm2: float, threads: int | None, scheduler: Scheduler = None
    ) -> Iterator[tuple[Array, float]]:
        """Each direction's counts and the fluence behind them, from the cache or else into it."""
        # The pilot stands for all that the description says about the transport, and also seeds it.
        digest = hashlib.sha256(b"".join(column.tobytes() for column in self.pilot.values()) + str(self.shape).encode())

        jobs = {}
        for towards in folded:
            primaries = math.ceil(per_mm2 * self.area_mm2(towards))
            key = hashlib.sha256(digest.digest() + towards.tobytes()).hexdigest()[:15]
            jobs[table_name("far-field", __name__, key, str(primaries))] = towards, primaries, int(key, 16)

        def one(name: str) -> tuple[Array, float]:
            towards, primaries, _ = job = jobs[name]
            return cached_table(name, partial(self.transport, *job)), primaries / float(self.area_mm2(towards))

        with progress(f"Transporting {self.isotope}, once", len(folded)) as done:
            missing = [name for name in jobs if scheduler is not None and not has_entry(name)]
            if missing:  # workers may not see this cache
                made = spread(lambda job: self.transport(*job), map(jobs.__getitem__, missing), threads, scheduler)
                for k, (name, counts) in enumerate(zip(missing, made, strict=True)):
                    cached_table(name, counts.copy)
                    done(len(jobs) - len(missing) + k + 1)
            for k, result in enumerate(ordered_map(one, jobs, threads)):
                done(len(jobs) if missing else k + 1)
                yield result

    @cached_property
    def pilot(self) -> Batch:
        """A few events from an oblique direction."""
        return self._simulator(np.array([2.0, 3.0, 6.0]) / 7, 0).events(range(_PILOT_PRIMARIES))

    @cached_property
    def spread(self) -> Array:
        """[bars, bars, slices]: how often a count near the line lies that far from its first interaction."""
        near = (self.pilot["deposit_kev"] > 0.8 * self.line_kev) & np.isfinite(self.pilot["first_position"][:, 0])
        first, centroid = (
            np.floor(self.pilot[name][near] @ self._to_cells[:, :3].T + self._to_cells[:, 3])
            for name in ("first_position", "centroid")
        )
        counts = np.histogramdd(centroid - first, [np.arange(-n - 0.5, n + 1) for n in SPREAD_REACH])[0]
        counts = np.mean([counts[::a, ::b, ::c] for a, b, c in itertools.product((1, -1), repeat=3)], axis=0)
        return counts / counts.sum()

    @property
    def _is_square(self) -> bool:
        return self.lattice.pixels[0] == self.lattice.pixels[1] and self.lattice.blocks[0] == self.lattice.blocks[1]

    @cached_property
    def _to_cells(self) -> Array:
        """[3, 4]: from the module's frame to bars and slices."""
        cells, solid = np.array(self.shape[:3]), self.detector.solid
        turn = solid.frames[0] * (cells / self.size_mm)[:, None]
        return np.column_stack([turn, cells / 2 - turn @ solid.centre])

    def _simulator(self, towards: Array, seed: int) -> Simulator:
        source = {"kind": "parallel", "isotope": self.isotope, "direction": tuple(-towards @ self.to_array)}
        return Simulator(self.detector, Parallel.model_validate(source | {"first_module_only": True}), {}, "none", seed)


@kernel
def _tally(centroids: Array, kev: Array, to_cells: Array, line_kev: float, counts: Array) -> None:
    def cell(row: int, axis: int) -> int:
        a, x = to_cells[axis], centroids[row]
        return min(max(int(a[0] * x[0] + a[1] * x[1] + a[2] * x[2] + a[3]), 0), counts.shape[axis] - 1)

    for row in range(len(kev)):
        energy = (kev[row] / line_kev - 1) / _ENERGY_STEP + _STEPS_BELOW + 0.5
        if 0 <= energy < counts.shape[3]:
            counts[cell(row, 0), cell(row, 1), cell(row, 2), int(energy)] += 1
