"""The analytic estimator of Jaliparthi et al.: centre of mass for the plane, K/I for the depth."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.positioning.classical.formula import Formula
from photopeak.positioning.windows import Windows


class CentreOfMass(Formula):
    """Works on the first panel; in a ring, on the anchor's facet and one to each side."""

    @staticmethod
    def locate(windows: Windows, light: Array, anchors: Array) -> tuple[Array, Array]:
        detector = windows.detector
        panel, solid, pitch = windows.panels[0], detector.solid, detector.description.sensor.pitch_mm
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
        return local - windows.anchor_places(anchors), total
