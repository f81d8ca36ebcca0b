"""Scans, matrices and counts as arguments, and whether two of them belong together."""

import math
import re
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, existing_file
from photopeak.calibration.exposure import Exposure
from photopeak.data.scan import Measurement, Record, Scan, shape_text
from photopeak.formats.native.records import RECORD_SUFFIXES, read_record, record_from
from photopeak.formats.plain.scan_folder import read_counts

RecordLike: TypeAlias = Record | str | Path | Array | dict[str, Any]
Kind = TypeVar("Kind", bound=Record)

_HOUR, _YEAR = 3600.0, 3.15576e7
_HALF_LIVES_S = {  # ENSDF's
    "F-18": 1.8288 * _HOUR,
    "Ga-68": 1.1285 * _HOUR,
    "Tc-99m": 6.0072 * _HOUR,
    "Co-57": 0.744 * _YEAR,
    "Na-22": 2.6018 * _YEAR,
    "Co-60": 5.271 * _YEAR,
    "Cs-137": 30.08 * _YEAR,
    "Am-241": 432.6 * _YEAR,
}


def obtain_record(given: RecordLike, kind: type[Kind]) -> Kind:
    """A scan also serves as a measurement, of one source in each of its directions."""
    found: Record | None
    if isinstance(given, str | Path):
        path = Path(given)
        found = read_record(path if path.is_dir() else existing_file(path))
        if found is None and kind is Measurement and path.suffix.lower() not in RECORD_SUFFIXES:
            found = Measurement(read_counts(path), origin=str(path))
    elif isinstance(given, dict):
        found = record_from({name.lower(): value for name, value in given.items()}, "the arrays")
    else:
        found = given if isinstance(given, Record) else Measurement(np.asarray(given), origin="the array")
    if kind is Measurement and isinstance(found, Scan):
        parts = found.counts, found.seconds, found.background, found.background_seconds
        found = Measurement(*parts, info=found.info, origin=found.origin)
    if not isinstance(found, kind):
        holds = f"{found.origin} holds a {found.KIND}" if found else f"{given} holds something else"
        mend = "Make one with `photopeak calibrate`" if isinstance(found, Scan) else "See docs/imager.md for its arrays"
        raise InputError(f"{holds}, where a {kind.KIND} should be. {mend}.")
    return found


def exposure_of(scan: Scan) -> Exposure:
    """The source decays if the scan gives its half-life, or its isotope and the times of its exposures."""
    if scan.half_life_s is not None:
        return Exposure.of(scan, float(scan.half_life_s[0]))
    if scan.start_s is None:
        return Exposure.of(scan, None)
    known = {isotope_key(name): seconds for name, seconds in _HALF_LIVES_S.items()}
    if (key := isotope_key(scan.info.get("isotope", ""))) not in known:
        raise InputError(f"{scan.origin} has start_s, but no known isotope. Add half_life_s.")
    return Exposure.of(scan, known[key])


def same_bins(bins: tuple[int, ...], others: tuple[int, ...]) -> bool:
    """One of them may be flattened. MATLAB drops axes of length 1."""
    bins, others = (tuple(n for n in shape if n > 1) for shape in (bins, others))
    return bins == others or (math.prod(bins) == math.prod(others) and 1 in (len(bins), len(others)))


def check_bins(origin: str, bins: tuple[int, ...], other_origin: str, others: tuple[int, ...]) -> None:
    if not same_bins(bins, others):
        raise InputError(
            f"{origin} has {shape_text(bins)} bins, and {other_origin} has {shape_text(others)}. Give files of one "
            "design of imager, with the bins in the same order."
        )


def check_conditions(origin: str, info: dict[str, Any], other_origin: str, other: dict[str, Any]) -> None:
    """The response depends on the energy, so a mismatch would give a plausible but wrong answer."""
    for name, same in (("window_kev", _same_window), ("isotope", _same_isotope)):
        if name in info and name in other and not same(info[name], other[name]):
            raise InputError(
                f"{origin} has {name} {info[name]}, and {other_origin} has {other[name]}. Give files of the same "
                "isotope and energy window."
            )


def _same_window(first: list[float], second: list[float]) -> bool:
    return bool(np.allclose(first, second, rtol=0.01))


def _same_isotope(first: str, second: str) -> bool:
    return isotope_key(first) == isotope_key(second)


def isotope_key(name: str) -> str:
    """The same for Tc-99m, 99mTc and tc99m."""
    return "".join(re.findall(r"\d", name) + sorted(re.findall(r"[a-z]", name.lower())))
