"""Results that have a row for each group of a model's random effects."""

import numpy as np
import pandas as pd

from jaxsel.api.state import FitState
from jaxsel.errors import DataError
from jaxsel.models.model import Grouping
from jaxsel.models.random_effects.likelihood import RandomEffects
from jaxsel.models.random_effects.structure import ParametersWithEffects


def conditional_modes(state: FitState) -> pd.DataFrame:
    groups, model = state.sample.random, state.model
    if groups is None:
        raise DataError("random_effects needs a formula with a random term, such as (1 | site).")
    likelihood, known = model.likelihood, model.parameters
    assert isinstance(likelihood, RandomEffects) and isinstance(known, ParametersWithEffects)
    modes = likelihood.modes_at(state.mle.coefficients, model.data)
    modes = np.where(groups.units[:, None] < 0, 0.0, modes[groups.units] @ known.to_natural.T)
    return pd.DataFrame(modes, groups.labels, list(groups.names))


def by_group(state: FitState, grouping: Grouping, values: np.ndarray) -> pd.Series:
    """`values` are in the order of the codes of `grouping`."""
    groups = state.sample.random
    assert groups is not None
    first_rows = np.unique(groups.codes, return_index=True)[1]
    return pd.Series(values[grouping.codes[first_rows]], groups.labels)
