"""The lines that a perfect positioning would find in simulated events: between the true first interactions."""

from collections.abc import Callable

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.coincidences import LEAST_PAIR_KEV, is_line_end, pair_singles
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.detector.model import Detector

TRUE, SCATTERED, RANDOM = range(3)
_UNRELATED_ROWS = 1000  # any event so far back is independent of this one


def true_lines(
    events: Batch, detector: Detector, threshold_kev: float, accepts: Callable[[Array], Array] | None = None
) -> tuple[Batch, Array]:
    """The lines, and which of the three kinds each is.

    `accepts` says which deposits pass a further window. It acts before the pairing, so that a third deposit outside
    it does not spoil a pair.
    """
    singles = true_singles(events)
    singles = take(singles, is_line_end(singles, threshold_kev))
    if accepts:
        singles = take(singles, accepts(singles["energy_kev"]))
    singles = take(singles, np.argsort(singles["event_id"], stable=True))
    lines = pair_singles(singles, detector.placement)[0]
    ends = np.searchsorted(singles["event_id"], lines["event_id"]) + np.array([[0], [1]])
    decays = singles.get("decay_id", singles["event_id"])[ends]
    return lines, np.where(decays[0] == decays[1], singles["kind"][ends].max(axis=0), RANDOM)


def true_singles(events: Batch) -> Batch:
    """What a perfect `find_singles` would give, with each one's `kind`. Labels without energies have 511 keV."""
    rows, place = rows_in(events), events["first_position"]
    if "centroid" in events:  # where only an X-ray or an electron struck
        place = np.where(np.isnan(place), events["centroid"], place)
    deposit = events.get("deposit_kev", np.full(rows, 511, np.float32))
    piled = events.get("piled_kev", np.zeros(rows, np.float32))
    kinds = np.minimum(events.get("origin", np.zeros(rows, np.uint8)), RANDOM)
    common = {
        name: events[name] for name in ("event_id", "decay_id", "module", "time_ns", "gantry_deg") if name in events
    }
    first = common | {"position": place, "energy_kev": deposit, "kind": kinds}
    if "partner_deposit_kev" not in events:
        return first | {"energy_kev": deposit + piled}

    # In a ring, a later decay that outshines the partner takes its place. Its position is not kept, so it borrows
    # that of an unrelated event.
    is_piled, unrelated = piled > events["partner_deposit_kev"], np.roll(place, _UNRELATED_ROWS, axis=0)
    energy = np.maximum(piled, events["partner_deposit_kev"])
    second = common | {
        "position": np.where(is_piled[:, None], unrelated, events["partner_first_position"]),
        "energy_kev": energy,
        "kind": np.where(is_piled, RANDOM, kinds),
    }
    second["position"][deposit + energy < LEAST_PAIR_KEV] = np.nan
    return concatenate([first, second])
