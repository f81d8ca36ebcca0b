"""Labelled events as training examples. Anchors come from the light alone, exactly as when positioning."""

import numpy as np

from photopeak.data.events import BACKGROUND
from photopeak.data.table import Batch, concatenate, take
from photopeak.errors import InputError
from photopeak.positioning.windows import Windows

FEWEST_EXAMPLES = 100


def require_examples(count: int) -> None:
    if count < FEWEST_EXAMPLES:
        raise InputError(
            f"only {count} events have light and a position in the crystal, and training needs "
            f"{FEWEST_EXAMPLES}. Give more, with coordinates in mm in the module's frame."
        )


def label_anchors(windows: Windows, batch: Batch) -> Batch:
    """For each gamma ray with a known coordinate: its event's row, its anchor, offset from it, and energy."""
    light, solid = batch["light"], windows.detector.solid
    anchors = windows.brightest(light)
    rays = [("", anchors)]
    if "partner_first_position" in batch and windows.detector.readout.is_ring:
        other = windows.brightest(light, besides=anchors)
        to_first, to_other = (
            np.linalg.norm(windows.to_local(batch["first_position"], a), axis=1) for a in (anchors, other)
        )
        swap = to_other < to_first
        rays = [("", np.where(swap, other, anchors)), ("partner_", np.where(swap, anchors, other))]

    parts = []
    for prefix, chosen in rays:
        offsets = windows.to_local(batch[prefix + "first_position"], chosen)
        energy = batch.get(prefix + "deposit_kev", np.full(len(light), np.nan)).astype(np.float32)
        rows = np.arange(len(light))
        usable = np.isfinite(offsets).any(axis=1) & (light[rows, chosen] > 0)
        # A ray that struck the far side of a ring left no trace in this window.
        usable &= ~(np.abs(offsets[:, 2]) >= 2 * solid.thickness + solid.guide_mm)
        if "origin" in batch:  # Lu-176 decays inside the crystal, so its first gamma ray is no label
            usable &= batch["origin"] & BACKGROUND == 0
        parts.append(take({"row": rows, "anchor": chosen, "offset": offsets, "energy": energy}, usable))
    return concatenate(parts)
