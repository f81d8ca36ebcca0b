"""A model as an ONNX graph, from raw light to positions: a record of what `position` does to a batch."""

import json
import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from photopeak._core.errors import InputError
from photopeak._core.plain import plain
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.lab.calibrated import Calibrated
from photopeak.positioning.networks.default import Network
from photopeak.positioning.timing.timer import Timer

OUTPUTS = "position", "energy_kev", "sigma"
_TIMED_INPUTS, _TIMED_OUTPUTS = ("light", "stamps_ps"), (*OUTPUTS, "arrival_ps", "arrival_sigma_ps")
_OPSET = 18  # ONNX Runtime has it since 1.14
_LARGEST_BYTE = 127


class _WholePath(nn.Module):
    def __init__(self, model: Estimator, network: Network, timer: Timer | None, module: int) -> None:
        super().__init__()
        self._model, self._timer, self._module = model, timer, module
        self.network, self.timing = network.in_torch.cpu(), timer.network if timer else None
        self.inputs = _TIMED_INPUTS if timer else ("light",)
        self.outputs = _TIMED_OUTPUTS if timer else OUTPUTS

    def forward(self, light: Tensor, stamps_ps: Any = None) -> tuple[Any, ...]:
        batch: dict[str, Any] = {"light": light}
        ((model, _, conditioned),) = self._model.by_module(batch, "light")
        anchors = model.anchors(conditioned)
        found: dict[str, Any] = model.estimate(conditioned, anchors)
        if self._timer:
            module = 0 * anchors + self._module
            found |= self._timer.arrivals(found | {"charge": conditioned, "stamps_ps": stamps_ps, "module": module})
        return tuple(found[name] for name in self.outputs)


def onnx_graph(model: Estimator, origin: str, module: int | None = None, int8: bool = False) -> bytes:
    """The contents of an .onnx file.

    Its input is `light` [events, channels], float32, in the units that `position` takes. Its outputs are `position`
    [events, 3] and `sigma` [events, 3], in mm in the module's frame, and `energy_kev` [events]. A model with timing
    also takes `stamps_ps` [events, channels], and gives `arrival_ps` and `arrival_sigma_ps` [events]. One whose
    modules differ needs the `module`. With `int8`, the hidden layers' weights take one byte each.
    """
    timer, network = Timer.of(model), model
    module = _chosen_module(model, timer, module, origin)
    about = {"detector": model.detector.tables(), "module": module, "channel_map": model.channel_map}
    if isinstance(model, Calibrated):
        network = model.modules[module].estimator
        model = Calibrated({module: model.modules[module]}, model.info)
    if not isinstance(network, Network):
        raise InputError(f"{origin} is a {model.METHOD} model, and only the default network goes to ONNX. Train that.")

    graph = _recorded(_WholePath(model, network, timer, module).eval(), model.detector.channels)
    if int8:
        _store_in_bytes(graph.graph)
    helper.set_model_props(graph, {name: json.dumps(plain(value)) for name, value in about.items()})
    return graph.SerializeToString()


def _chosen_module(model: Estimator, timer: Timer | None, module: int | None, origin: str) -> int:
    if isinstance(model, Calibrated):
        known, differ = list(model.modules), len(model.modules) > 1
    else:
        known = list(range(timer.modules if timer else model.detector.modules))
        differ = timer is not None and timer.tells_modules_apart
    if module is None and not differ:
        return known[0]
    if module is None or module not in known:
        raise InputError(
            f"{origin} is calibrated for modules {', '.join(map(str, known))}. Export one of them, with --module."
        )
    return module


def _recorded(path: _WholePath, channels: int) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    events = torch.export.Dim("events")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # the exporter's remarks are about itself
        program = torch.onnx.export(
            path,
            tuple(torch.ones(2, channels) for _ in path.inputs),
            input_names=list(path.inputs),
            output_names=list(path.outputs),
            dynamic_shapes=tuple({0: events} for _ in path.inputs),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # they name this computer's files
    return program.model_proto


def _store_in_bytes(graph: onnx.GraphProto) -> None:
    """Each row of a matrix gets its own scale. Sums stay in float32, so no event depends on the rest of its batch."""
    for tensor in list(graph.initializer):
        name = tensor.name
        if name.startswith(("network.inner.", "network.outer.")) and len(tensor.dims) == 2:
            weights = numpy_helper.to_array(tensor)
            scale = np.maximum(np.abs(weights).max(axis=1), np.finfo(np.float32).tiny) / _LARGEST_BYTE
            parts = {f"{name}.bytes": np.rint(weights / scale[:, None]).astype(np.int8), f"{name}.scale": scale}
            graph.initializer.remove(tensor)
            graph.initializer.extend(numpy_helper.from_array(values, part) for part, values in parts.items())
            graph.node.insert(0, helper.make_node("DequantizeLinear", list(parts), [name], axis=0))
