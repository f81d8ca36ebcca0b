"""The tutorials' commands, as they are printed."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy_imager as toy

import photopeak

ROOT = Path(__file__).parents[1]


def follow(cli, name):
    """Each command's JSON by its name, and Python's variables. With many minutes, training ends by its counts."""
    results = {}
    text = re.sub(r"(minutes[ =])[\d.]+", r"\g<1>1000", (ROOT / "docs" / name).read_text())
    for kind, file, block in re.findall(r"```(\w+) ?(\S*)\n(.*?)```", text, re.DOTALL):
        if file:
            Path(file).write_text(block)
        elif kind == "python":
            exec(block, results)
        for program, *words in map(shlex.split, block.splitlines() if kind == "sh" else ()):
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


def test_choosing_a_thickness(cli, brief_training):
    thin, thick = follow(cli, "tutorial-design.md")["sweep"]["points"]
    assert thick["sensitivity"] / thin["sensitivity"] == pytest.approx(2, rel=0.15) and thick["mae_mm"] > thin["mae_mm"]


def test_from_an_imagers_raw_events_to_a_verdict(cli):
    shutil.copytree(ROOT / "examples", "examples")
    results = follow(cli, "tutorial-imager.md")
    (source,) = results["reconstruct"]["sources"]
    assert toy.apart_deg(source, 35, 127) < source["error_95_deg"] < 15  # the scan's step
    assert results["locator"].locate("counts.npz")["sources"] == [pytest.approx(source)]


def test_the_first_examples_of_the_commands_and_of_python(cli, brief_training):
    peak = follow(cli, "commands.md")["measure"]["peaks"][0]
    Path("image.nii").unlink()
    for found in (peak, follow(cli, "python.md")["widths"]):
        assert found["position_mm"] == pytest.approx([5, 0, 0], abs=1)


def test_the_manuals_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )
