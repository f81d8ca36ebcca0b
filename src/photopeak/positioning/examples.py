"""Labelled events as training examples. Anchors come from the light alone, exactly as when positioning."""

import numpy as np

from photopeak._core.any_array import as_type, library_of, positive_part
from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.events import BACKGROUND, SCATTERED, TRUTH
from photopeak.data.table import Batch, concatenate, take
from photopeak.positioning.windows import Windows

FEWEST_EXAMPLES = 100
LABELS = ["origin", *(prefix + name for prefix in ("", "partner_") for name in TRUTH)]


def root_shares(window: Array) -> tuple[Array, Array]:
    """Each slot's root share of the light, whose noise is about equal everywhere; and the total."""
    window = positive_part(as_type(window, "float32"))
    total = library_of(window).einsum("ij->i", window).clip(min=1e-20)
    window *= (window.shape[1] / total)[:, None]
    return library_of(window).sqrt(window), total


def require_examples(count: int) -> None:
    if count < FEWEST_EXAMPLES:
        raise InputError(
            f"only {count} events have light and a position in the crystal, and training needs "
            f"{FEWEST_EXAMPLES}. Give more, with coordinates in mm in the module's frame."
        )


def label_anchors(windows: Windows, batch: Batch) -> Batch:
    """For each gamma ray with a known coordinate: its event's row, its anchor, its offset from that, and more.

    The rest are NaN where unknown: `energy`, `second_offset`, and `compton`, which is 1 or 0.
    """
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
        second = batch.get(prefix + "second_position", np.full((len(light), 3), np.nan))
        classes = batch.get(prefix + "event_class", np.zeros(len(light))).astype(int)
        found = {"row": rows, "anchor": chosen, "offset": offsets, "energy": energy}
        found["second_offset"] = windows.to_local(second, chosen)
        found["compton"] = np.where(classes > 0, classes & SCATTERED > 0, np.nan).astype(np.float32)
        parts.append(take(found | {name: batch[name] for name in ["repeats"] if name in batch}, usable))
    return concatenate(parts)
