"""Grids of shifts, and tipping points, as users call them. None needs another refit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import numbers
from jaxsel.api.contrasts.sensitivity import combinations
from jaxsel.api.imputation.analysis import Request
from jaxsel.api.imputation.state import by_arm
from jaxsel.api.report import flag_text
from jaxsel.api.tipping import TippingPoint
from jaxsel.errors import DataError
from jaxsel.frames.longitudinal.arms import Arms
from jaxsel.inference.sensitivity.analysis import ONE_SIDED_LIMIT, Side

# Some seconds, and a frame of a hundred megabytes. A larger grid is most likely a slip.
_MOST_ROWS = 1_000_000
_DEFAULT_POINTS = 21
# A default grid reaches this many times as far as the nearest tipping point...
_PAST_TIPPING = 1.5
# ...but within these many standard deviations of the outcome.
_REACH_IN_DEVIATIONS = (1.0, 5.0)


@dataclass(frozen=True, repr=False, eq=False)
class TippingShift(TippingPoint):
    """The tipping point of an imputation. `delta` is the shift that was solved for."""

    def _shift_words(self) -> str:
        shifted = self.shift[self.shift != 0].items()
        shifts = ", ".join(f"{value:+.4g} ({arm})" for arm, value in shifted) or "nothing"
        return f"There the outcomes imputed after an event are shifted by {shifts}."


def _columns(request: Request) -> list[str]:
    return [f"shift[{arm}]" for arm in request.analysis.imputation.arms.levels]


def _table(request: Request, shifts: np.ndarray) -> pd.DataFrame:
    limits = request.limits(shifts)
    details = {df: request.detail(df) for df in np.unique(limits.df[~np.isnan(limits.df)]).tolist()}
    plain = request.detail(np.inf)
    return pd.DataFrame(
        dict(zip(_columns(request), shifts.T, strict=True))
        | limits._asdict()
        | {
            "detail": [details.get(df, plain) for df in limits.df.tolist()],
            "flags": flag_text(request.messages),
        }
    )


def default_shifts(request: Request) -> np.ndarray:
    """Round numbers on both sides of zero, out to beyond a tipping point that is not far."""
    analysis, state = request.analysis, request.analysis.imputation
    visit = analysis.ancova.visit
    deviation = np.sqrt(state.model.moments.covariances[0, :, visit, visit].mean())
    tipping = [
        _solve(request, state.shifts, _moving(request, state.arms.levels[arm]))
        for arm in analysis.compared
    ]
    nearest = min((abs(each) for each in tipping if not np.isnan(each)), default=0.0)
    reach = np.clip(_PAST_TIPPING * nearest, *(deviation * np.array(_REACH_IN_DEVIATIONS)))
    half = _DEFAULT_POINTS // 2
    decimals = -int(np.floor(np.log10(reach / half)))
    step = np.ceil(reach / half * 10.0**decimals) / 10.0**decimals
    return np.round(step * np.arange(-half, half + 1), decimals)


def _is_by_arm(shift: Any, arms: Arms) -> bool:
    """A tipping point's `shift` is a series by arm. Any other series is a list of values."""
    if isinstance(shift, pd.Series) and not isinstance(shift.index, pd.RangeIndex):
        return set(shift.index) <= set(arms.levels)
    return isinstance(shift, Mapping)


def shift_grid(request: Request, shift: Any) -> pd.DataFrame:
    analysis, state = request.analysis, request.analysis.imputation
    if shift is None or _is_by_arm(shift, state.arms):
        if shift is None:
            lists = dict.fromkeys(analysis.compared, default_shifts(request))
        else:
            given = by_arm(shift, state.arms, "shift")
            lists = {arm: numbers(each, "shift") for arm, each in given.items()}
        if not lists:
            raise DataError("shift names no arm. Give a list of shifts for at least one.")
        by_position = [lists.get(arm, np.array([own])) for arm, own in enumerate(state.shifts)]
        table, axes = (
            _table(request, combinations(by_position, "shift", _MOST_ROWS)),
            _columns(request),
        )
    else:
        values = combinations([numbers(shift, "shift")], "shift", _MOST_ROWS)[:, 0]
        table, axes = _table(request, np.outer(values, np.ones_like(state.shifts))), ["shift"]
        table.insert(0, "shift", values)
    # What the plots need, so that they can draw a table that the user already has.
    table.attrs = {
        "axes": axes,
        "contrast": analysis.label,
        "null": request.null,
        "is_log": False,
        "level": request.level,
        "method": "wald",
        "outcome": state.sample.outcome_name,
        "origin": state.assumption.capitalize(),
        "variance": request.variance_words,
    }
    return table


def _moving(request: Request, arm: Any) -> np.ndarray:
    arms = request.analysis.imputation.arms
    if arm is None:
        return np.ones(len(arms.levels), bool)
    return np.arange(len(arms.levels)) == arms.find(arm, "arm")


def _solve(
    request: Request, held: np.ndarray, moving: np.ndarray, side: Side | None = None
) -> float:
    side = ONE_SIDED_LIMIT.get(request.alternative, side)
    return request.estimate.tipping_point(held, moving, request.two_sided_level, request.null, side)


def _reason(request: Request, held: np.ndarray, moving: np.ndarray, side: Side | None) -> str:
    unshifted = request.limits(np.where(moving, 0.0, held)[None])
    if np.isnan(unshifted.se.item()):
        return "Some refits failed, so there are no limits."
    if not request.estimate.responds_to(moving):
        return "No outcome that the contrast depends on is imputed after an event in this arm."
    if side is not None:
        return f"The {side} limit never meets {request.null:g}."
    verb = "includes" if unshifted.lower <= request.null <= unshifted.upper else "excludes"
    return f"The interval {verb} {request.null:g} however large the shift."


def _tipping_rows(
    request: Request, held: np.ndarray, moving: np.ndarray, side: Side | None
) -> pd.DataFrame:
    """The tipping point at each row of `held`."""
    solved = np.array([_solve(request, each, moving, side) for each in held])
    reasons = [
        _reason(request, each, moving, side) if np.isnan(shift) else ""
        for each, shift in zip(held, solved, strict=True)
    ]
    return _table(request, np.where(moving, solved[:, None], held)).assign(reason=reasons)


def tipping_point(request: Request, arm: Any) -> TippingShift:
    state, moving, columns = request.analysis.imputation, _moving(request, arm), _columns(request)
    table = _tipping_rows(request, state.shifts[None], moving, None)
    row, name = table.iloc[0], columns[moving.argmax()]
    return TippingShift(
        delta=float(row[name]),
        shift=pd.Series(row[columns].to_numpy(float), state.arms.levels, name="shift"),
        reason=row["reason"],
        estimate=float(row["estimate"]),
        lower=float(row["lower"]),
        upper=float(row["upper"]),
        null=request.null,
        level=request.level,
        flags=set(request.messages),
        _name="shift" if arm is None else name,
        _row=table,
    )


def tipping_curve(request: Request, arm: Any, others: Any) -> pd.DataFrame:
    state, moving = request.analysis.imputation, _moving(request, arm)
    other = [each for each in request.analysis.compared if not moving[each]]
    if len(other) != 1:
        raise DataError(
            f"A tipping curve is in one of two arms that are compared, and {arm!r} is not one."
        )
    others = default_shifts(request) if others is None else numbers(others, "others").ravel()
    held = np.tile(state.shifts, (len(others), 1))
    held[:, other] = others[:, None]
    # Were either limit allowed, the curve would jump to the other one where that is nearer.
    side = request.estimate.nearer_side(state.shifts, request.null)
    return _tipping_rows(request, held, moving, side)
