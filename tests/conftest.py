import copy
import dataclasses
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import photopeak
from photopeak.cli.main import main

GEANT4 = Path(__file__).parent / "data" / "geant4"
EXAMPLES = Path(__file__).parents[1] / "examples"
SHARED = Path(__file__).parents[2] / "shared"

# Two modules that face each other, each of two glued blocks.
HEADS = {
    "name": "heads",
    "crystal": {
        "shape": "box",
        "material": "LYSO",
        "width_mm": 24,
        "thickness_mm": 10,
        "length_mm": 16,
        "front_mm": 20,
        "pieces": [1, 1, 2],
        "glue": "epoxy",
        "glue_mm": 0.2,
    },
    "faces": {
        "back": "sensor",
        "front": "black",
        "left": "sensor",
        "right": "sensor",
        "top": "black",
        "bottom": "black",
    },
    "sensor": {"pitch_mm": 4.0, "active_mm": 3.6, "pde": 0.4, "coupling": "epoxy"},
    "materials": {
        "LYSO": {
            "formula": "Lu1.8Y0.2SiO5",
            "density_g_cm3": 7.1,
            "refractive_index": 1.82,
            "absorption_length_mm": 400,
            "photons_per_mev": 30000,
        },
        "epoxy": {"formula": "CHO", "density_g_cm3": 1.0, "refractive_index": 1.5},
    },
    "modules": [{}, {"rotate_deg": [0, 0, 180]}],
}


@pytest.fixture
def heads():
    return copy.deepcopy(HEADS)


@pytest.fixture(scope="session")
def geant4_events():
    path = SHARED / "reference" / "geant4" / "annpet.h5"
    if not path.exists():
        pytest.skip("the Geant4 event file is too large for the repository, and ../shared is absent")
    return path


@pytest.fixture(scope="session")
def beam_events():
    return photopeak.simulate("annpet", "beam", 5000, seed=1)


@pytest.fixture(scope="session")
def com_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "com.safetensors"
    photopeak.train("annpet", method="com", source="beam", output=path)
    return path


def chi_square_per_bin(ours, scale, theirs):
    """`scale` brings our counts to their statistics. Both variances count, and thin bins are pooled."""
    thick = ours * scale + theirs >= 40
    ours, theirs = (np.append(counts[thick], counts[~thick].sum()) for counts in (ours, theirs))
    filled = ours + theirs > 0
    return np.mean((ours * scale - theirs)[filled] ** 2 / (ours * scale**2 + theirs)[filled])


def assert_share(count, total, expected):
    assert abs(count / total - expected) <= 4 * np.sqrt(expected * (1 - expected) / total)


class Finished(NamedTuple):
    error: str | None
    out: str

    @property
    def json(self):
        assert self.error is None
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run a command line in an empty folder. Any exception but a clean exit fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["photopeak", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Finished(stop.value.code or None, capsys.readouterr().out)

    return run


@pytest.fixture
def brief_calibration(monkeypatch):
    """With minutes to spare, a calibration ends by these counts, and does not depend on the machine's speed."""
    from photopeak.positioning.lab import twin
    from photopeak.positioning.networks import loop
    from photopeak.workflows import lab_calibration

    monkeypatch.setattr(twin, "_MOST_TRACED", 250)
    monkeypatch.setattr(lab_calibration, "_TABLE", 0)
    monkeypatch.setattr(lab_calibration, "_MOST_TWIN_EVENTS", 80_000)
    monkeypatch.setattr(loop, "_MOST_EPOCHS", 4)


@pytest.fixture
def brief_training(monkeypatch):
    """Training ends by counts and not by the clock, so that what it learns does not depend on the machine's speed."""
    from photopeak.api import train

    def counted(detector, labelled, floods, options, *more):
        examples = options.examples if labelled else 8000
        brief = dataclasses.replace(options, minutes=1000, steps=150, examples=examples, optics="trace")
        return trained_model(detector, labelled, floods, brief, *more)

    trained_model = train.trained_model
    monkeypatch.setattr(train, "trained_model", counted)
