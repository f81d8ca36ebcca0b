"""Positioning models in safetensors files: plain arrays, with the detector's description beside them."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from photopeak._core.errors import InputError, reading
from photopeak._core.files import replacing
from photopeak._core.stamp import check_version, stamp
from photopeak.detector.model import load_detector
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.lab.calibrated import Calibrated
from photopeak.positioning.methods import OWN, estimator_class
from photopeak.positioning.windows import Windows

SUFFIX = ".safetensors"


def write_model(path: Path, model: Estimator) -> None:
    metadata = stamp("model") | {
        "method": model.METHOD,
        "detector": json.dumps(model.detector.tables()),
        "half_width": str(model.windows.half_width),
        "faces": json.dumps([panel.face for panel in model.windows.panels]),
        "info": json.dumps(model.info),
        "calibrated": str(int(isinstance(model, Calibrated))),
    }
    with replacing(path) as scratch:
        scratch.write_bytes(save({k: np.ascontiguousarray(v) for k, v in model.parameters.items()}, metadata))


def read_model(path: Path, module: Any = None) -> Estimator:
    """A file holds no code, so the model of a user's own network needs that `module` again."""
    with reading(path, "a model"), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if metadata.get("photopeak_kind") != "model":
            raise InputError(f"{path} is not one of our models. Make one with `photopeak train`.")
        check_version(path, metadata)
        is_calibrated = metadata.get("calibrated") == "1"
        detector, faces = load_detector(json.loads(metadata["detector"])), json.loads(metadata.get("faces", "null"))
        windows = Windows(detector, int(metadata["half_width"]), is_calibrated, faces)
        parameters = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if not all(np.isfinite(values).all() for values in parameters.values()):
            raise InputError(f"{path} is damaged: it holds NaN. Copy it or train it again.")
        method, info = metadata["method"], json.loads(metadata["info"])
        if (method == OWN) != (module is not None):
            raise InputError(
                f"{path} holds the weights of your own network. Open it in Python: photopeak.load(path, module=...)."
                if module is None
                else f"{path} is a {method} model, which needs no module. Leave that out."
            )
        own: dict[str, Any] = {"module": module} if method == OWN else {}
        make: Any = partial(estimator_class(method), method, windows, **own)
        return (
            Calibrated.unpack(windows, parameters, info, partial(make, info={}))
            if is_calibrated
            else make(parameters, info)
        )
