"""Safetensors files: the plain arrays of a model, a denoiser or a checkpoint, with text beside them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak._core.files import replacing
from photopeak._core.stamp import check_version, stamp

SUFFIX = ".safetensors"


class Weights(NamedTuple):
    kind: str | None  # None if the file is somebody else's
    arrays: Mapping[str, Array]
    metadata: Mapping[str, str]


def read_weights(path: Path) -> Weights:
    with reading(path, "a safetensors file"), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if "photopeak_kind" not in metadata:
            return Weights(None, {}, metadata)
        check_version(path, metadata)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise InputError(f"{path} is damaged: it holds NaN. Copy it or train it again.")
    return Weights(metadata["photopeak_kind"], arrays, metadata)


def write_weights(path: Path, weights: Weights) -> None:
    assert weights.kind is not None
    arrays = {name: np.asarray(values, order="C") for name, values in weights.arrays.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(arrays, {**weights.metadata, **stamp(weights.kind)}))
