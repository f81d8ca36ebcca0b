"""Every file format: its extensions, its reader, and its writer for each kind of thing. A new one is a row here."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from photopeak._core.errors import InputError, reading
from photopeak._core.files import check_output, input_file
from photopeak._core.weights import SUFFIX, Weights, read_weights, write_weights
from photopeak.data.events import Events
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.data.scan import Record
from photopeak.data.sinogram import Sinogram
from photopeak.data.stream import Stream
from photopeak.data.table import Table
from photopeak.formats.base import sheets
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.hdf5 import open_hdf5
from photopeak.formats.base.hits import through_channel_map
from photopeak.formats.daq import petsys
from photopeak.formats.external import castor, gate, geant4, interfile, metaimage, nifti, onnx_file, petsird
from photopeak.formats.native import records, tables
from photopeak.formats.plain import arrays, flat, scan_folder, tiff

Contents: TypeAlias = Table | Stream | Image | Sinogram | Record | Weights | onnx_file.OnnxGraph
_Writer: TypeAlias = Callable[[Path, Any, FileSettings], None]  # it gets events and lines as a stream


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    read_table: Callable[[Path, FileSettings], Table | Stream] | None = None
    read_other: Callable[[Path], Contents | None] | None = None  # tried first; None if the file holds a table
    writers: Mapping[type, _Writer] = {}
    check_output: Callable[[Path, bool], None] | None = None  # for any further file that it writes


def _writes(write: Callable[[Path, Any], None], *kinds: type) -> dict[type, _Writer]:
    return dict.fromkeys(kinds, lambda path, contents, _: write(path, contents))


def _read_hdf5_table(path: Path, settings: FileSettings) -> Table | Stream:
    file = open_hdf5(path)  # it stays open as long as its columns are in use
    if "photopeak_kind" in file.attrs:
        return tables.read_hdf5(path, file)
    if geant4.is_geant4_events(file):
        return geant4.read_geant4_events(path, file)
    return arrays.read_datasets(path, file, settings)


def _read_sheet(path: Path, settings: FileSettings) -> Stream:
    is_text = sheets.inner_suffix(path) not in sheets.PARQUET + sheets.FEATHER + sheets.WORKBOOK
    if is_text and (compact := petsys.read_compact_text(path, settings)):
        return compact
    sheet = sheets.open_sheet(path)
    return gate.read_sheet(path, sheet, settings) or flat.read_sheet(str(path), sheet, settings)


def _read_npy(path: Path, settings: FileSettings) -> Table | Stream:
    sheet = arrays.npy_sheet(path)
    return (gate.read_sheet(path, sheet, settings) if sheet else None) or arrays.read_npy(path, settings)


def _read_text_or_petsys(path: Path, settings: FileSettings) -> Stream:
    with path.open("rb") as file:
        is_binary = b"\0" in file.read(4096)
    return petsys.read_binary(path, settings) if is_binary else _read_sheet(path, settings)


def _read_header(path: Path) -> Image | Sinogram:
    return nifti.read_nifti(path) if nifti.is_binary_header(path) else interfile.read_interfile(path)


def _gzipped(*suffixes: str) -> tuple[str, ...]:
    return tuple(f"{suffix}.gz" for suffix in suffixes)


_RECORDS = _writes(records.write_record, Record)
FORMATS = (
    Format(
        (".h5", ".hdf5"), _read_hdf5_table, records.read_record, _writes(tables.write_hdf5, Events, Lines) | _RECORDS
    ),
    Format((".hdf",), _read_hdf5_table),
    Format((".npy",), _read_npy, writers=_writes(arrays.write_npy, Events, Lines)),
    Format((".npz",), arrays.read_named, records.read_record, _writes(arrays.write_columns, Events, Lines) | _RECORDS),
    Format((".mat",), arrays.read_named, records.read_record, _RECORDS),
    Format((".csv", ".csv.gz"), _read_sheet, writers=_writes(flat.write_csv, Events, Lines)),
    Format((".parquet",), _read_sheet, writers=_writes(flat.write_parquet, Events, Lines)),
    Format((".feather",), _read_sheet, writers=_writes(flat.write_feather, Events, Lines)),
    Format((".tsv", ".txt", ".pq", ".arrow", ".xlsx"), _read_sheet),
    Format(_gzipped(".tsv", ".txt", ".dat", *sheets.PARQUET, *sheets.FEATHER, *sheets.WORKBOOK), _read_sheet),
    Format((".tif", ".tiff"), tiff.read_tiff),
    Format((".ldat", ".dat", ".bin", ""), _read_text_or_petsys),
    Format((".root",), gate.read_root),
    Format((".petsird",), petsird.read_petsird, writers={Lines: petsird.write_petsird}),
    Format((".cdh",), writers={Lines: castor.write_castor}, check_output=castor.check_other_files),
    Format((".nii", ".nii.gz"), None, nifti.read_nifti, _writes(nifti.write_nifti, Image)),
    Format((".hv",), None, interfile.read_interfile, _writes(interfile.write_image, Image), interfile.check_data_file),
    Format(
        (".hs",), None, interfile.read_interfile, _writes(interfile.write_sinogram, Sinogram), interfile.check_data_file
    ),
    Format((".hdr", ".h33"), None, _read_header),
    Format(
        (".mhd",), None, metaimage.read_metaimage, _writes(metaimage.write_metaimage, Image), metaimage.check_data_file
    ),
    Format((".mha",), None, metaimage.read_metaimage),
    Format((SUFFIX,), None, read_weights, _writes(write_weights, Weights)),
    Format((".onnx",), writers=_writes(onnx_file.write_onnx, onnx_file.OnnxGraph)),
)
_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}
TABLE_SUFFIXES = tuple(suffix for suffix, format in _BY_SUFFIX.items() if suffix and format.read_table)


def format_of(path: Path) -> Format | None:
    return _BY_SUFFIX.get("".join(path.suffixes[-2:]).lower()) or _BY_SUFFIX.get(path.suffix.lower())


def _listed(suffixes: Iterable[str]) -> str:
    return ", ".join(suffix for suffix in suffixes if not suffix.endswith(".gz"))


def _unknown_format(path: Path) -> InputError:
    others = (suffix for suffix, format in _BY_SUFFIX.items() if format.read_other and not format.read_table)
    return InputError(
        f"{path}: the format {path.suffix} is not known. Events and lines are read from {_listed(TABLE_SUFFIXES)}; "
        f"images, sinograms and models from {_listed(others)}."
    )


def suffixes_for(*kinds: type) -> list[str]:
    """Of the formats that can be written from any of these kinds."""
    return [suffix for suffix, format in _BY_SUFFIX.items() if any(_writer(format, kind) for kind in kinds)]


def _writer(format: Format | None, kind: type) -> _Writer | None:
    writers = format.writers if format else {}
    return next((write for known, write in writers.items() if issubclass(kind, known)), None)


def read(path: Path, settings: FileSettings) -> Contents:
    """Whatever a file holds. A table that can be read anywhere stays on disk."""
    found = read_unless_table(path, settings)
    return open_table(path, settings) if found is None else found


def read_unless_table(path: Path, settings: FileSettings) -> Contents | None:
    """None if it holds events, hits or lines. A folder is read as an imager's scan."""
    is_for_light = bool(settings.detector or settings.map)  # which others may call `counts` too
    if path.is_dir():
        return None if is_for_light else scan_folder.read_scan_folder(path)
    format = format_of(input_file(path))
    if format is None:
        raise _unknown_format(path)
    if format.read_other is None or (format.read_table and is_for_light):
        return None
    with reading(path, f"a {format.suffixes[0]} file"):
        return format.read_other(path)


def open_table(path: Path, settings: FileSettings) -> Table | Stream:
    """A table, if the format can be read anywhere without being converted."""
    format = format_of(input_file(path))
    if format is None:
        raise _unknown_format(path)
    if format.read_table is None:
        raise InputError(f"{path}: events and lines are read from {_listed(TABLE_SUFFIXES)}. Give one of those.")
    with reading(path, f"a {path.suffix.lower()} file"):
        found = through_channel_map(format.read_table(path, settings), settings)
    return found.blaming_its_file() if isinstance(found, Stream) else found


def output_path(output: str | Path | None, force: bool, *kinds: type) -> Path | None:
    """Check an optional output, for any of these kinds, before the work starts."""
    if output is None:
        return None
    path = check_output(Path(output), force, suffixes_for(*kinds))
    if (format := format_of(path)) and format.check_output:
        format.check_output(path, force)
    return path


def write(path: Path, contents: Contents, settings: FileSettings | None = None) -> None:
    """To a path that `output_path` has passed."""
    if isinstance(contents, Table):
        contents = Stream.of(contents)
    kind = contents.kind if isinstance(contents, Stream) else type(contents)
    if (writer := _writer(format_of(path), kind)) is None:
        raise InputError(
            f"{path}: that format cannot hold {kind.__name__.lower()}. Choose from: {', '.join(suffixes_for(kind))}."
        )
    writer(path, contents, settings or FileSettings())
