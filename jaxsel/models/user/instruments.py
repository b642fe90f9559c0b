"""Whether a user's selection model has a covariate that moves the response alone."""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import orth

from jaxsel.models.parameters import Named
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.selection.missingness import instrument_forms
from jaxsel.models.sensitivity import Instruments
from jaxsel.models.user.coefficients import LinearPredictors
from jaxsel.models.user.row import Row
from jaxsel.models.user.selected import Selected
from jaxsel.models.user.tracing import inputs_used
from jaxsel.numerics.types import TINY, Array


def _read_by_outcome(row: Row) -> set[str]:
    """The predictors and columns that the outcome of a `Selected` depends on."""
    start = np.r_[np.zeros(len(row.predictors)), row.space.start]

    def parts(inputs: dict[str, Array]) -> Array:
        named = Named(row.named(tuple(start), np.zeros(len(row.columns))) | inputs)
        outcome = row.model(named).outcome
        return outcome.log_prob(np.ones((), int if _is_indexed(outcome) else float))

    kinds = {name: int if name in row.integers else float for name in row.columns}
    kinds |= dict.fromkeys(row.predictors, float)
    return inputs_used(parts, {name: np.zeros((), kind) for name, kind in kinds.items()})


def _is_indexed(outcome: object) -> bool:
    return bool(getattr(outcome, "has_enumerate_support", False))


def find_instruments(
    row: Row,
    predictors: LinearPredictors,
    variables: Mapping[str, frozenset[str]],
    columns: Mapping[str, np.ndarray],
) -> Instruments:
    """`variables` are those of each predictor's formula."""
    reads = dict(variables) | {name: frozenset([name]) for name in columns}
    if not row.inspect(lambda distribution: isinstance(distribution, Selected)):
        # Which predictor is the response's is not known, but none has a covariate of its own.
        is_alike = len(variables) > 1 and len(set(reads.values())) == 1
        return Instruments(False if is_alike else None)
    used = _read_by_outcome(row)
    known = frozenset().union(*(reads[name] for name in used))
    own = [name for name in reads if not reads[name] <= known]
    if not own or not variables.keys() >= set(own):
        return Instruments(bool(own))
    designs, weight = predictors.designs, predictors.weight
    parts = [designs[name].columns if name in designs else columns[name] for name in sorted(used)]
    pooled = np.vstack([np.ones(len(weight)), *parts])
    pooled = orth((pooled / np.maximum(np.abs(pooled).max(1, keepdims=True), TINY)).T).T
    outcome, forms = OrthonormalDesign((), pooled, np.eye(len(pooled))), []
    for name in own:
        design, estimated = designs[name], np.flatnonzero(predictors.is_orthonormal(name))
        response = design._replace(columns=design.columns[estimated])
        found = instrument_forms(outcome, response, weight, 0, len(estimated))
        first = predictors.names.index(f"{name}:{design.names[0]}")
        forms.append(found @ np.eye(len(predictors.names))[first + estimated])
    return Instruments(True, np.concatenate(forms) if sum(map(len, forms)) else None)
