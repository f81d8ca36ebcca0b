"""Images in NIfTI, with an affine from voxels to the scanner's frame in mm."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.errors import InputError
from photopeak._core.files import replacing
from photopeak.data.acquisition import Acquisition
from photopeak.data.image import Grid, Image
from photopeak.data.table import MOST_BYTES_IN_MEMORY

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


def read_nifti(path: Path) -> Image:
    import nibabel

    file = nibabel.Nifti1Image.from_filename(path)
    if 4 * math.prod(file.shape) > MOST_BYTES_IN_MEMORY:
        raise InputError(f"{path} holds over {MOST_BYTES_IN_MEMORY >> 30} GB of voxels. Crop it.")
    comments = [bytes(e.content) for e in file.header.extensions if e.code == _COMMENT]
    info: dict[str, Any] = next((json.loads(c.removeprefix(_MARK)) for c in comments if c.startswith(_MARK)), {})
    acquisition = Acquisition.from_info(info, str(path))
    upright = nibabel.as_closest_canonical(file if acquisition.frames_s else nibabel.squeeze_image(file))
    affine = upright.affine[:3] * _MM_PER_UNIT[file.header.get_xyzt_units()[0]]
    voxel = np.diag(affine).copy()
    if upright.ndim not in (3, 4) or not np.allclose(affine[:, :3], np.diag(voxel), atol=1e-4 * voxel.min()):
        raise InputError(f"{path} is not a 3D image aligned with the scanner's axes. Resample it.")
    return Image(upright.get_fdata(dtype=np.float32), Grid(upright.shape[:3], voxel, affine[:, 3]), info, acquisition)
