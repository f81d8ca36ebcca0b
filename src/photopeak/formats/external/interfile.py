"""Images and sinograms in Interfile, as STIR reads and writes it: a text header beside a file of numbers.

STIR's projectors put an image's middle plane in the middle of the scanner, moved by the header's z offset. So here
that offset is the middle plane's z, while the offsets in x and y are the first voxel's.

Images may also be in Interfile 3.3, as GATE and XMedCon write it, or in CASToR's dialect. Those are centred.
"""

import json
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak._core.files import companion_file, replacing
from photopeak._core.invocation import warn
from photopeak.data.acquisition import FROM_INFO, Acquisition, described
from photopeak.data.image import Grid, Image
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.formats.external.voxel_files import centred, check_companion, check_size, read_raw

_MOST_HEADER_BYTES = 2**22
_OURS = "; photopeak "  # a comment, to other readers
_BLOCK_BYTES = 2048
_USUAL_BYTES = {"shortfloat": 4, "longfloat": 8}
_NUMBER_KINDS = {"float": "f", "shortfloat": "f", "longfloat": "f", "signedinteger": "i", "unsignedinteger": "u"}


def data_path(header: Path) -> Path:
    """.v beside .hv, and .s beside .hs."""
    return header.with_suffix("." + header.suffix[2:])


def check_data_file(header: Path, force: bool) -> None:
    data = data_path(header)
    check_companion(header, data, force, lambda: _Header(header).text("name of data file", "") == data.name)


class _Header:
    """Keys ignore letter case, spaces, underscores and exclamation marks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(_MOST_HEADER_BYTES).replace("\\\n", "").splitlines()
        self.ours: dict[str, Any] = next((json.loads(x.removeprefix(_OURS)) for x in lines if x.startswith(_OURS)), {})
        pairs = (re.sub(r"(^|\s);.*", "", line).partition(":=") for line in lines)
        self._values = {_plain(key): value.strip() for key, _, value in pairs if value.strip()}

    def described(self) -> tuple[dict[str, Any], Acquisition]:
        return described(self.ours.get("info", {}), FROM_INFO, str(self.path))

    def __contains__(self, key: str) -> bool:
        return _plain(key) in self._values

    def first_of(self, *keys: str) -> str:
        """Of those that it has; or the first of all, for a message to ask for."""
        return next((key for key in keys if key in self), keys[0])

    def scales(self) -> Array:
        """One, or one for each step of the last axis. STIR takes `quantification units` if there are none."""
        scales = np.array(self.numbers(self.first_of("image scaling factor[1]", "image scaling factor"), 1), np.float32)
        with suppress(ValueError):  # others write a unit's name there
            scales *= float(self.text("quantification units", "1")) if np.all(scales == 1) else 1
        return scales

    def text(self, key: str, default: str | None = None) -> str:
        value = self._values.get(_plain(key), default)
        if value is None:
            raise InputError(f"{self.path} has no '{key}'. Add it; STIR's stir_math writes a whole header.")
        return value

    def numbers(self, key: str, default: float | None = None) -> list[float]:
        text = self.text(key, None if default is None else str(default))
        try:
            values = [float(part) for part in text.strip("{} ").split(",")]
        except ValueError:
            values = [math.nan]
        if not all(map(math.isfinite, values)):
            raise InputError(f"{self.path}: '{key}' is '{text[:40]}', which is no number. Mend it.")
        return values

    def number(self, key: str, default: float | None = None) -> float:
        return self.numbers(key, default)[0]

    def positive(self, key: str, default: float | None = None) -> float:
        if (value := self.number(key, default)) <= 0:
            raise InputError(f"{self.path}: '{key}' is {value:g}. Give a number above 0.")
        return value

    def values(self, size: int) -> Array:
        if self.number("number of time frames", 1) > 1:
            raise InputError(f"{self.path} has several time frames. Give one at a time.")
        check_size(self.path, size)
        name = _plain(self.text("number format", "unsigned integer"))
        order = _plain(self.text("imagedata byte order", "bigendian"))
        if name not in _NUMBER_KINDS:
            raise InputError(f"{self.path}: 'number format' is '{name}'. Use float, or signed or unsigned integer.")
        code = f"{_NUMBER_KINDS[name]}{self.number('number of bytes per pixel', _USUAL_BYTES.get(name)):.0f}"
        kind = np.dtype(("<" if order == "littleendian" else ">") + code)
        data = companion_file(self.path, self.text("name of data file"))
        offset = self.first_of("data offset in bytes[1]", "data offset in bytes")
        start = int(self.number(offset, _BLOCK_BYTES * self.number("data starting block", 0)))
        return read_raw(self.path, data, kind, size, start)


def _plain(key: str) -> str:
    return re.sub(r"[\s_!]", "", key.lower())


def read_interfile(path: Path) -> Image | Sinogram:
    with reading(path, "an Interfile header"), np.errstate(all="ignore"):  # each command refuses what is not finite
        header = _Header(path)
        if "number of projections" in header and _plain(header.text("process status", "")) != "reconstructed":
            raise InputError(f"{path} holds SPECT projections, which are not read. Give PET data, or an image.")
        is_sinogram = header.number("number of dimensions", 3) > 3 and "matrix axis label [1]" in header
        return _sinogram(header) if is_sinogram and header.text("matrix axis label [1]") != "x" else _image(header)


def _image(header: _Header) -> Image:
    slices = "matrix size [3]", "number of slices", "number of images/energy window", "total number of images"
    shape = [int(header.positive(key)) for key in ("matrix size [1]", "matrix size [2]", header.first_of(*slices))]
    if header.number("matrix size [4]", 1) > 1 or header.number("total number of images", 0) > shape[2]:
        raise InputError(f"{header.path} has several frames or energy windows. Give one at a time.")
    voxel = _voxel_mm(header)
    offsets = [f"first pixel offset (mm) [{k}]" for k in (1, 2, 3)]
    origin = centred(tuple(shape), voxel)
    if "CASToR version" in header:  # whose offsets are those of the image's middle
        origin += [header.number(key, 0) for key in offsets]
    elif header.path.suffix.lower() == ".hv" or "stir" in header.text("version of keys", "").lower():
        origin[:2] = [header.number(offsets[k], -(shape[k] // 2) * voxel[k]) for k in (0, 1)]
        origin[2] += header.number(offsets[2], 0)
    else:
        origin = np.array([header.number(key, usual) for key, usual in zip(offsets, origin, strict=True)])
    values = header.values(math.prod(shape)).reshape(shape[::-1]).T * header.scales()
    values = values * header.number("data rescale slope", 1) + header.number("data rescale offset", 0)
    return Image(np.ascontiguousarray(values), Grid(tuple(shape), voxel, origin), *header.described())


def _voxel_mm(header: _Header) -> Array:
    x, y, z = (f"scaling factor (mm/pixel) [{k}]" for k in (1, 2, 3))
    key = header.first_of(z, "centre-centre slice separation (pixels)", "slice thickness (pixels)")
    voxel = np.array([header.positive(name) for name in (x, y, key)])
    if key != z:
        pixels, voxel[2] = voxel[2], voxel[2] * voxel[0]
        if pixels != 1 and voxel[0] != 1:
            warn(
                f"{header.path}: slices are {pixels:g} pixels, or {voxel[2]:g} mm, apart. If mm were meant, add '{z}'."
            )
    return voxel


def _sinogram(header: _Header) -> Sinogram:
    path, labels = header.path, [_plain(header.text(f"matrix axis label [{k}]")) for k in (1, 2, 3, 4)]
    if (
        header.number("number of dimensions") > 4
        or _plain(header.text("scanner geometry (BlocksOnCylindrical/Cylindrical/Generic)", "cylindrical"))
        != "cylindrical"
    ):
        raise InputError(
            f"{path} has time-of-flight bins, or a scanner of blocks. Rebin it to a cylinder's without them."
        )
    if labels[0] != "tangentialcoordinate" or labels[3] != "segment" or set(labels[1:3]) != {"view", "axialcoordinate"}:
        raise InputError(f"{path}: the axes are not STIR's tangential coordinate, axial coordinate, view and segment.")
    by_view = labels[2] == "view"
    bins, views = (int(header.positive(f"matrix size [{k}]")) for k in (1, 3 if by_view else 2))
    planes = np.array(header.numbers(f"matrix size [{2 if by_view else 3}]"), int)
    differences = [header.numbers(f"{end} ring difference per segment") for end in ("minimum", "maximum")]
    values = header.values(int(planes.sum()) * views * bins)
    values *= np.repeat(scales, planes * views * bins) if len(scales := header.scales()) > 1 else scales
    parts = [
        part.reshape(views, -1, bins).transpose(1, 0, 2) if by_view else part.reshape(-1, views, bins)
        for part in np.split(values, planes.cumsum()[:-1] * views * bins)
    ]
    radius = 10 * (
        header.positive("inner ring diameter (cm)") / 2 + header.number("average depth of interaction (cm)", 0)
    )
    detectors, offset = header.positive("number of detectors per ring"), header.number("view offset (degrees)", 0)
    if detectors % (2 * views) == 0:  # a view that is the sum of several lies in their middle
        offset += 360 / detectors * (detectors / (2 * views) - 1) / 2
    if "arccorrect" in _plain(header.text("applied corrections", "arc correction")):  # STIR's default
        bin_mm = 10 * header.positive("effective central bin size (cm)", header.number("default bin size (cm)", 0))
    else:  # bins are equal steps in angle round the ring
        bin_mm, steps = radius * np.pi / detectors, np.arange(bins) - bins // 2
        places = radius * np.sin(steps * np.pi / detectors) / bin_mm
        even = np.arange(-int(places[-1]), int(places[-1]) + 1)
        weights = np.array([np.interp(even, places, unit) for unit in np.eye(bins)], np.float32)
        parts = [part @ weights for part in parts]
    segments = [
        Segment(int(a), int(b), np.ascontiguousarray(part)) for a, b, part in zip(*differences, parts, strict=True)
    ]
    return Sinogram(
        sorted(segments, key=lambda segment: segment.lowest),
        bin_mm,
        radius,
        10 * header.positive("distance between rings (cm)"),
        int(header.positive("number of rings")),
        offset,
        tuple(header.ours.get("centre_mm", (0.0, 0.0, 0.0))),
        *header.described(),
    )


def _write(path: Path, kind: str, keys: dict[str, Any], ours: dict[str, Any], parts: list[Array]) -> None:
    def text(value: Any) -> str:
        return (
            "{" + ",".join(map(str, value)) + "}"
            if isinstance(value, list)
            else f"{value:.9g}"
            if isinstance(value, float)
            else str(value)
        )

    opening = {
        "!INTERFILE": "",
        "!imaging modality": "PT",
        "name of data file": data_path(path).name,
        "originating system": "Userdefined",
        "!version of keys": "STIR6.0",
        "!GENERAL DATA": "",
        "!GENERAL IMAGE DATA": "",
        "!type of data": "PET",
        "imagedata byte order": "LITTLEENDIAN",
        "!PET STUDY (General)": "",
        "!PET data type": kind,
        "!number format": "float",
        "!number of bytes per pixel": 4,
    }
    lines = [
        f"{key} := {text(value)}".rstrip() for key, value in (opening | keys | {"number of time frames": 1}).items()
    ]
    # The header is moved into place last, so that it never names numbers that are not there.
    with replacing(path) as header, replacing(data_path(path)) as data:
        header.write_text("\n".join([*lines, "!END OF INTERFILE :=", _OURS + json.dumps(ours), ""]), "utf-8")
        with data.open("wb") as file:
            for part in parts:
                np.nan_to_num(part).astype("<f4", order="C").tofile(file)


def write_image(path: Path, image: Image) -> None:
    if image.values.ndim != 3:
        raise InputError(f"{path}: an image of several frames cannot be written as Interfile. Use .nii.")
    keys: dict[str, Any] = {"process status": "Reconstructed", "number of dimensions": 3}
    for k, axis in enumerate("xyz"):
        keys[f"matrix axis label [{k + 1}]"], keys[f"!matrix size [{k + 1}]"] = axis, image.grid.shape[k]
        keys[f"scaling factor (mm/pixel) [{k + 1}]"] = float(image.grid.voxel_mm[k])
    for k, offset in enumerate([*image.grid.origin_mm[:2], image.grid.centres(2).mean()]):
        keys[f"first pixel offset (mm) [{k + 1}]"] = round(float(offset), 6) + 0.0
    _write(path, "Image", keys, {"info": image.acquisition.reported_in(image.info)}, list(image.values.T))


def write_sinogram(path: Path, sinogram: Sinogram) -> None:
    segments = sinogram.segments
    _, views, bins = segments[0].values.shape
    blocks = [
        f"{what} in {way} direction"
        for what in ("blocks per bucket", "crystals per block", "crystals per singles unit")
        for way in ("axial", "transaxial")
    ]
    keys: dict[str, Any] = {"applied corrections": "{arc correction}", "number of dimensions": 4}
    sizes = {
        "segment": len(segments),
        "axial coordinate": [len(s.values) for s in segments],
        "view": views,
        "tangential coordinate": bins,
    }
    for k, (label, size) in zip((4, 3, 2, 1), sizes.items(), strict=True):
        keys[f"matrix axis label [{k}]"], keys[f"!matrix size [{k}]"] = label, size
    keys |= {
        "minimum ring difference per segment": [segment.lowest for segment in segments],
        "maximum ring difference per segment": [segment.highest for segment in segments],
        "Scanner parameters": "",
        "Scanner type": "Userdefined",
        "Number of rings": sinogram.rings,
        "Number of detectors per ring": 2 * views,
        "Inner ring diameter (cm)": sinogram.radius_mm / 5,
        "Average depth of interaction (cm)": 0,
        "Distance between rings (cm)": sinogram.ring_pitch_mm / 10,
        "Default bin size (cm)": sinogram.bin_mm / 10,
        "View offset (degrees)": float(sinogram.view_offset_deg),
        "Maximum number of non-arc-corrected bins": bins,
        "Default number of arc-corrected bins": bins,
        **{f"Number of {name}": 1 for name in blocks},
        "Number of detector layers": 1,
        "End scanner parameters": "",
        "effective central bin size (cm)": sinogram.bin_mm / 10,
    }
    ours = {"centre_mm": list(map(float, sinogram.centre_mm)), "info": sinogram.acquisition.reported_in(sinogram.info)}
    _write(path, "Emission", keys, ours, [segment.values for segment in segments])
