"""Diggle and Kenward's model for repeated normal outcomes with dropout.

The covariance is held as the regression of each visit on the earlier ones, so the visit at which
a subject drops out is one more normal outcome to integrate over.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from scipy.linalg import block_diag

from jaxsel.models.means import Means
from jaxsel.models.model import Chart, Model
from jaxsel.models.parameters import CORRELATION, POSITIVE, REAL, Parameters
from jaxsel.models.response import (
    Response,
    Slopes,
    departure_last,
    join_charts,
    rough_predictor,
    slope_departure,
)
from jaxsel.models.rowwise import Basis
from jaxsel.numerics.jets import Array, Jet, jet_of
from jaxsel.numerics.logistic_normal import log_logistic_normal
from jaxsel.numerics.rows import Block, Rows, map_blocks, pack, sum_blocks, weighted
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, expit, log_expit


def _inverse(lower: Array) -> Array:
    return solve_triangular(lower, jnp.eye(len(lower)), lower=True)


def _whitener(log_sds: Array, regressions: Array) -> Array:
    """The lower-triangular matrix that turns residuals into independent standard normals."""
    count = len(log_sds)
    places = np.zeros((count, count), int)
    places[np.tril_indices(count, -1)] = 1 + np.arange(len(regressions))
    lower = jnp.concatenate([jnp.zeros(1), regressions])[places]
    return (np.eye(count) - lower) * jnp.exp(-log_sds)[:, None]


class _Terms(NamedTuple):
    """Arrays of shape (visits, subjects), with one fewer visit for `response`."""

    means: Array
    whitener: Array  # (visits, visits), and subjects too if their gaps differ
    response: Array
    psi: Array
    delta: Array

    def whiten(self, residuals: Array) -> tuple[Array, Array]:
        """Standardised innovations, and each visit's precision given the earlier ones."""
        if self.whitener.ndim == 2:
            return self.whitener @ residuals, jnp.diag(self.whitener)[:, None]
        return (self.whitener * residuals).sum(1), jnp.diagonal(self.whitener).T

    def colour(self, innovations: Array) -> Array:
        if self.whitener.ndim == 2:
            return _inverse(self.whitener) @ innovations
        return (jax.vmap(_inverse, 2, 2)(self.whitener) * innovations).sum(1)


@dataclass(frozen=True)
class DiggleKenward:
    has_gaps: bool

    def _terms(self, coefficients: Array, block: Block) -> _Terms:
        visits = len(block["y"])
        sizes = [
            len(block["design"]),
            visits,
            visits * (visits - 1) // 2,
            len(block["response"]),
            1,
        ]
        beta, log_sds, regressions, gamma, psi, delta = jnp.split(coefficients, np.cumsum(sizes))
        whitener = _whitener(log_sds, regressions)
        if self.has_gaps:
            factor = _inverse(whitener)
            covariance = factor @ factor.T

            def without(gaps: Array) -> Array:
                masked = jnp.where(gaps | gaps[:, None], jnp.eye(visits), covariance)
                return _inverse(jnp.linalg.cholesky(masked))

            whitener = jax.vmap(without, out_axes=2)(block["patterns"])[..., block["pattern"]]
        means = jnp.tensordot(beta, block["design"], 1)
        response = jnp.tensordot(gamma, block["response"], 1)
        return _Terms(means, whitener, response, psi[0], jnp.tensordot(delta, block["members"], 1))

    def _dropout(self, terms: _Terms, block: Block) -> tuple[Array, ...]:
        y, seen = block["y"] - block["centre"], block["seen"]
        innovations, precision = terms.whiten(jnp.where(seen, block["y"] - terms.means, 0.0))
        history = terms.response + terms.psi * y[:-1]
        leaves = seen[:-1] & ~seen[1:] & ~block["gap"][1:]
        expected = (terms.means - innovations / precision)[1:] - block["centre"]
        centre = jnp.where(leaves, history + terms.delta * expected, 0.0).sum(0)
        spread = jnp.where(leaves, terms.delta / precision[1:], 0.0).sum(0)
        return innovations, precision, history + terms.delta * y[1:], leaves, centre, spread

    def _subjects(self, coefficients: Array, block: Block) -> Array:
        terms, seen = self._terms(coefficients, block), block["seen"]
        innovations, precision, staying, leaves, centre, spread = self._dropout(terms, block)
        density = jnp.log(precision) - 0.5 * innovations**2 - LOG_ROOT_TWO_PI
        return (
            jnp.where(seen, density, 0.0).sum(0)
            + jnp.where(seen[:-1] & seen[1:], log_expit(staying), 0.0).sum(0)
            + jnp.where(leaves.any(0), log_logistic_normal(centre, spread, block["refine"][0]), 0.0)
        )

    def __call__(self, coefficients: Array, rows: Rows) -> Jet:
        def block_jet(block: Block) -> Jet:
            return jet_of(
                lambda c: weighted(self._subjects(c, block), block["weight"]).sum(), coefficients
            )

        return sum_blocks(block_jet, rows, [coefficients.shape * order for order in range(3)])

    def scores(self, coefficients: Array, rows: Rows) -> Array:
        gradients = map_blocks(lambda block: jax.jacfwd(self._subjects)(coefficients, block), rows)
        return gradients.reshape(-1, len(coefficients))

    def simulate(self, key: Array, coefficients: Array, rows: Rows) -> Rows:
        def draw(key: Array, block: Block) -> dict[str, Array]:
            terms, gap = self._terms(coefficients, block), block["gap"]
            outcome_key, response_key = jax.random.split(key)
            y = terms.means + terms.colour(jax.random.normal(outcome_key, gap.shape))
            centred = y - block["centre"]
            chance = expit(terms.response + terms.psi * centred[:-1] + terms.delta * centred[1:])
            # Gaps are kept where they were, and nobody leaves where the likelihood has no term.
            stays = (jax.random.uniform(response_key, chance.shape) < chance) | gap[:-1] | gap[1:]
            present = jnp.cumprod(jnp.concatenate([jnp.ones_like(stays[:1]), stays]), axis=0) > 0
            return {"y": jnp.where(present & ~gap, y, 0.0), "seen": present & ~gap}

        keys = jax.random.split(key, len(rows.columns["weight"]))
        return rows.replace(**jax.vmap(draw)(keys, rows.columns))

    def population(self, rows: Rows) -> tuple[Self, Rows]:
        return self, rows.trimmed()

    def imputed(self, coefficients: Array, rows: Rows) -> Array:
        def means(block: Block) -> Array:
            terms, seen = self._terms(coefficients, block), block["seen"]
            innovations, _, _, leaves, centre, spread = self._dropout(terms, block)
            # Stein's identity gives the innovation expected of those who leave.
            tilt = spread * jax.grad(lambda m: log_logistic_normal(m, spread).sum())(centre)
            known = jnp.where(seen, innovations, 0.0).at[1:].add(leaves * tilt)
            return jnp.where(seen | block["gap"], jnp.nan, terms.means + terms.colour(known)).T

        return map_blocks(means, rows).reshape(-1, rows.columns["y"].shape[1])


@dataclass(frozen=True)
class _WithCovariance:
    """Reports standard deviations and correlations in place of the regressions."""

    first: int
    visits: int

    def __call__(self, coefficients: Array, matrix: Array) -> Array:
        edges = np.cumsum([self.first, self.visits, self.visits * (self.visits - 1) // 2])
        beta, log_sds, regressions, rest = jnp.split(matrix @ coefficients, edges)
        factor = _inverse(_whitener(log_sds, regressions))
        sds = jnp.linalg.norm(factor, axis=1)
        correlations = (factor @ factor.T / jnp.outer(sds, sds))[np.tril_indices(self.visits, -1)]
        return jnp.concatenate([beta, sds, correlations, rest])


def find_gaps(seen: Array) -> Array:
    """Visits missed before a later observed one, for an array of (visits, subjects)."""
    return ~seen & np.logical_or.accumulate(seen[::-1])[::-1]


def response_terms(seen: Array) -> Array:
    """Which visits after the first add a term for staying or leaving."""
    return seen[:-1] & ~find_gaps(seen)[1:]


def diggle_kenward(
    y: Array, visits: list[str], outcome: Basis, basis: Basis, slopes: Slopes, has_instrument: bool
) -> Model:
    """`y` is (visits, subjects), and so are the design lines. `basis` starts at visit two."""
    seen, (count, subjects) = ~np.isnan(y), y.shape
    y, gap, size = np.where(seen, y, 0.0), find_gaps(seen), len(outcome.names)
    beta = outcome.project(y.ravel(), seen.ravel())
    residuals = np.where(seen, y - (beta @ outcome.lines).reshape(y.shape), 0.0)
    spread = np.sqrt((residuals**2).sum() / seen.sum()) or 1.0
    pairs = list(zip(*np.tril_indices(count, -1), strict=True))
    origin = np.r_[beta, np.full(count, np.log(spread)), np.zeros(len(pairs))]
    chart = Chart(origin, np.diag(np.r_[np.full(size, spread), np.ones(count + len(pairs))]))

    members = np.tile(np.concatenate([np.ones((1, subjects)), slopes.members]), count - 1)
    both, centre = Slopes(("psi", *slopes.names), members, None), y[seen].mean()
    start = rough_predictor(seen[1:].ravel(), "logit")
    response = Response.of(basis, response_terms(seen).ravel(), start, both, centre, 1 / spread)

    names = [(f"outcome:{name}", REAL) for name in outcome.names]
    names += [(f"sigma[{visit}]", POSITIVE) for visit in visits]
    names += [(f"corr[{visits[k]},{visits[j]}]", CORRELATION) for j, k in pairs]
    names += response.names
    report = block_diag(outcome.to_natural, np.eye(count + len(pairs)), response.report)
    space = departure_last(
        len(names), slope_departure(len(names), slopes.names, 1 / spread), slopes.values
    )
    patterns, pattern = np.unique(gap.T @ (1 << np.arange(count)), return_inverse=True)
    patterns = np.resize(patterns, 1 << (len(patterns) - 1).bit_length())
    rows = pack(
        {
            "design": outcome.lines.reshape(-1, count, subjects),
            "response": response.lines.reshape(-1, count - 1, subjects),
            "members": slopes.members,
            "y": y,
            "seen": seen,
            "gap": gap,
            "pattern": pattern,
            "centre": np.full(subjects, centre),
            "refine": np.zeros(subjects, np.int8),
            "weight": np.ones(subjects),
        }
    )
    masks = (patterns[:, None] >> np.arange(count)) & 1 > 0
    parameters = Parameters.linear(names, report, ~space["free"])
    return Model(
        likelihood=DiggleKenward(bool(gap.any())),
        rows=rows.replace(patterns=jax.device_put(np.tile(masks, (len(rows.columns["y"]), 1, 1)))),
        chart=join_charts(chart, response.chart),
        parameters=replace(parameters, function=_WithCovariance(size, count)),
        nobs=subjects,
        concave=True,
        separable=True,
        has_instrument=has_instrument,
        means=Means((size,), (outcome.to_natural,), REAL, None),
        **space,
    )
