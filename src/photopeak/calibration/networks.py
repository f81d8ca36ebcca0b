"""Train and apply the imager paper's networks: one for each group of bins, on each bin's image."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from photopeak._core.arrays import Array
from photopeak._core.devices import torch_device
from photopeak._core.progress import progress
from photopeak.calibration.denoiser import Denoiser, sensitivity_groups
from photopeak.calibration.exposure import Exposure
from photopeak.calibration.unet import UNet
from photopeak.data.sky_grid import SkyGrid

_THINNINGS, _BATCH, _DECAY_PER_EPOCH = 20, 16, 0.996
_COOLING = 0.3  # the last share of a run that time cuts short, in which the rate falls to zero
_CURVE_POINTS = 40
_PIXELS_AT_ONCE = 1 << 18


class Training(NamedTuple):
    method: str
    width: int
    epochs: Sequence[int]  # for each group; the last serves any further ones
    learning_rate: float
    pixel_deg: float
    minutes: float | None


def train_denoiser(
    grid: SkyGrid, long_scan: Exposure, share: float, settings: Training, seed: int, device: str, threads: int | None
) -> Denoiser:
    """From thinned copies of a long scan, each with `share` of its counts, to the long scan itself."""
    rng = np.random.default_rng(seed)
    clean = np.moveaxis(grid.on_grid(long_scan.rates), 2, 0)
    noisy = np.array([np.moveaxis(grid.on_grid(long_scan.split(share, rng)[0].rates), 2, 0) for _ in range(_THINNINGS)])
    totals = clean.sum(axis=(1, 2))
    groups = sensitivity_groups(totals)
    arrays = {"group": groups, "total": totals, "theta_deg": grid.theta_deg, "phi_deg": grid.phi_deg}
    info: dict[str, Any] = settings._asdict() | {"share": share, "seed": int(seed), "groups": []}
    with torch_device(device, threads) as chosen, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        splines = [torch.from_numpy(grid.basis(axis, grid.fine[axis])).to(chosen) for axis in range(2)]
        count = groups.max() + 1
        for group in range(count):
            members = groups == group
            level = np.array([clean[members].mean(), clean[members].std() or 1.0], np.float32)
            given, wanted = [
                torch.from_numpy((x - level[0]) / level[1]).to(chosen) for x in (noisy[:, members], clean[members])
            ]
            network = UNet(settings.width, settings.method == "resunet", grid.wraps).to(chosen)
            epochs = settings.epochs[min(group, len(settings.epochs) - 1)]
            seconds = np.inf if settings.minutes is None else 60 * settings.minutes / count
            record = _fit(network, given, wanted, splines, epochs, settings.learning_rate, seconds)
            info["groups"].append({"bins": int(members.sum())} | record)
            arrays[f"{group}.level"] = level
            arrays |= {f"{group}.network.{name}": value.cpu().numpy() for name, value in network.state_dict().items()}
    return Denoiser(arrays, info)


def _fit(
    network: UNet, noisy: Tensor, clean: Tensor, splines: list[Tensor], epochs: int, rate: float, seconds: float
) -> dict[str, Any]:
    examples, (down, across) = _THINNINGS * len(clean), splines
    network.to(memory_format=torch.channels_last)
    adam = torch.optim.Adam(network.parameters(), fused=True)
    order = ((epoch, rows) for epoch in range(epochs) for rows in torch.randperm(examples).split(_BATCH))
    start, seen = time.monotonic(), 0
    losses: list[Tensor] = []
    with progress("Training", 1) as done:
        for epoch, rows in order:
            spent = (time.monotonic() - start) / seconds
            if spent >= 1 and losses:
                break
            adam.param_groups[0]["lr"] = rate * _DECAY_PER_EPOCH**epoch * np.clip((1 - spent) / _COOLING, 0, 1)
            given, wanted = (down @ x @ across.T for x in (noisy.flatten(0, 1)[rows], clean[rows % len(clean)]))
            loss = torch.nn.functional.mse_loss(network(given), wanted)
            adam.zero_grad()
            loss.backward()
            adam.step()
            seen += len(rows)
            losses.append(loss.detach())
            done(max(spent, seen / examples / epochs))
    parts = np.array_split(torch.stack(losses).cpu().numpy(), min(_CURVE_POINTS, len(losses)))
    return {"epochs": seen / examples, "steps": len(losses), "curve": [float(part.mean()) for part in parts]}


def denoised_images(denoiser: Denoiser, grid: SkyGrid, gridded: Array, device: str, threads: int | None) -> Array:
    """[bin, fine theta, fine phi]. Each bin is scaled to its total in the training unit, and back afterwards."""
    arrays, info, own = denoiser.arrays, denoiser.info, gridded.sum(axis=(0, 1))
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
            network = UNet(info["width"], info["method"] == "resunet", grid.wraps)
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
