"""How often a resample draws each subject, cluster or PSU, and the weights that follow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxsel.inference.spec import IntervalSpec
from jaxsel.inference.variances.sandwich import Groups, members
from jaxsel.models.model import Model
from jaxsel.models.sampling import SurveyDesign
from jaxsel.numerics.types import Array

# Groups are padded to this many times a power of two, so no round number is near an edge.
_FEWEST_GROUPS = 11


def _padded(values: np.ndarray) -> np.ndarray:
    size = _FEWEST_GROUPS * 2 ** ((len(values) - 1) // _FEWEST_GROUPS).bit_length()
    return np.pad(values, (0, size - len(values)))


class WithinStrata(NamedTuple):
    """Rao and Wu's rescaled bootstrap: n - 1 draws from a stratum's n PSUs, each worth n / (n - 1).

    Drawing all n would halve the variance of a survey with two PSUs in each stratum. Each array has
    a place for each PSU, stratum by stratum, and each place makes one draw.
    """

    group: Array  # of the PSU in this place
    first: Array  # the first place of its stratum
    size: Array  # the number of places in its stratum
    worth: Array  # of its draw; zero in the first place of each stratum

    @classmethod
    def of(cls, design: SurveyDesign, groups: Groups) -> "WithinStrata":
        """PSUs of no weight all belong to one further group, which has no units."""
        copies = np.r_[groups.copies, design.weightless].round().astype(int)
        strata = np.r_[groups.label(design.strata), np.arange(len(design.sizes))].repeat(copies)
        group = np.minimum(np.arange(len(copies)), len(groups.copies)).repeat(copies)
        order = np.argsort(strata, kind="stable")
        strata, sizes = strata[order], np.bincount(strata)
        first = (np.cumsum(sizes) - sizes)[strata]
        worth = design.inflation[strata] * (np.arange(len(strata)) > first)
        return cls(*map(_padded, (group[order], first, sizes[strata], worth)))


class Resampling(NamedTuple):
    """Groups of units to draw with replacement. `counts` is padded, so that sizes share code."""

    group: Array  # of each unit, in the shape of the data's weights
    counts: Array  # how many subjects each group stands for; booleans if each stands for one
    weight: Array  # a unit's weight for each time that its group is drawn
    strata: WithinStrata | None = None

    def times_drawn(self, key: Array) -> Array:
        counts, strata = self.counts, self.strata
        if strata is not None:
            places = strata.first + jax.random.randint(key, strata.first.shape, 0, strata.size)
            return jnp.zeros(counts.shape).at[strata.group[places]].add(strata.worth)
        if counts.dtype == bool:
            drawn = jax.random.randint(key, counts.shape, 0, counts.sum())
            return jnp.zeros_like(drawn).at[drawn].add(counts.astype(int))
        total = counts.sum()
        return jax.random.multinomial(jnp.asarray(key), total, counts / total)


class _Members(NamedTuple):
    """The row, group and weight of each member, as in `Groups`, and the groups to draw from."""

    row: np.ndarray
    group: np.ndarray
    weight: np.ndarray
    counts: np.ndarray
    strata: WithinStrata | None = None


def _of_survey(model: Model, clusters: np.ndarray | None, design: SurveyDesign) -> _Members:
    groups = Groups.of(model, clusters)
    group = np.arange(len(groups.rows)) if groups.codes is None else groups.codes
    counts = np.ones(len(groups.copies) + 1, bool)
    return _Members(groups.rows, group, groups.weight, counts, WithinStrata.of(design, groups))


def _of_sample(model: Model, clusters: np.ndarray | None, every_row: bool) -> _Members:
    """With `every_row`, those that the likelihood leaves out are drawn too."""
    rows = model.require_rows("resample")
    row, weight = (part[: None if every_row else len(rows.of_unit)] for part in members(model))
    group = np.arange(len(row))
    if (clusters := rows.independent(clusters)) is not None:
        group = np.unique(clusters[row], return_inverse=True)[1]
    if clusters is None and not rows.has_sampling_weights and weight.max() > 1:
        return _Members(row, group, np.ones(len(row)), weight)
    return _Members(row, group, weight, np.ones(group.max() + 1, bool))


def resampling(model: Model, spec: IntervalSpec) -> tuple[Resampling, "scipy.sparse.csr_array"]:
    """With it, the matrix that gives the rows' weights from the times that each group is drawn."""
    row, group, weight, counts, strata = (
        _of_sample(model, spec.clusters, not spec.fixed_covariates)
        if spec.design is None
        else _of_survey(model, spec.clusters, spec.design)
    )
    shape, counts = model.data.weight.shape, _padded(counts)
    unit_weight = np.resize(weight, shape) * (np.asarray(model.data.weight) > 0)
    size = len(counts), len(model.require_rows("resample").weight)
    to_rows = scipy.sparse.csr_array((weight, (group, row)), size)
    return Resampling(np.resize(group, shape), counts, unit_weight, strata), to_rows
