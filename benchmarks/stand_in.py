"""A simulated stand-in for a real detector: the `block` preset with hidden optics and a faulty readout."""

from dataclasses import dataclass

import numpy as np

import photopeak
from photopeak.data.table import concatenate
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.optics import faces, light_table
from photopeak.simulation.readout.sipm import Sipms
from photopeak.workflows.sources import build_simulator

SIDES = {"kind": "diffuse", "gap": "air", "reflectivity": 0.92, "roughness_deg": 20.0}
HIDDEN = {  # the preset has 32,000, 1, 0.97, 0.97 and 12 degrees
    "materials.LYSO.photons_per_mev": 26_000,
    "materials.LYSO.resolution_scale": 3.0,
    "surfaces.teflon.reflectivity": 0.94,
    "surfaces.ground_teflon": SIDES,
    "surfaces.left_side": SIDES,  # under a name of its own, so that no light table is folded along x
    "faces.left": "left_side",
}
SENSOR_OFFSET_MM = 0.5  # along x


def photons(source, events, seed, optics="trace", hidden=HIDDEN, threads=None):
    """Ideal photon counts and their truth."""
    detector = photopeak.load_detector("block", hidden | {"sensor.noise": False})
    simulator = build_simulator(detector, source | {"first_module_only": True}, optics, seed)
    simulator._bands.optics[0].arrays[faces.U + 3] -= SENSOR_OFFSET_MM / detector.description.sensor.pitch_mm
    usual, light_table.STEPS = light_table.STEPS, 2 * light_table.STEPS  # as fine as a table that is folded twice
    try:
        batch = concatenate(list(stream_events(simulator, events, threads)))
    finally:
        light_table.STEPS = usual
    return {name: batch[name] for name in ("light", "first_position", "centroid", "deposit_kev", "event_class")}


@dataclass
class Readout:
    unit: int = 1  # picks the gains and the dead channels
    gain_spread: float = 0.15
    dead: int = 2  # of 64
    threshold_pe: float = 10.0
    units_per_pe: float = 0.037
    compression: float = 0.1  # of the charge at 1,000 photoelectrons, beyond the SiPMs' own saturation
    patch_loss: float = 0.4

    def __call__(self, batch, seed=0):
        detector, random = photopeak.load_detector("block"), np.random.default_rng(seed)
        sensors, rows = detector.readout.positions, np.arange(len(batch["light"]))
        # A film of air, 14 mm across, lets through the light that comes straight at it and loses some of the rest.
        corners = np.mgrid[-2.5:3, 0:1, -2.5:3].reshape(3, -1).T
        covered = (np.linalg.norm((sensors[:, None] + corners - [9, 0, -11])[..., ::2], axis=2) < 7).mean(axis=1)
        light = batch["light"].reshape(len(rows), -1).copy()
        for channel in np.flatnonzero(covered):
            ray = sensors[channel] - batch["centroid"]
            slant = np.clip(np.hypot(ray[:, 0], ray[:, 2]) / np.maximum(ray[:, 1], 1) / 0.66, 0, 1) ** 2
            light[:, channel] = random.binomial(light[:, channel], 1 - self.patch_loss * covered[channel] * slant)
        charge = Sipms(detector, 2**15).charges(light, rows, 0 * rows, (0 * rows).astype("i2"), seed, 0)
        charge = charge / (1 + self.compression * charge / 1000) * self.gains
        return (np.where(charge >= self.threshold_pe, charge, 0) * self.units_per_pe).astype(np.float32)

    @property
    def gains(self):
        random = np.random.default_rng(1000 + self.unit)
        gains = random.normal(1, self.gain_spread, 64)
        gains[random.choice(64, self.dead, replace=False)] = 0
        return gains.astype(np.float32)
