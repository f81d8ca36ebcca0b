"""Light in time and its stamps, against closed forms and Geant4."""

import json
import math

import numpy as np
import pytest
from conftest import EXAMPLES, GEANT4
from scipy import stats

import photopeak
from photopeak.detector.model import load_detector
from photopeak.detector.timing_constants import LIGHT_MM_PER_PS, channel_skews_ps, crystal_timing
from photopeak.metrics.timing import coincidence_spectrum
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.gamma.transport import DEPOSIT
from photopeak.simulation.kernels import CPU
from photopeak.simulation.optics import light_table
from photopeak.simulation.optics.bands import Bands
from photopeak.simulation.simulator import Simulator
from photopeak.simulation.timing.bound import ctr_bound_ps, time_information
from photopeak.simulation.timing.stamper import Stamper
from photopeak.workflows.sources import build_simulator

REFERENCE = json.loads((GEANT4 / "timing.json").read_text())
DIGITAL = {"sptr_ps": 0, "trigger": "photon"}
NOISY = {"sensor.part": "S14160-3050HS", "sensor.noise": True}


@pytest.fixture
def timed(heads):
    return heads | {"timing": {"sptr_ps": 100}}


def test_the_first_photon_follows_its_exact_law_and_the_bound_has_its_closed_form():
    """In a speck of crystal light takes no time. With an index of 1 and black walls, a sixth of it is seen."""
    seen, sigma_ps, rise_ps, decay_ps, events = 4000, 40, 70, 40_000, 6000
    speck = {
        "crystal": {"shape": "box", "material": "LYSO", "light": "ideal"}
        | dict.fromkeys(("width_mm", "length_mm", "thickness_mm"), 0.01),
        "faces": dict.fromkeys(("front", "left", "right", "top", "bottom"), "black") | {"back": "sensor"},
        "sensor": {"pitch_mm": 0.01, "active_mm": 0.01, "pde": 0.5, "coupling": "air", "coupling_mm": 0},
        "materials": {"LYSO": {"refractive_index": 1.0, "photons_per_mev": 12 * seen}},
        "timing": DIGITAL | {"sptr_ps": 2.3548 * sigma_ps, "decays": [[40, 1]], "cerenkov": False},
    }
    detector, deposits, rows = load_detector(speck), np.zeros(events, DEPOSIT), np.arange(events)
    deposits["primary"], deposits["kev"] = rows, 1000
    stamper = Stamper(Bands(detector))
    flashes = stamper.flashes(deposits, deposits, rows, 1, 1)
    stamps = stamper.columns({"module": 0 * rows}, deposits, np.zeros(events), flashes)["stamps_ps"][:, 0]

    def arrived(time_ps):
        slow, fast = (tau * stats.exponnorm.cdf(time_ps, tau / sigma_ps, scale=sigma_ps) for tau in (decay_ps, rise_ps))
        return (slow - fast) / (decay_ps - rise_ps)

    assert stats.kstest(stamps, lambda time_ps: -np.expm1(-seen * arrived(time_ps))).pvalue > 1e-3
    density = np.diff(arrived(np.arange(-240.0, 20_000)))
    bound_ps = 2.3548 * math.sqrt(2 / (seen * np.sum(np.diff(density) ** 2 / (density[1:] + density[:-1]) * 2)))
    # 5,000 traced photons are seen, which leaves 0.7% in the width.
    assert ctr_bound_ps(time_information(detector, np.zeros((1, 3)), 1000)[0]) == pytest.approx(bound_ps, rel=0.03)
    assert bound_ps == pytest.approx(84, abs=1) and 2.3548 * math.sqrt(2) * stamps.std() == pytest.approx(117, rel=0.04)
    assert coincidence_spectrum(stamps, of_singles=True).widths["ctr_fwhm_95_ps"][0] > bound_ps


@pytest.mark.parametrize("case", REFERENCE)
def test_arrivals_and_cerenkov_light_match_geant4(case):
    theirs = REFERENCE[case]
    for photon, expected, errors in zip(
        *map(theirs.get, ("photons", "arrivals_ps", "standard_errors_ps")), strict=True
    ):
        detector = load_detector(theirs["description"], {"timing.threshold_pe": photon})
        simulator = build_simulator(detector, "front", "trace", 1, timing=True)
        events = simulator.stamped(range(3000))
        stamps = events["stamps_ps"][events["deposit_kev"] >= theirs["least_kev"]]
        own_errors = np.array(errors) * math.sqrt(theirs["events"] / len(stamps))
        allowed = 0.05 * np.array(expected) + 3 * own_errors
        assert np.all(np.abs(np.quantile(stamps, theirs["quantiles"]) - expected) <= allowed)
    deposits = simulator._deposits(range(5000), CPU)
    born = Stamper(Bands(detector)).cerenkov_photons(deposits, counted=False)
    kev, photons = (np.bincount(deposits["primary"], values) for values in (deposits["kev"], born.sum(axis=0)))
    assert photons[kev >= theirs["least_kev"]].mean() == pytest.approx(theirs["cerenkov_photons"], rel=0.1)


def test_timing_changes_no_event_and_counts_from_the_earliest_stamp(timed):
    options = {"source": "point:2,7,1", "events": 300, "set": NOISY}
    plain, events = photopeak.simulate(timed, **options), photopeak.simulate(timed, timing=True, **options)
    assert all(np.array_equal(plain[name], events[name], equal_nan=True) for name in plain.names)
    assert events.acquisition == plain.acquisition
    earliest = np.fmin.reduce(events["stamps_ps"], axis=1)
    assert np.all(earliest[events["deposit_kev"] > 100] == 0) and not np.any(earliest > 0)
    # The gamma ray flew straight from the source, unless it came by way of the other module or a Rayleigh scatter.
    places = load_detector(timed).placement.to_scanner(events["first_position"], events["module"])
    late_ps = (
        1000 * events["time_ns"]
        + events["first_time_ps"]
        - np.linalg.norm(places - [2, 7, 1], axis=1) / LIGHT_MM_PER_PS
    )
    assert np.nanmin(late_ps) > -0.01 and np.nanquantile(late_ps, 0.8) < 0.01


def test_stamps_do_not_depend_on_chunks_or_on_the_first_deadline(timed, monkeypatch):
    def stamps(chunk):
        detector = load_detector(timed, NOISY | {"timing.bin_ps": 25})
        simulator = build_simulator(detector, "beam", "trace", 3, timing=True, activity_bq=1e5)
        batches = list(stream_events(simulator, 60, 1, chunk_primaries=chunk))
        return np.concatenate([1000 * batch["time_ns"][:, None] + batch["stamps_ps"] for batch in batches])

    whole = stamps(200)
    monkeypatch.setattr(Stamper, "_first_guess_ps", lambda self, photons: np.full(len(photons), 20.0))
    assert np.array_equal(whole, stamps(17), equal_nan=True)
    assert np.nanmax(np.abs((whole + 12.5) % 25 - 12.5)) < 0.01 and np.nanmax(whole) > 1e8


def test_a_channel_counts_the_same_photons_that_its_light_does(timed):
    endless = DIGITAL | {"threshold_pe": 8, "window_ns": 1000, "cerenkov": False}
    events = photopeak.simulate(timed | {"timing": endless}, events=20, timing=True, set={"sensor.gate_ns": 2000})
    assert np.array_equal(np.isfinite(events["stamps_ps"]), events["light"] >= 8)


def test_a_stamp_is_where_the_waveform_crosses_the_threshold(timed, tmp_path):
    settings = NOISY | {
        "timing.noise_pe": 0,
        "timing.threshold_pe": 2,
        "sensor.gain_spread": 0.2,
        "sensor.dead_channels": [9],
    }
    events = photopeak.simulate(timed, events=10, timing=True, set=settings, waveforms=tmp_path / "pulses.npz")
    with np.load(tmp_path / "pulses.npz") as saved:
        times_ps, pulses = saved["time_ps"], saved["pulses_pe"]
    stamps_ps = events["stamps_ps"] - events["first_time_ps"][:, None]
    rows, channels = np.nonzero(stamps_ps < times_ps[-1])
    assert len(rows) > 50 and 9 not in channels
    for pulse, stamp_ps in zip(pulses[rows, channels], stamps_ps[rows, channels], strict=True):
        step = np.flatnonzero((pulse[1:] >= 2) & (pulse[:-1] < 2))[0]
        assert times_ps[step] - 0.1 <= stamp_ps <= times_ps[step + 1] + 0.1


def test_dark_counts_skews_and_walk_have_their_stated_sizes(timed):
    def stamps(**timing):
        detector = timed | {"timing": DIGITAL | timing, "modules": [{}]}
        events = photopeak.simulate(detector, events=300, timing=True, set=NOISY)
        return events["stamps_ps"] - events["first_time_ps"][:, None], events["light"]

    plain, light = stamps(lead_ns=3)
    dark = plain.size * -math.expm1(-110e-6 * 3.6**2 * 3)  # in the 3 ns before the event
    assert abs(np.sum(plain < -1) - dark) < 4 * math.sqrt(dark)
    skews = channel_skews_ps(load_detector(timed, {"timing.skew_ps": 300}))[0]
    delays = stamps(lead_ns=3, skew_ps=300, walk_ps=1000)[0] - plain
    assert np.nanmax(np.abs(delays - skews - 1000 / np.sqrt(light.clip(1)))) < 0.01
    assert skews.std() == pytest.approx(300, rel=4 / math.sqrt(2 * len(skews)))


def test_the_table_gives_the_times_that_tracing_does(monkeypatch):
    monkeypatch.setattr(Simulator, "table_share", 0.001)
    monkeypatch.setattr(light_table, "_FINEST_MM", 0.8)
    small = {"crystal.width_mm": 6.25, "crystal.length_mm": 6.25, "crystal.thickness_mm": 5, "crystal.material": "BGO"}
    detector = load_detector(EXAMPLES / "pixel.toml", small | {"faces.left": "black", "timing.threshold_pe": 0.5})
    found = []
    for seed, optics in enumerate(("trace", "table")):
        simulator = build_simulator(detector, "beam", optics, seed, timing=True)
        simulator.prepare(1)
        found.append(np.nan_to_num(simulator.stamped(range(8000))["stamps_ps"], nan=1e9))
    assert all(stats.ks_2samp(*(stamps[:, c] for stamps in found)).pvalue > 1e-3 for c in range(4))


def test_a_material_s_own_decay_replaces_the_library_s_components():
    assert crystal_timing(load_detector("block", {"materials.LYSO.decay_ns": 30})).decays == ((30, 1),)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([EXAMPLES / "nai-probe.toml"], "no timing data for R6"),
        ([EXAMPLES / "two-blocks.toml"], "Set timing.sptr_ps"),
        (["block", "--optics", "none"], "Use trace or table"),
        (["block", "--set", "timing.sptr_ps=-1"], "timing.sptr_ps is -1"),
        (["block", "--set", "timing.sptr=1"], "sptr_ps"),
        (["block", "--set", "timing.group_index=1.5"], "below the refractive index"),
        (["block", "--set", "timing.pulse_fall_ns=1"], "must exceed the rise"),
        (
            [EXAMPLES / "two-blocks.toml", "--set", "timing={sptr_ps=90,threshold_pe=1000}", "--events", 60],
            "no channel triggers",
        ),
    ],
)
def test_what_cannot_be_timed_is_refused(cli, words, message):
    assert message in cli("simulate", *words, "--timing", "-o", "events.h5").error
