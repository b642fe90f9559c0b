"""Whether simulated data came from the likelihood.

If they did, their scores at the parameters that made them have mean zero, in a sample of any size.
A few data sets show whether the scores lean in some direction. Only then are more drawn, afresh, to
test that one direction.
"""

from collections.abc import Iterator
from typing import Protocol, Self

import jax
import numpy as np
from scipy.special import chdtri

from jaxsel.errors import DataError
from jaxsel.inference.diagnostics import names_along
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.models.model import Model
from jaxsel.numerics.batching import concatenate, evenly_split, take
from jaxsel.numerics.blocks import Data
from jaxsel.numerics.derivatives import Derivatives
from jaxsel.numerics.types import Array

# The first look finds a lean of half a standard error 9 times in 10, with five parameters, and
# sends on one right simulator in ten.
_FIRST_DATASETS = 64
_FIRST_LEVEL = 0.1
# The test then refuses a lean of about 0.3 standard errors, and a right simulator once in 10⁸.
_TEST_DATASETS = 400
_REFUSED_Z = 5.5
# In coordinates, where each unit adds about one. A score with less variance is rounding error.
_LEAST_VARIANCE = 1e-6
# Its random numbers are apart from those of any analysis, and the same in every run.
_STREAM = 3

_REMEDY = (
    "It must draw every outcome that the likelihood reads, an event indicator included, from the "
    'same model. Correct it, or bootstrap with resample="subjects".'
)


class Simulator(Protocol):
    @property
    def model(self) -> Model: ...

    @property
    def batch_size(self) -> int: ...

    def seeded(self, seed: int, *stream: int) -> Self: ...

    def draw(self, indices: Array) -> Objective: ...


def _datasets(mle: MLE, simulator: Simulator, indices: np.ndarray) -> Iterator[Data]:
    """Each in the shape of the fit's data, whose compiled code then serves."""
    for batch in evenly_split(indices, simulator.batch_size):
        drawn = simulator.draw(batch)
        for index in range(len(batch)):
            yield drawn.alone(index, len(mle.model.data.weight))


def _fills_gaps(mle: MLE, simulator: Simulator) -> bool:
    """Whether values that the likelihood takes as missing are always drawn as observed.

    The scores then centre on zero, but each data set holds more than the real one.
    """
    gaps = [np.isnan(np.asarray(leaf)) for leaf in jax.tree.leaves(simulator.model.data)]
    filled = {place for place, each in enumerate(gaps) if each.any()}
    for data in _datasets(mle, simulator, np.arange(_FIRST_DATASETS)) if filled else ():
        leaves = jax.tree.leaves(data)
        if not (filled := {k for k in filled if not np.isnan(np.asarray(leaves[k])).any()}):
            break
    if not filled:
        return False
    for k in filled:
        leaves[k] = np.where(np.resize(gaps[k], leaves[k].shape), np.nan, leaves[k])
    # If another column marks the missing, what stands in their place makes no difference.
    whole, with_gaps = (
        simulator.model.likelihood.derivatives_at(mle.coefficients[None], each).value
        for each in (data, jax.tree.unflatten(jax.tree.structure(data), leaves))
    )
    return bool(np.abs(whole - with_gaps) > mle.margin)


def _derivatives(mle: MLE, simulator: Simulator, indices: np.ndarray) -> Derivatives:
    """At the estimate, in its free coordinates, for the data sets in which they are finite."""
    likelihood, datasets = simulator.model.likelihood, _datasets(mle, simulator, indices)
    parts = [likelihood.derivatives_at(mle.coefficients[None], data) for data in datasets]
    space = mle.model.space
    with np.errstate(invalid="ignore"):
        found = space._replace(basis=space.basis[:, space.free]).pull_back(concatenate(parts))
        is_finite = np.isfinite(found.value + found.gradient.sum(1) + found.hessian.sum((1, 2)))
    # Fewer are left to show as failed refits.
    if is_finite.mean() < 0.5:
        raise DataError(
            "The likelihood, or a derivative, is NaN or infinite for most of the data that the "
            f"model's simulator draws. {_REMEDY}"
        )
    return take(found, is_finite)


def _variance(found: Derivatives) -> np.ndarray:
    """Of a score: its spread or, if more, what the information says.

    Where events are rare, every data set may have none, and so the same small score.
    """
    sizes, directions = np.linalg.eigh(found.hessian.mean(0))
    spreads = (found.gradient @ directions).var(0)
    variances = np.maximum(np.maximum(np.abs(sizes), spreads), _LEAST_VARIANCE)
    return directions * variances @ directions.T


def check_scores(mle: MLE, simulator: Simulator) -> None:
    """Refuse a `simulator` that is seen not to draw from the likelihood at `mle`."""
    simulator, indices = simulator.seeded(0, _STREAM), np.arange(_FIRST_DATASETS + _TEST_DATASETS)
    first = _derivatives(mle, simulator, indices[:_FIRST_DATASETS])
    if mle.is_regular and not np.ptp(first.gradient, axis=0).any():
        raise DataError(
            f"The model's simulator gives the same data every time, whatever its key. {_REMEDY}"
        )
    if _fills_gaps(mle, simulator):
        raise DataError(
            "The data have missing values, but the model's simulator never draws one, so its data "
            "sets would hold too much information. Draw NaN for the missing, as js.Selected does, "
            'or bootstrap with resample="subjects".'
        )
    lean = first.gradient.mean(0)
    direction = np.linalg.solve(_variance(first), lean)
    if len(first.value) * lean @ direction < chdtri(len(lean), _FIRST_LEVEL):
        return
    second = _derivatives(mle, simulator, indices[_FIRST_DATASETS:])
    along = second.gradient @ direction
    shift = along.mean() / np.sqrt(max(along.var(), direction @ _variance(second) @ direction))
    if shift * np.sqrt(len(along)) > _REFUSED_Z:
        moves = np.eye(len(mle.point))[:, mle.model.space.free] @ direction
        raise DataError(
            "The simulated data do not come from the likelihood: their scores centre "
            f"{shift:.2g} standard errors from zero, so refits would be biased, most of all in "
            f"{', '.join(names_along(mle, moves[:, None]))}. The fault is in `sample` or "
            f"`simulate`. {_REMEDY}"
        )


def check_simulator(mle: MLE, simulator: Simulator) -> None:
    """A built-in model's has passed the same check in the tests, so users do not wait for it."""
    if mle.model.traits.kind is None:
        check_scores(mle, simulator)
