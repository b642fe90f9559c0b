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
from jaxsel.inference.estimand import Estimand
from jaxsel.inference.estimation import Estimate
from jaxsel.inference.replicates import seed_words
from jaxsel.models.constraints import interval_constraint
from jaxsel.models.model import Model
from jaxsel.numerics.jets import Array


class Chains(NamedTuple):
    contrast: Array  # (chains, draws), on the natural scale
    points: Array
    r_hat: float  # the worst over the contrast and all coordinates
    effective_size: float  # of the contrast
    divergences: int


def _loglik(model: Model) -> Any:
    @jax.custom_jvp
    def loglik(coefficients: Array) -> Array:
        return model.likelihood(coefficients, model.rows).value

    @loglik.defjvp
    def with_gradient(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient, _ = model.likelihood(primals[0], model.rows)
        return value, gradient @ tangents[0]

    return loglik


def sample_posterior(
    estimate: Estimate,
    estimand: Estimand,
    priors: dict[int, Any],
    chains: int,
    draws: int,
    warmup: int,
    seed: int,
) -> Chains:
    """`priors` are by position. A prior on a fixed departure sets it free."""
    model, centre, chosen = estimate.model, estimate.near_top, list(priors)
    known, chart, free = model.parameters, model.chart, model.free.copy()
    if model.departure is not None:
        free[np.intersect1d(chosen, model.departure.coordinates)] = True
    bounds = {k: _overlap(prior, known.ranges[k], known.names[k]) for k, prior in priors.items()}
    links = [distributions.biject_to(interval_constraint(*known.ranges[k])).inv for k in chosen]

    def unbounded(values: Any) -> Array:
        return jnp.array([link(value) for link, value in zip(links, values, strict=True)])

    @jax.jit
    def linear_forms(point: Array) -> Array:
        return unbounded(
            known.function(chart.coefficients(point), known.constants)[np.array(chosen, int)]
        )

    # Sample those parameters themselves, so that a prior with bounds is no wall to bounce off.
    levels, slopes = linear_forms(centre), np.asarray(jax.jacfwd(linear_forms)(centre)) * free
    lengths = np.linalg.norm(slopes, axis=1)
    if not (
        lengths.all()
        and np.allclose(
            linear_forms(centre + 0.1 * free) - levels, 0.1 * slopes.sum(1), atol=1e-6 * lengths
        )
    ):
        raise DataError(
            "prior can name only δ, ρ and parameters that are estimated, not derived from others."
        )
    rest = np.eye(len(free))[:, free]
    rest = rest @ null_space(slopes[:, free] / lengths[:, None]) if chosen else rest
    curvature = -estimate.top.here.loglik.hessian
    bends, axes = np.linalg.eigh(rest.T @ curvature @ rest)
    rest = rest @ axes / np.sqrt(np.maximum(np.abs(bends), 1.0))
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
        numpyro.factor("loglik", loglik(chart.coefficients(point)))

    key = jax.random.wrap_key_data(seed_words(seed))
    fitted = known.at(chart.coefficients(centre))[0]
    starts = {f"{k}": _start(bounds[k], fitted[k]) for k in priors}
    strategy = numpyro.infer.init_to_value(values=starts)
    sampler = NUTS(
        posterior, dense_mass=rest.shape[1] < 50, target_accept_prob=0.9, init_strategy=strategy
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
    values = np.concatenate(
        [
            estimand.jets(part).value
            for part in np.array_split(points.reshape(-1, len(free)), 64)
            if len(part)
        ]
    )
    values = values.reshape(chains, draws)
    r_hat = np.nanmax(split_gelman_rubin(np.dstack([values, points[..., free]])))
    divergences = int(run.get_extra_fields()["diverging"].sum())
    return Chains(
        estimand.natural(values),
        points,
        float(r_hat),
        float(effective_sample_size(values)),
        divergences,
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


def _start(bounds: tuple[float, float], fitted: float) -> Array:
    """The fitted value if the prior allows it, and otherwise one inside its bounds."""
    if bounds[0] < fitted < bounds[1]:
        return fitted
    return distributions.biject_to(interval_constraint(*bounds))(0.0)


def _one_by_one(chain: Any) -> Any:
    """Run chains in turn inside one compiled program."""
    return jax.jit(lambda inputs: jax.lax.map(chain, inputs))
