import numpy as np
import pytest
from conftest import EXAMPLES

import photopeak
from photopeak.positioning.run import Run
from photopeak.simulation.optics import light_table
from photopeak.simulation.simulator import Simulator
from photopeak.workflows import training_events


@pytest.fixture(autouse=True)
def coarse_tables(monkeypatch):
    monkeypatch.setattr(light_table, "STEPS", 1.2e9)


def both(detector, source, count, **changes):
    changes = {"sensor.noise": False} | changes
    return [photopeak.simulate(detector, source, count, optics=optics, set=changes) for optics in ("trace", "table")]


@pytest.mark.parametrize(
    ("detector", "source"),
    [("annpet", "fov"), ("onchip", "beam"), ("imager4pi", "beam"), (EXAMPLES / "cylinder.toml", "beam")],
)
def test_the_same_gamma_rays_give_the_same_light_by_table(detector, source):
    changes = {"crystal.pixels": [4, 4]} if detector == "imager4pi" else {"materials.LYSO.resolution_scale": 1}
    traced, looked_up = both(detector, source, 1500, **changes)
    a, b = traced["light"].astype(float), looked_up["light"].astype(float)
    assert b.sum() == pytest.approx(a.sum(), rel=0.01)
    # Two draws of one event differ by their Poisson noise, and by what these coarse tables add.
    chi_square = np.sum((a - b) ** 2 / np.maximum(a + b, 1), axis=1) / np.maximum(np.count_nonzero(a + b, axis=1), 1)
    assert 0.4 < np.median(chi_square) < 1.5
    assert looked_up["fates"].sum(axis=0) == pytest.approx(traced["fates"].sum(axis=0), rel=0.05, abs=100)
    assert np.array_equal(looked_up["fates"][:, 0], looked_up["light"].sum(axis=1))


@pytest.mark.parametrize(("core_minutes", "traced"), [(8, 300), (1, 0)])
def test_a_long_training_by_table_first_gets_traced_events_of_other_gamma_rays(monkeypatch, core_minutes, traced):
    original, seen = Simulator.events, {"trace": [], "table": []}

    def events(simulator, primaries):
        batch = original(simulator, primaries)
        return batch | {"optics": np.full(len(batch["light"]), simulator.optics)}

    detector = photopeak.load_detector("annpet")
    simulator = training_events.training_simulator(detector, "beam", "table", 0, core_minutes, None)
    monkeypatch.setattr(Simulator, "events", events)
    monkeypatch.setattr(training_events, "_TRACED_FIRST", 300)
    for batch in training_events.simulated_batches(simulator, "beam", None, Run(0, core_minutes, threads=1), {}):
        seen[batch["optics"][0]] += map(tuple, batch["first_position"])
        if seen["table"]:
            break
    assert len(seen["trace"]) == traced and not set(seen["trace"]) & set(seen["table"])


def test_the_photopeak_is_as_wide_by_table():
    widths = []
    for events in both(
        "onchip", {"kind": "pencil", "energy_kev": 40, "centre_mm": [0, 0, 26], "direction": [0, 1, 0]}, 6000
    ):
        widths.append(events["light"].sum(axis=1)[events["deposit_kev"] > 39].std())
    assert widths[1] == pytest.approx(widths[0], rel=4 / np.sqrt(6000))


def test_a_table_is_built_once_for_its_optics_and_anew_for_others(tmp_path, monkeypatch):
    monkeypatch.setattr(light_table, "STEPS", 2e8)
    monkeypatch.setenv("PHOTOPEAK_CACHE", str(tmp_path))

    def run(threads=None, **changes):
        events = photopeak.simulate("annpet", events=3000, optics="table", set=changes, threads=threads)
        return events["light"], sorted(tmp_path.glob("tables/light*.npy"))

    light, (table,) = run(threads=1)
    table.write_bytes(table.read_bytes()[:1000])
    assert np.array_equal(run(threads=3)[0], light)
    assert len(run(**{"sensor.pde": 0.3, "materials.LYSO.photons_per_mev": 20_000})[1]) == 1
    assert len(run(**{"surfaces.mirror.reflectivity": 0.9})[1]) == 2


def test_a_module_too_large_for_a_fine_grid_gets_no_table(monkeypatch):
    monkeypatch.undo()
    large = {"crystal.pixels": [32, 32]}
    with pytest.raises(photopeak.InputError, match=r"too coarse.*--optics trace"):
        photopeak.simulate("imager4pi", optics="table", set=large)
