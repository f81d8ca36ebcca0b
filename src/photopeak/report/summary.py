"""Short descriptions of detectors, files and measured values."""

import math
from typing import Any

from photopeak.detector.model import Detector


def plus_minus(value: float, error: float) -> str:
    """Both to the error's first digit, or to its second if the first is 1."""
    decimals = -math.floor(math.log10(error / 2)) if error > 0 else 1
    value, error = round(value, decimals), round(error, decimals)
    sign = "\N{NO-BREAK SPACE}\N{PLUS-MINUS SIGN}\N{NO-BREAK SPACE}"
    return sign.join(f"{number:,.{max(decimals, 0)}f}" for number in (value, error))


def describe_info(info: dict[str, Any]) -> dict[str, Any]:
    """A file's `info`, with its detector and source by name, and without its training curve and provenance."""
    names = {key: info[key][label] for key, label in (("detector", "name"), ("source", "kind")) if key in info}
    return {key: value for key, value in (info | names).items() if key not in ("curve", "losses", "provenance")}


def describe_detector(detector: Detector) -> dict[str, Any]:
    description, view = detector.description, detector.field_of_view
    summary = {
        "detector": detector.name,
        "crystal": description.crystal.model_dump(exclude_none=True),
        "thickness_mm": detector.solid.thickness,
        "modules": detector.modules,
        "channels_per_module": detector.channels,
        "sensors": {
            panel.face: f"{' x '.join(map(str, panel.pattern_shape))}, "
            f"channels {panel.channels[panel.channels >= 0].min()} to {panel.channels.max()}"
            for panel in detector.readout.panels
        },
        "sensor_noise": description.sensor.noise,
        "faces": description.faces,
    }
    summary |= description.model_dump(include={"guide", "front_guide"}, exclude_none=True)
    if description.parts:
        summary["parts"] = [
            f"{part.material} {part.shape}" + (f" with a {part.holes.kind}" if part.holes else "")
            for part in description.parts
        ]
    if detector.readout.matrix is not None:
        summary["signals_per_module"] = len(detector.readout.matrix)
    if view is not None and detector.sees_pairs:
        summary["field_of_view_mm"] = {
            "diameter": 2 * view.radius_mm,
            "length": view.z_high_mm - view.z_low_mm,
        }
    return summary
