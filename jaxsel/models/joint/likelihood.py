"""An outcome and a probit selection, tied by a copula."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import roots_sh_legendre

from jaxsel.models.joint.copulas import GAUSSIAN, Copula
from jaxsel.models.joint.margins import Continuous, Discrete, LognormalMargin, Margin, NormalMargin
from jaxsel.numerics import threefry
from jaxsel.numerics.gamma_scores import SCORE_REACH
from jaxsel.numerics.logarithms import log_difference
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.special import LOG_ROOT_TWO_PI, log_ndtr
from jaxsel.numerics.types import Array, ArrayLike

# A rule for each side of a step, whose nodes crowd toward it.
_ROOTS, _ROOT_WEIGHTS = roots_sh_legendre(40)
_DISTANCES, _WEIGHTS = _ROOTS**2, 2 * _ROOTS * _ROOT_WEIGHTS
# The step is kept this far inside the range, so that neither side is empty.
_LEAST_SIDE = 0.5


@dataclass(frozen=True)
class Joint:
    """Predictors are the outcome's, then the selection's index and the copula's dependence."""

    margin: Margin
    copula: Copula

    @property
    def is_normal(self) -> bool:
        """Whether the outcome, its log or its latent variable is jointly normal with selection."""
        has_normal_margin = isinstance(self.margin, NormalMargin | LognormalMargin | Discrete)
        return self.copula == GAUSSIAN and has_normal_margin

    def loglik(
        self, y: Array, has_outcome: Array, predictors: Predictors, sign: ArrayLike
    ) -> Array:
        """Of y with being selected. A row without an outcome has Φ(`sign` times the index)."""
        *own, index, dependence = predictors
        if isinstance(self.margin, Discrete):
            joint = self._log_category(y, self.margin.cuts(*own), index, dependence)
            return jnp.where(has_outcome, joint, log_ndtr(sign * index))
        assert isinstance(self.margin, Continuous)
        # What stands in for a missing outcome may be far out in a tail.
        z = jnp.where(has_outcome, self.margin.score(y, *own), 0.0)
        density = jnp.where(has_outcome, self.margin.family.log_density(y, *own), 0.0)
        if self.copula == GAUSSIAN:
            given = GAUSSIAN.index_given(z, index, dependence)
            return density + log_ndtr(jnp.where(has_outcome, given, sign * index))
        given = self.copula.log_given(z, index, dependence)
        return density + jnp.where(has_outcome, given, log_ndtr(sign * index))

    def _log_category(self, y: Array, cuts: Array, index: Array, dependence: Array) -> Array:
        if len(cuts) == 1:
            return self.copula.log_quadrant(cuts[0], y > 0.5, index, dependence)
        last, places = len(cuts) - 1, np.arange(len(cuts))[:, None]
        low, high = (
            jnp.where(places == jnp.clip(k, 0, last), cuts, 0.0).sum(0) for k in (y - 1, y)
        )
        # It is a difference of two tails, on the side where they are the smaller.
        centre = jnp.tanh(dependence) * jnp.maximum(-index, 0.0)
        above = (y > last) | (y > 0) & (low + high > 2 * centre)
        limits = jnp.stack([jnp.where(above, low, high), jnp.where(above, high, low)])
        tail, beyond = self.copula.log_quadrant(limits, above, index, dependence)
        is_end = (y == 0) | (y > last)
        return jnp.where(is_end, tail, log_difference(tail, jnp.where(is_end, tail - 1, beyond)))

    def draw(self, key: Array, predictors: Predictors) -> tuple[Array, Array]:
        """Outcomes, and whether each is selected."""
        *own, index, dependence = predictors
        z, noise = threefry.normal(key, (2, *index.shape))
        y, z = self.margin.draw(key, z, *own)
        return y, self.copula.selects(z, noise, index, dependence)

    def tail_given(self, z: Array, above: bool, predictors: Predictors, selected: bool) -> Array:
        """The chance that the outcome's score is above z, or else not, given the selection."""
        *_, index, dependence = predictors
        joint = self.copula.log_quadrant(z, above, index, dependence, selected)
        return jnp.exp(joint - log_ndtr(index if selected else -index))

    def mean_given(self, predictors: Predictors, selected: bool, complement: bool = False) -> Array:
        """The mean outcome given the selection. `complement` asks for one minus a risk."""
        *own, index, dependence = predictors
        margin, side = self.margin, 1.0 if selected else -1.0
        if isinstance(margin, Discrete):
            return self.tail_given(margin.cuts(*own), not complement, predictors, selected).sum(0)
        if not self.is_normal:
            return self._integrated_mean(predictors, selected)
        shift, log_chance = side * jnp.tanh(dependence) * jnp.exp(own[1]), log_ndtr(side * index)
        if isinstance(margin, NormalMargin):
            return own[0] + shift * jnp.exp(-0.5 * index * index - LOG_ROOT_TWO_PI - log_chance)
        return margin.family.mean(*own) * jnp.exp(log_ndtr(side * index + shift) - log_chance)

    def _integrated_mean(self, predictors: Predictors, selected: bool) -> Array:
        *own, index, dependence = predictors
        assert isinstance(self.margin, Continuous)
        # As the dependence grows, the chance of selection becomes a step at this score.
        step = jnp.where(dependence < 0, index, -index)
        step = jnp.clip(step, _LEAST_SIDE - SCORE_REACH, SCORE_REACH - _LEAST_SIDE)
        lengths = [-SCORE_REACH - step, SCORE_REACH + self.margin.tilt(*own[1:]) - step]
        z = jnp.concatenate([step + each * _DISTANCES[:, None] for each in lengths])
        widths = jnp.concatenate([jnp.abs(each) * _WEIGHTS[:, None] for each in lengths])
        z, widths = jax.lax.stop_gradient((z, widths))
        log_mass = self.copula.log_given(z, index, dependence, selected) - z * z / 2
        mass = widths * jnp.exp(log_mass - jax.lax.stop_gradient(log_mass.max(0)))
        return (mass * self.margin.outcome(z, *own)).sum(0) / mass.sum(0)
