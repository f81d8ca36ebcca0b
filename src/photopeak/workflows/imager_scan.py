"""An imager's calibration scan, simulated."""

from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.cluster import connected
from photopeak._core.errors import InputError
from photopeak.data.acquisition import Acquisition
from photopeak.data.scan import MOST_VALUES, Scan, SystemMatrix
from photopeak.detector.model import Detector
from photopeak.options.imager import ScanOptions
from photopeak.simulation.imager.any_detector import TransportedScan
from photopeak.simulation.imager.expected_counts import ImagerScan
from photopeak.simulation.imager.far_field import FarField, has_far_field


def simulated_scan(detector: Detector, options: ScanOptions) -> tuple[Scan, SystemMatrix | None]:
    """The scan, and if `truth` is asked for, the expected response that it was drawn from."""
    if options.at is None:
        theta, phi = _grid(options.step_deg, options.theta_max_deg)
    else:
        theta, phi = np.array(options.at, float, ndmin=2).T
    simulator: ImagerScan | TransportedScan
    if has_far_field(detector, options.source):
        simulator = ImagerScan(FarField(detector, options.source), options.unit, options.threads)
    else:
        simulator = TransportedScan(detector, options.source, options.unit, options.threads)
    if len(theta) * np.prod(simulator.bins) > MOST_VALUES / 10:
        raise InputError(f"{len(theta):,} directions are too many to simulate. Raise step_deg.")

    activity_bq, distance_mm, _, window_kev = simulator.exposure
    acquisition = Acquisition(
        scanner=detector.tables(),
        isotope=options.source,
        activity_bq=activity_bq,
        distance_mm=distance_mm,
        window_kev=window_kev,
    )
    info: dict[str, Any] = {"unit": int(options.unit), "seed": int(options.seed)}
    rng = np.random.default_rng([options.seed, options.unit, *np.float64(options.seconds).tobytes()])
    times, truth = np.full(len(theta), options.seconds), None
    with connected(options.scheduler) as client:
        # Without a cached response, the scan's own gamma rays are far fewer than its truth would take.
        if options.at is None and (options.truth is not None or isinstance(simulator, ImagerScan)):
            rates, info["truth_noise"] = simulator.expected(theta, phi, options.truth_noise, client)
            counts = rng.poisson(rates * options.seconds)
            if options.truth is not None:
                truth = SystemMatrix(theta, phi, rates.astype(np.float32), info=info, acquisition=acquisition)
        else:
            counts = simulator.measured(theta, phi, times, rng, client)
    totals = {
        "directions": len(theta),
        "bins": list(counts.shape[1:]),
        "counts_per_direction": int(counts.sum() / len(theta)),
    }
    return Scan(theta, phi, times, counts, info=totals | info, acquisition=acquisition), truth


def _grid(step_deg: float, theta_max_deg: float) -> tuple[Array, Array]:
    theta, phi = np.meshgrid(
        np.arange(0, theta_max_deg + 1e-6, step_deg), np.arange(0, 360 - 1e-6, step_deg), indexing="ij"
    )
    return theta.ravel(), phi.ravel()
