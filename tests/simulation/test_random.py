import numba
import numpy as np
import pytest
from scipy import stats

from photopeak.simulation.base import random, series
from photopeak.simulation.optics import poisson, step, tracer

u32 = np.uint32


def threefry_by_the_paper(counter, key, rounds):
    schedule = [*key, 0x1BD11BDA ^ key[0] ^ key[1]]
    a, b = (counter[0] + key[0]) % 2**32, (counter[1] + key[1]) % 2**32
    for n in range(rounds):
        turn = (13, 15, 26, 6, 17, 29, 16, 24)[n % 8]
        a = (a + b) % 2**32
        b = (b << turn | b >> 32 - turn) % 2**32 ^ a
        if n % 4 == 3:
            s = n // 4 + 1
            a, b = (a + schedule[s % 3]) % 2**32, (b + schedule[(s + 1) % 3] + s) % 2**32
    return a, b


def test_threefry_matches_the_published_algorithm():
    assert threefry_by_the_paper((0, 0), (0, 0), 20) == (0x6B200159, 0x99BA4EFE)  # Random123's test vector
    for words in np.random.default_rng(0).integers(2**32, size=(50, 4)).tolist():
        assert random.threefry(*map(u32, words)) == threefry_by_the_paper(words[:2], words[2:], 13)


_ONE_PHOTON = np.dtype(step.batch_fields(1), align=True)


@numba.njit
def emitted(flash, photon, count):
    out = np.empty((count, 5))
    for i in range(count):
        step.set_off(photon, flash, i, (None,))
        out[i, :3], out[i, 3] = photon.direction[:, 0], photon.reach[0]
        out[i, 4] = random.unit_interval(random.bits_at(random.place_ahead(photon.place[0], 1)))
    return out


def test_a_photons_direction_reach_and_first_chance_are_uniform_and_independent():
    flash = np.zeros(1, tracer.FLASH)
    flash["key"] = 7, 9
    x, y, z, reach, chance = emitted(flash[0], np.zeros(1, _ONE_PHOTON)[0], 1_000_000).T
    assert np.abs(x * x + y * y + z * z - 1).max() < 2e-6
    uniforms = np.column_stack([(z + 1) / 2, np.arctan2(y, x) / (2 * np.pi) % 1, np.exp(-reach), chance])
    assert stats.chisquare(np.histogramdd(uniforms, 10, [(0, 1)] * 4)[0].ravel()).pvalue > 1e-3
    neighbours = np.hstack([uniforms[0::2, :2], uniforms[1::2, :2]])
    assert stats.chisquare(np.histogramdd(neighbours, 10, [(0, 1)] * 4)[0].ravel()).pvalue > 1e-3


@numba.njit
def successive_draws(count):
    out = np.empty((count, 4))
    for i in range(count):
        place = random.keyed_words(u32(3), u32(4), i)[1]
        for k in range(4):
            out[i, k] = random.unit_interval(random.bits_at(random.place_ahead(place, k)))
    return out


def test_a_photons_successive_draws_are_independent():
    assert stats.chisquare(np.histogramdd(successive_draws(1_000_000), 10, [(0, 1)] * 4)[0].ravel()).pvalue > 1e-3


def test_series_have_float32_precision():
    for x in np.geomspace(2**-24, 1 - 2**-24, 500).astype("f4"):
        assert series.negative_log(x) == pytest.approx(-np.log(float(x)), rel=5e-7, abs=1e-7)
        angle = 2 * np.pi * (float(x) - 0.5)
        assert series.on_circle(x) == pytest.approx((np.cos(angle), np.sin(angle)), abs=1e-6)


@pytest.mark.parametrize(("trials", "p"), [(0, 0.5), (7, 0.3), (400, 0.97), (16_000, 0.5), (50, 1.0), (50, 0.0)])
def test_binomial_has_the_right_mean_and_variance(trials, p):
    state, n = np.array([1, 2], u32), 20_000
    drawn = np.array([random.draw_binomial(state, trials, p) for _ in range(n)])
    variance = trials * p * (1 - p)
    assert abs(drawn.mean() - trials * p) <= 4 * np.sqrt(variance / n)
    assert abs(drawn.var() - variance) <= 4 * variance * np.sqrt(2.2 / n)


@pytest.mark.parametrize("mean", [0, 0.003, 0.7, 4.99, 5.0, 12, 300, 20_000])
def test_poisson_counts_invert_the_distribution(mean):
    size = 2**15
    chances, counts = (np.arange(size, dtype="f4") + 0.5) / size, np.zeros(size, np.int32)
    poisson.draw_counts(np.full(size, mean, "f4"), chances, poisson.new_lists(size), counts)
    values = np.arange(counts.max() + 1)
    assert np.abs(np.bincount(counts).cumsum() / size - stats.poisson.cdf(values, mean)).max() < 0.001
    assert counts.mean() == pytest.approx(mean, rel=5e-4, abs=1e-4)


def test_free_paths_are_exponential():
    state = np.array([1, 2], u32)
    assert stats.kstest([random.draw_exponential(state) for _ in range(50_000)], "expon").pvalue > 1e-3
