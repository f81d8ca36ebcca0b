"""Makes a public function of a command's declared options and the function that takes them."""

import inspect
import os
from collections.abc import Callable
from dataclasses import MISSING
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from photopeak._core.files import input_file
from photopeak._core.invocation import invoking
from photopeak.options.declaration import Declared, Options, declared

Parameters = ParamSpec("Parameters")
Chosen = TypeVar("Chosen", bound=Options)
Result = TypeVar("Result")

_NOT_SETTINGS = "output", "force", "scheduler"  # they shape no result


def command(
    declaration: Callable[Parameters, Chosen],
) -> Callable[[Callable[[Chosen], Result]], Callable[Parameters, Result]]:
    """The function takes the options one by one, and lists them in its docstring."""
    options = declared(cast(type[Options], declaration))
    signature = inspect.Signature([_parameter(option) for option in options])

    def decorate(work: Callable[[Chosen], Result]) -> Callable[Parameters, Result]:
        @wraps(work, assigned=("__module__", "__name__", "__qualname__"))
        def call(*args: Any, **kwargs: Any) -> Result:
            chosen = declaration(**signature.bind(*args, **kwargs).arguments)  # type: ignore[call-arg]
            settings = {name: value for name, value in vars(chosen).items() if name not in _NOT_SETTINGS}
            with invoking(work.__name__, settings) as invocation:
                for option in options:
                    if option.option.is_input:
                        _note_inputs(getattr(chosen, option.name))
                result = work(chosen)
            if invocation.warnings and isinstance(result, dict):
                result["warnings"] = invocation.warnings
            return result

        call.__signature__ = signature  # type: ignore[attr-defined]
        listed = "\n".join(f"{option.name}\n    {option.option.text}" for option in options)
        call.__doc__ = f"{inspect.getdoc(work)}\n\nParameters\n----------\n{listed}"
        return call

    return decorate


def variadic_command(
    declaration: Callable[..., Chosen],
) -> Callable[[Callable[[Chosen], Result]], Callable[..., Result]]:
    """For a command that takes any number of files, which a dataclass's type cannot say."""
    return command(declaration)


def _parameter(option: Declared) -> inspect.Parameter:
    if option.option.is_variadic:
        return inspect.Parameter(option.name, inspect.Parameter.VAR_POSITIONAL)
    kind = inspect.Parameter.KEYWORD_ONLY if option.is_keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
    default = inspect.Parameter.empty if option.default is MISSING else option.default
    return inspect.Parameter(option.name, kind, default=default, annotation=option.type)


def _note_inputs(value: Any) -> None:
    """Before any output is checked. What was loaded from a file stands for that file."""
    for given in value if isinstance(value, list | tuple) else [value]:
        name = getattr(given, "origin", given)
        if isinstance(name, str | Path) and os.path.isfile(name):  # noqa: PTH113, since Path's own can raise
            input_file(name)
