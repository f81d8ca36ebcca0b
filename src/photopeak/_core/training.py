"""The one training loop: a time budget, a schedule, the best weights by validation, and resuming."""

import json
import math
import time
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from photopeak._core.devices import mixed_precision
from photopeak._core.errors import InputError
from photopeak._core.progress import progress
from photopeak._core.weights import Weights, read_weights, write_weights

FEWEST_STEPS = 3  # however short the time
_SAVING_SECONDS, _SAVING_SHARE = 10.0, 0.02  # the least between two checkpoints, and the most of the time for them


@dataclass
class State:
    """How far a training has come. A checkpoint keeps it."""

    step: int = 0
    share: float = 0.0  # of the run, by the clock or by its steps, whichever is further
    time_share: float = 0.0
    best_error: float = 1e30
    errors: list[tuple[int, float]] = field(default_factory=list)  # steps, and the validation error after them
    losses: list[float] = field(default_factory=list)  # the mean training loss up to each of those checks
    own: dict[str, int] = field(default_factory=dict)  # whatever the task needs to resume


class Checkpoint(NamedTuple):
    path: Path | None
    state: State
    tensors: dict[str, dict[str, Tensor]]  # none at a fresh start


class Task(ABC):
    """A network, its examples, and what is particular to its training."""

    network: nn.Module
    optimisers: list[torch.optim.Optimizer]
    device: torch.device
    checks = 20  # in the course of a run
    uses_half_precision = False

    @property
    @abstractmethod
    def most_steps(self) -> float:
        """It may change during the run, and be infinite."""

    @abstractmethod
    def loss(self, state: State) -> Tensor:
        """On the next batch."""

    @abstractmethod
    def rate(self, state: State) -> float:
        """What the optimisers' learning rates are multiplied by."""

    def validation_error(self) -> float | None:
        """A task that has none keeps its last weights."""
        return None

    def after_step(self, state: State, started: float, seconds: float) -> None:  # noqa: B027
        """The run `started` at that time of `time.monotonic`, and has so many `seconds`."""


def open_checkpoint(path: Path | None) -> Checkpoint:
    """One that is absent or damaged means a fresh start. Its name must differ between any two runs that differ."""
    try:
        weights = read_weights(path) if path is not None and path.exists() else None
    except InputError:
        weights = None
    if weights is None or weights.kind != "checkpoint":
        return Checkpoint(path, State(), {})
    tensors: dict[str, dict[str, Tensor]] = {}
    for key, values in weights.arrays.items():
        part, _, name = key.partition("/")
        tensors.setdefault(part, {})[name] = torch.tensor(values)
    return Checkpoint(path, State(**json.loads(weights.metadata["state"])), tensors)


def train(task: Task, deadline: float, checkpoint: Checkpoint) -> State:
    """Until the task's steps are made, or the `deadline` of `time.monotonic` has come."""
    return _Loop(task, checkpoint).run(deadline)


class _Loop:
    def __init__(self, task: Task, checkpoint: Checkpoint) -> None:
        self._task, self._path, self._state = task, checkpoint.path, checkpoint.state
        self._scaler = torch.amp.GradScaler(  # bfloat16 needs none
            task.device.type, enabled=task.uses_half_precision and task.device.type == "cuda"
        )
        self._rates = [group["lr"] for optimiser in task.optimisers for group in optimiser.param_groups]
        self._best = checkpoint.tensors.get("best", {})
        if checkpoint.tensors:
            self._restore(checkpoint.tensors)

    def run(self, deadline: float) -> State:
        task, state = self._task, self._state
        started, before, losses = time.monotonic(), state.share, []
        seconds, save_at = max(deadline - started, 1e-9), started + _SAVING_SECONDS
        with progress("Training", 1) as done:
            while state.share < 1:
                losses.append(self._step())
                task.after_step(state, started, seconds)
                now, most_steps = time.monotonic(), task.most_steps
                state.time_share = before + (now - started) / seconds
                furthest = max(state.time_share, state.step / most_steps)
                state.share = min(furthest, state.step / min(FEWEST_STEPS, most_steps))
                is_due = state.share * task.checks >= len(state.losses) + 1 and len(losses) >= FEWEST_STEPS
                if is_due or state.share >= 1:
                    self._check(torch.stack(losses).nanmean().item())
                    losses.clear()
                if self._path and now > save_at and state.share < 1:
                    self._save(self._path)
                    save_at = time.monotonic() + max(_SAVING_SECONDS, (time.monotonic() - now) / _SAVING_SHARE)
                done(state.share)
        if self._best:
            task.network.load_state_dict(self._best)
        return state

    def _step(self) -> Tensor:
        task, state = self._task, self._state
        groups = (group for optimiser in task.optimisers for group in optimiser.param_groups)
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate * task.rate(state)
        task.network.train().zero_grad()
        with mixed_precision(task.device, task.uses_half_precision):
            loss = task.loss(state)
        self._scaler.scale(loss).backward()
        for optimiser in task.optimisers:
            self._scaler.step(optimiser)
        self._scaler.update()
        state.step += 1
        return loss.detach()

    @torch.no_grad()
    def _check(self, loss: float) -> None:
        state, network = self._state, self._task.network.eval()
        error = self._task.validation_error()
        if error is None:
            state.losses.append(loss)
        elif math.isfinite(error):
            state.errors.append((state.step, error))
            state.losses.append(loss)
            if error < state.best_error:
                state.best_error = error
                self._best = {name: value.clone() for name, value in network.state_dict().items()}

    def _save(self, path: Path) -> None:
        parts = {"network": self._task.network.state_dict(), "best": self._best}
        for k, optimiser in enumerate(self._task.optimisers):
            parts |= {f"optimiser {k} {index}": values for index, values in optimiser.state_dict()["state"].items()}
        arrays = {f"{part}/{name}": x.cpu().numpy() for part in parts for name, x in parts[part].items()}
        write_weights(path, Weights("checkpoint", arrays, {"state": json.dumps(asdict(self._state))}))

    def _restore(self, saved: dict[str, dict[str, Tensor]]) -> None:
        self._task.network.load_state_dict(saved["network"])
        for k, optimiser in enumerate(self._task.optimisers):
            own = {int(part.split()[2]): saved[part] for part in saved if part.startswith(f"optimiser {k} ")}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": own})
