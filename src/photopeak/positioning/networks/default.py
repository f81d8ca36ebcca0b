"""The default estimator."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import torch
from threadpoolctl import threadpool_limits

from photopeak._core.arrays import Array
from photopeak._core.devices import mixed_precision, torch_device
from photopeak.data.table import Batch
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.networks.loop import learn
from photopeak.positioning.networks.network import KNOWS_COMPTON, Answers, features, load_network
from photopeak.positioning.networks.training import NetworkLearner
from photopeak.positioning.run import Run
from photopeak.positioning.windows import Windows

_WIDEST_IN_FLOAT32 = 128  # narrower networks are fast enough, and then answer alike on every processor
_AT_ONCE = 4096  # more would leave the processor's cache; with fewer, threads wait for the interpreter


class Network(Estimator):
    def __init__(self, method: str, windows: Windows, parameters: dict[str, Array], info: dict[str, Any]) -> None:
        super().__init__(method, windows, parameters, info)
        self._network = load_network(windows, parameters)
        self._is_surrounded = len(parameters["slot_mean"]) > windows.size
        self._is_wide = len(parameters["light.bias"]) > _WIDEST_IN_FLOAT32

    @classmethod
    def fit(cls, method: str, windows: Windows, batches: Iterable[Batch], info: dict[str, Any], run: Run) -> Self:
        parameters, summary = learn(NetworkLearner(windows, run), batches, run)
        return cls(method, windows, parameters, info | summary)

    @contextmanager
    def running(self, device: str) -> Iterator[None]:
        with torch_device(device, 1) as chosen, threadpool_limits(1, "blas"):
            self._network.to(chosen)
            self.rows_at_once = _AT_ONCE if chosen.type == "cpu" else None
            yield

    def anchors(self, light: Array) -> Array:
        return self.windows.brightest(light, lit=self.parameters["told_column"] > 0)

    def local(self, light: Array, anchors: Array) -> Batch:
        shares, total = features(self.windows, light, anchors, self._is_surrounded)
        device = self._network.start.device
        with torch.inference_mode(), mixed_precision(device) if self._is_wide else nullcontext():
            answers = self._network(*(torch.from_numpy(x).to(device) for x in (shares, total, anchors)))
        answers = Answers(*(x.cpu() for x in answers))
        energy = self.windows.above_pedestal(total, anchors) * answers.log_gain.exp().numpy()
        found = {"offset": answers.offset.numpy(), "energy_kev": energy, "sigma": answers.log_sigma.exp().numpy()}
        if "more.bias" in self.parameters:
            found["sigma_95"] = found["sigma"] * answers.log_widening.clamp(min=0).exp().numpy()
        if KNOWS_COMPTON in self.parameters:
            found["compton"] = answers.compton_logit.sigmoid().numpy()
        return found
