import json

import numpy as np
import pytest
import toy_imager as toy
from conftest import SHARED
from scipy.interpolate import CubicSpline

import photopeak
from photopeak import InputError
from photopeak.reconstruction.sky.projector import SkyProjector

MATRIX = photopeak.SystemMatrix(*toy.GRID, toy.response(*toy.GRID))


def counts_from(*sources, seed=0, background=0.0):
    return np.random.default_rng(seed).poisson(
        sum(s * toy.response(theta, phi) for theta, phi, s in sources) + background
    )


def sources_in(counts, matrix=MATRIX, **options):
    return photopeak.reconstruct(counts, matrix=matrix, iterations=1, **options).info["sources"]


def test_the_factored_mlem_gives_the_dense_image():
    coarse = MATRIX.response.reshape(10, 36, -1)
    closed = np.concatenate([coarse, coarse[:, :1]], axis=1)
    around = CubicSpline(np.arange(0, 361, 10), closed, axis=1, bc_type="periodic")(np.arange(360))
    dense = CubicSpline(np.arange(0, 91, 10), around)(np.arange(91)).reshape(91 * 360, -1)
    counts = counts_from((35, 127, 5), background=3.0)
    edges = np.cos(np.radians(np.clip(np.arange(92) - 0.5, 0, None)))
    image = np.repeat(-np.diff(edges), 360)
    image *= counts.sum() / np.sum(image @ dense)
    for _ in range(50):
        image *= dense @ (counts.ravel() / (image @ dense + 3)) / dense.sum(axis=1)
    sky = photopeak.reconstruct({"counts": counts, "background": np.full(toy.BINS, 3)}, matrix=MATRIX, iterations=50)
    assert np.abs(sky.image.ravel() - image).max() < 1e-3 * image.max()


def test_the_projector_is_adjoint_and_never_negative_beside_a_sharp_shadow():
    rng = np.random.default_rng(0)
    sharp = np.maximum(toy.vectors(*toy.GRID) @ rng.normal(size=(3, 20)), 0)
    projector = SkyProjector(photopeak.SystemMatrix(*toy.GRID, np.hstack([sharp, 9 + sharp])))
    images, counts = rng.random((3, 91, 360), np.float32), rng.random((3, 40), np.float32)
    assert np.sum(projector.forward(images) * counts) == pytest.approx(
        np.sum(images * projector.back(counts)), rel=1e-4
    )
    assert projector.back(np.eye(40, dtype=np.float32)).min() >= 0


@pytest.mark.parametrize("direction", [(0, 0), (2, 200), (44, 359.5), (63, 0.5), (88, 181)])
def test_one_source_is_placed_within_its_stated_error(direction):
    (source,) = sources_in({"counts": counts_from((*direction, 3)), "seconds": 2.0})
    assert toy.apart_deg(source, *direction) < 3 * source["error_deg"] < 1.5
    assert source["strength"] == pytest.approx(1.5, rel=0.02)


@pytest.mark.parametrize("angles", [toy.GRID, toy.scattered(700)], ids=["grid", "scattered"])
def test_several_sources_come_strongest_first(angles):
    true = [(70, 20, 20), (30, 170, 12), (75, 260, 6)]
    found = sources_in(counts_from(*true, background=40.0), photopeak.calibrate(toy.scan(5.0, angles=angles)))
    assert len(found) == 3 and all(toy.apart_deg(f, *t[:2]) < 4 for f, t in zip(found, true, strict=True))


def test_an_arc_across_phi_zero_is_a_field_of_view():
    angles = [x.ravel() for x in np.meshgrid(np.arange(60, 121, 10.0), np.arange(-40, 41, 10.0) % 360)]
    sky = photopeak.reconstruct(
        counts_from((95, 347, 5)), matrix=photopeak.SystemMatrix(*angles, toy.response(*angles))
    )
    assert sky.image.shape == (61, 81) and toy.apart_deg(sky.info["sources"][0], 95, 347) < 1


def test_background_alone_yields_no_source():
    rng, pattern = np.random.default_rng(1), np.linspace(5, 400, 144).reshape(toy.BINS)
    known = {"counts": rng.poisson(pattern, (40, *toy.BINS)), "background": pattern}
    assert sources_in(known) == [[]] * 40
    assert sources_in(rng.poisson(pattern, (10, *toy.BINS)), background=rng.poisson(pattern)) == [[]] * 10
    assert sources_in(rng.poisson(np.geomspace(0.1, 1e4, 10)[:, None], (10, 144))) == [[]] * 10


def test_many_measurements_give_what_each_gives_alone(cli):
    counts = np.array([[counts_from((20 * i + 20, 100 * j, 1 + 50 * j)) for j in range(3)] for i in range(2)])
    counts[1, 2] = 0
    photopeak.save(MATRIX, "m.mat")
    np.save("counts.npy", counts)
    made = cli("reconstruct", "counts.npy", "--matrix", "m.mat", "--iterations", 30, "-o", "sky.npz", "--json").json
    assert [len(found) for found in made["sources"]] == [1, 1, 1, 1, 1, 0]
    alone, image = photopeak.reconstruct(counts[1, 0], matrix=MATRIX, iterations=30).image, np.load("sky.npz")["image"]
    assert np.allclose(image[1, 0], alone, atol=1e-4 * alone.max()) and not image[1, 2].any()
    for name in ("m.mat", "sky.npz"):
        assert cli("show", name).error is None


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (np.zeros(toy.BINS), "every count is zero"),
        (-np.ones(toy.BINS), "none negative"),
        (np.ones((4, 6, 6)), "6 x 6 x 4 bins"),
        (np.ones(143), "6 x 6 x 4 bins"),
        ({"counts": np.ones(toy.BINS), "window_kev": [100, 200]}, "energy window"),
    ],
)
def test_bad_counts_are_refused(counts, message):
    with pytest.raises(InputError, match=message):
        sources_in(counts, photopeak.SystemMatrix(*toy.GRID, MATRIX.response, info={"window_kev": [112, 168]}))


@pytest.mark.parametrize("centre", [(0, 0), (3, 90), (40, 0), (55, 358), (60, 180)])
def test_bias_and_width_hold_across_phi_zero_and_at_the_pole(centre):
    theta, phi = np.arange(91.0), np.arange(360.0)
    pixels = toy.vectors(*np.meshgrid(theta, phi, indexing="ij"))
    arcs = np.degrees(np.arccos(np.clip(pixels @ toy.vectors(*centre), -1, 1)))
    areas = -np.diff(np.cos(np.radians(np.clip(np.arange(92) - 0.5, 0, None))))[:, None]
    sky = photopeak.SkyMap(theta, phi, areas * 0.5 ** ((2 * arcs / 12) ** 2))
    found = photopeak.measure("sky", sky, at=(centre[0] + 2, centre[1]))
    assert found["bias_deg"] == pytest.approx(2, abs=0.01)
    assert [found["fwhm_theta_deg"], found["fwhm_phi_deg"], found["fwhm_deg"]] == pytest.approx(
        [12, 12, 12 * 2**0.5], rel=0.005
    )


def test_ssim_and_error_match_their_closed_forms():
    ones, c1 = np.ones((360, 2)), 0.01**2
    found = photopeak.measure(
        "ssim", *(photopeak.SystemMatrix(*toy.GRID, level * ones) for level in (50, 100)), seconds=1
    )
    assert found["ssim"] == pytest.approx((2 * 0.5 + c1) / (1.25 + c1), rel=1e-3)
    assert found["error"] == pytest.approx(50 / 101**0.5, rel=1e-4)


def test_fermis_bursts_land_where_its_own_software_puts_them():
    folder = SHARED / "reference" / "public" / "fermi-gbm-response"
    if not folder.exists():
        pytest.skip("the Fermi GBM table is third-party data, and ../shared is absent")
    with np.load(folder / "response_50_300keV.npz") as table:
        matrix = photopeak.SystemMatrix(table["zenith_arcmin"] / 60, table["azimuth_arcmin"] / 60, table["norm"].T)
    bursts = json.loads((folder / "bursts.json").read_text())
    counts = {
        name: np.array([burst[name] for burst in bursts])[..., 3:5].sum(axis=2) for name in ("counts", "background")
    }
    for (source,), burst in zip(sources_in(counts, matrix), bursts, strict=True):
        theirs = burst["reference"]
        assert toy.apart_deg(source, theirs["zenith_deg"], theirs["azimuth_deg"]) < 2 * theirs["error_deg"] + 3
