"""The `flash` command."""

from typing import Any

import numpy as np

from photopeak.api.command import command
from photopeak.detector.model import load_detector
from photopeak.options.simulation import FlashOptions
from photopeak.simulation.flash import trace_flash
from photopeak.simulation.optics.faces import FATES


@command(FlashOptions)
def flash(options: FlashOptions) -> dict[str, Any]:
    """Trace light from one point. The PDE is not applied.

    Returns `counts`, an array with the photons in each channel, and `budget`, the photons by fate.
    """
    detector, point = load_detector(options.detector, options.set), np.asarray(options.at, float)
    counts, fates = trace_flash(detector, point, options.photons, options.seed, options.threads, options.device)
    return {"photons": int(options.photons), "counts": counts, "budget": dict(zip(FATES, fates.tolist(), strict=True))}
