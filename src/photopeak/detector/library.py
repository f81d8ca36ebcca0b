"""Fill a description in from library.toml."""

import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from photopeak._core.errors import InputError, suggest

_MATERIAL_KEYS = ("material", "glue", "filler", "coupling", "gap")
_IDEAL_SENSOR_KEYS = {"pitch_mm", "active_mm", "pde", "coupling", "coupling_mm", "grid", "gate_ns"}
_IDEAL_SENSOR_KEYS |= {"shape", "spectral_response", "dead_area_reflectivity"}


@cache
def library() -> dict[str, dict[str, dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_name("library.toml").read_text("utf-8"))


def complete(tables: dict[str, Any]) -> dict[str, Any]:
    """With the library's entry under every name that is used. Malformed parts are left for validation."""
    tables = dict(tables)
    faces, crystal = tables.get("faces"), tables.get("crystal")
    covers = list(faces.values()) if isinstance(faces, dict) else []
    if isinstance(crystal, dict):
        tables["crystal"] = {"light": _usual_light(tables, str(crystal.get("material")))} | crystal
        covers.append(crystal.get("reflector"))
    _fill(tables, "surfaces", covers)
    if isinstance(sensor := tables.get("sensor"), dict):
        defaults = {"coupling": "grease", "noise": not set(sensor) <= _IDEAL_SENSOR_KEYS}
        part = _part(sensor.get("part"))
        if "pde" in sensor:  # which is then the mean over the crystal's light
            part.pop("spectral_response", None)
        tables["sensor"] = defaults | part | sensor
    # Water is where positrons stop, and what voxels are made of, unless the source says otherwise.
    _fill(tables, "materials", ["water", *(name for _, name in named_materials(tables))])
    return tables


def _usual_light(tables: dict[str, Any], material: str) -> str:
    """Ideal where the description asks for ideal counts, or states the light's spread itself as Geant4's users do."""
    sensor, materials = tables.get("sensor"), tables.get("materials")
    own = materials.get(material) if isinstance(materials, dict) else None
    has_own_spread = isinstance(own, dict) and "resolution_scale" in own
    return "ideal" if has_own_spread or (isinstance(sensor, dict) and sensor.get("noise") is False) else "real"


def named_materials(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each key that names a material, with that name."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        if key in _MATERIAL_KEYS and isinstance(value, str):
            yield f"{path}{key}", value
        else:
            yield from named_materials(value, f"{path}{key}.")


def _fill(tables: dict[str, Any], section: str, used: list[Any]) -> None:
    own, known = tables.get(section, {}), library()[section]
    if isinstance(own, dict):
        names = [name for name in known if name in used or name in own]
        tables[section] = own | {n: known[n] | own.get(n, {}) for n in names if isinstance(own.get(n, {}), dict)}


def _part(name: Any) -> dict[str, Any]:
    if not isinstance(name, str):
        return {}
    parts = library()["parts"]
    if name not in parts:
        raise InputError(f"sensor.part: '{name}' is not known. {suggest(name, parts)}")
    values = dict(parts[name])
    return _part(values.pop("like", None)) | values
