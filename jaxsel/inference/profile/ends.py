"""The ends of a confidence set: the one place that classifies them, and their union."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.models.scales import SQUARE
from jaxsel.numerics.types import Array, ArrayLike
from jaxsel.optimize import Solution, Status

Verdict: TypeAlias = Literal["crossing", "boundary", "failed"]

# Ends within this share of the region's width are one end: the solver is no more precise.
SAME_END = 1e-6
# An end within this share of a bound of the contrast is on it.
_ON_BOUND = 1e-8
_VERDICTS: dict[int, Verdict] = {
    Status.CONVERGED: "crossing",
    Status.EDGE: "boundary",
    Status.UNBOUNDED: "boundary",
}
# Among ends that agree, the one that says most is kept.
_PRECEDENCE: dict[Verdict, int] = {"crossing": 2, "boundary": 1, "failed": 0}


class End(NamedTuple):
    value: float
    verdict: Verdict


class Piece(NamedTuple):
    lower: End
    upper: End


def verdict_of(status: int) -> Verdict:
    return _VERDICTS.get(status, "failed")


def end_values(solution: Solution, signs: ArrayLike, on_failure: ArrayLike) -> Array:
    """The ends that barrier solves have found. This also runs under `jit`."""
    xp, status = solution.point.__array_namespace__(), solution.status
    outcomes = [status == each for each in (Status.CONVERGED, Status.EDGE, Status.UNBOUNDED)]
    values = [solution.optimum, solution.contrast.value, signs * xp.inf]
    return xp.select(outcomes, values, on_failure)


def union(pieces: list[Piece], width: float) -> list[Piece]:
    tolerance = SAME_END * width

    def farther(sign: int, *ends: End) -> End:
        return max(ends, key=lambda end: sign * end.value + _PRECEDENCE[end.verdict] * tolerance)

    merged: list[Piece] = []
    for piece in sorted(pieces):
        if merged and piece.lower.value <= merged[-1].upper.value + len(_PRECEDENCE) * tolerance:
            last = merged.pop()
            merged.append(
                Piece(farther(-1, last.lower, piece.lower), farther(1, last.upper, piece.upper))
            )
        else:
            merged.append(piece)
    return merged


def natural_value(end: End, estimand: Estimand, width: float) -> float:
    """NaN for a failed end, and exactly the contrast's bound for one that is on it."""
    if end.verdict == "failed":
        return np.nan
    value = float(estimand.scale.inverse(end.value))
    if end.verdict == "boundary" and estimand.scale == SQUARE:
        return value if end.value > SAME_END * width else 0.0
    if end.verdict == "boundary" and not estimand.is_log:
        # Zero bounds a square or an absolute value, though no one has declared it.
        for bound in (*estimand.bounds, 0.0):
            if np.isclose(value, bound, rtol=_ON_BOUND, atol=SAME_END * width):
                return bound
        # A solve that runs off to infinity only takes a bounded contrast to its bound.
        return float(np.clip(value, *estimand.bounds))
    return value
