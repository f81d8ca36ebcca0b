"""From light patterns to positioned events that may be the ends of lines."""

import numpy as np

from photopeak.data.coincidences import LEAST_PAIR_KEV, is_line_end
from photopeak.data.table import Batch, concatenate, take
from photopeak.positioning.estimator import Estimator


def find_singles(model: Estimator, batch: Batch, threshold_kev: float) -> Batch:
    """The events above the threshold. A ring's one pattern can hold two, told apart by their light alone."""
    light, windows = batch["light"], model.windows
    anchors = windows.brightest(light)
    found = [model.estimate(light, anchors)]
    if model.detector.readout.is_ring:
        found.append(model.estimate(light, windows.brightest(light, besides=anchors)))
        one_photon = found[0]["energy_kev"] + found[1]["energy_kev"] < LEAST_PAIR_KEV
        found[1]["position"][one_photon] = np.nan
    identity = {name: column for name, column in batch.items() if name != "light"}
    singles = concatenate([identity | estimates for estimates in found])
    return take(singles, is_line_end(singles, threshold_kev))
