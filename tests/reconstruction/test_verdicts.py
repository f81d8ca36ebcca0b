"""The promises of a verdict, on imagers that are unlike each other. benchmarks/sky_verdicts.py has more trials."""

from functools import cache

import numpy as np
import pytest
import toy_imager as toy
import unlike_imagers
from scipy.stats import binom, norm

import photopeak
from photopeak.api.locator import Locator
from photopeak.data.scan import angles_of
from photopeak.report.sky_figures import draw_sky


@cache
def prepared(name):
    rng = np.random.default_rng(1)
    imager = unlike_imagers.draw(name, rng)
    return imager, imager.matrix(1e5, rng), imager.background(rng)


def answers(name, directions, counts, background, measured=True, rate=1.0, **options):
    (imager, matrix, pattern), rng = prepared(name), np.random.default_rng(2)
    expected = imager.shares(directions) * counts + pattern * background * rate
    more = {"background": rng.poisson(pattern * background * 3, expected.shape), "background_seconds": 3.0}
    return Locator(matrix, **options).locate(
        {"counts": rng.poisson(expected), "seconds": 1.0} | (more if measured else {})
    )


def is_likely(times, trials, chance):
    low, high = binom.interval(0.999, trials, chance)
    return low <= times <= high


def test_the_false_alarm_rate_is_the_one_asked_for():
    verdicts = answers("ring", np.ones((300, 3)), 0, 1e5, false_alarm=0.2)["verdict"]
    assert is_likely(verdicts.count("sources"), 300, 0.2)


@pytest.mark.parametrize("name", ["four counters", "smooth block"])
@pytest.mark.parametrize(("counts", "measured", "rate"), [(1e3, True, 1), (1e7, True, 1.4), (1e5, False, 1)])
def test_background_alone_is_seldom_a_source(name, counts, measured, rate):
    verdicts = answers(name, np.ones((12, 3)), 0, counts, measured, rate)["verdict"]
    assert verdicts.count("background") >= 12 - binom.ppf(0.999, 12, 0.01)


@pytest.mark.parametrize("counts", [400, 1e7])
def test_the_radii_hold_the_truth_as_often_as_they_say(counts):
    directions = prepared("twelve counters")[0].directions(60, np.random.default_rng(3))
    found = zip(answers("twelve counters", directions, counts, 1e3)["sources"], directions, strict=True)
    pairs = [(toy.apart_deg(sources[0], *angles_of(true)), sources[0]) for sources, true in found]
    for name, share in (("error_deg", 0.68), ("error_95_deg", 0.95)):
        assert is_likely(sum(apart < source[name] for apart, source in pairs), 60, share)


def test_the_weakest_source_is_found_half_of_the_time():
    weakest = np.median([x for x in answers("ring", np.ones((5, 3)), 0, 1e5)["weakest_counts"] if x])
    directions = prepared("ring")[0].directions(100, np.random.default_rng(4))
    found = answers("ring", directions, weakest, 1e5)["verdict"].count("sources")
    # Searching a second dimension adds about 1 / (2 x threshold) to a score, with a threshold near 3.
    assert is_likely(found, 100, norm.cdf(1 / 6))


@pytest.mark.parametrize(
    "true", [[(13, 148.5, 2e6)], [(11, 76, 9e4), (12, 346, 8e4), (13, 108, 1e4)], [(7, 186, 5e4), (8, 314, 8e3)]]
)
def test_bright_sources_hide_neither_in_the_background_nor_each_other(true):
    (imager, matrix, pattern), rng = prepared("mask"), np.random.default_rng(6)
    theta, phi, counts = np.transpose(true)
    seen = rng.poisson(counts @ imager.shares(toy.vectors(theta, phi)) + 1e4 * pattern)
    sources = Locator(matrix, rng.poisson(1e4 * pattern)).locate(seen)["sources"]
    assert len(sources) == len(true)
    for direction in zip(theta, phi, strict=True):
        assert min(toy.apart_deg(source, *direction) for source in sources) < 1  # half the scan's step


def test_a_source_just_beyond_the_edge_is_not_placed_surely_at_it():
    beyond = toy.vectors(np.linspace(95, 104, 20), np.arange(20) * 53)
    found = answers("smooth block", beyond, np.geomspace(2e3, 1e7, 20)[:, None], 1e3)["sources"]
    wrong = [
        any(toy.apart_deg(source, *angles_of(true)) > source["error_95_deg"] for source in sources)
        for sources, true in zip(found, beyond, strict=True)
    ]
    assert sum(wrong) <= binom.ppf(0.999, 20, 0.05)


def test_a_source_behind_the_scan_is_unexplained():
    behind = toy.vectors(np.arange(110, 171, 10), np.arange(7) * 50 + 20)
    assert answers("smooth block", behind, 1e5, 1e3)["verdict"] == ["unexplained"] * 7
    imager, matrix, _ = prepared("smooth block")
    with pytest.warns(photopeak.PhotopeakWarning, match="Turn the imager"):
        photopeak.reconstruct(imager.shares(behind[2:3])[0] * 1e5, matrix=matrix, iterations=1)


def test_a_known_scan_source_gives_activities_and_drifted_bins_are_reported():
    matrix = photopeak.SystemMatrix(*toy.GRID, toy.response(*toy.GRID), info={"activity_bq": 1e6})
    rng, locator = np.random.default_rng(5), Locator(matrix)
    answer = locator.locate(rng.poisson(50 * toy.response(40, 70) * rng.normal(1, 0.05, toy.BINS)), seconds=100)
    (source,) = answer["sources"]
    assert source["activity_bq"] == pytest.approx(5e5, rel=0.05) and toy.apart_deg(source, 40, 70) < 2
    assert answer["unexplained_share"] == pytest.approx(0.05, rel=0.5)


def test_the_picture_has_each_sources_regions_at_their_radii():
    source = {"theta_deg": 5.0, "phi_deg": 350.0, "error_deg": 8.0, "error_95_deg": 14.0}
    pixels = np.arange(0, 91.0, 10), np.arange(0, 360.0, 10)
    figure = draw_sky(pixels, np.ones((10, 36)), [source], "sources", np.zeros((20, 40, 3)))
    for line, radius in zip(figure.axes[0].lines[1:], (8, 14), strict=True):
        apart = [toy.apart_deg(source, theta, phi) for phi, theta in line.get_xydata() if np.isfinite(phi)]
        assert apart == pytest.approx([radius] * len(apart)) and len(apart) > 170
