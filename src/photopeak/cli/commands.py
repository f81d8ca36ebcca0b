"""The commands, made from their declared options."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING
from typing import Annotated, Any

import typer

import photopeak
from photopeak.cli import printing
from photopeak.options.declaration import Declared, Options, declared
from photopeak.options.imager import CalibrateOptions, HistogramOptions, ScanOptions
from photopeak.options.measure import MeasureOptions
from photopeak.options.positioning import ConvertOptions, PositionOptions, TrainOptions
from photopeak.options.reconstruct import ReconstructOptions
from photopeak.options.simulation import FlashOptions, NewOptions, ShowOptions, SimulateOptions
from photopeak.options.studies import RunOptions, SweepOptions

_Printer = Callable[[Any, Any, bool], None]  # given the result, the output's name, and whether to print JSON

COMMANDS: dict[str, tuple[type[Options], _Printer]] = {
    "run": (RunOptions, printing.print_run),
    "sweep": (SweepOptions, printing.print_sweep),
    "new": (NewOptions, printing.print_description),
    "show": (ShowOptions, printing.print_shown),
    "flash": (FlashOptions, printing.print_figures),
    "simulate": (SimulateOptions, printing.print_made),
    "convert": (ConvertOptions, printing.print_made),
    "train": (TrainOptions, printing.print_made),
    "position": (PositionOptions, printing.print_made),
    "scan": (ScanOptions, printing.print_made),
    "histogram": (HistogramOptions, printing.print_histograms),
    "calibrate": (CalibrateOptions, printing.print_made),
    "reconstruct": (ReconstructOptions, printing.print_made),
    "measure": (MeasureOptions, printing.print_figures),
}
_JSON = inspect.Parameter(
    "json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")],
)


def add_commands(app: typer.Typer) -> None:
    for name, (declaration, print_result) in COMMANDS.items():
        app.command(name, help=declaration.__doc__)(_runner(name, declared(declaration), print_result))


def _runner(name: str, options: list[Declared], print_result: _Printer) -> Callable[..., None]:
    """A function whose signature Typer can read."""

    def run(json: bool, **words: Any) -> None:
        arguments: list[Any] = []
        keywords: dict[str, Any] = {}
        for option in options:
            value = words[option.name]
            if value is not None and option.option.parse:
                value = option.option.parse(value)
            if option.option.is_variadic:
                arguments.extend(value or ())
            elif option.is_keyword_only:
                keywords[option.name] = value
            else:
                arguments.append(value)
        print_result(getattr(photopeak, name)(*arguments, **keywords), words.get("output"), json)

    parameters = [*map(_parameter, options), _JSON]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(declared_option: Declared) -> inspect.Parameter:
    name, kind, option, default, _ = declared_option
    if option.is_required or default is MISSING:
        default = inspect.Parameter.empty
    elif option.is_variadic:
        default = None
    if option.words is not None:
        kind = option.words | None if default is None else option.words
    if option.is_argument:
        described = typer.Argument(help=option.text, metavar=option.metavar)
    else:
        described = typer.Option(*_flags(name, default), help=option.text, metavar=option.metavar)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, described]
    )


def _flags(name: str, default: Any) -> list[str]:
    """Typer gives a switch its --no- form too, unless it is told the flag."""
    flag = "--" + name.replace("_", "-")
    if name == "output":
        return [flag, "-o"]
    return [flag] if default is False or name == "set" else []
