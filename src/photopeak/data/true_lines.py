"""The lines that a perfect positioning would find in simulated events: between the true first interactions."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.coincidences import LEAST_PAIR_KEV, pair_singles
from photopeak.data.table import Batch, concatenate, take
from photopeak.detector.model import Detector

TRUE, SCATTERED, RANDOM = range(3)


def true_lines(events: Batch, detector: Detector, threshold_kev: float) -> tuple[Batch, Array]:
    """The lines, and which of the three kinds each is."""
    singles = _singles(events, np.minimum(events["origin"], RANDOM))
    singles = take(singles, (singles["energy_kev"] >= threshold_kev) & np.isfinite(singles["position"][:, 0]))
    singles = take(singles, np.argsort(singles["event_id"], stable=True))
    lines = pair_singles(singles, detector.placement)[0]
    ends = np.searchsorted(singles["event_id"], lines["event_id"]) + np.array([[0], [1]])
    decays = singles.get("decay_id", singles["event_id"])[ends]
    kinds = np.where(decays[0] == decays[1], singles["kind"][ends].max(axis=0), RANDOM)
    # The rule by which `find_singles` tells a pair in a ring from one scattered photon.
    is_pair = (lines["energies_kev"].sum(axis=1) >= LEAST_PAIR_KEV) | (not detector.solid.is_ring)
    return take(lines, is_pair), kinds[is_pair]


def _singles(events: Batch, kinds: Array) -> Batch:
    common = {name: events[name] for name in ("event_id", "decay_id", "module", "gantry_deg") if name in events}
    place = np.where(np.isnan(events["first_position"]), events["centroid"], events["first_position"])
    piled = events.get("piled_kev", np.zeros(len(place), np.float32))
    first = common | {"position": place, "energy_kev": events["deposit_kev"], "kind": kinds}
    if "partner_deposit_kev" not in events:
        return first | {"energy_kev": events["deposit_kev"] + piled}
    # In a ring, a later decay that outshines the partner takes its place. It strikes where any other event might.
    is_piled = piled > events["partner_deposit_kev"]
    second = common | {
        "position": np.where(is_piled[:, None], np.roll(place, 1000, axis=0), events["partner_first_position"]),
        "energy_kev": np.maximum(piled, events["partner_deposit_kev"]),
        "kind": np.where(is_piled, RANDOM, kinds),
    }
    return concatenate([first, second])
