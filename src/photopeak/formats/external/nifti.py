"""Images in NIfTI, with an affine from voxels to the scanner's frame in mm."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.files import companion_file, replacing
from photopeak._core.invocation import warn
from photopeak.data.acquisition import Acquisition
from photopeak.data.image import Image
from photopeak.formats.external.voxel_files import centred, check_size, upright

_COMMENT = 6  # NIfTI's code for a free-text extension
_MARK = b"photopeak "
_MM_PER_UNIT = {"meter": 1000.0, "mm": 1.0, "micron": 0.001, "unknown": 1.0}


def write_nifti(path: Path, image: Image) -> None:
    import nibabel  # slow to import

    affine = np.diag([*image.grid.voxel_mm, 1.0])
    affine[:3, 3] = image.grid.origin_mm
    file = nibabel.Nifti1Image(image.values.astype(np.float32, copy=False), affine)
    file.set_qform(affine, "scanner")
    file.set_sform(affine, "scanner")
    file.header.set_xyzt_units("mm", "sec")
    if image.values.ndim == 4 and image.acquisition.frames_s:
        file.header.set_zooms((*image.grid.voxel_mm, np.diff(image.acquisition.frames_s).mean()))
    file.header.extensions.append(
        nibabel.nifti1.Nifti1Extension(_COMMENT, _MARK + json.dumps(image.acquisition.reported_in(image.info)).encode())
    )
    with replacing(path) as scratch:
        nibabel.save(file, scratch)


def is_binary_header(path: Path) -> bool:
    """Whether a .hdr is Analyze's or NIfTI's, which start with their own size, and not Interfile's."""
    with path.open("rb") as file:
        start = file.read(4)
    return any(int.from_bytes(start, order) in (348, 540) for order in ("little", "big"))


def read_nifti(path: Path) -> Image:
    """NIfTI-1 or 2, in one file or as a .hdr and an .img; or Analyze, which has no orientation."""
    import nibabel

    if path.suffix.lower() == ".hdr":
        companion_file(path, path.with_suffix(".IMG" if path.suffix.isupper() else ".img").name)
    file: Any = nibabel.load(path)
    header = file.header
    check_size(path, math.prod(file.shape))
    comments = [bytes(e.content) for e in getattr(header, "extensions", ()) if e.code == _COMMENT]
    info: dict[str, Any] = next((json.loads(c.removeprefix(_MARK)) for c in comments if c.startswith(_MARK)), {})
    acquisition = Acquisition.from_info(info, str(path))
    values = file.get_fdata(dtype=np.float32)
    while values.ndim > 3 and values.shape[-1] == 1 and not acquisition.frames_s:
        values = values[..., 0]
    is_nifti = isinstance(header, nibabel.Nifti1Header)
    affine = file.affine[:3]
    if not (is_nifti and (header["sform_code"] or header["qform_code"])):
        # Method 1 of nifti1.h: the coordinates rise with the indices. nibabel would reverse x.
        warn(f"{path} does not say where it lies, so its middle is put at the scanner's.")
        voxel = np.abs(header["pixdim"][1:4].astype(float))
        affine = np.column_stack([np.diag(voxel), centred((*values.shape, 1, 1), voxel)])
    mm = _MM_PER_UNIT[header.get_xyzt_units()[0]] if is_nifti else 1.0
    return Image(*upright(path, values, affine * mm), info, acquisition)
