"""Light from single points, with no gamma ray and no PDE."""

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.model import Detector
from photopeak.errors import InputError
from photopeak.parallel import ordered_map
from photopeak.progress import progress
from photopeak.simulation.geometry import DETECTED, FATES, Geometry, compile_geometry
from photopeak.simulation.optics import FLASH, trace

_BLOCK = 1 << 20  # photons in one job
_PROBE_POINTS, _PROBE_PHOTONS = 256, 16


def _flashes(points: Array, cells: Array, photons: int, *entropy: int) -> Array:
    flashes = np.zeros(len(points), FLASH)
    flashes["at"], flashes["cell"], flashes["photons"] = points, cells, photons
    flashes["key"] = np.random.SeedSequence(entropy).generate_state(2 * len(points)).reshape(-1, 2)
    return flashes


def trace_flash(detector: Detector, point: Array, photons: int, seed: int, threads: int | None) -> tuple[Array, Array]:
    """Counts per channel and photons per fate."""
    cells = detector.solid.contains(point[None])
    if cells[0] < 0:
        solid = detector.solid
        example = solid.centre + (solid.entrance + solid.thickness / 2) * solid.frames[0, 2]
        raise InputError(
            f"at: ({', '.join(f'{x:g}' for x in point)}) is outside the crystal of {detector.origin}. "
            f"Give a point inside, in mm in the module's frame, such as {' '.join(f'{x:.4g}' for x in example)}."
        )
    geometry = compile_geometry(detector)
    collection_efficiency(detector, geometry)

    def job(start: int) -> tuple[Array, Array]:
        flashes = _flashes(point[None], cells, min(_BLOCK, photons - start), seed, start)
        return trace(geometry, flashes, 1, detector.channels)

    counts, fates = np.zeros(detector.channels, np.int64), np.zeros(len(FATES), np.int64)
    with progress("Tracing", photons) as done:
        for more_counts, more_fates in ordered_map(job, range(0, photons, _BLOCK), threads):
            counts += more_counts[0]
            fates += more_fates[0]
            done(fates.sum())
    return counts, fates


def collection_efficiency(detector: Detector, geometry: Geometry) -> float:
    """The share of light that is detected, averaged over the crystal. Refuses a blind detector."""
    solid, random = detector.solid, np.random.default_rng(0)
    low, high = solid.local_bounds
    points = solid.centre + random.uniform(low, high, (64 * _PROBE_POINTS, 3)) @ solid.frames[0]
    cells = solid.contains(points)
    inside = np.flatnonzero(cells >= 0)[:_PROBE_POINTS]
    for photons in (_PROBE_PHOTONS, 16 * _PROBE_PHOTONS):
        fates = trace(geometry, _flashes(points[inside], cells[inside], photons, 0), 1, detector.channels)[1][0]
        if fates[DETECTED]:
            return fates[DETECTED] / fates.sum()
    mends = {
        "bulk": "are absorbed in the crystal. Raise its absorption_length_mm",
        "gap": "fall between the sensors. Raise sensor.active_mm",
    }
    mend = mends.get(FATES[fates.argmax()], "end elsewhere. Check [faces] and sensor.coupling")
    raise InputError(
        f"{detector.origin}: the detector sees no light: none of {fates.sum():,} photons is detected, and most {mend}."
    )
