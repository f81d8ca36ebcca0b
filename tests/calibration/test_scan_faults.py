import numpy as np
import pytest
import toy_imager as toy
import unlike_imagers

import photopeak

TRUTH = toy.response(*toy.GRID)


@pytest.mark.parametrize(
    ("seconds", "rows"), [(0.004, range(100, 130)), (1.0, range(100, 130)), (1.0, range(359, 360))]
)
def test_a_chip_that_drops_out_is_named_and_filled_in(seconds, rows):
    scan = toy.scan(seconds)
    scan.counts[rows, :3, :3] = 0
    with pytest.warns(photopeak.PhotopeakWarning, match="cannot be known"):
        matrix = photopeak.calibrate(scan, threads=1)
    (outage,) = matrix.info["outages"]
    assert outage["rows"] == list(rows) and len(matrix.info["measure_again"]) == len(rows)
    assert sorted(map(tuple, outage["bins"])) == list(np.ndindex(3, 3, 4))
    assert toy.error(matrix.response[rows], TRUTH[rows], seconds) < 1  # better than a sound raw scan


def test_a_chip_may_drop_out_twice():
    scan = toy.scan(1.0)
    scan.counts[np.r_[50:70, 200:260], 3:] = 0
    with pytest.warns(photopeak.PhotopeakWarning):
        outages = photopeak.calibrate(scan, threads=1).info["outages"]
    assert sorted(row for outage in outages for row in outage["rows"]) == [*range(50, 70), *range(200, 260)]


@pytest.mark.parametrize("seconds", [0.05, 5.0])
def test_rows_at_a_wrong_angle_are_named_and_left_out(seconds):
    scan = toy.scan(seconds)
    scan.counts[[150, 300]] = toy.scan(seconds, seed=1).counts[[168, 120]]
    with pytest.warns(photopeak.PhotopeakWarning, match="measure_again"):
        matrix = photopeak.calibrate(scan, threads=1)
    found = {row["row"]: row["looks_like_deg"] for row in matrix.info["misplaced"]}
    assert found == {150: pytest.approx([40, 240]), 300: pytest.approx([30, 120])}
    assert matrix.info["noise_left"] == pytest.approx(toy.error(matrix.response, TRUTH, seconds), abs=0.06)


@pytest.mark.parametrize("counts", [300, 1e6])
@pytest.mark.parametrize("name", ["four counters", "ring", "pinhole", "walls"])
def test_shadows_are_no_faults(name, counts):
    rng = np.random.default_rng(0)
    aims = toy.vectors(*toy.scattered(60))
    sharp = {"pinhole": lambda d: 1.0 * (d @ aims.T > 0.9), "walls": lambda d: np.maximum(d @ aims.T + 0.3, 0)}
    imager = unlike_imagers.Imager(sharp[name], *toy.GRID) if name in sharp else unlike_imagers.draw(name, rng)
    info = imager.matrix(counts, rng).info
    assert not info["outages"] and not info["misplaced"]
    assert info["drift"] == 0


@pytest.mark.parametrize(
    ("is_shuffled", "course"), [(False, lambda t: np.exp(-0.2 * t)), (True, lambda t: 1 + 0.04 * np.sin(3 * t))]
)
def test_a_drifting_rate_is_found_and_taken_out(is_shuffled, course):
    rng = np.random.default_rng(0)
    order = rng.permutation(360) if is_shuffled else np.arange(360)
    factors, truth = course(np.linspace(0, 1, 360)), TRUTH[order]
    scan = photopeak.Scan(*(angle[order] for angle in toy.GRID), 10.0, rng.poisson((truth.T * 10 * factors).T))
    matrix = photopeak.calibrate(scan, threads=1)
    change, limit = max(factors - 1, key=abs), matrix.info["drift_limit"]
    assert matrix.info["drift"] == pytest.approx(change, abs=limit) and limit < abs(change) / 3
    assert matrix.response.sum(axis=(1, 2, 3)) == pytest.approx(truth.sum(axis=(1, 2, 3)), rel=max(limit, 0.01))


def test_a_scan_that_never_comes_back_says_that_it_cannot_show_a_drift():
    phi = np.linspace(0, 90, 46)
    scan = toy.scan(0.05, angles=(np.full(46, 90.0), phi))
    assert photopeak.calibrate(scan, threads=1).info["drift_limit"] is None
