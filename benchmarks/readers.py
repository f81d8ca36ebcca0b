"""`photopeak convert` on each kind of file at two sizes, beside a script that only reads it with the format's library.

    python benchmarks/readers.py [--size 1] [NAME ...]

Both are whole processes on one thread, timed by the processor. `convert` also checks what it reads, turns hits into
patterns and writes an .h5 file. The last column leaves out both start-ups: it compares what the larger file adds to
each. It needs 1 GB in the temporary folder.
"""

import argparse
import gzip
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import uproot
from timing import command

RANDOM, CHANNELS, HITS = np.random.default_rng(0), 64, 16
GROUP = [("n", "u1"), ("j", "u1"), ("time", "<i8"), ("charge", "<f4"), ("channel", "<i4")]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def light(cells):
    values = RANDOM.integers(0, 4000, (CHANNELS, cells // CHANNELS)).astype("f4") / 4
    return {f"ch{k}": column for k, column in enumerate(values)}


def lines(cells):
    ends = RANDOM.normal(0, 50, (6, cells // 6)).round(3)
    return {f"{axis}{end}_mm": ends[3 * end - 3 + k] for end in (1, 2) for k, axis in enumerate("xyz")}


def hits(cells):
    event, place = np.divmod(np.arange(cells // 4 // HITS * HITS), HITS)
    times, charges = 10**6 * event + RANDOM.integers(3000, size=len(event)), RANDOM.integers(1, 4000, len(event)) / 4
    return {"event_id": event, "channel": (3 * place + event) % CHANNELS, "charge": charges, "time_ps": times}


def branches(cells, sides):
    rows = cells // 6 // len(sides)
    found = {f"globalPos{axis}{side}": RANDOM.normal(0, 50, rows).astype("f4") for side in sides for axis in "XYZ"}
    for side in sides:
        found |= {f"energy{side}": RANDOM.random(rows, "f4"), f"time{side}": np.arange(rows) * 1e-6}
        found[f"eventID{side}"] = np.arange(rows, dtype="i4")
    return found


def write(path, columns):
    table = pyarrow.table(columns)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    elif path.suffix == ".gz":
        with gzip.open(path, "wb", 1) as file:
            pyarrow.csv.write_csv(table, file)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
    elif path.suffix == ".feather":
        pyarrow.feather.write_feather(table, path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [list(columns), *np.transpose(list(columns.values())).tolist()]:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".npy":
        np.save(path, np.column_stack(list(columns.values())))
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["light"] = np.column_stack(list(columns.values()))
    elif path.suffix == ".ldat":
        place = np.arange(len(table)) % HITS
        fields = 0 * place + HITS, place, columns["time_ps"], columns["charge"], columns["channel"]
        np.rec.fromarrays(fields, GROUP).tofile(path)
    else:
        with uproot.recreate(path) as file:
            tree = file.mktree(path.stem, {name: column.dtype for name, column in columns.items()})
            for start in range(0, len(table), 50_000):
                tree.extend({name: column[start : start + 50_000] for name, column in columns.items()})


CSV = "import pyarrow.csv as c; c.read_csv(path, c.ReadOptions(use_threads=False))"
PARQUET = "import pyarrow.parquet as p; p.read_table(path, use_threads=False)"
ROOT = "import uproot; uproot.open(path).values()[0].arrays(library='np')"
# The file's columns, the numbers in it at the larger size, and the bare read.
CASES = {
    "light.csv": (light, 3e7, CSV),
    "light.csv.gz": (light, 1.5e7, CSV),
    "lines.csv": (lines, 2e7, CSV),
    "hits.csv": (hits, 2e7, CSV),
    "light.parquet": (light, 5e7, PARQUET),
    "hits.parquet": (hits, 2e7, PARQUET),
    "light.feather": (light, 5e7, "import pyarrow.feather as f; f.read_table(path, use_threads=False)"),
    "light.xlsx": (light, 3e5, "import openpyxl; list(openpyxl.load_workbook(path, read_only=True).active.values)"),
    "light.npy": (light, 5e7, "import numpy; numpy.load(path)"),
    "light.h5": (light, 5e7, "import h5py; h5py.File(path)['light'][:]"),
    "hits.ldat": (hits, 2e7, f"import numpy; numpy.fromfile(path, {GROUP})"),
    "Singles.root": (lambda cells: branches(cells, [""]), 2e7, ROOT),
    "Coincidences.root": (lambda cells: branches(cells, "12"), 2e7, ROOT),
}


def processor_seconds(function, *arguments, **options):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, result = used(), function(*arguments, **options)
    return used() - before, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--size", type=float, default=1)
    chosen = parser.parse_args()
    print("| File | MB | GB at a tenth, and at all of it | convert, s | Bare read, s | Its speed | Beyond start-up |")
    print("|---|---|---|---|---|---|---|")
    for name in chosen.names:
        columns, cells, bare = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            path, memory, ours, theirs = Path(folder, name), [], [], []
            words = "convert", path, "-o", Path(folder, "out.h5"), "--force"
            detector = ["--detector", "block"] if columns is hits else []
            script = [sys.executable, "-c", f"path = {str(path)!r}; {bare}"]
            for share in (0.1, 1):
                write(path, columns(int(share * cells * chosen.size)))
                seconds, timed = processor_seconds(command, *words, *detector, **ONE_THREAD)
                ours.append(seconds)
                memory.append(f"{timed.gb:.2f}")
                theirs.append(processor_seconds(subprocess.run, script, check=True, env=os.environ | ONE_THREAD)[0])
            cells = name, f"{path.stat().st_size / 1e6:.0f}", ", ".join(memory), f"{ours[1]:.1f}", f"{theirs[1]:.1f}"
            speeds = theirs[1] / ours[1], (theirs[1] - theirs[0]) / (ours[1] - ours[0])
            print("|", " | ".join([*cells, *(f"{speed:.0%}" for speed in speeds)]), "|", flush=True)


if __name__ == "__main__":
    main()
