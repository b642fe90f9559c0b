"""What jaxsel raises and warns."""

import contextlib
import functools
import inspect
import os
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class DataError(ValueError):
    """Input that cannot be analysed. The message names the column or argument, and the cause."""


class FitWarning(UserWarning):
    """A result that should not be taken at face value. The message says what to do."""


def warn(message: str) -> None:
    """Raise a FitWarning that points at the user's own line."""
    inside = (str(Path(__file__).parent) + os.sep, functools.__file__, contextlib.__file__)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    names = [str(each) for each in known]
    if (close := get_close_matches(str(name), names, n=1)) and close[0] != str(name):
        return f"Did you mean {close[0]!r}?"
    shown = ", ".join(map(repr, list(known)[:12]))
    return f"Choose from {shown}{', ...' if len(names) > 12 else ''}."


def check_choice(argument: str, value: object, choices: Iterable[object]) -> None:
    known = list(choices)
    if not any(isinstance(value, type(choice)) and value == choice for choice in known):
        raise DataError(f"{argument}={value!r} is not available. {suggestion(value, known)}")
