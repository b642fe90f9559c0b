"""What jaxsel raises and warns."""

import contextlib
import functools
import inspect
import os
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import numpy as np

# How alike, by difflib's ratio, a name must be to be offered. An option must be all but the same
# word: "risk_ratio" is no slip for "odds_ratio", nor "log" for "logit", nor "median" for "mean".
_SLIP, SAME_WORD = 0.6, 0.81
_MOST_LISTED = 12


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


def _letters(name: object) -> str:
    return "".join(filter(str.isalnum, str(name).casefold()))


def examples(values: Iterable[object], limit: int = 4) -> str:
    """A few values, as they would be typed."""
    first = [v.item() if isinstance(v, np.generic) else v for v in islice(values, limit + 1)]
    return ", ".join(map(repr, first[:limit])) + (", ..." if len(first) > limit else "")


def suggestion(name: object, known: Iterable[object], likeness: float = _SLIP) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    known = list(known)
    names = {_letters(each): str(each) for each in known}
    close = get_close_matches(_letters(name), names, n=1, cutoff=likeness)
    if close and names[close[0]] != str(name):
        return f"Did you mean {names[close[0]]!r}?"
    shown = ", ".join(map(repr, known[:_MOST_LISTED]))
    return f"Choose from {shown}{', ...' if len(known) > _MOST_LISTED else ''}."


def check_choice(argument: str, value: object, choices: Iterable[object]) -> None:
    known = list(choices)
    if not any(isinstance(value, type(choice)) and value == choice for choice in known):
        advice = suggestion(value, known, SAME_WORD)
        raise DataError(f"{argument}={value!r} is not available. {advice}")
