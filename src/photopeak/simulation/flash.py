"""Light from a single point, with no gamma ray and no PDE."""

import numpy as np

from photopeak.arrays import Array
from photopeak.detector.model import Detector
from photopeak.errors import InputError
from photopeak.parallel import ordered_map
from photopeak.progress import progress
from photopeak.simulation.bands import Bands, split_tally
from photopeak.simulation.faces import FATES

_BLOCK = 1 << 20  # photons in one job


def trace_flash(detector: Detector, point: Array, photons: int, seed: int, threads: int | None) -> tuple[Array, Array]:
    """Counts per channel and photons per fate."""
    cells = detector.solid.contains(point[None])
    if cells[0] < 0:
        example = " ".join(f"{x:.4g}" for x in detector.solid.sample_crystal(100)[0][0])
        raise InputError(
            f"at: ({', '.join(f'{x:g}' for x in point)}) is outside the crystal of {detector.origin}. "
            f"Give a point inside, in mm in the module's frame, such as {example}."
        )
    bands = Bands(detector)
    bands.probe()

    def job(start: int) -> tuple[Array, Array]:
        return split_tally(
            bands.flash(point[None], cells, min(_BLOCK, photons - start), bands.emission, seed, start)[0]
        )

    counts, fates = np.zeros(detector.channels, np.int64), np.zeros(len(FATES), np.int64)
    with progress("Tracing", photons) as done:
        for more_counts, more_fates in ordered_map(job, range(0, photons, _BLOCK), threads):
            counts += more_counts[0]
            fates += more_fates[0]
            done(fates.sum())
    return counts, fates
