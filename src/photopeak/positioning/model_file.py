"""Positioning models in safetensors files: plain arrays, with the detector's description beside them."""

import json
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from photopeak.atomic import replacing
from photopeak.data.stamp import check_version, stamp
from photopeak.detector.model import load_detector
from photopeak.errors import InputError, reading
from photopeak.positioning.calibrated import Calibrated
from photopeak.positioning.centre_of_mass import CentreOfMass
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.windows import Windows

SUFFIX = ".safetensors"
METHODS = ("network", "com")


def write_model(path: Path, model: Estimator) -> None:
    metadata = stamp("model") | {
        "method": model.METHOD,
        "detector": json.dumps(model.detector.tables()),
        "half_width": str(model.windows.half_width),
        "info": json.dumps(model.info),
        "calibrated": str(int(isinstance(model, Calibrated))),
    }
    with replacing(path) as scratch:
        scratch.write_bytes(save({k: np.ascontiguousarray(v) for k, v in model.parameters.items()}, metadata))


def read_model(path: Path) -> Estimator:
    with reading(path, "a model"), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if metadata.get("photopeak_kind") != "model":
            raise InputError(f"{path} is not one of our models. Make one with `photopeak train`.")
        check_version(path, metadata)
        is_calibrated = metadata.get("calibrated") == "1"
        windows = Windows(load_detector(json.loads(metadata["detector"])), int(metadata["half_width"]), is_calibrated)
        parameters = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if not all(np.isfinite(values).all() for values in parameters.values()):
            raise InputError(f"{path} is damaged: it holds NaN. Copy it or train it again.")
        kind, info = _method(metadata["method"]), json.loads(metadata["info"])
        return Calibrated.unpack(windows, parameters, info, kind) if is_calibrated else kind(windows, parameters, info)


def _method(name: str) -> type[Estimator]:
    if name == CentreOfMass.METHOD:
        return CentreOfMass
    from photopeak.positioning.network import Network  # loads PyTorch

    return Network
