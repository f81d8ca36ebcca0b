"""Directions of a scan whose counts belong somewhere else, as when a stage has not moved or a log has a wrong row."""

import numpy as np
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak.data.sky_grid import spacing_deg

_NEAR = 8
_STEPS = 2.0  # a pattern is a stranger if even its closest neighbour's is this many usual steps away


def misplaced_directions(directions: Array, rates: Array, seconds: Array) -> dict[int, int]:
    """For each direction that is unlike all its neighbours and just like another one, that other one.

    Patterns are compared by their Hellinger distance, in which Poisson noise is the same everywhere.
    """
    if len(directions) < 3 * _NEAR:
        return {}
    totals = rates.sum(axis=1, keepdims=True, dtype=float) + 1e-30
    shapes = np.sqrt(rates / totals)
    near = KDTree(directions).query(directions, _NEAR + 1)[1][:, 1:]
    apart = np.column_stack([np.sum((shapes - shapes[column]) ** 2, axis=1) for column in near.T])
    steps = np.median(apart, axis=1)
    usual = np.maximum(np.median(steps[near], axis=1), np.median(steps))
    # Chance moves a pattern this far, in whichever few ways the first estimate has kept, about once in a million.
    usual = usual + 2 / (totals * seconds)[:, 0]
    found, nearby = {}, np.cos(np.radians(min(_STEPS * 1.5 * spacing_deg(directions), 60)))
    # The second closest, so that two wrong rows side by side do not vouch for each other.
    for k in np.flatnonzero(np.sort(apart, axis=1)[:, 1] > _STEPS**2 * usual):
        distances = np.sum((shapes - shapes[k]) ** 2, axis=1)
        distances[directions @ directions[k] > nearby] = np.inf
        twin = int(distances.argmin())
        if distances[twin] < usual[twin] and np.median(apart[twin]) < _STEPS**2 * usual[twin]:
            found[int(k)] = twin
    return found
