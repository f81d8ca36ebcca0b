"""How far from its fitted direction a source may truly lie."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri

from photopeak._core.arrays import Array
from photopeak.data.scan import angle_between_deg
from photopeak.data.sky_grid import tangents
from photopeak.reconstruction.sky.fit import Fit
from photopeak.reconstruction.sky.least_squares import effective_rank, orthonormal, without
from photopeak.reconstruction.sky.misfit import Misfit
from photopeak.reconstruction.sky.search import Search

# An even sample of the normal distribution in a plane: a sunflower spiral.
_RANKS = np.arange(400) + 0.5
_NORMAL = np.sqrt(-2 * np.log(_RANKS / 400)) * np.array([np.cos(2.39996 * _RANKS), np.sin(2.39996 * _RANKS)])
# Midway between nodes, a cubic spline errs by 1/384 of the fourth difference if the pattern is smooth, and by about 0.3
# of it at a kink. Which it is cannot be seen, so the share is log-normal, with those two at 1.5 sigma.
_USUAL_SHARE, _SHARE_SPREAD = np.sqrt(0.3 / 384), np.log(0.3 * 384) / 3
_SEEN_SPREAD = np.log(2)  # the same sigma, of an error that is judged by the residuals: good to a factor of two
_DEVIATES = ndtri(_RANKS * np.sqrt(2) % 1)
_EVEN = _RANKS * np.sqrt(3) % 1
_AT_EDGE_DEG = 1e-3
_BEYOND = 2.0  # degrees added for each degree past the edge of the scan, where the patterns may change more slowly


class Region(NamedTuple):
    radii_deg: Array  # that hold 68% and 95%
    significance: float
    strength_error: float
    outside: float  # the chance that it lies beyond the scanned directions


def region_of(fit: Fit, source: int, interpolation: list[Array], misfit: Misfit) -> Region:
    """From the posterior, with an even prior: normal near the fit, and summed over the nodes further out.

    The nodes catch what a normal law misses in a weak source: long tails, and other places that fit as well.
    `interpolation` has samples of each source's error, as the residuals show it. That can mimic a turn or another
    source, and so can the foreign part of the `misfit`.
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
    beyond = patterns.beyond_deg(_turned(at, shift[None]))[0]
    sigma, step_deg = fit.counting_sigma, patterns.grid.scan_step_deg or 1.0
    plain_others = orthonormal(others / sigma)
    alone = without(plain_others, fit.own[source] / sigma)
    plain = without(orthonormal(alone[None]), without(plain_others, fit.turning[turns] / sigma))
    plain_covariance = np.linalg.inv(plain @ plain.T + prior)
    # As much of a foreign pattern lies along a slope as along any other way in which patterns differ.
    whole = fit.seen.sum() ** 2 / np.sum(sigma**2)
    foreign = misfit.patterned_share**2 * whole / patterns.rank
    bent = _USUAL_SHARE * np.vstack(fit.bends) / sigma @ plain.T @ plain_covariance
    own_errors = interpolation[source] / sigma
    seen = plain_covariance * np.sum(own_errors**2) / min(effective_rank(own_errors), patterns.rank)
    slips = _slips(bent.T @ bent, seen, patterns.hidden, np.radians(step_deg))
    spreads = np.linalg.cholesky(covariance + foreign * plain_covariance + slips)
    offsets = shift * (beyond > _AT_EDGE_DEG) + (spreads @ _NORMAL.T[..., None])[..., 0]
    spots = _turned(at, offsets)
    past_deg, over_deg = (patterns.beyond_deg(spots, steps) * is_measured.all() for steps in (0.2, 0))
    # Beyond the edge nothing says that the patterns go on changing, so what lies there may lie a step further.
    further = (_BEYOND * past_deg + step_deg * _EVEN) * (over_deg > _AT_EDGE_DEG)
    arcs, reach = np.degrees(np.linalg.norm(offsets, axis=1)) + further, 1.5 * patterns.spacing_deg

    apart, logs = angle_between_deg(patterns.nodes, at), np.zeros(len(arcs))
    if (far := apart > reach).any():
        search, widths = Search(fit, others), np.degrees(np.sqrt(np.linalg.eigvalsh(covariance)))[-is_measured.sum() :]
        # Each node's likelihood over the fit's, times its area over the normal peak's.
        ratios = np.minimum(search.scores.clip(0) ** 2 - score**2, 2.0) / 2
        cells = patterns.areas / patterns.areas[apart <= reach].sum() if (~far).any() else patterns.areas
        inner = np.pi * reach**2 if is_measured.all() else 2 * reach
        nodes = (ratios + np.log(cells * inner / np.prod(np.sqrt(2 * np.pi) * widths) + 1e-300))[far]
        # What the normal law puts beyond the scan stays, since no node stands for it.
        kept = (arcs <= reach) | (over_deg > _AT_EDGE_DEG) | (widths.max() < reach / 4)
        arcs, logs = np.append(arcs[kept], apart[far]), np.append(np.full(kept.sum(), -np.log(len(kept))), nodes)
    order = np.argsort(arcs)
    radii = np.interp([0.68, 0.95], np.cumsum(np.exp(logs - logsumexp(logs))[order]), arcs[order])
    error = 1 / (np.linalg.norm(without(orthonormal(turning), own)) + 1e-30)
    power = alone @ alone + 1e-300
    # The residuals and the bends are two witnesses of the other sources' errors, and the worse is believed.
    theirs = sum(
        max(np.sum((errors / sigma @ alone) ** 2), np.sum((_USUAL_SHARE * bends / sigma @ alone) ** 2)) / power
        for k, (errors, bends) in enumerate(zip(interpolation, fit.bends, strict=True))
        if k != source
    )
    genuine = max(1 - _borrowed(fit, source, power) / (fit.strengths[source] + 1e-300), 0)
    outside = float(np.mean(past_deg > _AT_EDGE_DEG))
    if misfit.foreign_share and patterns.unscanned:
        # It is then most likely a source in the unscanned part, whose pattern is not random. So far more of it may lie
        # along this one's, or may have drawn this one in from the edge.
        foreign = misfit.foreign_share**2 * whole * patterns.hidden
        pull = min(2 * np.sqrt(foreign * np.trace(plain_covariance)), np.radians(step_deg))
        around = _turned(at, pull * _NORMAL.T / np.linalg.norm(_NORMAL.T, axis=1, keepdims=True))
        if is_measured.all() and misfit.patterned_share and np.any(patterns.beyond_deg(around, 0) > _AT_EDGE_DEG):
            outside = 1.0
    score = max(score, 0) * genuine / np.sqrt(1 + (theirs + foreign) * size**2 / power)
    return Region(radii.clip(max=180), float(score), float(error), outside)


def _slips(bent: Array, seen: Array, hidden: float, step: float) -> Array:
    """[sample, 2, 2]: covariances of the turn that interpolation mimics, from two estimates of it.

    `bent` is by the bends, and `seen` by the residuals, if as much error lies along a slope as along any other way.
    The more of an error is `hidden` in the fit, the less the residuals say. No slip goes far beyond half a `step`,
    since a spline is right at its nodes.
    """
    squares, axes = np.linalg.eigh(bent)
    squares = np.maximum(squares, 0) ** hidden * np.sum(axes * (seen @ axes), axis=0) ** (1 - hidden)
    squares = squares * np.exp(2 * (hidden * _SHARE_SPREAD + (1 - hidden) * _SEEN_SPREAD) * _DEVIATES)[:, None]
    return (axes * (squares / (1 + squares / (step / 2) ** 2))[:, None]) @ axes.T


def _borrowed(fit: Fit, source: int, power: float) -> float:
    """The strength that it would take from the others if it were not there, since that averages their errors away.

    This is the bias of a regression whose variables have errors. `power` is that of its pattern beside the others'.
    """
    sigma, others = fit.counting_sigma, np.delete(np.arange(len(fit.own)), source)
    if not len(others):
        return 0.0
    rows = np.vstack([fit.own[others], fit.diffuse, fit.patterns.isotropic]) / sigma
    alike = np.linalg.lstsq(rows.T, fit.own[source] / sigma)[0][: len(others)].clip(0, 1)
    errors = np.array([np.sum((fit.misses[k] / sigma) ** 2) / 2 for k in others])  # leaving out doubles their power
    return float(np.sum(alike * errors * (fit.strengths[others] + alike * fit.strengths[source])) / power)


def _turned(direction: Array, offsets: Array) -> Array:
    """By `offsets` [n, 2] in radians, along great circles."""
    arcs = np.linalg.norm(offsets, axis=1, keepdims=True)
    return np.cos(arcs) * direction + np.sinc(arcs / np.pi) * offsets @ tangents(direction)
