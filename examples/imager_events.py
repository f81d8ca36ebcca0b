"""Stands in for an imager's readout: writes hit lists in arbitrary units, and a stage's log.

`photopeak.scan` says how many events each bin of imager4pi gets. Each becomes two hits here, at the ends of its bar,
with gains that the later steps are not told, 11% energy resolution, and half as many Compton events again.
"""

from pathlib import Path

import numpy as np

import photopeak

DWELL_S, MOVE_S = 0.1, 0.1
rng = np.random.default_rng(0)
GAINS = rng.lognormal(1, 0.25, (2, 256))
FACING = np.array([panel.channels.ravel() for panel in photopeak.load_detector("imager4pi").readout.panels])


def write_hits(name, counts, starts_s, seconds):
    """`counts` is [exposure, 16, 16, 5]."""
    counts = counts.reshape(len(counts), 256, 5)
    peak = np.repeat(np.arange(counts.size), counts.ravel())
    places = np.append(peak, peak[::2])
    kev = (
        661.7
        * np.append(np.ones(len(peak)), rng.uniform(0.05, 0.7, len(peak[::2])))
        * rng.normal(1, 0.047, len(places))
    )
    time_ns = 1e9 * (starts_s[places // 1280] + seconds * rng.random(len(places)))
    order = np.argsort(time_ns)
    _, bar, layer = np.unravel_index(places[order], counts.shape)
    depth = (layer + rng.random(len(layer))) / 5 - 0.5
    charge = kev[order] * np.exp(np.outer([-1, 1], depth)) * GAINS[:, bar]
    hits = {"event_id": np.arange(len(bar)).repeat(2), "time_ns": time_ns[order].repeat(2)}
    np.savez(name, **hits, channel=FACING[:, bar].T.ravel(), charge=charge.T.ravel().astype(np.float32))


scan = photopeak.scan("imager4pi", "Cs-137", DWELL_S, unit=2, truth_noise=2, step_deg=15)
starts = np.arange(len(scan.counts)) * (DWELL_S + MOVE_S)
write_hits("scan_hits.npz", scan.counts, starts, DWELL_S)
rows = (
    f"{t:.1f},{t + DWELL_S:.1f},{a:g},{b:g}\n" for t, a, b in zip(starts, scan.theta_deg, scan.phi_deg, strict=True)
)
Path("stage.csv").write_text("start_s,stop_s,theta_deg,phi_deg\n" + "".join(rows))

field = photopeak.scan("imager4pi", "Cs-137", 1.0, unit=2, at=[(35, 127)])
write_hits("field_hits.npz", field.counts, np.zeros(1), 1.0)
