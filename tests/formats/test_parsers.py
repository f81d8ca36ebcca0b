"""Seeded property tests of every reader that we wrote, and their size limits under a memory cap."""

import re
import struct
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from conftest import EXAMPLES

import photopeak
from photopeak import InputError

DATA = Path(__file__).parents[1] / "data"
HIT = [("n", "u1"), ("j", "u1"), ("time", "<i8"), ("charge", "<f4"), ("channel", "<i4")]


def write_table(path, columns, random):
    """In any of the ways in which people save one."""
    separator = random.choice([",", ";", "\t"])
    case, mark = random.choice([str.lower, str.upper]), "." if separator == "," else random.choice([".", ","])
    names = random.permutation(list(columns))
    rows = [
        separator.join(str(columns[name][k]).replace(".", mark) for name in names)
        for k in range(len(columns[names[0]]))
    ]
    rows.insert(random.integers(len(rows) + 1), "")
    rows = [*["Run of Monday", ""][: random.integers(3)], separator.join(map(case, names)), *rows]
    path.write_bytes(random.choice(["\n", "\r\n"]).join(rows).encode(random.choice(["utf-8", "utf-8-sig"])))


def lines_table(random):
    ends = random.normal(0, 30, (random.integers(2, 30), 6)).round(2)
    write_table(
        Path("lines.csv"), dict(zip([f"{a}{k}_mm" for k in (1, 2) for a in "xyz"], ends.T, strict=True)), random
    )
    return lambda: photopeak.load("lines.csv")["endpoints"], ends


def _wired(random, name):
    """Patterns of six sensors, the readout's channels, and a function that converts the file `name`."""
    light, channels = random.integers(1, 900, (random.integers(2, 20), 6)) / 4, random.permutation(50)[:6]
    gains = random.integers(1, 8, 6) / 4
    write_table(Path("map.csv"), {"channel": channels, "sensor": range(6)}, random)
    write_table(Path("gains.csv"), {"channel": channels, "gain": gains}, random)
    return light * gains, channels, (lambda: photopeak.convert(name, map="map.csv", gains="gains.csv")["light"], light)


def hit_list(random):
    charges, channels, case = _wired(random, "hits.csv")
    events = np.arange(charges.size) // 6
    write_table(
        Path("hits.csv"),
        {"event": events, "channel": np.resize(channels, charges.size), "charge": charges.ravel()},
        random,
    )
    return case


def petsys(random):
    charges, channels, case = _wired(random, name := random.choice(["run.ldat", "run.txt"]))
    hits = np.zeros(charges.shape, HIT)
    hits["n"], hits["j"], hits["charge"], hits["channel"] = 6, range(6), charges, channels
    hits["time"] = 10**7 * np.arange(1, len(hits) + 1)[:, None] + random.integers(3000, size=hits.shape)
    text = "".join(f"{n}\t{j}\t{t}\t{q:f}\t{c}\n" for n, j, t, q, c in hits.ravel().tolist())
    Path(name).write_bytes(text.encode() if name.endswith("txt") else hits.tobytes())
    return case


def beam_positions(random):
    x, names = random.normal(0, 9, 3).round(2), [f"run{k}" for k in range(3)]
    for name in names:
        np.save(name, 1 + random.random((1, 8)))
    write_table(Path("places.csv"), {"file": names, "x_mm": x}, random)
    return lambda: photopeak.convert(*(f"{n}.npy" for n in names), positions="places.csv")["first_position"][:, 0], x


def scan_folder(random):
    counts, seconds = random.poisson(50, (5, 7)), random.integers(1, 40, 5) / 4
    Path("scan").mkdir(exist_ok=True)
    for k, row in enumerate(counts):
        np.savetxt(f"scan/at{k}.txt", row, "%d")
    angles = {"theta_deg": random.integers(20, 90, 5), "phi_deg": 70 * np.arange(5), "seconds": seconds}
    write_table(Path("scan/angles.csv"), angles, random)
    return lambda: photopeak.calibrate("scan", method="raw").response, counts / seconds[:, None]


def interfile(random):
    from photopeak.data.image import Grid

    values = random.random(random.integers(2, 6, 3), "f4")
    photopeak.save(
        photopeak.Image(values, Grid(values.shape, random.uniform(0.2, 3, 3), np.zeros(3))), "a.hv", force=True
    )
    return lambda: photopeak.load("a.hv").values, values


def description(random):
    thickness = random.integers(5, 30)
    text = re.sub(r"thickness_mm = \S+", f"thickness_mm = {thickness}", (EXAMPLES / "two-blocks.toml").read_text())
    Path("my.toml").write_text(text)
    return lambda: photopeak.load_detector("my.toml").solid.thickness, thickness


READERS = [lines_table, hit_list, petsys, beam_positions, scan_folder, interfile, description]


def damage(path, random):
    data = bytearray(path.read_bytes())
    at, kind = random.integers(len(data)), random.integers(4)
    changes = [b"", random.bytes(3), bytes(random.choice(list(b'0-9e.,;"\n '), 2).tolist()), data[at:] * 2]
    data[at : len(data) if kind == 0 else at + random.integers(4)] = changes[kind]
    path.write_bytes(data)


@pytest.mark.parametrize("make", READERS)
def test_a_file_gives_back_what_it_was_made_from(tmp_path, monkeypatch, make):
    monkeypatch.chdir(tmp_path)
    for seed in range(25):
        read, expected = make(np.random.default_rng(seed))
        assert read() == pytest.approx(expected, rel=1e-5), seed


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("make", READERS)
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path, monkeypatch, make):
    refused = 0
    for seed in range(80):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        read, _ = make(random := np.random.default_rng(seed))
        damage(random.choice(sorted(Path().rglob("*.*"))), random)
        try:
            read()
        except InputError as error:
            refused += 1
            assert "\n" not in str(error), seed
    assert refused > 10


@pytest.mark.parametrize(
    "name",
    [
        "gate/coincidences.root",
        "stir/projected.hs",
        "format-1/events.h5",
        "format-1/scan.h5",
        "format-1/network.safetensors",
    ],
)
def test_a_damaged_sample_is_read_or_refused(tmp_path, name):
    random, path, refused = np.random.default_rng(0), tmp_path / Path(name).name, 25
    (tmp_path / "projected.s").write_bytes((DATA / "stir/projected.s").read_bytes())
    for _ in range(25):
        path.write_bytes((DATA / name).read_bytes())
        damage(path, random)
        with suppress(InputError):
            repr(photopeak.load(path))
            refused -= 1
    assert refused > 3


def _hollow(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def _write_too_large(path):
    """Each claims far more than its limit, and takes almost no room on disk."""
    if path.suffix == ".npz":
        with zipfile.ZipFile(path, "w") as archive, archive.open("light.npy", "w") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**8, 64)})
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("counts", (10**5, 10**5), "f4", chunks=True)
            for name in ("theta_deg", "phi_deg", "seconds"):
                file[name] = np.ones(10**5)
    elif path.suffix == ".nii":
        header = nibabel.Nifti1Image(np.zeros((2, 2, 2), "f4"), np.eye(4)).header
        header.set_data_shape((2000, 2000, 2000))
        _hollow(path, header.binaryblock, 352 + 4 * 2000**3)
    elif path.suffix == ".hv":
        path.write_text(re.sub(r"(matrix size \[\d\] := )\d+", r"\g<1>2000", (DATA / "stir/image.hv").read_text()))
        _hollow(path.with_name("image.v"), b"", 4 * 2000**3)
    elif path.suffix == ".safetensors":
        _hollow(path, struct.pack("<Q", 3 * 10**9), 4 * 10**9)
    else:  # one endless line
        _hollow(path, b"x1_mm,y1_mm\n1,", 4 * 10**9)


@pytest.mark.parametrize(
    "name", ["a.npz", "a.h5", "a.nii", "image.hv", "a.hs", "a.safetensors", "a.csv", "a.txt", "a.toml"]
)
def test_a_file_past_its_limit_is_refused_within_a_gigabyte(tmp_path, name):
    resource = pytest.importorskip("resource", reason="memory limits are POSIX's")
    _write_too_large(tmp_path / name)
    finished = subprocess.run(
        [Path(sys.executable).with_name("photopeak"), "show", name],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={"OPENBLAS_NUM_THREADS": "1", "HOME": str(tmp_path)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
    )
    assert finished.returncode == 1 and re.fullmatch(f"Error: .*{name}.*\n", finished.stderr), finished.stderr
    assert "memory" not in finished.stderr or "limit" in finished.stderr
