"""The modified root does not exist at an infinite estimate.

There the outcomes that the fit rules out are given a fraction of an event, which is a continuity
correction.
"""

from dataclasses import replace

import numpy as np

from jaxsel.inference.mle.mode import Mode
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.objective import Objective
from jaxsel.inference.sparse.counts import Counts
from jaxsel.inference.sparse.outcomes import Outcomes
from jaxsel.models.likelihood import compiled_unit_logliks
from jaxsel.numerics.batching import take
from jaxsel.numerics.blocks import pack
from jaxsel.numerics.types import Array

# What an empty cell is given, if it alone sets the limit. A half would give the exact limit of a
# single count, and a quarter its mid-p limit.
_ADDED_EVENTS = 0.38
_MOST_ADDED_SHARE = 0.5
# The fit rules out an outcome if it is this many times as likely at the limit.
_RULED_OUT = 1e6
# Fewer added events than this would only leave a direction that is nearly flat.
_LEAST_ADDED = 1e-5


def _outcomes(counts: Counts, coefficients: Array, units: np.ndarray) -> Outcomes:
    means = spreads = counts.means(coefficients)[units]
    if not counts.is_binary:
        size = counts.model.traits.n_coefficients
        auxiliary = coefficients[size : size + len(counts.family.auxiliary)]
        spreads = np.asarray(counts.family.bulk(np.log(means), *auxiliary)[1])
    return Outcomes.of(counts.family, means, spreads, counts.may_be_missing)


def continuity_corrected(mle: MLE, counts: Counts, at_limit: Array, half_cutoff: float) -> MLE:
    """The fit to data in which the outcomes that `mle` rules out have a share of their expected
    frequency at the χ² limit. A lone empty cell expects `half_cutoff` events there.
    """
    model, weight = mle.model, counts.column("weight")
    units = np.flatnonzero(weight)
    outcomes = _outcomes(counts, model.space.coefficients(at_limit), units)
    is_listed = np.asarray(outcomes.is_listed)
    unit = units[np.nonzero(is_listed)[1]]
    listed = {name: counts.column(name)[..., unit] for name in model.data.columns}
    listed |= {
        name: np.asarray(each)[is_listed]
        for name, each in outcomes.columns(counts.may_be_missing).items()
    }
    data, logliks = (
        pack(listed, np.ones(len(unit)), model.data.shared),
        np.zeros((2, *is_listed.shape)),
    )
    for row, point in zip(logliks, (at_limit, mle.point), strict=True):
        found = compiled_unit_logliks(model.likelihood, model.space.coefficients(point), data)
        row[is_listed] = found[: len(unit)]
    expected = weight[unit] * outcomes.chances(logliks[0])[is_listed]
    added = min(_ADDED_EVENTS / half_cutoff, _MOST_ADDED_SHARE) * expected
    is_ruled_out = (logliks[0] - logliks[1])[is_listed] > np.log(_RULED_OUT)
    chosen = np.flatnonzero(is_ruled_out & (added > _LEAST_ADDED * added.sum() / len(added) ** 2))
    if added[chosen].sum() < _LEAST_ADDED:
        return mle
    weight = weight - np.bincount(unit[chosen], added[chosen], len(weight))
    kept = np.flatnonzero(weight)
    columns = {
        name: np.concatenate([counts.column(name)[..., kept], values[..., chosen]], axis=-1)
        for name, values in listed.items()
    }
    model = replace(
        model, data=pack(columns, np.r_[weight[kept], added[chosen]], model.data.shared)
    )
    modes = Mode.of(Objective(model).maximize(model.space.starts[:1]))
    return MLE(model, (take(modes, 0),))
