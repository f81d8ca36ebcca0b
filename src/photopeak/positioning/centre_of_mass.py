"""The analytic estimator of Jaliparthi et al.: centre of mass for the plane, K/I for the depth."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from photopeak.arrays import Array
from photopeak.data.table import Batch, concatenate
from photopeak.positioning.estimator import COVERAGE, Estimator, kev_per_count
from photopeak.positioning.examples import label_anchors, require_examples
from photopeak.positioning.windows import Windows


class CentreOfMass(Estimator):
    """Works on the first panel; in a ring, on the anchor's facet and one to each side.

    Training leaves the formulas alone. It only finds the energy scale and one sigma per axis.
    """

    METHOD = "com"

    @classmethod
    def fit(cls, windows: Windows, batches: Iterable[Batch], info: dict[str, Any]) -> "CentreOfMass":
        parts = []
        for batch in batches:
            labels = label_anchors(windows, batch)
            offsets, counts = _locate(windows, batch["light"][labels["row"]], labels["anchor"])
            parts.append({"error": offsets - labels["offset"], "counts": counts, "energy": labels["energy"]})
        require_examples(sum(len(part["counts"]) for part in parts))
        found = concatenate(parts)
        errors = np.abs(found["error"]).T  # NaN where a coordinate is not known
        parameters = {
            "sigma": np.array([np.quantile(e[e >= 0], COVERAGE) if np.any(e >= 0) else 0 for e in errors]),
            "kev_per_count": np.array([kev_per_count(found["counts"], found["energy"])]),
        }
        return cls(windows, parameters, info | {"examples": len(found["counts"])})

    def local(self, light: Array, anchors: Array) -> tuple[Array, Array, Array]:
        offsets, counts = _locate(self.windows, light, anchors)
        sigmas = np.broadcast_to(self.parameters["sigma"], offsets.shape)
        return offsets, sigmas, counts * self.parameters["kev_per_count"]


def _locate(windows: Windows, light: Array, anchors: Array) -> tuple[Array, Array]:
    """Offsets from the anchors, and the light that they are based on."""
    detector = windows.detector
    panel, solid, pitch = detector.readout.panels[0], detector.solid, detector.description.sensor.pitch_mm
    face, (nu, nv) = panel.rectangles[0], panel.array_shape
    sides = np.arange(-1, 2) if panel.wraps else np.zeros(1, int)
    facets = panel.channels.reshape(len(panel.rectangles), -1)
    sectors = windows.sectors[anchors]
    channels = facets[(sectors[:, None] + sides) % len(facets)].reshape(len(light), len(sides) * nu * nv)
    image = np.maximum(np.take_along_axis(light, channels, axis=1) - windows.pedestal, 0).astype(np.float32) * (
        channels >= 0
    )
    total = np.maximum(image.sum(axis=1), 1e-20)

    u = (sides[:, None] * face.size[0] + (np.arange(nu) - (nu - 1) / 2) * pitch).ravel()
    v = (np.arange(nv) - (nv - 1) / 2) * pitch
    places = np.array([np.repeat(u, nv), np.tile(v, len(u))], np.float32)
    centre = image @ places.T / total[:, None]
    spread = np.sqrt(np.maximum(image @ places.T**2 / total[:, None] - centre**2, 0))

    peak = image.argmax(axis=1)
    near = np.abs(places - places.T[peak][..., None]) <= 2 * spread[..., None]
    ratio = image.max(axis=1) / np.maximum((image * near.all(axis=1)).sum(axis=1), 1e-20)

    # A sharper peak is nearer the sensors: K / I runs from 0 at the far side to 1 at the sensors.
    normal = solid.frames[0] @ face.normal
    across = solid.thickness if panel.wraps else np.abs(normal) @ np.ptp(solid.local_bounds, axis=0)
    behind = solid.guide_mm * (panel.face == "back") + across * (1 - ratio)
    in_first_sector = face.centre + centre @ [face.u, face.v] - np.outer(behind, face.normal)
    local = (in_first_sector - solid.centre) @ solid.frames[0].T
    return local - windows.places[windows.kinds[anchors]], total
