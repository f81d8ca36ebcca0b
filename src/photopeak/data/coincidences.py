"""Coincidence sorting: which events belong together, and the lines of response that they make."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.detector.placement import Placement, turned

# One photon that scatters across a ring's bore also makes two spots, but they add up to 511 keV. Such spots
# would be 4% of the lines, and under 1% of true pairs leave so little.
LEAST_PAIR_KEV = 1.2 * 511


class CoincidenceWindow:
    """An event that finds no window open opens one, and all that come within `window_ns` of it are in coincidence.

    Give it each batch in turn, in the order of time.
    """

    def __init__(self, window_ns: float) -> None:
        self._window_ns, self._opened_ns, self._opener_id = window_ns, -np.inf, 0

    def ids(self, times_ns: Array, own_ids: Array) -> Array:
        """For each event, the id of the one that opened its window."""
        times, ids = np.append(self._opened_ns, times_ns), np.append(self._opener_id, own_ids)
        closing_ns = times + self._window_ns
        # After a gap, an event opens a window whatever came before. From those, walk on to the next that find none.
        opens = np.concatenate([[True], times[1:] > closing_ns[:-1], [True]])
        walking = np.flatnonzero(opens[:-1] & ~opens[1:])
        while len(walking):
            following = np.searchsorted(times, closing_ns[walking], "right")
            walking = following[~opens[following]]
            opens[walking] = True
        opener = np.maximum.accumulate(np.where(opens[:-1], np.arange(len(times)), 0))
        self._opened_ns, self._opener_id = times[opener[-1]], ids[opener[-1]]
        return ids[opener[1:]]


def whole_events(batches: Iterable[Batch], last_start: Callable[[Batch], int]) -> Iterator[Batch]:
    """The batches again, with each one's last event, which may go on, moved to the next."""
    tail: Batch | None = None
    for batch in batches:
        batch = batch if tail is None else concatenate([tail, batch])
        start = last_start(batch)
        tail = take(batch, slice(start, None))
        if start:
            yield take(batch, slice(start))
    if tail is not None:
        yield tail


def whole_coincidences(singles: Iterable[Batch]) -> Iterator[Batch]:
    """Regrouped so that no `event_id` lies in two batches. The ids must rise from batch to batch."""
    ordered = (take(batch, np.argsort(batch["event_id"], stable=True)) for batch in singles if rows_in(batch))
    return whole_events(ordered, lambda batch: int(np.searchsorted(batch["event_id"], batch["event_id"][-1])))


def is_line_end(singles: Batch, threshold_kev: float) -> Array:
    return (singles["energy_kev"] >= threshold_kev) & np.isfinite(singles["position"]).all(axis=1)


def pair_ends(singles: Batch) -> tuple[Batch, dict[str, int]]:
    """The two singles of each `event_id` that has exactly two, as neighbours; and a count of those left over."""
    singles = take(singles, np.argsort(singles["event_id"], stable=True))
    _, starts, sizes = np.unique(singles["event_id"], return_index=True, return_counts=True)
    first = starts[sizes == 2]
    return take(singles, np.column_stack([first, first + 1]).ravel()), {
        "singles_without_partner": int(np.sum(sizes == 1)),
        "singles_in_multiples": int(sizes[sizes > 2].sum()),
    }


def pair_singles(singles: Batch, placement: Placement) -> tuple[Batch, dict[str, int]]:
    """A line for each pair of `pair_ends`, and its count of the singles left over."""
    ends, left_over = pair_ends(singles)
    turns, points = placement.rotations[ends["module"]], placement.to_scanner(ends["position"], ends["module"])
    if "gantry_deg" in ends:
        points = turned(points, ends["gantry_deg"])
        turns = turned(turns.transpose(0, 2, 1), ends["gantry_deg"][:, None]).transpose(0, 2, 1)
    lines = {"endpoints": points.reshape(-1, 6).astype(np.float32), "energies_kev": ends["energy_kev"].reshape(-1, 2)}
    if "sigma" in ends:
        sigmas = np.sqrt(np.einsum("nij,nj->ni", turns**2, ends["sigma"] ** 2))
        lines["sigmas"] = sigmas.reshape(-1, 6).astype(np.float32)
    lines |= {name: ends[name][::2] for name in ("event_id", "time_ns", "gantry_deg") if name in ends}
    if "arrival_ps" in ends and "time_ns" in ends:
        # The two parts are subtracted apart, since an hour's clock has too few digits left for their sum.
        tof_ps = (
            1000 * (ends["time_ns"][::2] - ends["time_ns"][1::2]) + ends["arrival_ps"][::2] - ends["arrival_ps"][1::2]
        )
        lines["tof_ps"] = tof_ps.astype(np.float32)
        if "arrival_sigma_ps" in ends:
            lines["tof_sigma_ps"] = np.hypot(ends["arrival_sigma_ps"][::2], ends["arrival_sigma_ps"][1::2])
    return lines, left_over
