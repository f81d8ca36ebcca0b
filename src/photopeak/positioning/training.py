"""Train the default network on any iterable of labelled batches, within a time budget.

A label's unknown coordinates are NaN. Batches may say how often each event is to be drawn, in `repeats`. Events
with 0 are then the validation set.
"""

import copy
import math
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from photopeak.data.table import MOST_BYTES_IN_MEMORY, Batch, concatenate
from photopeak.devices import torch_device
from photopeak.positioning.estimator import COVERAGE, Estimator, kev_per_count
from photopeak.positioning.examples import label_anchors, require_examples
from photopeak.positioning.muon import Muon
from photopeak.positioning.network import Network, ResidualNetwork, features
from photopeak.positioning.windows import Windows
from photopeak.progress import progress

_WIDTH, _BLOCKS = 96, 4
_BATCH = 2048
_MUON_RATE, _ADAM_RATE, _WEIGHT_DECAY = 0.02, 0.003, 0.03
_FINE_TUNING_RATE = 0.2
_WARM_UP, _DECAY = 0.02, 0.8  # shares of the run
_MOST_EPOCHS = 200  # a small set has nothing more to teach
_FEWEST_STEPS = 20
_CHECKS = 20
_MOST_VALIDATION = 20_000
_LIT_SHARE = 0.1  # a column is lit if it anchors this share of the busiest column's events
_UNTOLD_SHARE = 0.15  # of examples, which train the answer for unlit columns


class Examples(NamedTuple):
    shares: Tensor
    total: Tensor
    anchor: Tensor
    offset: Tensor
    log_gain: Tensor

    def rows(self, chosen: Tensor | slice) -> "Examples":
        return Examples(*(column[chosen] for column in self))


def collect_examples(windows: Windows, batches: Iterable[Batch]) -> Batch:
    """Reads until the batches end or half the memory limit is full; joining them takes the other half."""
    parts, size = [], 0
    for batch in batches:
        labels = label_anchors(windows, batch)
        rows = labels.pop("row")
        shares, total = features(windows.cut(batch["light"][rows], labels["anchor"]))
        labels["repeats"] = batch["repeats"][rows] if "repeats" in batch else np.ones(len(rows), np.uint8)
        parts.append(labels | {"shares": shares.astype(np.float16), "total": total})
        size += sum(column.nbytes for column in parts[-1].values())
        if size > MOST_BYTES_IN_MEMORY / 2:
            break
    require_examples(sum(len(part["total"]) for part in parts))
    return concatenate(parts)


def fit_network(
    windows: Windows,
    batches: Iterable[Batch],
    info: dict[str, Any],
    deadline: float,
    seed: int,
    device: str,
    threads: int | None,
    mirrored: float = 1.0,
    start: Estimator | None = None,
) -> Network:
    """`deadline` is on the clock of `time.monotonic`. The first `mirrored` share of the run also learns from mirror
    images, which a detector with faults does not quite obey. A network to `start` from is fine-tuned."""
    with torch_device(device, threads) as chosen, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        found = collect_examples(windows, batches)
        known = np.isfinite(found["energy"])
        signal = windows.above_pedestal(found["total"], found["anchor"])
        scale = kev_per_count(signal, found["energy"])
        gain = np.maximum(found["energy"], 1e-3) / signal if known.any() else np.full(len(known), scale)
        found["log_gain"] = np.log(gain, dtype=np.float32)
        examples = Examples(*(torch.from_numpy(found[name]).to(chosen) for name in Examples._fields))
        order = torch.randperm(len(known))
        repeats = torch.from_numpy(found["repeats"]).long()[order]
        if repeats.all():
            repeats[: min(len(known) // 10, _MOST_VALIDATION)] = 0
        training = order.repeat_interleave(repeats).to(chosen)
        validation = examples.rows(order[repeats == 0][:_MOST_VALIDATION].to(chosen))

        network = ResidualNetwork(windows, _WIDTH, _BLOCKS).to(chosen)
        mirrors = [torch.from_numpy(x).to(chosen) for x in windows.mirrors()]
        if start is None:
            _set_scales(network, windows, examples.rows(training[:50_000]), mirrors)
        else:
            network.load_state_dict({name: torch.tensor(value) for name, value in start.parameters.items()})
        rate = 1.0 if start is None else _FINE_TUNING_RATE
        curve = _optimise(network, examples, training, validation, mirrors, mirrored, rate, deadline)
        errors, log_sigmas = _validate(network, validation)
        network.start[3:6] += (errors.clamp(min=1e-6).log() - log_sigmas).nanquantile(COVERAGE, dim=0).nan_to_num()
    parameters = {name: value.cpu().numpy() for name, value in network.state_dict().items()}
    summary = {"examples": int(repeats.count_nonzero()), "validation_mae_mm": errors.nanmean().item(), "curve": curve}
    return Network(windows, parameters, info | summary)


def _set_scales(network: ResidualNetwork, windows: Windows, sample: Examples, mirrors: list[Tensor]) -> None:
    slot_orders, anchor_orders, _ = mirrors
    network.slot_mean[:] = sample.shares.float().mean(dim=0)[slot_orders].mean(dim=0)
    network.log_total_range[:] = torch.stack(sample.total.log().aminmax())
    network.start[2], network.start[6] = sample.offset[:, 2].nanmedian().nan_to_num(), sample.log_gain.nanmedian()
    anchors = anchor_orders[:, sample.anchor].cpu().numpy()
    counts = np.bincount(windows.columns[anchors].ravel(), minlength=windows.columns.max() + 1)
    lit = counts >= _LIT_SHARE * counts.max()
    if not lit.all():
        network.told_column[:] = torch.from_numpy((windows.columns + 1) * lit[windows.columns])


def _loss(network: ResidualNetwork, batch: Examples, slots: Tensor, anchors: Tensor, signs: Tensor) -> Tensor:
    """On the batch's mirror image. Absolute errors give medians; the pinball loss gives sigma's quantile."""
    tell = (torch.rand(len(batch.total)) > _UNTOLD_SHARE).to(signs.device)
    offset, log_sigma, log_gain = network(batch.shares[:, slots].float(), batch.total, anchors[batch.anchor], tell)
    errors = _known_errors(offset, batch.offset * signs)
    excess = (errors.detach() + 1e-4).log() - log_sigma
    pinball = torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess) * batch.offset.isfinite()
    return errors.mean() + 0.05 * pinball.mean() + 0.3 * _known_errors(log_gain, batch.log_gain).mean()


def _known_errors(answers: Tensor, labels: Tensor) -> Tensor:
    return (answers - labels.nan_to_num()).abs() * labels.isfinite()


@torch.no_grad()
def _validate(network: ResidualNetwork, validation: Examples) -> tuple[Tensor, Tensor]:
    offset, log_sigma, _ = network(validation.shares.float(), validation.total, validation.anchor)
    return (offset - validation.offset).abs(), log_sigma


def _optimise(
    network: ResidualNetwork,
    examples: Examples,
    training: Tensor,
    validation: Examples,
    mirrors: list[Tensor],
    mirrored: float,
    top_rate: float,
    deadline: float,
) -> list[tuple[int, float]]:
    """Leaves the best checkpoint in `network`. Returns examples seen against validation error."""
    matrices = [
        network.light.weight,
        *(p for layers in (network.inner, network.outer) for p in layers.parameters() if p.ndim == 2),
    ]
    others = [p for p in network.parameters() if all(p is not matrix for matrix in matrices)]
    muon = Muon(matrices, _WEIGHT_DECAY)
    adam = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True)
    size = min(_BATCH, max(len(training) // 32, 64))
    most_steps = _MOST_EPOCHS * len(training) / size
    start, step, share, best = time.monotonic(), 0, 0.0, (math.inf, network.state_dict())
    curve: list[tuple[int, float]] = []
    with progress("Training", 1) as done:
        while share < 1:
            rate = top_rate * min(share / _WARM_UP + 0.02, 1, (1 - share) / _DECAY)
            batch = examples.rows(training[torch.randint(len(training), (size,))])
            network.zero_grad()
            image = step % len(mirrors[0]) if share < mirrored else 0
            _loss(network, batch, *(table[image] for table in mirrors)).backward()
            adam.param_groups[0]["lr"] = rate * _ADAM_RATE
            adam.step()
            muon.step(rate * _MUON_RATE)

            step += 1
            elapsed = (time.monotonic() - start) / max(deadline - start, 1e-9)
            share = min(max(elapsed, step / most_steps), step / _FEWEST_STEPS)
            if share * _CHECKS >= len(curve) + 1 or share >= 1:
                error = _validate(network, validation)[0].nanmean().item()
                curve.append((step * size, error))
                if error < best[0]:
                    best = error, copy.deepcopy(network.state_dict())
            done(share)
    network.load_state_dict(best[1])
    return curve
