"""Diggle and Kenward's model for repeated normal outcomes with dropout. A unit is a subject.

The covariance is held as the regression of each visit on the earlier ones, so the visit at which
a subject drops out is one more normal outcome to integrate over.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from scipy.linalg import block_diag

from jaxsel.models.likelihood import Likelihood
from jaxsel.models.means import Means
from jaxsel.models.missingness import Response, Slopes, response_parameters, working_response
from jaxsel.models.model import Kind, Model, Rows, Traits
from jaxsel.models.parameters import CORRELATION, POSITIVE, REAL, Parameter, Parameters
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.sensitivity import Instruments, response_slopes
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.blocks import Block, Data, pack
from jaxsel.numerics.quadrature.logistic_normal import log_logistic_normal
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, expit, log_expit
from jaxsel.numerics.types import Array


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


class _Dropout(NamedTuple):
    innovations: Array
    precision: Array
    staying: Array  # the log-odds, at each visit after the first
    leaves: Array  # whether the subject drops out there
    # The mean and standard deviation of those log-odds at the visit of dropout.
    centre: Array
    spread: Array


def _dropout(terms: _Terms, block: Block) -> _Dropout:
    y, observed = block["y"] - block["centre"], block["observed"]
    innovations, precision = terms.whiten(jnp.where(observed, block["y"] - terms.means, 0.0))
    history = terms.response + terms.psi * y[:-1]
    leaves = observed[:-1] & ~observed[1:] & ~block["gap"][1:]
    expected = (terms.means - innovations / precision)[1:] - block["centre"]
    centre = jnp.where(leaves, history + terms.delta * expected, 0.0).sum(0)
    spread = jnp.where(leaves, terms.delta / precision[1:], 0.0).sum(0)
    return _Dropout(innovations, precision, history + terms.delta * y[1:], leaves, centre, spread)


@dataclass(frozen=True)
class DiggleKenward(Likelihood):
    """Without dropout the chance of staying is estimated as one at any δ, so it has no term."""

    has_gaps: bool
    has_dropout: bool

    def _terms(self, coefficients: Array, block: Block) -> _Terms:
        visits = len(block["y"])
        sizes = [
            len(block["design"]),
            visits,
            visits * (visits - 1) // 2,
            len(block["response"]) if self.has_dropout else 0,
            int(self.has_dropout),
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
        response = jnp.tensordot(gamma, block["response"], 1) if self.has_dropout else jnp.zeros(())
        return _Terms(
            means, whitener, response, psi.sum(), jnp.tensordot(delta, block["members"], 1)
        )

    def unit_loglik(self, coefficients: Array, block: Block) -> Array:
        dropout, observed = _dropout(self._terms(coefficients, block), block), block["observed"]
        density = jnp.log(dropout.precision) - 0.5 * dropout.innovations**2 - LOG_ROOT_TWO_PI
        outcomes = jnp.where(observed, density, 0.0).sum(0)
        if not self.has_dropout:
            return outcomes
        leaving = log_logistic_normal(dropout.centre, dropout.spread, block["refine"])
        return (
            outcomes
            + jnp.where(observed[:-1] & observed[1:], log_expit(dropout.staying), 0.0).sum(0)
            + jnp.where(dropout.leaves.any(0), leaving, 0.0)
        )

    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Array]:
        terms, gap = self._terms(coefficients, block), block["gap"]
        outcome_key, response_key = jax.random.split(key)
        y = terms.means + terms.colour(jax.random.normal(outcome_key, gap.shape))
        if not self.has_dropout:
            return {"y": jnp.where(gap, 0.0, y)}
        centred = y - block["centre"]
        chance = expit(terms.response + terms.psi * centred[:-1] + terms.delta * centred[1:])
        # Gaps are kept where they were, and nobody leaves where the likelihood has no term.
        stays = (jax.random.uniform(response_key, chance.shape) < chance) | gap[:-1] | gap[1:]
        present = jnp.cumprod(jnp.concatenate([jnp.ones_like(stays[:1]), stays]), axis=0) > 0
        return {"y": jnp.where(present & ~gap, y, 0.0), "observed": present & ~gap}

    def missing_mean(self, coefficients: Array, block: Block) -> Array:
        """By subject and visit."""
        terms, observed = self._terms(coefficients, block), block["observed"]
        dropout = _dropout(terms, block)
        # Stein's identity gives the innovation expected of those who leave.
        gradient = jax.grad(lambda m: log_logistic_normal(m, dropout.spread).sum())
        expected = dropout.leaves * dropout.spread * gradient(dropout.centre)
        known = jnp.where(observed, dropout.innovations, 0.0).at[1:].add(expected)
        return jnp.where(observed | block["gap"], jnp.nan, terms.means + terms.colour(known)).T

    def has_outcome(self, data: Data) -> Array:
        """At the last visit, which has the fewest."""
        return np.asarray(data.columns["observed"])[:, -1]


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


def find_gaps(observed: np.ndarray) -> np.ndarray:
    """Visits missed before a later observed one, for an array of (visits, subjects)."""
    return ~observed & np.logical_or.accumulate(observed[::-1])[::-1]


def response_terms(observed: np.ndarray) -> np.ndarray:
    """Which visits after the first add a term for staying or leaving."""
    return observed[:-1] & ~find_gaps(observed)[1:]


def _gap_patterns(gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct patterns, padded to a power of two to share programs, and each subject's."""
    bits = np.arange(len(gap))
    codes, pattern = np.unique(gap.T @ (1 << bits), return_inverse=True)
    codes = np.resize(codes, 1 << (len(codes) - 1).bit_length())
    return (codes[:, None] >> bits) & 1 > 0, pattern


def diggle_kenward(
    y: np.ndarray,
    name: str,
    visits: list[str],
    outcome: OrthonormalDesign,
    staying: OrthonormalDesign | None,
    slopes: Slopes,
    has_instrument: bool,
) -> Model:
    """`y` is (visits, subjects), and so is each design column.

    `staying` starts at visit two, and is None if nobody drops out.
    """
    count, subjects = y.shape
    observed = ~np.isnan(y)
    y, gap = np.where(observed, y, 0.0), find_gaps(observed)
    beta = outcome.project(y.ravel(), observed.ravel())
    residuals = np.where(observed, y - (beta @ outcome.columns).reshape(y.shape), 0.0)
    spread = np.sqrt((residuals**2).sum() / observed.sum()) or 1.0
    pairs = list(zip(*np.tril_indices(count, -1), strict=True))
    origin = np.r_[beta, np.full(count, np.log(spread)), np.zeros(len(pairs))]
    units = np.r_[np.full(len(beta), spread), np.ones(count + len(pairs))]

    centre = y[observed].mean()
    if staying is None:
        own = np.eye(len(slopes.names))
        response = Response(np.zeros(0), SearchSpace.around(np.zeros(len(own)), own / spread), own)
    else:
        # Everyone has the slope psi on the last outcome.
        members = np.tile(np.concatenate([np.ones((1, subjects)), slopes.members]), count - 1)
        start = working_response(observed[1:].ravel(), "logit")
        at_risk = response_terms(observed).ravel()
        response = Response.of(staying, at_risk, start, members, centre, 1 / spread)

    listed = [Parameter(f"outcome:{term}") for term in outcome.names]
    listed += [Parameter(f"sigma[{visit}]", POSITIVE, "dispersion") for visit in visits]
    listed += [
        Parameter(f"corr[{visits[k]},{visits[j]}]", CORRELATION, "dispersion") for j, k in pairs
    ]
    if staying is not None:
        listed += [*response_parameters(staying), Parameter("psi")]
    listed += slopes.parameters
    instruments = Instruments(has_instrument)
    sensitivity = response_slopes(len(listed), slopes.names, 1 / spread, name, instruments)
    space = SearchSpace.around(origin, np.diag(units)).joined(response.space)
    space = sensitivity.confine(space, slopes.values)
    matrix = block_diag(outcome.to_natural, np.eye(count + len(pairs)), response.to_natural)
    parameters = Parameters.elementwise(listed, matrix, ~space.free)

    patterns, pattern = _gap_patterns(gap)
    columns = {
        "design": outcome.columns.reshape(-1, count, subjects),
        "members": slopes.members,
        "y": y,
        "observed": observed,
        "gap": gap,
        "pattern": pattern,
    }
    if staying is not None:
        columns["response"] = response.columns.reshape(-1, count - 1, subjects)
    shared = {"patterns": patterns, "centre": centre, "refine": np.int8(0)}
    return Model(
        likelihood=DiggleKenward(bool(gap.any()), staying is not None),
        data=pack(columns, np.ones(subjects), shared),
        space=space,
        parameters=replace(parameters, transform=_WithCovariance(len(beta), count)),
        traits=Traits(
            n_coefficients=-(-len(beta) // count),
            concave=True,
            separable=True,
            known_smooth=True,
            preconditioned=True,
            has_scale=True,
            declares_dispersion=True,
            kind=Kind("diggle_kenward", "gaussian", ("identity", "logit")),
            discrete=False,
        ),
        rows=Rows(np.ones(subjects), np.arange(subjects)),
        means=Means((len(beta),), (outcome.to_natural,), REAL, None),
        sensitivity=sensitivity,
    )
