"""Forced detection through a parallel-hole collimator, with events that need no weights.

Directions are stratified. A narrow cone along the holes holds one in so many of all directions, so one primary in so
many is drawn within it, each with a history of its own. The other primaries are drawn outside it, where nearly all
end in the septa, and neighbours share a history. Every mean is then the unforced one, penetration, scatter and
fluorescence included. The price is the noise of what comes from outside the cone: it has fewer histories behind it.
"""

import math
from collections.abc import Callable

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.model import Detector
from photopeak.detector.parts import HoleLattice
from photopeak.detector.placement import rotation_matrix
from photopeak.simulation.gamma.transport import Transport
from photopeak.simulation.sources.emitters import CONE

SHARING = (
    32  # primaries to a history. If 5% of the counts come from outside the cone, that gives least noise for the time
)
_CONE = 2.0  # its half angle over the hole's size in lengths: that takes in the hole's corners and the nearest septa
_FIRST_SHARED = 1 << 52  # the number of a history seeds it, so the two strata must not have one in common


class ForcedDetection:
    def __init__(self, detector: Detector, transport: Transport) -> None:
        axis, half_angle = _acceptance(detector)
        if transport.source.background_share:
            raise InputError("source: forced_detection gives no times, which acquisition.background needs. Remove one.")
        self._period = max(int(2 / (1 - math.cos(half_angle))), 2)
        half_angle = math.acos(1 - 2 / self._period)
        self._inside = _aimed(transport, axis, half_angle)
        self._outside = _aimed(transport, -axis, math.pi - half_angle)

    def deposits(self, find_deposits: Callable[..., Array], seed: int, purpose: int, primaries: range) -> Array:
        """The deposits of these primaries, in order."""
        start, stop = primaries.start, primaries.stop
        in_cone = range(math.ceil(start / self._period), math.ceil(stop / self._period))
        own = find_deposits(self._inside, seed, purpose, in_cone)
        own["primary"] *= self._period

        histories = range(_FIRST_SHARED + start // SHARING, _FIRST_SHARED + math.ceil(stop / SHARING))
        shared = np.repeat(find_deposits(self._outside, seed, purpose, histories), SHARING)
        numbers = (shared["primary"] - _FIRST_SHARED) * SHARING + np.arange(len(shared)) % SHARING
        shared["primary"] = numbers
        shared = shared[(start <= numbers) & (numbers < stop) & (numbers % self._period > 0)]

        deposits = np.concatenate([own, shared], dtype=own.dtype)
        return deposits[np.argsort(deposits["primary"], stable=True)]


def _acceptance(detector: Detector) -> tuple[Array, float]:
    """The direction of the collimator's holes in the scanner's frame, and the half angle of the cone about it."""
    description = detector.description
    for part in description.parts:
        if isinstance(part.holes, HoleLattice):
            axes = detector.placement.rotations @ rotation_matrix(part.rotate_deg)[:, 1]
            if description.acquisition.gantry_deg or not np.allclose(axes, axes[0]):
                raise InputError(
                    f"source: forced_detection aims one way, and the collimators of {detector.origin} look in several. "
                    "Simulate one head at one angle, or remove it."
                )
            front, back = part.drilled_mm
            return axes[0], math.atan(_CONE * part.holes.size_mm / (back - front))
    raise InputError(
        f"source: forced_detection needs a parallel-hole collimator, and {detector.origin} has no part whose holes "
        'are of kind = "lattice". Remove it.'
    )


def _aimed(transport: Transport, axis: Array, half_angle: float) -> Transport:
    emitters = transport.source.emitters.copy()
    emitters["spread"], emitters["direction"], emitters["half_angle"] = CONE, axis, half_angle
    return transport._replace(source=transport.source._replace(emitters=emitters))
