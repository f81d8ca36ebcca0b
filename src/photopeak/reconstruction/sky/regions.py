"""How far from its fitted direction a source may truly lie."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri

from photopeak._core.arrays import Array
from photopeak.data.scan import angle_between_deg
from photopeak.data.sky_grid import tangents
from photopeak.reconstruction.sky.fit import Fit
from photopeak.reconstruction.sky.least_squares import effective_rank, orthonormal, without
from photopeak.reconstruction.sky.search import Search

# An even sample of the normal distribution in a plane: a sunflower spiral.
_RANKS = np.arange(400) + 0.5
_NORMAL = np.sqrt(-2 * np.log(_RANKS / 400)) * np.array([np.cos(2.39996 * _RANKS), np.sin(2.39996 * _RANKS)])
# Errors of interpolation have long tails, since most come from a few kinks. Their scale is log-normal.
_SCALES = np.exp(0.7 * ndtri(_RANKS * np.sqrt(2) % 1))
_AT_EDGE_DEG = 1e-3
_BEYOND = 2.0  # degrees added for each degree past the edge of the scan, where the patterns may change more slowly


class Region(NamedTuple):
    radii_deg: Array  # that hold 68% and 95%
    significance: float
    strength_error: float
    outside: float  # the chance that it lies beyond the scanned directions


def region_of(fit: Fit, source: int, interpolation: list[Array], foreign_share: float) -> Region:
    """From the posterior, with an even prior: normal near the fit, and summed over the nodes further out.

    The nodes catch what a normal law misses in a weak source: long tails, and other places that fit as well.
    Some of the error of `interpolation` looks like a turn of its source, or like another source, and so leaves no
    residual. As much is taken to lie that way as lies in any other of the ways that it spreads over. The same
    goes for a foreign pattern, whose RMS is `foreign_share` of the counts'.
    """
    patterns, noise, at = fit.patterns, fit.noise, fit.directions[source]
    turns = [2 * source, 2 * source + 1]
    others = np.vstack([np.delete(fit.own, source, axis=0), fit.diffuse, np.delete(fit.turning, turns, axis=0)])
    basis = orthonormal(noise.whiten(others))
    net, own, turning = (without(basis, noise.whiten(x)) for x in (fit.net, fit.own[source], fit.turning[turns]))
    size = np.linalg.norm(own) + 1e-300
    score, slopes = float(own @ net / size), without(own[None] / size, turning)
    is_measured = np.array(patterns.grid.shape) > 1  # a ring says nothing of theta
    prior = np.diag(np.where(is_measured, 1, 1e16))
    covariance = np.linalg.inv(slopes @ slopes.T + prior)
    # At the edge of the scan the fit has stopped short of its optimum.
    shift = covariance @ slopes @ net
    wanted = _turned(at, shift[None])
    beyond = angle_between_deg(wanted, patterns.within(wanted))[0]
    errors = [x / fit.counting_sigma for x in interpolation]
    powers = np.array([np.sum(x**2) for x in errors])
    plain = without(orthonormal(fit.own[[source]] / fit.counting_sigma), fit.turning[turns] / fit.counting_sigma)
    foreign = foreign_share**2 * fit.seen.sum() ** 2 / np.sum(fit.counting_sigma**2) / patterns.rank
    unseen = np.linalg.inv(plain @ plain.T + prior) * (
        powers[source] / min(effective_rank(errors[source]), patterns.rank) + foreign
    )
    spreads = np.linalg.cholesky(covariance + _SCALES[:, None, None] ** 2 * unseen)
    offsets = shift * (beyond > _AT_EDGE_DEG) + (spreads @ _NORMAL.T[..., None])[..., 0]
    spots = _turned(at, offsets)
    past_deg = angle_between_deg(spots, patterns.within(spots)) * is_measured.all()
    arcs, reach = np.degrees(np.linalg.norm(offsets, axis=1)) + _BEYOND * past_deg, 1.5 * patterns.spacing_deg

    apart, logs = angle_between_deg(patterns.nodes, at), np.zeros(len(arcs))
    if (far := apart > reach).any():
        search, widths = Search(fit, others), np.degrees(np.sqrt(np.linalg.eigvalsh(covariance)))[-is_measured.sum() :]
        # Each node's likelihood over the fit's, times its area over the normal peak's.
        ratios = np.minimum(search.scores.clip(0) ** 2 - score**2, 2.0) / 2
        cells = patterns.areas / patterns.areas[apart <= reach].sum() if (~far).any() else patterns.areas
        inner = np.pi * reach**2 if is_measured.all() else 2 * reach
        nodes = (ratios + np.log(cells * inner / np.prod(np.sqrt(2 * np.pi) * widths) + 1e-300))[far]
        # What the normal law puts beyond the scan stays, since no node stands for it.
        kept = (arcs <= reach) | (past_deg > _AT_EDGE_DEG) | (widths.max() < reach / 4)
        arcs, logs = np.append(arcs[kept], apart[far]), np.append(np.full(kept.sum(), -np.log(len(kept))), nodes)
    order = np.argsort(arcs)
    radii = np.interp([0.68, 0.95], np.cumsum(np.exp(logs - logsumexp(logs))[order]), arcs[order])
    error = 1 / (np.linalg.norm(without(orthonormal(turning), own)) + 1e-30)
    alone = without(orthonormal(others / fit.counting_sigma), fit.own[source] / fit.counting_sigma)
    mimicked = ((powers.sum() - powers[source]) / patterns.rank + foreign) / (alone @ alone + 1e-300)
    score = np.sqrt(max(max(score, 0) ** 2 - _gain_by_splitting(fit, source), 0) / (1 + mimicked * size**2))
    return Region(radii.clip(max=180), float(score), float(error), float(np.mean(past_deg > _AT_EDGE_DEG)))


def _gain_by_splitting(fit: Fit, source: int) -> float:
    """What it could gain by merely sharing another's counts, which averages away half of the matrix's roughness.

    That counts as far as the two patterns are alike.
    """
    sigma, gain = fit.noise.sigma, 0.0
    shapes = without(orthonormal(fit.patterns.isotropic[None] / sigma), fit.own / sigma)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-300
    for other, alike in enumerate(shapes @ shapes[source]):
        if other != source and alike > 0:
            strength = fit.strengths[other] + min(fit.strengths[[other, source]])
            gain += alike**2 * np.sum((strength * fit.patterns.misses(fit.directions[other]) / sigma) ** 2) / 2
    return gain


def _turned(direction: Array, offsets: Array) -> Array:
    """By `offsets` [n, 2] in radians, along great circles."""
    arcs = np.linalg.norm(offsets, axis=1, keepdims=True)
    return np.cos(arcs) * direction + np.sinc(arcs / np.pi) * offsets @ tangents(direction)
