"""Coincidences: from light patterns to pairs of positioned events, and on to lines of response."""

import numpy as np

from photopeak.data.table import Batch, concatenate, take
from photopeak.detector.placement import Placement, turned
from photopeak.positioning.estimator import Estimator

# One photon that scatters across a ring's bore also makes two spots, but they add up to 511 keV. Such spots
# would be 4% of the lines, and under 1% of true pairs leave so little.
LEAST_PAIR_KEV = 1.2 * 511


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
    return take(singles, (singles["energy_kev"] >= threshold_kev) & np.isfinite(singles["position"][:, 0]))


def pair_singles(singles: Batch, placement: Placement) -> tuple[Batch, dict[str, int]]:
    """A line for each `event_id` that has exactly two singles, and a count of the singles left over."""
    singles = take(singles, np.argsort(singles["event_id"], stable=True))
    _, starts, sizes = np.unique(singles["event_id"], return_index=True, return_counts=True)
    first = starts[sizes == 2]
    ends = take(singles, np.column_stack([first, first + 1]).ravel())
    turns, points = placement.rotations[ends["module"]], placement.to_scanner(ends["position"], ends["module"])
    if "gantry_deg" in ends:
        points = turned(points, ends["gantry_deg"])
        turns = turned(turns.transpose(0, 2, 1), ends["gantry_deg"][:, None]).transpose(0, 2, 1)
    lines = {"endpoints": points.reshape(-1, 6).astype(np.float32), "energies_kev": ends["energy_kev"].reshape(-1, 2)}
    if "sigma" in ends:
        sigmas = np.sqrt(np.einsum("nij,nj->ni", turns**2, ends["sigma"] ** 2))
        lines["sigmas"] = sigmas.reshape(-1, 6).astype(np.float32)
    lines |= {name: ends[name][::2] for name in ("event_id", "time_ns", "gantry_deg") if name in ends}
    return lines, {
        "singles_without_partner": int(np.sum(sizes == 1)),
        "singles_in_multiples": int(sizes[sizes > 2].sum()),
    }
