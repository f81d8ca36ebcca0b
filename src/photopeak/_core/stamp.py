"""What every file of ours says about itself."""

from collections.abc import Mapping
from pathlib import Path

from photopeak._core.errors import InputError
from photopeak._core.version import __version__

FORMAT_VERSION = 1


def stamp(kind: str) -> dict[str, str]:
    return {"photopeak_kind": kind, "format_version": str(FORMAT_VERSION), "photopeak_version": __version__}


def check_version(path: Path, stamps: Mapping[str, str]) -> None:
    if int(stamps["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {stamps['format_version']}, and this Photopeak reads up to "
            f"{FORMAT_VERSION}. Upgrade Photopeak."
        )
