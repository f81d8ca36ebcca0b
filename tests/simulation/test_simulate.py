import numpy as np
import pytest

import photopeak
from photopeak import Events, InputError
from photopeak.data.stream import Stream
from photopeak.simulation.base.random import TRAINING
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.simulator import Simulator
from photopeak.workflows.sources import build_simulator


def assert_same(a, b):
    assert sorted(a.names) == sorted(b.names)
    for name in a.names:
        assert np.array_equal(a[name], b[name], equal_nan=True), name


BUSY = {"kind": "cylinder", "isotope": "F-18", "activity_bq": 2e7, "material": "water"}
REAL = {"acquisition": {"background": True, "energy_window_kev": [50, 900], "energy_resolution": 0.1}}


@pytest.mark.parametrize(
    ("name", "source", "changes"),
    [("annpet", "beam", {}), ("annpet", "fov", {}), ("imager4pi", "beam", {}), ("onchip", BUSY, REAL)],
)
def test_a_seed_gives_the_same_events_however_the_work_is_split(name, source, changes):
    detector = photopeak.load_detector(name, changes)
    simulator = build_simulator(detector, source, "trace", 5)
    whole = photopeak.simulate(detector, source, 600, seed=5, threads=1, device="cpu")
    for threads, chunk in [(3, 1), (2, 37), (1, 5000)]:
        chunks = stream_events(simulator, 600, threads, chunk_primaries=chunk)
        assert_same(whole, Stream(Events, chunks, name).collect())
    assert_same(whole.select(np.arange(600) < 50), photopeak.simulate(detector, source, 50, seed=5, device="cpu"))


def test_other_seeds_and_training_get_other_events():
    detector = photopeak.load_detector("annpet")
    simulators = [build_simulator(detector, "beam", "none", *key) for key in [(0,), (1,), (2**32,), (0, TRAINING)]]
    places = np.concatenate([s.events(range(500))["first_position"] for s in simulators])
    assert len(np.unique(places, axis=0)) == len(places)


def test_optics_do_not_change_the_gamma_rays(beam_events):
    bare = photopeak.simulate("annpet", "beam", len(beam_events), optics="none", seed=1)
    assert np.array_equal(bare["first_position"], beam_events["first_position"], equal_nan=True)


def test_light_yield_resolution_scale_and_pde():
    changes = {"materials.LYSO.resolution_scale": 3, "sensor.pde": 0.2, "sensor.noise": False}
    events = photopeak.simulate("annpet", "beam", 6000, set=changes)
    fates = events["fates"][events["deposit_kev"] > 510.9].astype(float)
    born, mean = fates.sum(axis=1), 32 * 511
    assert abs(born.mean() - mean) < 4 * 3 * np.sqrt(mean / len(born))
    assert born.std() == pytest.approx(3 * np.sqrt(mean), rel=4 / np.sqrt(2 * len(born)))
    traced = born - fates[:, -1]
    assert traced.sum() / born.sum() == pytest.approx(0.2, abs=4 * 0.4 / np.sqrt(born.sum()))
    assert events.info["budget"]["detected"] == events["light"].sum()
    assert sum(events.info["budget"].values()) == events["fates"].sum()


def test_counts_beyond_16_bits_survive():
    changes = {
        "materials.LYSO.photons_per_mev": 1e6,
        "sensor.pde": 1,
        "sensor.pitch_mm": 18,
        "sensor.active_mm": 18,
    }
    events = photopeak.simulate("annpet", "beam", 20, set=changes)
    assert events["light"].max() > 2**16
    assert np.array_equal(events["light"].sum(axis=1), events["fates"][:, 0])


def test_a_ring_stores_both_photons_of_a_pair_in_one_pattern():
    events = photopeak.simulate("annpet", "point:0,0,0", 3000)
    assert len(np.unique(events["event_id"])) == len(events)
    assert (events["deposit_kev"] >= events["partner_deposit_kev"]).all()
    both = events["partner_deposit_kev"] > 510
    assert events["fates"][both].sum(axis=1).mean() == pytest.approx(2 * 32 * 511, rel=0.002)


@pytest.mark.parametrize(("source", "is_kept"), [("beam", False), ("point:0,0,400", True)])
def test_untraced_chunks_are_kept_if_events_are_rare_however_slow_the_machine(tmp_path, monkeypatch, source, is_kept):
    original = Simulator.events

    def events(simulator, primaries):
        if primaries.start:
            raise KeyboardInterrupt
        return [original(simulator, primaries) for _ in range(1 if is_kept else 20)][0]  # noqa: RUF015

    monkeypatch.setattr(Simulator, "events", events)
    with pytest.raises(KeyboardInterrupt):
        photopeak.simulate("annpet", source, 999_999, optics="none", threads=1, output=tmp_path / "events.h5")
    assert bool(list(tmp_path.iterdir())) == is_kept


def test_an_interrupted_run_leaves_no_file_and_resumes_from_its_chunks(tmp_path, monkeypatch):
    path, original, started = tmp_path / "events.h5", Simulator.events, []

    def events(simulator, primaries):
        if primaries.start > limit:
            raise KeyboardInterrupt
        started.extend([primaries.start] if len(primaries) else [])
        return original(simulator, primaries)

    monkeypatch.setattr(Simulator, "events", events)
    for seed in (8, 9):  # the chunks of another seed must not be taken
        limit = 3000
        with pytest.raises(KeyboardInterrupt):
            photopeak.simulate("annpet", events=4000, output=path, seed=seed, device="cpu")
    assert [p.name for p in tmp_path.iterdir()] == [".events.h5.chunks"]
    for chunk in (tmp_path / ".events.h5.chunks").glob("*-0-*"):
        chunk.write_bytes(chunk.read_bytes()[:5000])

    kept, limit = max(started), np.inf
    started.clear()
    resumed = photopeak.simulate("annpet", events=4000, output=path, seed=9, device="cpu")
    assert 0 in started and kept not in started
    assert list(tmp_path.iterdir()) == [path]
    assert_same(resumed, photopeak.simulate("annpet", events=4000, seed=9, device="cpu"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"set": {"sensor.pde": 0}}, "sees no light.*sensor.pde = 0"),
        ({"set": {"materials.LYSO.photons_per_mev": 0}}, "sees no light.*photons_per_mev = 0"),
        ({"set": {"materials.LYSO.absorption_length_mm": 1e-7}}, "sees no light.*absorption_length_mm"),
        (
            {"source": {"kind": "beam", "centre_mm": [0, 0, 0], "direction": [0, 0, 1]}},
            "none of .* primaries",
        ),
        ({"source": {"kind": "beam", "energy_kev": 4000}}, "energy_kev is 4000"),
        ({"source": "point:1,2"}, "Write it like"),
        ({"source": "bean"}, "Did you mean 'beam'"),
        ({"source": {"kind": "sphere", "radius_mm": 33, "material": "water"}}, "phantom reaches into a crystal"),
        ({"source": {"kind": "sphere", "radius_mm": 3, "material": "watr"}}, "source: material.*'water'"),
        (
            {
                "source": {
                    "kind": "fan",
                    "centre_mm": [0, 0, 0],
                    "direction": [1, 0, 0],
                    "across": [2, 0, 0],
                    "angle_deg": 5,
                }
            },
            "across",
        ),
        ({"isotope": "Xx-1"}, "isotope: 'Xx-1' is not known.*F-18"),
        ({"activity_bq": 1e12}, "events would fall in each gate"),
        ({"set": {"sensor.noise": True, "sensor.threshold_pe": 1e5}}, "sees no light.*threshold_pe"),
        ({"seconds": 1}, "no activity"),
        ({"set": {"acquisition.energy_window_kev": [600, 700]}}, "keeps 0 of"),
        ({"set": {"crystal.material": "BGO"}, "source": "background"}, "no lutetium"),
        ({"set": {"materials.LYSO.resolution_scale": 0}, "optics": "table"}, "no light table"),
        ({"events": 0}, "events is 0"),
        ({"events": 10**12}, "GB"),
        ({"seed": -1}, "seed is -1"),
        ({"threads": 0}, "threads is 0"),
    ],
)
def test_hopeless_runs_are_refused_and_leave_nothing(tmp_path, arguments, words):
    with pytest.raises(InputError, match=words):
        photopeak.simulate("annpet", output=tmp_path / "events.h5", **arguments)
    assert not list(tmp_path.iterdir())
