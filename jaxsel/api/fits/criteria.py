"""Information criteria, with a warning when two that cannot be compared are asked for."""

from itertools import compress

import numpy as np

from jaxsel.api.state import FitState
from jaxsel.errors import warn
from jaxsel.inference.hypotheses.nested import criterion
from jaxsel.numerics.fingerprint import digest_of_numbers

# A number cannot tell what it is compared with. So by the digest of the outcomes, this holds what
# the last criterion was of: by REML the coefficients of the mean, and otherwise None.
_LAST_ASKED: dict[str, frozenset[str] | None] = {}


def information_criterion(state: FitState, name: str, penalty: float) -> float:
    value = criterion(state.mle, name, penalty)
    model, outcome = state.model, state.sample.outcome
    if outcome is None:
        return value
    known, mean = model.parameters, None
    if model.likelihood.is_restricted:
        mean = frozenset(compress(known.names, known.with_role("coefficient")))
    key = digest_of_numbers(np.sort(outcome[~np.isnan(outcome)]))
    last, _LAST_ASKED[key] = _LAST_ASKED.get(key, mean), mean
    if last != mean:
        other = "by another method" if None in (last, mean) else "with another mean formula"
        warn(
            f"The last .aic or .bic of these outcomes was of a fit {other}, and the two cannot be "
            "compared. By REML it compares only covariances, under one mean. To compare anything "
            'else, fit every js.mmrm with method="ml".'
        )
    return value
