"""The posterior of a contrast, as users call it."""

from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from jaxsel.api.arguments import confidence, count, seed_or_fresh
from jaxsel.api.coverage import parameter_positions
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.interval import PosteriorInterval
from jaxsel.errors import DataError, warn
from jaxsel.inference.posterior import sample_posterior


def posterior_interval(
    fitted: Fitted,
    target: Target,
    prior: Any,
    level: float,
    chains: int,
    draws: int,
    warmup: int,
    seed: Any,
) -> PosteriorInterval:
    fitted.study.refuse_if_sampled("A posterior")
    model, level, seed = fitted.model, confidence(level), seed_or_fresh(seed)
    if isinstance(prior, Distribution):
        names = model.departure.names if model.departure else model.parameters.names
        if model.departure is None or len(names) > 1:
            raise DataError(f"prior must name its parameter, as in {{{names[0]!r}: prior}}.")
        prior = {names[0]: prior}
    priors = parameter_positions(fitted, prior, "prior")
    for k, each in priors.items():
        if not isinstance(each, Distribution) or each.shape() or each.support.is_discrete:
            raise DataError(
                f"prior[{model.parameters.names[k]!r}] must be a continuous numpyro "
                "distribution of one number."
            )
    sizes = count(chains, "chains"), count(draws, "draws", 10), count(warmup, "warmup", 10)
    found = sample_posterior(fitted.estimate, target.estimand, priors, *sizes, seed)
    messages = {}
    if not found.r_hat < 1.02 or not found.effective_size > 100 or found.divergences:
        messages["not_mixed"] = (
            f"The chains are not reliable: R-hat {found.r_hat:.3f}, effective size "
            f"{found.effective_size:.0f}, {found.divergences} divergences. Take more draws, "
            "or put priors on parameters that the data leave open."
        )
        warn(messages["not_mixed"])
    values, points = found.contrast.ravel(), found.points.reshape(-1, len(model.free))
    lower, middle, upper = np.quantile(values, [(1 - level) / 2, 0.5, (1 + level) / 2]).tolist()
    return PosteriorInterval(
        estimate=middle,
        lower=lower,
        upper=upper,
        level=level,
        method="posterior",
        se=float(values.std(ddof=1)),
        label=target.label,
        messages=fitted.diagnostics.messages | messages,
        draws=values,
        parameters=pd.DataFrame(
            model.parameters.at_each(model.chart.coefficients(points)),
            columns=list(model.parameters.names),
        ),
        r_hat=found.r_hat,
        effective_size=found.effective_size,
        divergences=found.divergences,
        seed=seed,
    )
