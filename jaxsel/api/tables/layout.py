"""From a table's numbers to the words in its cells and notes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import pandas as pd

from jaxsel.api.contrasts.formatting import kinds_of
from jaxsel.api.report import SMALLEST_P, percent
from jaxsel.api.tables.columns import Column
from jaxsel.errors import DataError

Shown: TypeAlias = Literal["interval", "se", "null", "p"]

FLAGGED = "†"

# An estimate's uncertainty is shown to this many digits, and the estimate to the same place.
_DIGITS_OF_UNCERTAINTY = 2
_DIGITS_WITHOUT_UNCERTAINTY = 3
_DECIMALS_OF_RATIO = 2
_MOST_FURTHER_DECIMALS = 3
# Beyond these, a number is easier to read with an exponent.
_MOST_DECIMALS = 8
_LARGEST = 1e12


def _decimals(row: Any) -> int:
    distances = [each for each in (row.estimate - row.lower, row.upper - row.estimate) if each > 0]
    size, digits = min(distances, default=math.inf), _DIGITS_OF_UNCERTAINTY
    if size == math.inf:
        size, digits = abs(row.estimate), _DIGITS_WITHOUT_UNCERTAINTY
    if not 0 < size < math.inf:
        return 0
    least = _DECIMALS_OF_RATIO if row.null == 1 else 0
    decimals = max(digits - 1 - math.floor(math.log10(size)), least)
    # A limit that rounds to the null hides which side of it the limit is on.
    for more in range(_MOST_FURTHER_DECIMALS):
        if all(round(limit, decimals + more) != row.null for limit in (row.lower, row.upper)):
            return decimals + more
    return decimals


def _number(value: float, decimals: int) -> str:
    if math.isnan(value):
        return "NA"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if decimals > _MOST_DECIMALS or abs(value) >= _LARGEST:
        return f"{value:z.3g}"
    return f"{value:z.{decimals}f}"


def _p_value(p: float) -> str:
    if math.isnan(p):
        return ""
    return f"<{SMALLEST_P}" if p < SMALLEST_P else f"{p:.3f}"


def _cells(row: Any, digits: int | None, with_limits: bool) -> dict[str, str]:
    if row.fixed:
        return {"estimate": f"{row.estimate:z.6g} (fixed)", "se": "", "null": "", "p": ""}
    decimals = _decimals(row) if digits is None else digits
    estimate = _number(row.estimate, decimals)
    if with_limits:
        estimate += f" ({_number(row.lower, decimals)}, {_number(row.upper, decimals)})"
    return {
        "estimate": estimate + FLAGGED * bool(row.flags),
        "se": "" if math.isnan(row.se) else _number(row.se, decimals),
        "null": "" if math.isnan(row.p_value + row.null) else f"{row.null:z.10g}",
        "p": _p_value(row.p_value),
    }


def _nulls(rows: pd.DataFrame) -> list[float]:
    return rows["null"][rows["p_value"].notna()].dropna().unique().tolist()


def _block(column: Column, show: Sequence[Shown], digits: int | None) -> pd.DataFrame:
    rows, titles = column.rows, {"estimate": "Estimate"}
    if "interval" in show and len(rows):
        if len(levels := rows["level"].dropna().unique()) > 1:
            listed = " and ".join(map(percent, levels))
            raise DataError(f"One column has {listed} intervals. Give each level its own column.")
        titles["estimate"] += f" ({percent(levels[0])} CI)" if len(levels) else " (CI)"
    if "se" in show:
        titles["se"] = "SE"
    # A p-value means nothing without its null. One that all the rows share goes in the notes.
    if "null" in show or ("p" in show and len(_nulls(rows)) > 1):
        titles["null"] = "Null"
    if "p" in show and rows["p_value"].notna().any():
        titles["p"] = "p"
    cells = [_cells(row, digits, "interval" in show) for row in rows.itertuples()]
    return pd.DataFrame(cells, rows.index, list(titles)).rename(columns=titles)


def body(
    columns: Mapping[str, Column],
    labels: Sequence[str],
    show: Sequence[Shown],
    digits: int | None,
) -> pd.DataFrame:
    """Text, with a row for each of `labels`. Its headings have two levels, unless none is named."""
    blocks = {
        heading: _block(column, show, digits).reindex(labels, fill_value="")
        for heading, column in columns.items()
    }
    cells = pd.concat(blocks, axis=1)
    if any(column.count for column in columns.values()):
        counts = [
            f"{column.count:,}" if column.count and not place else ""
            for heading, column in columns.items()
            for place in range(blocks[heading].shape[1])
        ]
        cells = pd.concat([cells, pd.DataFrame([counts], ["N"], cells.columns)])
    return cells if any(columns) else cells.droplevel(0, axis=1)


def _methods(rows: pd.DataFrame) -> list[str]:
    """Each method once, with the kinds of its limits."""
    described = []
    for method, own in rows[~rows["fixed"]].groupby("method", sort=False):
        name, kinds = method and f"{method.capitalize()} limits", kinds_of(own["detail"])
        described.append(", ".join(filter(None, [name, "; ".join(kinds)])))
    return [each for each in described if each]


def _sentences(column: Column, show: Sequence[Shown]) -> list[str]:
    rows, sentences = column.rows, []
    if methods := _methods(rows):
        sentences.append(f"{'. '.join(methods)}.")
    if rows["exponentiated"].any():
        others = ", ".join(rows.index[~rows["exponentiated"]])
        exceptions = f", except {others}" if others else ""
        sentences.append(f"Estimates are exponentiated{exceptions}.")
    if "p" in show and len(nulls := _nulls(rows)) == 1:
        sentences.append(f"P-values test a null of {nulls[0]:z.10g}.")
    if flags := sorted({flag for each in rows["flags"] for flag in each.split(", ")} - {""}):
        sentences.append(f"{FLAGGED} Flagged: {', '.join(flags).replace('_', ' ')}.")
    return sentences + column.notes


def notes(columns: Mapping[str, Column], show: Sequence[Shown]) -> list[str]:
    """Each sentence once: first what holds of every column, then what holds of some."""
    holders: dict[str, list[str]] = {}
    for heading, column in columns.items():
        for sentence in _sentences(column, show):
            holders.setdefault(sentence, []).append(heading)
    lines: dict[str, list[str]] = {"": []}
    for sentence, headings in holders.items():
        which = "" if len(headings) == len(columns) else f"For {', '.join(headings)}: "
        lines.setdefault(which, []).append(sentence)
    return [which + " ".join(sentences) for which, sentences in lines.items() if sentences]
