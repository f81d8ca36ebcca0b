"""How the default network learns."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from photopeak._core.arrays import Array
from photopeak._core.devices import has_half_precision
from photopeak.data.table import Batch
from photopeak.positioning.estimator import INTERVALS, kev_per_count
from photopeak.positioning.examples import label_anchors
from photopeak.positioning.networks.loop import Examples, Learner
from photopeak.positioning.networks.muon import muon_optimisers, trapezoid
from photopeak.positioning.networks.network import ResidualNetwork, load_network
from photopeak.positioning.networks.pool import Pool
from photopeak.positioning.networks.wiring import KNOWS_COMPTON, OFFSET_MM, Answers, features
from photopeak.positioning.run import Run
from photopeak.positioning.windows import Windows

# From so many core-minutes on: the width, the blocks, the batch and the share of the learning rates.
# A larger network would slow `position` down.
_SIZES = {0: (96, 4, 1024, 1.0), 4: (96, 4, 2048, 1.0), 12: (128, 5, 2048, 1.0), 60: (192, 5, 4096, 0.35)}
_SMALL = 48, 2  # the width and the blocks, for online use
_HALF_PRECISION_GAIN = 2.2  # so many times more steps fit into a core-minute
_EXAMPLES_PER_CORE_MINUTE = 20_000  # with fewer, a larger network would only learn them by heart
_FINE_TUNING_RATE = 0.2
_UNTOLD_SHARE = 0.15  # of examples, which train the answer for unlit columns


class NetworkLearner(Learner):
    network: ResidualNetwork

    def __init__(self, windows: Windows, run: Run) -> None:
        self._windows, self._run = windows, run

    def examples(self, events: Batch) -> Batch:
        labels = label_anchors(self._windows, events)
        shares, total = features(self._windows, events["light"][labels.pop("row")], labels["anchor"])
        signal = self._windows.above_pedestal(total, labels["anchor"])
        labels["log_gain"] = np.log(np.maximum(labels.pop("energy"), 1e-3) / signal, dtype=np.float32)
        del labels["second_offset"]
        return labels | {"shares": shares.astype(np.float16), "total": total}

    def prepare(self, pool: Pool, device: torch.device) -> list[torch.optim.Optimizer]:
        windows, sample = self._windows, pool.draw(50_000)
        effort = self._run.core_minutes * (_HALF_PRECISION_GAIN if has_half_precision(device) else 1)
        effort = min(effort, pool.size / _EXAMPLES_PER_CORE_MINUTE) if pool.is_final else effort
        width, blocks, self.batch_size, self._top_rate = _SIZES[max(k for k in _SIZES if k <= effort)]
        if self._run.is_small:
            width, blocks = _SMALL
        slots, anchors, signs = windows.mirrors()
        around = np.array([windows.size + windows.mirrored_surroundings(sign) for sign in signs], int)
        self._mirrors = [torch.from_numpy(x).to(device) for x in (np.hstack([slots, around]), anchors, signs)]
        self._knows_compton = bool(sample["compton"].isfinite().any())
        if self._run.start is None:
            self.network = ResidualNetwork(windows, sample["shares"].shape[1], width, blocks).to(device)
            self._set_scales(sample)
        else:
            self.network = load_network(windows, self._run.start.parameters).to(device)
            self._knows_compton |= KNOWS_COMPTON in self._run.start.parameters
        network = self.network
        matrices = [
            network.light.weight,
            *(p for x in (network.inner, network.outer) for p in x.parameters() if p.ndim == 2),
        ]
        return muon_optimisers(network, matrices)

    def _set_scales(self, sample: Examples) -> None:
        network, windows, (slot_orders, anchor_orders, _) = self.network, self._windows, self._mirrors
        network.slot_mean[:] = sample["shares"].float().mean(dim=0)[slot_orders].mean(dim=0)
        network.log_total_range[:] = torch.stack(sample["total"].log().aminmax())
        signal = windows.above_pedestal(sample["total"].cpu().numpy(), sample["anchor"].cpu().numpy())
        network.start[2] = sample["offset"][:, 2].nanmedian().nan_to_num()
        network.start[6] = np.log(kev_per_count(signal, signal * sample["log_gain"].exp().cpu().numpy()))
        lit = windows.lit_by(anchor_orders[:, sample["anchor"]].cpu().numpy())
        if not lit.all():
            network.told_column[:] = torch.from_numpy((windows.columns + 1) * lit)

    def rate(self, share: float) -> float:
        top = self._top_rate if self._run.start is None else _FINE_TUNING_RATE
        return top * trapezoid(share)

    def loss(self, batch: Examples, step: int, share: float) -> Tensor:
        """On one of the batch's mirror images. Absolute errors give medians, and pinball losses give quantiles."""
        image = step % len(self._mirrors[0]) if share < self._run.mirrored else 0
        slots, anchors, signs = (table[image] for table in self._mirrors)
        tell = (torch.rand(len(batch["total"])) > _UNTOLD_SHARE).to(signs.device)
        shares = batch["shares"].float()
        answers = self.network(
            shares.index_select(1, slots) if image else shares, batch["total"], anchors[batch["anchor"]], tell
        )
        errors, known = _known_errors(answers.offset, batch["offset"] * signs), batch["offset"].isfinite()
        excess = (errors.detach() + 1e-4).log() - answers.log_sigma
        uncertainty = _pinball(excess, INTERVALS["sigma"]) + _pinball(
            excess.detach() - answers.log_widening, INTERVALS["sigma_95"]
        )
        compton = functional.binary_cross_entropy_with_logits(
            answers.compton_logit, batch["compton"].nan_to_num(), batch["compton"].isfinite().float()
        )
        return (
            errors.mean()
            + 0.05 * (uncertainty * known).mean()
            + 0.3 * _known_errors(answers.log_gain, batch["log_gain"]).mean()
            + 0.1 * _mixture_loss(answers.mixture, batch["offset"] * signs - self.network.start[:3])
            + 0.1 * compton
        )

    def _answers(self, batch: Examples) -> Answers:
        return self.network(batch["shares"].float(), batch["total"], batch["anchor"])

    def errors(self, batch: Examples) -> Tensor:
        return self._answers(batch).offset - batch["offset"]

    def calibrate(self, validation: list[Examples]) -> dict[str, Array]:
        answers = Answers(*map(torch.cat, zip(*map(self._answers, validation), strict=True)))
        errors = answers.offset - torch.cat([part["offset"] for part in validation])
        excess = errors.abs().clamp(min=1e-6).log() - answers.log_sigma
        shift = excess.nanquantile(INTERVALS["sigma"], dim=0).nan_to_num()
        self.network.start[3:6] += shift
        self.network.more.bias[:3] += (
            (excess - shift - answers.log_widening).nanquantile(INTERVALS["sigma_95"], dim=0).nan_to_num()
        )
        return {KNOWS_COMPTON: np.ones(1)} if self._knows_compton else {}


def _known_errors(answers: Tensor, labels: Tensor) -> Tensor:
    return (answers - labels.nan_to_num()).abs() * labels.isfinite()


def _mixture_loss(mixture: Tensor, offsets: Tensor) -> Tensor:
    """Of Laplace distributions. After a Compton scatter, either deposit may have come first."""
    log_widths, offsets = mixture[:, 3:6].clamp(-4, 4), offsets[..., None]
    surprise = _known_errors(OFFSET_MM * mixture[:, :3], offsets) / log_widths.exp() + log_widths * offsets.isfinite()
    return -(mixture[:, 6].log_softmax(dim=1) - surprise.sum(dim=1)).logsumexp(dim=1).mean()


def _pinball(excess: Tensor, quantile: float) -> Tensor:
    return torch.maximum(quantile * excess, (quantile - 1) * excess)
