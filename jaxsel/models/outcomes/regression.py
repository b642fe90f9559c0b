"""Generalised linear models, and the outcome half of the selection models."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from jaxsel.errors import DataError
from jaxsel.models.means import Means, Measure, Measures
from jaxsel.models.measures import family_means
from jaxsel.models.model import Kind, Model, Rows, Traits
from jaxsel.models.outcomes.families import Family
from jaxsel.models.parameters import Parameter, Parameters
from jaxsel.models.rowwise import OrthonormalDesign, RowWise
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.blocks import Block, Data, pack
from jaxsel.numerics.predictors import Predictors, Widths
from jaxsel.numerics.types import Array

# Residuals below this share of the outcome are rounding error.
_EXACT_FIT = 1e-13
# With fewer, a model of selection is often far from quadratic, and plain Newton steps are wasted.
_MANY_ROWS = 200


def _is_exact(fitted: np.ndarray, values: np.ndarray) -> bool:
    errors = values - fitted
    return bool(max(errors.max(), -errors.min()) <= _EXACT_FIT * max(values.max(), -values.min()))


@np.errstate(all="ignore")
def _improved_for_counts(
    slopes: np.ndarray,
    design: OrthonormalDesign,
    y: np.ndarray,
    offset: np.ndarray,
    weight: np.ndarray,
) -> np.ndarray:
    """A fit to log counts is too low and too flat, which for rare events costs ten Newton steps.

    So its level is corrected, and a scoring step is taken if that raises Poisson's likelihood.
    """
    weighted = weight * y
    total = weighted.sum()

    def levelled(trial: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The means, the shift in their log that gives the right total, and the log-likelihood."""
        eta = trial @ design.columns + offset
        mean = np.exp(eta)
        factor = total / (weight @ mean)
        return factor * mean, np.log(factor), weighted @ eta + total * np.log(factor)

    mean, shift, loglik = levelled(slopes)
    residual = (y - mean) * (weight.sum() / total)
    constant, step = design.project(np.stack([np.ones(len(y)), residual]), weight).T
    if not (np.isfinite(shift) and np.isclose(constant @ (design.columns @ weight), weight.sum())):
        return slopes  # Without an intercept, the level cannot be moved.
    _, new_shift, new_loglik = levelled(slopes + step)
    if loglik < new_loglik < np.inf:
        return slopes + step + new_shift * constant
    return slopes + shift * constant


class Outcome(NamedTuple):
    """An outcome with its design. `y` is NaN where it is missing."""

    family: Family
    design: OrthonormalDesign
    y: np.ndarray
    offset: np.ndarray
    weight: np.ndarray
    name: str

    @property
    def widths(self) -> Widths:
        return (len(self.design.names), *(0 for _ in self.family.auxiliary))

    def columns(self, *further_designs: np.ndarray) -> dict[str, np.ndarray]:
        y, design = self.y, self.design.columns
        if (missing := np.isnan(y)).any():
            y = np.where(missing, self.family.safe_value, y)
        if self.family.auxiliary or further_designs:
            ones = np.broadcast_to(1.0, (len(self.family.auxiliary), len(y)))
            design = np.concatenate([design, ones, *further_designs])
        return {"design": design, "y": y, "offset": self.offset}

    def space(self) -> SearchSpace:
        """Centred on a least-squares fit to the observed outcomes, and scaled by its spread."""
        missing = np.isnan(self.y)
        observed = ~missing if missing.any() else slice(None)
        y, weight, offset = self.y[observed], self.weight[observed], self.offset[observed]
        design = self.design._replace(columns=self.design.columns[:, observed])
        working = np.asarray(self.family.working(y, weight)) - offset
        slopes = design.project(working, weight)
        if self.family.support == "count" and y.any():
            slopes = _improved_for_counts(slopes, design, y, offset, weight)
        fitted = slopes @ design.columns
        if self.family.is_continuous and _is_exact(fitted, working):
            raise DataError(
                f"The outcome {self.name!r} is constant or is fitted exactly by its formula, so "
                "its spread cannot be estimated. Check for a covariate that is the outcome itself."
            )
        unit, auxiliary = self.family.start(y, fitted + offset, weight)
        units = [unit] * len(slopes) + [1.0] * len(auxiliary)
        return SearchSpace.around(np.concatenate([slopes, auxiliary]), np.diag(units))

    def parameters(self, prefix: str) -> tuple[list[Parameter], np.ndarray]:
        """The parameters, and the matrix that gives them from the coefficients."""
        names = [prefix + name for name in self.design.names]
        return self.family.parameters(names, self.design.to_natural)

    def means(self, of_response: Measures) -> Means:
        """`of_response` gives the observed mean and the response rate."""
        return family_means(self.family, self.widths, self.design.to_natural, of_response)

    def traits(
        self, model: str, concave: bool, separable: bool, links: tuple[str, ...] = ()
    ) -> Traits:
        return Traits(
            n_coefficients=len(self.design.names),
            concave=concave,
            separable=separable,
            known_smooth=True,
            preconditioned=True,
            starts_near=concave and len(self.y) >= _MANY_ROWS,
            cheap_hessian=True,
            has_scale=self.family.has_scale,
            declares_dispersion=True,
            kind=Kind(model, self.family.name, (self.family.link.name, *links)),
            discrete=not self.family.is_continuous,
            count_family=self.family if self.family.support in ("binary", "count") else None,
        )


@dataclass(frozen=True)
class Regression(RowWise):
    family: Family
    pooled: bool = False  # y is the share of events among `weight` subjects

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        eta, *auxiliary = predictors
        if self.pooled:
            return self.family.pooled_log_density(block["y"], eta + block["offset"])
        return self.family.log_density(block["y"], eta + block["offset"], *auxiliary)

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        eta, *auxiliary = predictors
        if self.pooled and self.family.sample_average:
            return {"y": self.family.sample_average(key, block["weight"], eta + block["offset"])}
        return {"y": self.family.sample(key, eta + block["offset"], *auxiliary)}

    def expand_weights(self, data: Data, pool: bool = True) -> tuple[Self, Data]:
        if pool and self.family.sample_average and data.unit_weights.max() > 1:
            return replace(self, pooled=True), data.trimmed()
        return super().expand_weights(data)


def _without_response(
    family: Family, widths: Widths, to_natural: np.ndarray, measure: Measure
) -> Means:
    if measure.kind == "response_rate":
        raise DataError(
            'of="response_rate" needs a model of who is observed, and js.glm has none. Use '
            "js.selection, where delta=0 is missing at random."
        )
    # Missing at random, being observed says nothing of an outcome beyond its covariates.
    return family_means(family, widths, to_natural, None)


def regression(outcome: Outcome, trials: np.ndarray | None, has_sampling_weights: bool) -> Model:
    """`outcome` is by row, and counts events if there are `trials`. A missing one has no unit."""
    family, subjects, constant = outcome.family, outcome.weight, 0.0
    row_of_unit = np.flatnonzero(~np.isnan(outcome.y))
    # A slice copies nothing.
    rows = slice(None) if len(row_of_unit) == len(subjects) else row_of_unit
    y, weight = outcome.y[rows], outcome.weight[rows]
    copies = None if trials is None else outcome.weight
    if trials is not None:
        # A row of counts becomes two weighted units, of events and of the rest.
        counts = np.stack([y, trials[row_of_unit] - y])
        constant = float(weight @ (gammaln(counts.sum(0) + 1) - gammaln(counts + 1).sum(0)))
        is_rest, place = np.nonzero(counts)
        y, weight = 1.0 - is_rest, (counts * weight)[is_rest, place]
        rows = row_of_unit = row_of_unit[place]
        subjects = subjects * trials
    design = outcome.design._replace(columns=outcome.design.columns[:, rows])
    outcome = Outcome(family, design, y, outcome.offset[rows], weight, outcome.name)
    listed, matrix = outcome.parameters("")
    traits = outcome.traits("regression", family.concave, family.separable)
    return Model(
        likelihood=Regression(outcome.widths, family),
        data=pack(outcome.columns(), weight, few_calls=family.concave),
        space=outcome.space(),
        parameters=Parameters.elementwise(listed, matrix, np.zeros(len(listed), bool)),
        traits=replace(traits, least_squares=family.is_least_squares, starts_near=family.concave),
        rows=Rows(subjects, row_of_unit, has_sampling_weights, copies),
        means=outcome.means(partial(_without_response, family, outcome.widths, design.to_natural)),
        constant=constant,
    )
