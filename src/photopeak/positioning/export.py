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
from photopeak._core.invocation import warn
from photopeak._core.plain import plain
from photopeak.positioning.estimator import TIMING, Estimator
from photopeak.positioning.lab.calibrated import Calibrated
from photopeak.positioning.networks.default import Network

OUTPUTS = "position", "energy_kev", "sigma"
_OPSET = 18  # ONNX Runtime has it since 1.14
_LARGEST_BYTE = 127


class _WholePath(nn.Module):
    def __init__(self, model: Estimator, network: Network) -> None:
        super().__init__()
        self._model, self.network = model, network.in_torch.cpu()

    def forward(self, light: Tensor) -> tuple[Any, ...]:
        batch: dict[str, Any] = {"light": light}
        ((model, _, conditioned),) = self._model.by_module(batch, "light")
        found = model.estimate(conditioned, model.anchors(conditioned))
        return tuple(found[name] for name in OUTPUTS)


def onnx_graph(model: Estimator, origin: str, module: int | None = None, int8: bool = False) -> bytes:
    """The contents of an .onnx file.

    Its input is `light` [events, channels], float32, in the units that `position` takes. Its outputs are `position`
    [events, 3] and `sigma` [events, 3], in mm in the module's frame, and `energy_kev` [events]. A model that was
    calibrated for several modules needs the `module`. With `int8`, the hidden layers' weights take one byte each.
    """
    network = model
    if isinstance(model, Calibrated):
        if module is None and len(model.modules) == 1:
            (module,) = model.modules
        if module not in model.modules:
            known = ", ".join(map(str, model.modules))
            raise InputError(f"{origin} is calibrated for modules {known}. Export one of them, with --module.")
        network = model.modules[module].estimator
        model = Calibrated({module: model.modules[module]}, model.info)
    if not isinstance(network, Network):
        raise InputError(f"{origin} is a {model.METHOD} model, and only the default network goes to ONNX. Train that.")
    if any(TIMING in name for name in model.parameters):
        warn(f"{origin} also gives times, which the ONNX file does not.")

    graph = _recorded(_WholePath(model, network).eval(), model.detector.channels)
    if int8:
        _store_in_bytes(graph.graph)
    about = {"detector": model.detector.tables(), "module": module, "channel_map": model.channel_map}
    helper.set_model_props(graph, {name: json.dumps(plain(value)) for name, value in about.items()})
    return graph.SerializeToString()


def _recorded(path: _WholePath, channels: int) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # the exporter's remarks are about itself
        program = torch.onnx.export(
            path,
            (torch.ones(2, channels),),
            input_names=["light"],
            output_names=list(OUTPUTS),
            dynamic_shapes=({0: torch.export.Dim("events")},),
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
