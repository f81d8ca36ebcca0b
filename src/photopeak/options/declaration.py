"""How an option is declared: a dataclass's field, annotated with an `Option`."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Option:
    """All that the command line, `help()` and validation know of one option, besides its type and default."""

    help: str
    check: Callable[[str, Any], None] | None = None  # given the name and the value, it raises InputError
    usual: str | None = None  # what a default of None stands for
    is_input: bool = False  # it may name files, which no output may then replace
    is_variadic: bool = False  # in Python it takes all further positional arguments

    # On the command line:
    words: Any = None  # its type there, if that is narrower than in Python
    parse: Callable[[Any], Any] | None = None  # from there to Python's value
    is_argument: bool = False  # it goes by its place, and has no flag
    is_required: bool = False  # though Python has a default
    metavar: str | None = None

    @property
    def text(self) -> str:
        return f"{self.help}  [default: {self.usual}]" if self.usual else self.help


class Declared(NamedTuple):
    name: str
    type: Any
    option: Option
    default: Any  # dataclasses.MISSING if there is none
    is_keyword_only: bool


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """A command's options, checked when they are made. A subclass's docstring is the command's line in `--help`."""

    def __post_init__(self) -> None:
        for name, _, option, default, _ in declared(type(self)):
            value = getattr(self, name)
            is_left_out = value is None and default is None
            if option.check and not is_left_out:
                option.check(name, value)
        self.check_together()

    def check_together(self) -> None:
        """Refuse options that contradict each other."""

    @property
    def given(self) -> list[str]:
        """The names of those that have a default, and are not at it."""
        names = []
        for name, _, _, default, _ in declared(type(self)):
            value = getattr(self, name)
            is_empty = value is None or (isinstance(value, dict) and not value)
            if default is not MISSING and not is_empty and (default is None or value != default):
                names.append(name)
        return names


def declared(options: type[Options]) -> list[Declared]:
    found = []
    for field in fields(options):
        annotated: Any = field.type
        (option,) = annotated.__metadata__
        found.append(Declared(field.name, annotated.__origin__, option, field.default, field.kw_only is True))
    return found
