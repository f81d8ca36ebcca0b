"""A run's folder. Finished steps stay in it, so that a second start carries on from there.

A ledger lists each file that a run wrote, with its digest. Only a file that still matches is ever deleted or replaced.
"""

import json
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from photopeak._core.errors import InputError
from photopeak._core.files import file_digest, refuse_input, write_text
from photopeak._core.invocation import current
from photopeak._core.progress import say
from photopeak.data.provenance import sign

_SETTINGS, _LEDGER = "settings.json", ".photopeak-made.jsonl"


class Workspace:
    def __init__(self, folder: Path, settings: dict[str, Any], names: Collection[str], force: bool) -> None:
        """From now on, what the running command writes in `folder` goes into the ledger.

        `names` are the files that it is sure to write, so that a clash shows before the work starts.
        """
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give a folder for the output.")
        self.folder, self._reported = folder, set[str]()
        self._made = self._read_ledger()
        record, text = folder / _SETTINGS, json.dumps(settings, indent=1)
        present = [folder / name for name in (_SETTINGS, *names) if os.path.lexists(folder / name)]
        if not self._made and _are_settings(record):  # format 1 kept no ledger
            for path in filter(Path.is_file, present):
                self._enter(path, path)
        for path in present:
            self._refuse_foreign(path)
        resumes = record.is_file() and record.read_bytes() == text.encode()
        if present and not (resumes or force):
            raise InputError(
                f"{present[-1]} exists, and is not from a run with these settings. Choose another folder, "
                "or start afresh there with --force."
            )
        folder.mkdir(parents=True, exist_ok=True)
        current().on_write = self._before_writing
        if force:
            self._clear()
        if force or not resumes:
            write_text(record, text)

    def step(self, name: str, label: str, make: Callable[..., object]) -> Path:
        """The file `name`, made by `make(output=...)` unless an earlier start finished it."""
        path = self.folder / name
        if name in self._reported:
            return path
        if self.has(path):
            say(f"{label}: already done")
        else:
            say(f"{label} ...")
            start = time.monotonic()
            make(output=path)
            say(f"{label}: {time.monotonic() - start:.0f} s")
        self._reported.add(name)
        return path

    def has(self, path: Path) -> bool:
        """Whether an earlier start made it. Somebody else's file in its place is refused."""
        self._refuse_foreign(path)
        return path.exists()

    def finish(self, results: dict[str, Any], page: Callable[[], str]) -> dict[str, Any]:
        """The `page` is rendered only if it is missing, since its pictures take seconds."""
        results = results | {"report": str(self.folder / "report.html")}
        sign(results)
        if not (self.folder / "results.json").exists():
            write_text(self.folder / "results.json", json.dumps(results, indent=1))
        if not (self.folder / "report.html").exists():
            write_text(self.folder / "report.html", page())
        return results

    def _name(self, path: Path) -> str | None:
        """Within the folder. Hidden files, such as checkpoints, are their own commands' concern."""
        place, folder = path.parent.resolve() / path.name, self.folder.resolve()
        if not place.is_relative_to(folder) or any(part.startswith(".") for part in place.relative_to(folder).parts):
            return None
        return place.relative_to(folder).as_posix()

    def _is_own(self, path: Path) -> bool:
        digests = self._made.get(self._name(path) or "")
        return bool(digests and path.is_file() and not path.is_symlink() and file_digest(path) in digests)

    def _refuse_foreign(self, path: Path) -> None:
        if os.path.lexists(path) and not self._is_own(path):
            raise InputError(
                f"{path} is in the way: Photopeak did not write it, or it was changed since. Move it away, or choose "
                "another folder."
            )

    def _before_writing(self, path: Path, scratch: Path) -> None:
        if self._name(path):
            self._refuse_foreign(path)
            self._enter(path, scratch)

    def _enter(self, path: Path, content: Path) -> None:
        """Before the file takes its place, so that a killed run leaves none that the ledger lacks."""
        name, digest = str(self._name(path)), file_digest(content)
        self._made.setdefault(name, set()).add(digest)
        with (self.folder / _LEDGER).open("a") as ledger:
            ledger.write("\n" + json.dumps([name, digest]))

    def _read_ledger(self) -> dict[str, set[str]]:
        made: dict[str, set[str]] = {}
        path = self.folder / _LEDGER
        if path.is_symlink():
            raise InputError(f"{path} is a link. Remove it, or choose another folder.")
        for line in path.read_bytes().splitlines() if path.is_file() else ():
            with suppress(ValueError, TypeError):  # a line that was cut short
                name, digest = json.loads(line)
                made.setdefault(str(name), set()).add(str(digest))
        return made

    def _clear(self) -> None:
        own = [self.folder / name for name in self._made if self._is_own(self.folder / name)]
        for path in own:
            refuse_input(path)
        for path in own:
            path.unlink()
        self._made.clear()
        for folder in sorted({self.folder, *(path.parent for path in own)}, reverse=True):  # the deepest first
            (folder / _LEDGER).unlink(missing_ok=True)
            if folder != self.folder:
                with suppress(OSError):  # it holds somebody else's files
                    folder.rmdir()


def _are_settings(path: Path) -> bool:
    """Whether a run wrote that file. Each has a whole description of its detector, and a seed."""
    try:
        settings = json.loads(path.read_bytes())
        return "seed" in settings and "crystal" in settings["detector"]
    except (OSError, ValueError, TypeError, KeyError):
        return False
