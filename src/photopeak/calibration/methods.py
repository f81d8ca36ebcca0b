"""From a scan to a system matrix, by any method."""

import warnings
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from photopeak._core.arrays import Array
from photopeak._core.errors import PhotopeakWarning
from photopeak._core.parallel import thread_count
from photopeak.calibration.default import Calibration, calibrate_scan
from photopeak.calibration.denoiser import Denoiser
from photopeak.calibration.exposure import exposure_of
from photopeak.calibration.paper_methods import paper_response
from photopeak.data.agreement import conditions_of
from photopeak.data.scan import Scan, SystemMatrix, angles_of
from photopeak.options.imager import CalibrateOptions


def system_matrix(
    scan: Scan, reference: Scan | None, denoiser: Denoiser | None, options: CalibrateOptions
) -> SystemMatrix:
    """`reference` is a long scan of another unit. The networks need their `denoiser`."""
    theta, phi, bad = scan.theta_deg, scan.phi_deg, None
    seconds = exposure_of(scan).seconds[:, 0]
    worth = np.array([seconds, seconds])
    info: dict[str, Any] = {"method": options.method or "lowrank"}
    if denoiser is not None or options.method in ("spline", "gaussian"):
        theta, phi, response = paper_response(scan, reference, denoiser, options, info)
        # What noise these methods leave is not known, so it is taken as the raw scan's.
        seconds, worth = np.array(seconds.sum() / len(theta)), np.median(worth, axis=1)
    elif options.method == "raw":
        response = exposure_of(scan).rates
    else:
        with threadpool_limits(1):  # the matrices are small, and the threads work on different ones
            response, bad, worth = _default(scan, reference, options.seed, thread_count(options.threads), info)
    response = response.reshape(-1, *scan.bins)
    return SystemMatrix(
        theta, phi, response, bad, seconds, worth[0], worth[1], info=info, acquisition=conditions_of(scan.acquisition)
    )


def _default(
    scan: Scan, other: Scan | None, seed: int, threads: int, info: dict[str, Any]
) -> tuple[Array, Array, Array]:
    reference = None
    if other is not None:
        reference = _calibrated(other, None, seed, threads)
    found = _calibrated(scan, reference, seed, threads)
    misexposed = np.flatnonzero(found.exposure_ratio != 1)
    seconds, error = float(np.median(scan.seconds)), max(found.error, 0.01)
    info |= {
        "directions": len(scan.counts),
        "dead_bins": np.argwhere(found.dead.reshape(scan.bins)).tolist(),
        "hot_bins": np.argwhere(found.hot.reshape(scan.bins)).tolist(),
        "misexposed": [
            {
                "row": int(k),
                "theta_deg": float(scan.theta_deg[k]),
                "phi_deg": float(scan.phi_deg[k]),
                "exposure_ratio": float(found.exposure_ratio[k]),
            }
            for k in misexposed
        ],
        **_mended(scan, found),
        "drift": float(max(found.drift.factors - 1, key=abs)),
        "drift_limit": found.drift.limit,
        "seconds": seconds,
        "noise_left": error,
        "equivalent_seconds": seconds / error**2,
    }
    if reference is not None:
        info["reference_share"] = found.reference_share
    return found.at(scan.directions), found.dead | found.hot, found.worth_seconds(scan.directions)


def _calibrated(scan: Scan, reference: Calibration | None, seed: int, threads: int) -> Calibration:
    times = scan.seconds.cumsum() - scan.seconds if scan.start_s is None else scan.start_s
    return calibrate_scan(scan.directions, exposure_of(scan), times, scan.bins, reference, seed, threads)


def _mended(scan: Scan, found: Calibration) -> dict[str, Any]:
    """The faults for which an interpolation had to stand in, and so the directions to measure again."""

    def place(row: int) -> dict[str, Any]:
        return {"row": int(row), "theta_deg": float(scan.theta_deg[row]), "phi_deg": float(scan.phi_deg[row])}

    failed = [row for outage in found.outages for row in outage.rows]
    again = sorted({*failed, *found.misplaced, *np.flatnonzero(found.exposure_ratio == 0)})
    if again:
        warnings.warn(
            f"{scan.origin}: {len(again)} directions had silent bins, a wrong angle or no counts, and are "
            "interpolated. Their error cannot be known, and noise_left leaves it out. See measure_again.",
            PhotopeakWarning,
            stacklevel=2,
        )
    return {
        "outages": [
            {"rows": rows.tolist(), "bins": np.column_stack(np.unravel_index(bins, scan.bins)).tolist()}
            for rows, bins in found.outages
        ],
        "misplaced": [
            place(row) | {"looks_like_deg": [float(angle) for angle in angles_of(twin)]}
            for row, twin in found.misplaced.items()
        ],
        "measure_again": [[float(scan.theta_deg[row]), float(scan.phi_deg[row])] for row in again],
    }
