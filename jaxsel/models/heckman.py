"""Heckman's model: probit selection whose error is correlated with the outcome's."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.models.families import Family
from jaxsel.models.model import Chart, Departure, Model
from jaxsel.models.parameters import CORRELATION, REAL, Elementwise, Parameters
from jaxsel.models.regression import Outcome
from jaxsel.models.response import departure_last, instrument_forms, join_charts, rough_predictor
from jaxsel.models.rowwise import Basis, RowWise
from jaxsel.numerics.bivariate import log_bivariate_ndtr
from jaxsel.numerics.jets import Array
from jaxsel.numerics.rows import Block, Rows, map_blocks, pack, predictors
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, log_ndtr

# In atanh(rho): correlations of 0.46, 0.80, 0.95, 0.993 and on.
SCAN_RADII = np.array([0.5, 1.1, 1.85, 2.8, 3.8, 4.8, 5.8, 6.9, 8.0])


@dataclass(frozen=True)
class Heckman(RowWise):
    """Predictors are the outcome's, log sigma if it is normal, the response's, and atanh(rho)."""

    family: Family

    def row(self, predictors: tuple[Array, ...], block: Block) -> Array:
        eta, *extras, response, angle = predictors
        y, seen = block["y"], block["seen"]
        if not extras:
            sign = 2 * y - 1
            both = log_bivariate_ndtr(sign * eta, response, sign * angle)
            return jnp.where(seen, both, log_ndtr(-response))
        residual = (y - eta) * jnp.exp(-extras[0])
        given_y = response * jnp.cosh(angle) + residual * jnp.sinh(angle)
        density = jnp.where(seen, self.family.log_density(y, eta, *extras), 0.0)
        return density + log_ndtr(jnp.where(seen, given_y, -response))

    def draw(self, key: Array, predictors: tuple[Array, ...], block: Block) -> dict[str, Array]:
        eta, *extras, response, angle = predictors
        error, own = jax.random.normal(key, (2, *eta.shape))
        seen = response + jnp.tanh(angle) * error + own / jnp.cosh(angle) > 0
        y = eta + jnp.exp(extras[0]) * error if extras else (eta + error > 0).astype(float)
        return {"y": jnp.where(seen, y, 0.0), "seen": seen}

    def imputed(self, coefficients: Array, rows: Rows) -> Array:
        def means(block: Block) -> Array:
            eta, *extras, response, angle = predictors(self.widths, coefficients, block["design"])
            if extras:
                mills = jnp.exp(-0.5 * response**2 - LOG_ROOT_TWO_PI - log_ndtr(-response))
                mean = eta - jnp.tanh(angle) * jnp.exp(extras[0]) * mills
            else:
                both = log_bivariate_ndtr(eta, -response, -angle * jnp.ones_like(eta))
                mean = jnp.exp(both - log_ndtr(-response))
            return jnp.where(block["seen"], jnp.nan, mean)

        return map_blocks(means, rows).ravel()


@dataclass(frozen=True)
class _WithLambda:
    """Appends rho * sigma, the coefficient of the inverse Mills ratio."""

    others: Elementwise
    sigma: int

    def __call__(self, coefficients: Array, matrix: Array) -> Array:
        values = self.others(coefficients, matrix)
        return jnp.append(values, values[-1] * values[self.sigma])


def heckman(outcome: Outcome, basis: Basis, rho: float | None, has_instrument: bool) -> Model:
    weight, seen = outcome.weight, ~np.isnan(outcome.y)
    names, report = outcome.report("outcome:")
    names += [*((f"response:{name}", REAL) for name in basis.names), ("rho", CORRELATION)]
    departure = Departure(np.array([len(names) - 1]), ("rho",), SCAN_RADII, 1.0, True)
    space = departure_last(len(names), departure, None if rho is None else np.array([rho]))
    start = np.r_[basis.project(rough_predictor(seen, "probit"), weight), 0.0]
    parameters = Parameters.linear(names, block_diag(report, basis.to_natural, 1.0), ~space["free"])
    if outcome.family.extras:
        parameters = replace(
            parameters,
            layout=(*parameters.layout, ("lambda", ())),
            ranges=(*parameters.ranges, REAL),
            fixed=np.append(parameters.fixed, rho == 0),
            function=_WithLambda(Elementwise(parameters.ranges), len(outcome.basis.names)),
            derived=1,
        )
    return Model(
        likelihood=Heckman((*outcome.widths, len(basis.names), 0), outcome.family),
        rows=pack(outcome.columns(basis.lines, np.ones((1, len(seen)))) | {"seen": seen}),
        chart=join_charts(outcome.chart(), Chart(start, np.eye(len(start)))),
        parameters=parameters,
        nobs=round(weight.sum()),
        concave=True,
        separable=True,
        has_instrument=has_instrument,
        instruments=instrument_forms(outcome.basis, basis, weight, len(report), len(names)),
        means=outcome.means(),
        **space,
    )
