import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import EXAMPLES, GEANT4, chi_square_per_bin

import photopeak
from photopeak.simulation.gamma.cross_sections import energy_bin, gamma_tables
from photopeak.simulation.imager.any_detector import TransportedScan
from photopeak.simulation.imager.expected_counts import ImagerScan
from photopeak.simulation.imager.far_field import FarField
from photopeak.simulation.imager.shading import Shading
from photopeak.studies.papers import imager, imager_results, imager_scales
from photopeak.studies.papers.imager_scales import ImagerScale

SMALL = {"crystal.pixels": [4, 4]}


@pytest.fixture(scope="module")
def field():
    return FarField(photopeak.load_detector("imager4pi"), "Tc-99m")


def test_a_mirrored_transport_matches_geant4(field):
    with h5py.File(GEANT4 / "imager-140keV.h5") as file:
        k = np.argmax(np.prod(np.abs(file["source_direction"]), axis=1))
        towards, theirs, fluence = file["source_direction"][k], file["counts"][k].astype(float), file["fluence"][k]
    (folded,), _ = field.fold(towards[None])
    fine = field.unfold(field.transport(folded, 1_000_000, 1), folded, towards)[0]
    in_window = np.clip((field.energies_kev - 112) / np.diff(field.energies_kev[:2]) + 0.5, 0, 1)
    ours, scale = (fine @ in_window).reshape(16, 16, 5, 4).sum(axis=3), fluence * field.area_mm2(towards) / 1e6
    assert ours.sum() * scale == pytest.approx(theirs.sum(), rel=0.02)
    assert chi_square_per_bin(ours, scale, theirs) < 1.3


def test_shading_along_the_bars_is_an_exponential(field):
    shading = Shading(field)
    shading._spread = np.ones((1, 1, 1))
    mu = gamma_tables([field.detector.description.scintillator]).attenuation[energy_bin(140.5), 0]
    expected = 4.05**2 * -np.diff(np.exp(-mu * np.arange(21.0)))
    assert np.allclose(shading.counts(np.array([0, 0, 1.0]), np.zeros((16, 16, 3))), expected[::-1], 1e-3, 1e-6)


def test_shading_carries_a_response_over_to_a_tilted_direction(field):
    first, second = (v / np.linalg.norm(v) for v in (np.array([0.5, 0.7, 0.3]), np.array([0.53, 0.68, 0.33])))
    shading, still = Shading(field), np.zeros((16, 16, 3))
    a, b = (
        field.transport(v, round(600 * field.area_mm2(v)), k)[..., 12:].sum(axis=3)
        for k, v in enumerate((first, second))
    )
    change = (
        shading.counts(second, still) / (design := shading.counts(first, still)).sum() - design / design.sum()
    ) * a.sum()
    plain, carried, direct = (x.reshape(16, 16, 5, 4).sum(axis=3) for x in (a * 1.0, (a + change).clip(0), b))
    assert chi_square_per_bin(carried, 1, direct) < 1.3 < 2 < chi_square_per_bin(plain, 1, direct)


def test_a_scan_is_poisson_about_a_truth_that_direct_transport_confirms(tmp_path):
    options = {"unit": 5, "set": SMALL}
    scan = photopeak.scan("imager4pi", "Tc-99m", 0.5, step_deg=45, truth_noise=1.0, truth=tmp_path / "t.npz", **options)
    truth = 0.5 * photopeak.load(tmp_path / "t.npz").response
    assert scan.counts.shape == (24, 4, 4, 5) and 0.8 < scan.info["truth_noise"] < 1.2
    assert np.mean((scan.counts - truth) ** 2 / truth) == pytest.approx(1, abs=4 * (2.5 / truth.size) ** 0.5)
    oblique = [9, 11, 13, 15]
    direct = photopeak.scan("imager4pi", "Tc-99m", 0.5, at=np.c_[scan.theta_deg, scan.phi_deg][oblique], **options)
    assert np.mean((direct.counts - truth[oblique]) ** 2 / truth[oblique]) < 1.1 + 4 * (2.5 / 320) ** 0.5


def test_the_readout_chips_leave_a_cross_at_662_kev():
    scan = photopeak.scan("imager4pi", "Cs-137", at=[(90, 90)], seconds=8)
    columns = scan.counts[0].sum(axis=(1, 2))
    assert columns[7:9].mean() < 0.92 * columns[[3, 4, 11, 12]].mean()


@pytest.mark.parametrize(
    ("detector", "changes", "area_mm2", "bins"),
    [
        ("imager4pi", SMALL | {"faces.front": "teflon", "crystal.axis": "y"}, 16 * 4.05**2, (4, 4, 1)),
        ("imager4pi", {"crystal.axis": "y"}, 256 * 4.05**2, (16, 16, 5)),
        ("anger", {"scan.distance_mm": 2000}, 100**2, (16, 16)),
    ],
)
def test_a_scans_rate_follows_from_size_and_distance_and_its_bins_from_the_readout(detector, changes, area_mm2, bins):
    """Every 59.5 keV ray that meets these crystals stops there, and the window is wide enough for any escape."""
    changes = changes | {"scan.sources.Am-241": {"activity_bq": 1e8, "window_kev": [0, 200]}}
    scan = photopeak.scan(detector, "Am-241", 5.0, at=[(0, 0)], set=changes)
    distance = changes.get("scan.distance_mm", 900)
    fewest, most = (5.0 * 1e8 * lines * area_mm2 / (4 * np.pi * distance**2) for lines in (0.359, 0.383))
    assert scan.bins == bins and scan.acquisition.distance_mm == distance
    with_filler = (4.2 / 4.05) ** 2 if detector == "imager4pi" else 1  # whose X-rays may reach a bar
    assert fewest < scan.counts.sum() < most * with_filler + 4 * most**0.5


def test_the_cached_response_and_plain_transport_give_a_bare_array_the_same_scan():
    detector = photopeak.load_detector("imager4pi", SMALL | {"scan.energy_resolution": None})
    scans = ImagerScan(FarField(detector, "Co-57"), 0, 1), TransportedScan(detector, "Co-57", 0, 1)
    job = np.array([50.0]), np.array([20.0]), np.array([5.0])
    fast, plain = (scan.measured(*job, np.random.default_rng(k)) for k, scan in enumerate(scans))
    assert fast.sum() == pytest.approx(plain.sum(), abs=4 * (2 * plain.sum()) ** 0.5)
    assert chi_square_per_bin(fast, 1, plain) < 1 + 4 * (2 / 60) ** 0.5


def test_a_coded_masks_scan_decodes_to_the_sources_direction():
    mask = EXAMPLES / "coded-mask.toml"
    theta = np.degrees(np.arctan(2 * 3.2 / 42))  # two elements, from the mask's middle to where the rays stop
    counts = photopeak.scan(mask, "Am-241", 0.3, at=[(0, 0), (theta, 0), (theta, 90)]).counts[..., 0]
    decoder = 2.0 * photopeak.load_detector(mask).description.parts[0].holes.is_open[:11, :11] - 1
    images = np.fft.ifft2(np.fft.fft2(counts) * np.fft.fft2(decoder).conj()).real
    peaks = np.transpose(np.unravel_index(images.reshape(3, -1).argmax(axis=1), (11, 11)))
    assert ((peaks[0] - peaks[1:]) % 11).tolist() == [[2, 0], [0, 2]]


def test_the_scan_of_several_modules_is_poisson_about_its_truth(tmp_path):
    options = {"step_deg": 90, "set": {"scan.activity_bq": 2e5}, "unit": 2}
    scan = photopeak.scan("block", "Co-57", 15.0, truth=tmp_path / "t.npz", truth_noise=0.3, **options)
    direct = photopeak.scan("block", "Co-57", 15.0, **options).counts.sum(axis=(2, 3))
    truth = 15 * photopeak.load(tmp_path / "t.npz").response.sum(axis=(2, 3))
    assert (
        scan.counts.shape == (8, 8, 8, 8) and chi_square_per_bin(truth / 0.09, 0.09, direct) < 1 + 4 * (2 / 30) ** 0.5
    )


def test_a_direction_needs_two_angles(cli):
    assert "THETA,PHI" in cli("scan", "imager4pi", "--at", "35", "-o", "s.h5").error


def test_the_study_runs_and_resumes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(imager_scales, "TEST_DIRECTIONS", imager_scales.TEST_DIRECTIONS[::12])
    monkeypatch.setattr(imager_scales, "TIME_SHARES", (0.1, 1.0))
    for module in (imager, imager_results):
        monkeypatch.setattr(module, "SHOWN_SOURCES", (0, 1, 2))
    scale = ImagerScale(6.0, 5000, 10, 1, 9, 10.0, 4, 2e-3, 0.005)
    results = photopeak.run("imager4pi", output=tmp_path, scale=scale, set=SMALL)
    assert results == json.loads((tmp_path / "results.json").read_text()) and "published" not in results
    for found in results["isotopes"].values():
        assert found["inter"]["full"]["error"] == pytest.approx(1, abs=0.05)
        assert found["inter"]["reference"]["error"] < found["inter"]["raw"]["error"]
    assert Path(results["report"]).read_text().count("<img") == 13
    # No array counts more than the photons that meet it.
    assert 0 < results["headline"]["Cs-137_effective_area_cm2"] < results["headline"]["Tc-99m_effective_area_cm2"] < 3.4
    capsys.readouterr()
    resumed = photopeak.run("imager4pi", output=tmp_path, scale=scale, set=SMALL)
    assert resumed | {"provenance": None} == results | {"provenance": None}  # it read other files
    assert "..." not in capsys.readouterr().err
