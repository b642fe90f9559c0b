"""Diggle and Kenward's model for repeated normal outcomes with dropout. A unit is a subject.

It is the mixed model for repeated measures, times the chance of staying or leaving at each visit.
The visit at which a subject drops out is one more normal outcome to integrate over.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from jaxsel.models.model import Kind, Model, Rows
from jaxsel.models.parameters import Parameter
from jaxsel.models.repeated.completers import with_dropout
from jaxsel.models.repeated.dropout import (
    Kinds,
    Leavers,
    Leaving,
    Stayers,
    staying_derivatives,
    staying_scores,
)
from jaxsel.models.repeated.gls import GlsFit
from jaxsel.models.repeated.likelihood import RepeatedNormal, Sums, by_subject, capacity
from jaxsel.models.repeated.matrices import namespace, padded, stacked
from jaxsel.models.repeated.model import layout_of, means_of, packed, space_around, traits_of
from jaxsel.models.repeated.normal import Normal, batch_size
from jaxsel.models.repeated.parameters import covariance_parameters, reported
from jaxsel.models.repeated.subjects import Units, find_gaps
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.selection.missingness import (
    Response,
    Slopes,
    response_parameters,
    working_response,
)
from jaxsel.models.sensitivity import Instruments, response_slopes
from jaxsel.models.space import SearchSpace
from jaxsel.numerics import threefry
from jaxsel.numerics.batching import take
from jaxsel.numerics.blocks import Block, Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.linalg import dot, matvec
from jaxsel.numerics.quadrature.logistic_normal import log_logistic_normal
from jaxsel.numerics.special import expit, log_expit
from jaxsel.numerics.types import Array

# Newton's method on a logistic regression has converged if a step gains less than this. If it has
# not done so in this many, as under separation, the solver sets out from least squares instead.
_START_GAIN = 1e-8
_START_STEPS = 8


class _Dropout(NamedTuple):
    stayers: Stayers
    leavers: Leavers


def _staying_design(subjects: Block, y: Array) -> Array:
    """The columns of (γ, ψ, δ), by subject and by visit after the first."""
    centred, members = (y - subjects["centre"])[..., None], subjects["members"][:, None]
    parts = [subjects["response"], centred[:, :-1], members * centred[:, 1:]]
    return namespace(y).concatenate(parts, -1)


def _leaves(subjects: Block) -> Array:
    """Whether a subject drops out at each visit after the first."""
    observed = subjects["observed"]
    return observed[:, :-1] & ~observed[:, 1:] & ~subjects["gap"][:, 1:]


@dataclass(frozen=True)
class DiggleKenward(RepeatedNormal):
    """The coefficients after β and θ are (γ, ψ, δ). A subject has `response` and `members` too.

    Without dropout the chance of staying is estimated as one at any δ, so it has no term, and
    only δ is among the coefficients.
    """

    has_dropout: bool

    @property
    def is_gls(self) -> bool:
        return False

    def _gamma(self, coefficients: Array) -> Array:
        return coefficients[..., self.layout.thetas.stop :]

    def _sums(self, subjects: Block) -> Sums:
        sums = super()._sums(subjects)
        if not self.has_dropout:
            return sums
        observed, weight, members = subjects["observed"], subjects["weight"], subjects["members"]
        xp, leaves = namespace(weight), _leaves(subjects)
        # At the centre, an unseen outcome adds nothing to the log-odds.
        design = _staying_design(subjects, xp.where(observed, subjects["y"], subjects["centre"]))
        stays = (observed[:, :-1] & observed[:, 1:]) * weight[:, None]
        history, is_leaver = dot(design.mT, leaves[:, None]), xp.any(leaves, 1)
        # One who never leaves has no weight, but must have a visit.
        visit = (np.arange(observed.shape[1]) == leaves.argmax(1)[:, None] + 1).astype(float)
        leavers = Leavers(
            units=sums.units._replace(weight=weight * is_leaver),
            places=np.arange(len(weight)),
            visit=visit,
            history=history,
            slope=padded(members * is_leaver[:, None], 1, history.shape[1] - members.shape[1], 0),
            offset=dot(subjects["design"] @ sums.origin, visit) - subjects["centre"],
        )
        stayers = Stayers(stacked(design), stays.ravel())
        return sums._replace(rest=_Dropout(stayers, leavers))

    def _reduced(self, sums: Sums, stand_ins: Units | None) -> Sums:
        if self.has_dropout:
            stayers, leavers = sums.rest
            # A simulated trial may have no leaver. One of no weight then keeps the shapes.
            rows = np.flatnonzero(leavers.units.weight) if leavers.units.weight.any() else [0]
            leavers = take(leavers, rows)
            leavers = leavers._replace(kinds=Kinds.of(leavers.units, leavers.visit))
            kept = _Dropout(take(stayers, stayers.weight > 0), leavers)
            sums = sums._replace(rest=kept)
        return super()._reduced(sums, stand_ins)

    def _batch_size(self, sums: Sums) -> int:
        leavers = len(sums.rest.leavers.visit) if self.has_dropout else 0
        return batch_size(sums.units, self.layout.groups, leavers)

    def _leaving(self, coefficients: Array, sums: Sums, normal: Normal, beta: Array) -> Leaving:
        leavers = sums.rest.leavers
        own = Normal(normal.covariance, normal.patterns, normal.whiteners, leavers.units)
        return Leaving(own, leavers, beta, self._gamma(coefficients), sums.refine)

    def _derivatives(self, coefficients: Array, sums: Sums) -> Derivatives:
        (normal, beta), gamma = self._normal(coefficients, sums), self._gamma(coefficients)
        outcomes = normal.derivatives(beta, False)
        parts = [[padded(part, axes, 0, gamma.shape[-1]) for axes, part in enumerate(outcomes)]]
        if self.has_dropout:
            staying, first = staying_derivatives(gamma, sums.rest.stayers), self.layout.thetas.stop
            parts.append([padded(part, axes, first, 0) for axes, part in enumerate(staying)])
            parts.append(list(self._leaving(coefficients, sums, normal, beta).derivatives))
        return Derivatives(*(sum(rest, first) for first, *rest in zip(*parts, strict=True)))

    def _scores(self, coefficients: Array, sums: Sums) -> Array:
        (normal, beta), gamma = self._normal(coefficients, sums), self._gamma(coefficients)
        outcomes, xp = normal.scores(beta, False), namespace(coefficients)
        if not self.has_dropout:
            return padded(outcomes, 1, 0, len(gamma))
        staying = staying_scores(gamma, sums.rest.stayers).reshape(len(outcomes), -1, len(gamma))
        weighted = self._leaving(coefficients, sums, normal, beta).scores
        weighted = weighted + padded(staying.sum(1), 1, outcomes.shape[1], 0)
        weight = xp.where(sums.units.weight > 0, sums.units.weight, 1.0)
        return padded(outcomes, 1, 0, len(gamma)) + weighted / weight[:, None]

    def unit_loglik(self, coefficients: Array, block: Block) -> Array:
        outcomes = super().unit_loglik(coefficients, block)
        if not self.has_dropout:
            return outcomes
        subjects = by_subject(block)
        sums, observed = self._sums(subjects), subjects["observed"]
        staying = log_expit(sums.rest.stayers.design @ self._gamma(coefficients))
        leaving = self._leaving(coefficients, sums, *self._normal(coefficients, sums))
        return (
            outcomes
            + dot(observed[:, :-1] & observed[:, 1:], staying.reshape(len(observed), -1))
            + _leaves(subjects).any(1) * log_logistic_normal(*leaving.log_odds, block["refine"])
        )

    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Array]:
        subjects, gap = by_subject(block), block["gap"]
        outcome_key, response_key = jax.random.split(key)
        y = self._complete_sample(outcome_key, coefficients, subjects)
        if not self.has_dropout:
            return {"y": jnp.where(gap, 0.0, y.T)}
        chance = expit(_staying_design(subjects, y) @ self._gamma(coefficients)).T
        # Gaps are kept where they were, and nobody leaves where the likelihood has no term.
        stays = (threefry.uniform(response_key, chance.shape) < chance) | gap[:-1] | gap[1:]
        present = jnp.cumprod(jnp.concatenate([jnp.ones_like(stays[:1]), stays]), axis=0) > 0
        return {"y": jnp.where(present & ~gap, y.T, 0.0), "observed": present & ~gap}

    def _leavers_means(self, coefficients: Array, sums: Sums) -> Array:
        """By leaver and visit, with NaN before the visit of dropout."""
        xp, leavers = namespace(coefficients), sums.rest.leavers
        leaving = self._leaving(coefficients, sums, *self._normal(coefficients, sums))
        means = matvec(stacked(leavers.units.design), coefficients[..., : self.layout.columns])
        residuals = leaving.expected_residuals
        is_missing = leavers.visit.cumsum(1) * leavers.slope.sum(1, keepdims=True) > 0
        return xp.where(is_missing, means.reshape(residuals.shape) + residuals, xp.nan)

    def missing_mean(self, coefficients: Array, block: Block) -> Array:
        """By subject and visit."""
        if not self.has_dropout:
            return jnp.full(block["y"].shape[::-1], jnp.nan)
        return self._leavers_means(coefficients, self._sums(by_subject(block)))

    @np.errstate(all="ignore")
    def missing_means_at(self, coefficients: Array, data: Data) -> np.ndarray:
        sums, points = self.prepared(data), np.asarray(coefficients)
        means = np.full((len(points), data.weight.size, self.layout.structure.visits), np.nan)
        if self.has_dropout:
            found = [self._leavers_means(batch, sums) for batch in self._batches(points, sums)]
            means[:, sums.rest.leavers.places] = np.concatenate(found)
        return means


def response_terms(observed: np.ndarray) -> np.ndarray:
    """Which visits after the first add a term for staying or leaving, as (subjects, visits)."""
    return observed[:, :-1] & ~find_gaps(observed)[:, 1:]


def _start_at_random(space: SearchSpace, sums: Sums, slopes: int) -> np.ndarray:
    """With δ at zero, the rest of the response is a logistic regression of its own."""
    (stayers, leavers), point = sums.rest, np.zeros(space.size)
    rows = slice(-stayers.design.shape[1], None)
    columns = np.flatnonzero(space.basis[rows, :-slopes].any(0))
    design = np.concatenate([stayers.design, -leavers.history])
    offset, design = design @ space.origin[rows], design @ space.basis[rows, columns]
    outcomes = Stayers(
        np.column_stack([design, offset]), np.r_[stayers.weight, leavers.units.weight]
    )
    moved = np.append(point[columns], 1.0)
    for _ in range(_START_STEPS):
        _, gradient, hessian = staying_derivatives(moved, outcomes)
        step = np.linalg.lstsq(-hessian[:-1, :-1], gradient[:-1])[0]
        moved[:-1] += step
        if step @ gradient[:-1] < _START_GAIN:
            point[columns] = moved[:-1]
            break
    return point


def diggle_kenward(
    fit: GlsFit,
    name: str,
    outcome: OrthonormalDesign,
    staying: OrthonormalDesign | None,
    slopes: Slopes,
    has_instrument: bool,
) -> Model:
    """`fit` is that of the outcomes alone, by maximum likelihood.

    `staying` has a row for each subject's visits after the first, and is None if nobody drops out.
    """
    (design, y, weight, _), observed = fit.subjects, fit.subjects.observed
    subjects, count = y.shape
    counts = (observed * weight[:, None])[observed]
    centre = np.average(y[observed], weights=counts)
    spread = np.average((y - design @ fit.origin)[observed] ** 2, weights=counts) ** 0.5
    listed = [Parameter(f"outcome:{term}") for term in outcome.names]
    listed += covariance_parameters(fit.structure, fit.labels)
    columns = {"members": slopes.members.T}
    if staying is None:
        own = np.eye(len(slopes.names))
        response = Response(np.zeros(0), SearchSpace.around(np.zeros(len(own)), own / spread), own)
    else:
        # Everyone has the slope psi on the last outcome.
        members = np.repeat(np.concatenate([np.ones((1, subjects)), slopes.members]), count - 1, 1)
        start = working_response(observed[:, 1:].ravel(), "logit")
        at_risk = (response_terms(observed) * weight[:, None]).ravel()
        response = Response.of(staying, at_risk, start, members, centre, 1 / spread)
        columns["response"] = response.columns.T.reshape(subjects, count - 1, -1)
        listed += [*response_parameters(staying), Parameter("psi")]
    listed += slopes.parameters
    instruments = Instruments(has_instrument)
    sensitivity = response_slopes(len(listed), slopes.names, 1 / spread, name, instruments)
    matrix = block_diag(outcome.to_natural, np.eye(len(fit.theta)), response.to_natural)
    kind, layout = Kind("diggle_kenward", "gaussian", ("identity", "logit")), layout_of(fit)
    likelihood = DiggleKenward(layout, False, capacity(len(fit.counted)), staying is not None)
    data = packed(fit, columns, {"centre": np.array(centre), "refine": np.zeros((), np.int8)})
    sums, space = likelihood.prepared(data, fit.stand_ins), space_around(fit).joined(response.space)
    if staying is not None:
        space = space._replace(starts=_start_at_random(space, sums, len(slopes.names))[None])
    space = sensitivity.confine(space, slopes.values)
    return Model(
        likelihood=likelihood,
        data=data,
        space=space,
        parameters=reported(layout, listed, matrix, ~space.free),
        traits=traits_of(fit, kind, separable=True),
        rows=Rows(weight, fit.counted),
        means=with_dropout(means_of(fit, outcome), layout, staying, response),
        sensitivity=sensitivity,
    )
