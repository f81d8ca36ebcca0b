"""The CUDA kernels against the CPU's.

test_cuda.py runs these in Numba's CUDA simulator, and benchmarks/gpu.py on a real GPU.
"""

import os
import threading

import numpy as np
import pytest
from conftest import EXAMPLES

import photopeak
from photopeak import InputError
from photopeak._core.gpu import choice
from photopeak.data.true_lines import true_lines
from photopeak.reconstruction.operators import cuda_projector
from photopeak.simulation import simulator
from photopeak.simulation.gamma import cuda_transport as cuda_gammas
from photopeak.simulation.kernels import CPU, compared, cuda_kernels
from photopeak.simulation.optics import cuda_table, light_table
from photopeak.simulation.optics import cuda_tracer as cuda_optics
from photopeak.simulation.optics.faces import compile_optics
from photopeak.simulation.optics.tracer import FLASH, new_tally
from photopeak.workflows.sources import build_simulator

IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
SHARED_LIGHT = {  # every kind of joint, and faint enough for the simulator
    "crystal.reflector_mm": 8,
    "front_guide": {"material": "glass", "thickness_mm": 1},
    "materials.LYSO.absorption_length_mm": 20,
}
WATER = {"kind": "sphere", "radius_mm": 8, "material": "water", "isotope": "Na-22"}


@pytest.fixture(autouse=True)
def brief_checks(monkeypatch):
    monkeypatch.setattr(simulator, "_CHECKED_EVENTS", 40)


@pytest.fixture(autouse=True)
def one_thread_at_a_time(monkeypatch):
    """The simulator runs a block as Python threads, and Numba's compiler can trip over those that start meanwhile."""
    if IS_SIMULATED:
        from numba.cuda.simulator.kernel import BlockThread

        def start_and_wait(thread):
            threading.Thread.start(thread)
            thread.join()

        monkeypatch.setattr(BlockThread, "start", start_and_wait)


@pytest.fixture
def random_table(monkeypatch):
    """Neighbouring nodes and columns differ, so that a wrong one shows."""

    def trace(plan, axes, threads):
        shape = np.prod(list(map(len, axes))), plan._width
        return np.random.default_rng(0).integers(plan.photons // 100, size=shape, dtype=np.uint16)

    monkeypatch.setattr(light_table.TablePlan, "_trace", trace)
    monkeypatch.setattr(light_table, "cached_table", lambda name, make: make())


def on_both(step, *job):
    """The simulator rounds as the CPU does, so there the results must be equal."""
    getattr(compared(cuda_kernels()), step)(*job[:-1], job[-1] if step == "find_deposits" else job[-1].copy())
    if IS_SIMULATED and step == "trace":
        tallies = job[-1].copy(), job[-1].copy()
        steps = [kernels.trace(*job[:-1], tally) for kernels, tally in zip((CPU, cuda_kernels()), tallies, strict=True)]
        assert np.array_equal(*tallies) and steps[0] == steps[1]
    if IS_SIMULATED and step == "find_deposits":
        assert np.array_equal(CPU.find_deposits(*job), cuda_kernels().find_deposits(*job))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in ("annpet", "onchip", "anger", "block", "imager4pi", EXAMPLES / "cylinder.toml")),
        (EXAMPLES / "slabs.toml", {"sensor.shape": "round", "sensor.dead_area_reflectivity": 0.8}),
        (EXAMPLES / "light-sharing.toml", SHARED_LIGHT),
    ],
)
def test_photons_end_where_they_do_on_the_cpu(name, changes):
    detector = photopeak.load_detector(name, changes)
    points, cells, _ = detector.solid.sample_crystal(200)
    flashes = np.zeros(6, FLASH)
    flashes["at"], flashes["cell"], flashes["row"] = points[:6], cells[:6], [0, 2, 2, 1, 0, 1]
    flashes["photons"], flashes["key"] = [5000, 0, 1, 63, 64, 7001], np.arange(12).reshape(6, 2)
    on_both("trace", compile_optics(detector), flashes, new_tally(3, detector.channels))


@pytest.mark.parametrize(
    ("name", "source"),
    [("annpet", WATER), ("imager4pi", "beam"), ("onchip", "background"), (EXAMPLES / "coded-mask.toml", "beam")],
)
def test_gamma_rays_leave_the_cpus_deposits(name, source):
    transport = build_simulator(photopeak.load_detector(name), source, "none", 0)._transport
    on_both("find_deposits", transport, 2**40 + 3, 0, range(2**33, 2**33 + 300))


@pytest.mark.skipif(not IS_SIMULATED, reason="a compiled kernel keeps its size")
def test_a_primary_with_too_many_deposits_is_not_lost(monkeypatch):
    monkeypatch.setattr(cuda_gammas, "_ROOM", 3)
    on_both(
        "find_deposits",
        build_simulator(photopeak.load_detector("annpet"), WATER, "none", 0)._transport,
        1,
        0,
        range(99),
    )


@pytest.mark.parametrize(("name", "optics"), [("annpet", "trace"), ("annpet", "table"), ("onchip", "table")])
def test_simulate_gives_the_cpus_events(random_table, name, optics):
    changes = {"materials.LYSO.resolution_scale": 2, "sensor.noise": False}
    cpu, gpu = (photopeak.simulate(name, "beam", 12, optics=optics, set=changes, device=d) for d in ("cpu", "cuda"))
    assert (cpu.info["device"], gpu.info["device"]) == ("cpu", "cuda")
    assert np.allclose(cpu["first_position"], gpu["first_position"], atol=1e-3, equal_nan=True)
    assert np.abs(cpu["light"].astype(int) - gpu["light"]).sum() <= 0.01 * cpu["light"].sum()


def test_a_flash_gives_the_cpus_counts():
    cpu, gpu = (photopeak.flash("annpet", (33, 4, 20), 20_000, device=device)["counts"] for device in ("cpu", "cuda"))
    assert np.abs(cpu - gpu).sum() <= 0.01 * cpu.sum()


def shifted_deposits(find):
    def faulty(*job):
        deposits = find(*job)
        deposits["at"][:, 2] += 0.01
        return deposits

    return faulty


def shifted_channels(fill):
    def faulty(*job):
        result = fill(*job)
        job[-1][:, 7:] = np.roll(job[-1][:, 7:], 1, axis=1)
        return result

    return faulty


@pytest.mark.parametrize(
    ("optics", "module", "name", "fault", "words"),
    [
        ("none", cuda_gammas, "find_deposits", shifted_deposits, "gamma rays ended elsewhere"),
        ("trace", cuda_optics, "trace", shifted_channels, "photons ended elsewhere"),
        ("table", cuda_table, "table_light", shifted_channels, "photons ended elsewhere"),
        ("none", cuda_gammas, "find_deposits", lambda _: lambda *job: 1 / 0, "division by zero"),
    ],
)
def test_a_faulty_gpu_is_never_used(monkeypatch, random_table, optics, module, name, fault, words):
    monkeypatch.setattr(choice, "_driver_finds_gpu", lambda: True)
    monkeypatch.setattr(module, name, fault(getattr(module, name)))
    cpu = photopeak.simulate("annpet", "beam", 5, optics=optics, device="cpu")
    with pytest.warns(photopeak.PhotopeakWarning, match=words):
        auto = photopeak.simulate("annpet", "beam", 5, optics=optics, device="auto")
    assert auto.info["device"] == "cpu"
    assert all(np.array_equal(cpu[column], auto[column], equal_nan=True) for column in cpu.names)
    with pytest.raises(InputError, match=f"{words}.*--device cpu"):
        photopeak.simulate("annpet", "beam", 5, optics=optics, device="cuda")


def test_a_gpu_run_does_not_resume_from_the_cpus_chunks():
    both = build_simulator(photopeak.load_detector("annpet"), "beam", "none", 0)
    on_cpu = both.fingerprint
    both.choose_device("cuda", 1)
    assert both.fingerprint != on_cpu


def test_the_projector_gives_the_cpus_image(monkeypatch):
    cuda_projector.check_against_cpu()
    events = photopeak.simulate("annpet", "point:5,0,3", 1500, optics="none", device="cpu")
    lines = true_lines(events.read(slice(None)), photopeak.load_detector("annpet"), 200)[0]["endpoints"]
    options = {"voxel_mm": 1, "iterations": 2, "isotope": "F-18"}
    cpu, gpu = (photopeak.reconstruct(lines, "annpet", device=d, **options).values for d in ("cpu", "cuda"))
    assert np.abs(cpu - gpu).max() < 1e-3 * cpu.max()

    monkeypatch.setattr(cuda_projector, "launch", lambda *_: None)
    with pytest.raises(InputError, match="projections differ"):
        photopeak.reconstruct(lines, "annpet", device="cuda", **options)
