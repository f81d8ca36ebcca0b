"""The `photopeak` command. It imports nothing heavy until a command runs."""

import atexit
import gc
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer import Option

import photopeak
from photopeak._core.errors import InputError, PhotopeakWarning
from photopeak.cli.commands import add_commands

app = typer.Typer(
    help="From the description of a scintillation gamma imager to a measured image. Try: photopeak run annpet",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(photopeak.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


add_commands(app)


def _format_warning(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> str:
    if issubclass(category, PhotopeakWarning):
        return f"Warning: {message}\n"
    return _python_format(message, category, *place, **more)


_python_format = warnings.formatwarning


def main() -> None:
    # Imports make a million objects and no garbage. Searching them, then and at exit, costs 0.3 s.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = _format_warning
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {where}{os.strerror(error.errno) if error.errno else error}. Mend that and run again.")
    except MemoryError:
        sys.exit("Error: out of memory. Use fewer events, larger voxels or fewer threads.")
