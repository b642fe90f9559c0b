"""The likelihood of a time to an event, alone or with a time of leaving that is tied to it.

Each time has the distribution function P(W ≤ z), where the index z rises with log time. The column
`log_time` is that of whichever came first: the `event`, being `lost`, or censoring.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.rowwise import RowWise
from jaxsel.models.survival import on_host
from jaxsel.models.survival.censoring import draw_follow_up, with_follow_up
from jaxsel.models.survival.errors import Errors, ExtremeValue
from jaxsel.numerics import threefry
from jaxsel.numerics.blocks import Block, Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.predictors import Predictors, Widths
from jaxsel.numerics.quadrature.bivariate import log_bivariate_ndtr
from jaxsel.numerics.special import log_ndtr
from jaxsel.numerics.types import Array

# A row with a higher normal score costs 5e7 in log-likelihood, and its derivatives are rounding
# error, which a search from far away would take for a maximum.
_IMPOSSIBLE_SCORE = 1e4


class Index(NamedTuple):
    """z at each row's time, and the log of its slope in log time."""

    z: Array
    log_slope: Array | float


@dataclass(frozen=True)
class AcceleratedTime:
    """log T = η + σW. Predictors are η and, unless σ is one, log σ."""

    errors: Errors

    def index(self, predictors: Predictors, log_time: Array) -> Index:
        eta, log_sigma = (*predictors, 0.0)[:2]
        return Index((log_time - eta) * jnp.exp(-log_sigma), -log_sigma)

    def log_time_at(self, z: Array, predictors: Predictors, block: Block) -> Array:
        eta, log_sigma = (*predictors, 0.0)[:2]
        return eta + jnp.exp(log_sigma) * z

    def columns_at(self, log_time: Array, widths: Widths, block: Block) -> dict[str, Array]:
        """Those that follow the time."""
        return {"log_time": log_time}

    def on_host(self, widths: Widths, coefficients: np.ndarray, rows: Block) -> Derivatives:
        return on_host.accelerated(self.errors, widths[0], coefficients, rows)


@dataclass(frozen=True)
class SplineHazard:
    """z is the log cumulative hazard, η + s(log t). Predictors are η, s and the slope of s.

    The last two have the same coefficients, and their designs are `spline` at each row's time.
    """

    errors: Errors = ExtremeValue()

    def index(self, predictors: Predictors, log_time: Array) -> Index:
        eta, baseline, slope = predictors
        # Rows without an event do not use the slope, and must not get NaN derivatives from it.
        log_slope = jnp.log(jnp.where(slope > 0, slope, 1.0))
        return Index(eta + baseline, jnp.where(slope > 0, log_slope, -jnp.inf))

    def log_time_at(self, z: Array, predictors: Predictors, block: Block) -> Array:
        return block["spline"].combined(block["after_eta"]).solve(z - predictors[0])

    def columns_at(self, log_time: Array, widths: Widths, block: Block) -> dict[str, Array]:
        design = jnp.asarray(block["design"])
        for start, rows in zip(np.cumsum(widths[:2]), block["spline"].at(log_time), strict=True):
            design = design.at[start : start + len(rows)].set(rows)
        return {"log_time": log_time, "design": design}

    def on_host(self, widths: Widths, coefficients: np.ndarray, rows: Block) -> Derivatives:
        return on_host.spline(self.errors, widths[0] + widths[1], coefficients, rows)


WEIBULL = AcceleratedTime(ExtremeValue())


def _log_density(errors: Errors, index: Index, log_time: Array) -> Array:
    """Of the time itself, and not of its log."""
    return errors.log_density(index.z) + index.log_slope - log_time


@dataclass(frozen=True)
class Survival(RowWise):
    """Censoring is independent of the event, given the covariates."""

    time: AcceleratedTime | SplineHazard

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        errors, log_time = self.time.errors, block["log_time"]
        index = self.time.index(predictors, log_time)
        density = _log_density(errors, index, log_time)
        return jnp.where(block["event"], density, errors.log_survival(index.z))

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        for_event, for_censoring = jax.random.split(key)
        z = self.time.errors.at_score(threefry.normal(for_event, block["event"].shape))
        event = self.time.log_time_at(z, predictors, block)
        end = draw_follow_up(for_censoring, block)
        seen = self.time.columns_at(jnp.minimum(event, end), self.widths, block)
        return seen | {"event": event <= end}

    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Array]:
        # A spline is needed at other times than the rows' own, and so by its coefficients.
        after_eta = coefficients[self.widths[0] :]
        return super().sample(key, coefficients, {**block, "after_eta": after_eta})

    def derivatives_at(self, coefficients: Array, data: Data) -> Derivatives:
        if not isinstance(data.weight, np.ndarray) or "lost" in data.columns:
            return super().derivatives_at(coefficients, data)
        used = int(data.n_blocks)
        rows = {name: np.asarray(blocks)[:used] for name, blocks in data.blocked.items()}
        with np.errstate(all="ignore"):
            found = [
                self.time.on_host(self.widths, each, rows) for each in np.asarray(coefficients)
            ]
        return Derivatives(*map(np.array, zip(*found, strict=True)))

    def has_outcome(self, data: Data) -> Array:
        return data.columns["event"]

    def expand_weights(self, data: Data, pool: bool = True) -> tuple[Self, Data]:
        _, data = super().expand_weights(data)
        ended = np.asarray(data.columns["event"]) | np.asarray(data.columns.get("lost", False))
        return self, with_follow_up(data, ~ended)


@dataclass(frozen=True)
class SurvivalWithDropout(Survival):
    """The last three predictors are the η and log σ of a Weibull leaving time, and atanh(rho).

    The normal scores of the two times have correlation rho.
    """

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        log_time, event, atanh_rho = block["log_time"], block["event"], predictors[-1]
        own = self.time.index(predictors[:-3], log_time)
        leaving = WEIBULL.index(predictors[-3:-1], log_time)
        a, b = self.time.errors.score(own.z), WEIBULL.errors.score(leaving.z)
        density = jnp.where(
            event,
            _log_density(self.time.errors, own, log_time),
            _log_density(WEIBULL.errors, leaving, log_time),
        )
        seen, unseen = jnp.where(event, a, b), jnp.where(event, b, a)
        other_is_later = log_ndtr(seen * jnp.sinh(atanh_rho) - unseen * jnp.cosh(atanh_rho))
        neither = log_bivariate_ndtr(-a, -b, atanh_rho)
        loglik = jnp.where(event | block["lost"], density + other_is_later, neither)
        return jnp.where(jnp.maximum(a, b) < _IMPOSSIBLE_SCORE, loglik, -jnp.inf)

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        for_times, for_censoring = jax.random.split(key)
        a, apart = threefry.normal(for_times, (2, *block["event"].shape))
        b = jnp.tanh(predictors[-1]) * a + apart / jnp.cosh(predictors[-1])
        event = self.time.log_time_at(self.time.errors.at_score(a), predictors[:-3], block)
        leaving = WEIBULL.log_time_at(WEIBULL.errors.at_score(b), predictors[-3:-1], block)
        end = draw_follow_up(for_censoring, block)
        first = jnp.minimum(leaving, end)
        seen = self.time.columns_at(jnp.minimum(event, first), self.widths, block)
        return seen | {"event": event <= first, "lost": (first < event) & (leaving <= end)}
