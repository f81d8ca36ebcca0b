"""Where a result came from: the command, its settings and inputs, and the versions that ran."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from photopeak._core.invocation import Invocation, current
from photopeak._core.plain import plain
from photopeak._core.version import __version__

_LIBRARIES = "numpy", "scipy", "numba", "torch"
_MOST_LISTED = 100  # of the input files, or of an option's values


@dataclass(frozen=True)
class Provenance:
    command: str
    settings: dict[str, Any]  # every option, the seed among them
    inputs: dict[str, int]  # the size of each file that was read, in bytes
    further_inputs: int  # too many to list
    made_from: dict[str, Any]  # the inputs' own provenance
    versions: dict[str, str]

    @classmethod
    def of(cls, invocation: Invocation) -> "Provenance":
        files = list(invocation.inputs.values())
        loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
        return cls(
            invocation.command,
            _summary(invocation.settings),
            {str(path): path.stat().st_size for path in files[:_MOST_LISTED]},
            len(files[_MOST_LISTED:]),
            dict(invocation.input_histories),
            {"photopeak": __version__, "python": platform.python_version()} | loaded,
        )


def sign(info: dict[str, Any]) -> None:
    """Put the running command's `provenance` and any `warnings` into a result's `info`, in place of its inputs'."""
    invocation = current()
    info.pop("warnings", None)
    info["provenance"] = asdict(Provenance.of(invocation))
    if invocation.warnings:
        info["warnings"] = list(invocation.warnings)


def note_history(name: str, info: Mapping[str, Any]) -> None:
    """The running command has taken an input with this `info`."""
    histories = current().input_histories
    if "provenance" in info and len(histories) < _MOST_LISTED:
        histories[name] = info["provenance"]


def _summary(value: Any) -> Any:
    """Plain data stay as they are. Tables, models and large arrays go by their kind."""
    if isinstance(value, Mapping):
        return {str(key): _summary(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_summary(item) for item in value[:_MOST_LISTED]]
    is_small_array = hasattr(value, "tolist") and isinstance(value.size, int) and value.size <= _MOST_LISTED
    if value is None or is_small_array or isinstance(value, str | int | float | Path):
        return plain(value)
    return f"<{type(value).__name__}>"
