"""Simulates the files of docs/tutorial-two-blocks.md into the present folder, as a PETsys readout would write them."""

import itertools
from pathlib import Path

import numpy as np

import photopeak

DESCRIPTION = Path(__file__).with_name("two-blocks.toml")
# What the lab does not know: each block's optics, gains and dead channel, and where its stage had its zero.
OPTICS = [
    {"materials.LYSO.photons_per_mev": 27_000, "surfaces.teflon.reflectivity": 0.95},
    {"materials.LYSO.photons_per_mev": 21_000, "surfaces.teflon.reflectivity": 0.85, "crystal.roughness_deg": 6},
]
STAGE_MM = np.array([[30.4, 14.0], [27.5, 16.3]])
random = np.random.default_rng(0)
GAINS = 0.05 * random.normal(1, 0.15, (2, 36))
GAINS[0, 8] = GAINS[1, 23] = 0
CHANNELS = np.array([random.permutation(36), 192 + random.permutation(36)])
HIT = np.dtype([("time_ps", "<i8"), ("charge", "<f4"), ("channel", "<i4")])


def hits(light, block, event):
    fired = np.flatnonzero((light >= 4) & (GAINS[block] > 0))
    found = np.zeros(len(fired), HIT)
    found["time_ps"], found["channel"] = 10**8 * (event + 1), CHANNELS[block, fired]
    found["charge"] = GAINS[block, fired] * (light[fired] + random.normal(0, 0.5, len(fired)))
    return found


def write(path, events):
    """PETsys's compact binary: the number of hits on each side, then the hits."""
    whole = (sides for sides in events if all(map(len, sides)))
    path.write_bytes(b"".join(bytes(map(len, sides)) + np.concatenate(sides).tobytes() for sides in whole))


rows = [f"{CHANNELS[block, sensor]},{block},{sensor}\n" for block in range(2) for sensor in range(36)]
Path("map.csv").write_text("channel,module,sensor\n" + "".join(rows))

for block, name in enumerate(("scan-a", "scan-b")):
    Path(name).mkdir(exist_ok=True)
    for seed, (x, z) in enumerate(itertools.product(np.linspace(-12.6, 12.6, 7), repeat=2)):
        beam = {"kind": "pencil", "centre_mm": [x, 0, z], "direction": [0, 1, 0], "first_module_only": True}
        # Where the beam stands on an edge, half of it misses.
        count = round(240 * 0.5 ** np.sum(np.abs([x, z]) > 12))
        light = photopeak.simulate(DESCRIPTION, beam, count, set=OPTICS[block], seed=seed)["light"]
        stage = np.array([x, z]) + STAGE_MM[block]
        events = ([hits(pattern, block, k)] for k, pattern in enumerate(light))
        write(Path(name, f"x{stage[0]:.1f}_y{stage[1]:.1f}.ldat"), events)

# The same decays under each block's optics.
runs = [photopeak.simulate(DESCRIPTION, "point:4,0,-3", 6000, set=optics, seed=1) for optics in OPTICS]
ids, modules, lights = runs[0]["event_id"], runs[0]["module"], [run["light"] for run in runs]
pairs = [sorted((k, k + 1), key=modules.__getitem__) for k in np.flatnonzero(np.diff(ids) == 0)]
write(Path("source.ldat"), ([hits(lights[b][row], b, ids[row]) for b, row in enumerate(pair)] for pair in pairs))
