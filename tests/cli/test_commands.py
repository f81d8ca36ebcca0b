import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import photopeak
from photopeak.cli.commands import COMMANDS
from photopeak.options.declaration import declared


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_reaches_the_help_and_python_with_one_default(cli, name):
    function, page = getattr(photopeak, name), " ".join(cli(name, "--help").out.split())
    for option in declared(COMMANDS[name][0]):
        parameter = inspect.signature(function).parameters[option.name]
        assert option.option.is_variadic or parameter.default in (option.default, parameter.empty)
        assert option.option.help in function.__doc__ and option.option.help.split()[0] in page
        assert option.option.is_argument or f"--{option.name.replace('_', '-')}" in page


@pytest.mark.parametrize(("name", "value"), [("seed", -1), ("threads", 0), ("device", "gpu"), ("optics", "fast")])
def test_an_option_is_checked_alike_in_python_and_on_the_command_line(cli, name, value):
    with pytest.raises(photopeak.InputError, match=name) as refusal:
        photopeak.simulate("block", **{name: value})
    assert cli("simulate", "block", f"--{name}", value, "-o", "e.h5").error == f"Error: {refusal.value}"


def test_help_imports_nothing_heavy():
    check = "import sys, photopeak.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "numba", "torch", "matplotlib", "pydantic"} & set(loaded)


def test_the_chain_runs_on_plain_files(cli):
    assert cli("new", "annpet", "-o", "my.toml").error is None
    flash = cli("flash", "my.toml", "--at", 31, -5, -30, "--photons", 1000, "--json").json
    assert len(flash["counts"]) == 896 and sum(flash["counts"]) == flash["budget"]["detected"]

    made = cli("simulate", "my.toml", "--events", 1500, "--set", "sensor.noise=false", "-o", "beam.npz", "--json").json
    assert made["events"] == 1500 < made["primaries"]
    assert cli("train", "my.toml", "beam.npz", "--method", "com", "-o", "m.safetensors").error is None
    assert cli("simulate", "my.toml", "--events", 300, "--seed", 1, "-o", "test.csv").error is None
    assert cli("position", "m.safetensors", "test.csv", "-o", "positions.csv").error is None
    rows = Path("positions.csv").read_text().splitlines()
    assert rows[0].startswith("x_mm,y_mm,z_mm,energy_kev,sigma_x_mm,sigma_y_mm,sigma_z_mm") and len(rows) == 301
    errors = cli("measure", "position", "positions.csv", "test.csv", "--detector", "my.toml", "--json").json
    assert errors["mae_mm"]["tangential"] < 2

    assert cli("simulate", "my.toml", "--source", "point:0,0,-3", "--events", 3000, "-o", "point.h5").error is None
    assert cli("position", "m.safetensors", "point.h5", "-o", "lines.npy").error is None
    assert cli("reconstruct", "lines.npy", "--detector", "my.toml", "--voxel-mm", 1, "-o", "image.nii").error is None
    peak = cli("measure", "fwhm", "image.nii", "--json").json["peaks"][0]
    assert peak["position_mm"] == pytest.approx([0, 0, -3], abs=1)

    for name in ("my.toml", "beam.npz", "point.h5", "m.safetensors", "positions.csv", "lines.npy", "image.nii"):
        assert cli("show", name, "-o", "picture.png", "--force").error is None
        assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("simulate annpet --set sensor.pdf=1 -o old.h5 --force", "sensor.pdf"),
        ("simulate annpet --set crystal.bore_radius_mm=50 -o old.h5 --force", "bore_radius_mm"),
        ("simulate annpet --set sensor.pde=0 -o old.h5 --force", "no light"),
        ("simulate annpet --set sensor.pde -o old.h5 --force", "KEY=VALUE"),
        ("simulate anpet -o old.h5 --force", "Did you mean 'annpet'"),
        ("simulate annpet -o old.h5", "--force"),
        ("simulate annpet -o nowhere/new.h5", "does not exist"),
        ("simulate annpet -o new.root", "must end in"),
        ("flash annpet --at 0 0 0", "outside the crystal"),
        ("position MODEL narrow.npy -o old.h5 --force", "narrow.npy.*895 channels"),
        ("position MODEL nan.npy -o old.h5 --force", "nan.npy.*nan in event 2999, channel 7"),
        ("position MODEL nan.npy -o nan.npy --force", "also an input"),
        ("position MODEL old.h5 -o new.csv", "old.h5.*cut off"),
        ("position nan.npy MODEL -o new.csv", "holds events, where a model should be"),
        ("train annpet nan.npy -o new.safetensors", "no true positions"),
        ("reconstruct nan.npy -o new.nii", "photopeak position"),
        ("measure position nan.npy", "no estimated positions"),
        ("run annpet -o .", "report.html is in the way"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(cli, com_file, words, message):
    light = np.ones((3000, 896), "f4")
    light[-1, 7] = np.nan
    np.save("nan.npy", light)
    np.save("narrow.npy", light[:5, 1:])
    for name in ("old.h5", "report.html"):
        Path(name).write_text("precious")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    finished = cli(*(com_file if word == "MODEL" else word for word in words.split()))
    assert re.fullmatch(f"Error: .*{message}.*", finished.error) and not finished.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["old.h5", "old.csv", "old.npy"])
def test_a_write_that_runs_out_of_room_keeps_the_old_file(tmp_path, name):
    resource = pytest.importorskip("resource", reason="file size limits are POSIX's")
    photopeak.simulate("annpet", events=1, optics="none")  # compile without the limit
    (tmp_path / name).write_text("precious")
    finished = subprocess.run(
        [
            Path(sys.executable).with_name("photopeak"),
            *f"simulate annpet --optics none --events 999999 --force -o {name}".split(),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, 5_000_000)),
    )
    assert finished.returncode == 1 and re.fullmatch(f"Error: {name}: .*\n", finished.stderr)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
