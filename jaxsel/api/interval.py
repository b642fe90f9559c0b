"""The results that intervals come in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxsel.api.report import Report, Reported, digits, flag_text, percent, warning_lines
from jaxsel.errors import warn
from jaxsel.inference.profile.ends import Verdict
from jaxsel.inference.spec import Alternative, NullTest


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Interval(Reported):
    """An estimate with its limits.

    Attributes:
        estimate: The contrast at the maximum.
        lower: The lower limit.
        upper: The upper limit.
        level: The confidence level.
        method: `"wald"`, `"profile"`, `"score"`, `"bootstrap"` or `"posterior"`.
        se: The standard error of the contrast itself; NaN for a profile.
        null: The value that `p_value` tests; NaN where there is no test.
        alternative: `"two-sided"`, or the side of the null that a one-sided test looks for.
        label: The contrast, in a few words.
        detail: The variant of the method, in a few words.
        messages: For each flag, what it means and what to do.
    """

    estimate: float
    lower: float
    upper: float
    level: float
    method: Literal["wald", "profile", "score", "bootstrap", "posterior"]
    se: float = np.nan
    null: float = np.nan
    alternative: Alternative = "two-sided"
    label: str = "contrast"
    detail: str = ""
    messages: dict[str, str] = field(default_factory=dict)
    _test: Callable[[], NullTest] | None = None

    @property
    def flags(self) -> set[str]:
        """The fit's flags, and the interval's own."""
        return set(self.messages)

    @cached_property
    def p_value(self) -> float:
        """For the null value, by the interval's own method. NaN where there is none."""
        if self._test is None:
            return np.nan
        test = self._test()
        if test.better_point is not None:
            warn(
                "The test of the null came across a maximum above the fit's, so its p-value is NaN "
                "and the interval may lack a piece. Call the contrast's .summary(), which corrects "
                "the fit."
            )
        return test.p_value

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"p_value": self.p_value, "_test": None}

    @property
    def _variant(self) -> str:
        return f"{self.method} ({self.detail})" if self.detail else self.method

    @property
    def _pieces(self) -> list[tuple[float, float]]:
        return [(self.lower, self.upper)]

    def _extra_columns(self) -> dict[str, Any]:
        return {}

    def _remarks(self) -> list[str]:
        return []

    def to_frame(self) -> pd.DataFrame:
        """The interval as a tidy frame.

        Returns:
            One row, with the columns of its method.

        Examples:
            >>> js.two_binomial((4, 12), (20, 20)).wald().to_frame()[["lower", "upper"]].round(3)
               lower  upper
            0  0.123  0.677
        """
        names = ("method", "detail", "estimate", "se", "lower", "upper", "level", "p_value")
        row = {"contrast": self.label} | {name: getattr(self, name) for name in (*names, "null")}
        return pd.DataFrame([row | self._extra_columns() | {"flags": flag_text(self.flags)}])

    def summary(self) -> Report:
        """A table for people.

        Returns:
            Text, which a notebook shows as HTML.

        Examples:
            >>> print(js.two_binomial((4, 12), (20, 20)).wald().summary())
            group: 1 vs 0
            <BLANKLINE>
                 estimate      SE 95% lower 95% upper null         p
            wald   0.4000  0.1414    0.1228    0.6772    0  0.004678
        """
        return Report(self.label, *side_by_side([self]))


def side_by_side(intervals: list[Interval]) -> list[str | pd.DataFrame]:
    """A table of intervals at one level, then their remarks and warnings."""
    level = percent(intervals[0].level)
    headings = {
        "estimate": "estimate",
        "se": "SE",
        "lower": f"{level} lower",
        "upper": f"{level} upper",
        "p_value": "p",
    }
    table = pd.DataFrame(
        [[getattr(each, name) for name in headings] for each in intervals],
        index=[each._variant for each in intervals],
        columns=list(headings.values()),
        dtype=object,
    )
    for optional in ("SE", "p"):
        table.loc[table[optional].isna(), optional] = ""
    nulls = ["" if np.isnan(each.null) else f"{each.null:.10g}" for each in intervals]
    if any(nulls):
        table.insert(len(headings) - 1, "null", nulls)
    messages = {flag: text for each in intervals for flag, text in each.messages.items()}
    return [
        table,
        "\n".join(line for each in intervals for line in each._remarks()),
        warning_lines(messages),
    ]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class WaldInterval(Interval):
    """A Wald interval.

    Attributes:
        df: The degrees of freedom of t limits; infinite for normal ones.
        asymmetry: The worst share by which the signed root of the likelihood ratio at a limit
            misses the profile's own there. It is the number behind `not_quadratic`.
    """

    df: float = np.inf
    asymmetry: float = np.nan


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ProfileInterval(Interval):
    """A profile-likelihood confidence set. `lower` and `upper` are its hull.

    Attributes:
        pieces: The set, as sorted `(low, high)` pairs.
        ends: A verdict for each end of the hull: `"crossing"`, `"boundary"` or `"failed"`.
        cutoffs: The cutoff of the likelihood-ratio statistic at each end of the hull.
        monte_carlo_error: Of each limit, when the cutoff is calibrated by simulation.
        calibration: The cutoff, its Monte Carlo error and the failed replicates at each value
            where it was calibrated.
        seed: The seed of a calibration by simulation.
    """

    pieces: list[tuple[float, float]]
    ends: tuple[Verdict, Verdict]
    cutoffs: tuple[float, float]
    monte_carlo_error: tuple[float, float] = (0.0, 0.0)
    calibration: pd.DataFrame | None = None
    seed: int | None = None

    @property
    def _pieces(self) -> list[tuple[float, float]]:
        return self.pieces

    def _extra_columns(self) -> dict[str, Any]:
        return {"lower_end": self.ends[0], "upper_end": self.ends[1], "pieces": self._piece_text()}

    def _piece_text(self) -> str:
        return " and ".join(f"({digits(low)}, {digits(high)})" for low, high in self.pieces)

    def _remarks(self) -> list[str]:
        lines = []
        if len(self.pieces) > 1:
            lines.append(f"The profile set is in pieces: {self._piece_text()}.")
        for side, end in zip(("lower", "upper"), self.ends, strict=True):
            if end == "boundary":
                lines.append(f"The {side} profile limit is the edge of what the contrast can be.")
        if self.seed is not None:
            cutoffs, errors = (
                " and ".join(f"{v:.3g}" for v in pair)
                for pair in (self.cutoffs, self.monte_carlo_error)
            )
            lines.append(
                f"Calibrated cutoffs: {cutoffs}. Monte Carlo errors of the limits: {errors}."
            )
        return lines


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BootstrapInterval(Interval):
    """A bootstrap interval.

    Attributes:
        draws: The contrast in each replicate; NaN where the refit failed.
        failed: How many refits failed.
        monte_carlo_error: Of each limit.
        parameters: Each replicate's parameters, if they were asked for.
        seed: The seed, which repeats the draws.
    """

    draws: np.ndarray
    failed: int
    monte_carlo_error: tuple[float, float]
    parameters: pd.DataFrame | None
    seed: int

    def _extra_columns(self) -> dict[str, Any]:
        errors = dict(
            zip(("lower_mc_error", "upper_mc_error"), self.monte_carlo_error, strict=True)
        )
        return {"replicates": len(self.draws), "failed": self.failed, **errors}

    def _remarks(self) -> list[str]:
        low, high = self.monte_carlo_error
        return [
            f"Bootstrap: {len(self.draws):,} replicates, {self.failed:,} failed, seed {self.seed}. "
            f"Monte Carlo errors of the limits: {low:.2g} and {high:.2g}."
        ]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PosteriorInterval(Interval):
    """An equal-tailed credible interval. `estimate` is the median and `se` the standard deviation.

    Attributes:
        draws: The contrast, chain after chain.
        parameters: The parameters at each draw.
        r_hat: The worst split R-hat, over the contrast and every coordinate.
        effective_size: The effective number of draws of the contrast.
        divergences: How many transitions diverged.
        seed: The seed, which repeats the draws.
    """

    draws: np.ndarray
    parameters: pd.DataFrame
    r_hat: float
    effective_size: float
    divergences: int
    seed: int

    def _extra_columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("r_hat", "effective_size", "divergences")}

    def _remarks(self) -> list[str]:
        return [
            f"NUTS: {len(self.draws):,} draws, R-hat {self.r_hat:.3f}, effective size "
            f"{self.effective_size:,.0f}, {self.divergences} divergences."
        ]
