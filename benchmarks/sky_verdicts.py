"""How often a verdict's promises hold, on imagers in closed form whose matrices come from noisy scans.

It prints the rows of the tables in docs/imager.md. With the defaults that takes about five CPU minutes.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares, linear_sum_assignment, nnls

from photopeak import Locator
from photopeak.data.scan import angle_between_deg, angles_of, unit_vectors
from photopeak.options.imager import FALSE_ALARM

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import unlike_imagers

SCAN_COUNTS, BACKGROUND_COUNTS = 1e5, 1e4
TOLD_APART = 7.0**2  # the chi-square by which the true model must prefer all the sources to one fewer


class Trials:
    def __init__(self, name, count, seed):
        self.count, self.rng = count, np.random.default_rng(seed)
        self.imager = unlike_imagers.draw(name, self.rng)
        self.locator = Locator(self.imager.matrix(SCAN_COUNTS, self.rng))
        self.pattern = self.imager.background(self.rng)

    def answer(self, signal, background=BACKGROUND_COUNTS, measured_for=3.0):
        """`measured_for` is the background's time over the measurement's; with 0 it is unknown."""
        return self.answer_to(self.rng.poisson(signal + self.pattern * background), background, measured_for)

    def answer_to(self, counts, background, measured_for):
        given = {"counts": counts, "seconds": 1.0}
        if measured_for:
            given["background"] = self.rng.poisson(self.pattern * background * measured_for)
            given["background_seconds"] = measured_for
        return self.locator.locate(given)

    def alarms(self):
        """Measurements of background alone that list a source: with a measured background, and an unknown one."""
        levels = np.geomspace(1e3, 1e7, 2 * self.count)
        found = [sum(bool(self.answer(0, level, time)["sources"]) for level in levels) for time in (3.0, 0)]
        return [f"{alarms} of {len(levels)}" for alarms in found]

    def power(self):
        """The counts that are detected half of the time, over those of the likelihood-ratio test: by any verdict but
        "background", and as a listed source.

        That test knows the true matrix and the background's true pattern, though not its rate. We are given a
        background of 30 times the time. Both see the same counts, of strengths spread evenly in the logarithm, so the
        difference of the shares that they detect is the logarithm of the ratio (Spearman-Karber).
        """
        test = LikelihoodRatio(self.imager, self.pattern, self.rng)
        span, ours, theirs = 9.0, np.zeros(2), 0
        factors = np.geomspace(span**-0.5, span**0.5, self.count)
        for factor, shares in zip(factors, self.imager.shares(self.directions()), strict=True):
            counts = self.rng.poisson(shares * factor * test.about_half(shares) + self.pattern * BACKGROUND_COUNTS)
            theirs += test.statistics(counts[None])[0] > test.threshold
            verdict = self.answer_to(counts, BACKGROUND_COUNTS, 30.0)["verdict"]
            ours += verdict != "background", verdict == "sources"
        return [f"{ratio:.2f}" for ratio in span ** ((theirs - ours) / self.count)]

    def radii(self):
        """Of one source, from just detectable to 10 million counts: listed; listed twice; within each radius."""
        weakest = np.median([x for _ in range(3) if (x := self.answer(0)["weakest_counts"])])
        held, extra = [], 0
        for counts, true in zip(np.geomspace(weakest, 1e7, self.count), self.directions(), strict=True):
            sources = self.answer(self.imager.shares(true[None])[0] * counts)["sources"]
            held += [[apart_deg(x, true) < x[key] for key in ("error_deg", "error_95_deg")] for x in sources[:1]]
            extra += len(sources) > 1
        return [f"{len(held)} of {self.count}", str(extra), *(f"{share:.0%}" for share in np.mean(held, axis=0))]

    def several(self):
        """Of two and of three sources, of 3,000 to 100,000 counts each: all listed, where the true model parts them."""
        cells = []
        for number in (2, 3):
            listed = []
            for _ in range(self.count // 3 if len(self.pattern) > 3 * number else 0):
                true, counts = self.imager.directions(number, self.rng), 10 ** self.rng.uniform(3.5, 5, number)
                if self.are_told_apart(true, counts):
                    listed.append(are_all_listed(self.answer(counts @ self.imager.shares(true))["sources"], true))
            cells.append(f"{sum(listed)} of {len(listed)}" if listed else "")
        return cells

    def are_told_apart(self, true, counts):
        """Whether the noise-free counts refuse every fit of the true model with one source fewer."""
        expected = counts @ self.imager.shares(true) + self.pattern * BACKGROUND_COUNTS
        sigma = np.sqrt(expected)

        def residuals(angles):
            patterns = np.vstack([self.imager.shares(unit_vectors(*angles.reshape(2, -1))), self.pattern]) / sigma
            return nnls(patterns.T, sigma)[0] @ patterns - sigma

        starts = (np.ravel(angles_of(np.delete(true, k, axis=0))) for k in range(len(true)))
        return all(2 * least_squares(residuals, x, ftol=1e-3, max_nfev=15).cost > TOLD_APART for x in starts)

    def outside(self):
        """Sources from 5 degrees beyond a cap's edge to three times its radius, listed outside their 95% radius."""
        edge, wrong = self.imager.theta_deg.max(), 0
        if edge == 180 or edge == self.imager.theta_deg.min():
            return [""]
        theta = self.rng.uniform(edge + 5, min(3 * edge, 180), self.count)
        beyond = unit_vectors(theta, self.rng.uniform(0, 360, self.count))
        for counts, true in zip(np.geomspace(1e3, 1e7, self.count), beyond, strict=True):
            sources = self.answer(self.imager.shares(true[None])[0] * counts, 1e3)["sources"]
            wrong += any(apart_deg(source, true) > source["error_95_deg"] for source in sources)
        return [f"{wrong} of {self.count}"]

    def directions(self):
        return self.imager.directions(self.count, self.rng)


class LikelihoodRatio:
    """Background alone against one source more, by the Poisson likelihood. Its threshold is found by simulation."""

    def __init__(self, imager, pattern, rng):
        self._pattern, self._contrasts = pattern, imager.shares(imager.directions(1000, rng)) / pattern - 1
        self._sizes = np.sqrt(self._contrasts**2 @ pattern)
        null = self.statistics(rng.poisson(pattern * BACKGROUND_COUNTS, (3000, len(pattern))))
        self.threshold = np.quantile(null, 1 - FALSE_ALARM)

    def statistics(self, counts):
        """For each row of counts, in the direction of the best score. Newton's method finds the source's share."""
        contrast = self._contrasts[(counts @ self._contrasts.T / self._sizes).argmax(axis=1)]
        share = np.zeros((len(counts), 1))
        for _ in range(5):
            slope = contrast / (1 + share * contrast)
            share = np.clip(share + (np.sum(counts * slope, 1) / np.sum(counts * slope**2, 1))[:, None], 0, 0.99)
        return 2 * np.sum(counts * np.log1p(share * contrast), axis=1)

    def about_half(self, shares):
        return np.sqrt(self.threshold * BACKGROUND_COUNTS / np.sum((shares - self._pattern) ** 2 / self._pattern))


def apart_deg(source, true):
    return angle_between_deg(unit_vectors(source["theta_deg"], source["phi_deg"]), true)


def are_all_listed(sources, true):
    """Whether each has its own entry, within twice that entry's 95% radius."""
    misses = np.array([apart_deg(x, true) > 2 * x["error_95_deg"] for x in sources]).reshape(-1, len(true))
    return len(sources) >= len(true) and not misses[linear_sum_assignment(misses)].any()


FIGURES = "alarms", "power", "radii", "several", "outside"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--imagers", nargs="+", choices=unlike_imagers.NAMES, default=unlike_imagers.NAMES)
    parser.add_argument("--figures", nargs="+", choices=FIGURES, default=FIGURES)
    options = parser.parse_args()
    for name in options.imagers:
        trials = Trials(name, options.trials, options.seed)
        cells = [cell for figure in options.figures for cell in getattr(trials, figure)()]
        print("|", " | ".join([name, f"{len(trials.pattern):,}", *cells]), "|", flush=True)
