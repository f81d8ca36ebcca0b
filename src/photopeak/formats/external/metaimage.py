"""Images in ITK's MetaImage, as GATE reads and writes them: a text header (.mhd) beside its numbers, or both in one
file (.mha). The header's coordinates are the scanner's."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.files import companion_file, replacing
from photopeak.data.image import Image
from photopeak.formats.external.voxel_files import check_companion, check_size, read_raw, upright

_MOST_HEADER_BYTES = 2**22
_WHOLE = {"CHAR": 1, "SHORT": 2, "INT": 4, "LONG": 4, "LONG_LONG": 8}
_TYPES = {"MET_FLOAT": "f4", "MET_DOUBLE": "f8"} | {
    f"MET_{sign}{name}": f"{kind}{size}" for name, size in _WHOLE.items() for sign, kind in (("", "i"), ("U", "u"))
}


class _Header:
    """`ElementDataFile` is its last key, and `end` the place of what follows."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._values: dict[str, str] = {}
        with path.open("rb") as file:
            while "elementdatafile" not in self._values and (line := file.readline(_MOST_HEADER_BYTES - file.tell())):
                key, _, value = line.decode("utf-8-sig", "replace").partition("=")
                self._values[key.strip().lower()] = value.strip()
            self.end = file.tell()

    def text(self, *keys: str, default: str | None = None) -> str:
        """Of the first of these synonyms that it has."""
        value = next((self._values[key.lower()] for key in keys if key.lower() in self._values), default)
        if value is None:
            raise InputError(f"{self._path} has no {keys[0]}, which a MetaImage header needs. Add it.")
        return value

    def is_true(self, *keys: str, default: bool = False) -> bool:
        return self.text(*keys, default=str(default))[:1] in ("T", "t", "1")

    def numbers(self, count: int, *keys: str, default: str | None = None) -> Array:
        text = self.text(*keys, default=default)
        try:
            return np.array(text.split(), float).reshape(count)
        except ValueError:
            raise InputError(f"{self._path}: {keys[0]} is '{text[:40]}'. Give {count} numbers.") from None


def read_metaimage(path: Path) -> Image:
    header = _Header(path)
    if header.text("NDims") != "3" or header.text("ElementNumberOfChannels", default="1") != "1":
        raise InputError(f"{path} is not a 3D image with one number in each voxel. Give one frame or channel.")
    shape = header.numbers(3, "DimSize").astype(int).tolist()
    if min(shape) < 1:
        raise InputError(f"{path}: DimSize is {header.text('DimSize')}. Give sizes of 1 or more.")
    check_size(path, math.prod(shape))
    # Each row of the matrix is the direction of one of the file's axes.
    turn = header.numbers(9, "TransformMatrix", "Rotation", "Orientation", default="1 0 0 0 1 0 0 0 1").reshape(3, 3)
    voxel = header.numbers(3, "ElementSpacing", "ElementSize", default="1 1 1")
    origin = header.numbers(3, "Offset", "Origin", "Position", default="0 0 0")
    values = _values(path, header, math.prod(shape)).reshape(shape[::-1]).T
    values, grid = upright(path, values, np.column_stack([turn.T * voxel, origin]))
    return Image(np.ascontiguousarray(values), grid)


def _values(path: Path, header: _Header, size: int) -> Array:
    name, element = header.text("ElementDataFile"), header.text("ElementType").upper()
    if element not in _TYPES:
        raise InputError(f"{path}: ElementType is {element}. Use one of {', '.join(_TYPES)}.")
    if not header.is_true("BinaryData", default=True) or name.upper().startswith("LIST") or "%" in name:
        raise InputError(f"{path} has its numbers as text, or in a file for each slice. Save them as one binary file.")
    is_big_endian = header.is_true("BinaryDataByteOrderMSB", "ElementByteOrderMSB")
    kind = np.dtype((">" if is_big_endian else "<") + _TYPES[element])
    data, start = (path, header.end) if name.upper() == "LOCAL" else (companion_file(path, name), 0)
    if header.is_true("CompressedData"):
        with data.open("rb") as file:
            file.seek(start)
            packed = file.read(2 * size * kind.itemsize + 1024)
        unpacked = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(packed, size * kind.itemsize)
        if len(unpacked) < size * kind.itemsize:
            raise InputError(f"{data} is cut off: it has fewer than the {size:,} voxels of {path}. Copy it again.")
        return np.frombuffer(unpacked, kind).astype(np.float32)
    skipped = int(header.numbers(1, "HeaderSize", default="0")[0])  # -1: the numbers are the file's end
    return read_raw(
        path, data, kind, size, data.stat().st_size - size * kind.itemsize if skipped < 0 else skipped or start
    )


def check_data_file(header: Path, force: bool) -> None:
    data = header.with_suffix(".raw")
    check_companion(header, data, force, lambda: _Header(header).text("ElementDataFile", default="") == data.name)


def write_metaimage(path: Path, image: Image) -> None:
    if image.values.ndim != 3:
        raise InputError(f"{path}: an image of several frames cannot be written as MetaImage. Use .nii.")
    data = path.with_suffix(".raw")
    keys: dict[str, Any] = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": False,
        "TransformMatrix": "1 0 0 0 1 0 0 0 1",
        "Offset": " ".join(f"{x:.9g}" for x in image.grid.origin_mm),
        "ElementSpacing": " ".join(f"{x:.9g}" for x in image.grid.voxel_mm),
        "DimSize": " ".join(map(str, image.grid.shape)),
        "ElementType": "MET_FLOAT",
        "ElementDataFile": data.name,
    }
    # The header is moved into place last, so that it never names numbers that are not there.
    with replacing(path) as header, replacing(data) as numbers:
        header.write_text("".join(f"{key} = {value}\n" for key, value in keys.items()), "utf-8")
        np.nan_to_num(image.values.T).astype("<f4", order="C").tofile(numbers)
