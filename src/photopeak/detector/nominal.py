"""Which of a detector's constants are only typical values, that the library holds without a source."""

from collections.abc import Iterator
from typing import Any

from photopeak.detector.library import library, named_materials
from photopeak.detector.model import Detector
from photopeak.detector.schema import Sensor
from photopeak.detector.timing import Timing
from photopeak.detector.timing_constants import channel_timing, crystal_timing

# What the comments of library.toml give a source for. All else in it is nominal, so a new entry is until it is named.
_CRYSTAL = "density_g_cm3", "refractive_index", "photons_per_mev", "decay_ns"
_MPPC = "cells", "pde", "dark_khz_per_mm2", "crosstalk", "afterpulse", "recovery_ns", "rise_ns", "fall_ns"
SOURCED = {
    "LYSO": _CRYSTAL,
    "LSO": ("density_g_cm3", "photons_per_mev", "decay_ns"),
    "BGO": (*_CRYSTAL, "emission_peak_nm"),
    "GAGG": ("decay_ns",),
    "NaI": (*_CRYSTAL, "emission_peak_nm", "nonproportionality"),
    "CsI": (*_CRYSTAL, "emission_peak_nm", "nonproportionality"),
    "LaBr3": ("photons_per_mev", "decay_ns", "nonproportionality"),
    "CeBr3": ("nonproportionality",),
    **dict.fromkeys(("water", "PMMA", "epoxy", "sylgard", "air", "BaSO4", "rubber"), _CRYSTAL[:2]),
    **dict.fromkeys(("lead", "tungsten", "aluminium", "copper"), _CRYSTAL[:1]),
    **dict.fromkeys(("S14160-3050HS", "S14160-4050HS", "S14160-6050HS"), _MPPC),
    **dict.fromkeys(("MicroFJ-30035", "MicroFJ-60035"), ("cells", "recovery_ns")),
    "AFBR-S4N66P014M": ("pde", "crosstalk", "afterpulse", "recovery_ns"),
    "S8550": ("excess_noise", "electronic_noise_pe", "dead_area_reflectivity"),
}
_OF_REAL_LIGHT = "nonproportionality", "intrinsic_resolution", "emission_peak_nm", "emission_fwhm_nm"
_OF_ANY_SENSOR = "pde", "dead_area_reflectivity"
_NO_CONSTANTS = "formula", "kind", "shape", "gap", "like", "active_mm", "pitch_mm"
_OF_TIMING = "rise_ps", "decays", "group_index", "cutoff_nm", "sptr_ps"


def nominal_constants(detector: Detector, is_timed: bool) -> dict[str, Any]:
    """Those that the simulation uses, with their values, by the keys that `--set` takes.

    A value that the description changes is its author's. One that it only repeats stays nominal.
    """
    description, tables = detector.description, detector.tables()
    unused = set(_NO_CONSTANTS)
    if description.crystal.light != "real":
        unused |= {*_OF_REAL_LIGHT, "spectral_response"}
    if not description.sensor.noise:
        unused |= set(Sensor.model_fields) - {*_OF_ANY_SENSOR, "spectral_response"}
    used = {name for _, name in named_materials({key: tables[key] for key in tables if key != "sources"})}
    entries = [
        *((f"materials.{name}", name, "materials") for name in description.materials if name in used),
        *((f"surfaces.{name}", name, "surfaces") for name in dict.fromkeys(description.covers.values())),
        ("sensor", description.sensor.part or "", "parts"),
    ]
    found = {}
    for prefix, name, section in entries:
        own = tables["sensor"] if section == "parts" else tables[section].get(name, {})
        for key, value in _library_entry(section, name):
            if key not in unused and key not in SOURCED.get(name, ()) and _is_same(own.get(key), value):
                found[f"{prefix}.{key}"] = value
    found.pop(f"materials.{description.sensor.coupling}.density_g_cm3", None)  # gamma rays do not meet that layer
    return found | _nominal_timing(detector) if is_timed else found


def _nominal_timing(detector: Detector) -> dict[str, Any]:
    stated = detector.description.timing or Timing()
    used = vars(crystal_timing(detector)) | vars(channel_timing(detector))
    return {f"timing.{key}": used[key] for key in _OF_TIMING if getattr(stated, key) is None and used[key] is not None}


def _library_entry(section: str, name: str) -> Iterator[tuple[str, Any]]:
    entry = library()[section].get(name, {})
    inherited = dict(_library_entry(section, entry["like"])) if "like" in entry else {}
    yield from (inherited | entry).items()


def _is_same(checked: Any, written: Any) -> bool:
    """Validation makes a list of a single band's value, and fills a table's defaults in."""
    if isinstance(written, dict):
        return isinstance(checked, dict) and written.items() <= checked.items()
    return checked in (written, [written])
