"""The other positioning methods, and the training loop."""

from functools import partial

import numpy as np
import pytest
import timm
import torch
from conftest import EXAMPLES
from timm.models.efficientnet import _gen_efficientnet
from torch import nn

import photopeak
from photopeak import InputError
from photopeak._core import training as training_loop
from photopeak.data.events import ABSORBED
from photopeak.options.positioning import TIMM_NETWORKS
from photopeak.positioning.networks import pool
from photopeak.positioning.networks.drcnn import DrCnn
from photopeak.positioning.networks.muon import Muon
from photopeak.positioning.networks.picture_networks import _body
from photopeak.positioning.networks.small_pictures import SkippingPadding

BLOCK = EXAMPLES / "two-blocks.toml"


@pytest.fixture(scope="module")
def training():
    return photopeak.simulate(BLOCK, "beam", 20_000, seed=1)


@pytest.fixture(scope="module")
def held():
    return photopeak.simulate(BLOCK, "beam", 1000, seed=2)


def error(model, events):
    return photopeak.measure("position", photopeak.position(model, events))["mae_mm"]["mean"]


def guessing(events):
    """The error of always answering with the middle."""
    true = events["first_position"][events["deposit_kev"] >= 200]
    return np.nanmean(np.abs(true - np.nanmedian(true, axis=0)))


@pytest.mark.parametrize("method", ["knn", "ml"])
def test_library_methods_halve_the_centre_of_masss_error(tmp_path, training, held, method):
    model = photopeak.train(BLOCK, training, method=method, output=tmp_path / "model.safetensors")
    assert error(model, held) == error(tmp_path / "model.safetensors", held)
    assert error(model, held) < error(photopeak.train(BLOCK, training, method="com"), held) / 2


def test_the_centroid_by_hand(heads):
    detector = photopeak.load_detector(heads)
    back, left = (panel.channels for panel in detector.readout.panels[:2])
    light, lit = np.zeros((1, detector.channels)), [back[0, 1], back[2, 1], left[0, 5]]
    light[0, lit] = 30, 10, 7
    a, b, side = detector.readout.positions[lit]
    found = photopeak.position(photopeak.train(heads, method="centroid", examples=1000), light)["position"][0]
    assert found == pytest.approx([0.75 * a[0] + 0.25 * b[0], side[1], (a[2] + side[2]) / 2], abs=1e-3)


@pytest.mark.parametrize(("layers", "residual"), [(5, True), (10, True), (20, True), (10, False)])
def test_the_dr_cnns_have_the_papers_layers_and_six_outputs(layers, residual):
    network = DrCnn(1, layers, residual)
    sizes = [module.kernel_size[0] for module in network.modules() if isinstance(module, nn.Conv2d)]
    assert sizes.count(3) + 1 == layers and (1 in sizes) == residual
    assert network(torch.zeros(2, 1, 12, 16)).shape == (2, 6)


@pytest.mark.parametrize("method", TIMM_NETWORKS)
def test_each_timm_network_takes_five_faces(method):
    with torch.device("meta"):
        assert _body(method, 5).eval()(torch.zeros(2, 5, 32, 32)).shape == (2, 3)


@pytest.mark.parametrize(
    ("size", "layer"),
    [
        ((1, 1), {"kernel_size": 3, "padding": 1, "bias": False}),
        ((2, 2), {"kernel_size": 3, "padding": 1, "stride": 2}),
        ((3, 4), {"kernel_size": 7, "padding": 3, "groups": 4}),
        ((2, 3), {"kernel_size": (3, 5), "padding": "same", "dilation": (1, 2), "groups": 2}),
    ],
)
def test_skipping_the_padding_gives_the_convolution_and_its_gradients(size, layer):
    torch.manual_seed(0)
    convolution, pictures = nn.Conv2d(4, 8, **layer), torch.randn(5, 4, *size, requires_grad=True)
    with SkippingPadding():
        short = convolution(pictures)
    usual, inputs = convolution(pictures), [pictures, *convolution.parameters()]
    assert "Convolution" not in short.grad_fn.name()
    torch.testing.assert_close(short, usual)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in (short, usual)))


@pytest.mark.parametrize("shape", [(24, 30), (20, 150), (150, 20)])
def test_muon_steps_along_the_gradients_singular_vectors_with_lengths_near_one(shape):
    torch.manual_seed(0)
    matrix = nn.Parameter(torch.zeros(shape))
    matrix.grad = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix.grad, full_matrices=False)
    Muon([matrix], lr=1, weight_decay=0).step()
    lengths = -(left.T @ matrix.detach() @ right.T)
    assert (lengths - torch.eye(len(lengths))).abs().max() < 0.35  # five iterations leave 0.68 to 1.2


def test_a_dr_cnn_learns(monkeypatch, tmp_path, training, held):
    monkeypatch.setattr("photopeak.positioning.networks.drcnn._FEATURES", 8)  # or a step takes a second
    few, path = training.select(np.arange(len(training)) < 2200), tmp_path / "model.safetensors"
    photopeak.train(BLOCK, few, method="drcnn10", steps=60, minutes=100, output=path)
    assert error(path, held) < 0.8 * guessing(held)


def test_a_papers_network_looks_where_its_beam_struck_though_the_far_side_of_the_ring_is_a_little_brighter():
    events = photopeak.simulate("annpet", "beam", 600, set={"materials.LYSO.photons_per_mev": 3000})
    model = photopeak.train("annpet", events, method="drcnn5", steps=3, minutes=100)
    absorbed = events.select(events["event_class"] == ABSORBED)
    own, true = absorbed["light"].astype("f4"), absorbed["first_position"]
    light = own + 1.2 * np.roll(own, own.shape[1] // 2, axis=1)
    assert np.abs(model.windows.to_local(true, model.anchors(light))[:, 2]).max() < 15  # depths, in mm
    assert np.abs(model.windows.to_local(true, model.windows.brightest(light))[:, 2]).mean() > 50


@pytest.mark.parametrize(
    ("method", "narrowed"),
    [
        ("resnet18", {"channels": (16, 16, 32, 32)}),
        ("convnext_tiny", {"dims": (16, 16, 32, 32), "depths": (1, 1, 2, 1)}),
        ("efficientnet_b0", {"channel_multiplier": 0.25, "depth_multiplier": 0.25}),
    ],
)
def test_each_timm_family_learns(monkeypatch, tmp_path, training, held, method, narrowed):
    """A narrow member of it, since the published ones take seconds for each step."""
    if method == "efficientnet_b0":  # whose own function fixes the multipliers
        monkeypatch.setattr(timm, "create_model", lambda name, **given: _gen_efficientnet(name, **given, **narrowed))
    else:
        monkeypatch.setattr(timm, "create_model", partial(timm.create_model, **narrowed))
    few, path = training.select(np.arange(len(training)) < 2200), tmp_path / "model.safetensors"
    photopeak.train(BLOCK, few, method=method, steps=60, minutes=100, output=path)
    assert error(path, held) < 0.7 * guessing(held)


def test_a_users_own_network_may_convolve_a_small_picture_by_itself(training, held):
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.kernel = nn.Parameter(torch.zeros(3, 1, 7, 7))

        def forward(self, pictures):
            return nn.functional.conv2d(pictures, self.kernel, padding=1).view(len(pictures), 3, -1).mean(dim=2)

    model = photopeak.train(BLOCK, training, method=Own(), steps=3, minutes=100)
    assert np.isfinite(error(model, held))


def test_a_users_own_network(tmp_path, training, held):
    own, path = (
        nn.Sequential(nn.Flatten(), nn.Linear(36, 64), nn.ReLU(), nn.Linear(64, 3)),
        tmp_path / "own.safetensors",
    )
    before = own[1].weight.clone()
    photopeak.train(BLOCK, training, method=own, steps=500, minutes=100, output=path)
    assert error(photopeak.load(path, module=own), held) < guessing(held) / 3 and torch.equal(before, own[1].weight)
    with pytest.raises(InputError, match="your own network"):
        photopeak.position(path, held)
    with pytest.raises(InputError, match=r"must turn \[events, 1, 6, 6\] into \[events, 3\]"):
        photopeak.train(BLOCK, training, method=own[:2])


@pytest.mark.parametrize(("seed", "resumes"), [(0, True), (1, False)])
def test_an_interrupted_training_resumes_only_with_the_same_settings(
    tmp_path, training, held, monkeypatch, seed, resumes
):
    photopeak.save(training, events := tmp_path / "events.h5")
    options, save = (
        {"steps": 200, "minutes": 1.5, "threads": 1, "output": tmp_path / "m.safetensors"},
        training_loop._Loop._save,
    )

    def save_and_stop(self, path):
        if self._state.step == 120:
            save(self, path)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training_loop, "_SAVING_SECONDS", 0)
        patch.setattr(training_loop, "_SAVING_SHARE", np.inf)
        patch.setattr(training_loop._Loop, "_save", save_and_stop)
        photopeak.train(BLOCK, events, **options)
    assert not options["output"].exists()
    model = photopeak.train(BLOCK, events, seed=seed, **options)
    assert model.info.get("resumed_at") == (pytest.approx(0.6) if resumes else None) and model.info["steps"] == 200
    assert error(model, held) < guessing(held) / 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["events.h5", "m.safetensors"]


def test_a_pool_that_is_full_replaces_its_oldest_and_never_trains_on_its_validation(monkeypatch):
    monkeypatch.setattr(pool, "_MOST_BYTES", 8 * 6000)
    examples = pool.Pool(
        ({"n": np.arange(k, k + 1000)} for k in range(0, 20_000, 1000)), np.inf, torch.device("cpu"), None
    )
    assert not torch.isin(examples.draw(20_000)["n"], examples.validation["n"]).any()
    while not examples.is_final:
        examples.renew()
    assert examples.size == 6000 and examples.draw(20_000)["n"].min() >= 14_000
