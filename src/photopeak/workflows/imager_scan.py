"""The `scan` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.cluster import Scheduler, connected
from photopeak._core.errors import InputError, check_choice, check_count, check_positive, check_seed
from photopeak._core.files import check_output
from photopeak.data.scan import MOST_VALUES, Scan, SystemMatrix
from photopeak.detector.model import DetectorLike, Settings, load_detector
from photopeak.formats.native.records import RECORD_SUFFIXES, write_record
from photopeak.simulation.imager.expected_counts import ImagerScan
from photopeak.simulation.imager.far_field import FarField
from photopeak.simulation.sources.decays import ISOTOPES

_MOST_SECONDS = 1e6


def scan(
    detector: DetectorLike,
    source: str = "Cs-137",
    seconds: float = 15.0,
    *,
    unit: int = 0,
    at: Sequence[tuple[float, float]] | None = None,
    step_deg: float = 10.0,
    theta_max_deg: float = 90.0,
    truth_noise: float = 0.285,
    truth: str | Path | None = None,
    output: str | Path | None = None,
    set: Settings = None,
    seed: int = 0,
    threads: int | None = None,
    scheduler: Scheduler = None,
    force: bool = False,
) -> Scan:
    """A simulated calibration scan of manufactured `unit`, with `seconds` in each direction of a grid.

    Its counts are drawn from the unit's expected response, which `truth` names a file for. That rests on one
    cached transport for each isotope, whose own noise is `truth_noise` times a 15 s scan's. With `at`, pairs
    of theta and phi, gamma rays are instead transported afresh from just those directions. `scheduler`, a Dask
    scheduler's address or a client, spreads the transport over its workers.
    """
    check_choice("source", source, ISOTOPES)
    check_count("unit", unit, least=0)
    check_seed(seed)
    for name, value in (("seconds", seconds), ("step_deg", step_deg), ("theta_max_deg", theta_max_deg)):
        check_positive(name, value)
    if seconds > _MOST_SECONDS or not 0.05 <= truth_noise <= 100:
        raise InputError(f"Give seconds up to {_MOST_SECONDS:,.0f}, and truth_noise from 0.05 to 100.")
    if at is not None and truth is not None:
        raise InputError("truth: directions given with --at are transported directly, and have none. Leave one out.")
    paths = [Path(name) for name in (output, truth) if name is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"{truth} is also the output. Choose another name for the truth.")
    for path in paths:
        check_output(path, force, RECORD_SUFFIXES, [detector])
    described = load_detector(detector, set)
    theta, phi = _grid(step_deg, theta_max_deg) if at is None else _given(at)
    simulator = ImagerScan(FarField(described, source), unit, threads)
    if len(theta) * np.prod(simulator.unit.bins) > MOST_VALUES / 10:
        raise InputError(f"{len(theta):,} directions are too many to simulate. Raise step_deg.")

    info: dict[str, Any] = {"isotope": source, "window_kev": list(simulator.window_kev), "unit": int(unit)}
    info |= {"seed": int(seed), "detector": described.tables()}
    rng, times = np.random.default_rng([seed, unit, *np.float64(seconds).tobytes()]), np.full(len(theta), seconds)
    with connected(scheduler) as client:
        if at is None:
            rates, info["truth_noise"] = simulator.expected(theta, phi, truth_noise, client)
            counts = rng.poisson(rates * seconds)
            if truth is not None:
                write_record(Path(truth), SystemMatrix(theta, phi, rates.astype(np.float32), info=info))
        else:
            counts = simulator.measured(theta, phi, times, rng, client)
    totals = {
        "directions": len(theta),
        "bins": list(counts.shape[1:]),
        "counts_per_direction": int(counts.sum() / len(theta)),
    }
    made = Scan(theta, phi, times, counts, info=totals | info)
    if output is not None:
        write_record(Path(output), made)
    return made


def _grid(step_deg: float, theta_max_deg: float) -> tuple[np.ndarray, np.ndarray]:
    if not (1 <= step_deg <= theta_max_deg <= 180 and abs(360 / step_deg - round(360 / step_deg)) < 1e-6):
        raise InputError("Give a step_deg of 1 or more that divides 360, and a theta_max_deg from there to 180.")
    theta, phi = np.meshgrid(
        np.arange(0, theta_max_deg + 1e-6, step_deg), np.arange(0, 360 - 1e-6, step_deg), indexing="ij"
    )
    return theta.ravel(), phi.ravel()


def _given(at: Sequence[tuple[float, float]]) -> tuple[np.ndarray, np.ndarray]:
    angles = np.array(at, float, ndmin=2)
    if angles.shape[1:] != (2,) or not (np.isfinite(angles).all() and np.all(np.abs(angles[:, 0] - 90) <= 90)):
        raise InputError("at: give pairs of theta, from 0 to 180, and phi, in degrees.")
    return angles[:, 0], angles[:, 1]
