"""The scan of any detector, with every gamma ray transported through its crystals and passive parts.

An event counts in the pixel that holds its centroid or, in a crystal without pixels, at the nearest sensor.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr

from photopeak._core.arrays import Array
from photopeak._core.cluster import Scheduler, spread
from photopeak._core.progress import progress
from photopeak.data.scan import unit_vectors
from photopeak.detector.model import Detector
from photopeak.detector.sources import Parallel
from photopeak.simulation.base.constants import FWHM_PER_SIGMA
from photopeak.simulation.base.random import EVENTS
from photopeak.simulation.gamma.transport import find_deposits, prepare_transport
from photopeak.simulation.gamma.truth import group_deposits
from photopeak.simulation.imager.exposure import FULL_SCAN_SECONDS, exposure, resolution_at_662
from photopeak.simulation.imager.unit import LIGHT_YIELD_SPREAD, depth_bins, mount_tilt
from photopeak.simulation.optics.electron_response import REFERENCE_KEV
from photopeak.simulation.sources.compiling import compile_source

_CHUNK = 1 << 15


class TransportedScan:
    """Counts are [direction, module, ...bins], without the module's axis if there is only one.

    Unit 0 is the design itself. Any other number seeds a copy with a gain for each bin, on a tilted mount.
    """

    def __init__(self, detector: Detector, isotope: str, unit: int, threads: int | None) -> None:
        self._detector, self._isotope, self._threads = detector, isotope, threads
        self.exposure, self._resolution = exposure(detector, isotope), resolution_at_662(detector, isotope)
        solid, readout, rng = detector.solid, detector.readout, np.random.default_rng([unit, 0x1A6E])
        self._depths = depth_bins(detector)
        places, shape = readout.positions, (readout.channels,)
        in_module: tuple[int, ...] = shape
        if solid.lattice:
            middles = np.meshgrid(*(span.mean(axis=1) for span in solid.spans), indexing="ij")
            places = solid.centre + np.stack(middles, axis=-1).reshape(-1, 3) @ solid.frames[0]
            in_module = (*solid.lattice.pixels, self._depths)
        elif readout.accepts(readout.panels[0].pattern_shape):
            in_module = readout.panels[0].pattern_shape
        self._places = KDTree(places)
        self.bins = (detector.modules, *in_module) if detector.modules > 1 else in_module
        deviations = rng.standard_normal(detector.modules * len(places)).clip(-2.5, 2.5)
        self._gains, self._tilt = 1 + (unit > 0) * LIGHT_YIELD_SPREAD * deviations, mount_tilt(rng, unit > 0)

    def expected(
        self, theta_deg: Array, phi_deg: Array, truth_noise: float, scheduler: Scheduler = None
    ) -> tuple[Array, float]:
        """The rates per second, and their own noise in units of a full scan's."""
        seconds = np.full(len(theta_deg), FULL_SCAN_SECONDS / truth_noise**2)
        counts = self.measured(theta_deg, phi_deg, seconds, np.random.default_rng(0x7207), scheduler)
        return counts / seconds[0], truth_noise

    def measured(
        self, theta_deg: Array, phi_deg: Array, seconds: Array, rng: np.random.Generator, scheduler: Scheduler = None
    ) -> Array:
        x, z, minus_y = unit_vectors(theta_deg, phi_deg).reshape(-1, 3).T
        towards, found = self._tilt.apply(np.column_stack([x, -minus_y, z])).round(12), []
        jobs = zip(towards, seconds, rng.spawn(len(towards)), strict=True)
        with progress(f"Transporting {self._isotope}", len(towards)) as done:
            for counts in spread(self._count, jobs, self._threads, scheduler):
                found.append(counts)
                done(len(found))
        return np.array(found)

    def _count(self, job: tuple[Array, float, np.random.Generator]) -> Array:
        towards, seconds, rng = job
        counts, solid = np.zeros(np.prod(self.bins), np.int64), self._detector.solid
        for deposits in self._deposits(towards, seconds, rng):
            events = group_deposits(deposits, solid, False)[0]
            kev, centroids = events["deposit_kev"], events["centroid"]
            places = events["module"].astype(int) * self._places.n + self._places.query(centroids)[1]
            sigma = self._resolution / FWHM_PER_SIGMA * np.sqrt(REFERENCE_KEV * kev) + 1e-9
            low, high = (ndtr((limit / self._gains[places] - kev) / sigma) for limit in self.exposure.window_kev)
            bins = places * self._depths + self._depth_bin(centroids, rng)
            counts += np.bincount(bins[rng.random(len(kev)) < high - low], minlength=len(counts))
        return counts.reshape(self.bins)

    def _deposits(self, towards: Array, seconds: float, rng: np.random.Generator) -> Iterator[Array]:
        detector = self._detector
        source = Parallel(kind="parallel", isotope=self._isotope, direction=tuple(-towards))
        compiled = compile_source(detector, source, {})
        transport = prepare_transport(detector, compiled.emitters, compiled.matter)
        size = np.ptp(detector.placement.copies(detector.hull), axis=(0, 1))  # of the box that the source covers
        primaries = rng.poisson(self.exposure.per_mm2_s * seconds * (np.abs(towards) @ (size.prod() / size)))
        seed = int(rng.integers(2**62))
        for start in range(0, primaries, _CHUNK):
            yield find_deposits(transport, seed, EVENTS, range(start, min(start + _CHUNK, primaries)))

    def _depth_bin(self, centroids: Array, rng: np.random.Generator) -> Array | int:
        if self._depths == 1:
            return 0
        solid, blur = self._detector.solid, self._detector.description.scan.depth_fwhm_mm / FWHM_PER_SIGMA
        read = rng.normal((centroids - solid.centre) @ solid.frames[0, 2], blur)
        return np.clip((read / solid.thickness + 0.5) * self._depths, 0, self._depths - 1).astype(int)
