"""Heckman's model: probit selection whose error is correlated with the outcome's."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.models.families import Family
from jaxsel.models.missingness import instrument_forms, response_parameters, working_response
from jaxsel.models.model import Model, Rows
from jaxsel.models.observed import heckman_measures, heckman_observed_mean
from jaxsel.models.parameters import CORRELATION, REAL, Elementwise, Parameter, Parameters
from jaxsel.models.regression import Outcome
from jaxsel.models.rowwise import OrthonormalDesign, RowWise
from jaxsel.models.sensitivity import Instruments, response_correlation
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.blocks import Block, pack
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.quadrature.bivariate import log_bivariate_ndtr
from jaxsel.numerics.special import log_ndtr
from jaxsel.numerics.types import Array

# Propensities that agree to this many decimals differ only by rounding.
_TIE_DIGITS = 9


@dataclass(frozen=True)
class Heckman(RowWise):
    """Predictors are the outcome's, log sigma if it is normal, the response's, and atanh(rho)."""

    family: Family

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        eta, *log_sigma, response, atanh_rho = predictors
        y, observed = block["y"], block["observed"]
        if not log_sigma:
            sign = 2 * y - 1
            both = log_bivariate_ndtr(sign * eta, response, sign * atanh_rho)
            return jnp.where(observed, both, log_ndtr(-response))
        residual = (y - eta) * jnp.exp(-log_sigma[0])
        given_y = response * jnp.cosh(atanh_rho) + residual * jnp.sinh(atanh_rho)
        density = jnp.where(observed, self.family.log_density(y, eta, *log_sigma), 0.0)
        return density + log_ndtr(jnp.where(observed, given_y, -response))

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        eta, *log_sigma, response, atanh_rho = predictors
        error, own = jax.random.normal(key, (2, *eta.shape))
        observed = response + jnp.tanh(atanh_rho) * error + own / jnp.cosh(atanh_rho) > 0
        y = eta + jnp.exp(log_sigma[0]) * error if log_sigma else (eta + error > 0).astype(float)
        return {"y": jnp.where(observed, y, 0.0), "observed": observed}

    def missing_mean(self, coefficients: Array, block: Block) -> Array:
        eta, *log_sigma, response, atanh_rho = self.predictors(coefficients, block)
        mean = heckman_observed_mean((eta, *log_sigma, -response, -atanh_rho), block, False)
        return jnp.where(block["observed"] | block.get("unknown", False), jnp.nan, mean)


@dataclass(frozen=True)
class _WithLambda:
    """Appends rho * sigma, the coefficient of the inverse Mills ratio."""

    others: Elementwise
    sigma_index: int

    def __call__(self, coefficients: Array, matrix: Array) -> Array:
        values = self.others(coefficients, matrix)
        return jnp.append(values, values[-1] * values[self.sigma_index])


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
    rho: float | None,
    has_instrument: bool,
    has_sampling_weights: bool,
    known: np.ndarray,
) -> Model:
    """`design` is the response's. `known` marks the rows that have the outcome's covariates.

    The likelihood reads no other row's. But a simulation may observe such a row, so it is given
    those of a row that is as likely to be observed: given that chance, the model makes the
    covariates independent of being observed.
    """
    weight, observed = outcome.weight, ~np.isnan(outcome.y)
    listed, to_natural = outcome.parameters("outcome:")
    listed += [*response_parameters(design), Parameter("rho", CORRELATION, "sensitivity")]
    forms = instrument_forms(outcome.design, design, weight * known, len(to_natural), len(listed))
    sensitivity = response_correlation(
        len(listed), outcome.name, Instruments(has_instrument, forms)
    )
    start = np.r_[design.project(working_response(observed, "probit"), weight), 0.0]
    space = outcome.space().joined(SearchSpace.around(start, np.eye(len(start))))
    space = sensitivity.confine(space, None if rho is None else np.array([rho]))

    matrix = block_diag(to_natural, design.to_natural, 1.0)
    parameters = Parameters.elementwise(listed, matrix, ~space.free)
    if outcome.family.has_scale:
        parameters = replace(
            parameters,
            layout=(*parameters.layout, ("lambda", ())),
            bounds=(*parameters.bounds, REAL),
            roles=(*parameters.roles, "derived"),
            fixed=np.append(parameters.fixed, rho == 0),
            transform=_WithLambda(Elementwise(parameters.bounds), len(outcome.design.names)),
        )
    columns = outcome.columns(design.columns, np.ones((1, len(weight)))) | {"observed": observed}
    if not known.all():
        donors = _donors(known, start[:-1] @ design.columns)
        columns["design"][: len(outcome.design.names)] = outcome.design.columns[:, donors]
        columns["unknown"] = ~known
    return Model(
        likelihood=Heckman((*outcome.widths, len(design.names), 0), outcome.family),
        data=pack(columns, weight),
        space=space,
        parameters=parameters,
        traits=outcome.traits("heckman", concave=True, separable=True),
        rows=Rows(weight, np.arange(len(weight)), has_sampling_weights),
        means=outcome.means(heckman_measures(outcome, design)),
        sensitivity=sensitivity,
    )
