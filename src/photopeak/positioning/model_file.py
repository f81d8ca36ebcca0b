"""Positioning models in safetensors files: plain arrays, with the detector's description beside them."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.errors import InputError, reading
from photopeak._core.weights import Weights
from photopeak.detector.description import stored_description
from photopeak.detector.model import load_detector
from photopeak.options.positioning import OWN_METHOD
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.lab.calibrated import Calibrated
from photopeak.positioning.methods import estimator_class
from photopeak.positioning.windows import Windows


def model_weights(model: Estimator) -> Weights:
    metadata = {
        "method": model.METHOD,
        "detector": json.dumps(model.detector.tables()),
        "half_width": str(model.windows.half_width),
        "faces": json.dumps([panel.face for panel in model.windows.panels]),
        "info": json.dumps(model.info | ({"channel_map": model.channel_map} if model.channel_map else {})),
        "calibrated": str(int(isinstance(model, Calibrated))),
    }
    return Weights("model", {name: np.atleast_1d(values) for name, values in model.parameters.items()}, metadata)


def model_from(weights: Weights, path: Path, module: Any = None) -> Estimator:
    """A file holds no code, so the model of a user's own network needs that `module` again."""
    if weights.kind != "model":
        raise InputError(f"{path} is not one of our models. Make one with `photopeak train`.")
    with reading(path, "a model"):
        metadata, parameters = weights.metadata, dict(weights.arrays)
        is_calibrated = metadata.get("calibrated") == "1"
        detector = load_detector(stored_description(json.loads(metadata["detector"]), str(path)))
        windows = Windows(
            detector, int(metadata["half_width"]), is_calibrated, json.loads(metadata.get("faces", "null"))
        )
        method, info = metadata["method"], json.loads(metadata["info"])
        if (method == OWN_METHOD) != (module is not None):
            raise InputError(
                f"{path} holds the weights of your own network. Open it in Python: photopeak.load(path, module=...)."
                if module is None
                else f"{path} is a {method} model, which needs no module. Leave that out."
            )
        own: dict[str, Any] = {"module": module} if method == OWN_METHOD else {}
        make: Any = partial(estimator_class(method), method, windows, **own)
        model: Estimator = (
            Calibrated.unpack(windows, parameters, info, partial(make, info={}))
            if is_calibrated
            else make(parameters, info)
        )
        model.channel_map = info.get("channel_map")
        return model
