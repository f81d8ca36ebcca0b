"""Interfile against files that STIR wrote and read (benchmarks/stir_round_trip.py), and PETSIRD against its package."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import petsird
import pytest
from conftest import SHARED
from petsird.helpers import are_detections_ordered, expand_detection_bin, generator
from petsird.helpers.geometry import get_detecting_box

import photopeak
from photopeak import InputError, Lines
from photopeak.detector.placement import turned

STIR = Path(__file__).parents[1] / "data" / "stir"
BLOB_MM, BLOB_SIGMA_MM = np.array([8, -11, 2]), np.array([3, 3, 2])


def test_stirs_image_has_its_blob_where_we_put_it():
    image = photopeak.load(STIR / "image.hv")
    points = np.stack(np.meshgrid(*map(image.grid.centres, range(3)), indexing="ij"), axis=-1)
    assert np.allclose(
        image.values, np.exp(-0.5 * np.sum(((points - BLOB_MM) / BLOB_SIGMA_MM) ** 2, axis=-1)), atol=1e-6
    )


@pytest.mark.parametrize("name", ["projected.hs", "mashed.hs"])
def test_stirs_projections_of_it_peak_on_the_lines_through_the_blob(name):
    """The second is neither arc-corrected nor of single ring differences, and its views are sums of two."""
    sinogram = photopeak.load(STIR / name)
    phi = sinogram.angles_rad
    across, along = BLOB_MM[:2] @ [np.cos(phi), np.sin(phi)], BLOB_MM[:2] @ [-np.sin(phi), np.cos(phi)]
    for segment in sinogram.segments:
        if abs(segment.lowest + segment.highest) <= 2:
            weights = segment.values / segment.values.sum(axis=(0, 2), keepdims=True)
            slope = sinogram.slopes((segment.lowest + segment.highest) / 2, across)
            assert np.allclose(weights.sum(axis=0) @ sinogram.offsets_mm, across, atol=0.5)  # a quarter of a voxel
            assert np.allclose(sinogram.heights_mm(segment) @ weights.sum(axis=2), BLOB_MM[2] - slope * along, atol=1)


@pytest.mark.parametrize(("theirs", "ours"), [("image.hv", "ours.hv"), ("projected.hs", "ours.hs")])
def test_we_write_the_headers_that_stir_was_seen_to_read(tmp_path, theirs, ours):
    thing = photopeak.convert(STIR / theirs, output=tmp_path / ours)
    # The last line is a comment, with our info.
    assert (tmp_path / ours).read_text().splitlines()[:-1] == (STIR / ours).read_text().splitlines()[:-1]
    back = photopeak.load(tmp_path / ours)
    for a, b in zip(*(getattr(x, "segments", [x]) for x in (thing, back)), strict=True):
        assert np.array_equal(a.values, b.values)


def test_an_image_off_the_centre_keeps_its_place_through_both_formats(tmp_path):
    image = photopeak.load(STIR / "image.hv")
    photopeak.save(replace(image, grid=replace(image.grid, origin_mm=np.array([1, -2.5, 30]))), tmp_path / "a.hv")
    photopeak.convert(tmp_path / "a.hv", output=tmp_path / "a.nii")
    assert photopeak.load(tmp_path / "a.nii").grid.origin_mm == pytest.approx([1, -2.5, 30])


def test_interfile_refuses_cut_off_numbers_and_keeps_a_stray_data_file(tmp_path):
    shutil.copy(STIR / "image.hv", tmp_path)
    (tmp_path / "image.v").write_bytes((STIR / "image.v").read_bytes()[:-4])
    with pytest.raises(InputError, match=r"image\.v is cut off"):
        photopeak.load(tmp_path / "image.hv")
    (tmp_path / "other.v").write_text("precious")
    with pytest.raises(InputError, match=r"other\.v exists"):
        photopeak.convert(STIR / "image.hv", output=tmp_path / "other.hv")


def test_stirs_public_files_have_their_stated_sums():
    folder = SHARED / "reference" / "public" / "stir-interfile"
    if not folder.exists():
        pytest.skip("STIR's example files are not ours to keep, and ../shared is absent")
    image, (segment,) = (
        photopeak.load(folder / "pet-image/test_image_3.hv"),
        photopeak.load(folder / "pet-sinogram/smalllong.hs").segments,
    )
    assert image.values.shape == (97, 97, 31) and image.values.sum(dtype=float) == pytest.approx(3415.965, abs=1e-3)
    assert segment.values.shape == (27, 64, 75) and segment.values.sum(dtype=float) == pytest.approx(
        102_736.8, abs=0.05
    )


def true_lines(name):
    events = photopeak.simulate(name, "point:3,-2,4", 600, optics="none", activity_bq=1e4)
    return photopeak.convert(events, pairs=True)


@pytest.mark.parametrize("name", ["block", "annpet"])
def test_the_petsird_package_finds_our_lines_in_its_pixels(tmp_path, name):
    lines, path = true_lines(name), tmp_path / "lines.petsird"
    size = np.array(photopeak.convert(lines, output=path, pixel_mm=2).info["virtual_pixel_mm"])
    ends, energies, times = [], [], []
    with petsird.BinaryPETSIRDReader(str(path)) as reader:
        scanner = reader.read_header().scanner
        for block in reader.read_time_blocks():
            for event in block.value.prompt_events[0][0]:
                assert are_detections_ordered((0, 0), *event.detection_bins)
                bins = [expand_detection_bin(scanner, 0, number) for number in event.detection_bins]
                ends.append([np.mean([c.c for c in get_detecting_box(scanner, 0, b).corners], axis=0) for b in bins])
                energies.append([scanner.event_energy_bin_edges[0].edges[b.energy_index] + 5 for b in bins])
                times.append(block.value.time_interval.start)
    true, ends = lines["endpoints"].reshape(-1, 2, 3), np.array(ends)
    miss = np.minimum(*(np.linalg.norm(ends - x, axis=2).max(axis=1) for x in (true, true[:, ::-1])))
    # A ring's pixels do not fill its curved edge.
    assert miss.max() <= np.linalg.norm(size) * (0.5 if name == "block" else 1) + 1e-3 and len(miss) > 50
    assert np.allclose(np.sort(energies), np.sort(lines["energies_kev"]), atol=5)
    assert np.array_equal(times, lines["time_ns"] // 1e6)
    back = photopeak.load(path)
    assert np.allclose(back["endpoints"].reshape(-1, 2, 3), ends, atol=1e-3) and np.array_equal(
        back["energies_kev"], energies
    )


def test_petsird_keeps_delayed_lines_and_a_turning_gantry(tmp_path):
    points = true_lines("block")["endpoints"][:40].reshape(-1, 3)
    gantry, delayed = np.repeat([0.0, 20], 20), np.tile(np.arange(20) >= 15, 2).astype("u1")
    lines = Lines(
        {"endpoints": turned(points, np.repeat(gantry, 2)).reshape(-1, 6), "gantry_deg": gantry, "delayed": delayed}
    )
    photopeak.convert(lines, detector="block", output=tmp_path / "a.petsird", pixel_mm=2)
    back = photopeak.load(tmp_path / "a.petsird")
    middles = [x["endpoints"].reshape(-1, 2, 3).mean(axis=1) for x in (lines, back)]
    assert np.linalg.norm(middles[0] - middles[1], axis=1).max() < np.sqrt(3) and np.array_equal(
        back["delayed"], delayed
    )
    with pytest.raises(InputError, match="from any crystal of annpet"):
        photopeak.convert(lines, detector="annpet", output=tmp_path / "b.petsird", pixel_mm=2)


def test_we_read_a_scanner_that_the_petsird_package_built(tmp_path):
    scanner = petsird.ScannerInformation(
        scanner_geometry=generator.get_scanner_geometry([generator.mtype0_def, generator.mtype1_def])
    )
    scanner.event_energy_bin_edges = [
        petsird.BinEdges(edges=np.array(edges, "f4")) for edges in ([400, 500, 600], [430, 650])
    ]
    event = petsird.CoincidenceEvent(detection_bins=[17, 1001])
    block = petsird.EventTimeBlock(
        time_interval=petsird.TimeInterval(start=3, stop=5), prompt_events=[[[]], [[event], []]]
    )
    with petsird.BinaryPETSIRDWriter(str(tmp_path / "theirs.petsird")) as writer:
        writer.write_header(petsird.Header(scanner=scanner))
        writer.write_time_blocks([petsird.TimeBlock.EventTimeBlock(block)])
    lines = photopeak.load(tmp_path / "theirs.petsird")
    boxes = [
        get_detecting_box(scanner, kind, expand_detection_bin(scanner, kind, b)) for kind, b in ((1, 17), (0, 1001))
    ]
    assert np.allclose(
        lines["endpoints"].reshape(2, 3), [np.mean([c.c for c in box.corners], axis=0) for box in boxes], atol=1e-3
    )
    assert lines["energies_kev"].tolist() == [[540, 550]] and lines.info["seconds"] == 0.002
