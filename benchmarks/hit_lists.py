"""Time `photopeak convert` on PETsys files of two sizes, start-up and writing included.

python benchmarks/hit_lists.py FOLDER      # needs 3 GB there
"""

import sys
from pathlib import Path

import numpy as np
from timing import command

FOLDER, EVENTS, HITS = Path(sys.argv[1]), 5000, 40  # a block of events, and the hits of each
HIT = [("time", "<i8"), ("charge", "<f4"), ("channel", "<i4")]
random = np.random.default_rng(0)
hits = np.zeros((EVENTS, HITS), [("n", "u1"), ("j", "u1"), *HIT])
hits["n"], hits["j"], hits["charge"] = HITS, np.arange(HITS), random.exponential(3, hits.shape) - 0.2
hits["channel"] = random.random((EVENTS, 64)).argsort(axis=1)[:, :HITS] + 4096 * (np.arange(EVENTS) % 2)[:, None]
hits["time"] = 10**7 * (np.arange(EVENTS) // 2)[:, None] + random.integers(3000, size=hits.shape)
(FOLDER / "map.csv").write_text(
    "channel,module,sensor\n" + "".join(f"{4096 * m + s},{m},{s}\n" for m in (0, 1) for s in range(64))
)


def block(layout):
    if layout == "group":
        return hits.tobytes()
    if layout == "coincidence":
        m, n = np.array([(m, n) for m in range(HITS) for n in range(HITS) if not (m and n)]).T
        return np.stack([hits[::2, m], hits[1::2, n]], axis=-1).tobytes()
    plain = hits[["time", "charge", "channel"]].astype(HIT)
    if layout == "compact":
        return b"".join(bytes([HITS, HITS]) + pair.tobytes() for pair in plain.reshape(-1, 2 * HITS))
    return "".join(f"{n}\t{j}\t{t}\t{q:f}\t{c}\n" for n, j, t, q, c in hits.ravel().tolist()).encode()


for layout in ("group", "coincidence", "compact", "text"):
    path, data = FOLDER / ("run.txt" if layout == "text" else "run.ldat"), block(layout)
    for copies in (5, 50) if layout == "text" else (25, 250):
        with path.open("wb") as file:
            file.writelines([data] * copies)
        words = "convert", path, "--map", FOLDER / "map.csv", "-o", FOLDER / "out.h5", "--force"
        count, timed = copies * hits.size / 1e6, command(*words)
        print(f"{layout}: {count:.0f} M hits in {timed}: {count / timed.seconds:.1f} M/s", flush=True)
    path.unlink()
(FOLDER / "out.h5").unlink()
