"""How often an event is put into the right pixel, slab or layer."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.solid import Solid


def crystal_identification(solid: Solid, estimated: Array, true: Array) -> dict[str, float]:
    """The shares of events whose estimate lies in the true `crystal`, `within_one` of it, and in the true `layer`.

    Points are [event, 3], in mm in the module's frame. The result is empty for a crystal of one piece.
    """
    pieces = [len(span) for span in solid.spans]
    if max(pieces) == 1:
        return {}
    off = np.abs(solid.piece_numbers(estimated) - solid.piece_numbers(true))
    shares = {"crystal": np.mean(off.max(axis=1) == 0), "within_one": np.mean(off.max(axis=1) <= 1)}
    if pieces[2] > 1:
        shares["layer"] = np.mean(off[:, 2] == 0)
    return {name: float(share) for name, share in shares.items()}
