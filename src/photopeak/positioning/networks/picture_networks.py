"""The papers' convolutional networks, and a user's own.

Architectures and inputs are as published. The papers' losses and optimisers need a GPU's hours, so unless asked for
they give way to the default network's: absolute errors, Muon, and a learning rate that decays.
"""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from photopeak._core.arrays import Array
from photopeak._core.devices import torch_device
from photopeak._core.errors import InputError
from photopeak.data.table import Batch
from photopeak.options.positioning import DR_CNNS, OWN_METHOD
from photopeak.positioning.estimator import TIMING, Estimator, constant_uncertainty, kev_per_count
from photopeak.positioning.examples import label_anchors
from photopeak.positioning.networks.drcnn import DrCnn
from photopeak.positioning.networks.loop import Examples, Learner, learn
from photopeak.positioning.networks.muon import muon_optimisers, trapezoid
from photopeak.positioning.networks.pictures import Pictures
from photopeak.positioning.networks.pool import Pool
from photopeak.positioning.networks.small_pictures import SkippingPadding
from photopeak.positioning.run import Run
from photopeak.positioning.windows import Windows


class _Recipe(NamedTuple):
    outputs: int
    loss_power: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    least_side: int


_ANNPET = _Recipe(6, 2, 128, 1e-4, 0.1, 0)
_ON_CHIP = _Recipe(3, 1, 256, 3e-4, 0.0, 32)  # its Table 7. These networks shrink a picture 32 times.
_AT_ONCE = 256
_LIT = "lit_channels"
_SETTLING_SHARE, _SETTLING_STEPS = 0.3, 50  # for batch normalisation, whose running statistics follow the last ten
_SECOND_WEIGHT = 0.1  # of the second interaction, which `position` does not report
_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d
# A larger batch has steadier statistics, and a GPU takes hardly longer for it.
_LARGE_BATCH, _CORE_MINUTES_FOR_LARGE_BATCH = 512, 30


def _recipe(method: str) -> _Recipe:
    return _ANNPET if method in DR_CNNS else _ON_CHIP._replace(least_side=0) if method == OWN_METHOD else _ON_CHIP


class _Scaled(nn.Module):
    """Pads the light into pictures, and keeps a network's inputs and outputs near 1."""

    filled: Tensor
    light_scale: Tensor
    middle: Tensor
    spread: Tensor

    def __init__(self, method: str, pictures: Pictures, own: nn.Module | None) -> None:
        super().__init__()
        self.body = _body(method, pictures.shape[0]) if own is None else copy.deepcopy(own)
        if own is None:  # a fifth faster. A user's network might view its tensors in the usual order.
            self.body.to(memory_format=torch.channels_last)
        self.shape, outputs = pictures.shape, _recipe(method).outputs
        self.register_buffer("filled", torch.from_numpy(pictures.filled), persistent=False)
        for name, values in (
            ("light_scale", torch.ones(1)),
            ("middle", torch.zeros(outputs)),
            ("spread", torch.ones(outputs)),
        ):
            self.register_buffer(name, values)
        wanted = f"method: the network must turn [events, {', '.join(map(str, self.shape))}] into [events, {outputs}]"
        try:  # which also sizes any lazy layers
            with torch.no_grad():
                shape = tuple(self.body.cpu().eval()(torch.zeros(2, *self.shape)).shape)
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{wanted}, but it fails: {str(error).partition(chr(10))[0]}. Mend it.") from error
        if shape != (2, outputs):
            raise InputError(f"{wanted}, but two events gave {list(shape)}. Mend it.")

    def forward(self, light: Tensor) -> Tensor:
        pictures = light.new_zeros(len(light), int(np.prod(self.shape))).index_copy_(
            1, self.filled, light / self.light_scale
        )
        return self.middle + self.spread * self.body(pictures.view(-1, *self.shape)).float()


def _body(method: str, faces: int) -> nn.Module:
    if method in DR_CNNS:
        return DrCnn(faces, int(method.removeprefix("drcnn").removesuffix("_plain")), not method.endswith("_plain"))
    try:
        import timm
    except ImportError:
        raise InputError(f'method: {method} needs timm. Install it with: pip install "timm>=1.0"') from None
    # A ConvNeXt's blocks would begin all but switched off, which suits only long trainings.
    start: dict[str, Any] = {"ls_init_value": 1.0} if method.startswith("convnext") else {}
    body: Any = timm.create_model(method, pretrained=False, in_chans=faces, num_classes=3, **start)
    # timm scales an EfficientNet's last layer for a thousand classes. With three, its first answers miss by 50 mm.
    nn.init.zeros_(body.get_classifier().weight)
    return body


class _Learner(Learner):
    network: _Scaled

    def __init__(self, windows: Windows, method: str, run: Run) -> None:
        self._windows, self._recipe, self._start = windows, _recipe(method), run.start
        self._pictures, self.batch_size = Pictures(windows, self._recipe.least_side), self._recipe.batch_size
        self._as_published = run.as_published or method == OWN_METHOD
        self._core_minutes = run.core_minutes
        # A user's network may call the convolution with other arguments, or view its result.
        self._convolving = nullcontext if method == OWN_METHOD else SkippingPadding
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(run.seed)
            self.network = _Scaled(method, self._pictures, run.module)

    def examples(self, events: Batch) -> Batch:
        labels, windows = label_anchors(self._windows, events), self._windows
        light, anchors = events["light"][labels["row"]], labels["anchor"]
        target = labels["offset"] + windows.anchor_places(anchors)
        if self._recipe.outputs == 6:  # the paper writes zeros where there is no second interaction
            target = np.hstack([target, np.nan_to_num(labels["second_offset"] + windows.anchor_places(anchors))])
        found = {
            "light": self._pictures.cut(light, anchors),
            "target": target,
            "anchor": anchors,
            "signal": windows.signal(light, anchors),
        }
        return found | {name: labels[name] for name in ("energy", "repeats") if name in labels}

    def prepare(self, pool: Pool, device: torch.device) -> list[torch.optim.Optimizer]:
        network, sample = self.network.to(device), pool.draw(10_000)
        self._lit = self._windows.lit_by(sample["anchor"].cpu().numpy())
        if self._start is None:
            network.light_scale[:] = sample["light"].square().mean().sqrt()
            network.middle[:] = sample["target"].nanmean(dim=0).nan_to_num()
            network.spread[:] = (sample["target"] - network.middle).square().nanmean(dim=0).sqrt().nan_to_num(1) + 1e-3
        else:
            network.load_state_dict(_weights(self._start.parameters))
        if not list(network.parameters()):
            raise InputError("method: the network has no parameters to train. Give another.")
        if not self._as_published:
            has_statistics = any(isinstance(module, _BATCH_NORMS) for module in network.modules())
            if device.type != "cpu" or (has_statistics and self._core_minutes >= _CORE_MINUTES_FOR_LARGE_BATCH):
                self.batch_size = _LARGE_BATCH
            # Neither the first layer nor the last, nor a convolution that keeps its channels apart.
            weights = [p for p in network.parameters() if p.ndim > 1]
            return muon_optimisers(network, [p for p in weights[1:-1] if p.shape[1] > 1])
        return [
            torch.optim.AdamW(
                network.parameters(), self._recipe.learning_rate, weight_decay=self._recipe.weight_decay, fused=True
            )
        ]

    def loss(self, batch: Examples, step: int, share: float) -> Tensor:
        if not self._as_published:
            _quieten(self.network, is_settled=share > _SETTLING_SHARE and step > _SETTLING_STEPS)
        with self._convolving():
            found = self.network(batch["light"])
        misses = (found - batch["target"].nan_to_num()) * batch["target"].isfinite()
        if self._as_published:
            return (misses.abs() ** self._recipe.loss_power).mean()
        return misses[:, :3].abs().mean() + _SECOND_WEIGHT * misses[:, 3:].abs().sum() / misses.numel()

    def rate(self, share: float) -> float:
        return 1.0 if self._as_published else trapezoid(share)

    def errors(self, batch: Examples) -> Tensor:
        return (self.network(batch["light"]) - batch["target"])[:, :3]

    def calibrate(self, validation: list[Examples]) -> dict[str, Array]:
        signal, energy = (torch.cat([part[name] for part in validation]).cpu().numpy() for name in ("signal", "energy"))
        uncertainty = constant_uncertainty(torch.cat([self.errors(part) for part in validation]).cpu().numpy())
        return uncertainty | {"kev_per_count": np.array([kev_per_count(signal, energy)]), _LIT: self._lit.astype("f4")}


def _quieten(network: nn.Module, is_settled: bool) -> None:
    """Dropout, and each batch's own statistics, move the answers by a millimetre: more than is left to learn.

    Fresh events need no dropout, and batch normalisation keeps its running statistics once they have settled.
    """
    for module in network.modules():
        if isinstance(module, nn.Dropout) or (isinstance(module, _BATCH_NORMS) and is_settled):
            module.eval()


def _weights(parameters: dict[str, Array]) -> dict[str, Tensor]:
    others = "sigma", "kev", _LIT, TIMING
    return {name: torch.tensor(value) for name, value in parameters.items() if not name.startswith(others)}


class PictureNetwork(Estimator):
    """Its sigma is one number for each axis, since these networks predict none."""

    def __init__(
        self,
        method: str,
        windows: Windows,
        parameters: dict[str, Array],
        info: dict[str, Any],
        module: nn.Module | None = None,
    ) -> None:
        super().__init__(method, windows, parameters, info)
        self._pictures = Pictures(windows, _recipe(method).least_side)
        with torch.random.fork_rng([]):
            self._network = _Scaled(method, self._pictures, module).eval()
        self._network.load_state_dict(_weights(parameters))

    @classmethod
    def fit(cls, method: str, windows: Windows, batches: Iterable[Batch], info: dict[str, Any], run: Run) -> Self:
        parameters, summary = learn(_Learner(windows, method, run), batches, run)
        return cls(method, windows, parameters, info | summary, run.module)

    @contextmanager
    def running(self, device: str) -> Iterator[None]:
        with torch_device(device, 1) as chosen:
            self._network.to(chosen)
            yield

    def anchors(self, light: Array) -> Array:
        """The AnnPET paper's network is given the facet that was struck first. What the source lights hints at it."""
        return self.windows.brightest(light, lit=self.parameters[_LIT] > 0 if _LIT in self.parameters else None)

    def local(self, light: Array, anchors: Array) -> Batch:
        values = torch.from_numpy(self._pictures.cut(light, anchors)).to(self._network.middle.device)
        with torch.inference_mode():
            places = torch.cat([self._network(part)[:, :3] for part in values.split(_AT_ONCE)]).cpu().numpy()
        return self._with_constants(places - self.windows.anchor_places(anchors), self.windows.signal(light, anchors))
