"""The mean and the other measures of a user's model for one row."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.means import Means, Measure, MeasureKind
from jaxsel.models.measures import Range
from jaxsel.models.parameters import REAL, UNIT, Bounds, Named
from jaxsel.models.user import distributions
from jaxsel.models.user.differentiability import differentiating
from jaxsel.models.user.expectation import log_expectation
from jaxsel.models.user.row import LACKING, Row
from jaxsel.models.user.selected import Selected
from jaxsel.models.user.support import read_support
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.blocks import Block
from jaxsel.numerics.derivatives import elementwise_derivatives
from jaxsel.numerics.predictors import Predictors, Widths
from jaxsel.numerics.types import Array

_FUNCTION = "The function in of="
_OR_A_FUNCTION = "Or give of= a function of the row's `p`."
_NOT_FINITE = "The function in of= must be defined for every row."
_NOT_INTEGRABLE = (
    "It may not exist. Where it is integrated, the distribution's log_prob must be a density, "
    "with all its constants, over its support."
)


def each_row(
    function: Callable[..., Array], predictors: Predictors, block: Block, *more: Any
) -> Array:
    """Each of `more` has its rows along the first axis."""
    axes = tuple(0 if value.ndim else None for value in predictors)
    return jax.vmap(function, (axes, 1, *(0 for _ in more)))(predictors, block["columns"], *more)


@dataclass(frozen=True)
class _RowValue:
    """`function` also takes the shared arrays that are `named`."""

    function: Snapshot
    named: tuple[str, ...] = ()

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        shared = [block[name] for name in self.named]
        value = each_row(lambda *row: self.function(*row, *shared), predictors, block)
        return 1 - value if complement else value


def _traced(
    row: Row, read: Callable[..., Any], what: str, named: tuple[str, ...] = ()
) -> _RowValue:
    """`read` takes the row's `p`, and the shared arrays that are `named`."""

    def value(values: tuple[Array, ...], columns: Array, *shared: Array) -> Array:
        result = read(row.named(values, columns), *shared)
        if not isinstance(result, jax.Array | np.ndarray | np.number | float | int):
            raise DataError(f"{what} must give one number for a row, not {result!r:.60}.")
        if np.size(result) != 1:
            raise DataError(f"{what} must give one number for a row, not shape {np.shape(result)}.")
        return jnp.asarray(result, float).reshape(())

    return _RowValue(Snapshot(value, *row.examples, *np.zeros(len(named)), what=what), named)


def _check_derivatives(row: Row, value: _RowValue, what: str) -> None:
    values, columns = row.examples
    rest = (columns, *np.zeros(len(value.named)))
    with differentiating(what):
        at_row = partial(elementwise_derivatives, lambda *at: value.function(at, *rest))
        jax.eval_shape(at_row, values)


class _Description(NamedTuple):
    """What is known of a distribution apart from its numbers. `range` needs a `support`."""

    range: Range | None
    is_selected: bool
    has_closed_form: bool
    has_cdf: bool
    is_integrable: bool


def _describe(row: Row, whole: Any) -> _Description:
    outcome, known = distributions.full_data(whole), None
    if getattr(outcome, "support", None) is not None:
        # A support that cannot be integrated over is as good as none.
        with suppress(DataError):
            is_discrete, *ends = read_support(outcome.support)
            # A bound that differs between rows is no bound of their average.
            low, high = (e if isinstance(e, float) else s for e, s in zip(ends, REAL, strict=True))
            known = Range((low, high), is_discrete)
    takes_one_number = isinstance(row.outcomes, str) or outcome is not whole
    return _Description(
        range=known,
        is_selected=isinstance(whole, Selected),
        has_closed_form=distributions.has_closed_form(outcome),
        has_cdf=distributions.has_cdf(outcome),
        is_integrable=known is not None and hasattr(outcome, "log_prob") and takes_one_number,
    )


def _from_closed_form(kind: MeasureKind, outcome: Any, cut: Array, cap: Array) -> Array:
    lower, upper, partial_mean = distributions.closed_form(outcome, cut)
    return {"at_most": lower, "at_least": upper}.get(kind, partial_mean + cap * upper)


def _from_cdf(kind: MeasureKind, outcome: Any, cut: Array, cap: Array) -> Array:
    lower = distributions.cdf(outcome, cut)
    return lower if kind == "at_most" else 1 - lower


def _from_density(kind: MeasureKind, outcome: Any, cut: Array, cap: Array) -> Array:
    if kind == "restricted_mean":
        return distributions.integrated_restricted_mean(outcome, cap)
    return distributions.integrated_tail(outcome, cut, upper=kind == "at_least")


def _of_selected(kind: MeasureKind, selected: Selected) -> Array:
    if kind == "response_rate":
        return jnp.exp(log_expectation(selected.outcome, selected.log_response))
    return distributions.integrated_mean(selected.outcome, selected.log_response)


@dataclass(frozen=True, eq=False)
class _Measures:
    """Each measure is traced when it is first asked for."""

    row: Row
    base: Means
    _known: dict[MeasureKind, tuple[_RowValue, Range | None]] = field(default_factory=dict)

    def __call__(self, measure: Measure) -> Means:
        if measure.function is not None:
            value = _traced(self.row, measure.function, _FUNCTION)
            _check_derivatives(self.row, value, _FUNCTION)
            return replace(
                self.base, row=value, bounds=REAL, is_arbitrary=True, if_undefined=_NOT_FINITE
            )
        if measure.kind not in self._known:
            self._known[measure.kind] = self._trace(measure)
        value, known = self._known[measure.kind]
        means = replace(self.base, row=value, if_undefined=_NOT_INTEGRABLE)
        if measure.has_threshold:
            return (known or Range(REAL, False)).measured(measure, means)
        return replace(means, bounds=UNIT) if measure.is_probability else means

    def _trace(self, measure: Measure) -> tuple[_RowValue, Range | None]:
        row, kind = self.row, measure.kind
        if not row.is_current():
            raise DataError(
                f"A variable that the model reads has changed since the fit, so of={measure!r} "
                "would be of another model. Fit again."
            )
        found = row.inspect(partial(_describe, row))
        if measure.is_of_response:
            if not found.is_selected:
                raise DataError(
                    f"of={measure!r} needs a model of who is observed: return a js.Selected from "
                    f"the model. {_OR_A_FUNCTION}"
                )
            return _traced(row, lambda p: _of_selected(kind, row.model(p)), "model"), None
        if measure.has_threshold:
            return self._split(measure, found), found.range
        if not found.is_integrable:
            raise DataError(
                "This model has no mean to compare: return a distribution with one `mean`, or use "
                f".contrast() with a function of the parameters. {_OR_A_FUNCTION}"
            )
        mean = partial(distributions.integrated_mean, log_weight=jnp.zeros_like)
        return _traced(row, lambda p: mean(distributions.full_data(row.model(p))), "model"), None

    def _split(self, measure: Measure, found: _Description) -> _RowValue:
        row = self.row

        def by(way: Callable[..., Array]) -> _RowValue:
            def read(p: Named, *thresholds: Array) -> Array:
                return way(measure.kind, distributions.full_data(row.model(p)), *thresholds)

            return _traced(row, read, "model", ("cut", "threshold"))

        if found.has_closed_form:
            return by(_from_closed_form)
        # Whether an outcome can equal the threshold matters only for an upper tail.
        if found.has_cdf and measure.is_probability and (found.range or measure.kind == "at_most"):
            try:
                _check_derivatives(row, value := by(_from_cdf), "The model's cdf")
                return value
            except NotImplementedError:
                pass  # numpyro's base class has the method.
            except DataError:
                if not found.is_integrable:
                    raise
        if found.is_integrable:
            return by(_from_density)
        raise DataError(
            f"of={measure!r} needs the outcome's distribution. Return an object with `log_prob` "
            "and `support`, as numpyro's have; with censoring or several outcome columns, give it "
            f"such an object as its `outcome`. {_OR_A_FUNCTION}"
        )


def custom_means(
    row: Row, widths: Widths, to_natural: tuple[np.ndarray, ...], bounds: Bounds
) -> Means:
    name = "Y" if len(row.outcome_names) > 1 else ""
    base = Means(widths, to_natural, bounds, None, outcome_name=name)
    measures = _Measures(row, replace(base, is_costly=True))
    try:
        mean = _traced(row, lambda p: distributions.stated_mean(row.model(p)), "The model's mean")
    except (*LACKING, DataError):
        # As when it has one for each of several outcomes. The fit does not need it.
        return replace(base, measures=measures, has_mean=False)
    return replace(base, row=mean, measures=measures)
