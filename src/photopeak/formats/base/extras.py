"""Packages that only some formats need."""

from importlib import import_module
from pathlib import Path
from typing import Any

from photopeak._core.errors import InputError


def needs_package(package: str, extra: str, path: Path) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError:
        raise InputError(f"{path} needs the package {package}. Run: pip install 'photopeak[{extra}]'") from None
