"""The tutorials' commands, as they are printed."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import photopeak

ROOT = Path(__file__).parents[1]


def follow(cli, name):
    """Each command's JSON, by its name. Training ends by its counts instead of the clock."""
    results = {}
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL):
        for program, *words in map(shlex.split, re.sub(r"--minutes \S+", "--minutes 1000", block).splitlines()):
            if program == "python":
                results[program] = runpy.run_path(words[0])
            else:
                results[words[0]] = cli(*words, "--json").json
    return results


def test_from_the_scans_of_two_blocks_to_an_image(cli, brief_calibration):
    shutil.copytree(ROOT / "examples", "examples")
    results = follow(cli, "tutorial-two-blocks.md")
    hidden, modules = results["python"], list(results["train"]["modules"].values())
    for found, gains, stage in zip(modules, hidden["GAINS"], hidden["STAGE_MM"], strict=True):
        assert found["dead_channels"] == np.flatnonzero(gains == 0).tolist()
        assert found["scan"]["stage_offset_mm"][::2] == pytest.approx(stage, abs=0.15)
        assert found["validation"]["x"]["mae_without_beam_mm"] < found["validation"]["x"]["mae_mm"] < 4.2 / 4
    x, y, z = results["measure"]["peaks"][0]["position_mm"]
    assert [x, z] == pytest.approx([4, -3], abs=0.3) and abs(y) < 1


def test_from_gate_to_an_image(cli):
    shutil.copytree(ROOT / "tests" / "data" / "gate", ".", dirs_exist_ok=True)
    results = follow(cli, "tutorial-gate.md")
    assert results["measure"]["peaks"][0]["position_mm"] == pytest.approx([12, -7, 4], abs=0.5)
    assert len(photopeak.load("lines.petsird")) == len(photopeak.load("lines.h5")) > 500
