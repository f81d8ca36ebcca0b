"""The imager paper's trained denoiser, as plain arrays: it is made from one unit and reused on the others."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save
from scipy.cluster.vq import kmeans, vq

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak._core.files import replacing
from photopeak._core.plain import plain
from photopeak._core.stamp import check_version, stamp

SUFFIX = ".safetensors"
_GROUPS = 3


@dataclass(eq=False, repr=False)
class Denoiser:
    """`arrays` holds each bin's `group` and `total`, the grid, and each group's network under its number."""

    arrays: dict[str, Array]
    info: dict[str, Any]
    origin: str = "the denoiser"


def sensitivity_groups(totals: Array) -> Array:
    """K-means on the bins' total counts. Group 0 is the most sensitive; a few hot bins get none of their own."""
    scaled = np.minimum(totals / totals.max(), np.quantile(totals / totals.max(), 0.99, method="higher")).astype(float)
    centres = kmeans(scaled, min(_GROUPS, len(np.unique(scaled))), rng=0)[0]
    return vq(scaled, np.sort(centres)[::-1])[0]


def write_denoiser(path: Path, denoiser: Denoiser) -> None:
    metadata = stamp("denoiser") | {"info": json.dumps(plain(denoiser.info))}
    with replacing(path) as scratch:
        scratch.write_bytes(save({k: np.ascontiguousarray(v) for k, v in denoiser.arrays.items()}, metadata))


def read_denoiser(path: Path) -> Denoiser:
    with reading(path, "a denoiser"), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if metadata.get("photopeak_kind") != "denoiser":
            raise InputError(f"{path} is not one of our denoisers. Make one with `calibrate --save-denoiser`.")
        check_version(path, metadata)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise InputError(f"{path} is damaged: it holds NaN. Copy it or train it again.")
        return Denoiser(arrays, json.loads(metadata["info"]), str(path))
