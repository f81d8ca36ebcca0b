"""Light from a single point, with no gamma ray and no PDE."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.gpu.choice import has_gpu, passes
from photopeak._core.parallel import ordered_map
from photopeak._core.progress import progress
from photopeak.detector.model import Detector
from photopeak.simulation.kernels import CPU, compared, cuda_kernels
from photopeak.simulation.optics.bands import Bands, split_tally
from photopeak.simulation.optics.faces import FATES

_BLOCK, _GPU_BLOCK = 1 << 20, 1 << 27  # photons in one job
_CHECKED_PHOTONS = 100_000


def trace_flash(
    detector: Detector, point: Array, photons: int, seed: int, threads: int | None, device: str
) -> tuple[Array, Array]:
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
    kernels, block = CPU, _BLOCK

    def check_gpu() -> None:
        nonlocal kernels, block
        gpu = cuda_kernels()
        bands.flash(point[None], cells, _CHECKED_PHOTONS, bands.emission, 0, trace=compared(gpu).trace)
        kernels, block = gpu, _GPU_BLOCK

    if has_gpu(device):
        passes(device, check_gpu)

    def job(start: int) -> tuple[Array, Array]:
        count = min(block, photons - start)
        return split_tally(bands.flash(point[None], cells, count, bands.emission, seed, start, trace=kernels.trace)[0])

    counts, fates = np.zeros(detector.channels, np.int64), np.zeros(len(FATES), np.int64)
    with progress("Tracing", photons) as done:
        for more_counts, more_fates in ordered_map(job, range(0, photons, block), threads):
            counts += more_counts[0]
            fates += more_fates[0]
            done(fates.sum())
    return counts, fates
