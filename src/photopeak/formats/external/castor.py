"""Lines as CASToR's list-mode data (.cdh, .cdf), with the scanner as its look-up table (.hscan, .lut).

The keys and the layouts are those that iDataFilePET.cc and iScannerPET.cc of CASToR 3.1 read. CASToR knows only
crystals, so each block is cut into the same virtual pixels as for PETSIRD.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from photopeak._core.errors import InputError
from photopeak._core.files import replacing
from photopeak._core.invocation import warn
from photopeak.data.stream import Stream, count
from photopeak.data.table import Batch, rows_in, take
from photopeak.detector.model import Detector
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.names import FWHM_PER_SIGMA
from photopeak.formats.external.petsird import _MOST_OUTSIDE_MM, _Pixels
from photopeak.formats.external.voxel_files import check_companion

_BESIDE = ".cdf", ".hscan", ".lut"
_MOST_HEADER_BYTES = 2**16


def check_other_files(header: Path, force: bool) -> None:
    def is_named() -> bool:
        with header.open("rb") as file:
            lines = file.read(_MOST_HEADER_BYTES).decode(errors="replace").splitlines()
        return {f"Data filename: {header.stem}.cdf", f"Scanner name: {header.stem}"} <= set(lines)

    for suffix in _BESIDE:
        check_companion(header, header.with_suffix(suffix), force, is_named)


def write_castor(path: Path, stream: Stream, settings: FileSettings) -> None:
    if (detector := stream.acquisition.detector) is None:
        raise InputError(f"{path}: CASToR needs the crystals that the lines end in. Use `convert --detector`.")
    pixels = _Pixels(detector, settings.pixel_mm)
    stream.info["virtual_pixel_mm"] = pixels.size.tolist()
    with ExitStack() as stack:  # the header is moved into place last
        header, data, scanner, table = (
            stack.enter_context(replacing(name)) for name in (path, *map(path.with_suffix, _BESIDE))
        )
        with data.open("wb") as file:
            timing = _Timing(path, stream.first_batch() or {})
            events, start_ms, end_ms = _write_events(file, path, stream, pixels, timing)
        _write_scanner(scanner, table, path.stem, detector, pixels)
        keys = {"Data filename": f"{path.stem}.cdf", "Number of events": events, "Data mode": "list-mode"}
        keys |= {"Data type": "PET", "Start time (s)": start_ms / 1000, "Duration (s)": (end_ms - start_ms) / 1000}
        keys |= {"Scanner name": path.stem, "Maximum number of lines per event": 1}
        _write_keys(header, keys | timing.keys())


def _write_keys(path: Path, keys: Mapping[str, Any]) -> None:
    path.write_text("".join(f"{key}: {value}\n" for key, value in keys.items()), "utf-8")


class _Timing:
    """CASToR's time of flight has our sign: its projectors move a positive one towards the second pixel.

    It has one width for all lines, which is here their root mean square.
    """

    def __init__(self, path: Path, head: Batch) -> None:
        self._path, self.is_written = path, {"tof_ps", "tof_sigma_ps"} <= head.keys()
        self._lines, self._squares, self._longest_ps = 0, 0.0, 0.0
        if "tof_ps" in head and not self.is_written:
            warn(f"{path}: the times of flight are left out, since CASToR needs their width. Give --tof-fwhm-ps.")

    def note(self, batch: Batch) -> None:
        if not (np.isfinite(batch["tof_ps"]) & (batch["tof_sigma_ps"] > 0)).all():
            raise InputError(
                f"{self._path}: CASToR needs a time of flight, with a width above 0, for all lines or for none. Remove "
                "the lines that lack one."
            )
        self._lines += rows_in(batch)
        self._squares += float(np.sum(batch["tof_sigma_ps"] ** 2, dtype=float))
        self._longest_ps = max(self._longest_ps, float(np.abs(batch["tof_ps"]).max()))

    def keys(self) -> dict[str, Any]:
        if not self.is_written:
            return {}
        return {
            "TOF information flag": 1,
            "TOF resolution (ps)": f"{FWHM_PER_SIGMA * np.sqrt(self._squares / self._lines):.6g}",
            "List TOF measurement range (ps)": 2 * (int(self._longest_ps) + 1),
        }


def _write_events(
    file: IO[bytes], path: Path, stream: Stream, pixels: _Pixels, timing: _Timing
) -> tuple[int, int, int]:
    """Each is the time in ms, any time of flight, and two pixels. Returns their number, the first ms and the end."""
    layout = [("ms", "<u4"), *([("tof_ps", "<f4")] if timing.is_written else []), ("pixels", "<u4", 2)]
    events, start_ms, end_ms = 0, 2**32, 0
    for batch in stream.batches():
        is_delayed = batch.get("delayed", np.zeros(rows_in(batch))) > 0
        has_ends = np.isfinite(batch["endpoints"]).all(axis=1)
        count(stream.info, "delayed_lines_left_out", is_delayed.sum())
        count(stream.info, "lines_without_ends", np.sum(~has_ends & ~is_delayed))
        if not rows_in(batch := take(batch, has_ends & ~is_delayed)):
            continue
        if np.any(batch.get("gantry_deg", 0)):
            raise InputError(f"{path}: CASToR's scanners stand still, and this gantry turns. Use .petsird.")
        numbers, distance = pixels.numbers(batch["endpoints"].reshape(-1, 3))
        if distance.max() > _MOST_OUTSIDE_MM:
            raise InputError(
                f"{path}: a line ends {distance.max():.1f} mm from any crystal. Give the detector that recorded it."
            )
        ms = np.nan_to_num(batch.get("time_ns", np.zeros(rows_in(batch)))) // 1e6
        if ms.min() < 0 or ms.max() >= 2**32:
            raise InputError(f"{path}: CASToR's times run from 0 to 49 days. Count time_ns from the run's start.")
        records = np.empty(len(ms), layout)
        records["ms"], records["pixels"] = ms, numbers.reshape(-1, 2)
        if timing.is_written:
            timing.note(batch)
            records["tof_ps"] = batch["tof_ps"]
        file.write(records.tobytes())
        events, start_ms, end_ms = events + len(ms), min(start_ms, int(ms.min())), max(end_ms, int(ms.max()) + 1)
    if not events:
        raise InputError(f"{path}: there are no prompt lines to write.")
    if stream.info["delayed_lines_left_out"]:
        warn(f"{path}: CASToR's list-mode data have no delayed lines, so those were left out.")
    acquisition = stream.acquisition
    start_ms = min(start_ms, max(int((acquisition.start_ns or 0) // 1e6), 0)) if acquisition.seconds else start_ms
    return events, start_ms, max(end_ms, start_ms + round(1000 * (acquisition.elapsed_s or (end_ms == 1))))


def _write_scanner(header: Path, table: Path, name: str, detector: Detector, pixels: _Pixels) -> None:
    """The table has six float32 for each pixel: its middle, and the unit vector along its depth."""
    across, along, depth = detector.solid.frames[0]
    turns, shifts = pixels.placements[..., :3], pixels.placements[..., 3]
    middles = np.einsum("mij,pj->mpi", turns, pixels.centres) + shifts[:, None]
    rows = np.concatenate([middles, np.broadcast_to((turns @ depth)[:, None], middles.shape)], axis=2).reshape(-1, 6)
    rows.astype("<f4").tofile(table)
    size = {
        key: float(pixels.size @ np.abs(way)) for key, way in (("trans", across), ("axial", along), ("depth", depth))
    }
    field = {"transaxial": np.sqrt(2) * np.hypot(*rows[:, :2].T).min(), "axial": np.ptp(rows[:, 2]) + size["axial"]}
    keys = {"scanner name": name, "modality": "PET", "description": "virtual pixels, from Photopeak"}
    counts = {"number of elements": len(rows), "number of layers": 1, "number of crystals in layer": len(rows)}
    _write_keys(
        header,
        {
            **keys,
            **counts,
            **{f"crystals size {key}": f"{mm:.6g}" for key, mm in size.items()},
            **{f"voxels number {key}": max(round(mm / size["trans"]), 1) for key, mm in field.items()},
            **{f"field of view {key}": f"{mm:.6g}" for key, mm in field.items()},
        },
    )
