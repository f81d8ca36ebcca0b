"""The one exception that bad input raises, and helpers to word it."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path


class InputError(ValueError):
    """Something that the user can mend. The message names the file, the field and the mend."""


class PhotopeakWarning(UserWarning):
    """The command went on, but the user should know of this."""


def suggest(wrong: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(wrong.lower(), by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[close[0]]}'?" if close else f"Choose from: {', '.join(known)}."


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name}: '{value}' is not known. {suggest(str(value), choices)}")


def check_count(name: str, value: int, least: int = 1, most: int = 10**13) -> None:
    if not isinstance(value, Integral) or not least <= value <= most:
        raise InputError(f"{name} is {value!r}. Give a whole number from {least:,} to {most:,}.")


def check_positive(name: str, value: float) -> None:
    if not isinstance(value, Real) or not 0 < value < math.inf:
        raise InputError(f"{name} is {value!r}. Give a number above 0.")


def check_not_negative(name: str, value: float) -> None:
    if not isinstance(value, Real) or not 0 <= value < math.inf:
        raise InputError(f"{name} is {value!r}. Give 0 or more.")


@contextmanager
def reading(path: Path | str, what: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one message that names the file."""
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # each library has its own types, and several for a cut-off file
        cause = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise InputError(
            f"{path}: cannot be read as {what} ({cause}). It may be cut off or of another kind: copy or write it again."
        ) from error
