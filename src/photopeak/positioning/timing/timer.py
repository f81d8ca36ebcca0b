"""The timing part of a model: its channels' delays, an estimator, and the width of that one's errors."""

from typing import Any, Self

import numpy as np

from photopeak._core.any_array import as_type, library_of
from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.progress import say
from photopeak.data.table import Batch
from photopeak.detector.timing_constants import LIGHT_MM_PER_PS
from photopeak.positioning.estimator import COVERAGE, TIMING, Estimator
from photopeak.positioning.lab.calibrated import Calibrated
from photopeak.positioning.run import Run
from photopeak.positioning.timing.analytic import best_weighting, weighted_means
from photopeak.positioning.timing.calibration import Delays
from photopeak.positioning.timing.examples import Examples, spread
from photopeak.positioning.timing.hits import check_stamps, depth_mm, gather_hits, has_hits
from photopeak.positioning.windows import Windows

_NETWORK = "network."
_HELD_SHARE, _MOST_HELD = 0.15, 6000
_FEWEST_FOR_A_FORMULA, _MOST_FOR_A_FORMULA = 2000, 20_000
_WALK_SHARES = np.linspace(0, 1, 5)
_ENERGY_POWERS = np.linspace(-2, 1, 31)


class Timer:
    """Its arrays are those of `Delays`; a network's, or `stamps` and `power`; and `offset_ps` and `width`."""

    def __init__(self, windows: Windows, arrays: dict[str, Array]) -> None:
        self._windows, self.arrays = windows, arrays
        self._delays = Delays(*(arrays[name] for name in Delays._fields))
        self.network = None
        if weights := {name.removeprefix(_NETWORK): x for name, x in arrays.items() if name.startswith(_NETWORK)}:
            from photopeak.positioning.timing.network import load_network  # loads PyTorch

            self.network = load_network(weights)

    @classmethod
    def of(cls, model: Estimator) -> Self | None:
        arrays = {name.partition(TIMING)[2]: values for name, values in model.parameters.items() if TIMING in name}
        return cls(model.windows, arrays) if arrays else None

    def store_in(self, model: Estimator) -> None:
        """In place of any that it had. A calibrated model files every array under a module."""
        prefix = f"{min(model.modules)}.record.{TIMING}" if isinstance(model, Calibrated) else TIMING
        kept = {name: values for name, values in model.parameters.items() if TIMING not in name}
        model.parameters = kept | {prefix + name: values for name, values in self.arrays.items()}

    @property
    def modules(self) -> int:
        return len(self._delays.skew_ps)

    @property
    def tells_modules_apart(self) -> bool:
        return bool(np.ptp([self._delays.skew_ps, self._delays.own_walk_ps], axis=1).any())

    def check(self, singles: Batch, origin: str) -> None:
        """Whether `arrivals` can take these events."""
        check_stamps(singles, origin)
        if "module" in singles and (last := singles["module"].max(initial=0)) >= self.modules:
            raise InputError(
                f"{origin} has events of module {last}, and the model's timing knows only {self.modules} modules. "
                "Train it for this scanner."
            )

    def arrivals(self, singles: Batch) -> Batch:
        """`arrival_ps` and `arrival_sigma_ps` of positioned events, from their `charge` and `stamps_ps`.

        They are NaN for an event without a stamp.
        """
        hits = gather_hits(self._windows, singles)
        with np.errstate(divide="ignore", invalid="ignore"):
            entrance_ps, sigma_ps = self.entrances(hits)
        depth_ps = depth_mm(self._windows.detector.solid, hits["position"]) / LIGHT_MM_PER_PS
        found = {"arrival_ps": entrance_ps + depth_ps, "arrival_sigma_ps": sigma_ps}
        where = library_of(sigma_ps).where
        return {name: where(has_hits(hits), as_type(values, "float32"), np.nan) for name, values in found.items()}

    def entrances(self, hits: Batch) -> tuple[Array, Array]:
        """When events that have hits crossed the entrance, and the half-width of each one's 68% interval, in ps."""
        hits = self._delays.removed_from(hits)
        if self.network is None:
            time_ps = weighted_means(hits, float(self.arrays["power"][0]))[:, int(self.arrays["stamps"][0]) - 1]
            sigma_ps = library_of(time_ps).ones_like(time_ps)
        else:
            from photopeak.positioning.timing.network import entrance_times

            unit_ps = float(self.arrays[f"{_NETWORK}unit_ps"][0])
            time_ps, sigma_ps = entrance_times(self.network, unit_ps, self._windows.detector, hits)
        factor, power = self.arrays["width"].tolist()
        return time_ps - float(self.arrays["offset_ps"][0]), factor * sigma_ps * _relative_energy(hits) ** power


def fit_timer(
    method: str, windows: Windows, delays: Delays, examples: Examples, run: Run
) -> tuple[Timer, dict[str, Any]]:
    """With a summary. The offset and the widths come from examples that the estimator has not seen.

    A network that does worse on those than the weighted mean gives way to it.
    """
    order = np.random.default_rng(run.seed).permutation(examples.size)
    held_rows, training_rows = np.split(order, [min(round(_HELD_SHARE * len(order)), _MOST_HELD)])
    held, training = examples.chosen(held_rows), examples.chosen(training_rows)
    delays, summary = _fit_formula(delays, examples.chosen(training_rows[:_MOST_FOR_A_FORMULA]), method == "first")
    common = delays._asdict() | {"offset_ps": np.zeros(1), "width": np.array([1.0, 0.0])}
    timer = Timer(windows, common | {name: np.array([summary[name]]) for name in ("stamps", "power")})
    peak = held.in_photopeak()
    if method == "network":
        from photopeak.positioning.timing.network import fit_network

        corrected = (part._replace(hits=delays.removed_from(part.hits)) for part in (training, held))
        weights, learning = fit_network(windows.detector, next(corrected), next(corrected), run)
        learnt = Timer(windows, common | {_NETWORK + name: values for name, values in weights.items()})
        if _spread_of(learnt, peak) < _spread_of(timer, peak):
            timer, summary = learnt, learning
        else:
            method = "weighted"
            say(
                "The weighted mean of the stamps beats the timing network, and is kept. More --minutes may change that."
            )
    if held.ends == 1:
        timer.arrays["offset_ps"][0] = np.median(peak.errors(timer.entrances(peak.hits)[0]))
    timer.arrays["width"][:] = _fit_width(held, *timer.entrances(held.hits))
    return timer, {"method": method, "examples": training.size} | summary


def _spread_of(timer: Timer, examples: Examples) -> float:
    return spread(examples.errors(timer.entrances(examples.hits)[0]))


def _fit_formula(delays: Delays, examples: Examples, only_first: bool) -> tuple[Delays, dict[str, Any]]:
    """Part of a dim channel's mean delay is only its wait for a photon. Without that it would often seem first."""
    examples, tried = examples.in_photopeak(_FEWEST_FOR_A_FORMULA), []
    for share in _WALK_SHARES if delays.walk_ps.any() else [1.0]:
        own = delays._replace(walk_ps=share * delays.walk_ps)
        tried.append((best_weighting(examples._replace(hits=own.removed_from(examples.hits)), only_first), own))
    (_, stamps, power), own = min(tried, key=lambda result: result[0])
    return own, {"stamps": stamps, "power": power}


def _relative_energy(hits: Batch) -> Array:
    return hits["energy_kev"].clip(min=1) / 511


def _fit_width(held: Examples, time_ps: Array, sigma_ps: Array) -> tuple[float, float]:
    """A factor and a power of the energy, by quantile regression of the errors' logarithms."""
    log_errors, tried = np.log(np.abs(held.errors(time_ps)) + 1e-3), []
    for power in _ENERGY_POWERS:
        excess = log_errors - np.log(held.widths(sigma_ps * _relative_energy(held.hits) ** power))
        log_factor = np.quantile(excess, COVERAGE)
        loss = np.mean((excess - log_factor) * (COVERAGE - (excess < log_factor)))
        tried.append((float(loss), float(np.exp(log_factor)), float(power)))
    return min(tried)[1:]
