"""The one training loop: a time budget, a validation split, the best checkpoint, fresh events and resuming."""

import json
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from photopeak._core.arrays import Array
from photopeak._core.devices import mixed_precision, torch_device
from photopeak._core.errors import InputError
from photopeak._core.files import replacing
from photopeak._core.progress import progress
from photopeak.data.table import Batch
from photopeak.positioning.networks.pool import Pool
from photopeak.positioning.run import Run

Examples: TypeAlias = dict[str, Tensor]

_MOST_EPOCHS = 200  # a small set has nothing more to teach
_FEWEST_STEPS = 3
_CHECKS, _CHECKING_SHARE = 20, 0.04  # of the time
_FIRST_READING = 0.2  # of the time that a stream may take
_READING_SHARE, _BURST_SECONDS = 0.25, 0.4  # for files that are larger than the memory
_SAVING_SECONDS, _SAVING_SHARE = 10.0, 0.02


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


@dataclass
class _State:
    held: int | None = None
    step: int = 0
    share: float = 0.0
    best_error: float = 1e30
    curve: list[tuple[int, float]] = field(default_factory=list)  # examples seen, and validation error
    losses: list[float] = field(default_factory=list)  # the training loss at the same times


def learn(learner: Learner, events: Iterable[Batch], run: Run) -> tuple[dict[str, Array], dict[str, Any]]:
    """The best checkpoint's arrays, and a summary."""
    state, saved = _read_checkpoint(run.checkpoint)
    with torch_device(run.device, run.threads) as device, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(run.seed ^ state.step)
        now = time.monotonic()
        until = now + _FIRST_READING * run.streaming * (run.deadline - now) if run.streaming else math.inf
        pool = Pool(map(learner.examples, events), until, device, state.held)
        state.held, resumed_at = pool.held, state.share
        training = _Training(learner, pool, learner.prepare(pool, device), run, state, device)
        if saved:
            training.restore(saved)
        training.optimise()
        if not training.best:
            raise InputError("the network's error is NaN. Check the labels and the light, or your network.")
        learner.network.load_state_dict(training.best)
        with torch.no_grad():
            learner.network.eval()
            arrays = learner.calibrate(training.validation)
    arrays |= {name: value.cpu().numpy() for name, value in learner.network.state_dict().items()}
    summary = {"examples": pool.seen, "steps": state.step, "validation_mae_mm": state.best_error}
    return arrays, summary | {"curve": state.curve, "losses": state.losses} | (
        {"resumed_at": resumed_at} if saved else {}
    )


class _Training:
    def __init__(
        self,
        learner: Learner,
        pool: Pool,
        optimisers: list[torch.optim.Optimizer],
        run: Run,
        state: _State,
        device: torch.device,
    ) -> None:
        self._learner, self._pool, self._optimisers, self._run, self._state = learner, pool, optimisers, run, state
        self._device = device
        self._scaler = torch.amp.GradScaler(device.type, enabled=device.type == "cuda")  # bfloat16 needs none
        self._rates = [(group, group["lr"]) for optimiser in optimisers for group in optimiser.param_groups]
        self._size = min(learner.batch_size, max(pool.size // 32, 64)) if pool.is_final else learner.batch_size
        parts = zip(*(column.split(learner.batch_size) for column in pool.validation.values()), strict=True)
        self.validation = [dict(zip(pool.validation, part, strict=True)) for part in parts]
        self.best: Examples = {}

    def optimise(self) -> None:
        state, run, pool = self._state, self._run, self._pool
        start, before, reading, losses = time.monotonic(), state.share, 0.0, []
        budget, save_at = max(run.deadline - start, 1e-9), start + _SAVING_SECONDS
        with progress("Training", 1) as done:
            while state.share < 1:
                losses.append(self._step())
                now = time.monotonic()
                if not state.curve and len(losses) == _FEWEST_STEPS - 1:
                    # A large network cannot afford all of the validation set. A step costs three passes.
                    affordable = _CHECKING_SHARE * budget / _CHECKS / ((now - start - reading) / len(losses) / 3)
                    del self.validation[max(int(affordable), 1) :]
                # In bursts, since a simulator's threads run on a little after each. A slow network needs few events.
                due = (run.streaming or _READING_SHARE) * (1 - _FIRST_READING) * (now - start) - reading
                if due > _BURST_SECONDS and pool.seen < state.step * self._size:
                    while not pool.is_final and time.monotonic() < now + _BURST_SECONDS:
                        pool.renew()
                    reading, now = reading + time.monotonic() - now, time.monotonic()
                most_steps = run.steps or (_MOST_EPOCHS * pool.size / self._size if pool.is_final else math.inf)
                by_time = before + (now - start) / budget
                state.share = min(max(by_time, state.step / most_steps), state.step / min(_FEWEST_STEPS, most_steps))
                if (state.share * _CHECKS >= len(state.curve) + 1 and len(losses) >= _FEWEST_STEPS) or state.share >= 1:
                    self._check(losses)
                if run.checkpoint and now > save_at and state.share < 1:
                    self._save(run.checkpoint)
                    save_at = time.monotonic() + max(_SAVING_SECONDS, (time.monotonic() - now) / _SAVING_SHARE)
                done(state.share)

    def _step(self) -> Tensor:
        state, learner = self._state, self._learner
        for group, rate in self._rates:
            group["lr"] = rate * learner.rate(state.share)
        learner.network.train().zero_grad()
        with mixed_precision(self._device):
            loss = learner.loss(self._pool.draw(self._size), state.step, state.share)
        self._scaler.scale(loss).backward()
        for optimiser in self._optimisers:
            self._scaler.step(optimiser)
        self._scaler.update()
        state.step += 1
        return loss.detach()

    @torch.no_grad()
    def _check(self, losses: list[Tensor]) -> None:
        state, network = self._state, self._learner.network.eval()
        error = torch.cat([self._learner.errors(part) for part in self.validation]).abs().nanmean().item()
        if math.isfinite(error):
            state.curve.append((state.step * self._size, error))
            state.losses.append(torch.stack(losses).nanmean().item())
        if error < state.best_error:
            state.best_error, self.best = error, {name: value.clone() for name, value in network.state_dict().items()}
        losses.clear()

    def _save(self, path: Path) -> None:
        parts = {"network": self._learner.network.state_dict(), "best": self.best}
        for k, optimiser in enumerate(self._optimisers):
            parts |= {f"optimiser {k} {index}": values for index, values in optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{name}": x.cpu().contiguous().clone() for part in parts for name, x in parts[part].items()}
        with replacing(path) as scratch:
            scratch.write_bytes(save(tensors, {"state": json.dumps(asdict(self._state))}))

    def restore(self, saved: dict[str, Examples]) -> None:
        self._learner.network.load_state_dict(saved["network"])
        self.best = saved.get("best", {})
        for k, optimiser in enumerate(self._optimisers):
            own = {int(part.split()[2]): saved[part] for part in saved if part.startswith(f"optimiser {k} ")}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": own})
        groups = (group for optimiser in self._optimisers for group in optimiser.param_groups)
        self._rates = [
            (group, rate) for group, (_, rate) in zip(groups, self._rates, strict=True)
        ]  # loading copies them


def _read_checkpoint(path: Path | None) -> tuple[_State, dict[str, Examples]]:
    """One that is absent or damaged means a fresh start."""
    if path is not None:
        with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
            saved: dict[str, Examples] = {}
            for key in file.keys():  # noqa: SIM118
                part, _, name = key.partition("/")
                saved.setdefault(part, {})[name] = file.get_tensor(key)
            return _State(**json.loads(file.metadata()["state"])), saved
    return _State(), {}
