"""Readings made in closed form, from events whose pixel, depth and energy are known."""

import numpy as np
import pytest

import photopeak
from photopeak import InputError
from photopeak.api.histogram import histogram

PIXELS, LINES = 6, {"Cs-137": 661.7, "Tc-99m": 140.5}
GAINS = np.random.default_rng(0).lognormal(1, 0.35, (2, PIXELS))
LOG = "start_s,stop_s,theta_deg,phi_deg\n" + "".join(f"{10 * k + 1},{10 * k + 9},90,{90 * k}\n" for k in range(4))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_hits(name, count, seed=0, seconds=40.0):
    """Returns each event's time, pixel, depth from 0 to 1, and energy as it would be measured."""
    rng = np.random.default_rng(seed)
    time = np.sort(rng.choice(int(seconds * 1e5), count, replace=False)) / 1e5
    pixel = (rng.binomial(PIXELS - 1, 0.5, count) + (time // 10).astype(int)) % PIXELS
    depth, line = rng.random(count), rng.choice(list(LINES.values()), count, p=[0.8, 0.2])
    kev = np.where(rng.random(count) < 0.5, line, line * rng.uniform(0.05, 0.7, count)) * rng.normal(1, 0.04, count)
    ends = kev * (1 + 0.3 * (depth - 0.5) ** 2) * np.exp(np.outer([-1, 1], depth - 0.5)) * GAINS[:, pixel]
    channel = np.array([pixel, pixel + PIXELS])
    np.savez(name, time_ns=np.repeat(time * 1e9, 2), channel=channel.T.ravel(), charge=ends.T.ravel())
    return time, pixel, depth, kev


def test_unknown_gains_give_the_ideal_bins_of_each_isotope(tmp_path):
    time, pixel, depth, kev = write_hits("hits.npz", 60_000)
    (tmp_path / "log.csv").write_text(LOG)
    scans = histogram("hits.npz", isotope=list(LINES), stage="log.csv", ends=2, depths=3, output="scan.h5")
    for name, line in LINES.items():
        kept = (abs(kev / line - 1) < 0.2) & (abs(time % 10 - 5) < 4)
        edges = np.arange(0, 41, 10), np.arange(PIXELS + 1), [0, 0.03 + 0.94 / 3, 0.97 - 0.94 / 3, 1]
        ideal = np.histogramdd(np.column_stack([time, pixel, depth])[kept], edges)[0]
        assert np.sqrt(np.mean((scans[name].counts - ideal) ** 2 / (ideal + 1))) < 0.3  # of the counting noise
        assert scans[name].info["photopeak_resolution"] == pytest.approx(2.355 * 0.04, rel=0.1)
        stored = photopeak.load(f"scan-{name}.h5")
        assert stored.seconds == pytest.approx([8] * 4) and stored.phi_deg.tolist() == [0, 90, 180, 270]


def test_saved_pixels_serve_a_run_too_short_to_calibrate():
    write_hits("long.npz", 20_000)
    histogram("long.npz", isotope="Cs-137", ends=2, save_pixels="pixels.npz")
    _, pixel, _, kev = write_hits("short.npz", 40, seed=1)
    found = histogram("short.npz", isotope="Cs-137", pixels="pixels.npz", seconds=40, dead_time_ns=1e8)
    assert found.counts.sum(axis=1).tolist() == np.bincount(pixel[abs(kev / 661.7 - 1) < 0.2], minlength=6).tolist()
    assert found.seconds == pytest.approx(36)
    with pytest.raises(InputError, match="longer run"):
        histogram("short.npz", isotope="Cs-137", ends=2)


def test_a_stage_that_is_read_all_the_time_gives_its_dwells(tmp_path):
    write_hits("hits.npz", 20_000)
    times = np.arange(0, 40, 0.25)
    phi = np.interp(times, [0, 9, 11, 19, 21, 40], [0, 0, 45, 45, 90, 90]) + 0.01 * np.sin(7 * times)
    rows = np.column_stack([times + 1000, np.full_like(phi, 60), phi])
    np.savetxt("log.csv", rows, delimiter=",", header="Time (s),Theta,Phi", comments="")
    scan = histogram("hits.npz", isotope="Cs-137", ends=2, stage="log.csv", clock_offset_s=1000)
    assert scan.phi_deg == pytest.approx([0, 45, 90], abs=0.02) and scan.seconds == pytest.approx(
        [9, 8, 18.75], abs=0.02
    )
    with pytest.raises(InputError, match="clock-offset-s"):
        histogram("hits.npz", isotope="Cs-137", ends=2, stage="log.csv")


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG.replace("start_s", "when"), {}, "no column start_s"),
        (LOG.replace("11,19", "5,19"), {}, "line 2: it ends"),
        (LOG, {"isotope": "Cs-173x"}, "not known"),
        (LOG, {"pixels": "hits.npz"}, "no calibration of pixels"),
        (LOG, {"depths": 3}, "--ends 2"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, log, options, message):
    write_hits("hits.npz", 5000)
    (tmp_path / "log.csv").write_text(log)
    with pytest.raises(InputError, match=message):
        histogram("hits.npz", stage="log.csv", output="scan.h5", **{"isotope": "Cs-137"} | options)
    assert not (tmp_path / "scan.h5").exists()


@pytest.mark.parametrize(("dead_ns", "chips"), [(0, 1), (3e4, 1), (1e4, 3)])
def test_dead_time_is_found_and_a_clock_may_count_from_1970(tmp_path, dead_ns, chips):
    rng, since_1970_s, kept = np.random.default_rng(2), 1_800_000_000, []
    come = np.sort(rng.uniform(0, 8e9, 120_000))
    ready = [0.0] * chips
    for time, chip in zip(come, rng.integers(chips, size=len(come)), strict=True):
        if time >= ready[chip]:
            ready[chip] = time + dead_ns
            kept.append((time, chip))
    time, chip = np.array(kept, np.int64).T
    hits = {"time_ns": time + since_1970_s * 10**9, "channel": chip, "charge": rng.normal(50, 2, len(time))}
    np.savez("hits.npz", event_id=np.arange(len(time)), **hits)
    (tmp_path / "log.csv").write_text(f"start_s,seconds,theta_deg,phi_deg\n{since_1970_s},8,90,0\n")
    scan = histogram("hits.npz", isotope="Cs-137", stage="log.csv", threads=1)
    assert scan.counts.sum() / scan.seconds[0] == pytest.approx(len(come) / 8, rel=4 / np.sqrt(len(time)))
    assert bool(scan.info["dead_time_ns"]) == bool(dead_ns)
