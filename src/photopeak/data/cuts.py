"""What a selection of rows does to their `Acquisition`.

A mask does not say what it cut on, so that is read from what it dropped. The model is that it drops rows at random.
A stretch of time, or an end of the spectrum, that it empties beyond what chance would is then a cut on time or on
energy. The rest is an even loss.
"""

import math
from dataclasses import replace

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.acquisition import Acquisition, merged_spans

_CHANCE = 1e-4  # that a random selection is taken for a cut


def after_cut(acquisition: Acquisition, keep: Array, times_ns: Array | None, energies_kev: Array | None) -> Acquisition:
    """`energies_kev` is [row, end]. Rows without times are taken to be in the order of their times."""
    if keep.all() or not keep.any():
        return acquisition
    if times_ns is not None and np.isfinite(times_ns).all():
        acquisition, is_explained = _cut_by_time(acquisition, keep, times_ns)
    else:
        is_explained = _in_runs(_emptied_runs(keep), len(keep))
        acquisition = _shortened(acquisition, 1 - float(is_explained.mean()))
    keep = keep[~is_explained]
    if energies_kev is not None:
        acquisition, keep = _cut_by_energy(acquisition, keep, energies_kev[~is_explained])
    return replace(acquisition, kept_share=acquisition.kept_share and acquisition.kept_share * float(keep.mean()))


def _longest_by_chance(keep: Array, places: int) -> float:
    """The most rows in a row that chance would drop, at any of so many `places`, if it drops them as in `keep`."""
    dropping = (np.count_nonzero(~keep) + 1) / (len(keep) + 2)  # Laplace's rule
    return math.log(_CHANCE / places) / math.log(dropping)


def _emptied_runs(keep: Array) -> Array:
    """[run, 2]: from and to."""
    runs = np.flatnonzero(np.diff(keep, prepend=True, append=True)).reshape(-1, 2)
    successors = keep[1:][keep[:-1]]  # of kept rows, so that the long runs themselves hardly count
    return runs[runs[:, 1] - runs[:, 0] > _longest_by_chance(successors, len(successors) + 1)]


def _in_runs(runs: Array, rows: int) -> Array:
    is_inside = np.zeros(rows, bool)
    for start, stop in runs:
        is_inside[start:stop] = True
    return is_inside


def _shortened(acquisition: Acquisition, share: float) -> Acquisition:
    seconds, decays = acquisition.seconds, acquisition.decays
    return replace(acquisition, seconds=seconds and seconds * share, decays=decays and decays * share)


def _cut_by_time(acquisition: Acquisition, keep: Array, times_ns: Array) -> tuple[Acquisition, Array]:
    order = np.argsort(times_ns, stable=True)
    times, runs = times_ns[order].astype(float), _emptied_runs(keep[order])
    whole, is_explained = acquisition.timed(float(times[0]), float(times[-1])), np.zeros(len(keep), bool)
    if not (len(runs) and whole.seconds and whole.elapsed_s and whole.start_ns is not None):
        return acquisition, is_explained
    is_explained[order] = _in_runs(runs, len(keep))
    start, end = whole.start_ns, whole.start_ns + 1e9 * whole.elapsed_s
    # A cut lies half way between the rows on either side of it.
    edges = np.concatenate([[start], (times[1:] + times[:-1]) / 2, [end]])
    pauses = merged_spans([*map(tuple, edges[runs].tolist()), *whole.pauses_ns])
    if pauses[0][0] <= start:
        start = pauses.pop(0)[1]
    if pauses and pauses[-1][1] >= end:
        end = pauses.pop()[0]
    seconds = (end - start - sum(stop - begin for begin, stop in pauses)) / 1e9
    return replace(_shortened(whole, seconds / whole.seconds), start_ns=start, pauses_ns=tuple(pauses)), is_explained


def _cut_by_energy(acquisition: Acquisition, keep: Array, energies_kev: Array) -> tuple[Acquisition, Array]:
    """Returns `keep` without the rows that the cut explains."""
    low, high = float(energies_kev[keep].min()), float(energies_kev[keep].max())
    is_below, is_above = energies_kev.min(axis=1) < low, energies_kev.max(axis=1) > high
    longest = _longest_by_chance(keep[~is_below & ~is_above], 2)
    is_explained = np.zeros(len(keep), bool)
    if np.count_nonzero(is_below) > longest:
        acquisition, is_explained = replace(acquisition, threshold_kev=max(low, 0)), is_below
    if np.count_nonzero(is_above) > longest:
        acquisition, is_explained = acquisition.within((acquisition.lowest_kev or 0, high)), is_explained | is_above
    return acquisition, keep[~is_explained]
