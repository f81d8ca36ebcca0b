"""The `calibrate` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, check_choice, check_device, check_seed
from photopeak._core.files import check_output
from photopeak._core.parallel import thread_count
from photopeak.calibration.default import calibrate_scan
from photopeak.calibration.denoiser import SUFFIX, Denoiser
from photopeak.calibration.paper_methods import NETWORKS, NetworkOptions, paper_response
from photopeak.data.agreement import RecordLike, check_bins, check_conditions, exposure_of, obtain_record
from photopeak.data.scan import Scan, SystemMatrix
from photopeak.formats.native.records import CONDITIONS, RECORD_SUFFIXES, write_record

METHODS = ("lowrank", "raw", "spline", "gaussian", *NETWORKS)
_MOST_VALUES = 50_000_000


def calibrate(
    scan: RecordLike,
    reference: RecordLike | None = None,
    *,
    method: str | None = None,
    output: str | Path | None = None,
    denoiser: Denoiser | str | Path | None = None,
    save_denoiser: str | Path | None = None,
    pixel_deg: float = 1.0,
    width: int = 8,
    epochs: int | Sequence[int] = 150,
    learning_rate: float = 1e-4,
    minutes: float | None = 10.0,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    force: bool = False,
) -> SystemMatrix:
    """A system matrix from a scan, which may be short. `reference` is a long scan of another unit.

    The default method, "lowrank", answers in the scan's own directions; its `info` lists the faults that it
    found and its expected error. "spline", "gaussian", "unet" and "resunet" are the imager paper's, and answer
    on pixels of `pixel_deg`. The networks train on the reference, or come from a saved `denoiser`.
    """
    if method is not None:
        check_choice("method", method, METHODS)
    check_seed(seed)
    check_device(device)
    threads = thread_count(threads)
    for name, suffixes in ((output, RECORD_SUFFIXES), (save_denoiser, [SUFFIX])):
        if name is not None:
            check_output(Path(name), force, suffixes, [scan, reference, denoiser])
    if (save_denoiser and method not in NETWORKS) or (denoiser is not None and (reference or save_denoiser)):
        raise InputError("A denoiser is either trained, by --method unet or resunet with --reference, or given alone.")
    measured = obtain_record(scan, Scan)
    other = None if reference is None else obtain_record(reference, Scan)
    for given in filter(None, (measured, other)):
        if given.counts.size > _MOST_VALUES:
            raise InputError(f"{given.origin} holds over {_MOST_VALUES:,} counts, which is the limit. Use fewer bins.")
    if other is not None:
        check_bins(other.origin, other.bins, measured.origin, measured.bins)
        check_conditions(other.origin, other.info, measured.origin, measured.info)

    theta, phi, bad = measured.theta_deg, measured.phi_deg, None
    info: dict[str, Any] = {"method": method or "lowrank"}
    if denoiser is not None or method not in (None, "lowrank", "raw"):
        options = NetworkOptions(denoiser, save_denoiser, width, epochs, learning_rate, minutes, device)
        theta, phi, response = paper_response(measured, other, method, pixel_deg, options, seed, threads, info)
    elif method == "raw":
        response = exposure_of(measured).rates
    else:
        with threadpool_limits(1):  # the matrices are small, and the threads work on different ones
            response, bad = _default(measured, other, seed, threads, info)
    info |= {name: measured.info[name] for name in CONDITIONS if name in measured.info}
    matrix = SystemMatrix(theta, phi, response.reshape(-1, *measured.bins), bad, info=info)
    if output is not None:
        write_record(Path(output), matrix)
    return matrix


def _default(scan: Scan, other: Scan | None, seed: int, threads: int, info: dict[str, Any]) -> tuple[Array, Array]:
    exposure, reference = exposure_of(scan), None
    if other is not None:
        reference = calibrate_scan(other.directions, exposure_of(other), other.bins, None, seed, threads)
    found = calibrate_scan(scan.directions, exposure, scan.bins, reference, seed, threads)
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
        "seconds": seconds,
        "noise_left": error,
        "equivalent_seconds": seconds / error**2,
    }
    if reference is not None:
        info["reference_share"] = found.reference_share
    return found.at(scan.directions), found.dead | found.hot
