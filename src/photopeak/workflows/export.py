"""A model, into an ONNX file."""

from pathlib import Path

from photopeak.data.provenance import sign
from photopeak.formats.base.extras import needs_package
from photopeak.formats.external.onnx_file import OnnxGraph
from photopeak.formats.registry import output_path, write
from photopeak.options.positioning import ConvertOptions
from photopeak.positioning.estimator import Estimator
from photopeak.workflows.files import obtain


def exported_model(options: ConvertOptions) -> Estimator:
    (given,) = options.inputs
    path = output_path(options.output, options.force, OnnxGraph)
    assert path is not None
    model: Estimator = obtain(given, Estimator)  # type: ignore[type-abstract]
    needs_package("onnxscript", "onnx", path)
    from photopeak.positioning.export import onnx_graph  # loads PyTorch

    origin = str(given) if isinstance(given, str | Path) else "the model"
    write(path, OnnxGraph(onnx_graph(model, origin, options.module, options.int8)))
    sign(model.info)
    return model
