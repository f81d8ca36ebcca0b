"""Against the `petsird` package's own reading of the format."""

import numpy as np
import petsird
import pytest
from petsird.helpers import expand_detection_bin, get_detection_efficiency
from petsird.helpers.geometry import get_detecting_box

import photopeak
from photopeak import InputError, Lines
from photopeak._core.errors import PhotopeakWarning
from photopeak.formats.external.petsird_header import read_efficiencies
from photopeak.reconstruction.pet.crystal_efficiency import CrystalEfficiency

POINT, LIGHT_MM_PER_PS = np.array([20.0, -12, 3]), 0.299792458


def read_whole(path):
    with petsird.BinaryPETSIRDReader(str(path)) as reader:
        return reader.read_header(), list(reader.read_time_blocks())


def test_times_of_flight_lead_to_the_source_in_the_formats_own_terms(tmp_path):
    events = photopeak.simulate("block", {"kind": "points", "points_mm": [POINT.tolist()]}, 1500, optics="none")
    ends = photopeak.convert(events, pairs=True)["endpoints"]
    tof_ps = -np.diff(np.linalg.norm(ends.reshape(-1, 2, 3) - POINT, axis=2))[:, 0] / LIGHT_MM_PER_PS
    lines = {"endpoints": ends, "tof_ps": tof_ps, "tof_sigma_ps": np.full(len(ends), 40.0)}
    photopeak.convert(Lines(lines), detector="block", output=tmp_path / "a.petsird", pixel_mm=2)

    header, (block,) = read_whole(tmp_path / "a.petsird")
    scanner, misses = header.scanner, []
    assert scanner.tof_resolution[0][0] == pytest.approx(2.355 * 40 * LIGHT_MM_PER_PS / 2, rel=1e-3)
    for event in block.value.prompt_events[0][0]:
        boxes = [get_detecting_box(scanner, 0, expand_detection_bin(scanner, 0, b)) for b in event.detection_bins]
        first, second = (np.linalg.norm(np.mean([c.c for c in box.corners], axis=0) - POINT) for box in boxes)
        misses.append(scanner.tof_bin_edges[0][0].edges[event.tof_idx :][:2].mean() - (first - second) / 2)
    assert len(misses) > 100 and np.abs(misses).max() < np.sqrt(3) + 0.5  # half a pixel's diagonal, and half a bin

    back = photopeak.load(tmp_path / "a.petsird")
    is_swapped = np.linalg.norm(back["endpoints"][:, :3] - ends[:, :3], axis=1) > 5
    assert is_swapped.any() and back["tof_ps"] == pytest.approx(np.where(is_swapped, -tof_ps, tof_ps), abs=3)
    assert back["tof_sigma_ps"] == pytest.approx(40, rel=0.002)

    del lines["tof_sigma_ps"]
    with pytest.warns(PhotopeakWarning, match="no width"):
        photopeak.convert(Lines(lines), detector="block", output=tmp_path / "b.petsird", pixel_mm=2)
    assert {"tof_ps", "tof_sigma_ps"} & set(photopeak.load(tmp_path / "b.petsird").names) == {"tof_ps"}


@pytest.fixture(scope="module")
def weakened(tmp_path_factory):
    """Two equal spheres, in a scanner with weak and dead crystals, and with modules that are not in coincidence."""
    path, random = tmp_path_factory.mktemp("petsird") / "weak.petsird", np.random.default_rng(0)
    spheres = [{"shape": "sphere", "radius_mm": 5, "centre_mm": [x, 0, x / 2], "concentration": 1} for x in (-20, 20)]
    events = photopeak.simulate("block", {"kind": "phantom", "volumes": spheres}, 300_000, optics="none")
    lines = photopeak.convert(events, pairs=True)
    photopeak.convert(
        Lines({"endpoints": lines["endpoints"]}, acquisition=lines.acquisition), output=path, pixel_mm=6.25
    )
    header, (block,) = read_whole(path)
    scanner, elements = header.scanner, 8 * 8 * 3
    own = np.where(read_efficiencies(path).centres[:, 2] > 0, 0.6, 1) * (random.random(8 * elements) > 0.05)
    groups = [[-1 if a == 6 and b == 2 else (a + b) % 2 for b in range(a + 1)] for a in range(8)]
    tables = [
        petsird.ModulePairEfficiencies(values=np.full((elements, elements), value).tolist(), sgid=k)
        for k, value in enumerate((1, 0.8))
    ]
    scanner.detection_efficiencies = petsird.DetectionEfficiencies(
        calibration_factor=1,
        detection_bin_efficiencies=[own.tolist()],
        module_pair_sgidlut=[[groups]],
        module_pair_efficiencies_vectors=[[tables]],
    )
    prompts = block.value.prompt_events[0]
    prompts[0] = [e for e in prompts[0] if random.random() < get_detection_efficiency(scanner, (0, 0), e)]
    with petsird.BinaryPETSIRDWriter(str(path.with_name("thinned.petsird"))) as writer:
        writer.write_header(header)
        writer.write_time_blocks([block])
    return path.with_name("thinned.petsird"), spheres, lines.acquisition.decays


def test_a_files_efficiencies_give_back_the_activity(weakened):
    path, spheres, decays = weakened
    image = photopeak.reconstruct(path, "block", seconds=1, voxel_mm=3, iterations=10)
    wide = {"kind": "phantom", "volumes": [sphere | {"radius_mm": 18} for sphere in spheres]}
    found = [region["mean_times_ml"] for region in photopeak.measure("activity", image, source=wide)["regions"]]
    assert image.info["normalisation"] == "PETSIRD" and found == pytest.approx([decays / 2] * 2, rel=0.06)


def test_converted_lines_need_the_file_of_their_efficiencies_beside_them(weakened, tmp_path):
    photopeak.convert(weakened[0], output=tmp_path / "lines.h5")
    with pytest.raises(InputError, match=r"thinned\.petsird', which is not in its folder"):
        photopeak.reconstruct(tmp_path / "lines.h5", "block")


def test_a_tables_solid_angles_and_its_calibrated_scale_are_left_to_the_system_model():
    angles, z = np.meshgrid(np.arange(60) * np.pi / 30, np.linspace(-60, 60, 25))
    centres = np.column_stack([50 * np.cos(angles.ravel()), 50 * np.sin(angles.ravel()), z.ravel()])

    def solid_angles(first, second):
        way = centres[first] - centres[second]
        cosines = [np.abs(np.sum(way[:, :2] * centres[end, :2], axis=1)) / 50 for end in (first, second)]
        return cosines[0] * cosines[1] / (np.sum(way**2, axis=1) ** 2 + 1e-9)

    own, first = np.where(np.arange(len(centres)) % 60 < 5, 3.0, 6.0), np.arange(len(centres))
    second = np.random.default_rng(0).integers(25, size=len(first)) * 60 + (first + 25) % 60
    found = CrystalEfficiency(centres, own, solid_angles, True)(np.hstack([centres[first], centres[second]]))
    assert found == pytest.approx(own[first] * own[second] / 36, rel=1e-3)
