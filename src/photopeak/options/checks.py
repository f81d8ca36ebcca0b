"""Checks of one option's value, for `Option.check`. The plainest are in `_core.errors`."""

import math
from collections.abc import Callable, Collection
from numbers import Real
from typing import Any, TypeAlias

from photopeak._core.errors import InputError, check_choice, check_count

Check: TypeAlias = Callable[[str, Any], None]


def one_of(choices: Collection[str]) -> Check:
    return lambda name, value: check_choice(name, value, choices)


def whole(least: int = 1, most: int = 10**13) -> Check:
    return lambda name, value: check_count(name, value, least, most)


def within(least: float, most: float = math.inf) -> Check:
    def check(name: str, value: Any) -> None:
        if not (are_numbers([value], 1) and least <= value <= most):
            wanted = f"{least:g} or more" if most == math.inf else f"a number from {least:g} to {most:,.10g}"
            raise InputError(f"{name} is {value!r}. Give {wanted}.")

    return check


def unless_none(check: Check) -> Check:
    """For an option whose default is a value, and for which None means "no limit"."""
    return lambda name, value: None if value is None else check(name, value)


def check_point(name: str, value: Any) -> None:
    if not are_numbers(value, 3):
        raise InputError(f"{name} is {value!r}. Give three numbers: x, y and z in mm.")


def check_window(name: str, value: Any) -> None:
    if not (are_numbers(value, 2) and 0 <= value[0] < value[1]):
        raise InputError(f"{name} is {value!r}. Give the lower limit and then the upper, such as 400 650.")


def check_direction(name: str, value: Any) -> None:
    if not (are_numbers(value, 2) and 0 <= value[0] <= 180):
        raise InputError(f"{name}: give theta, from 0 to 180, and phi, in degrees.")


def are_numbers(values: Any, count: int) -> bool:
    """Whether there are just so many, and all finite."""
    if not isinstance(values, Collection) or len(values) != count:
        return False
    return all(isinstance(value, Real) and math.isfinite(value) for value in values)
