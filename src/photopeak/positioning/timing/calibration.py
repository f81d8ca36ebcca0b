"""Each channel's skew and time walk, from the coincidences of a point source, with no true times.

Less the gamma ray's flight, every stamp of a coincidence is the decay's unknown time, plus its channel's skew, plus a
delay that depends on its charge, plus the light's way to its sensor. That is linear in the unknowns. The decays' times
drop out when each coincidence's weighted mean is subtracted, and reweighted least squares gives the rest: a stamp's
weight follows the scatter at its charge, and falls as Cauchy's distribution does when it lies far out.
"""

import statistics
from typing import NamedTuple

import numpy as np

from photopeak._core.any_array import as_type, interpolate, library_of, look_up
from photopeak._core.arrays import Array
from photopeak.data.table import Batch
from photopeak.detector.model import Detector
from photopeak.positioning.timing.examples import Examples
from photopeak.positioning.timing.hits import depth_mm

_HITS, _KNOTS, _ROUNDS = 32, 8, 4
_CAUCHY_SCALE = 3.5  # median distances; it keeps 95% of the efficiency for normal errors
# Priors, which hold a channel that has few stamps or none near the others.
_SKEW_PRIOR_PS, _OWN_WALK_PRIOR_PS, _CURVE_PRIOR_PS = 1e4, 20.0, 1e5


class Delays(NamedTuple):
    skew_ps: Array  # [module, channel]
    log_charges: Array  # [knot]
    walk_ps: Array  # [knot]: of all channels
    own_walk_ps: Array  # [module, channel]: what each adds, for an e-fold charge above the middle knot's

    @classmethod
    def of_skews(cls, skew_ps: Array) -> "Delays":
        return cls(skew_ps, np.zeros(1), np.zeros(1), np.zeros_like(skew_ps))

    def removed_from(self, hits: Batch) -> Batch:
        number = as_type(hits["module"][:, None], "int64") * self.skew_ps.shape[1] + hits["channel"]
        skew_ps, own_walk_ps = (look_up(x.ravel(), number) for x in (self.skew_ps, self.own_walk_ps))
        knots = self.log_charges.tolist()
        log_charge = library_of(number).log(hits["charge"].clip(min=1e-30)).clip(knots[0], knots[-1])
        delay_ps = skew_ps + interpolate(log_charge, self.log_charges, self.walk_ps)
        delay_ps = delay_ps + own_walk_ps * (log_charge - statistics.median(knots))
        return hits | {"stamp_ps": as_type(hits["stamp_ps"] - delay_ps, "float32")}


def fit_delays(detector: Detector, pairs: Examples) -> Delays:
    from scipy import sparse  # slow to import
    from scipy.sparse.linalg import LinearOperator, cg

    hits, channels = pairs.hits, detector.modules * detector.channels
    end, slot = np.nonzero(hits["charge"][:, :_HITS] > 0)
    pair, channel = end // 2, hits["channel"][end, slot]
    late_ps = hits["stamp_ps"][end, slot] - hits["entrance_ps"][end].astype(float)
    log_charge = np.log(hits["charge"][end, slot].astype(float))
    dimmest, brightest = np.quantile(log_charge, [0.002, 0.998])
    knots = np.linspace(dimmest, brightest + 1e-6, _KNOTS)
    log_charge = log_charge.clip(knots[0], knots[-1])

    def one_in_each_row(values: Array, columns: Array, width: int) -> sparse.csr_array:
        return sparse.csr_array((values, (np.arange(len(end)), columns)), (len(end), width))

    number = hits["module"][end].astype(int) * detector.channels + channel
    below, above_share = np.divmod((log_charge - knots[0]) / (knots[1] - knots[0]) * (1 - 1e-9), 1)
    below = below.astype(int)
    way_mm = np.linalg.norm(hits["position"][end] - detector.readout.positions[channel], axis=1)
    geometry = np.column_stack([way_mm, depth_mm(detector.solid, hits["position"])[end]])
    parts = [
        one_in_each_row(np.ones(len(end)), number, channels),
        one_in_each_row(log_charge - np.median(knots), number, channels),
        one_in_each_row(1 - above_share, below, _KNOTS) + one_in_each_row(above_share, below + 1, _KNOTS),
        sparse.csr_array(geometry - geometry.mean(axis=0)),
    ]
    design = sparse.hstack(parts, "csr")
    priors = _SKEW_PRIOR_PS, _OWN_WALK_PRIOR_PS, _CURVE_PRIOR_PS, _CURVE_PRIOR_PS
    precision = np.repeat(np.array(priors) ** -2.0, [part.shape[1] for part in parts])

    weights, found = np.full(len(end), 1 / max(np.var(late_ps - late_ps[np.searchsorted(pair, pair)]), 1.0)), None
    for _ in range(_ROUNDS):
        shares = weights / np.bincount(pair, weights)[pair]

        def centred(values: Array, shares: Array = shares) -> Array:
            return values - np.bincount(pair, shares * values)[pair]

        def normal(x: Array, weights: Array = weights) -> Array:
            return design.T @ (weights * centred(design @ x)) + precision * x

        scales = sparse.diags_array(1 / (design.power(2).T @ weights + precision))
        target = design.T @ (weights * centred(late_ps))
        found, _ = cg(
            LinearOperator(scales.shape, normal, dtype=float), target, found, rtol=1e-5, maxiter=500, M=scales
        )
        weights = _weights(centred(late_ps - design @ found), shares, below)
    assert found is not None
    skew_ps, own_walk_ps = found[: 2 * channels].reshape(2, detector.modules, -1)
    is_seen = np.bincount(number, minlength=channels).reshape(skew_ps.shape) > 0
    walk_ps = found[2 * channels :][:_KNOTS]
    return Delays(np.where(is_seen, skew_ps - skew_ps[is_seen].mean(), 0), knots, walk_ps - walk_ps[-1], own_walk_ps)


def _weights(residuals: Array, shares: Array, charge_bin: Array) -> Array:
    """A stamp has pulled its coincidence's mean by its share, which makes its residual look smaller."""
    distances, scales = np.abs(residuals) / np.sqrt(np.maximum(1 - shares, 1e-6)), np.ones(len(residuals))
    for k in np.unique(charge_bin):
        scales[charge_bin == k] = max(np.median(distances[charge_bin == k]), 1.0)
    return 1 / (2 * scales**2 * (1 + (distances / (_CAUCHY_SCALE * scales)) ** 2))


def module_groups(pairs: Examples) -> list[list[int]]:
    """The sets of modules that coincidences tie together. Between two sets the skew stays unknown."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    first, second = pairs.hits["module"].reshape(-1, 2).T
    seen = np.unique(pairs.hits["module"])
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (seen[-1] + 1,) * 2)
    group = connected_components(links, directed=False)[1][seen]
    return [seen[group == k].tolist() for k in np.unique(group)]
