"""From fits, contrasts and intervals to the numbers of a table's columns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.api.contrasts.arithmetic import BaseContrast
from jaxsel.api.fits.fit import Fit
from jaxsel.api.fits.parameter_table import assumption, parameter_table
from jaxsel.api.interval import Interval
from jaxsel.api.many.table import ContrastTable
from jaxsel.api.report import flag_text
from jaxsel.errors import DataError

# What each row has, with its value where a result has none.
FIELDS: dict[str, Any] = {
    **dict.fromkeys(["estimate", "se", "lower", "upper", "level", "null", "p_value"], np.nan),
    "fixed": False,
    "exponentiated": False,
    **dict.fromkeys(["method", "detail", "flags"], ""),
}


class Request(NamedTuple):
    """How to compute the intervals that are not yet computed."""

    level: float
    method: str
    options: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Column:
    """`rows` has the `FIELDS`, by label. `count` is of a fit's units."""

    rows: pd.DataFrame
    count: int | None = None
    notes: list[str] = field(default_factory=list)


def _rows(frame: pd.DataFrame, labels: Any) -> pd.DataFrame:
    labels = [str(label) for label in labels]
    if repeated := [label for label, times in Counter(labels).items() if times > 1]:
        raise DataError(
            f"Two rows of one column are both labelled {repeated[0]!r}. Give them in a dict, "
            "whose keys name the rows."
        )
    absent = {name: value for name, value in FIELDS.items() if name not in frame}
    return frame.assign(**absent)[list(FIELDS)].set_axis(pd.Index(labels, dtype=object))


def _of_fit(fit: Fit, request: Request, exponentiate: Any) -> Column:
    state = fit._state
    table = parameter_table(state, *request, exponentiate)
    flags = flag_text(fit.diagnostics.flags)
    table = table.assign(level=table.attrs["level"], method=request.method, flags=flags)
    declared = state.model.declared
    notes = [assumption(state), declared.description if declared else ""]
    if state.model.rows is not None and state.model.rows.groups is not None:
        notes.append("N counts groups.")
    return Column(_rows(table, table["parameter"]), fit.nobs, [note for note in notes if note])


def _of_frame(frame: pd.DataFrame) -> Column:
    """Such as a sensitivity grid. The columns before the estimate, or else the index, label it."""
    if lacking := [name for name in ("estimate", "lower", "upper") if name not in frame]:
        raise DataError(f"A frame of results needs a column {lacking[0]!r}.")
    leading = frame.iloc[:, : frame.columns.get_loc("estimate")]
    naming = leading.drop(columns=list(FIELDS), errors="ignore")
    if "level" in frame.attrs:
        # These are the user's own columns, which may have the name of a field.
        facts = {name: frame.attrs[name] for name in ("level", "method") if name in frame.attrs}
        if "p_value" in frame and "null" not in frame and "null" in frame.attrs:
            facts["null"] = np.where(frame["p_value"].isna(), np.nan, frame.attrs["null"])
        # A grid's rows are known by the values that were asked for, be they slopes or shifts.
        if (axes := frame.attrs.get("axes")) and set(axes) <= set(frame):
            naming = frame[[name for name in axes if frame[name].any()] or axes]
        frame = frame.drop(columns=leading.columns).assign(**facts)
    labels = [", ".join(map(str, np.atleast_1d(key))) for key in frame.index]
    if "contrast" in naming or "parameter" in naming:
        labels = naming["contrast" if "contrast" in naming else "parameter"].tolist()
        if len(set(labels)) < len(labels) and "method" in frame:
            labels = [f"{a}, {b}" for a, b in zip(labels, frame["method"], strict=True)]
    elif len(naming.columns):
        labels = [
            ", ".join(f"{name} = {_plain(value)}" for name, value in row.items())
            for row in naming.to_dict("records")
        ]
    return Column(_rows(frame, labels))


def _plain(value: Any) -> str:
    return f"{value:z.6g}" if isinstance(value, float) else str(value)


def _of_contrasts(contrasts: ContrastTable[Any], request: Request) -> Column:
    frame = contrasts._by_method(request.method, request.level, **request.options)
    return Column(_of_frame(frame).rows.assign(method=request.method))


def _interval(result: Any, request: Request) -> Interval:
    if isinstance(result, BaseContrast):
        return result._by_method(request.method, request.level, **request.options)
    if not isinstance(result, Interval):
        raise DataError(
            "A column must be a fit, a frame of results, or contrasts or intervals in a list or "
            f"dict, not {type(result).__name__}."
        )
    return result


def _members(results: Any) -> list[Any]:
    if isinstance(results, Mapping):
        return list(results.values())
    return list(results) if isinstance(results, list | tuple) else [results]


def _of_intervals(results: Any, request: Request) -> Column:
    if not (intervals := [_interval(each, request) for each in _members(results)]):
        raise DataError("A column has no results.")
    frame = pd.concat([each.to_frame() for each in intervals], ignore_index=True)
    notes = [
        f"The profile set of {each.label} is in pieces, and its limits span them all."
        for each in intervals
        if len(each._pieces) > 1
    ]
    rows = _rows(frame, results) if isinstance(results, Mapping) else _of_frame(frame).rows
    return Column(rows, notes=notes)


def by_heading(results: Any) -> dict[str, Any]:
    """What each column is to show. Contrasts and intervals alone are the rows of one."""
    members = _members(results)
    if all(isinstance(each, BaseContrast | Interval) for each in members):
        return {"": results}
    if not isinstance(results, Mapping):
        numbered = {f"({number})": each for number, each in enumerate(members, 1)}
        return numbered if len(members) > 1 else {"": members[0]}
    if len(named := dict(zip(map(str, results), members, strict=True))) < len(members):
        raise DataError("Two columns have the same heading.")
    return named


def is_computed(result: Any) -> bool:
    return all(isinstance(each, Interval | pd.DataFrame) for each in _members(result))


def read_column(result: Any, request: Request, exponentiate: Any) -> Column:
    if isinstance(result, Fit):
        return _of_fit(result, request, exponentiate)
    if isinstance(result, ContrastTable):
        return _of_contrasts(result, request)
    if isinstance(result, pd.DataFrame):
        return _of_frame(result)
    return _of_intervals(result, request)
