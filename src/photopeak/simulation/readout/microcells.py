"""A SiPM's charge, by Monte Carlo of its single avalanches.

Photons arrive with the scintillator's decay time, in random cells, among dark counts. Each avalanche starts
a Poisson number of others in neighbouring cells (crosstalk) and later in its own (afterpulses). One that comes
before its cell has recovered is smaller. The charge is what falls in the gate, in units of one whole pulse.
"""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.schema import Sensor

_NEIGHBOURS = np.array([(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b])
_DARK_LEAD_IN_FALL_TIMES = 5  # earlier pulses leave under 1% of their charge in the gate


def cell_count(sensor: Sensor) -> int:
    return sensor.cells or max(round((sensor.active_mm / 0.05) ** 2), 16)


def mean_dark_counts(sensor: Sensor) -> float:
    """That can leave charge in one gate."""
    return sensor.dark_counts_per_ns * (sensor.gate_ns + _DARK_LEAD_IN_FALL_TIMES * sensor.fall_ns)


def sample_charges(
    sensor: Sensor, decay_ns: float, photons: int, side: int, trials: int, random: np.random.Generator
) -> Array:
    """The charge in each trial, on a patch of side x side cells that wraps round."""
    dark = random.poisson(mean_dark_counts(sensor) * side**2 / cell_count(sensor), trials)
    trial = np.concatenate([np.repeat(np.arange(trials), photons), np.repeat(np.arange(trials), dark)])
    earliest = -_DARK_LEAD_IN_FALL_TIMES * sensor.fall_ns
    time = np.concatenate(
        [random.exponential(decay_ns, trials * photons), random.uniform(earliest, sensor.gate_ns, dark.sum())]
    )
    generations = [(trial, time, random.integers(side, size=(len(trial), 2)))]
    while len(generations[-1][0]):
        trial, time, place = generations[-1]
        # A Poisson number for each parent is a Poisson number in all, with parents picked at random.
        beside, later = (
            random.integers(len(trial), size=random.poisson(p * len(trial)))
            for p in (sensor.crosstalk, sensor.afterpulse)
        )
        moved = (place[beside] + _NEIGHBOURS[random.integers(8, size=len(beside))]) % side
        delayed = time[later] + random.exponential(random.choice(sensor.afterpulse_ns, len(later)))
        generations.append(
            (
                trial[np.concatenate([beside, later])],
                np.concatenate([time[beside], delayed]),
                np.concatenate([moved, place[later]]),
            )
        )
    trial, time, place = map(np.concatenate, zip(*generations, strict=True))

    cell = (trial * side + place[:, 0]) * side + place[:, 1]
    order = np.argsort(time)
    order = order[np.argsort(cell[order], stable=True)]
    trial, time, is_first = trial[order], time[order], np.diff(cell[order], prepend=-1) != 0
    since = np.arange(len(time)) - 1
    if sensor.recovery_from == "first":
        since = np.maximum.accumulate((since + 1) * is_first)
    size = -np.expm1(-np.where(is_first, np.inf, time - time[since]) / sensor.recovery_ns)
    size *= random.normal(1, sensor.cell_gain_spread, len(size))
    return np.bincount(
        trial, size * (_still_to_come(sensor, -time) - _still_to_come(sensor, sensor.gate_ns - time)), trials
    )


def _still_to_come(sensor: Sensor, age_ns: Array) -> Array:
    """The share of a pulse's charge after this age. A pulse is the difference of two exponentials."""
    age, rise, fall = np.maximum(age_ns, 0), sensor.rise_ns, sensor.fall_ns
    return (fall * np.exp(-age / fall) - rise * np.exp(-age / rise)) / (fall - rise)


def patch_side(sensor: Sensor, photons: float, most_avalanches: int) -> int:
    """The side of a patch that sees about `most_avalanches`, if the whole sensor gets these photons."""
    share = min(most_avalanches / max(photons + mean_dark_counts(sensor), 1), 1)
    return max(round(math.sqrt(cell_count(sensor) * share)), 4)
