"""Any row-wise model with random effects added, and what the engine must know of their signs."""

from dataclasses import replace

import jax
import numpy as np
from scipy.linalg import block_diag

from jaxsel.models.model import Grouping, Model
from jaxsel.models.outcomes.regression import Regression
from jaxsel.models.random_effects.likelihood import RandomEffects, grouped
from jaxsel.models.random_effects.normal import NormalEffects
from jaxsel.models.random_effects.population import Population
from jaxsel.models.random_effects.structure import Effects, ParametersWithEffects, Structure
from jaxsel.models.rowwise import RowWise
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.types import Array
from jaxsel.optimize.options import DEFAULT_BOUND

# Each effect starts at this share of a moderate change in its predictor. Zero is always stationary.
_START = 0.7
# A diagonal entry of Λ is zero if making it so costs less log-likelihood than this.
_NO_COST = 1e-8


def _space(model: Model, rows: RowWise, structure: Structure) -> SearchSpace:
    space, count = model.space, structure.n_coefficients
    firsts = np.cumsum([0, *np.maximum(rows.widths, 1)])[list(structure.targets)]
    units = np.abs(space.basis[firsts]).max(1) if model.traits.preconditioned else 1.0
    units = np.broadcast_to(units, structure.size)[structure.entries[0]]
    return SearchSpace(
        origin=np.r_[space.origin, _START * units * (np.arange(count) < structure.size)],
        basis=block_diag(space.basis, np.diag(units)),
        starts=np.pad(space.starts, ((0, 0), (0, count))),
        free=np.r_[space.free, np.ones(count, bool)],
        bound=np.r_[space.bound, np.full(count, DEFAULT_BOUND)],
    )


def integrated(
    model: Model,
    effects: Effects,
    designs: tuple[str, ...],
    kind: type[RandomEffects] = RandomEffects,
) -> Model:
    """`effects` are by unit of `model`, and `designs` name those of its mean.

    The result has a unit for each group. Its `rows` are left for the caller to replace.
    """
    rows, data, structure = model.likelihood, model.data, effects.structure
    assert isinstance(rows, RowWise)
    weight = data.unit_weights
    columns = {
        name: data.unblocked(each)[..., : len(weight)] for name, each in data.columns.items()
    }
    family = getattr(rows, "family", None)
    is_normal = family is not None and family.is_least_squares
    means = model.means and Population(
        model.means, effects, len(model.space.origin), designs, is_normal
    )
    traits = replace(
        model.traits,
        concave=False,
        starts_near=False,
        least_squares=False,
        count_family=None,
        counts_events=False,
        needs_search=model.traits.needs_search and not model.traits.concave,
    )
    data = grouped(
        columns | {"effects": effects.design, "group": effects.codes}, weight, data.shared
    )
    likelihood, space = kind(rows, structure), _space(model, rows, structure)
    if is_normal and isinstance(rows, Regression):
        likelihood = NormalEffects(rows, structure)
        space = space._replace(origin=likelihood.start(space.origin, data))
    return replace(
        model,
        likelihood=likelihood,
        data=data if likelihood.runs_on_host else jax.device_put(data),
        space=space,
        parameters=ParametersWithEffects.of(model.parameters, effects),
        traits=traits,
        means=means and means.means,  # type: ignore[arg-type]
    )


def with_random_effects(model: Model, effects: Effects, designs: tuple[str, ...]) -> Model:
    """`effects` are by row. Groups that have no unit in `model` must have the last codes."""
    rows = model.require_rows("A random effect")
    counted = rows.of_unit
    own = effects._replace(design=effects.design[:, counted], codes=effects.codes[counted])
    firsts = counted[np.unique(own.codes, return_index=True)[1]]
    rows = replace(rows, of_unit=firsts, groups=Grouping(effects.codes, counted))
    return replace(integrated(model, own, designs), rows=rows)


def structure_of(model: Model) -> Structure | None:
    known = model.parameters
    return known.structure if isinstance(known, ParametersWithEffects) else None


def _steps(space: SearchSpace, structure: Structure) -> np.ndarray:
    """For each entry of Λ, the step in the coordinates that raises it alone by one."""
    return np.linalg.pinv(space.basis).T[-structure.n_coefficients :]


def mirrored(model: Model, point: Array, toward: Array) -> Array:
    """The same fit as at `point`, with the signs of Λ's columns as they are at `toward`."""
    if (structure := structure_of(model)) is None:
        return point
    own, other = (structure.factor(model.space.coefficients(each)) for each in (point, toward))
    change = -2 * own * ((own * other).sum(0) < 0)
    return point + change[structure.entries] @ _steps(model.space, structure)


def is_degenerate(model: Model, points: Array, information: Array) -> np.ndarray:
    """For each mode, whether a variance is zero or some effects are perfectly correlated."""
    if (structure := structure_of(model)) is None:
        return np.zeros(points.shape[:-1], bool)
    steps = _steps(model.space, structure)[: structure.size]
    diagonal = np.diagonal(structure.factor(model.space.coefficients(points)), 0, -2, -1)
    curvatures = np.abs(((steps @ information) * steps).sum(-1))
    return np.asarray((curvatures * diagonal**2 / 2 < _NO_COST).any(-1))
