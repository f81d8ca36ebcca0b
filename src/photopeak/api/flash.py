"""The `flash` command."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from photopeak._core.errors import InputError, check_count, check_seed
from photopeak.detector.model import DetectorLike, Settings, load_detector
from photopeak.simulation.flash import trace_flash
from photopeak.simulation.optics.faces import FATES


def flash(
    detector: DetectorLike,
    at: Sequence[float],
    photons: int = 1_000_000,
    *,
    set: Settings = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Trace light from one point, given in mm in the module's frame. The PDE is not applied.

    Returns `counts`, an array with one entry per channel, and `budget`, the photons by fate.
    """
    check_count("photons", photons)
    check_seed(seed)
    point = np.asarray(at, float)
    if point.shape != (3,):
        raise InputError(f"at is {at!r}. Give three numbers: x, y and z in mm.")
    counts, fates = trace_flash(load_detector(detector, set), point, photons, seed, threads, device)
    return {
        "photons": int(photons),
        "counts": counts,
        "budget": dict(zip(FATES, fates.tolist(), strict=True)),
    }
