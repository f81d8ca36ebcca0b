"""Train and apply the imager paper's networks: one for each group of bins, on each bin's image."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photopeak._core.arrays import Array
from photopeak._core.devices import torch_device
from photopeak._core.parallel import thread_count
from photopeak._core.training import State, Task, open_checkpoint, train
from photopeak.calibration.denoiser import Denoiser, sensitivity_groups
from photopeak.calibration.exposure import Exposure
from photopeak.calibration.unet import UNet
from photopeak.data.sky_grid import SkyGrid
from photopeak.options.imager import CalibrateOptions

_THINNINGS, _BATCH, _DECAY_PER_EPOCH = 20, 16, 0.996
_COOLING = 0.3  # the last share of a run that time cuts short, in which the rate falls to zero
_CURVE_POINTS = 40
_PIXELS_AT_ONCE = 1 << 18


def train_networks(
    grid: SkyGrid, long_scan: Exposure, share: float, options: CalibrateOptions
) -> tuple[dict[str, Array], dict[str, Any]]:
    """From thinned copies of a long scan, each with `share` of its counts, to the long scan itself."""
    rng = np.random.default_rng(options.seed)
    clean = np.moveaxis(grid.on_grid(long_scan.rates), 2, 0)
    noisy = np.array([np.moveaxis(grid.on_grid(long_scan.split(share, rng)[0].rates), 2, 0) for _ in range(_THINNINGS)])
    totals = clean.sum(axis=(1, 2))
    groups = sensitivity_groups(totals)
    arrays = {"group": groups, "total": totals, "theta_deg": grid.theta_deg, "phi_deg": grid.phi_deg}
    # For each group; the last serves any further ones.
    epochs = list(options.epochs) if isinstance(options.epochs, Sequence) else [options.epochs]
    info: dict[str, Any] = {"epochs": epochs, "learning_rate": options.learning_rate, "minutes": options.minutes}
    info |= {"share": share, "seed": int(options.seed), "groups": []}
    with torch_device(options.device, thread_count(options.threads)) as chosen, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(options.seed)
        splines = [torch.from_numpy(grid.basis(axis, grid.fine[axis])).to(chosen) for axis in range(2)]
        count = groups.max() + 1
        for group in range(count):
            members = groups == group
            level = np.array([clean[members].mean(), clean[members].std() or 1.0], np.float32)
            given, wanted = [
                torch.from_numpy((x - level[0]) / level[1]).to(chosen) for x in (noisy[:, members], clean[members])
            ]
            network = UNet(options.width, options.method == "resunet", grid.wraps).to(chosen)
            task = _Denoising(
                network, given, wanted, splines, epochs[min(group, len(epochs) - 1)], options.learning_rate
            )
            seconds = np.inf if options.minutes is None else 60 * options.minutes / count
            state = train(task, time.monotonic() + seconds, open_checkpoint(None))
            info["groups"].append(
                {"bins": int(members.sum()), "epochs": task.epochs_done, "steps": state.step, "curve": state.losses}
            )
            arrays[f"{group}.level"] = level
            arrays |= {f"{group}.network.{name}": value.cpu().numpy() for name, value in network.state_dict().items()}
    return arrays, info


class _Denoising(Task):
    """The paper's training: Adam on the squared error, with a rate that decays by epochs."""

    checks = _CURVE_POINTS

    def __init__(
        self, network: UNet, noisy: Tensor, clean: Tensor, splines: list[Tensor], epochs: int, rate: float
    ) -> None:
        network.to(memory_format=torch.channels_last)
        self.network, self.device = network, clean.device
        self.optimisers = [torch.optim.Adam(network.parameters(), rate, fused=True)]
        self._noisy, self._clean, self._splines = noisy.flatten(0, 1), clean, splines
        self._epochs, self._steps_per_epoch = epochs, math.ceil(len(self._noisy) / _BATCH)
        self._batches = (rows for _ in range(epochs) for rows in torch.randperm(len(self._noisy)).split(_BATCH))
        self._seen = 0

    @property
    def epochs_done(self) -> float:
        return self._seen / len(self._noisy)

    @property
    def most_steps(self) -> float:
        return self._epochs * self._steps_per_epoch

    def rate(self, state: State) -> float:
        cooling = float(np.clip((1 - state.time_share) / _COOLING, 0, 1))
        return _DECAY_PER_EPOCH ** (state.step // self._steps_per_epoch) * cooling

    def loss(self, state: State) -> Tensor:
        rows, (down, across) = next(self._batches), self._splines
        self._seen += len(rows)
        given, wanted = (down @ x @ across.T for x in (self._noisy[rows], self._clean[rows % len(self._clean)]))
        return torch.nn.functional.mse_loss(self.network(given), wanted)


def denoised_images(denoiser: Denoiser, grid: SkyGrid, gridded: Array, device: str, threads: int | None) -> Array:
    """[bin, fine theta, fine phi]. Each bin is scaled to its total in the training unit, and back afterwards."""
    arrays, own = denoiser.arrays, gridded.sum(axis=(0, 1))
    groups = arrays["group"]
    # A bin that was dead in the training unit takes its group's level.
    trained = np.where(
        arrays["total"] > 0, arrays["total"], (np.bincount(groups, arrays["total"]) / np.bincount(groups))[groups]
    )
    scales = np.divide(trained, own, out=np.zeros(len(own), np.float32), where=own > 0)
    images = grid.refined(gridded * scales)
    with torch_device(device, threads) as chosen, torch.random.fork_rng([]), torch.inference_mode():
        for group in range(groups.max() + 1):
            prefix, (mean, spread) = f"{group}.network.", arrays[f"{group}.level"]
            network = UNet(denoiser.width, denoiser.method == "resunet", grid.wraps)
            network.load_state_dict(
                {k.removeprefix(prefix): torch.tensor(v) for k, v in arrays.items() if k.startswith(prefix)}
            )
            network.to(chosen, memory_format=torch.channels_last)  # type: ignore[call-overload]
            members = np.flatnonzero(groups == group)
            for part in np.array_split(
                members, min(len(members) * images[0].size // _PIXELS_AT_ONCE + 1, len(members))
            ):
                images[part] = (
                    network(torch.from_numpy((images[part] - mean) / spread).to(chosen)).cpu().numpy() * spread + mean
                )
    images *= np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)[:, None, None]
    return images
