"""Total activity by command: from GATE's lines in four energy windows, and in frames of a decaying source.

    python tests/data/gate/make.py coincidences 3      # needs opengate
    python benchmarks/pet_activity.py [--gate coincidences.root] [--threads N]

Without --gate it takes the tests' file, whose few lines leave 4% of noise.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import command

import photopeak
from photopeak.detector.isotopes import ISOTOPES

GATE_FILE, GATE_BQ = Path(__file__).parents[1] / "tests/data/gate/coincidences.root", 50_000
WINDOWS_KEV = (0, 2000), (250, 750), (350, 650), (450, 550)


def total_bq(lines: Path, *options: object) -> np.ndarray:
    """Of each frame."""
    path = lines.with_name("image.nii")
    command("reconstruct", lines, *options, "-o", path, "--force")
    image = photopeak.load(path)
    return np.atleast_1d(image.values.sum(axis=(0, 1, 2), dtype=float)) * image.grid.voxel_mm3 / 1000


def windows(gate_file: Path, folder: Path, threads: int) -> None:
    """GATE's singles are cut and then paired, as by a digitizer. The file says nothing of its cut."""
    for low, high in WINDOWS_KEV:
        lines = photopeak.convert(
            gate_file, tree="Singles", detector="block", coincidence_ns=5, pairs=True, threshold_kev=low
        )
        columns = lines.read(slice(None), ["endpoints", "energies_kev", "time_ns"])
        kept = np.all(columns["energies_kev"] <= high, axis=1)
        np.savez(folder / "cut.npz", **{name: column[kept] for name, column in columns.items()})
        (found,) = total_bq(folder / "cut.npz", "--detector", "block", "--voxel-mm", 1, "--threads", threads)
        print(
            f"GATE, {low} to {high} keV, {kept.sum():,} lines: {found / GATE_BQ:.3f} +- {kept.sum() ** -0.5:.3f} "
            "of the activity"
        )


def frames(folder: Path, threads: int) -> None:
    for isotope, activity_bq in (("F-18", 300), ("O-15", 15_000)):
        source = {"kind": "sphere", "radius_mm": 8, "material": "water", "isotope": isotope, "activity_bq": activity_bq}
        source["volumes"] = [{"shape": "sphere", "radius_mm": 15, "material": "water"}]
        seconds = 2 * ISOTOPES[isotope].half_life_s
        events = photopeak.simulate("block", source, optics="none", seconds=seconds, threads=threads)
        lines = photopeak.convert(events, pairs=True, output=folder / "decaying.h5", force=True)
        counts = np.histogram(lines["time_ns"], 4)[0]
        found = total_bq(folder / "decaying.h5", "--frames", 4, "--voxel-mm", 2, "--threads", threads) / activity_bq
        print(f"{isotope} over two half-lives: {counts} lines give {found.round(3)} of the activity at the start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gate", type=Path, default=GATE_FILE)
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        windows(given.gate, Path(folder), given.threads)
        frames(Path(folder), given.threads)


if __name__ == "__main__":
    main()
