"""Images and sinograms whose headers others wrote, and CASToR's files as its source reads them."""

import shutil
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pytest

import photopeak
from photopeak import InputError, PhotopeakWarning
from photopeak.data.image import Grid

STIR = Path(__file__).parents[1] / "data" / "stir"
VALUES = np.arange(60, dtype="f4").reshape(3, 4, 5)
META = "NDims = 3\nDimSize = 3 4 5\nElementSpacing = 2 2 4\nOffset = -2 -3 -8\nElementType = MET_USHORT\n"
INTERFILE = (
    "!INTERFILE :=\n!name of data file := a.img\n!matrix size [1] := 3\n!matrix size [2] := 4 ; rows\n"
    "scaling factor (mm/pixel) [1] := +2.0e+00\nscaling factor (mm/pixel) [2] := 2\n!number of bytes per pixel := 2\n"
)


@pytest.fixture(autouse=True)
def empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def written(form):
    """VALUES, in voxels of 2 x 2 x 4 mm round the scanner's middle."""
    name, raw = f"a.{form.split()[0]}", VALUES.T.astype("<u2").tobytes()
    if form in ("nii without affine", "hdr of Analyze"):
        image = (nibabel.Nifti1Image if "nii" in form else nibabel.AnalyzeImage)(VALUES, None)
        image.header.set_zooms((2, 2, 4))
        nibabel.save(image, name)
    elif form in ("nii version 2", "hdr of NIfTI"):
        affine = nibabel.affines.from_matvec(np.diag([-2, 2, 4]), [2, -3, -8])
        nibabel.save((nibabel.Nifti2Image if "2" in form else nibabel.Nifti1Pair)(VALUES[::-1], affine), name)
    elif form == "h33":
        Path(name).write_text(
            INTERFILE + "!data starting block := 1\n!total number of images := 5\nslice thickness (pixels) := 2\n"
            "quantification units := 0.5\n"
        )
        Path("a.img").write_bytes(bytes(2048) + (2 * VALUES.T).astype(">u2").tobytes())
    elif form == "hdr of CASToR":
        Path(name).write_text(
            INTERFILE + "CASToR version := 3.1\n!matrix size [3] := 5\nscaling factor (mm/pixel) [3] := 4\n"
            "first pixel offset (mm) [1] := 0\ndata rescale slope := 0.25\ndata rescale offset := -1\n"
        )
        Path("a.img").write_bytes((4 * VALUES.T + 4).astype(">u2").tobytes())
    elif form == "mha":
        Path(name).write_bytes(f"{META}CompressedData = True\nElementDataFile = LOCAL\n".encode() + zlib.compress(raw))
    elif form == "mhd turned":  # its first axis runs down y, and its second along x
        header = META.replace("3 4 5", "4 3 5").replace("-2 -3", "-2 3") + "TransformMatrix = 0 -1 0 1 0 0 0 0 1\n"
        Path(name).write_text(header + "HeaderSize = -1\nElementByteOrderMSB = True\nElementDataFile = a.raw\n")
        Path("a.raw").write_bytes(b"title" + VALUES[:, ::-1].transpose(2, 0, 1).astype(">u2").tobytes())
    else:
        photopeak.save(photopeak.Image(VALUES, Grid((3, 4, 5), np.array([2, 2, 4.0]), np.array([-2, -3, -8.0]))), name)
    return name


@pytest.mark.filterwarnings("ignore::photopeak.PhotopeakWarning")
@pytest.mark.parametrize(
    "form",
    [
        *("nii without affine", "nii version 2", "hdr of Analyze", "hdr of NIfTI", "hdr of CASToR"),
        *("h33", "mha", "mhd", "mhd turned"),
    ],
)
def test_one_image_under_every_header(form):
    image = photopeak.load(written(form))
    assert np.array_equal(image.values, VALUES)
    assert image.grid.voxel_mm.tolist() == [2, 2, 4] and image.grid.origin_mm.tolist() == [-2, -3, -8]


@pytest.mark.parametrize("form", ["hdr of NIfTI", "h33", "mhd"])
def test_a_header_reads_only_from_its_own_folder(form):
    name, data = written(form), "a.raw" if form == "mhd" else "a.img"
    Path("inbox").mkdir()
    shutil.copy(name, "inbox")
    Path("inbox", data).symlink_to(Path(data).resolve())
    with pytest.raises(InputError, match="in its folder"):
        photopeak.load(Path("inbox", name))


def test_a_metaimage_replaces_no_input_and_no_stray_file():
    Path(written("mhd")).rename("b.mhd")
    with pytest.raises(InputError, match=r"a\.raw"):
        photopeak.convert("b.mhd", output="a.mhd", force=True)
    shutil.copy("b.mhd", "a.mhd")
    with pytest.raises(InputError, match="also an input"):
        photopeak.convert("b.mhd", output="a.mhd", force=True)


def test_a_sinogram_is_arc_corrected_unless_it_says_otherwise():
    shutil.copy(STIR / "projected.s", ".")
    lines = (STIR / "projected.hs").read_text().splitlines()
    Path("a.hs").write_text("\n".join(line for line in lines if "applied corrections" not in line))
    assert photopeak.load("a.hs").bin_mm == photopeak.load(STIR / "projected.hs").bin_mm


def test_spect_projections_are_called_that():
    Path("a.hs").write_text(INTERFILE + "!number of projections := 12\n!process status := acquired\n")
    with pytest.raises(InputError, match="SPECT"):
        photopeak.load("a.hs")


def keys_of(name):
    return dict(line.split(": ") for line in Path(name).read_text().splitlines())


def test_castors_events_name_the_pixels_that_the_lines_end_in():
    random, detector = np.random.default_rng(0), photopeak.load_detector("block")
    inside = random.uniform(detector.solid.hull.min(axis=0), detector.solid.hull.max(axis=0), (400, 3))
    ends = detector.placement.to_scanner(inside, random.integers(8, size=400)).reshape(-1, 6)
    times, delayed = np.linspace(1e9, 3e9, 200), np.arange(200) % 10 == 5
    lines = photopeak.Lines({"endpoints": ends, "time_ns": times, "delayed": delayed.astype("u1")})
    with pytest.warns(PhotopeakWarning, match="delayed"):
        photopeak.convert(lines, detector="block", pixel_mm=2, output="run.cdh")
    header = keys_of("run.cdh")
    scanner = keys_of(header["Scanner name"] + ".hscan")
    events = np.fromfile(header["Data filename"], "<u4").reshape(int(header["Number of events"]), 3)
    table = np.fromfile("run.lut", "<f4").reshape(int(scanner["number of elements"]), 6)
    distances = np.linalg.norm(table[events[:, 1:], :3] - ends[~delayed].reshape(-1, 2, 3), axis=2)
    assert distances.max() <= np.sqrt(3) and np.array_equal(events[:, 0], times[~delayed] // 1e6)
    assert (
        np.allclose(np.linalg.norm(table[:, 3:], axis=1), 1) and np.sum(table[:, :3] * table[:, 3:], axis=1).min() > 62
    )
    assert (float(header["Start time (s)"]), float(header["Duration (s)"])) == (1, 2.001)
    Path("other.lut").write_text("precious")
    with pytest.raises(InputError, match=r"other\.lut exists"):
        photopeak.convert(lines, detector="block", output="other.cdh", force=True)
