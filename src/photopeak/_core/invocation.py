"""What the command that is running has read, means to write, and has warned of.

Readers and writers report here, however deep in the work they are. That is how no input can become an output, and how
each result learns its provenance.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from photopeak._core.errors import PhotopeakWarning

FileId: TypeAlias = tuple[int, int]  # device and inode, which every name and link of a file shares


@dataclass
class Invocation:
    command: str
    settings: dict[str, Any]
    outer: "Invocation | None" = None  # the study of which this command is a step
    inputs: dict[FileId, Path] = field(default_factory=dict)
    input_histories: dict[str, Any] = field(default_factory=dict)  # their own provenance, by what they are called
    outputs: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Told of each result and its finished scratch file, just before the one replaces the other. It may refuse.
    on_write: Callable[[Path, Path], None] | None = None

    def with_outer_ones(self) -> "list[Invocation]":
        return [self, *self.outer.with_outer_ones()] if self.outer else [self]


_running: ContextVar[Invocation | None] = ContextVar("invocation", default=None)


def current() -> Invocation:
    """Outside any command it is a blank one, which nothing keeps."""
    return _running.get() or Invocation("", {})


@contextmanager
def invoking(command: str, settings: dict[str, Any]) -> Iterator[Invocation]:
    token = _running.set(invocation := Invocation(command, settings, _running.get()))
    try:
        yield invocation
    finally:
        _running.reset(token)


def warn(message: str) -> None:
    """The one path of a warning: to Python's `warnings`, and so the terminal, and into the result's `warnings`."""
    for invocation in current().with_outer_ones():
        if message not in invocation.warnings:
            invocation.warnings.append(message)
    warnings.warn(message, PhotopeakWarning, stacklevel=2)
