"""Selection on the outcome itself: P(observed) = inverse link of z'γ + δ·y."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.models.families import Family
from jaxsel.models.links import Link
from jaxsel.models.model import Model
from jaxsel.models.parameters import Parameters
from jaxsel.models.regression import Outcome
from jaxsel.models.response import (
    Response,
    Slopes,
    departure_last,
    instrument_forms,
    join_charts,
    rough_predictor,
    slope_departure,
)
from jaxsel.models.rowwise import Basis, RowWise, missing_last
from jaxsel.models.unobserved import log_unobserved, unobserved_mean
from jaxsel.numerics.jets import Array
from jaxsel.numerics.rows import Block, Rows, map_blocks, pack, predictors


@dataclass(frozen=True)
class Selection(RowWise):
    family: Family
    response_link: Link

    def _parts(self, values: tuple[Array, ...], block: Block) -> tuple[Array, ...]:
        eta, *extras, response, slope = values
        return eta + block["offset"], extras, response - slope * block["centre"], slope

    def row(self, predictors: tuple[Array, ...], block: Block) -> Array:
        eta, extras, intercept, slope = parts = self._parts(predictors, block)
        y, seen = block["y"], block["seen"]
        observed = self.family.log_density(y, eta, *extras)
        observed += self.response_link.log_probability(intercept + slope * y, True)
        missing = jax.lax.cond(
            seen.all(),
            lambda *_: jnp.zeros_like(y),
            partial(log_unobserved, self.family, self.response_link, refine=block["refine"][0]),
            *parts,
        )
        return jnp.where(seen, observed, missing)

    def draw(self, key: Array, predictors: tuple[Array, ...], block: Block) -> dict[str, Array]:
        eta, extras, intercept, slope = self._parts(predictors, block)
        outcome_key, response_key = jax.random.split(key)
        y = self.family.sample(outcome_key, eta, *extras)
        chance = self.response_link.inverse(intercept + slope * y)
        seen = jax.random.uniform(response_key, y.shape) < chance
        return {"y": jnp.where(seen, y, self.family.safe_value), "seen": seen}

    def arrange(self, rows: Rows) -> Rows:
        return missing_last(rows)

    def imputed(self, coefficients: Array, rows: Rows) -> Array:
        def means(block: Block) -> Array:
            parts = self._parts(predictors(self.widths, coefficients, block["design"]), block)
            mean = unobserved_mean(self.family, self.response_link, *parts)
            return jnp.where(block["seen"], jnp.nan, mean)

        return map_blocks(means, rows).ravel()


def selection(
    outcome: Outcome, basis: Basis, link: Link, slopes: Slopes, has_instrument: bool
) -> Model:
    family, weight, seen = outcome.family, outcome.weight, ~np.isnan(outcome.y)
    outcome_chart = outcome.chart()
    centre = np.average(outcome.y[seen], weights=weight[seen])
    spread = np.average((outcome.y[seen] - centre) ** 2, weights=weight[seen]) ** 0.5
    if family.linear_mean or family.name == "binomial" or spread == 0:
        spread = outcome_chart.basis[0, 0]
    response = Response.of(
        basis, weight, rough_predictor(seen, link.name), slopes, centre, 1 / spread
    )

    names, report = outcome.report("outcome:")
    names += response.names
    count, order = len(slopes.names), np.argsort(~seen, kind="stable")
    widths = (*outcome.widths, len(response.lines), count if count > 1 else 0)
    columns = outcome.columns(response.lines, slopes.members) | {
        "seen": seen,
        "centre": np.full(len(seen), centre),
        "refine": np.zeros(len(seen), np.int8),
    }
    space = departure_last(
        len(names), slope_departure(len(names), slopes.names, 1 / spread), slopes.values
    )
    return Model(
        likelihood=Selection(widths, family, link),
        rows=pack({name: values.take(order, axis=-1) for name, values in columns.items()}),
        chart=join_charts(outcome_chart, response.chart),
        parameters=Parameters.linear(names, block_diag(report, response.report), ~space["free"]),
        nobs=round(weight.sum()),
        concave=family.name == "gaussian" and family.concave,
        separable=True,
        has_instrument=has_instrument,
        instruments=instrument_forms(outcome.basis, basis, weight, len(report), len(names)),
        means=outcome.means(),
        order=order,
        **space,
    )
