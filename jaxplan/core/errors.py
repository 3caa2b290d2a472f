"""The error that jaxplan raises for an invalid file or argument, and checks that raise it."""

import math
import numbers
from os import PathLike
from pathlib import Path
from typing import Any


class InputError(ValueError):
    """A file or an argument that cannot be used. The message says why."""


def format_first_values(values: Any, count: int = 10) -> str:
    """Returns the first `count` of `values`, separated by commas, for a message."""
    return ", ".join(map(str, values[:count])) + ", ..." * (len(values) > count)


def format_count(count: int, noun: str) -> str:
    """Returns `count` with the singular or plural of `noun`, such as `5,482 moves`."""
    plural = "people" if noun == "person" else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def check_count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> None:
    """Raises `InputError` unless `value` is an integer from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    if int(value) > maximum:
        raise InputError(f"{name} is {int(value):,}, and the limit is {maximum:,}.")


def as_path(path: object, expected: str = "a path") -> Path:
    """Returns `path` with `~` expanded, or raises `InputError` that names what was `expected`."""
    if not isinstance(path, str | PathLike) or path == "":
        actual = "an empty string" if isinstance(path, str) else type(path).__name__
        raise InputError(f"Expected {expected}, not {actual}.")
    return Path(path).expanduser()
