"""The default estimator. It loads PyTorch only to learn, or where that is faster than NumPy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from photopeak._core.any_array import library_of
from photopeak._core.arrays import Array
from photopeak._core.gpu.choice import is_worth_asking
from photopeak._core.processor import has_bfloat16
from photopeak.data.table import Batch
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.networks.numpy_network import NumpyNetwork
from photopeak.positioning.networks.wiring import KNOWS_COMPTON, Answers, features
from photopeak.positioning.run import Run
from photopeak.positioning.windows import Windows

_WIDEST_IN_FLOAT32 = 128  # narrower networks are fast enough, and then answer alike on every processor
_VALUES_AT_ONCE = 2**18  # in a layer. More would leave the processor's cache; with fewer, threads wait for Python.


class Network(Estimator):
    def __init__(self, method: str, windows: Windows, parameters: dict[str, Array], info: dict[str, Any]) -> None:
        super().__init__(method, windows, parameters, info)
        self._in_numpy = NumpyNetwork(windows, parameters)
        self._is_surrounded = len(parameters["slot_mean"]) > windows.size
        self._width = len(parameters["light.bias"])
        self._device: Any = None  # PyTorch's, while that is in use
        # Arrays that do not fit each other or the detector fail here, while their file can still be blamed.
        channels = self.detector.channels
        self.local(np.ones((1, channels), np.float32), np.array([channels - 1]))

    @classmethod
    def fit(cls, method: str, windows: Windows, batches: Iterable[Batch], info: dict[str, Any], run: Run) -> Self:
        from photopeak.positioning.networks.loop import learn
        from photopeak.positioning.networks.training import NetworkLearner

        parameters, summary = learn(NetworkLearner(windows, run), batches, run)
        return cls(method, windows, parameters, info | summary)

    @cached_property
    def in_torch(self) -> Any:
        from photopeak.positioning.networks.network import load_network

        return load_network(self.windows, self.parameters)

    @contextmanager
    def running(self, device: str) -> Iterator[None]:
        self.rows_at_once, self._device = _VALUES_AT_ONCE // self._width, None
        if not is_worth_asking(device) and (self._width <= _WIDEST_IN_FLOAT32 or not has_bfloat16()):
            with threadpool_limits(1, "blas"):
                yield
            return
        from photopeak._core.devices import torch_device

        with torch_device(device, 1) as chosen, threadpool_limits(1, "blas"):
            self.in_torch.to(chosen)
            self.rows_at_once, self._device = self.rows_at_once if chosen.type == "cpu" else None, chosen
            yield

    def anchors(self, light: Array) -> Array:
        return self.windows.brightest(light, lit=self.parameters["told_column"] > 0)

    def local(self, light: Array, anchors: Array) -> Batch:
        xp, (shares, total) = library_of(light), features(self.windows, light, anchors, self._is_surrounded)
        answers = self._answers(shares, total, anchors)
        energy = self.windows.above_pedestal(total, anchors) * xp.exp(answers.log_gain)
        found = {"offset": answers.offset, "energy_kev": energy, "sigma": xp.exp(answers.log_sigma)}
        if "more.bias" in self.parameters:
            found["sigma_95"] = found["sigma"] * xp.exp(answers.log_widening.clip(min=0))
        if KNOWS_COMPTON in self.parameters:
            found["compton"] = (1 + xp.tanh(answers.compton_logit / 2)) / 2  # a sigmoid that cannot overflow
        return found

    def _answers(self, *inputs: Any) -> Answers:
        """In the library of the `inputs`."""
        if not isinstance(inputs[0], np.ndarray):
            return self.in_torch(*inputs)
        if self._device is None:
            return self._in_numpy.forward(*inputs)
        import torch

        from photopeak._core.devices import mixed_precision

        with (
            torch.inference_mode(),
            mixed_precision(self._device) if self._width > _WIDEST_IN_FLOAT32 else nullcontext(),
        ):
            answers = self.in_torch(*(torch.from_numpy(x).to(self._device) for x in inputs))
        return Answers(*(x.cpu().numpy() for x in answers))
