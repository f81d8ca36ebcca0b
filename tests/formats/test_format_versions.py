"""A sample of each of our formats, at each version. They are never written again: every release must open them."""

from pathlib import Path

import numpy as np
import pytest

import photopeak

FOLDER = Path(__file__).parents[1] / "data" / "format-1"
EXPECTED = dict(np.load(FOLDER / "expected.npz"))  # what the code that wrote each file made of it


def test_tables_records_and_images():
    events, lines, scan, matrix, sky = (
        photopeak.load(FOLDER / f"{n}.h5") for n in ("events", "lines", "scan", "matrix", "sky")
    )
    found = {
        "light": events["light"],
        "endpoints": lines["endpoints"],
        "image": photopeak.load(FOLDER / "image.nii").values,
    }
    found |= {"counts": scan.counts, "response": matrix.response, "sky": sky.image[::10, ::10]}
    assert all(np.array_equal(values, EXPECTED[name]) for name, values in found.items())
    assert photopeak.load_detector(events.info["detector"]).modules == 2


@pytest.mark.parametrize(("name", "unit"), [("first-network", 1), ("com", 1), ("network", 1), ("calibrated", 0.07)])
def test_models_give_their_positions(name, unit):
    found = photopeak.position(FOLDER / f"{name}.safetensors", unit * EXPECTED["light"])
    assert found["position"] == pytest.approx(EXPECTED[name], abs=1e-3, nan_ok=True)


def test_a_denoiser_gives_its_matrix():
    matrix = photopeak.calibrate(FOLDER / "scan.h5", denoiser=FOLDER / "denoiser.safetensors")
    assert matrix.response == pytest.approx(EXPECTED["denoised"], abs=1e-3 * float(EXPECTED["denoised"].max()))
