"""The default network outside PyTorch: in NumPy, and in ONNX Runtime."""

import functools
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from scipy import special
from test_tutorials import follow

import photopeak
from photopeak.positioning.export import OUTPUTS, onnx_graph
from photopeak.positioning.lab.calibrated import Calibrated, Calibration
from photopeak.positioning.timing.calibration import Delays
from photopeak.positioning.timing.timer import Timer

TIMES = ["arrival_ps", "arrival_sigma_ps"]
FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"


@functools.cache
def brief_model(name):
    """And other events' light, with one dark pattern."""
    model = photopeak.train(name, source="beam", examples=1000, steps=30, minutes=1000, device="cpu")
    light = photopeak.simulate(name, "beam", 300)["light"].reshape(300, -1).astype(np.float32)
    light[3] = 0
    return model, light


def run_onnx(graph, light):
    return dict(zip(OUTPUTS, onnxruntime.InferenceSession(graph).run(OUTPUTS, {"light": light}), strict=True))


def assert_as_position(graph, model, light):
    ours, theirs = photopeak.position(model, light, pairs=False), run_onnx(graph, light)
    for name, tolerance in (("position", 0.002), ("sigma", 0.002), ("energy_kev", 0.1)):
        assert theirs[name].dtype == np.float32
        assert theirs[name] == pytest.approx(ours[name], abs=tolerance, rel=1e-3, nan_ok=True)
    assert run_onnx(graph, light[:1])["position"] == pytest.approx(theirs["position"][:1], abs=1e-4)


@pytest.mark.parametrize("name", ["annpet", "onchip"])
def test_onnx_runtime_gives_what_position_does(name):
    model, light = brief_model(name)
    graph = onnx_graph(model, name)
    assert_as_position(graph, model, light)
    assert Path(photopeak.__file__).parent.as_posix().encode() not in graph


@pytest.mark.parametrize(("name", "method"), [("annpet", "network"), ("block", "weighted")])
def test_the_file_gives_times_too(monkeypatch, name, method):
    """With skews and walk, which differ between the modules."""
    # So that the network is kept, although it has hardly learnt.
    monkeypatch.setattr("photopeak.positioning.timing.timer._spread_of", lambda timer, _: timer.network is None)
    (model, _), random = brief_model(name), np.random.default_rng(0)
    events = photopeak.simulate(name, "beam", 700, timing=True)
    model = photopeak.train(name, events, positioning=model, time_method=method, steps=10, minutes=1000)
    skew_ps, own_walk_ps = random.normal(0, 100, (2, 2, model.detector.channels))
    delays = Delays(skew_ps, np.array([0, 2, 4.0]), np.array([90, 20, 0.0]), own_walk_ps / 10)
    Timer(model.windows, Timer.of(model).arrays | delays._asdict()).store_in(model)
    with pytest.raises(photopeak.InputError, match=r"modules 0, 1\. Export one"):
        onnx_graph(model, name)

    fed = {name: events[name][:200].reshape(200, -1).astype(np.float32) for name in ("light", "stamps_ps")}
    fed["stamps_ps"][5], fed["light"][6] = np.nan, 0
    theirs = onnxruntime.InferenceSession(onnx_graph(model, name, module=1)).run(TIMES, fed)
    given = fed | {"module": np.ones(200, int), "time_ns": np.zeros(200)}
    ours = Timer.of(model).arrivals(
        model.estimate(fed["light"], model.anchors(fed["light"])) | given | {"charge": fed["light"]}
    )
    for name, values in zip(TIMES, theirs, strict=True):
        assert values.dtype == np.float32 and np.isnan(values[5:7]).all() and np.isfinite(values).mean() > 0.9
        assert values == pytest.approx(ours[name], abs=0.1, rel=1e-3, nan_ok=True)


def test_weights_of_one_byte_make_a_smaller_file_and_cost_little():
    model, light = brief_model("block")
    exact, small = (onnx_graph(model, "block", int8=int8) for int8 in (False, True))
    assert_as_position(exact, model, light)
    weights = sum(x.size for name, x in model.parameters.items() if name.startswith(("inner", "outer")) and x.ndim == 2)
    assert len(exact) - len(small) == pytest.approx(3 * weights, rel=0.05)
    found = run_onnx(exact, light)
    assert np.nanmax(np.abs(run_onnx(small, light)["position"] - found["position"]) / found["sigma"]) < 0.1


def test_numpy_gives_pytorchs_answers():
    model = photopeak.load(FORMAT_1 / "network.safetensors")
    light = np.load(FORMAT_1 / "expected.npz")["light"].reshape(-1, model.detector.channels).astype(np.float32)
    anchors = model.anchors(light)
    with torch.no_grad():
        theirs = model.estimate(torch.from_numpy(light), torch.from_numpy(anchors))
    for name, ours in model.estimate(light, anchors).items():
        assert ours == pytest.approx(theirs[name].numpy(), abs=1e-3, rel=1e-4, nan_ok=True), name
    x = np.linspace(-40, 40, 8001, dtype=np.float32)[None]
    assert np.abs(model._in_numpy.gelu(x.copy()) - x * special.ndtr(x.astype(float))).max() < 4e-5


def test_position_does_not_load_pytorch():
    script = f"""
import sys, numpy, photopeak
light = numpy.load(r"{FORMAT_1 / "expected.npz"}")["light"]
for name in ("network", "calibrated"):
    photopeak.position(r"{FORMAT_1}" + f"/{{name}}.safetensors", light, device="cpu")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_manuals_example_exports_a_small_model(cli, brief_training):
    results = follow(cli, "export.md")
    ours = photopeak.position("model.safetensors", "events.h5", pairs=False)
    assert results["position"] == pytest.approx(ours["position"], abs=0.002, nan_ok=True)
    assert len(photopeak.load("model.safetensors").parameters["light.bias"]) == 48
    assert "only the default network" in cli("convert", FORMAT_1 / "com.safetensors", "-o", "com.onnx").error
    assert "a model should be" in cli("convert", "events.h5", "-o", "events.onnx").error
    assert "int8" in cli("convert", "events.h5", "-o", "events.npz", "--int8").error


def test_a_labs_conditioning_and_corrections_are_in_the_file(tmp_path):
    released = photopeak.load(FORMAT_1 / "calibrated.safetensors")
    conditioning, estimator, corrections, record = next(iter(released.modules.values()))
    light = 0.07 * np.load(FORMAT_1 / "expected.npz")["light"].reshape(-1, len(conditioning.gain)).astype(np.float32)
    random, top = np.random.default_rng(0), np.quantile(light, 0.98)
    light *= random.uniform(0.99, 1.01, light.shape)  # or rounding would choose between equal counts
    conditioning = replace(
        conditioning,
        gain=np.where(np.arange(light.shape[1]) == 5, 0, conditioning.gain),
        ceiling=np.full(light.shape[1], top),
        brightest=np.array([light.shape[1] - 3]),
        curvature=np.array([0.3 / top]),
        zero=np.zeros(light.shape[1]),
    )
    corrections = corrections._replace(
        shift=random.normal(0, 0.3, (48, 1, 48, 3)).astype(np.float32),
        energy_curve=np.array([[0, 100, 400.0], [0, 130, 400]]),
        learned=np.array([True, True, False]),
    )
    calibration = Calibration(conditioning, estimator, corrections, record)
    both = Calibrated({0: calibration, 1: calibration}, {})
    with pytest.raises(photopeak.InputError, match=r"modules 0, 1\. Export one"):
        photopeak.convert(both, output=tmp_path / "model.onnx")
    photopeak.convert(both, output=tmp_path / "model.onnx", module=1)
    assert_as_position(tmp_path / "model.onnx", Calibrated({0: calibration}, {}), light)
