"""The default timing estimator: a network that corrects each stamp, and decides how far to trust it.

It treats the earliest stamps as a set (Zaheer et al., "Deep Sets", 2017). Each comes with its charge and its
sensor's place as seen from the estimated position, and is judged beside a summary of them all. So one small network
serves every channel and module, and an early dark count gets no weight. Only differences of stamps enter.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from photopeak._core.any_array import as_type, from_each_row, library_of, like, look_up, rising_order
from photopeak._core.arrays import Array
from photopeak._core.devices import torch_device
from photopeak._core.training import State, Task, open_checkpoint, train
from photopeak.data.table import Batch
from photopeak.detector.model import Detector
from photopeak.positioning.run import Run
from photopeak.positioning.timing.examples import Examples, spread

_HITS, _REFERENCE_HITS = 24, 9
_WIDTH, _OF_A_HIT, _OF_AN_EVENT = 32, 7, 7
_BATCH_ENDS, _AT_ONCE = 256, 2048
_RATE, _WARM_UP, _MOST_EPOCHS = 6e-3, 0.03, 40
_DEGREES_OF_FREEDOM = 5.0  # of Student's t, whose tails hold the events that a dark count or a scatter has spoilt


class StampNetwork(nn.Module):
    unit_ps: Tensor  # about the error of the reference
    hit_scales: Tensor  # [mean or standard deviation, feature]
    event_scales: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.hit, self.event = nn.Linear(_OF_A_HIT, _WIDTH), nn.Linear(_OF_AN_EVENT, _WIDTH)
        self.alone, self.among = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.summary = nn.Sequential(nn.Linear(2 * _WIDTH, 2 * _WIDTH), nn.SiLU(), nn.Linear(2 * _WIDTH, _WIDTH))
        self.trust = nn.Linear(_WIDTH, 1)
        self.head = nn.Sequential(nn.Linear(3 * _WIDTH, 2 * _WIDTH), nn.SiLU(), nn.Linear(2 * _WIDTH, 2))
        self.register_buffer("unit_ps", torch.ones(1))
        self.register_buffer("hit_scales", torch.ones(2, _OF_A_HIT))
        self.register_buffer("event_scales", torch.ones(2, _OF_AN_EVENT))

    def forward(self, stamps: Tensor, hits: Tensor, events: Tensor, exists: Tensor) -> tuple[Tensor, Tensor]:
        """The entrance time after the reference, and the logarithm of its width, both in `unit_ps`."""
        event = self.event((events - self.event_scales[0]) / self.event_scales[1])
        x = functional.silu(self.hit((hits - self.hit_scales[0]) / self.hit_scales[1]) + event[:, None])
        x = functional.silu(self.alone(x))
        shares = exists / exists.sum(dim=1, keepdim=True)
        summary = self.summary(torch.cat([torch.bmm(shares[:, None], x)[:, 0], event], dim=1))
        x = functional.silu(self.among(x) + summary[:, None])
        weights = (self.trust(x)[..., 0] + exists.log()).softmax(dim=1)
        pooled = torch.bmm(torch.stack([weights, shares], dim=1), x).flatten(1)
        correction, log_sigma = self.head(torch.cat([pooled, summary], dim=1)).unbind(dim=1)
        return (weights * stamps).sum(dim=1) + correction, log_sigma


def _reference_ps(hits: Batch) -> Array:
    """The median stamp of the earliest few."""
    stamps_ps = from_each_row(hits["stamp_ps"], rising_order(hits["stamp_ps"], _REFERENCE_HITS))
    middle = (library_of(stamps_ps).isfinite(stamps_ps).sum(axis=1).clip(min=1) - 1) // 2
    return from_each_row(stamps_ps, middle[:, None])[:, 0]


def _inputs(detector: Detector, hits: Batch, unit_ps: float) -> list[Tensor]:
    """What `forward` takes. It means nothing for an event without a hit."""
    xp, solid, position = library_of(hits["charge"]), detector.solid, as_type(hits["position"], "float32")
    earliest = rising_order(hits["stamp_ps"], _HITS)
    stamps_ps, charge, channel = (from_each_row(hits[x], earliest) for x in ("stamp_ps", "charge", "channel"))
    exists, sectors = charge > 0, solid.sector(position)
    stamps = xp.nan_to_num((stamps_ps - _reference_ps(hits)[:, None]) / unit_ps).clip(-100, 100)
    log_rank = xp.zeros_like(stamps) + like(stamps, np.log1p(np.arange(stamps.shape[1], dtype=np.float32)))
    log_charge, log_brightest = xp.log(xp.where(exists, charge, charge[:, :1])), xp.log(hits["charge"][:, :1])
    frames = look_up(solid.frames.astype(np.float32).transpose(0, 2, 1), sectors)
    squares = ((look_up(detector.readout.positions.astype(np.float32), channel) - position[:, None]) @ frames) ** 2
    across = squares[..., 0] + squares[..., 1]
    of_hits = [
        *(xp.arcsinh(stamps), stamps.clip(-10, 10), log_rank),
        *(log_charge, log_charge - log_brightest),
        *(xp.sqrt(across), xp.sqrt(across + squares[..., 2])),
    ]
    local, sigma = as_type(solid.to_local(position, sectors), "float32"), (hits["sigma"][:, None] @ abs(frames))[:, 0]
    count = as_type(hits["charge"] > 0, "float32").sum(axis=1)
    of_events = [
        *(abs(local[:, 0]), abs(local[:, 1]), local[:, 2], xp.log(sigma[:, 2] + 0.1)),
        *(xp.log(hits["energy_kev"].clip(min=1)), xp.log(count), log_brightest[:, 0]),
    ]
    arrays = stamps, xp.stack(of_hits, axis=-1), xp.stack(of_events, axis=-1), exists
    return [torch.as_tensor(as_type(array, "float32")) for array in arrays]


def load_network(arrays: dict[str, Array]) -> StampNetwork:
    with torch.random.fork_rng([]):  # leave the user's random numbers alone
        network = StampNetwork()
    network.load_state_dict({name: torch.tensor(values) for name, values in arrays.items()})
    return network


def entrance_times(network: StampNetwork, unit_ps: float, detector: Detector, hits: Batch) -> tuple[Array, Array]:
    """In ps, with their widths."""
    xp, inputs = library_of(hits["charge"]), _inputs(detector, hits, unit_ps)
    if xp is torch:
        time, log_sigma = network(*inputs)
    else:
        with torch.inference_mode():
            answers = [network(*part) for part in zip(*(x.split(_AT_ONCE) for x in inputs), strict=True)]
        time, log_sigma = (torch.cat(parts).numpy() for parts in zip(*answers, strict=True))
    return _reference_ps(hits) + unit_ps * time, unit_ps * xp.exp(log_sigma)


def fit_network(detector: Detector, training: Examples, held: Examples, run: Run) -> tuple[Batch, dict[str, Any]]:
    """The arrays that did best on the `held` examples, and a summary. So small a network gains nothing on a GPU."""
    with torch_device("cpu", 1) as device, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(run.seed)
        task = _Timing(detector, training, held, run.steps, device)
        state = train(task, run.deadline, open_checkpoint(None))
    return {name: value.numpy() for name, value in task.network.state_dict().items()}, {"steps": state.step}


class _Timing(Task):
    network: StampNetwork

    def __init__(
        self, detector: Detector, training: Examples, held: Examples, steps: int | None, device: torch.device
    ) -> None:
        self.device, self.network, self._ends, self._steps = device, StampNetwork(), training.ends, steps
        errors_ps = training.errors(_reference_ps(training.hits))
        unit_ps = max(spread(errors_ps), 1.0)
        offset_ps = float(np.median(errors_ps)) if training.ends == 1 else 0.0
        self._training, self._held = (self._tensors(detector, x, unit_ps, offset_ps) for x in (training, held))
        _, hits, events, exists, _ = (column.flatten(0, 1) for column in self._training)
        self.network.unit_ps[0] = unit_ps
        for scales, values in ((self.network.hit_scales, hits[exists > 0]), (self.network.event_scales, events)):
            scales[0], scales[1] = values.mean(dim=0), values.std(dim=0).clamp(min=1e-2)
        self.optimisers = [torch.optim.AdamW(self.network.parameters(), _RATE, (0.9, 0.98), foreach=True)]

    @staticmethod
    def _tensors(detector: Detector, examples: Examples, unit_ps: float, offset_ps: float) -> list[Tensor]:
        """[example, end, ...]. The offset is left for the `Timer` to put back."""
        labels = (examples.hits["entrance_ps"] + offset_ps - _reference_ps(examples.hits)) / unit_ps
        columns = [*_inputs(detector, examples.hits, unit_ps), torch.from_numpy(labels.astype(np.float32))]
        return [column.unflatten(0, (-1, examples.ends)) for column in columns]

    @property
    def most_steps(self) -> float:
        return self._steps or math.ceil(_MOST_EPOCHS * len(self._training[0]) * self._ends / _BATCH_ENDS)

    def _misfit(self, columns: list[Tensor], rows: Tensor) -> Tensor:
        """The negative logarithm of each example's likelihood."""
        *inputs, labels = (column[rows].flatten(0, 1) for column in columns)
        time, log_sigma = self.network(*inputs)
        error = (time - labels).view(-1, self._ends) @ torch.tensor([1.0, -1.0][: self._ends])
        variance = (2 * log_sigma).exp().view(-1, self._ends).sum(dim=1)
        tail = torch.log1p(error**2 / (_DEGREES_OF_FREEDOM * variance))
        return (variance.log() + (_DEGREES_OF_FREEDOM + 1) * tail) / 2

    def loss(self, state: State) -> Tensor:
        return self._misfit(self._training, torch.randint(len(self._training[0]), (_BATCH_ENDS // self._ends,))).mean()

    def rate(self, state: State) -> float:
        return min(0.1 + state.share / _WARM_UP, 1.0, 1.5 * (1.01 - state.share))

    def validation_error(self) -> float:
        parts = torch.arange(len(self._held[0])).split(_AT_ONCE)
        return torch.cat([self._misfit(self._held, rows) for rows in parts]).mean().item()
