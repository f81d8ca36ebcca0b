"""Photopeak: from the description of a scintillation gamma imager to a measured image.

Each command is a function here. They load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from photopeak._core.errors import InputError as InputError
    from photopeak.api.flash import flash as flash
    from photopeak.api.measure import measure as measure
    from photopeak.api.new import new as new
    from photopeak.api.reconstruct import reconstruct as reconstruct
    from photopeak.calibration.methods import calibrate as calibrate
    from photopeak.data.events import Events as Events
    from photopeak.data.image import Image as Image
    from photopeak.data.lines import Lines as Lines
    from photopeak.data.scan import Measurement as Measurement
    from photopeak.data.scan import Scan as Scan
    from photopeak.data.scan import SkyMap as SkyMap
    from photopeak.data.scan import SystemMatrix as SystemMatrix
    from photopeak.data.sinogram import Sinogram as Sinogram
    from photopeak.detector.model import Detector as Detector
    from photopeak.detector.model import load_detector as load_detector
    from photopeak.studies.run import run as run
    from photopeak.studies.sweep import sweep as sweep
    from photopeak.workflows.conversion import convert as convert
    from photopeak.workflows.files import load as load
    from photopeak.workflows.files import save as save
    from photopeak.workflows.imager_scan import scan as scan
    from photopeak.workflows.positioning import position as position
    from photopeak.workflows.showing import show as show
    from photopeak.workflows.simulation import simulate as simulate
    from photopeak.workflows.training import train as train

_COMMANDS = (
    "convert",
    "new",
    "show",
    "flash",
    "simulate",
    "train",
    "position",
    "scan",
    "calibrate",
    "reconstruct",
    "measure",
)
_HOMES = {name: f"api.{name}" for name in _COMMANDS} | {
    "convert": "workflows.conversion",
    "show": "workflows.showing",
    "simulate": "workflows.simulation",
    "train": "workflows.training",
    "position": "workflows.positioning",
    "scan": "workflows.imager_scan",
    "calibrate": "calibration.methods",
    "run": "studies.run",
    "sweep": "studies.sweep",
    "load": "workflows.files",
    "save": "workflows.files",
    "load_detector": "detector.model",
    "Detector": "detector.model",
    "Events": "data.events",
    "Image": "data.image",
    "Lines": "data.lines",
    "Sinogram": "data.sinogram",
    **dict.fromkeys(("Scan", "SystemMatrix", "Measurement", "SkyMap"), "data.scan"),
    "InputError": "_core.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'photopeak' has no attribute {name!r}")
    return getattr(import_module(f"photopeak.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
