"""The studies and sweeps, at a scale that only shows that they work."""

import csv
import dataclasses
import json
import re
from types import SimpleNamespace

import pytest

import photopeak
from photopeak.studies import chain, run, sweep
from photopeak.studies.papers import annpet, annpet_experiments, onchip_images, phantoms
from photopeak.studies.scales import SCALES, Scale

pytestmark = pytest.mark.usefixtures("brief_training")
TINY = Scale(test_events=3000, beam_minutes=0.05, imaging_minutes=0.05, point_events=6000)
BRIEF = {"method": "com", "examples": 2000, "test_events": 1500, "source": "beam"}


@pytest.fixture
def dim_light(monkeypatch):
    """The papers' presets with a sixth of their light, or less. Tracing it would take most of the time."""
    monkeypatch.setattr(
        run,
        "load_detector",
        lambda name, _=None: photopeak.load_detector(name, {"materials.LYSO.photons_per_mev": 5000}),
    )


def first_table(section):
    return next(iter(section["tables"].values()))


def test_an_imagers_study_refuses_a_time_for_networks(tmp_path):
    with pytest.raises(photopeak.InputError, match="trains no positioning network"):
        photopeak.run("imager4pi", output=tmp_path, minutes=1)


def test_the_annpet_study_makes_the_papers_images_and_resumes(tmp_path, dim_light, monkeypatch):
    study = dataclasses.replace(
        annpet.ANNPET,
        points_mm=[(5.0, 0.0, z) for z in (0.0, 18.0)],
        imaging=(annpet_experiments.resolution, phantoms.nu4_sensitivity),
    )
    monkeypatch.setattr(annpet, "ANNPET", study)
    monkeypatch.setattr(annpet_experiments, "_BINS_MM", (1.0, 0.5))
    monkeypatch.setattr(annpet_experiments, "_FEWEST_LINES", (0, 4000))
    scale = dataclasses.replace(TINY, lines=4000)
    results = photopeak.run("annpet", output=tmp_path, scale=scale)
    sections = results["sections"]
    axial = {row["Positions"]: row["Axial"] for row in first_table(sections["resolution"]) if row["Bin (mm)"] == "0.5"}
    assert axial["True positions"] < axial["Centre of mass"]
    # A centimetre of LYSO stops under 70% of the photons that cross it, even obliquely, and 73% meet the ring.
    assert 5 < first_table(sections["nu4_sensitivity"])[0]["Peak"] < 100 * 0.73 * 0.7**2
    assert 5 < results["headline"]["sensitivity_percent"] < 100 * 0.73 * 0.7**2

    page = (tmp_path / "report.html").read_text("utf-8")
    assert json.loads((tmp_path / "results.json").read_text()) == results
    assert results["provenance"]["settings"]["study"] == "annpet"
    assert f"{results['headline']['network_mae_mm']:.2f} mm" in page and "Published" in page
    assert page.count('src="data:image/png') == 11 and not re.search(r'(src|href)="(?!data:)', page)

    kept = (tmp_path / "network-fov.safetensors").read_bytes()
    for name in ("report.html", "com-image.nii"):
        (tmp_path / name).unlink()
    assert photopeak.run("annpet", output=tmp_path, scale=scale) == results
    assert (tmp_path / "network-fov.safetensors").read_bytes() == kept and (tmp_path / "report.html").exists()
    with pytest.raises(photopeak.InputError, match="not from a run with these settings"):
        photopeak.run("annpet", output=tmp_path, scale=scale, seed=1)


def test_a_lone_block_gets_a_report_in_which_its_name_stays_text(tmp_path, heads):
    heads |= {"name": "<b>$a^$</b>", "modules": [{}]}
    results = photopeak.run(heads, output=tmp_path, scale=dataclasses.replace(TINY, beam_minutes=0.1), minutes=0.05)
    assert results["scale"]["beam_minutes"] == 0.05
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "imaging" not in results and "Published" not in page
    assert "&lt;b&gt;$a^$&lt;/b&gt;" in page and "<b>$a" not in page


@pytest.mark.parametrize(("pilot_seconds", "expected"), [(0.01, 100_000), (0.8, 30_000), (100, 10_000)])
def test_a_slow_detector_gets_as_many_test_events_as_there_is_time_for(monkeypatch, pilot_seconds, expected):
    monkeypatch.setattr(chain.Chain, "simulate", lambda *_, **__: None)
    monkeypatch.setattr(chain, "time", SimpleNamespace(perf_counter=iter([0, pilot_seconds]).__next__))
    steps = chain.Chain(None, None, "beam", (), None, SCALES["quick"], seed=0, threads=2, device="cpu")
    assert [steps.affordable(100_000), steps.affordable(500)] == [expected, 500]


def test_the_onchip_study(tmp_path, dim_light, monkeypatch):
    monkeypatch.setattr(onchip_images, "_FRAMES", 2)
    results = photopeak.run("onchip", output=tmp_path, scale=dataclasses.replace(TINY, lines=3000))
    assert set(results["positioning"]) == {"network", "centroid"}
    thin, thick = first_table(results["sections"]["sensitivity"])
    assert [thin["No cut"], thick["No cut"]] == pytest.approx([28.0 * 0.967, 38.6 * 0.967], abs=3.5)  # Geant4's
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(section["title"] in page for section in results["sections"].values())


def test_a_sweep_refits_sensors_and_keeps_finished_points(tmp_path, heads, monkeypatch):
    vary = {"crystal.thickness_mm": [8, 16], "faces": ["back", "all"]}
    points = photopeak.sweep(heads, vary, output=tmp_path, **BRIEF)["points"]
    assert [point["channels"] for point in points] == [2 * 48, 2 * (48 + 32), 2 * 48, 2 * (48 + 64)]
    assert points[2]["sensitivity"] > 1.5 * points[0]["sensitivity"] and points[2]["mae_mm"] > points[0]["mae_mm"]
    with (tmp_path / "table.csv").open() as file:
        assert [float(row["mae_mm"]) for row in csv.DictReader(file)] == pytest.approx(
            [p["mae_mm"] for p in points], 1e-5
        )

    measured, measure = [], sweep.measure_point
    monkeypatch.setattr(
        sweep, "measure_point", lambda point, threads: measured.append(point) or measure(point, threads)
    )
    more = photopeak.sweep(heads, vary | {"crystal.thickness_mm": [8, 12, 16]}, output=tmp_path, **BRIEF)["points"]
    assert len(measured) == 2 and more[:2] + more[4:] == points
    with pytest.raises(photopeak.InputError, match="not from a run with these settings"):
        photopeak.sweep(heads, vary, output=tmp_path, **BRIEF | {"seed": 1})


@pytest.mark.parametrize(
    ("vary", "words"),
    [("crystal.thicknes_mm=5,6", "thickness_mm"), ("faces=bak", "back"), ("method=com,", "give each key once")],
)
def test_a_wrong_sweep_is_refused_before_any_work(cli, tmp_path, vary, words):
    assert words in cli("sweep", "onchip", "--vary", vary).error and not list(tmp_path.iterdir())
