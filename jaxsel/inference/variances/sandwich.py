"""The sandwich variance of a contrast, with Bell and McCaffrey's bias reduction.

Work is in whitened coordinates, where the information is the identity. A group's own share of it
is its leverage L, and the contrast's gradient is u. Its score s counts as s'(I - L)^(-1/2) u. In a
linear model this is CR2, or HC2 for single rows. A survey's design has its own correction instead.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from jaxsel.inference.mle.result import MLE
from jaxsel.inference.references.reference import NORMAL, Reference
from jaxsel.inference.references.small_sample import mean_directions, scores_at
from jaxsel.inference.variances.survey import deviations, fisher_information
from jaxsel.models.model import Model
from jaxsel.models.sampling import SurveyDesign
from jaxsel.numerics.linalg import dot, matvec
from jaxsel.numerics.types import TINY, Array

# In standard errors. Leverages are differences of scores over it, exact in a linear model.
_STEP = 1e-5
# A leverage this near to one is one: that group alone decides some parameter.
_SINGULAR = 1e-4
# In other models a leverage is observed, and can come near one or pass it by chance.
_MOST_OBSERVED_LEVERAGE = 0.9
# Whole leverage matrices need the scores at a step along each parameter. Beyond this many groups
# or multiplications, one step along the contrast serves: it is exact for the single rows of a
# regression, and otherwise right to first order in leverages that are by then small.
_FEW_UNITS = 200
_FEW_CLUSTERS = 1000
_MOST_MULTIPLICATIONS = 2**30
# With this many groups for each parameter, and the variance spread over as many, the correction is
# below a thousandth. Least squares, which others compute exactly, is corrected to a tenth of that.
_MANY_GROUPS = 2000
_MANY_GROUPS_FOR_LEAST_SQUARES = 20_000
# A sandwich below this share of the model's variance may have missed a group of leverage one.
_USUAL_SHARE = 0.5
# If more of the model's variance than this comes from groups of leverage one, which the sandwich
# cannot see, its interval would cover less than 94.4% of the time.
_MOST_UNSEEN = 0.05
# A sandwich below this share of the model's variance is rounding error.
_NO_VARIANCE = 1e-10


class RobustError(NamedTuple):
    """`se` is the large-sample one, and NaN if the groups cannot give one.

    The products of two contrasts' `influence` sum to their covariance, with any correction.
    """

    se: float
    influence: np.ndarray
    reference: Reference = NORMAL


class Groups(NamedTuple):
    """The independent groups of a model's members: its units, then any rows without a unit.

    Attributes:
        codes: Each member's group, or None if each is its own.
        weight: Each member's weight within one copy of its group.
        copies: How many times each group occurs.
        rows: Each member's row.
    """

    codes: np.ndarray | None
    weight: np.ndarray
    copies: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, model: Model, clusters: np.ndarray | None, by_subject: bool = False) -> "Groups":
        rows = model.require_rows('cov="robust"')
        row, weight = members(model)
        if (clusters := rows.independent(clusters)) is not None:
            return cls(clusters[row], weight, np.ones(clusters.max() + 1), row)
        if rows.copies is not None and not by_subject:
            # The trials of one row may be alike, so the row is the unit.
            return cls(row, weight / rows.copies[row], rows.copies, row)
        ones = np.ones(len(row))
        return (
            cls(None, weight, ones, row)
            if rows.has_sampling_weights
            else cls(None, ones, weight, row)
        )

    def label(self, by_row: np.ndarray) -> np.ndarray:
        """By group, from codes by row that no group straddles."""
        if self.codes is None:
            return by_row[self.rows]
        labels = np.zeros(len(self.copies), int)
        labels[self.codes] = by_row[self.rows]
        return labels

    def totals(self, values: np.ndarray) -> np.ndarray:
        """By group, from an array by member, or by unit alone."""
        count = len(values)
        codes = np.arange(count) if self.codes is None else self.codes[:count]
        shape = (len(self.copies), count)
        return (
            scipy.sparse.csc_array((self.weight[:count], codes, np.arange(count + 1)), shape)
            @ values
        )


def members(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The row and weight of each unit, and then of each row that the likelihood leaves out."""
    rows = model.require_rows("resample")
    if rows.groups is not None:
        # A group's unit stands for one subject of its first row, whose covariates it carries.
        left = rows.weight - np.bincount(rows.of_unit, minlength=len(rows.weight))
        return np.r_[rows.of_unit, np.arange(len(left))], np.r_[model.data.unit_weights, left]
    others = np.flatnonzero(np.bincount(rows.of_unit, minlength=len(rows.weight)) == 0)
    return np.r_[rows.of_unit, others], np.r_[model.data.unit_weights, rows.weight[others]]


class _Adjusted(NamedTuple):
    """With a = (I - L)^(-1/2) u, by group."""

    direction: np.ndarray  # a
    projection: np.ndarray  # L a
    unseen: float  # the part of u'u that lies where a leverage is one


def _semidefinite(product: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Each group's L u, from the positive part of L if no leverage up to one could give it.

    With several predictors, a row's observed information is often indefinite. It is then taken for
    the least matrix that has this product.
    """
    along, square = product @ unit, dot(product, product)
    across = np.maximum(square - along**2, 0.0)
    eigenvalue = (along + np.sqrt(along**2 + 4 * across)) / 2
    eigenvector = product + (eigenvalue - along)[:, None] * unit
    positive = eigenvector * (eigenvalue**2 / (eigenvalue**2 + across + TINY))[:, None]
    return np.where((square > (1 + _SINGULAR) * along)[:, None], positive, product)


@dataclass(frozen=True, eq=False)
class Sandwich:
    mle: MLE
    groups: Groups
    design: SurveyDesign | None = None

    @cached_property
    def _whitener(self) -> np.ndarray:
        curvature = self.mle.curvature
        used = curvature.moves_free & ~self.mle.flat_directions
        roots = np.sqrt(np.abs(curvature.eigenvalues[used]))
        return np.asarray(curvature.eigenvectors[:, used] / roots)

    @cached_property
    def _mean(self) -> np.ndarray:
        """Leverage is of the mean alone: a dispersion's depends on the residual."""
        return mean_directions(self.mle, self._whitener)

    @cached_property
    def _scores(self) -> np.ndarray:
        return self.groups.totals(self.mle.scores)

    def _leverage_times(self, direction: np.ndarray) -> np.ndarray:
        """L times a unit vector in the mean's whitened coordinates, for each group."""
        basis = self._whitener @ self._mean
        moved = self.groups.totals(scores_at(self.mle, self.mle.point + _STEP * basis @ direction))
        return (self._scores - moved) @ basis / _STEP

    @cached_property
    def _leverages(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each group's eigenvalues and eigenvectors, if the groups are few."""
        count, size = len(self.groups.copies), self._mean.shape[1]
        few = _FEW_UNITS if self.groups.codes is None else _FEW_CLUSTERS
        if count > few or count * size**3 > _MOST_MULTIPLICATIONS:
            return None
        matrices = np.stack([self._leverage_times(axis) for axis in np.eye(size)], axis=1)
        return np.linalg.eigh(np.nan_to_num(matrices + matrices.transpose(0, 2, 1)) / 2)

    def _inflation(self, leverage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Leverages within their range, and (1 - leverage)^(-1/2), which is zero at one."""
        is_singular = np.abs(leverage - 1) < _SINGULAR
        most = 1 - _SINGULAR if self.mle.model.traits.least_squares else _MOST_OBSERVED_LEVERAGE
        leverage = np.clip(leverage, 0.0, most)
        return np.where(is_singular, 1.0, leverage), np.where(
            is_singular, 0.0, (1 - leverage) ** -0.5
        )

    def _adjusted(self, gradient: np.ndarray) -> _Adjusted:
        copies, length = self.groups.copies, np.linalg.norm(gradient)
        if not length:
            zeros = np.zeros((len(copies), len(gradient)))
            return _Adjusted(zeros, zeros, 0.0)
        if self._leverages is not None:
            eigenvalues, eigenvectors = self._leverages
            leverage, inflation = self._inflation(eigenvalues)
            loadings = gradient @ eigenvectors
            direction = matvec(eigenvectors, inflation * loadings)
            projection = matvec(eigenvectors, leverage * inflation * loadings)
            unseen = copies @ (loadings**2 * (inflation == 0)).sum(1)
            return _Adjusted(np.asarray(direction), np.asarray(projection), float(unseen))
        # L is taken to have rank one, with eigenvector L u.
        product = length * _semidefinite(self._leverage_times(gradient / length), gradient / length)
        shares = product @ gradient
        leverage, inflation = self._inflation(dot(product, product) / np.maximum(shares, TINY))
        along = np.divide(inflation - 1, leverage, np.zeros(len(copies)), where=leverage > 0)
        direction = gradient + along[:, None] * product
        return _Adjusted(
            direction, inflation[:, None] * product, copies @ (shares * (inflation == 0))
        )

    def rests_on_one_group(self, gradient: Array) -> bool:
        """Whether much of a contrast's variance comes from groups of leverage one."""
        whitened = np.asarray(gradient @ self._whitener)
        unseen = self._adjusted(whitened @ self._mean).unseen
        return bool(unseen > _MOST_UNSEEN * (whitened @ whitened))

    def adjustments(self, gradients: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean's part of some contrasts' correlation, and each group's a and L a for them."""
        whitened = gradients @ self._whitener
        of_mean = whitened @ self._mean / np.linalg.norm(whitened, axis=1, keepdims=True)
        direction, projection, _ = zip(*map(self._adjusted, of_mean), strict=True)
        return of_mean @ of_mean.T, np.stack(direction, 1), np.stack(projection, 1)

    def _bell_mccaffrey_df(self, own: np.ndarray, projection: np.ndarray) -> float:
        """Satterthwaite's, if the model's variances hold. `own` is a'L a."""
        groups, spread = self.groups, np.ones(len(own))
        if self.mle.model.has_sampling_weights:
            # A score's variance then grows with the square of its weight.
            spread = groups.totals(groups.weight) / (
                groups.totals(np.ones(len(groups.weight))) + TINY
            )
        lengths = spread * dot(projection, projection)
        diagonal = spread * own - lengths
        cross = (projection.T * (groups.copies * spread)) @ projection
        squares = groups.copies @ (diagonal**2 - lengths**2) + (cross**2).sum()
        return float((groups.copies @ diagonal) ** 2 / (squares + TINY))

    @cached_property
    def _survey_bread(self) -> np.ndarray:
        """The inverse information, which survey software takes to be Fisher's in a GLM."""
        whitener, expected = self._whitener, fisher_information(self.mle)
        if expected is None:
            return whitener @ whitener.T
        return whitener @ np.linalg.solve(whitener.T @ expected @ whitener, whitener.T)

    def _terms(self, totals: np.ndarray) -> np.ndarray:
        """From totals by group, terms whose squares sum to the variance."""
        if self.design is None:
            return totals * np.sqrt(self.groups.copies)
        strata = self.groups.label(self.design.strata)
        return deviations(self.design, strata, self.groups.copies, totals)

    def error(
        self, gradient: Array, by_covariates: np.ndarray | None, reduce_bias: bool
    ) -> RobustError:
        """For a contrast with this gradient, and this influence of each row's covariates on it."""
        groups, whitened = self.groups, np.asarray(gradient @ self._whitener)
        step = self._whitener @ whitened if self.design is None else self._survey_bread @ gradient
        influence = self._scores @ step
        sampled = np.zeros(len(influence))
        if by_covariates is not None:
            sampled = groups.totals(by_covariates[groups.rows])
        squares, terms = (influence + sampled) ** 2, self._terms(influence + sampled)
        variance, model_variance = float(terms @ terms), float(whitened @ whitened)
        if not variance > _NO_VARIANCE * model_variance:
            se = np.nan if model_variance else 0.0
            return RobustError(se, terms * se)
        if self.design is not None:
            return RobustError(variance**0.5, terms, Reference(self.design.df))
        count, is_exact = groups.copies.sum(), self.mle.model.traits.least_squares
        spread_over = variance**2 / (groups.copies @ squares**2)
        many = _MANY_GROUPS_FOR_LEAST_SQUARES if is_exact else _MANY_GROUPS
        is_large = min(count / max(len(whitened), 1), spread_over) > many
        if not reduce_bias or (is_large and variance > _USUAL_SHARE * model_variance):
            return RobustError(variance**0.5, terms)

        of_mean = whitened @ self._mean
        direction, projection, unseen = self._adjusted(of_mean)
        own = dot(direction, projection)
        influence = dot(self._scores @ (self._whitener @ self._mean), direction)
        # A group's leverage on the dispersions is its share of the units.
        rest = whitened - self._mean @ of_mean
        share = groups.totals(np.ones(len(self.mle.scores)))
        share, inflation = self._inflation(share / (groups.copies @ share))
        influence = influence + inflation * (self._scores @ (self._whitener @ rest))
        own = own + share * inflation**2 * (rest @ rest)
        projection = np.c_[projection, share * inflation * np.linalg.norm(rest)]

        by_rows = float(groups.copies @ sampled**2) * count / (count - 1)
        if unseen > _MOST_UNSEEN * (model_variance + by_rows):
            return RobustError(np.nan, terms * np.nan)
        df = self._bell_mccaffrey_df(np.asarray(own), projection)
        if by_rows:
            by_model = model_variance / (model_variance + by_rows)
            df = 1 / (by_model**2 / max(df, 1.0) + (1 - by_model) ** 2 / (count - 1))
        terms = self._terms(influence + sampled * (count / (count - 1)) ** 0.5)
        reference = Reference(float(np.clip(df, 1, count - 1)), float(terms @ terms) / variance)
        return RobustError(variance**0.5, terms, reference)
