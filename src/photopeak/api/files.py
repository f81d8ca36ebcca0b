"""Load and save any of our objects, by the file's extension."""

from pathlib import Path
from typing import Any

from photopeak._core.errors import InputError
from photopeak._core.files import input_file
from photopeak._core.invocation import invoking
from photopeak._core.weights import read_weights
from photopeak.data.table import Table
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.registry import output_path
from photopeak.positioning.model_file import model_from
from photopeak.workflows.files import Stored, read_stored, stored_kind, write_stored


def load(path: str | Path, module: Any = None) -> Stored:
    """Whatever one of our files holds, or one that `convert` reads. Large tables stay on disk until they are read.

    The model of your own network needs that `module`, a `torch.nn.Module`, again, since a file holds no code.
    """
    if module is not None:
        return model_from(read_weights(input_file(path)), Path(path), module)
    return read_stored(Path(path), FileSettings())


def save(thing: Stored, output: str | Path, force: bool = False) -> None:
    """Write anything that `load` gives, in the format that the name's extension says. `force` replaces a file."""
    with invoking("save", {}):
        path = output_path(output, force, stored_kind(thing))
        assert path is not None
        if isinstance(thing, Table) and not len(thing):
            raise InputError(f"{path}: there are no {thing.KIND} to save.")
        write_stored(path, thing)
