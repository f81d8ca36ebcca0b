"""The default denoiser: several estimates of a scan's expected counts, mixed as its own counts favour.

On the square-root scale Poisson noise is white, so low rank applies there. Fisher scoring from the previous
estimate, in place of a root of the raw counts, keeps that true down to a small fraction of a count. Each
estimate is made twice, the second time without a random tenth of the events. The difference shows how much
noise it follows, which gives an unbiased measure of any mixture's error (Hudson's identity).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak._core.parallel import ordered_map
from photopeak.calibration.exposure import Exposure
from photopeak.calibration.low_rank import Blocks
from photopeak.calibration.reference_fit import ReferenceFit

_KEPT = 0.9
_ANSCOMBE, _DARK = 0.375, 0.03  # counts added under the root: of raw counts, and of an estimate
_DIVISIONS = 1, 2, 10  # in each round
_LEAST_REFERENCE_SHARE = 0.15  # one that does not fit at all can get a smaller share by chance
_LEAST_SHARE = 0.02  # an estimate that gets less is not made again


class Restored(NamedTuple):
    rates: Array
    error: float  # expected, as a share of the raw counts' noise
    reference_share: float
    pointing_error: float  # the same, of the noise that looks like a turn of the source


def restore(
    directions: Array, exposure: Exposure, reference_fit: ReferenceFit | None, seed: int, threads: int | None
) -> Restored:
    """No direction may be there twice."""
    pair = exposure, exposure.split(_KEPT, np.random.default_rng(seed))[0]
    pilots: list[Array | None] = [None, None]
    rates, patches = exposure.rates, _patch_sizes(len(directions))
    for stage, divisions in enumerate(_DIVISIONS, 1):
        blocks = Blocks(directions, exposure.seconds, rates, seed + stage)
        estimate = partial(_estimates, blocks, divisions, patches, reference_fit if stage == len(_DIVISIONS) else None)
        made = list(ordered_map(estimate, zip(pair, pilots, strict=True), threads))
        pilot, own = made[0][0] if pilots[0] is None else pilots[0], 3 + len(patches)
        shares, error = _mixture(pair, made, pilot)
        if 0 < shares[own:].sum() < _LEAST_REFERENCE_SHARE:
            shares, error = _mixture(pair, [found[:own] for found in made], pilot)
            shares = np.pad(shares, (0, len(made[0]) - own))
        mixed = [np.tensordot(shares.astype(np.float32), found, 1) for found in made]
        rates, pilots = mixed[0] / exposure.seconds, [*mixed]
        smooth, from_reference = shares[3:own], shares[own:]
        if stage > 1:
            patches = [size for size, share in zip(patches, smooth, strict=True) if share > _LEAST_SHARE]
    return Restored(rates, error, float(from_reference.sum()), max(_pointing_error(directions, pair, mixed), error))


def _pointing_error(directions: Array, pair: tuple[Exposure, Exposure], made: list[Array]) -> float:
    """Low rank cannot remove noise that looks like a neighbouring direction, so more of that is left than of the rest.

    A well-weighted filter's squared error is the share of the noise that it follows. Here that share is taken
    along the differences between each direction's pattern and its neighbours'.
    """
    whole, part = pair
    if len(directions) < 2:
        return 1.0
    weights, rates = 1 / np.sqrt(made[0] + whole.background + 0.3), made[0] / whole.seconds
    raw, kept = (whole.counts - part.counts / _KEPT) * weights, (made[0] - made[1] / _KEPT) * weights
    own = made[0] * weights
    own /= np.linalg.norm(own, axis=1, keepdims=True) + 1e-20
    followed = noise = 1e-30
    for near in KDTree(directions).query(directions, list(range(2, min(len(directions), 6) + 1)))[1].T:
        turn = (rates[near] - rates) * weights
        turn -= own * np.sum(turn * own, axis=1, keepdims=True)
        turn /= np.linalg.norm(turn, axis=1, keepdims=True) + 1e-20
        along = np.sum(turn * raw, axis=1, dtype=float)
        followed, noise = followed + along @ np.sum(turn * kept, axis=1), noise + along @ along
    return float(np.sqrt(np.clip(followed / noise, 1e-4, 1)))


def first_estimate(directions: Array, exposure: Exposure) -> Array:
    """Rates with less noise, and with each direction's and each bin's own level."""
    blocks = Blocks(directions, exposure.seconds, exposure.rates, 0)
    first = _on_root_scale(exposure, None, [blocks.whole])[0]
    return _on_root_scale(exposure, first, [blocks.whole])[0] / exposure.seconds


def _patch_sizes(directions: int) -> list[int]:
    """From all the directions down to a few dozen."""
    return [directions // 4**k for k in range(12) if directions // 4**k >= 40 or (k == 0 and directions >= 6)][-5:]


def _estimates(
    blocks: Blocks,
    divisions: int,
    patches: list[int],
    reference_fit: ReferenceFit | None,
    job: tuple[Exposure, Array | None],
) -> list[Array]:
    """The raw counts; low rank as a whole and in blocks; the same smoothed over `patches`; and the reference's."""
    exposure, pilot = job
    smooth = [partial(blocks.smooth, patch=size, divisions=min(divisions, 5)) for size in patches]
    found = _on_root_scale(exposure, pilot, [blocks.whole, partial(blocks.local, divisions=divisions), *smooth])
    if reference_fit is not None and pilot is not None:
        found += _from_reference(exposure, pilot, reference_fit, blocks)
    return [np.maximum(exposure.counts - exposure.background, 0), *found]


def _offset(exposure: Exposure, counts: float) -> Array:
    """What lies under the root beside the source's counts. It goes with the exposure, so the rank stays low."""
    background = exposure.background.sum(axis=0) / exposure.seconds.sum()
    return (background + np.float32(counts / np.median(exposure.seconds))) * exposure.seconds


def _on_root_scale(exposure: Exposure, pilot: Array | None, methods: list[Callable[[Array], Array]]) -> list[Array]:
    net = exposure.counts - exposure.background
    if pilot is None:
        roots = 2 * np.sqrt(np.maximum(net + _offset(exposure, _ANSCOMBE), 0))
        offset = _offset(exposure, _ANSCOMBE - 0.25)  # a mean of roots falls short of the mean's root
    else:
        offset = _offset(exposure, _DARK)
        noise = np.sqrt(pilot + offset)
        roots = 2 * noise + (net - pilot) / noise
    return [np.maximum(np.maximum(method(roots), 0) ** 2 / 4 - offset, 0) for method in methods]


def _from_reference(exposure: Exposure, pilot: Array, reference_fit: ReferenceFit, blocks: Blocks) -> list[Array]:
    """The fitted reference, alone and with what low rank finds in its residuals."""
    fitted = reference_fit.fit(exposure, pilot)
    noise = np.sqrt((fitted + pilot) / 2 + _offset(exposure, _DARK))
    residuals = (exposure.counts - exposure.background - fitted) / noise
    return [fitted, *(np.maximum(fitted + noise * x, 0) for x in (blocks.whole(residuals), blocks.local(residuals, 4)))]


def _mixture(pair: tuple[Exposure, Exposure], made: list[list[Array]], pilot: Array) -> tuple[Array, float]:
    """The shares that give the least expected error, and that error over the raw counts'."""
    whole, part = pair
    weights = 1 / np.sqrt((pilot + made[0][1]) / 2 + whole.background + 0.3, dtype=np.float32)
    nudge = ((_KEPT * whole.counts - part.counts) * weights**2 / (1 - _KEPT)).ravel()
    followed = np.array(
        [np.sum((a - b / np.float32(_KEPT)).ravel() * nudge, dtype=float) for a, b in zip(*made, strict=True)]
    )
    misses = np.array([((found - whole.counts + whole.background) * weights).ravel() for found in made[0]])
    noise = np.sum(whole.counts * weights**2, dtype=float)
    # Scaled by the raw counts' own, which is known exactly, so that the split's luck cancels.
    raw = np.sum((whole.counts - part.counts / np.float32(_KEPT)).ravel() * nudge, dtype=float)
    followed = followed / raw if raw > 0 else np.eye(len(followed))[0]
    products = sum(x.astype(float) @ x.T for x in np.array_split(misses, misses.shape[1] // 65536 + 1, axis=1)) / noise
    size = np.sqrt(np.maximum(np.diag(products), 1))  # a poor reference misses by far
    fit = minimize(
        lambda x: ((a := x / size) @ products @ a + 2 * followed @ a - 1, 2 * (products @ a + followed) / size),
        np.eye(len(size))[0],
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * len(size),
        constraints={"type": "eq", "fun": lambda x: np.sum(x / size) - 1},
        tol=1e-8,
    )
    return fit.x.clip(0) / size, float(np.sqrt(np.clip(fit.fun, 0, 1)))
