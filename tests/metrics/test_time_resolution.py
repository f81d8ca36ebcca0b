"""`measure timing`, on errors whose distribution is known."""

import numpy as np
import pytest

import photopeak
from photopeak.data.lines import Lines
from photopeak.metrics.timing import coincidence_spectrum

LIGHT_MM_PER_PS = 0.299792458


@pytest.mark.parametrize(("of_singles", "count", "sigma_ps"), [(True, 1000, 30), (False, 5000, 500)])
def test_the_intervals_hold_a_gaussian_s_widths(of_singles, count, sigma_ps):
    random, truth = np.random.default_rng(1), sigma_ps * 2 ** (of_singles / 2) * np.sqrt(8 * np.log([2, 10]))
    found = [coincidence_spectrum(random.normal(700, sigma_ps, count), of_singles).widths for _ in range(20)]
    for name, width in zip(("fwhm", "fwtm"), truth, strict=True):
        assert sum(low < width < high for low, high in (one[f"ctr_{name}_95_ps"] for one in found)) >= 16
        assert np.mean([one[f"ctr_{name}_ps"] for one in found]) == pytest.approx(width, rel=0.025)


def test_neither_long_tails_nor_a_converter_s_bins_mislead_it():
    random = np.random.default_rng(2)
    lorentzian = coincidence_spectrum(50 * random.standard_cauchy(100_000), of_singles=True).widths
    assert [lorentzian["ctr_fwhm_ps"], lorentzian["ctr_fwtm_ps"]] == pytest.approx([200, 600], rel=0.03)
    binned = coincidence_spectrum(50 * np.rint(random.normal(0, 2, 100_000)), of_singles=False).widths
    assert binned["ctr_fwhm_ps"] == pytest.approx(2.355 * np.hypot(100, 50 / 12**0.5), rel=0.03)


def point_source_lines(scale=1.0, count=20_000):
    random, source = np.random.default_rng(3), np.array([40.0, -10, 5])
    angle = random.uniform(0, 2 * np.pi, count)
    heading = np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])
    ahead, behind = 200 - heading @ source, 200 + heading @ source
    endpoints = np.hstack([source + ahead[:, None] * heading, source - behind[:, None] * heading])
    tof_ps = (ahead - behind) / LIGHT_MM_PER_PS + random.normal(0, 85, count)
    return Lines({"endpoints": endpoints, "tof_ps": scale * tof_ps, "tof_sigma_ps": np.full(count, 85.0)})


def test_lines_are_measured_against_their_source(tmp_path):
    found = photopeak.measure("timing", point_source_lines(), source="point:40,-10,5", output=tmp_path / "ctr.png")
    assert found["ctr_fwhm_ps"] == pytest.approx(200, rel=0.04) and abs(found["bias_ps"]) < 3
    assert found["within_sigma"] == pytest.approx(0.683, abs=0.014) and (tmp_path / "ctr.png").exists()
    rod = {"kind": "line", "from_mm": [40, -10, -50], "to_mm": [40, -10, 50]}
    assert photopeak.measure("timing", point_source_lines(), source=rod)["ctr_fwhm_ps"] == pytest.approx(
        found["ctr_fwhm_ps"]
    )


@pytest.mark.parametrize(
    ("scale", "source", "words"),
    [
        (-1, "point:40,-10,5", "opposite sign"),
        (1e-3, "point:40,-10,5", "cannot be in ps"),
        (1e3, "point:40,-10,5", "cannot be in ps"),
        (0, "point:40,-10,5", "cannot be in ps"),
        (1, None, "Give --source"),
    ],
)
def test_times_of_the_wrong_sign_or_unit_are_refused(scale, source, words):
    with pytest.raises(photopeak.InputError, match=words):
        photopeak.measure("timing", point_source_lines(scale, 1000), source=source)
