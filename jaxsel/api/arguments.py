"""Checks of the arguments that several calls share."""

import secrets
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.errors import DataError, suggestion

# The results of more replicates than this would not fit in memory.
_MOST_COUNT = 10**8


def plain(value: Any) -> Any:
    """A NumPy or JAX scalar as Python's, and anything else as it is."""
    return value.item() if hasattr(value, "item") and np.ndim(value) == 0 else value


def number(value: Any, argument: str, low: float = -np.inf, high: float = np.inf) -> float:
    """A finite number strictly between the bounds."""
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        above = f" above {low:g}" if low > -np.inf else ""
        below = f" and below {high:g}" if high < np.inf else ""
        raise DataError(f"{argument} must be a finite number{above}{below}, not {value!r:.60}.")
    return float(value)


def numbers(values: Any, argument: str, allow_infinite: bool = False) -> np.ndarray:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        raise DataError(f"{argument} must be numbers, not {values!r:.60}.") from None
    if not array.size or np.isnan(array).any() or (np.isinf(array).any() and not allow_infinite):
        raise DataError(f"{argument} must be one or more finite numbers, not {values!r:.60}.")
    return array


def count(value: Any, argument: str, least: int = 1, most: int = _MOST_COUNT) -> int:
    if number(value, argument) % 1 or not least <= value <= most:
        raise DataError(
            f"{argument} must be a whole number from {least} to {most:,}, not {value!r}."
        )
    return int(value)


def confidence(level: Any) -> float:
    if number(level, "level") >= 1:
        raise DataError(f"level is a share, such as 0.95, not {level!r}.")
    return number(level, "level", 0, 1)


def degrees_of_freedom(df: Any) -> float:
    return np.inf if np.ndim(df) == 0 and df == np.inf else number(df, "df", 0)


def seed_or_fresh(seed: Any) -> int:
    return secrets.randbits(32) if seed is None else count(seed, "seed", 0, 2**64)


def name_of(function: Any, if_nameless: str) -> str:
    name = getattr(function, "__name__", "<lambda>")
    return if_nameless if name == "<lambda>" else name


def by_column(values: Any, argument: str = "at") -> dict[Any, Any]:
    if values is not None and not isinstance(values, Mapping | pd.Series):
        raise DataError(
            f"{argument} must be a dict from column names to values, not {values!r:.60}."
        )
    return {} if values is None else dict(values)


def by_level(values: Any, levels: list[Any], argument: str, column: str) -> list[Any]:
    """The values of a dict that has exactly one entry for each level, in level order."""
    unknown, absent = [k for k in values if k not in levels], [k for k in levels if k not in values]
    if unknown or absent:
        fault = f"has the unknown level {unknown[0]!r}" if unknown else f"lacks {absent[0]!r}"
        raise DataError(f"{argument} {fault}. It needs each level of {column!r}: {levels}.")
    return [values[level] for level in levels]


def by_parameter(values: Any, names: Sequence[str], argument: str) -> dict[int, Any]:
    """A dict by parameter name, as one by position."""
    if not isinstance(values, Mapping | pd.Series):
        raise DataError(f"{argument} must be a dict by parameter name, not {values!r:.60}.")
    for name in dict(values).keys() - set(names):
        raise DataError(
            f"{argument} names {name!r}, which is not a parameter. {suggestion(name, names)}"
        )
    return {names.index(name): value for name, value in values.items()}
