"""The posterior under priors on some parameters, flat on the rest, by numpyro's NUTS."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS
from scipy.linalg import null_space

from jaxsel.errors import DataError
from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.simulation.replicates import seed_words
from jaxsel.models.model import Model
from jaxsel.models.user.constraints import interval_constraint
from jaxsel.numerics.types import Array, ArrayLike

# The chains have mixed if R-hat is below this, with more than this many effective draws.
_MOST_R_HAT = 1.02
_LEAST_EFFECTIVE_SIZE = 100
# Above NUTS's usual 0.8, since the likelihood's curvature changes along δ.
_TARGET_ACCEPTANCE = 0.9
# A dense mass matrix for more coordinates than this needs a longer warm-up than it is worth.
_MOST_DENSE = 50
# A parameter is linear in the coordinates, once unconstrained, if a step this long shows no more
# than this relative error.
_LINEARITY_STEP = 0.1
_LINEARITY_ERROR = 1e-6
# The contrast's Hessians at all draws at once could fill the memory.
_BATCHES = 64


class Posterior(NamedTuple):
    draws: np.ndarray  # of the natural contrast, chain after chain
    parameters: np.ndarray
    r_hat: float  # the worst over the contrast and all coordinates
    effective_size: float  # of the contrast
    divergences: int

    @property
    def has_mixed(self) -> bool:
        is_precise = self.r_hat < _MOST_R_HAT and self.effective_size > _LEAST_EFFECTIVE_SIZE
        return is_precise and not self.divergences

    @property
    def deviation(self) -> float:
        return float(self.draws.std(ddof=1))

    def quantiles(self, level: float) -> list[float]:
        """The lower limit, the median and the upper limit."""
        return np.quantile(self.draws, [(1 - level) / 2, 0.5, (1 + level) / 2]).tolist()


def _loglik(model: Model) -> Any:
    @jax.custom_jvp
    def loglik(coefficients: Array) -> Array:
        return model.likelihood.derivatives(coefficients, model.data).value

    @loglik.defjvp
    def with_gradient(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient, _ = model.likelihood.derivatives(primals[0], model.data)
        return value, gradient @ tangents[0]

    return loglik


def sample_posterior(
    mle: MLE,
    estimand: Estimand,
    priors: dict[int, Any],
    chains: int,
    draws: int,
    warmup: int,
    seed: int,
) -> Posterior:
    """`priors` are by position. A prior on a fixed sensitivity parameter sets it free."""
    model, centre, chosen = mle.model, mle.mode.warm_start, list(priors)
    model.require_likelihood("A posterior")
    known, space, free = model.parameters, model.space, model.space.free.copy()
    if model.sensitivity is not None:
        has_prior = [known.names.index(name) in priors for name in model.sensitivity.names]
        free[model.sensitivity.indices[has_prior]] = True
    bounds = {k: _overlap(prior, known.bounds[k], known.names[k]) for k, prior in priors.items()}
    links = [distributions.biject_to(interval_constraint(*known.bounds[k])).inv for k in chosen]

    def unbounded(values: Any) -> Array:
        return jnp.array([link(value) for link, value in zip(links, values, strict=True)])

    @jax.jit
    def linear_forms(point: Array) -> Array:
        return unbounded(
            known.transform(space.coefficients(point), known.constants)[np.array(chosen, int)]
        )

    # Sample those parameters themselves, so that a prior with bounds is no wall to bounce off.
    levels, slopes = linear_forms(centre), np.asarray(jax.jacfwd(linear_forms)(centre)) * free
    lengths = np.linalg.norm(slopes, axis=1)
    moved = linear_forms(centre + _LINEARITY_STEP * free) - levels
    is_linear = np.allclose(moved, _LINEARITY_STEP * slopes.sum(1), atol=_LINEARITY_ERROR * lengths)
    if not (lengths.all() and is_linear):
        raise DataError(
            "prior can name only δ, ρ and parameters that are estimated, not derived from others."
        )
    rest = np.eye(len(free))[:, free]
    rest = rest @ null_space(slopes[:, free] / lengths[:, None]) if chosen else rest
    curvature = mle.mode.information
    eigenvalues, eigenvectors = np.linalg.eigh(rest.T @ curvature @ rest)
    rest = rest @ eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1.0))
    # The other coordinates follow their conditional maximum, which takes out most correlation.
    follow = np.linalg.pinv(slopes / lengths[:, None]) / lengths
    follow -= rest @ rest.T @ curvature @ follow
    loglik = _loglik(model)

    def posterior() -> None:
        values = []
        for k, prior in priors.items():
            anywhere = distributions.ImproperUniform(interval_constraint(*bounds[k]), (), ())
            values.append(numpyro.sample(f"{k}", anywhere))
            numpyro.factor(f"prior {k}", prior.log_prob(values[-1]))
        others = numpyro.sample(
            "rest",
            distributions.ImproperUniform(distributions.constraints.real, (), (rest.shape[1],)),
        )
        point = numpyro.deterministic(
            "point", centre + follow @ (unbounded(values) - levels) + rest @ others
        )
        numpyro.factor("loglik", loglik(space.coefficients(point)))

    key = jax.random.wrap_key_data(jnp.asarray(seed_words(seed)))
    fitted = known.at(space.coefficients(centre)).values
    starts = {f"{k}": _start(bounds[k], fitted[k]) for k in priors}
    strategy = numpyro.infer.init_to_value(values=starts)
    sampler = NUTS(
        posterior,
        dense_mass=rest.shape[1] < _MOST_DENSE,
        target_accept_prob=_TARGET_ACCEPTANCE,
        init_strategy=strategy,
    )
    run = MCMC(
        sampler,
        num_warmup=warmup,
        num_samples=draws,
        num_chains=chains,
        progress_bar=False,
        chain_method=_one_by_one,
    )
    run.run(key, extra_fields=("diverging",))
    points = np.asarray(run.get_samples(group_by_chain=True)["point"])
    flat = points.reshape(-1, space.size)
    batches = filter(len, np.array_split(flat, _BATCHES))
    values = np.concatenate([estimand.derivatives(space, batch).value for batch in batches])
    by_chain = values.reshape(chains, draws)
    return Posterior(
        draws=estimand.scale.inverse(values),
        parameters=known.at_each(space.coefficients(flat)),
        r_hat=float(np.nanmax(split_gelman_rubin(np.dstack([by_chain, points[..., free]])))),
        effective_size=float(effective_sample_size(by_chain)),
        divergences=int(run.get_extra_fields()["diverging"].sum()),
    )


def _overlap(prior: Any, allowed: tuple[float, float], name: str) -> tuple[float, float]:
    low = max(allowed[0], float(getattr(prior.support, "lower_bound", -np.inf)))
    high = min(allowed[1], float(getattr(prior.support, "upper_bound", np.inf)))
    if not low < high:
        raise DataError(
            f"prior[{name!r}] has no mass between {allowed[0]:g} and {allowed[1]:g}, "
            "where that parameter lies."
        )
    return low, high


def _start(bounds: tuple[float, float], fitted: float) -> ArrayLike:
    """The fitted value if the prior allows it, and otherwise one inside its bounds."""
    if bounds[0] < fitted < bounds[1]:
        return fitted
    return distributions.biject_to(interval_constraint(*bounds))(0.0)


def _one_by_one(chain: Any) -> Any:
    """Run chains in turn inside one compiled program."""
    return jax.jit(lambda inputs: jax.lax.map(chain, inputs))
