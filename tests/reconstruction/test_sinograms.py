from dataclasses import replace

import numpy as np
import pytest
from conftest import SHARED
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon, iradon_sart, radon, rescale

import photopeak
from photopeak import InputError
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.reconstruction.pet.binning import bin_lines

BALLS = [((0, 0, 0), 11.0, 1.0), ((5, -3, 4), 3.0, 2.0)]  # centre, radius, what it adds


def balls_sinogram(most_difference, rings=20):
    """Exact chords, with one ring difference to a segment."""
    sinogram = Sinogram([Segment(0, 0, np.zeros((rings, 60, 41)))], 0.8, 30.0, 1.6, rings)
    segments = []
    for difference in range(-most_difference, most_difference + 1):
        segment = Segment(difference, difference, np.zeros((rings - abs(difference), 60, 41), "f4"))
        ends = bin_lines(sinogram, difference, sinogram.heights_mm(segment), sinogram.angles_rad, sinogram.offsets_mm)
        way = ends[..., 3:] - ends[..., :3]
        for centre, radius, value in BALLS:
            miss = np.linalg.norm(np.cross(centre - ends[..., :3], way), axis=-1) / np.linalg.norm(way, axis=-1)
            segment.values[...] += 2 * value * np.sqrt(np.maximum(radius**2 - miss**2, 0))
        segments.append(segment)
    return replace(sinogram, segments=segments)


def levels(image):
    """In the large ball, in the small one, and outside both."""
    x, y, z = np.ix_(*image.grid.axes)
    large, small = (np.sqrt((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2) for (a, b, c), _, _ in BALLS)
    regions = (large < 9) & (small > 5), small < 1.6, (large > 13) & (large < 15)
    return [image.values[region] for region in regions]


def test_mlem_of_direct_planes_alone_leaves_no_plane_blank():
    large = levels(photopeak.reconstruct(balls_sinogram(0)))[0]
    assert large.mean() == pytest.approx(1, abs=0.03) and large.min() > 0.5


@pytest.mark.parametrize("method", ["fbp", "fbp2d", "sart", "mlem"])
def test_exact_chords_give_the_balls_back(method):
    image = photopeak.reconstruct(balls_sinogram(2 if method == "mlem" else 15), method=method)
    large, small, outside = levels(image)
    assert large.mean() == pytest.approx(1, abs=0.02) and abs(outside.mean()) < 0.02
    assert small.mean() == pytest.approx(3, abs=0.3 if method == "mlem" else 0.12)
    assert method != "fbp" or large.std() < 0.03


def test_fbp_rests_on_the_oblique_lines():
    sinogram = balls_sinogram(15)
    whole = levels(photopeak.reconstruct(sinogram, method="fbp"))[0].mean()
    for segment in sinogram.segments:
        segment.values[...] *= 1 + (abs(segment.lowest) > 4)
    assert levels(photopeak.reconstruct(sinogram, method="fbp"))[0].mean() > 1.4 * whole


@pytest.mark.parametrize("method", ["sart", "fbp"])
def test_a_plane_agrees_with_scikit_image(method):
    phantom, degrees = rescale(shepp_logan_phantom(), 101 / 400), np.arange(120) * 1.5
    counts, theirs = radon(phantom, degrees), None
    for _ in range(5):
        theirs = iradon_sart(counts, degrees, image=theirs) if method == "sart" else iradon(counts, degrees)
    sinogram = Sinogram([Segment(0, 0, counts.T[None].astype("f4"))], 1.0, 500.0, 1.0, 1)
    ours = photopeak.reconstruct(sinogram, method=method).values[:, ::-1, 0].T  # its rows run down y
    # They sample a ray differently, so they agree to 1% of the skull's value and are equally far from the phantom.
    assert np.std(ours - theirs) < 0.01 and np.std(ours - phantom) == pytest.approx(np.std(theirs - phantom), rel=0.1)


def test_fbp_refuses_a_sinogram_with_missing_angles():
    sinogram = balls_sinogram(0)
    sinogram.segments[0].values[:, 10:25] = 0
    with pytest.raises(InputError, match="45 of the 180 degrees"):
        photopeak.reconstruct(sinogram, method="fbp")


def test_stirs_sinogram_keeps_its_integral_and_mlem_counts_its_negative_bins():
    folder = SHARED / "reference" / "public" / "stir-interfile" / "pet-sinogram"
    if not folder.exists():
        pytest.skip("STIR's data stays outside the repository, and ../shared is absent")
    path = next(folder.glob("*.hs"))
    sinogram = photopeak.load(path)
    integral = sinogram.segments[0].values.sum() / 64 * sinogram.bin_mm
    for method in ("fbp", "mlem"):
        image = photopeak.reconstruct(path, method=method)
        assert image.values.sum() * sinogram.bin_mm**2 == pytest.approx(integral, rel=0.02)
    assert image.values.min() >= 0 and image.info["negative_bins"] > 0
