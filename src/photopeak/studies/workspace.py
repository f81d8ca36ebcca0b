"""A run's folder. Finished steps stay in it, so that a second start carries on from there."""

import json
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from photopeak._core.errors import InputError
from photopeak._core.files import write_text

_SETTINGS = "settings.json"


class Workspace:
    def __init__(self, folder: Path, settings: dict[str, Any], files: Collection[str], force: bool) -> None:
        """`files` are all that the run will write, by name or pattern. Nothing else in the folder is touched."""
        self.folder, self._reported = folder, set[str]()
        record, text = folder / _SETTINGS, json.dumps(settings, indent=1)
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give a folder for the output.")
        present = [path for name in (*files, _SETTINGS) for path in sorted(folder.glob(name))]
        resumes = record.is_file() and record.read_bytes() == text.encode()
        if present and not (resumes or force):
            raise InputError(
                f"{present[0]} exists, and is not from a run with these settings. Choose another folder, "
                "or start afresh there with --force."
            )
        folder.mkdir(parents=True, exist_ok=True)
        if force or not resumes:
            for path in present:
                path.unlink()
            write_text(record, text)

    def step(self, name: str, label: str, make: Callable[..., object]) -> Path:
        """The file `name`, made by `make(output=...)` unless an earlier start finished it."""
        path = self.folder / name
        if path.exists():
            if name not in self._reported:
                print(f"{label}: already done", file=sys.stderr)
        else:
            print(f"{label} ...", file=sys.stderr, flush=True)
            start = time.monotonic()
            make(output=path)
            print(f"{label}: {time.monotonic() - start:.0f} s", file=sys.stderr)
        self._reported.add(name)
        return path

    def finish(self, results: dict[str, Any], page: str) -> dict[str, Any]:
        results = results | {"report": str(self.folder / "report.html")}
        for name, text in (("results.json", json.dumps(results, indent=1)), ("report.html", page)):
            if not (self.folder / name).exists():
                write_text(self.folder / name, text)
        return results
