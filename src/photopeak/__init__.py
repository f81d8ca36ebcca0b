"""Photopeak: from the description of a scintillation gamma imager to a measured image.

Each command is a function here. They load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from photopeak._core.version import __version__ as __version__

if TYPE_CHECKING:
    from photopeak._core.errors import InputError as InputError
    from photopeak._core.errors import PhotopeakWarning as PhotopeakWarning
    from photopeak.api.calibrate import calibrate as calibrate
    from photopeak.api.convert import convert as convert
    from photopeak.api.files import load as load
    from photopeak.api.files import save as save
    from photopeak.api.flash import flash as flash
    from photopeak.api.histogram import histogram as histogram
    from photopeak.api.locator import Locator as Locator
    from photopeak.api.measure import measure as measure
    from photopeak.api.new import new as new
    from photopeak.api.position import position as position
    from photopeak.api.reconstruct import pet_problem as pet_problem
    from photopeak.api.reconstruct import reconstruct as reconstruct
    from photopeak.api.scan import scan as scan
    from photopeak.api.show import show as show
    from photopeak.api.simulate import simulate as simulate
    from photopeak.api.train import train as train
    from photopeak.data.acquisition import Acquisition as Acquisition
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

_HOMES = {
    "calibrate": "api.calibrate",
    "convert": "api.convert",
    "flash": "api.flash",
    "histogram": "api.histogram",
    "Locator": "api.locator",
    "measure": "api.measure",
    "new": "api.new",
    "position": "api.position",
    "reconstruct": "api.reconstruct",
    "pet_problem": "api.reconstruct",
    "scan": "api.scan",
    "show": "api.show",
    "simulate": "api.simulate",
    "train": "api.train",
    "run": "studies.run",
    "sweep": "studies.sweep",
    "load": "api.files",
    "save": "api.files",
    "load_detector": "detector.model",
    "Detector": "detector.model",
    "Acquisition": "data.acquisition",
    "Events": "data.events",
    "Image": "data.image",
    "Lines": "data.lines",
    "Sinogram": "data.sinogram",
    "InputError": "_core.errors",
    "PhotopeakWarning": "_core.errors",
    "Scan": "data.scan",
    "SystemMatrix": "data.scan",
    "Measurement": "data.scan",
    "SkyMap": "data.scan",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'photopeak' has no attribute {name!r}")
    return getattr(import_module(f"photopeak.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
