"""Selection on the outcome itself: P(observed) = inverse link of z'γ + δ·y."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.model import Model, Rows
from jaxsel.models.outcomes.families import Family
from jaxsel.models.outcomes.links import Link
from jaxsel.models.outcomes.regression import Outcome
from jaxsel.models.parameters import Parameters
from jaxsel.models.rowwise import OrthonormalDesign, RowWise
from jaxsel.models.selection.integrals import FEW_ROWS, Rules
from jaxsel.models.selection.missingness import (
    Response,
    Slopes,
    instrument_forms,
    response_parameters,
    working_response,
)
from jaxsel.models.selection.observed import selection_measures
from jaxsel.models.selection.unobserved import log_unobserved, needs_rules, unobserved_mean
from jaxsel.models.sensitivity import Instruments, response_slopes
from jaxsel.models.space import SearchSpace
from jaxsel.numerics import threefry
from jaxsel.numerics.batching import put
from jaxsel.numerics.blocks import Block, Data, pack, put_last
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.matrices import block_diag
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.types import Array


class _Terms(NamedTuple):
    eta: Array
    auxiliary: list[Array]
    intercept: Array  # of the response's predictor, as a function of y
    slope: Array


def _terms(predictors: Predictors, block: Block) -> _Terms:
    eta, *auxiliary, response, slope = predictors
    return _Terms(eta + block["offset"], auxiliary, response - slope * block["centre"], slope)


@dataclass(frozen=True)
class Selection(RowWise):
    """Only blocks with a missing outcome pay for the integral, so those rows are kept last.

    Its rules are most of a program's time to compile. A fit compiles the `usual_rules`, and the
    others only on meeting a point that needs them.
    """

    family: Family
    response_link: Link
    has_few_missing: bool = False
    usual_rules: Rules = "all"
    rules: Rules = "all"

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        terms = _terms(predictors, block)
        y, observed = block["y"], block["observed"]
        if_observed = self.family.quick_log_density(y, terms.eta, *terms.auxiliary)
        if_observed += self.response_link.log_probability(terms.intercept + terms.slope * y, True)
        # Padding repeats the last row, which is a missing one.
        wanted = ~observed & (block["weight"] > 0)
        options = {"refine": block["refine"], "wanted": wanted}
        options |= {"rules": self.rules, "are_few": self.has_few_missing}
        if_missing = jax.lax.cond(
            observed.all(),
            lambda *_: jnp.zeros_like(y),
            partial(log_unobserved, self.family, self.response_link, **options),
            *terms,
        )
        return jnp.where(observed, if_observed, if_missing)

    def derivatives_at(self, coefficients: Array, data: Data) -> Derivatives:
        if self.usual_rules == "all":
            return super().derivatives_at(coefficients, data)
        whole = replace(self, usual_rules="all")
        found = replace(whole, rules=self.usual_rules).derivatives_at(coefficients, data)
        if not (failed := np.isnan(found.value)).any():
            return found
        return put(found, failed, whole.derivatives_at(coefficients[failed], data))

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        terms = _terms(predictors, block)
        outcome_key, response_key = jax.random.split(key)
        y = self.family.sample(outcome_key, terms.eta, *terms.auxiliary)
        chance = self.response_link.inverse(terms.intercept + terms.slope * y)
        observed = threefry.uniform(response_key, y.shape) < chance
        return {"y": jnp.where(observed, y, self.family.safe_value), "observed": observed}

    def simulate(self, key: Array, coefficients: Array, data: Data) -> Data:
        drawn = super().simulate(key, coefficients, data)
        return put_last(drawn, ~drawn.columns["observed"])

    def missing_mean(self, coefficients: Array, block: Block) -> Array:
        terms = _terms(self.predictors(coefficients, block), block)
        mean = unobserved_mean(self.family, self.response_link, *terms)
        return jnp.where(block["observed"], jnp.nan, mean)


def centre_and_spread(outcome: Outcome, space: SearchSpace) -> tuple[float, float]:
    """Of the observed outcomes. A slope on them is measured for each spread."""
    family, observed = outcome.family, ~np.isnan(outcome.y)
    y, weight = outcome.y[observed], outcome.weight[observed]
    centre = np.average(y, weights=weight)
    spread = np.average((y - centre) ** 2, weights=weight) ** 0.5
    if family.linear_mean or family.support == "binary" or spread == 0:
        spread = space.basis[0, 0]
    return centre, spread


def selection(
    outcome: Outcome,
    design: OrthonormalDesign,
    link: Link,
    slopes: Slopes,
    has_instrument: bool,
    has_sampling_weights: bool,
) -> Model:
    """`design` is the response's."""
    family, weight, observed = outcome.family, outcome.weight, ~np.isnan(outcome.y)
    outcome_space = outcome.space()
    centre, spread = centre_and_spread(outcome, outcome_space)
    start = working_response(observed, link.name)
    response = Response.of(design, weight, start, slopes.members, centre, 1 / spread)

    listed, to_natural = outcome.parameters("outcome:")
    listed += response_parameters(design) + slopes.parameters
    forms = instrument_forms(outcome.design, design, weight, len(to_natural), len(listed))
    sensitivity = response_slopes(
        len(listed), slopes.names, 1 / spread, outcome.name, Instruments(has_instrument, forms)
    )
    space = sensitivity.confine(outcome_space.joined(response.space), slopes.values)

    count = len(slopes.names)
    widths = (*outcome.widths, len(response.columns), count if count > 1 else 0)
    columns = outcome.columns(response.columns, slopes.members) | {"observed": observed}
    order = np.argsort(~observed, kind="stable")
    matrix = block_diag(to_natural, response.to_natural)
    of_response = selection_measures(outcome, design, link, count, response.uncentred(design))
    has_few_missing = needs_rules(family) and bool((~observed).sum() <= FEW_ROWS)
    usual_rules: Rules = "all"
    if needs_rules(family) and slopes.values is not None:
        usual_rules = "quickest"
    elif needs_rules(family) and has_instrument and not has_few_missing:
        # A scan over the slopes meets sharp turns. Only a weak likelihood leads it to extremes.
        usual_rules = "direct"
    return Model(
        likelihood=Selection(widths, family, link, has_few_missing, usual_rules),
        data=pack(
            {name: values.take(order, axis=-1) for name, values in columns.items()},
            weight[order],
            {"centre": centre, "refine": np.int8(0)},
        ),
        space=space,
        parameters=Parameters.elementwise(listed, matrix, ~space.free),
        traits=outcome.traits(
            "selection", family.linear_mean and family.concave, separable=True, links=(link.name,)
        ),
        rows=Rows(weight, order, has_sampling_weights),
        means=outcome.means(of_response),
        sensitivity=sensitivity,
    )
