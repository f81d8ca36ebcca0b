"""How often a verdict's promises hold, on imagers in closed form whose matrices come from noisy scans.

Usage: python benchmarks/sky_verdicts.py [TRIALS [IMAGER ...]]. It prints a row of the table in docs/imager.md for each.
"""

import sys
from pathlib import Path

import numpy as np

from photopeak.api.locator import Locator
from photopeak.data.scan import angle_between_deg, unit_vectors

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import unlike_imagers

SCAN_COUNTS = 1e5


def row(name: str, trials: int) -> list[str]:
    rng = np.random.default_rng(2027)
    imager = unlike_imagers.draw(name, rng)
    locator, pattern = Locator(imager.matrix(SCAN_COUNTS, rng)), imager.background(rng)

    def answer(signal, background, is_measured=True):
        given = {"counts": rng.poisson(signal + pattern * background), "seconds": 1.0}
        if is_measured:
            given |= {"background": rng.poisson(pattern * background * 3), "background_seconds": 3.0}
        return locator.locate(given)

    def off(source, true):
        return angle_between_deg(unit_vectors(source["theta_deg"], source["phi_deg"]), true)

    levels = np.geomspace(1e3, 1e7, trials)
    cells = [sum(bool(answer(0, level, measured)["sources"]) for level in levels) for measured in (True, False)]

    weakest = np.median([x for _ in range(3) if (x := answer(0, 1e4)["weakest_counts"])])
    held = []
    for counts, true in zip(np.geomspace(weakest, 1e7, trials), imager.directions(trials, rng), strict=True):
        for source in answer(imager.shares(true[None])[0] * counts, 1e4)["sources"][:1]:
            held.append([off(source, true) < source[key] for key in ("error_deg", "error_95_deg")])
    cells += [len(held), *(f"{share:.0%}" for share in np.mean(held, axis=0))]

    if len(imager.theta_deg) > 72 and imager.theta_deg.max() < 180:  # a cap
        edge = imager.theta_deg.max()
        beyond = unit_vectors(rng.uniform(edge + 5, min(3 * edge, 180), trials), rng.uniform(0, 360, trials))
        wrong = 0
        for counts, true in zip(levels, beyond, strict=True):
            sources = answer(imager.shares(true[None])[0] * counts, 1e3)["sources"]
            wrong += any(off(source, true) > source["error_95_deg"] for source in sources)
        cells.append(wrong)
    return [name, f"{len(pattern):,}", *map(str, cells)]


if __name__ == "__main__":
    for name in sys.argv[2:] or unlike_imagers.NAMES:
        print("|", " | ".join(row(name, int(sys.argv[1]) if len(sys.argv) > 1 else 100)), "|", flush=True)
