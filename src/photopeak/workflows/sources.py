"""Turn what a user gives as a source into a simulator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.errors import InputError, suggest
from photopeak._core.files import companion_file, file_digest, input_file
from photopeak.data.image import Image
from photopeak.data.table import Table
from photopeak.detector.description import read_toml
from photopeak.detector.isotopes import ISOTOPES
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.phantoms import nu4_image_quality, nu4_points
from photopeak.detector.sources import Source, SourceLike, Voxels
from photopeak.simulation.base.random import EVENTS
from photopeak.simulation.simulator import Simulator
from photopeak.workflows.files import obtain

_BUILT_IN = {"fov": {"kind": "cylinder"}, "nu4-iq": nu4_image_quality()} | {
    kind: {"kind": kind} for kind in ("beam", "pencil", "flood", "parallel", "rods", "background")
}
_MOST_ACTIVE_VOXELS = 20_000_000


def build_simulator(
    detector: Detector,
    source: SourceLike,
    optics: str,
    seed: int,
    purpose: int = EVENTS,
    timing: bool = False,
    **changes: Any,
) -> Simulator:
    """`changes` that are not None replace the source's keys."""
    detector, found = resolve_source(detector, source, **changes)
    files = [found.activity_file, found.density_file] if isinstance(found, Voxels) else []
    return Simulator(detector, found, {name: _voxels(name) for name in files if name}, optics, seed, purpose, timing)


def resolve_source(detector: Detector, source: SourceLike, **changes: Any) -> tuple[Detector, Source]:
    """The checked source, and the detector with that one's materials added."""
    table = dict(source) if isinstance(source, Mapping) else _source_table(detector, str(source))
    if changes.get("isotope"):
        table = {key: value for key, value in table.items() if key not in ("energy_kev", "pairs")}
    table |= {key: value for key, value in changes.items() if value is not None}
    try:
        detector = load_detector(detector, {"sources.given": table})  # which also fetches its materials
    except InputError as error:
        named = "source" if isinstance(source, Mapping) else f"source {source}"
        cause = str(error).removeprefix(f"{detector.origin}: ").removeprefix("sources.given").lstrip(".: ")
        raise InputError(f"{named}: {cause}") from None
    return detector, detector.description.sources["given"]


def density_digest(source: Source) -> str | None:
    """Of a voxel phantom's density file: its size and SHA-256."""
    if not (isinstance(source, Voxels) and source.density_file):
        return None
    path = Path(source.density_file)
    return f"{path.stat().st_size}:{file_digest(path)}"


def carried_phantom(lines: Table) -> Source | None:
    """The phantom that simulated lines carry.

    The lines may come from anyone. A density file that they name is therefore read only if it is the very one that
    was simulated, which the sender then had already, or if it lies beside them.
    """
    phantom, digest = lines.acquisition.phantom, lines.acquisition.density_digest
    if not (isinstance(phantom, Voxels) and phantom.density_file):
        return phantom
    named = Path(phantom.density_file)
    is_same_size = bool(digest) and named.is_file() and str(digest).startswith(f"{named.stat().st_size}:")
    if is_same_size and density_digest(phantom) == digest:
        return phantom
    try:
        beside = companion_file(Path(lines.origin), phantom.density_file)
    except InputError:
        raise InputError(
            f"{lines.origin} names the density image '{named}', which is not in its folder. Put it there, or give "
            "--mu-map: an attenuation image, the phantom's TOML file, or none."
        ) from None
    return phantom.model_copy(update={"density_file": str(beside)})


def _source_table(detector: Detector, name: str) -> dict[str, Any]:
    own = {key: source.model_dump(exclude_none=True) for key, source in detector.description.sources.items()}
    named = _BUILT_IN | own
    if name in named:
        return dict(named[name])
    if name in ISOTOPES:
        place = {"kind": "points", "points_mm": [[0, 0, 0]]} if detector.sees_pairs else {"kind": "flood"}
        return {**place, "isotope": name}
    if name.lower().endswith(".toml"):
        table = read_toml(input_file(name))
        files = [key for key in ("activity_file", "density_file") if isinstance(table.get(key), str)]
        return table | {key: str(Path(name).parent / table[key]) for key in files}
    kind, *points = name.split(":")
    if kind not in ("point", "nu4-point"):
        known = [*named, *ISOTOPES, "point:X,Y,Z", "nu4-point:X,Y,Z", "FILE.toml"]
        raise InputError(f"source: '{name}' is not known. {suggest(name, known)}")
    try:
        coordinates = [[float(x), float(y), float(z)] for x, y, z in (point.split(",") for point in points)]
    except ValueError:
        raise InputError(f"source: cannot read '{name}'. Write it like point:5,0,-2.5 (mm).") from None
    coordinates = coordinates or [[0, 0, 0]]
    return {"kind": "points", "points_mm": coordinates} if kind == "point" else nu4_points(coordinates)


def _voxels(name: str) -> Image:
    image = obtain(name, Image)
    if image.values.ndim != 3:
        raise InputError(f"{name} holds several frames. Give one 3D image.")
    if not (np.isfinite(image.values).all() and image.values.min() >= 0 and image.values.max() > 0):
        raise InputError(f"{name}: voxels must be finite, none negative and some positive. Mend the image.")
    if np.count_nonzero(image.values) > _MOST_ACTIVE_VOXELS:
        raise InputError(f"{name} has over {_MOST_ACTIVE_VOXELS:,} voxels that are not zero. Use larger voxels.")
    return image
