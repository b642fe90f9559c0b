"""Diggle and Kenward's dropout, for outcomes of any family that are independent given the effects.

A subject has a row for each visit, and then a copy of the visit at which they drop out. Only that
copy has an integral over a missing outcome, so only one layer of rows pays for it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.errors import DataError
from jaxsel.models.likelihood import MAX_SIMULATED_CELLS
from jaxsel.models.means import Means, Measure
from jaxsel.models.model import Model, Rows
from jaxsel.models.outcomes.families import Family
from jaxsel.models.outcomes.links import LINKS
from jaxsel.models.outcomes.regression import Outcome
from jaxsel.models.parameters import Parameter, Parameters
from jaxsel.models.random_effects.likelihood import RandomEffects
from jaxsel.models.random_effects.model import integrated
from jaxsel.models.random_effects.structure import Effects
from jaxsel.models.repeated.diggle_kenward import response_terms
from jaxsel.models.repeated.subjects import find_gaps
from jaxsel.models.rowwise import OrthonormalDesign, RowWise
from jaxsel.models.selection.missingness import (
    Response,
    Slopes,
    response_parameters,
    working_response,
)
from jaxsel.models.selection.model import centre_and_spread
from jaxsel.models.selection.unobserved import log_unobserved, unobserved_mean
from jaxsel.models.sensitivity import Instruments, response_slopes
from jaxsel.models.space import SearchSpace
from jaxsel.numerics import threefry
from jaxsel.numerics.blocks import Block, Data, pack
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.quadrature.groups import LANES, out_of_layers
from jaxsel.numerics.special import expit, log_expit
from jaxsel.numerics.types import Array

_LINK = LINKS["logit"]


class _Terms(NamedTuple):
    eta: Array
    auxiliary: list[Array]
    intercept: Array  # of the log-odds of staying, as a function of y
    slope: Array


@dataclass(frozen=True)
class Visits(RowWise):
    """The predictors after the outcome's are z'γ, ψ and δ. Without dropout there is only δ.

    A row is `observed` or in a `gap`; it `stays` if it and the last are observed, and `leaves` if
    it is the copy of a visit at which the subject drops out. `previous` is the last outcome.
    """

    family: Family
    count: int
    has_dropout: bool

    def _terms(self, predictors: Predictors, block: Block) -> _Terms:
        eta, *auxiliary = predictors[: 1 + len(self.family.auxiliary)]
        if not self.has_dropout:
            return _Terms(eta, auxiliary, jnp.zeros(()), predictors[-1])
        response, psi, slope = predictors[-3:]
        intercept = response + psi * (block["previous"] - block["centre"]) - slope * block["centre"]
        return _Terms(eta, auxiliary, intercept, slope)

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        terms, y = self._terms(predictors, block), block["y"]
        loglik = self.family.log_density(y, terms.eta, *terms.auxiliary)
        loglik = jnp.where(block["observed"], loglik, 0.0)
        if not self.has_dropout:
            return loglik
        loglik += jnp.where(block["stays"], log_expit(terms.intercept + terms.slope * y), 0.0)
        leaving = jax.lax.cond(
            block["leaves"].any(),
            lambda *own: log_unobserved(self.family, _LINK, *own, refine=block["refine"]),  # type: ignore[misc]
            lambda *_: jnp.zeros_like(y),
            *terms,
        )
        return jnp.where(block["leaves"], leaving, loglik)

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        """The outcome, as if every visit took place."""
        terms = self._terms(predictors, block)
        return {"y": self.family.sample(key, terms.eta, *terms.auxiliary)}

    def chance_of_staying(self, coefficients: Array, block: Block) -> Array:
        terms = self._terms(self.predictors(coefficients, block), block)
        return expit(terms.intercept + terms.slope * block["y"])

    def missing_mean(self, coefficients: Array, block: Block) -> Array:
        terms = self._terms(self.predictors(coefficients, block), block)
        mean = self.family.mean(terms.eta, *terms.auxiliary)
        if self.has_dropout:
            mean = jax.lax.cond(
                block["leaves"].any(),
                lambda: jnp.where(
                    block["leaves"], unobserved_mean(self.family, _LINK, *terms), mean
                ),
                lambda: mean,
            )
        return jnp.where(block["observed"] | block["gap"], jnp.nan, mean)


def _history(
    y: Array, observed: Array, gap: Array, safe_value: float
) -> tuple[dict[str, Array], Array]:
    """From (subjects, visits), the columns that follow from the outcomes, and each row's visit."""
    xp, count = y.__array_namespace__(), y.shape[1]
    y, none = xp.where(observed, y, safe_value), xp.zeros_like(observed[:, :1])
    was_observed = xp.concatenate([none, observed[:, :-1]], axis=1)
    leaves = was_observed & ~observed & ~gap
    every = xp.broadcast_to(np.arange(count), y.shape)
    visits = xp.concatenate([every, leaves.argmax(1)[:, None]], axis=1)
    columns = {
        "y": xp.take_along_axis(y, visits, 1),
        "previous": xp.take_along_axis(y, xp.maximum(visits - 1, 0), 1),
        "observed": xp.concatenate([observed, none], axis=1),
        "stays": xp.concatenate([was_observed & observed, none], axis=1),
        "gap": xp.concatenate([gap, none], axis=1),
        "leaves": xp.concatenate([xp.zeros_like(observed), leaves.any(1)[:, None]], axis=1),
    }
    return columns, visits


class RandomDropout(RandomEffects):
    rows: Visits

    def _slots(self, data: Data) -> Array:
        """By subject and row. Those of a subject who is only padding are out of range."""
        slot, width = data.shared["layout"].slot, self.rows.count + 1
        slots = slot[: len(slot) // width * width].reshape(-1, width)
        return jnp.where(np.arange(len(slots))[:, None] < data.shared["n_groups"], slots, len(slot))

    def simulate(self, key: Array, coefficients: Array, data: Data) -> Data:
        for_outcomes, for_staying = jax.random.split(key)
        layers, slots = (
            super().simulate(for_outcomes, coefficients, data).shared["layers"],
            self._slots(data),
        )
        y, gap, design = (out_of_layers(layers[k], slots[:, :-1]) for k in ("y", "gap", "design"))
        observed = ~gap
        if self.rows.has_dropout:
            later = design[..., 1:].swapaxes(0, 1)
            block = {"design": later, "y": y[:, 1:], "previous": y[:, :-1]}
            chance = self.rows.chance_of_staying(coefficients, data.shared | block)
            # Gaps are kept where they were, and nobody leaves where the likelihood has no term.
            stays = (
                (threefry.uniform(for_staying, chance.shape) < chance) | gap[:, :-1] | gap[:, 1:]
            )
            observed &= jnp.pad(
                jnp.cumsum(~stays, axis=1) == 0, ((0, 0), (1, 0)), constant_values=True
            )
        columns, visits = _history(y, observed, gap, self.rows.family.safe_value)
        sources = jnp.take_along_axis(slots, visits[:, -1:], 1)[:, 0]

        def written(name: str, places: Array, values: Array) -> Array:
            return layers[name].at[places // LANES, ..., places % LANES].set(values, mode="drop")

        new = {name: written(name, slots, values) for name, values in columns.items()}
        for name in ("design", "effects"):
            new[name] = written(name, slots[:, -1], out_of_layers(layers[name], sources).T)
        return data.with_shared(layers=layers | new)

    def missing_means(self, coefficients: Array, data: Data) -> Array:
        """By subject and visit."""
        slots = self._slots(data)
        means = super().missing_means(coefficients, data)[: slots.size].reshape(slots.shape)
        is_missing = ~jnp.isnan(means[:, :-1])
        is_first = is_missing & (jnp.cumsum(is_missing, axis=1) == 1)
        return jnp.where(is_first, means[:, -1:], means[:, :-1])


def _depends_on_history(measure: Measure) -> Means:
    raise DataError(
        f"of={measure!r} is not available with random effects and dropout, where being observed at "
        "a visit depends on all the outcomes before it. Fit js.selection to the one visit."
    )


def _response(
    staying: OrthonormalDesign | None,
    observed: np.ndarray,
    weight: np.ndarray,
    slopes: Slopes,
    *scale: float,
) -> tuple[Response, list[np.ndarray]]:
    """With the designs of its predictors, by subject and visit. `scale` is a centre and a unit."""
    (subjects, count), own = observed.shape, np.eye(len(slopes.names))
    members = np.repeat(slopes.members, count, 1)
    if staying is None:
        return Response(np.zeros(0), SearchSpace.around(own[0] * 0, own * scale[1]), own), [members]
    # Everyone has the slope psi on the last outcome.
    everyone = np.repeat(np.concatenate([np.ones((1, subjects)), slopes.members]), count - 1, 1)
    start = working_response(observed[:, 1:].ravel(), "logit")
    at_risk = (response_terms(observed) * weight[:, None]).ravel()
    response = Response.of(staying, at_risk, start, everyone, *scale)
    later = response.columns.reshape(-1, subjects, count - 1)
    columns = np.pad(later, ((0, 0), (0, 0), (1, 0))).reshape(len(later), -1)
    return response, [columns, np.ones((1, subjects * count)), members]


def subject_of_unit(observed: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A subject with an outcome has as many units as their weight."""
    copies = (weight * observed.any(1)).round().astype(int)
    if copies.sum() * observed.shape[1] > MAX_SIMULATED_CELLS // LANES:
        raise DataError(
            f"The weights stand for {copies.sum():,} subjects, too many to give each their "
            "own random effects."
        )
    return np.repeat(np.arange(len(copies)), copies)


def random_dropout(
    outcome: Outcome,
    effects: Effects,
    count: int,
    staying: OrthonormalDesign | None,
    slopes: Slopes,
    has_instrument: bool,
) -> Model:
    """`outcome` and `effects` have a row for each subject at each of `count` visits.

    `staying` has one for each after the first, and is None if nobody drops out.
    """
    family, y, weight = outcome.family, outcome.y.reshape(-1, count), outcome.weight[::count]
    observed, outcome_space = ~np.isnan(y), outcome.space()
    centre, spread = centre_and_spread(outcome, outcome_space)
    response, designs = _response(staying, observed, weight, slopes, centre, 1 / spread)
    listed, to_natural = outcome.parameters("outcome:")
    if staying is not None:
        listed += [*response_parameters(staying), Parameter("psi")]
    listed += slopes.parameters
    instruments = Instruments(has_instrument)
    sensitivity = response_slopes(len(listed), slopes.names, 1 / spread, outcome.name, instruments)
    space = sensitivity.confine(outcome_space.joined(response.space), slopes.values)

    subjects = subject_of_unit(observed, weight)
    history, visits = _history(
        y[subjects], observed[subjects], find_gaps(observed[subjects]), family.safe_value
    )
    rows = (subjects[:, None] * count + visits).ravel()
    columns: dict[str, Any] = {name: values.ravel() for name, values in history.items()}
    columns["design"] = outcome.columns(*designs)["design"][:, rows]
    widths = [len(each) for each in designs[:-2]] + [0] * (staying is not None)
    widths.append(len(slopes.names) if len(slopes.names) > 1 else 0)
    matrix = block_diag(to_natural, response.to_natural)
    given = Model(
        likelihood=Visits((*outcome.widths, *widths), family, count, staying is not None),
        data=pack(columns, np.ones(len(rows)), {"centre": centre}, spare=False, on_device=False),
        space=space,
        parameters=Parameters.elementwise(listed, matrix, ~space.free),
        traits=outcome.traits(
            "diggle_kenward", family.concave, separable=True, links=(_LINK.name,)
        ),
        rows=Rows(weight, subjects),
        means=outcome.means(_depends_on_history),
        sensitivity=sensitivity,
    )
    codes = np.repeat(np.arange(len(subjects)), count + 1)
    own = effects._replace(design=effects.design[:, rows], codes=codes)
    return integrated(given, own, ("outcome",), RandomDropout)
