"""ONNX files, which Photopeak writes and never reads."""

from pathlib import Path
from typing import NamedTuple

from photopeak._core.files import replacing


class OnnxGraph(NamedTuple):
    serialised: bytes


def write_onnx(path: Path, graph: OnnxGraph) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(graph.serialised)
