"""Labels that users type or keep in a second frame, found among those of the fitted frame."""

from collections.abc import Hashable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from jaxsel.errors import DataError, examples, suggestion


def _plain(label: Any) -> Any:
    """The same for 101, 101.0 and "0101 ": files and libraries disagree on an identifier's type."""
    text = str(label).strip()
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    return number if number.is_finite() else text


def find_labels(given: Sequence[Any], known: Sequence[Any], what: str, column: str) -> np.ndarray:
    """The position of each label. `what` says where they come from, and `column` holds `known`."""
    exact = {label: position for position, label in enumerate(known)}
    found = np.array([exact.get(v, -1) if isinstance(v, Hashable) else -1 for v in given], int)
    if unmatched := np.flatnonzero(found < 0).tolist():
        plain: dict[Any, int] = {}
        for position, key in enumerate(map(_plain, known)):
            plain[key] = -1 if key in plain else position
        found[unmatched] = [plain.get(_plain(given[k]), -1) for k in unmatched]
    if unknown := [given[k] for k in unmatched if found[k] < 0]:
        # A number that is spelt like another is no likelier to be the one meant.
        is_word = isinstance(_plain(unknown[0]), str)
        advice = suggestion(unknown[0], known) if is_word else f"It has {examples(known, 8)}."
        raise DataError(
            f"{what} names {examples(unknown)}, which the fit's column {column!r} does not have. "
            + advice
        )
    return found
