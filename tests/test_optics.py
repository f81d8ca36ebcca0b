import h5py
import numpy as np
import pytest
from conftest import GEANT4
from scipy import integrate

import photopeak

FACES = ("back", "front", "left", "right", "top", "bottom")


def chi_square_per_channel(ours, scale, theirs):
    """`scale` brings our counts to their statistics. Both variances count, and thin bins are pooled."""
    thick = ours * scale + theirs >= 40
    ours, theirs = (np.append(counts[thick], counts[~thick].sum()) for counts in (ours, theirs))
    filled = ours + theirs > 0
    return np.mean((ours * scale - theirs)[filled] ** 2 / (ours * scale**2 + theirs)[filled])


@pytest.mark.parametrize("point", range(12))
def test_annpet_flashes_match_geant4(point):
    with h5py.File(GEANT4 / "annpet-flash.h5") as file:
        at, photons = file["points"][point], int(file.attrs["photons_per_point"])
        theirs, fates = file["counts"][point].ravel().astype(float), file["fates"][point]
    result = photopeak.flash("annpet", at, 5 * photons, seed=point)
    assert result["counts"].sum() / 5 == pytest.approx(theirs.sum(), rel=0.01)
    assert chi_square_per_channel(result["counts"], 1 / 5, theirs) <= 1.5
    assert sum(result["budget"].values()) == 5 * photons
    assert result["budget"]["bulk"] / 5 == pytest.approx(fates[4], rel=0.015)  # 4 standard errors


def cube(heads, surface="black", index=1.82, absorption=None, **faces):
    heads["crystal"] = {"shape": "box", "material": "LYSO", "size_mm": [20, 20, 20]}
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


def assert_share(count, total, expected):
    assert abs(count / total - expected) <= 4 * np.sqrt(expected * (1 - expected) / total)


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
    whole = photopeak.flash(
        heads, (3, 23, -2), 2_000_000, set={"crystal.pieces": [1, 1, 1], "crystal.size_mm": [24, 10, 32.2]}
    )
    assert chi_square_per_channel(glued["counts"], 1, whole["counts"]) < 1 + 4 * np.sqrt(2 / 80)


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
