"""The imager paper's trained denoiser, as plain arrays: it is made from one unit and reused on the others."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans, vq

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak._core.plain import plain
from photopeak._core.weights import Weights, read_weights, write_weights
from photopeak.data.acquisition import Acquisition
from photopeak.data.provenance import note_history

_GROUPS = 3


@dataclass(eq=False, repr=False)
class Denoiser:
    """`arrays` holds each bin's `group` and `total`, the grid, and each group's network under its number."""

    arrays: dict[str, Array]
    method: str
    width: int
    pixel_deg: float
    bins: tuple[int, ...]
    acquisition: Acquisition
    info: dict[str, Any]  # on the training
    origin: str = "the denoiser"


def sensitivity_groups(totals: Array) -> Array:
    """K-means on the bins' total counts. Group 0 is the most sensitive; a few hot bins get none of their own."""
    scaled = np.minimum(totals / totals.max(), np.quantile(totals / totals.max(), 0.99, method="higher")).astype(float)
    centres = kmeans(scaled, min(_GROUPS, len(np.unique(scaled))), rng=0)[0]
    return vq(scaled, np.sort(centres)[::-1])[0]


def write_denoiser(path: Path, denoiser: Denoiser) -> None:
    own = {name: getattr(denoiser, name) for name in ("method", "width", "pixel_deg", "bins")}
    info = denoiser.acquisition.reported_in(denoiser.info | own)
    write_weights(path, Weights("denoiser", denoiser.arrays, {"info": json.dumps(plain(info))}))


def read_denoiser(path: Path) -> Denoiser:
    weights = read_weights(path)
    if weights.kind != "denoiser":
        raise InputError(f"{path} is not one of our denoisers. Make one with `calibrate --save-denoiser`.")
    with reading(path, "a denoiser"):
        info = json.loads(weights.metadata["info"])
        note_history(str(path), info)
        return Denoiser(
            dict(weights.arrays),
            str(info["method"]),
            int(info["width"]),
            max(float(info["pixel_deg"]), 0.1),
            tuple(info["bins"]),
            Acquisition.from_info(info, str(path)),
            info,
            str(path),
        )
