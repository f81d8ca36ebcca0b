"""The timing tutorial's commands, with fewer events and a coarser light table."""

import re
import shlex
from pathlib import Path

import pytest

from photopeak.simulation.optics import light_table
from photopeak.simulation.simulator import Simulator

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial-timing.md"
SMALLER = {
    "--events 3000 ": "--events 600 ",
    "--examples 50000 --minutes 2": "--examples 8000 --minutes 1000 --steps 150",
    "--events 100000 ": "--events 25000 ",
    "--events 600000 ": "--events 100000 ",
}


def test_from_a_crystal_to_an_image(cli, monkeypatch):
    monkeypatch.setattr(Simulator, "table_share", 0.001)
    monkeypatch.setattr(light_table, "_FINEST_MM", 1.5)
    text, measured = TUTORIAL.read_text(), {}
    for printed, smaller in SMALLER.items():
        assert printed in text
        text = text.replace(printed, smaller)
    for file, block in re.findall(r"```\w+ ?(\S*)\n(.*?)```", text, re.DOTALL):
        if file:
            Path(file).write_text(block)
        for _, *words in map(shlex.split, () if file else block.splitlines()):
            found = cli(*words, "--json").json
            if words[0] == "measure":
                measured[words[2]] = found
    for name in ("pixel.h5", "point-lines.h5"):
        assert measured[name]["cramer_rao_ps"] < measured[name]["ctr_fwhm_ps"] < 2 * measured[name]["cramer_rao_ps"]
    assert measured["point-lines.h5"]["bias_ps"] == pytest.approx(0, abs=15)
    timed, untimed = (measured[name]["regions"][0] for name in ("timed.nii", "untimed.nii"))
    assert timed["mean"] == pytest.approx(untimed["mean"], rel=0.04) and timed["sd"] < 0.9 * untimed["sd"]
