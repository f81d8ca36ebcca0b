import h5py
import numpy as np
import pytest
from conftest import EXAMPLES, GEANT4, assert_share, chi_square_per_bin
from scipy import integrate

import photopeak
from photopeak.simulation.optics.bands import Bands
from photopeak.simulation.optics.faces import FATES

FACES = ("back", "front", "left", "right", "top", "bottom")


ESR_AND_PAINT = {"faces.front": "esr", "surfaces.paint.reflectivity": 0.9} | {f"faces.{f}": "paint" for f in FACES[2:]}
GEANT4_FLASHES = {  # the file's name: the detector, its changes, and the number of points
    "annpet": ("annpet", {}, 12),
    "onchip": ("onchip", {}, 10),
    "block": ("block", {}, 5),
    "block-esr-paint": ("block", ESR_AND_PAINT, 2),
    "anger": ("anger", {}, 5),
    "slabs": (EXAMPLES / "slabs.toml", {}, 3),
    "light-sharing": (EXAMPLES / "light-sharing.toml", {}, 3),
}


@pytest.mark.parametrize(("case", "point"), [(case, k) for case, (*_, n) in GEANT4_FLASHES.items() for k in range(n)])
def test_flashes_match_geant4(case, point):
    with h5py.File(GEANT4 / f"{case}-flash.h5") as file:
        at, photons, fates = file["points"][point], int(file.attrs["photons_per_point"]), file["fates"][point]
        names = ["counts"] if "counts" in file else [f"counts_{face}" for face in FACES if face != "front"]
        theirs = np.concatenate([file[name][point].ravel() for name in names]).astype(float)
    detector, changes, _ = GEANT4_FLASHES[case]
    result = photopeak.flash(detector, at, 5 * photons, set=changes, seed=point)
    assert result["counts"].sum() / 5 == pytest.approx(theirs.sum(), rel=0.01)
    assert chi_square_per_bin(result["counts"], 1 / 5, theirs) <= (2 if len(theirs) < 896 else 1.5)
    assert sum(result["budget"].values()) == 5 * photons
    assert result["budget"]["bulk"] / 5 == pytest.approx(fates[4], rel=0.025)


def cube(heads, surface="black", index=1.82, absorption=None, **faces):
    heads["crystal"] = {"shape": "box", "material": "LYSO", "width_mm": 20, "thickness_mm": 20, "length_mm": 20}
    heads["faces"] = dict.fromkeys(FACES, surface) | {"back": "sensor"} | faces
    heads["sensor"] |= {"pitch_mm": 5, "active_mm": 5, "coupling_mm": 0}
    heads["materials"]["LYSO"]["absorption_length_mm"] = absorption
    heads["materials"]["epoxy"]["refractive_index"] = index
    heads["surfaces"] = {
        "perfect": {"kind": "mirror", "reflectivity": 1},
        "half": {"kind": "mirror", "reflectivity": 0.5},
    }
    del heads["modules"]
    return heads


def transmittance(cosine, n1, n2):
    """Fresnel's equations in their sine and tangent form."""
    a = np.arccos(cosine)
    if n1 * np.sin(a) >= n2:
        return 0.0
    b = np.arcsin(n1 * np.sin(a) / n2)
    return 1 - ((np.sin(a - b) / np.sin(a + b)) ** 2 + (np.tan(a - b) / np.tan(a + b)) ** 2) / 2


def test_counts_follow_each_sensors_solid_angle(heads):
    at, photons = np.array([3.0, 2.0, -6.0]), 2_000_000
    counts = photopeak.flash(cube(heads), at, photons)["counts"].reshape(4, 4)
    x, z = np.meshgrid(np.linspace(-10, 10, 5) - at[0], np.linspace(-10, 10, 5) - at[2], indexing="ij")
    corner = np.arctan(x * z / (8 * np.sqrt(x * x + z * z + 64)))
    for count, solid_angle in zip(counts.flat, np.diff(np.diff(corner, axis=0)).flat, strict=True):
        assert_share(count, photons, solid_angle / (4 * np.pi))


@pytest.mark.parametrize("index", [1.0, 1.41, 2.4])
def test_fresnel_total_reflection_mirror_and_absorption_against_an_integral(heads, index):
    """Perfect side mirrors make the cube an endless slab, with a half mirror opposite the sensors."""
    detector = cube(heads, "perfect", index, absorption=50, front="half")

    def detected(cosine):
        through, across = transmittance(cosine, 1.82, index), np.exp(-20 / 50 / cosine)
        arriving = np.exp(-6 / 50 / cosine) + 0.5 * np.exp(-14 / 50 / cosine) * across
        return arriving / 2 * through / (1 - (1 - through) * 0.5 * across**2)

    budget = photopeak.flash(detector, (1, 4, -2), 2_000_000)["budget"]
    critical = np.sqrt(max(1 - (index / 1.82) ** 2, 0))
    assert_share(budget["detected"], 2_000_000, integrate.quad(detected, critical, 1)[0])


@pytest.mark.parametrize("at", [(0, 0, 0), (10, 10, 10), (-10, 0, 0), (0, 10, 0)])
def test_trapped_light_ends_even_from_a_face_or_corner(heads, at):
    budget = photopeak.flash(cube(heads, "perfect", index=1.5), at, 4000)["budget"]
    assert budget["detected"] + budget["lost"] + budget["gap"] == 4000
    assert_share(budget["lost"], 4000, np.sqrt(1 - (1.5 / 1.82) ** 2))


@pytest.mark.parametrize(
    ("detector", "changes"),
    [
        (EXAMPLES / "pixel.toml", {"crystal.roughness_deg": 0}),
        (EXAMPLES / "slabs.toml", {"faces.top": "teflon", "faces.bottom": "bare"}),
        (EXAMPLES / "light-sharing.toml", {"crystal.roughness_deg": 0, "crystal.reflector_mm": 8}),
        (
            "block",
            {"crystal.width_mm": 24, "crystal.pieces": [2, 1, 1], "crystal.glue": "epoxy", "crystal.glue_mm": 0.2},
        ),
    ],
)
def test_folded_paths_end_as_those_that_are_followed_from_face_to_face(detector, changes):
    bands = Bands(photopeak.load_detector(detector, changes))
    points, cells, _ = bands.detector.solid.sample_crystal(16)
    folded, few_steps = bands.flash(points[:4], cells[:4], 50_000, bands.emission, 1)
    bands.optics = [optics._replace(trapping=0 * optics.trapping) for optics in bands.optics]
    followed, steps = bands.flash(points[:4], cells[:4], 50_000, bands.emission, 2)
    bins = np.count_nonzero(folded + followed >= 40)
    assert chi_square_per_bin(folded.ravel().astype(float), 1, followed.ravel()) < 1 + 4 * np.sqrt(2 / bins)
    assert few_steps < 0.9 * steps


def test_light_trapped_in_a_clear_polished_box_is_lost_at_once(heads):
    """Each of the six escape cones holds (1 - cos) / 2 of the light, and a photon never leaves its cone."""
    bands = Bands(photopeak.load_detector(cube(heads, "bare", index=1.0)))
    tally, steps = bands.flash(np.array([[1.0, 2, 3]]), np.zeros(1, int), 200_000, bands.emission, 0)
    assert_share(tally[0, FATES.index("lost")], 200_000, 3 * np.sqrt(1 - 1 / 1.82**2) - 2)
    assert steps < 2 * 200_000


def test_light_crosses_a_glue_joint_by_fresnels_law(heads):
    detector = cube(heads, "perfect", index=1.5, front="black")
    detector["materials"]["grease"] = detector["materials"]["epoxy"] | {"refractive_index": 1.82}
    changes = {"crystal.pieces": [1, 2, 1], "crystal.glue": "epoxy", "sensor.coupling": "grease"}
    budget = photopeak.flash(detector, (0, -5, 0), 1_000_000, set=changes)["budget"]

    def through_two_faces(cosine):
        once = transmittance(cosine, 1.82, 1.5)
        return once / (2 - once)

    assert_share(budget["detected"], 1_000_000, integrate.quad(through_two_faces, 0.5, 1, points=[0.5663])[0] / 2)


def test_a_joint_of_the_crystals_own_index_is_invisible(heads):
    heads["materials"]["same"] = heads["materials"]["LYSO"]
    glued = photopeak.flash(heads, (3, 23, -2), 2_000_000, set={"crystal.glue": "same"}, seed=1)
    whole = photopeak.flash(heads, (3, 23, -2), 2_000_000, set={"crystal.pieces": [1, 1, 1], "crystal.length_mm": 32.2})
    assert chi_square_per_bin(glued["counts"], 1, whole["counts"]) < 1 + 4 * np.sqrt(2 / 80)


@pytest.mark.parametrize("facets", [3, 9, 40])
def test_any_facet_count_keeps_light_in_and_shares_it_evenly(facets):
    changes = {"crystal.facets": facets, "crystal.facet_width_mm": 80 * np.tan(np.pi / facets)}
    result = photopeak.flash("annpet", (35, 0, 0), 1_000_000, set=changes)
    light = result["counts"].reshape(facets, -1).sum(axis=1)
    assert result["budget"]["lost"] == 0 and light.argmax() == 0
    assert abs(light[1] - light[-1]) < 4 * np.sqrt(light[1] + light[-1])


def test_a_flash_is_the_same_on_any_number_of_threads():
    one, three = (photopeak.flash("annpet", (35, 0, 0), 2_500_000, threads=n)["counts"] for n in (1, 3))
    assert np.array_equal(one, three)


def test_a_cylinders_black_side_cuts_a_cone(heads):
    detector = cube(heads)
    detector["crystal"] = {"shape": "cylinder", "material": "LYSO", "diameter_mm": 30, "thickness_mm": 20}
    detector["faces"] = {"back": "sensor", "front": "black", "side": "black"}
    budget = photopeak.flash(detector, (0, 2, 0), 1_000_000)["budget"]
    assert_share(budget["detected"] + budget["gap"], 1_000_000, (1 - 8 / np.hypot(8, 15)) / 2)
    # A mirror there keeps each photon's slope, so all that start towards the back arrive.
    budget = photopeak.flash(detector, (9, 2, -5), 1_000_000, set={"faces.side": "perfect"})["budget"]
    assert_share(budget["detected"] + budget["gap"], 1_000_000, 0.5)


def test_a_tapered_blocks_faces_share_the_light_by_solid_angle(heads):
    """A pyramid whose apex is the front, cut from a cube: from there, nothing but the back is seen."""
    detector = cube(heads, "black")
    detector["crystal"] |= {"shape": "tapered", "thickness_mm": 10, "front_width_mm": 0.002, "front_length_mm": 0.002}
    assert_share(photopeak.flash(detector, (0, -5, 0), 1_000_000)["budget"]["detected"], 1_000_000, 1 / 6)
    # Mirrors on its slanted sides fold the other five pyramids onto it.
    mirrors = {f"faces.{face}": "perfect" for face in FACES[1:]}
    assert photopeak.flash(detector, (1, 0, 2), 10_000, set=mirrors)["budget"]["detected"] > 9990


def test_light_stays_in_its_pixel():
    counts = photopeak.flash("imager4pi", (2.1 + 4.2 * 3, -2.1, 5), 100_000, set={"sensor.coupling_mm": 0})["counts"]
    assert np.argwhere(counts.reshape(2, 16, 16)).tolist() == [[0, 11, 7], [1, 11, 7]]
    assert counts[:256].sum() > counts[256:].sum()  # the back is at +z


def test_a_white_rod_loses_no_light_and_favours_neither_end(heads):
    detector = cube(heads, "white", front="sensor", left="white")
    detector["crystal"] |= {"width_mm": 5, "length_mm": 5, "thickness_mm": 60}
    for surface in ({}, {"gap": "air"}, {"gap": "air", "roughness_deg": 20}):
        detector["surfaces"]["white"] = {"kind": "diffuse", "reflectivity": 1, **surface}
        result = photopeak.flash(detector, (1, 0, -2), 200_000)
        # A few photons fly so nearly sideways that total reflection holds them until they count as lost.
        assert result["budget"]["detected"] == 200_000 - result["budget"]["lost"] > 199_900
        assert_share(result["counts"][0], result["counts"].sum(), 0.5)


def test_bands_give_the_mix_of_single_wavelengths():
    values = {
        "materials.LYSO.refractive_index": [1.88, 1.82, 1.8],
        "materials.LYSO.absorption_length_mm": [20, 200, 500],
        "surfaces.teflon.reflectivity": [0.7, 0.9, 0.97],
        "sensor.pde": [0.2, 0.5, 0.4],
    }
    emission, at, ideal = np.array([0.2, 0.5, 0.3]), (5, 68, -12), {"sensor.noise": False}
    banded = values | ideal | {"wavelengths_nm": [390, 420, 480], "materials.LYSO.emission": [2, 5, 3]}
    singles = [
        photopeak.flash("block", at, int(1e6 * share), set={k: v[band] for k, v in values.items()}, seed=band + 1)
        for band, share in enumerate(emission)
    ]
    mixed = photopeak.flash("block", at, 1_000_000, set=banded)["counts"]
    assert chi_square_per_bin(mixed, 1, sum(single["counts"] for single in singles)) < 1 + 4 * np.sqrt(2 / 64)

    def light(changes):
        return photopeak.simulate("block", "pencil", 300, set=changes)["light"].sum()  # the same gamma rays

    apart = [light(ideal | {key: band[k] for key, band in values.items()}) for k in range(3)]
    assert light(banded) == pytest.approx(emission @ apart, rel=5 / np.sqrt(emission @ apart))
