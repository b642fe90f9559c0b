"""Recognise a contrast that compares two groups' risks or rates, or is one group's.

The model has to be saturated: one coefficient for each distinct row of its design. Then each group
is a count of its own, whatever the coding, the weights or the link.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsel.inference.estimands.estimand import Estimand
from jaxsel.inference.sparse.counts import Counts
from jaxsel.inference.sparse.risks import RISK_SCALES, RiskScale, TwoRisks
from jaxsel.numerics.types import Array

# Rows of an orthonormal design, and values of a contrast, that differ by this share are the same.
_SAME = 1e-9
# A contrast is identified by its values at this many sets of predictors, which span risks from
# about 5% to 75%.
_PROBES = 8
_PROBE_RANGE = (-3.0, 0.7)
# A Poisson count is taken as a binomial one with a risk below this.
_POISSON_RISK = 1e-7


class Form(NamedTuple):
    """A contrast as `shift + slope * x`, where x is a difference d, or exp(`power` * d)."""

    shift: float
    slope: float
    power: int

    def value(self, d: Array) -> Array:
        return self.shift + self.slope * (np.exp(self.power * d) if self.power else d)

    def difference(self, value: float) -> float:
        x = (value - self.shift) / self.slope
        return float(self.power * np.log(max(x, 0.0)) if self.power else x)


@dataclass(frozen=True, eq=False)
class Table:
    """One or two groups. `form` gives the contrast's working value from a difference on `scale`."""

    events: tuple[float, ...]
    trials: tuple[float, ...]
    scale: RiskScale
    form: Form

    @property
    def two_risks(self) -> TwoRisks:
        (y0, y1), (n0, n1) = self.events, self.trials
        return TwoRisks((y0, y1), (n0, n1), self.scale)


class _Groups(NamedTuple):
    rows: np.ndarray
    offsets: np.ndarray
    events: np.ndarray
    exposures: np.ndarray


def _groups(counts: Counts) -> _Groups | None:
    size, used = counts.model.traits.n_coefficients, counts.weight > 0
    if counts.may_be_missing or counts.model.space.size != size:
        return None
    # Distinct rows have distinct sums, with weights in general position.
    keys = counts.linear(np.random.default_rng(0).normal(size=size))[used]
    ordered = np.sort(keys)
    gaps = np.diff(ordered) > _SAME * np.abs(keys).max()
    if gaps.sum() != size - 1:
        return None
    group = np.searchsorted(ordered[:-1][gaps], keys)
    first = np.unique(group, return_index=True)[1]
    weight, offset = counts.weight[used], counts.column("offset")[used]
    # The offsets of counts are exposures, which add up. Those of risks have to agree.
    offsets = offset[first] if counts.is_binary else np.full(size, offset.max())
    if counts.is_binary and (offset != offsets[group]).any():
        return None
    events = np.bincount(group, weight * counts.column("y")[used]).round()
    exposures = np.bincount(group, weight * np.exp(offset - offsets[group]))
    rows = counts.column("design")[:, np.flatnonzero(used)[first]].T
    return _Groups(rows, offsets, events, exposures)


def _rounded(value: float, size: float) -> float:
    """So that no effect, and the bounds of a difference, come out exactly."""
    return float(np.round(value) if abs(value - np.round(value)) < _SAME * size else value)


def _forms(differences: Array, values: Array) -> Iterator[Form]:
    """Those that give `values`."""
    spread = np.ptp(values)
    for power in (0, 1, -1):
        x = Form(0.0, 1.0, power).value(differences)
        slope = np.cov(x, values)[0, 1] / np.var(x, ddof=1)
        shift = np.mean(values - slope * x)
        if np.abs(shift + slope * x - values).max() < _SAME * spread:
            yield Form(_rounded(shift, min(spread, 1.0)), _rounded(slope, abs(slope)), power)


def recognise(counts: Counts, estimand: Estimand) -> Table | None:
    """The table that a contrast depends on, if it is of one or two groups on a known scale."""
    if (groups := _groups(counts)) is None:
        return None
    space, link = counts.model.space, RISK_SCALES[counts.family.link.name]
    to_points = np.linalg.inv(groups.rows @ space.basis)
    predictors = np.random.default_rng(0).uniform(*_PROBE_RANGE, (_PROBES, len(to_points)))
    points = (predictors - groups.offsets - groups.rows @ space.origin) @ to_points.T
    values, gradients, _ = estimand.derivatives(space, points)
    slopes = np.abs(gradients @ to_points).max(0)
    involved = np.flatnonzero(slopes > _SAME * slopes.max())
    if len(involved) not in (1, 2):
        return None
    events, exposures = groups.events[involved], groups.exposures[involved]
    risks, trials = link.inverse(predictors[:, involved]), exposures.round()
    scales = list(RISK_SCALES.values())
    if not counts.is_binary:
        per_exposure = np.max((events + 1) / exposures) / _POISSON_RISK
        risks, trials = risks / per_exposure, (exposures * per_exposure).round()
        scales = [RISK_SCALES["identity"], link]
    for scale in scales:
        differences = scale.forward(risks) @ [-1.0, 1.0][-len(involved) :]
        for form in _forms(differences, values):
            return Table(tuple(events.tolist()), tuple(trials.tolist()), scale, form)
    return None
