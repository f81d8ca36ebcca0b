"""Forced detection of an isotropic source, with events that need no weights.

Directions are stratified about an axis. A cone holds one in so many of all directions, so one primary in so many is
drawn within it, with a history of its own. The cone lies along a parallel-hole collimator's holes, or else takes in the
whole detector. Primaries that can meet nothing are skipped. The rest nearly all end in the septa, or in a phantom, and
neighbours among them share a history.

Every mean is then the unforced one, penetration, scatter and fluorescence included. The price is the noise of what
comes from outside the cone: it has fewer histories behind it.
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
from photopeak.simulation.sources.emitters import CONE, Emitters

_SHARING = 32  # primaries to a history. That gives about the least noise for the time, if 4% of counts come that way
_CONE = 1.5  # its half angle over the hole's size in lengths: that takes in the corners even of a square hole
_FIRST_SHARED = 1 << 52  # the number of a history seeds it, so the two strata must not have one in common


class ForcedDetection:
    """Primaries come in periods. The first of each lies in the cone, the next few share, and the others miss."""

    def __init__(self, detector: Detector, transport: Transport) -> None:
        if transport.source.background_share or detector.description.acquisition.gantry_deg:
            raise InputError(
                "source: forced_detection goes with neither acquisition.background nor acquisition.gantry_deg. "
                "Remove one."
            )
        hull = detector.placement.copies(detector.hull).reshape(-1, 3)
        ways = (hull[:, None] - _source_corners(transport.source)).reshape(-1, 3)
        holes = _collimator(detector)
        axis = holes[0] if holes else _unit(ways.mean(axis=0))
        # A cone of under 90 degrees is convex, so it need only hold the ways from corner to corner.
        widest = float((_unit(ways) @ axis).min())
        widest = widest if widest > 0 else -1.0
        self._period = max(int(1 / _share(holes[1] if holes else widest)), 1)
        useful = 1.0 if len(transport.matter.phantom) else _share(widest)
        self._sharers = max(math.ceil(useful * self._period - 1e-9) - 1, 0)
        inner, outer = 1 - 2 / self._period, 1 - 2 * (1 + self._sharers) / self._period
        self._inside, self._outside = _aimed(transport, axis, 1.0, inner), _aimed(transport, axis, inner, outer)

    @property
    def primaries_per_history(self) -> float:
        return self._period / (1 + self._sharers / _SHARING)

    def deposits(self, find_deposits: Callable[..., Array], seed: int, purpose: int, primaries: range) -> Array:
        """The deposits of these primaries, in order."""
        start, stop, period, sharers = primaries.start, primaries.stop, self._period, self._sharers
        own = find_deposits(self._inside, seed, purpose, range(-(-start // period), -(-stop // period)))
        own["primary"] *= period
        if not sharers:
            return own

        # The sharers are counted on their own, through the periods.
        first, last = (p // period * sharers + min(max(p % period - 1, 0), sharers) for p in (start, stop))
        histories = range(_FIRST_SHARED + first // _SHARING, _FIRST_SHARED - (-last // _SHARING))
        shared = np.repeat(find_deposits(self._outside, seed, purpose, histories), _SHARING)
        numbers = (shared["primary"] - _FIRST_SHARED) * _SHARING + np.arange(len(shared)) % _SHARING
        shared["primary"] = numbers // sharers * period + numbers % sharers + 1

        deposits = np.concatenate([own, shared[(first <= numbers) & (numbers < last)]], dtype=own.dtype)
        return deposits[np.argsort(deposits["primary"], stable=True)]


def _share(cosine: float) -> float:
    """Of all directions, within a cone."""
    return max((1 - cosine) / 2, 1e-9)


def _unit(vectors: Array) -> Array:
    """Along the last axis. A vector of no length has no direction, and any will do."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(lengths > 1e-9, vectors / np.maximum(lengths, 1e-9), [0.0, 1.0, 0.0])


def _source_corners(source: Emitters) -> Array:
    """Of a box that holds all the activity."""
    centres, reach = source.sites["centre"], np.abs(source.emitters["half_edges"]).sum(axis=1).max(axis=0)
    bounds = np.column_stack([centres.min(axis=0) - reach, centres.max(axis=0) + reach])
    return np.stack(np.meshgrid(*bounds), axis=-1).reshape(-1, 3)


def _collimator(detector: Detector) -> tuple[Array, float] | None:
    """The direction of any parallel holes in the scanner's frame, and the cosine of the cone about it."""
    for part in detector.description.parts:
        if isinstance(part.holes, HoleLattice):
            own = rotation_matrix(part.rotate_deg)[:, 1]
            middle = part.shift_mm + np.mean(part.drilled_mm) * own
            axes = detector.placement.rotations @ own * (1 if (detector.solid.centre - middle) @ own > 0 else -1)
            if not np.allclose(axes, axes[0]):
                raise InputError(
                    f"source: forced_detection aims one way, and the collimators of {detector.origin} look in several. "
                    "Simulate one head at a time, or remove it."
                )
            return axes[0], math.cos(math.atan(_CONE * part.holes.size_mm / np.ptp(part.drilled_mm)))
    return None


def _aimed(transport: Transport, axis: Array, inner_cosine: float, outer_cosine: float) -> Transport:
    emitters = transport.source.emitters.copy()
    emitters["spread"], emitters["direction"], emitters["cosines"] = CONE, axis, (inner_cosine, outer_cosine)
    return transport._replace(source=transport.source._replace(emitters=emitters))
