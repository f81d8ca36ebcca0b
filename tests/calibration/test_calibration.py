import dataclasses
import re

import h5py
import numpy as np
import pytest
import toy_imager as toy
from conftest import SHARED
from scipy.io import savemat
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

import photopeak
from photopeak import InputError
from photopeak.calibration import reference_fit as transfer
from photopeak.calibration.denoiser import sensitivity_groups
from photopeak.calibration.gaussian import SIGMAS, best_sigmas
from photopeak.calibration.unet import UNet
from photopeak.data.sky_grid import SkyGrid

TRUTH = toy.response(*toy.GRID)


def at_nodes(matrix):
    return matrix.response.reshape(91, 360, *toy.BINS)[::10, ::10].reshape(TRUTH.shape)


@pytest.fixture(scope="module")
def reference():
    return toy.scan(10.0, unit=1)


def test_bins_of_one_bar_pool_what_they_say_of_its_gain():
    # With variances of 1, n readings of a known prior leave 1 / (n + 1). Learning the prior may cost one of the four.
    random = np.random.default_rng(0)
    gains = random.normal(size=(40, 1, 50)).repeat(4, axis=1)
    readings = (gains + random.normal(size=gains.shape)).reshape(-1, 1)
    found = transfer._by_stacks(np.ones((gains.size, 1, 1)), readings, gains.shape)
    assert 1 / 5 < np.mean((found.ravel() - gains.ravel()) ** 2) < 1 / 4


def test_the_default_beats_the_gaussian_and_a_reference_helps(reference):
    scan = toy.scan(0.2)
    alone, helped = (photopeak.calibrate(scan, other) for other in (None, reference))
    gaussian = toy.error(at_nodes(photopeak.calibrate(scan, reference, method="gaussian")), TRUTH, 0.2)
    errors = [toy.error(matrix.response, TRUTH, 0.2) for matrix in (alone, helped)]
    assert errors[0] < 0.6 * gaussian and errors[1] < 0.8 * errors[0]
    for matrix, error in zip((alone, helped), errors, strict=True):
        assert matrix.info["noise_left"] == pytest.approx(error, abs=0.05)
        assert not (matrix.info["dead_bins"] or matrix.info["hot_bins"] or matrix.info["misexposed"])
    assert helped.info["reference_share"] > 0.5


@pytest.mark.parametrize("mismatch", ["shuffled bins", "turned", "short"])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_poor_reference_does_no_harm(reference, mismatch, seed):
    counts = {
        "shuffled bins": np.random.default_rng(0).permutation(reference.counts.reshape(360, -1), axis=1),
        "turned": np.roll(reference.counts.reshape(10, 36, -1), 9, axis=1).reshape(360, -1),
        "short": toy.scan(0.001, unit=1).counts,
    }[mismatch]
    scan = toy.scan(1.0)
    alone, misled = (
        photopeak.calibrate(scan, r, seed=seed) for r in (None, dataclasses.replace(reference, counts=counts))
    )
    assert toy.error(misled.response, TRUTH, 1) < 1.02 * toy.error(alone.response, TRUTH, 1)
    assert not (misled.info["dead_bins"] or misled.info["hot_bins"])


@pytest.mark.parametrize("shape", [(360, 144), (360, 1), (30, 5), (3, 500), (1, 7)])
def test_a_response_without_any_structure_is_not_made_worse(shape):
    rng = np.random.default_rng(1)
    truth = rng.uniform(500, 5000, shape)
    counts = rng.poisson(truth)
    matrix = photopeak.calibrate(photopeak.Scan(*toy.scattered(shape[0]), 1.0, counts))
    assert toy.error(matrix.response, truth, 1) < 1.02 * toy.error(counts, truth, 1)


def test_faults_are_found_and_slips_mended():
    rates, exposure_ratio = TRUTH.copy(), np.ones(360)
    rates[:, 2, 3, 1] = rates[:, 0, 0, 0] = 0
    rates[:, 4, 1, 2] += 6 * rates[:, 4, 1, 2].mean()
    exposure_ratio[[5, 100, 101, 222, 340]] = 0.5, 1.4, 0.6, 0, 0.75
    counts = np.random.default_rng(2).poisson((rates.T * exposure_ratio).T)
    matrix = photopeak.calibrate(photopeak.Scan(*toy.GRID, 1.0, counts))
    assert matrix.info["dead_bins"] == [[0, 0, 0], [2, 3, 1]] and matrix.info["hot_bins"] == [[4, 1, 2]]
    found = {slip["row"]: slip["exposure_ratio"] for slip in matrix.info["misexposed"]}
    assert found == pytest.approx({row: exposure_ratio[row] for row in np.flatnonzero(exposure_ratio != 1)}, abs=0.03)
    assert matrix.bad_bins.sum() == 3 and toy.error(matrix.response, rates, 1) < 0.5


def test_scattered_directions_with_repeats_background_decay_and_unequal_exposures():
    rng = np.random.default_rng(3)
    theta, phi = (np.concatenate([angle, angle[:40]]) for angle in toy.scattered(500))
    truth, seconds = toy.response(theta, phi), rng.uniform(0.5, 3, 540)
    start, background = 1000 + 5 * np.arange(540.0), rng.uniform(20, 60, toy.BINS)
    # The decay integrated numerically.
    alive = np.mean(0.5 ** ((start - 1000 + np.linspace(0, 1, 50)[:, None] * seconds) / 2000), axis=0)
    counts = rng.poisson((truth.T * alive * seconds).T + np.multiply.outer(seconds, background))
    scan = photopeak.Scan(theta, phi, seconds, counts, background * 600, 600.0, start, 2000.0)
    raw, matrix = photopeak.calibrate(scan, method="raw"), photopeak.calibrate(scan)
    assert matrix.response.sum() == pytest.approx(truth.sum(), rel=0.003)
    assert toy.error(matrix.response, truth, 1) < 0.4 * toy.error(raw.response, truth, 1)
    assert np.array_equal(matrix.response[:40], matrix.response[500:]) and not matrix.info["misexposed"]


def test_a_reference_may_have_other_directions_and_the_isotope_gives_the_decay():
    start = 60.0 * np.arange(360)
    counts = np.random.default_rng(4).poisson((0.2 * TRUTH.T * 0.5 ** (start / 21626)).T)
    scan = photopeak.Scan(*toy.GRID, 0.2, counts, start_s=start, info={"isotope": "99mTc"})
    helped = photopeak.calibrate(scan, toy.scan(10.0, unit=1, angles=toy.scattered(900), info={"isotope": "Tc-99m"}))
    assert toy.error(helped.response, TRUTH, 0.2) < 0.9 * toy.error(photopeak.calibrate(scan).response, TRUTH, 0.2)


def test_the_gaussians_width_is_the_best_on_the_fine_images():
    grid = SkyGrid(*toy.GRID)
    noisy, clean = (grid.on_grid(x)[..., :1] for x in (toy.scan(1.0).counts, TRUTH))
    image, wanted = grid.refined(noisy)[0].astype(float), grid.refined(clean)[0]
    errors = [np.mean((gaussian_filter(image, sigma, mode=("nearest", "wrap")) - wanted) ** 2) for sigma in SIGMAS]
    assert best_sigmas(grid, noisy, clean) == pytest.approx([SIGMAS[np.argmin(errors)]])


def test_groups_follow_sensitivity_and_a_hot_bin_gets_none_of_its_own():
    totals = np.repeat([100.0, 20, 50, 5000], [50, 200, 100, 1]) * np.random.default_rng(0).uniform(0.9, 1.1, 351)
    assert np.array_equal(sensitivity_groups(totals), np.repeat([0, 2, 1, 0], [50, 200, 100, 1]))


@pytest.mark.parametrize("residual", [False, True])
def test_the_networks_work_on_368_by_96(residual):
    import torch

    network, seen = UNet(4, residual, wraps=True), []
    network.down[0].register_forward_hook(lambda _, given, made: seen.append(tuple(given[0].shape)))
    images = torch.randn(2, 91, 360)
    assert torch.allclose(network(images), images, atol=1e-6) and seen == [(2, 1, 96, 368)]


@pytest.mark.parametrize("method", ["unet", "resunet"])
def test_a_saved_network_denoises_a_brighter_unit(cli, reference, method):
    photopeak.save(reference, "long.h5")
    photopeak.save(toy.scan(0.2, unit=2), "short.npz")
    options = "--pixel-deg", 10, "--width", 4, "--epochs", 2, "--learning-rate", 0.003, "--threads", 1
    made = cli("calibrate", "short.npz", "--reference", "long.h5", "--method", method, *options,
               "--save-denoiser", "d.safetensors", "-o", "first.npz", "--json")  # fmt: skip
    assert made.json["epochs"] == [2, 2, 2]
    assert np.array_equal(
        photopeak.calibrate("short.npz", denoiser="d.safetensors", threads=1).response, np.load("first.npz")["response"]
    )
    brighter = dataclasses.replace(toy.scan(0.2), seconds=0.05)
    assert toy.error(photopeak.calibrate(brighter, denoiser="d.safetensors").response / 4, TRUTH, 0.2) < 0.8
    with pytest.raises(InputError, match="different directions"):
        photopeak.calibrate(toy.scan(1.0, angles=toy.scattered(300)), denoiser="d.safetensors")


def _write_v73(path, arrays):
    """As MATLAB does: HDF5 behind a 512-byte header, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=np.atleast_2d(values).T.astype(float)).attrs["MATLAB_class"] = np.bytes_(
                "double"
            )
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("form", ["npz", "mat", "v73", "h5", "named", "numbered"])
def test_every_form_of_a_scan_gives_the_same_rates(tmp_path, form):
    seconds = np.linspace(0.5, 1.5, 12)
    scan = toy.scan(seconds, angles=toy.scattered(12))
    arrays = {"Theta_deg": scan.theta_deg, "phi_deg": scan.phi_deg, "seconds": seconds, "counts": scan.counts}
    path, rows = (
        tmp_path / f"scan.{form.replace('v73', 'mat')}",
        np.column_stack([scan.theta_deg, scan.phi_deg, seconds]),
    )
    if form == "npz":
        np.savez(path, **arrays)
    elif form == "mat":
        savemat(path, arrays)
    elif form == "v73":
        _write_v73(path, arrays)
    elif form == "h5":
        photopeak.save(scan, path)
    elif form == "numbered":
        path.mkdir()
        np.savetxt(path / "angles.csv", rows, delimiter=",", header="theta_deg,phi_deg,seconds", comments="")
        for k, counts in enumerate(scan.counts, 1):
            np.save(path / f"run7_{k}.npy", counts)
    else:
        path.mkdir()
        lines = [f"P{11 - k}.csv;" + ";".join(map(str, row)).replace(".", ",") for k, row in enumerate(rows)]
        (path / "Log.CSV").write_text(
            "\n".join(["Unit 7", "", "File;Theta (deg);Phi (deg);Seconds", *lines]), "utf-8-sig"
        )
        for k, counts in enumerate(scan.counts):
            np.savetxt(path / f"p{11 - k}.csv", counts.reshape(6, -1), "%d", ";")
    matrix = photopeak.calibrate(path, method="raw")
    assert np.allclose(matrix.response.reshape(12, -1), scan.counts.reshape(12, -1) / seconds[:, None])
    assert np.allclose(matrix.theta_deg, scan.theta_deg) and np.allclose(matrix.phi_deg, scan.phi_deg)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"counts": np.where(np.arange(360)[:, None] == 7, -1, np.ones((360, 4)))}, r"counts\[7, 0\] is -1"),
        ({"counts": np.full((360, 4), np.nan)}, "is nan"),
        ({"counts": np.zeros((360, 4))}, "nothing above the background"),
        ({"counts": np.ones((4, 360))}, "directions first"),
        ({"theta_deg": np.radians(toy.GRID[0])}, "theta_deg looks like radians"),
        ({"phi_deg": np.radians(toy.GRID[1])}, "phi_deg looks like radians"),
        ({"theta_deg": toy.GRID[0] - 45}, "elevation"),
        ({"seconds": 0.0}, "time above 0"),
        ({"seconds": np.ones(7)}, "seconds has 7 values"),
        ({"seconds": None}, "has no seconds"),
        ({"background": np.ones(3)}, "shape of the bins"),
        ({"background": np.ones(4), "seconds": np.linspace(1, 2, 360)}, "needs background_seconds"),
        ({"start_s": np.arange(360)}, "half_life_s"),
        ({"counts": np.ones((360, 2, 3))}, "2 x 3"),
        ({"window_kev": [530, 785]}, "energy window"),
        ({"isotope": "Cs-137"}, "same isotope"),
    ],
)
def test_a_bad_scan_gets_one_message_and_writes_nothing(cli, tmp_path, change, message):
    good = {"theta_deg": toy.GRID[0], "phi_deg": toy.GRID[1], "seconds": 1.0, "counts": np.ones((360, 4))}
    np.savez("long.npz", **good, window_kev=[112, 168], isotope="Tc-99m")
    np.savez("bad.npz", **{name: value for name, value in (good | change).items() if value is not None})
    error = cli("calibrate", "bad.npz", "--reference", "long.npz", "-o", "m.npz").error
    assert "bad.npz" in error and re.search(message, error) and not (tmp_path / "m.npz").exists()


def test_fermis_thinned_table_is_restored_better_than_by_any_gaussian():
    path = SHARED / "reference" / "public" / "fermi-gbm-response" / "response_50_300keV.npz"
    if not path.exists():
        pytest.skip("the Fermi GBM table is third-party data, and ../shared is absent")
    rng = np.random.default_rng(5)
    with np.load(path) as table:
        rows = rng.choice(41168, 1500, replace=False)
        theta, phi, truth = (
            table["zenith_arcmin"][rows] / 60,
            table["azimuth_arcmin"][rows] / 60,
            table["norm"].T[rows] / 200,
        )
    scan = photopeak.Scan(theta, phi, 1.0, rng.poisson(truth))
    apart, near = KDTree(toy.vectors(theta, phi)).query(toy.vectors(theta, phi), 60)
    kernels = (np.exp(-0.5 * (np.degrees(apart) / sigma) ** 2)[..., None] for sigma in range(1, 10))
    best = min(toy.error(np.sum(w * scan.counts[near], axis=1) / w.sum(axis=1), truth, 1) for w in kernels)
    assert toy.error(photopeak.calibrate(scan).response, truth, 1) < 0.9 * best
