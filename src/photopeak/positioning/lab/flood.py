"""Find a module's pedestals, dead and hot channels, thresholds and gains from events without labels.

Gains compare each channel with what the events' anchors lead one to expect of it. So they do not depend on
how evenly the source lit the crystal. Beams are another matter: they strike only some places under each sensor, and
the light near the anchor follows those places.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import csr_array

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.positioning.lab.channel_calibration import NO_THRESHOLD, PEAK_BAND, ChannelCalibration, Neighbourhood
from photopeak.positioning.lab.linearity import can_bend, roughly_straightened
from photopeak.positioning.lab.spectrum import find_photopeak

FEWEST_EVENTS = 1000
BANDS = (0.25, 0.45), (0.45, 0.65), PEAK_BAND  # of the photopeak
_DENSE = 0.999  # the share of readings that are not 0, in a readout without a threshold
_BELOW_THRESHOLD = 0.02  # the share of hits that is cut, which makes a soft trigger's edge sharp
_LEAST_SHARING = 0.3  # a correlation with the neighbours, under which light counts as not shared
_DAMPING = 0.8
_FEWEST_CLIPPED, _FEWEST_IN_A_PEAK = 5, 50  # events
_SEEN_FOR_OFFSETS = 0.7  # the share of a photopeak event's channels that must trigger: offsets show in the dim ones
_SPREAD = 0.35  # of a channel's light, between events of one anchor and energy
# In a scan, the anchor and its neighbours count only where the light reaches no further.
_NEAR_PITCHES, _NEAR_TRUST = 1.5, 0.01


class Survey(NamedTuple):
    conditioning: ChannelCalibration
    dead: Array
    hot: Array
    correlation: Array  # of each channel with its neighbours


def survey_flood(
    channels: Neighbourhood, readings: Array, kev: float, origin: str, may_bend: bool = False, is_scan: bool = False
) -> Survey:
    """With `may_bend`, the readings need not be linear in the light. Those of a scan may stand in for a flood's."""
    if len(readings) < FEWEST_EVENTS:
        raise InputError(f"{origin} has {len(readings):,} events, and a calibration needs {FEWEST_EVENTS:,}. Add more.")
    dead, hot, correlation = _find_faulty(channels, readings, origin)
    live = ~(dead | hot)
    is_dense = np.mean(readings[:, live] != 0) >= _DENSE
    threshold = np.full(len(live), NO_THRESHOLD)
    if is_dense:
        pedestal = _find_pedestals(readings, live)
    else:
        threshold[live] = [_find_threshold(column) for column in readings.T[live]]
        pedestal = np.full(len(live), min(np.median(threshold[live]), 0.0))
    conditioning = ChannelCalibration(
        channels,
        pedestal * live,
        live.astype(float),
        threshold,
        _find_ceilings(readings, live),
        _find_brightest(readings),
    )
    if np.mean(channels.spots(conditioning(readings))[1] > 0) < 0.1:
        raise InputError(f"{origin}: hardly any event has light. Check that signals are positive.")
    if may_bend and can_bend(conditioning):
        conditioning = roughly_straightened(conditioning.with_peak_at(kev, readings), readings, kev)
    conditioning = equalise(conditioning, readings, kev, is_scan=is_scan)
    return Survey(conditioning, np.flatnonzero(dead), np.flatnonzero(hot), correlation)


def _find_faulty(channels: Neighbourhood, readings: Array, origin: str) -> tuple[Array, Array, Array]:
    """A working channel rises and falls with its neighbours. Of the others, the louder ones are hot."""
    spread = readings.std(axis=0, dtype=float)
    varies = spread > 0
    if varies.mean() <= 0.5:
        raise InputError(
            f"{origin}: {np.sum(~varies)} of {len(varies)} channels never change. Check the channel map, and that "
            "the source lit the whole crystal."
        )
    scores = ((readings - readings.mean(axis=0, dtype=float)) / np.where(varies, spread, 1)).astype(np.float32)
    if np.median(np.mean(scores**3, axis=0)[varies]) < -0.3:  # light gives each channel a long upper tail
        raise InputError(f"{origin}: the signals fall with the light. Turn their sign, with gains of -1 in `convert`.")
    products = scores.T @ scores / len(scores)
    averaging = channels.averaging(varies)
    correlation = np.sum(products * averaging, axis=0) / np.sqrt(
        np.maximum(np.sum(averaging * (products @ averaging), axis=0), 1e-12)
    )
    typical, pairs = np.median(correlation[varies]), np.outer(varies, varies)
    strongest = np.sort(products, axis=1)[varies, -3:-1].mean() if len(varies) > 9 else 0.0
    if strongest > _LEAST_SHARING and np.median(products[channels.sharing & pairs]) < 0.6 * strongest:
        raise InputError(
            f"{origin}: channels that the description has side by side do not share light, and others do. Put them "
            "in the order that `photopeak show` draws, with a channel map."
        )
    faulty = ~varies | ((typical > _LEAST_SHARING) & (correlation < 0.5 * typical))
    is_loud = spread > 0.5 * np.median(spread[~faulty])
    is_loud |= readings.mean(axis=0) > 3 * np.abs(np.median(readings[:, ~faulty].mean(axis=0)))
    return faulty & ~is_loud, faulty & is_loud, correlation


def _find_ceilings(readings: Array, live: Array) -> Array | None:
    """Light has a long upper tail, so a channel's highest reading comes many times only if it is clipped."""
    top = readings.max(axis=0)
    at_top = np.sum(readings == top, axis=0)
    below = np.max(readings, axis=0, where=readings < top, initial=-np.inf)
    is_clipped = live & (at_top >= _FEWEST_CLIPPED) & (at_top > 2 * np.sum(readings == below, axis=0))
    return np.where(is_clipped, top, np.inf) if is_clipped.any() else None


def _find_brightest(readings: Array) -> Array | None:
    """Likewise, the most channels that any event has is the usual number only if the readout stops there."""
    events = np.bincount(np.count_nonzero(readings, axis=1))
    most = len(events) - 1
    is_limit = 1 < most < np.sum(readings.any(axis=0)) and events[most] > max(3 * events[most - 1], _FEWEST_CLIPPED)
    return np.array([most]) if is_limit else None


def _find_threshold(readings: Array) -> float:
    hits = readings[readings != 0]
    least = np.quantile(hits, _BELOW_THRESHOLD, method="lower")
    above = hits[hits > least]
    return float(least - (above.min() - least) / 2 if len(above) else least)  # whole numbers stand for a bin each


def _find_pedestals(readings: Array, live: Array) -> Array:
    """Where each channel's median would lie at no energy. A channel's upper tail is the measure of energy."""
    totals = readings[:, live].sum(axis=1, dtype=float)
    edges = np.quantile(totals, [0.01, 0.11, 0.4, 0.9])
    (low, low_top), (high, high_top) = (
        np.quantile(readings[(totals >= a) & (totals <= b)], [0.5, 0.95], axis=0) for a, b in edges.reshape(2, 2)
    )
    energy = np.sum((low_top - low)[live]) / max(np.sum((high_top - high)[live]), 1e-30)
    if energy > 0.6:  # the events were cut to the photopeak, so there is nothing to extrapolate from
        return np.zeros(len(live))
    pedestal = (low - energy * high) / (1 - energy)
    # The estimate is good to about a tenth of the median signal, and less is taken for none.
    return pedestal * (np.abs(pedestal[live]).mean() > 0.15 * (high - pedestal)[live].mean())


class Sums(NamedTuple):
    """Over the events of each [band of energy, anchor]."""

    events: Array
    total: Array
    above: Array  # [band, anchor, channel]: the light above the threshold, which changes smoothly with gain
    hits: Array


def sum_by_anchor(channels: Neighbourhood, light: Array, cut: Array, kev: float, weights: Array | None = None) -> Sums:
    anchors, totals = channels.spots(light)
    band = np.select([(totals >= low * kev) & (totals < high * kev) for low, high in BANDS], range(len(BANDS)), -1)
    rows, shape = np.flatnonzero(band >= 0), (len(BANDS), light.shape[1])
    groups = np.ravel_multi_index((band[rows], anchors[rows]), shape)
    weights = np.ones(len(rows), np.float32) if weights is None else weights[rows]
    adding = csr_array((weights, (groups, rows)), (np.prod(shape), len(light)))
    columns = np.ones(len(light), np.float32), totals, np.maximum(light - cut, 0), (light > cut).astype(np.float32)
    return Sums(*((adding @ column).reshape(shape + column.shape[1:]) for column in columns))


def equalise(
    conditioning: ChannelCalibration,
    readings: Array,
    kev: float,
    twin: Array | None = None,
    iterations: int = 8,
    is_fitted: bool = False,
    is_scan: bool = False,
) -> ChannelCalibration:
    """Gains with which the patterns fall off alike round every anchor, or match a `twin`'s light.

    Only a twin that `is_fitted` can tell optics from pedestals, and from gains that differ between zones. A scan can
    tell neither, nor a slope in the gains from beams that stand to one side of the sensors' middles.
    """
    channels, live, is_fitted = conditioning.channels, conditioning.live, is_fitted and not is_scan
    untold = np.eye(channels.zone.max() + 1)[channels.zone]  # [channel, mode] of the gains
    if is_scan:
        untold = np.column_stack([untold, channels.windows.detector.readout.positions])
    trust = np.where(channels.pitches < _NEAR_PITCHES, _NEAR_TRUST, 1) if is_scan else 1
    for _ in range(iterations):
        conditioning = conditioning.with_peak_at(kev, readings)
        cut = conditioning.least_light
        if twin is None:  # channels are compared with each other
            cut = np.full_like(cut, np.quantile(cut[live], 0.9))
        measured, light = conditioning(readings), None
        found = sum_by_anchor(channels, measured, cut, kev)
        if twin is None:
            model = _by_distance(channels, found)
        else:
            light = imitate(conditioning, twin, kev)
            model = sum_by_anchor(channels, light, cut, kev, _flux_weights(channels, light, found, kev))
        seen = found.hits[-1].sum() / max(found.events[-1] @ (channels.belongs @ live.astype(float)), 1)
        with_offset = is_fitted and seen > _SEEN_FOR_OFFSETS
        gain, offset = _regress(conditioning, found, model, cut, trust, with_offset)
        change = np.log(np.clip(1 + gain, 0.25, 4))
        if not is_fitted:
            change -= untold @ np.linalg.lstsq(untold[live], change[live])[0]
        if (row := channels.piece_row).any():  # the shapes of patterns tell little of what the rows' gains are
            change -= (np.bincount(row, change * live) / np.maximum(np.bincount(row, live), 1))[row]
            change += _row_peaks(channels, measured, kev) - (0 if light is None else _row_peaks(channels, light, kev))
        conditioning = replace(
            conditioning,
            pedestal=conditioning.pedestal + _DAMPING * offset * conditioning.gain,
            gain=conditioning.gain * np.exp(_DAMPING * change),
        )
    return conditioning.with_peak_at(kev, readings)


def _row_peaks(channels: Neighbourhood, light: Array, kev: float) -> Array:
    """For each channel, the logarithm of the photopeak of the events on its `piece_row`; 0 where those are few."""
    anchors, totals = channels.spots(light)
    rows = np.where(totals > 0, channels.piece_row[anchors], -1)
    parts = (totals[rows == row] for row in range(channels.piece_row.max() + 1))
    peaks = [find_photopeak(part).centre if len(part) >= _FEWEST_IN_A_PEAK else kev for part in parts]
    return np.log(np.array(peaks) / kev)[channels.piece_row]


def _flux_weights(channels: Neighbourhood, twin: Array, found: Sums, kev: float) -> Array:
    """Weights that give a twin's events the measured flood's slope.

    A slope moves the events of each anchor towards its brighter side, which would pass for a slope in the gains.
    """
    (anchors, totals), places = channels.spots(twin), channels.windows.detector.readout.positions
    terms = np.column_stack([np.ones(len(places)), places - places.mean(axis=0)]).astype(np.float32)
    simulated = np.bincount(
        anchors[(totals >= BANDS[0][0] * kev) & (totals < BANDS[-1][1] * kev)], minlength=len(places)
    )
    plane = np.linalg.lstsq(terms.T * simulated @ terms, terms.T @ found.events.sum(axis=0), rcond=1e-6)[0]
    sharpened = np.maximum(twin, 0) ** 3  # whose centroid is near the event
    flux = sharpened @ (terms @ plane).astype(np.float32) / np.maximum(sharpened.sum(axis=1), 1e-20)
    return np.clip(flux / max(flux.mean(), 1e-20), 0.05, None)


def imitate(conditioning: ChannelCalibration, light: Array, kev: float) -> Array:
    """A twin's light as this module would give it after conditioning."""
    return conditioning.censored(light * np.float32(twin_scale(conditioning, light, kev)))


def twin_scale(conditioning: ChannelCalibration, light: Array, kev: float) -> float:
    """The factor that puts a twin's photopeak at `kev`, once thresholds have taken their part."""
    sample, spots = light[:10_000], conditioning.channels.spots
    least = kev / find_photopeak(spots(sample)[1]).centre

    def excess(log_factor: float) -> float:
        totals = spots(conditioning.censored(sample * np.float32(least * np.exp(log_factor))))[1]
        return find_photopeak(totals).centre / kev - 1 if np.any(totals > 0) else -1.0

    low, high = -0.3, 0.3
    while excess(high) < 0 and high < 5:
        low, high = high, high + 0.7
    return least * np.exp(brentq(excess, low, high, xtol=5e-4)) if excess(low) < 0 < excess(high) else least


def _by_distance(channels: Neighbourhood, found: Sums) -> Sums:
    """The sums that each channel would have, were it like the others of its zone at that distance from the anchor."""
    zone, zones = channels.zone, channels.zone.max() + 1
    kinds = ((np.rint(4 * channels.pitches).astype(int) * zones + zone[:, None]) * zones + zone).ravel()

    def pooled(sums: Array, count: Array) -> Array:
        means = np.bincount(kinds, sums.ravel()) / np.maximum(np.bincount(kinds, np.repeat(count, len(count))), 1e-9)
        return means[kinds].reshape(sums.shape) * count[:, None]

    above, hits = map(pooled, found.above, found.total), map(pooled, found.hits, found.events)
    return found._replace(above=np.array(list(above)), hits=np.array(list(hits)))


def _regress(
    conditioning: ChannelCalibration, found: Sums, model: Sums, cut: Array, trust: Array | int, with_offset: bool
) -> tuple[Array, Array]:
    """For each channel, the relative gain and the offset that take the model's light to the light found.

    `trust` [anchor, channel] multiplies the weights.
    """
    channels, live = conditioning.channels, conditioning.live
    events, simulated = (np.maximum(sums.events, 1)[..., None] for sums in (found, model))
    present = model.hits / simulated
    expected = model.above / simulated + cut * present
    brighter = found.total[..., None] / events / np.maximum(model.total[..., None] / simulated, 1e-9) - 1
    excess = found.above / events - model.above / simulated - brighter * expected
    typical = np.sum(found.total) / np.sum(found.events) / channels.belongs.sum(axis=1).mean()
    # Bright channels vary with the depth, and dim ones by counting.
    weight = found.events[..., None] / (1 + events / simulated) * channels.belongs * present * trust
    weight /= _SPREAD**2 * (expected**2 + typical * expected) + 1e-12

    def dot(a: Array, b: Array, axis: int | tuple[int, int] = (0, 1)) -> Array:
        return np.sum(weight * a * b, axis=axis, dtype=float)

    offset = np.zeros(len(cut))
    if with_offset:
        lever = present - expected * dot(present, expected) / (dot(expected, expected) + 1e-12)
        precision = dot(lever, lever) + 1 / typical**2
        own = (conditioning.pedestal - conditioning.pedestal[live].mean()) / np.where(live, conditioning.gain, np.inf)
        wanted = own + dot(lever, excess) / precision
        # Pedestals differ only as far as they are seen to. What they share is the twin's to find.
        variance = max(np.average((wanted**2 - 1 / precision)[live], weights=precision[live]), 0)
        offset = wanted * variance / (variance + 1 / precision) - own
        offset -= offset[live].mean()
    return dot(expected, excess - offset * present) / (dot(expected, expected) + 1), offset
