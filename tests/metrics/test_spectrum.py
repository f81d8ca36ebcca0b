"""Peaks of spectra whose truth is known."""

import numpy as np
import pytest
from conftest import EXAMPLES

import photopeak
from photopeak import InputError
from photopeak.data.events import Events
from photopeak.detector.isotopes import ISOTOPES
from photopeak.metrics.spectrum import Line, Spectrum
from photopeak.workflows.spectrum import measure_spectrum


def toy_spectrum(isotope, fwhm_662, events, gain, seed):
    """Lines whose peaks hold ever less as their energy rises, over flat Compton continua; the yield is NaI's."""
    rng = np.random.default_rng(seed)
    lines = [Line(emission.kev, emission.chance) for emission in ISOTOPES[isotope].emissions]
    energies, chances = np.array(lines).T
    emitted = rng.choice(energies, events, p=chances / chances.sum())
    is_whole = rng.random(events) < 1 / (1 + (emitted / 450) ** 1.5)
    kev = np.where(is_whole, emitted, rng.random(events) * emitted / (1 + 255.5 / emitted))
    signals = gain * rng.normal(kev, fwhm_662 / 2.3548 * np.sqrt(662 * kev)) * (662 / (kev + 20)) ** 0.04
    return signals, lines, emitted[is_whole]


@pytest.mark.parametrize(
    ("isotope", "fwhm_662", "events", "gain", "checked"),
    [
        ("Cs-137", 0.07, 3000, 1e-4, [661.7]),
        ("Cs-137", 0.12, 500_000, 13.0, [661.7]),
        ("Co-60", 0.06, 60_000, 2.0, [1173.2, 1332.5]),
        ("Ba-133", 0.06, 100_000, 7e3, [302.85, 356.01, 383.85]),
        ("Ba-133", 0.075, 20_000, 9.0, [302.85, 356.01]),
        ("Eu-152", 0.03, 300_000, 1.0, [121.78, 344.28, 778.9, 1408.01]),
        ("Am-241", 0.08, 5000, 0.3, [59.54]),
    ],
)
def test_peaks_get_their_lines_widths_and_areas_in_any_unit(isotope, fwhm_662, events, gain, checked):
    signals, lines, whole = toy_spectrum(isotope, fwhm_662, events, gain, events)
    peaks = [peak for peak in Spectrum(signals).peaks(lines) if peak.line]
    for kev in checked:
        (peak,) = (peak for peak in peaks if abs(peak.line.kev / kev - 1) < 0.005)
        # 5% is for the changing yield and the curved continuum, which the fit does not know.
        assert peak.centre == pytest.approx(gain * kev * (662 / (kev + 20)) ** 0.04, rel=0.01)
        assert peak.fwhm == pytest.approx(fwhm_662 * np.sqrt(662 / kev), rel=0.05 + 4 * peak.sigma_error / peak.sigma)
        assert peak.counts == pytest.approx(np.sum(whole == kev), rel=0.05 + 4 * peak.counts_error / peak.counts)


@pytest.mark.parametrize("events", [300, 300_000])
def test_a_smooth_spectrum_has_no_peak(events):
    assert Spectrum(np.random.default_rng(events).exponential(50, events)).peaks() == []


def test_the_probes_efficiency_is_the_same_from_light_and_from_true_deposits(tmp_path):
    source = {"kind": "points", "points_mm": [[0, -250, 0]], "isotope": "Cs-137"}
    dim = {"materials.NaI.photons_per_mev": 8000}
    lit = photopeak.simulate(EXAMPLES / "nai-probe.toml", source | {"forced_detection": True}, 3000, set=dim)
    true = photopeak.simulate(EXAMPLES / "nai-probe.toml", source, 10_000, optics="none")
    for events in (lit, true):
        peak = measure_spectrum(events, picture=tmp_path / "spectrum.png" if events is lit else None)["peaks"][-1]
        assert peak["line_kev"] == 661.7
        assert peak["efficiency"] == pytest.approx(1.222e-3, abs=4 * peak["efficiency_error"])  # as measured
    assert (tmp_path / "spectrum.png").stat().st_size > 10_000


def test_a_laboratorys_events_need_their_source_to_give_an_efficiency():
    signals, _, whole = toy_spectrum("Cs-137", 0.08, 20_000, 3.0, 0)
    events = Events({"light": np.outer(signals, [0.25, 0.75])})
    assert all("line_kev" not in peak for peak in measure_spectrum(events)["peaks"])
    peak = measure_spectrum(events, "137Cs", activity_bq=1e4, seconds=100)["peaks"][-1]
    assert peak["efficiency"] == pytest.approx(np.sum(whole > 600) / 0.851e6, abs=4 * peak["efficiency_error"])
    with pytest.raises(InputError, match="Did you mean 'Cs-137'"):
        measure_spectrum(events, "Cs-173")
    with pytest.raises(InputError, match="0 events with a positive light"):
        measure_spectrum(Events({"light": np.zeros((500, 2))}))
