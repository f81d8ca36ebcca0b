"""Descriptions that give only the crystal's size and the sensors' layout: enough to learn from labelled patterns."""

from typing import Any

_FACES = {
    "box": ("back", "left", "right", "top", "bottom", "front"),
    "tapered": ("back", "left", "right", "top", "bottom", "front"),
    "cylinder": ("back", "front", "side"),
    "array": ("back", "front", "sides"),
    "annulus": ("facets", "top", "bottom", "bore"),
}
_LAYOUT_KEYS = {"pitch_mm", "active_mm", "grid"}


def complete_layout(tables: dict[str, Any]) -> dict[str, Any]:
    """A layout with stand-ins for what it leaves out, and marked so that nothing simulates them."""
    crystal, sensor, faces = tables.get("crystal"), tables.get("sensor"), tables.get("faces", {})
    if not (isinstance(crystal, dict) and isinstance(sensor, dict) and isinstance(faces, dict)):
        return tables
    crystal = {"shape": "box", "material": "LYSO"} | crystal
    names = _FACES.get(str(crystal["shape"]))
    if not (names and "pitch_mm" in sensor and set(sensor) <= _LAYOUT_KEYS):
        return tables
    covers = dict.fromkeys(names, "black") | ({} if "sensor" in faces.values() else {names[0]: "sensor"})
    pitch = sensor["pitch_mm"]
    active = 0.8 * pitch if isinstance(pitch, int | float) else pitch
    sensor = {"active_mm": active, "pde": 1.0} | sensor
    return tables | {"layout_only": True, "crystal": crystal, "sensor": sensor, "faces": covers | faces}
