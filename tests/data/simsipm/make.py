"""Writes moments.json: the mean and spread of SimSiPM 2.1.0's charge, in photoelectrons (pip install sipm==2.1.0).

They are stored because its Python seed has no effect, so a comparison with a fresh run could fail by chance.
"""

import json
from pathlib import Path

import numpy as np
import SiPM

SETTINGS = {"Size": 3, "Pitch": 50, "Dcr": 500e3, "Xt": 0.1, "Ap": 0.03, "Snr": 100, "SignalLength": 1000}
ONSET_NS, BELOW_THRESHOLD = 250, -1


def charges(photons, count):
    properties = SiPM.SiPMProperties()
    for key, value in SETTINGS.items():
        getattr(properties, f"set{key}")(value)
    sensor, random, found = SiPM.SiPMSensor(properties), np.random.default_rng(0), np.empty(count)
    for k in range(count):
        sensor.resetState()
        sensor.addPhotons((ONSET_NS + random.exponential(40, photons)).tolist())
        sensor.runEvent()
        found[k] = sensor.signal().integral(ONSET_NS - 1, 300, -1)
    # One gain in 17 million is infinite. The integral is then NaN, infinite, or the mark of a signal below threshold.
    pulse = np.exp(-np.arange(2000) / 50) - np.exp(-np.arange(2000.0))
    return found[np.isfinite(found) & (found != BELOW_THRESHOLD)] / (pulse.sum() / pulse.max())


if __name__ == "__main__":
    moments = {}
    for photons in (1, 10, 100, 1000, 3000, 10_000):
        found = charges(photons, 100_000 if photons < 1000 else 20_000)
        moments[photons] = {"mean": round(found.mean(), 4), "sd": round(found.std(), 4), "events": len(found)}
    Path(__file__).with_name("moments.json").write_text(json.dumps(moments, indent=1) + "\n")
