"""How a positioning network learns: from a pool of examples that fresh events renew, with some held out."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from photopeak._core.arrays import Array
from photopeak._core.devices import torch_device
from photopeak._core.errors import InputError
from photopeak._core.training import FEWEST_STEPS, State, Task, open_checkpoint, train
from photopeak.data.table import Batch
from photopeak.positioning.networks.pool import Pool
from photopeak.positioning.run import Run

Examples: TypeAlias = dict[str, Tensor]

_MOST_EPOCHS = 200  # a small set has nothing more to teach
_CHECKING_SHARE = 0.04  # of the time
_FIRST_READING = 0.2  # of the time that a stream may take
_READING_SHARE, _BURST_SECONDS = 0.25, 0.4  # for files that are larger than the memory


class Learner(ABC):
    """A network, with what is particular to its training."""

    network: nn.Module
    batch_size: int

    @abstractmethod
    def examples(self, events: Batch) -> Batch:
        """From labelled events."""

    @abstractmethod
    def prepare(self, pool: Pool, device: torch.device) -> list[torch.optim.Optimizer]:
        """Make the network."""

    @abstractmethod
    def loss(self, batch: Examples, step: int, share: float) -> Tensor:
        """`share` of the run is over."""

    @abstractmethod
    def errors(self, batch: Examples) -> Tensor:
        """[example, 3], signed; NaN where there is no label."""

    @abstractmethod
    def calibrate(self, validation: list[Examples]) -> dict[str, Array]:
        """Fit the uncertainties. Returns any arrays that the model needs beside the network's."""

    def rate(self, share: float) -> float:
        """What the learning rates are multiplied by."""
        return 1.0


def learn(learner: Learner, events: Iterable[Batch], run: Run) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays that did best on held-out events, and a summary."""
    checkpoint = open_checkpoint(run.checkpoint)
    state, resumed_at = checkpoint.state, checkpoint.state.share
    with torch_device(run.device, run.threads) as device, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(run.seed ^ state.step)
        now = time.monotonic()
        until = now + _FIRST_READING * run.streaming * (run.deadline - now) if run.streaming else math.inf
        pool = Pool(map(learner.examples, events), until, device, state.own.get("held"))
        state.own["held"] = pool.held
        task = _Positioning(learner, pool, run, device)
        train(task, run.deadline, checkpoint)
        if not state.errors:
            raise InputError("the network's error is NaN. Check the labels and the light, or your network.")
        with torch.no_grad():
            learner.network.eval()
            arrays = learner.calibrate(task.validation)
    arrays |= {name: value.cpu().numpy() for name, value in learner.network.state_dict().items()}
    summary = {
        "examples": pool.seen,
        "steps": state.step,
        "validation_mae_mm": state.best_error,
        "curve": [(step * task.batch_size, error) for step, error in state.errors],
        "losses": state.losses,
    }
    if checkpoint.tensors:
        summary["resumed_at"] = resumed_at
    return arrays, summary


class _Positioning(Task):
    uses_half_precision = True

    def __init__(self, learner: Learner, pool: Pool, run: Run, device: torch.device) -> None:
        self._learner, self._pool, self._run, self.device = learner, pool, run, device
        self.optimisers = learner.prepare(pool, device)
        self.network = learner.network
        self.batch_size = min(learner.batch_size, max(pool.size // 32, 64)) if pool.is_final else learner.batch_size
        parts = zip(*(column.split(learner.batch_size) for column in pool.validation.values()), strict=True)
        self.validation = [dict(zip(pool.validation, part, strict=True)) for part in parts]
        self._reading_seconds = 0.0

    @property
    def most_steps(self) -> float:
        pool = self._pool
        return self._run.steps or (_MOST_EPOCHS * pool.size / self.batch_size if pool.is_final else math.inf)

    def loss(self, state: State) -> Tensor:
        return self._learner.loss(self._pool.draw(self.batch_size), state.step, state.share)

    def rate(self, state: State) -> float:
        return self._learner.rate(state.share)

    def validation_error(self) -> float:
        return torch.cat([self._learner.errors(part) for part in self.validation]).abs().nanmean().item()

    def after_step(self, state: State, started: float, seconds: float) -> None:
        pool, now = self._pool, time.monotonic()
        if state.step == FEWEST_STEPS - 1:
            # A large network cannot afford all of the validation set. A step costs three passes.
            pass_seconds = (now - started - self._reading_seconds) / state.step / 3
            affordable = _CHECKING_SHARE * seconds / self.checks / pass_seconds
            del self.validation[max(int(affordable), 1) :]
        # In bursts, since a simulator's threads run on a little after each. A slow network needs few events.
        share = (self._run.streaming or _READING_SHARE) * (1 - _FIRST_READING)
        is_owed = share * (now - started) - self._reading_seconds > _BURST_SECONDS
        if is_owed and pool.seen < state.step * self.batch_size:
            while not pool.is_final and time.monotonic() < now + _BURST_SECONDS:
                pool.renew()
            self._reading_seconds += time.monotonic() - now
