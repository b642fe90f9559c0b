"""The posterior of a contrast, as users call it."""

from typing import Any

import pandas as pd
from numpyro.distributions import Distribution

from jaxsel.api.arguments import by_parameter, confidence, count, seed_or_fresh
from jaxsel.api.interval import PosteriorInterval
from jaxsel.api.state import ContrastState
from jaxsel.errors import DataError, warn
from jaxsel.inference.posterior import sample_posterior
from jaxsel.models.model import Model

# Split R-hat needs a few draws in each half of a chain.
_LEAST_DRAWS = 10


def _read_priors(model: Model, prior: Any) -> dict[int, Any]:
    names = model.parameters.names
    if isinstance(prior, Distribution):
        candidates = model.sensitivity.names if model.sensitivity else names
        if model.sensitivity is None or len(candidates) > 1:
            raise DataError(f"prior must name its parameter, as in {{{candidates[0]!r}: prior}}.")
        prior = {candidates[0]: prior}
    priors = by_parameter(prior, names, "prior")
    for position, each in priors.items():
        if not isinstance(each, Distribution) or each.shape() or each.support.is_discrete:
            raise DataError(
                f"prior[{names[position]!r}] must be a continuous numpyro distribution of one "
                "number."
            )
    return priors


def posterior_interval(
    state: ContrastState, prior: Any, level: float, chains: int, draws: int, warmup: int, seed: Any
) -> PosteriorInterval:
    model, level, seed = state.fit.model, confidence(level), seed_or_fresh(seed)
    found = sample_posterior(
        state.fit.mle,
        state.labelled.estimand,
        _read_priors(model, prior),
        count(chains, "chains"),
        count(draws, "draws", _LEAST_DRAWS),
        count(warmup, "warmup", _LEAST_DRAWS),
        seed,
    )
    messages = dict(state.fit.fit.diagnostics().messages)
    if not found.has_mixed:
        messages["not_mixed"] = (
            f"The chains are not reliable: R-hat {found.r_hat:.3f}, effective size "
            f"{found.effective_size:.0f}, {found.divergences} divergences. Take more draws, "
            "or put priors on parameters that the data leave open."
        )
        warn(messages["not_mixed"])
    lower, median, upper = found.quantiles(level)
    return PosteriorInterval(
        estimate=median,
        lower=lower,
        upper=upper,
        level=level,
        method="posterior",
        se=found.deviation,
        label=state.labelled.label,
        messages=messages,
        draws=found.draws,
        parameters=pd.DataFrame(found.parameters, columns=list(model.parameters.names)),
        r_hat=found.r_hat,
        effective_size=found.effective_size,
        divergences=found.divergences,
        seed=seed,
    )
