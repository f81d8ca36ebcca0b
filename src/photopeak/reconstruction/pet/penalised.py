"""The default reconstruction: the most probable image under one prior, whose weight held-out lines choose."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.progress import progress
from photopeak.reconstruction.operators.projector import Block, LineProjector
from photopeak.reconstruction.pet.osem import osem_updates
from photopeak.reconstruction.pet.prior import TotalVariation, noise_of_update

_HELD_SHARE, _MOST_HELD = 0.1, 100_000
# That are tried, in units of an update's noise. A stronger prior erases what the data show. A weaker one lets the noise
# through, and predicts better only where the image makes up for a fault of the model.
_STRENGTHS = 3.0, 2.0
_MOST_CHECKS = 8  # at one weight, each before a leap
_UPDATES_PER_EDGES = 12  # after which the prior looks for clear edges again
_UPDATES_PER_LEAP, _MOMENTUM = 8, 0.75
_LAST_UPDATES = 72  # a cold region goes on emptying long after the held lines have ceased to notice


class Choice(NamedTuple):
    strength: float  # the prior's weight, over the noise of an update
    updates: int


class _Prediction(NamedTuple):
    logs: Array  # of the image's density at each held line
    expected: float  # held lines

    @property
    def likelihood(self) -> float:
        """Its logarithm."""
        return float(self.logs.sum(dtype=float)) - self.expected

    def beats(self, other: "_Prediction") -> bool:
        """Whether its log likelihood is higher by more than the standard error of the difference."""
        return self.likelihood - other.likelihood > math.sqrt(np.sum((self.logs - other.logs) ** 2, dtype=float))


class PenalisedOsem:
    """`noise` is that of an update's factor in a typical voxel of the subject, near the `start`."""

    def __init__(
        self, projector: LineProjector, blocks: Sequence[Block], sensitivity: Array, subsets: int, start: Array
    ) -> None:
        self._projector, self._blocks, self._sensitivity, self._subsets = projector, blocks, sensitivity, subsets
        self._start = start
        first, second = (projector.back_ratio(start, blocks, half, 2) for half in range(2))
        self.noise, local_noise = noise_of_update(start, sensitivity, first - second)
        self._prior = TotalVariation(sensitivity, local_noise)

    def run(self, choice: Choice) -> Array:
        """With the choice that was made for other lines of the same subject."""
        return self._finish(self._start, choice.strength, choice.updates)

    def refine(self, updates: int) -> Array:
        """A rough image, with a weight equal to the noise."""
        images = self._updates(self._start, 1, self._subsets)
        return next(itertools.islice(images, updates - 1, None))

    def choose_and_run(self) -> tuple[Array, Choice]:
        """Lower the weight, settling at each, while held lines are predicted clearly better; then go on with all."""
        with self._held_out() as (held, share), progress("Weighing the prior", len(_STRENGTHS)) as done:
            image = kept = self._start * np.float32(1 - share)
            chosen, best, made = _STRENGTHS[0], None, 0
            for stage, strength in enumerate(_STRENGTHS):
                updates = self._updates(image, strength, self._subsets, leaps=_MOST_CHECKS)
                latest = self._predict(image, held, share)
                for _ in range(_MOST_CHECKS):
                    for _ in range(_UPDATES_PER_LEAP):
                        image = next(updates)
                    made += _UPDATES_PER_LEAP
                    earlier, latest = latest, self._predict(image, held, share)
                    if not latest.beats(earlier):
                        break
                done(stage + 1)
                if best and not latest.beats(best):
                    break
                kept, chosen, best = image, strength, latest
        return self._finish(kept / np.float32(1 - share), chosen, _LAST_UPDATES), Choice(chosen, made + _LAST_UPDATES)

    def _finish(self, start: Array, strength: float, updates: int) -> Array:
        """The last updates take more and more lines each, since the image follows the noise of its last subset."""
        with progress("Reconstructing", updates) as done:
            image, made, subsets = start, 0, self._subsets
            while made < updates:
                count = updates - made if subsets == 1 else max(updates - made - subsets // 2 - 2, 0)
                leaps = (updates - made) // _UPDATES_PER_LEAP - 2  # the last must have time to settle
                for image in itertools.islice(self._updates(start, strength, subsets, leaps), count):  # noqa: B007
                    done(made := made + 1)
                start, subsets = image, subsets // 2
        return image

    def _updates(self, start: Array, strength: float, subsets: int, leaps: int = 0) -> Iterator[Array]:
        """One array, changed in place. With a wide blur it would take hundreds to converge, but for the `leaps`."""
        before, earlier = start * (self._sensitivity > 0), start
        updates = osem_updates(self._projector, self._blocks, self._sensitivity, start, subsets)
        for made, image in enumerate(updates, 1):
            if made % _UPDATES_PER_EDGES == 1:
                self._prior.spare_edges(before)
            self._prior.denoise(image, before, strength * self.noise)
            yield image
            if made % _UPDATES_PER_LEAP == 0 and made <= leaps * _UPDATES_PER_LEAP:
                earlier = _leap(image, earlier)
            before[...] = image

    def _predict(self, image: Array, held: list[Block], share: float) -> _Prediction:
        """`image` is of the lines that were not held."""
        scale = np.float32(1 / (1 - share))
        along = zip(self._projector.forward(image, held), held, strict=True)
        density = np.concatenate([scale * integrals + block.additive for integrals, block in along])
        floor = 1e-3 * density.sum() / max(len(density), 1) + 1e-30  # one stray line must not outweigh the rest
        return _Prediction(
            np.log(density + floor), float(share * scale * np.sum(image * self._sensitivity, dtype=float))
        )

    @contextmanager
    def _held_out(self) -> Iterator[tuple[list[Block], float]]:
        """Some lines, which have no weight meanwhile, and their share."""
        blocks, random = self._blocks, np.random.default_rng(0)
        lines = sum(len(block.endpoints) for block in blocks)
        share = min(_HELD_SHARE, _MOST_HELD / lines)
        rows = [np.sort(random.choice(len(b.endpoints), int(share * len(b.endpoints)), replace=False)) for b in blocks]
        held = [block.take(part) for block, part in zip(blocks, rows, strict=True)]
        share, additives = sum(map(len, rows)) / lines, [block.additive.copy() for block in blocks]
        for block, part in zip(blocks, rows, strict=True):
            block.additive[:] *= np.float32(1 - share)
            block.additive[part] = np.inf
        yield held, share
        for block, additive in zip(blocks, additives, strict=True):
            block.additive[:] = additive


def _leap(image: Array, earlier: Array) -> Array:
    """Nesterov's momentum, in the logarithm: carry the image on the way that it has come. Returns it as it was."""
    reached = image.copy()
    ratio = np.divide(image, earlier, out=np.ones_like(image), where=earlier > 0)
    image *= np.clip(ratio, 0.5, 2) ** np.float32(_MOMENTUM)
    return reached
