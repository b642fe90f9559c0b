"""Heckman's model: probit selection whose error is tied to the outcome by a copula."""

from dataclasses import dataclass, replace
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxsel.models.correlations import Derived, with_derived
from jaxsel.models.joint.copulas import GAUSSIAN, Copula
from jaxsel.models.joint.likelihood import Joint
from jaxsel.models.joint.margins import margin_of
from jaxsel.models.means import Means, Measures, linear_map
from jaxsel.models.model import Model, Rows
from jaxsel.models.outcomes.regression import Outcome
from jaxsel.models.parameters import CORRELATION, UNIT, Parameter, Parameters
from jaxsel.models.rowwise import OrthonormalDesign, RowWise
from jaxsel.models.selection.missingness import (
    instrument_forms,
    response_parameters,
    working_response,
)
from jaxsel.models.selection.observed import response_measure
from jaxsel.models.sensitivity import Instruments, as_kendall, response_correlation
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.blocks import Block, pack
from jaxsel.numerics.matrices import block_diag
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.special import ndtr
from jaxsel.numerics.types import Array

# Propensities that agree to this many decimals differ only by rounding.
_TIE_DIGITS = 9


@dataclass(frozen=True)
class Heckman(RowWise):
    """Predictors are the outcome's, the response's, and atanh of the copula's rho or tau."""

    joint: Joint

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        return self.joint.loglik(block["y"], block["observed"], predictors, -1.0)

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        y, observed = self.joint.draw(key, predictors)
        safe_value = self.joint.margin.family.safe_value
        return {"y": jnp.where(observed, y, safe_value), "observed": observed}

    def missing_mean(self, coefficients: Array, block: Block) -> Array:
        mean = self.joint.mean_given(self.predictors(coefficients, block), selected=False)
        return jnp.where(block["observed"] | block.get("unknown", False), jnp.nan, mean)


@dataclass(frozen=True)
class _ObservedMean:
    joint: Joint

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        return self.joint.mean_given(predictors, True, complement)


def _response_rate(predictors: Predictors, block: Block, complement: bool) -> Array:
    return ndtr(-predictors[0] if complement else predictors[0])


def _measures(outcome: Outcome, response: OrthonormalDesign, joint: Joint) -> Measures:
    first, size = int(np.maximum(outcome.widths, 1).sum()), len(response.names)
    mean = Means(
        widths=(*outcome.widths, size, 0),
        to_natural=(outcome.design.to_natural, response.to_natural),
        bounds=outcome.family.mean_bounds,
        row=_ObservedMean(joint),
        designs=("outcome", "response"),
        is_costly=not joint.is_normal,
    )
    rate = Means(
        widths=(size,),
        to_natural=(response.to_natural,),
        bounds=UNIT,
        row=_response_rate,
        designs=("response",),
        shared={"constants": np.eye(size, first + size + 1, first)},
        transform=linear_map,
    )
    return partial(response_measure, mean, rate)


def _donors(known: np.ndarray, propensity: np.ndarray) -> np.ndarray:
    """For each row, itself if it is `known`, or else a known row with the next propensity."""
    # Ties are put in an arbitrary order, or all rows of one group would have the same donor.
    order = np.lexsort((np.random.default_rng(0).random(len(known)), propensity.round(_TIE_DIGITS)))
    places = np.flatnonzero(known[order])
    following = np.searchsorted(places, np.argsort(order))
    return order[places[np.minimum(following, len(places) - 1)]]


def heckman(
    outcome: Outcome,
    design: OrthonormalDesign,
    copula: Copula,
    dependence: float | None,
    has_instrument: bool,
    has_sampling_weights: bool,
    known: np.ndarray,
) -> Model:
    """`design` is the response's. `known` marks the rows that have the outcome's covariates.

    The likelihood reads no other row's. But a simulation may observe such a row, so it is given
    those of a row that is as likely to be observed: given that chance, the model makes the
    covariates independent of being observed. A `dependence` fixes the copula's rho or tau.
    """
    weight, observed = outcome.weight, ~np.isnan(outcome.y)
    listed, to_natural = outcome.parameters("outcome:")
    listed += [
        *response_parameters(design),
        Parameter(copula.parameter, CORRELATION, "sensitivity"),
    ]
    forms = instrument_forms(outcome.design, design, weight * known, len(to_natural), len(listed))
    sensitivity = response_correlation(
        len(listed), outcome.name, Instruments(has_instrument, forms)
    )
    if copula != GAUSSIAN:
        sensitivity = as_kendall(sensitivity, copula.corner)
    start = np.r_[design.project(working_response(observed, "probit"), weight), 0.0]
    space = outcome.space().joined(SearchSpace.around(start, np.eye(len(start))))
    space = sensitivity.confine(space, None if dependence is None else np.array([dependence]))

    matrix = block_diag(to_natural, design.to_natural, 1.0)
    parameters = Parameters.elementwise(listed, matrix, ~space.free)
    if copula == GAUSSIAN:
        mills = [Derived("lambda", "rho", "sigma")] if outcome.family.has_scale else []
        parameters = with_derived(parameters, [*mills, Derived("tau", "rho")], dependence)
    columns = outcome.columns(design.columns, np.ones((1, len(weight)))) | {"observed": observed}
    if not known.all():
        donors = _donors(known, start[:-1] @ design.columns)
        columns["design"][: len(outcome.design.names)] = outcome.design.columns[:, donors]
        columns["unknown"] = ~known
    joint = Joint(margin_of(outcome.family), copula)
    traits = outcome.traits("heckman", concave=joint.is_normal, separable=True)
    if traits.kind and dependence != 0:
        traits = replace(traits, kind=replace(traits.kind, copula=copula.name))
    return Model(
        likelihood=Heckman((*outcome.widths, len(design.names), 0), joint),
        data=pack(columns, weight, few_calls=traits.starts_near),
        space=space,
        parameters=parameters,
        traits=traits,
        rows=Rows(weight, np.arange(len(weight)), has_sampling_weights),
        means=outcome.means(_measures(outcome, design, joint)),
        sensitivity=sensitivity,
    )
