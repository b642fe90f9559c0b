"""Intervals for any contrasts of one imputation, and for formulas of them, from shared refits."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, get_args

import numpy as np

from jaxsel.api.arguments import count
from jaxsel.api.contrasts.formatting import detail
from jaxsel.api.imputation.analysis import Analysis, ImputationVariance, read_df
from jaxsel.api.imputation.bootstrap import KINDS, resampled_estimates
from jaxsel.api.imputation.state import ImputationState
from jaxsel.api.interval import BootstrapInterval, WaldInterval
from jaxsel.api.options import base_spec, read_null
from jaxsel.errors import check_choice, warn
from jaxsel.inference.estimands.arithmetic import Arithmetic, Operand, Operator
from jaxsel.inference.estimands.transforms import Affine, Transform, carried_over
from jaxsel.inference.hypotheses.one_sided import one_sided, two_sided_level
from jaxsel.inference.imputation.bootstrap import bootstrap_result
from jaxsel.inference.imputation.variances import JointVariance, jackknife, joint_rubin
from jaxsel.inference.references.reference import Reference
from jaxsel.inference.spec import Alternative, BootstrapKind, IntervalResult, IntervalSpec, NullTest
from jaxsel.models.parameters import REAL


@dataclass(frozen=True, eq=False)
class Formula:
    """An analysis, or an operation on other formulas."""

    label: str
    operation: Analysis | Operator | Transform
    operands: tuple["Formula", ...] = ()

    @classmethod
    def of(cls, analysis: Analysis) -> "Formula":
        return cls(analysis.label, analysis)

    @property
    def description(self) -> str:
        own = [] if isinstance(self.operation, Analysis) else [f"{self.label}."]
        return "\n".join([*own, *(each.description for each in self.analyses)])

    @cached_property
    def analyses(self) -> list[Analysis]:
        return (
            [self.operation] if isinstance(self.operation, Analysis) else _analyses(self.operands)
        )

    @property
    def state(self) -> ImputationState:
        return self.analyses[0].imputation

    def at(self, analyses: list[Analysis], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its value and gradient, from rows of values of `analyses`."""
        if isinstance(self.operation, Analysis):
            pick = np.array([each is self.operation for each in analyses], float)
            return values[:, pick.argmax()], np.broadcast_to(pick, values.shape)
        inner, gradients = zip(*(each.at(analyses, values) for each in self.operands), strict=True)
        function = Arithmetic(self.operation, (Operand(None, False),) * len(inner))
        value, slopes, _ = function.of_values(np.column_stack(inner))
        return np.asarray(value), np.einsum("rk,kra->ra", slopes, np.array(gradients))

    @cached_property
    def estimate(self) -> float:
        return float(self.at(self.analyses, _estimates(self.analyses))[0][0])

    @property
    def null(self) -> float:
        """As for a fit's contrasts."""
        if isinstance(self.operation, Affine) and self.operation.shift:
            return 0.0
        if isinstance(self.operation, Transform):
            return float(self.operation.at(self.operands[0].null).value) + 0.0
        return float(self.operation == "/")

    def untransformed(self, null: float | None) -> tuple["Formula", float]:
        """The formula that is beneath any transforms, and the null on its scale."""
        if not isinstance(transform := self.operation, Transform):
            return self, self.null if null is None else null
        [inner] = self.operands
        if null is None and not isinstance(transform, Affine):
            return inner.untransformed(None)
        stated = self.null if null is None else null
        return inner.untransformed(transform.inverse(stated, inner.estimate, REAL))

    def carried(self, result: IntervalResult, null: float | None) -> IntervalResult:
        """From the interval of the `untransformed` formula."""
        if not isinstance(self.operation, Transform):
            return result
        inner = self.operands[0].carried(result, None)
        return carried_over(inner, self.operation, self.null if null is None else null)


def _analyses(formulas: Sequence[Formula]) -> list[Analysis]:
    return list(dict.fromkeys(each for formula in formulas for each in formula.analyses))


def _estimates(analyses: Sequence[Analysis]) -> np.ndarray:
    return np.array([[each.shifted(each.terms) for each in analyses]])


def jackknife_replicates(analyses: Sequence[Analysis]) -> np.ndarray:
    return np.column_stack([each.shifted(each.replicates) for each in analyses])


class Errors(NamedTuple):
    variance: JointVariance
    messages: dict[str, str]


def joint_errors(formulas: Sequence[Formula], cov: Any, df: Any) -> Errors:
    check_choice("cov", cov, get_args(ImputationVariance))
    analyses, state, messages = _analyses(formulas), formulas[0].state, dict[str, str]()
    if cov == "rubin":
        state.require_independence("Rubin's rules")
        variance = joint_rubin(state.model, [each.ancova for each in analyses], state.shifts)
    else:
        replicates = jackknife_replicates(analyses)
        within = jackknife(replicates[0], replicates, state.unit_weights).form
        variance = JointVariance(within, np.zeros_like(within), state.jackknife_df)
        for each in analyses:
            messages |= each.jackknife_messages()
    if (stated := read_df(df, analyses[0])) is not None:
        variance = JointVariance(variance.total, np.zeros_like(variance.total), stated)
    values = _estimates(analyses)
    return Errors(
        variance.of(np.vstack([each.at(analyses, values)[1] for each in formulas])), messages
    )


def _finished(
    formulas: Sequence[Formula], results: Sequence[IntervalResult], spec: IntervalSpec
) -> list[IntervalResult]:
    pairs = zip(formulas, results, strict=True)
    found = [one_sided(f.carried(each, spec.null), spec.alternative, REAL) for f, each in pairs]
    for message in dict.fromkeys(text for each in found for text in each.messages.values()):
        warn(message)
    return found


def _fields(
    formula: Formula, result: IntervalResult, spec: IntervalSpec, method: list[str]
) -> dict[str, Any]:
    state = formula.state
    words = [state.assumption, *state.shift_words, *method]
    return {
        "estimate": result.estimate,
        "lower": result.lower,
        "upper": result.upper,
        "level": spec.level,
        "se": result.se,
        "null": result.null,
        "alternative": spec.alternative,
        "label": formula.label,
        "detail": ", ".join(
            filter(None, words + ["one-sided"] * (spec.alternative != "two-sided"))
        ),
        "messages": state.messages | result.messages,
        "_test": result.test,
    }


@np.errstate(divide="ignore", invalid="ignore")
def wald_intervals(
    formulas: Sequence[Formula], level: Any, cov: Any, df: Any, null: Any, alternative: Any
) -> list[WaldInterval]:
    spec, results = base_spec(level, read_null(null, False), alternative), []
    plain, nulls = zip(*(each.untransformed(spec.null) for each in formulas), strict=True)
    variance, messages = joint_errors(plain, cov, df)
    columns = plain, nulls, np.sqrt(np.diag(variance.total)), variance.df.tolist()
    for formula, own_null, se, own_df in zip(*columns, strict=True):
        reference, estimate = Reference(own_df), formula.estimate
        half = float(se) * reference.critical_value(two_sided_level(spec.level, spec.alternative))
        result = IntervalResult(
            estimate,
            [(estimate - half, estimate + half)],
            float(se),
            reference,
            messages if np.isnan(se) else {},
            null=own_null,
            test=partial(NullTest, reference.wald_p_value((estimate - own_null) / se)),
        )
        results.append(result)
    return [
        WaldInterval(
            method="wald",
            df=each.reference.df,
            **_fields(
                formula,
                each,
                spec,
                [formula.state.variance_words(cov), detail(each, IntervalSpec("wald"))],
            ),
        )
        for formula, each in zip(formulas, _finished(formulas, results, spec), strict=True)
    ]


def bootstrap_intervals(
    formulas: Sequence[Formula],
    replicates: int,
    level: float,
    *,
    seed: int | None = None,
    executor: Executor | None = None,
    kind: BootstrapKind = "expanded",
    null: float | None = None,
    alternative: Alternative = "two-sided",
    checkpoint: str | os.PathLike[str] | None = None,
) -> list[BootstrapInterval]:
    replicates, spec = (
        count(replicates, "replicates", 2),
        base_spec(level, read_null(null, False), alternative),
    )
    check_choice("kind", kind, KINDS)
    analyses, own_level = _analyses(formulas), two_sided_level(spec.level, spec.alternative)
    plain = [each.untransformed(spec.null) for each in formulas]
    values, seed = resampled_estimates(analyses, replicates, seed, executor, checkpoint)
    clusters = formulas[0].state.clusters
    results = [
        bootstrap_result(
            each.analyses[0].ancova,
            clusters,
            each.estimate,
            each.at(analyses, values)[0],
            kind,
            own_level,
            own,
        )
        for each, own in plain
    ]
    codes = None if clusters is None else clusters.codes
    method = IntervalSpec("bootstrap", kind=kind, resample=True, clusters=codes)
    within = " by arm" if clusters is None or clusters.strata.any() else ""
    return [
        BootstrapInterval(
            method="bootstrap",
            draws=np.asarray(each.draws),
            failed=int(np.isnan(np.asarray(each.draws)).sum()),
            monte_carlo_error=each.monte_carlo_error,
            parameters=None,
            seed=seed,
            **_fields(formula, each, spec, [detail(each, method) + within]),
        )
        for formula, each in zip(formulas, _finished(formulas, results, spec), strict=True)
    ]
