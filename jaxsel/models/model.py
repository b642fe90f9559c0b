"""Everything that the engine knows of a model, built in or not."""

from dataclasses import dataclass

import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.likelihood import Likelihood
from jaxsel.models.means import Means
from jaxsel.models.outcomes.families import Family
from jaxsel.models.parameters import Parameters
from jaxsel.models.sampling import DeclaredVariance
from jaxsel.models.sensitivity import SensitivityParameter
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.blocks import Data


@dataclass(frozen=True)
class Kind:
    """What a built-in model is, apart from its formulas. `links` has the outcome's first.

    `copula` is empty if there is none, or if it is held at independence.
    """

    model: str
    family: str
    links: tuple[str, ...]
    copula: str = ""


@dataclass(frozen=True)
class Traits:
    """What a model promises. The defaults promise nothing, and so get every check.

    Attributes:
        n_coefficients: How many degrees of freedom its estimates take from the outcomes.
        concave: With any sensitivity parameter fixed, the likelihood has one mode.
        separable: Its coefficients can run off to infinity by predicting some rows perfectly.
        known_smooth: Its derivatives are known to describe it: it has no kink or jump.
        preconditioned: Its search space already has the data's scale.
        starts_near: Plain Newton steps from its start, or along a scan, mostly reach the mode.
        cheap_hessian: A Hessian costs only a few gradients.
        has_scale: Its outcome has a scale, whose estimate is too small by the share of degrees of
            freedom that the coefficients take.
        declares_dispersion: Its parameters' roles name every dispersion, if it has any.
        least_squares: It is a normal linear model, of the outcome or of its logarithm.
        kind: It decides which models can be nested. None if it is not known.
        discrete: Its outcomes have a probability mass, and not a density. None if it is not known.
        count_family: The family of an outcome that is binary or a count. Each unit then has one,
            in the column `y`, with the leading rows of `design` and an `offset` for its predictor,
            and `observed` if it can be missing.
        counts_events: Its column `y` holds binary outcomes or counts, NaN if they are missing, of
            no known family. The likelihood is `RowWise`.
        needs_search: Other modes are looked for, beyond those that its own starts lead to.
    """

    n_coefficients: int
    concave: bool = False
    separable: bool = False
    known_smooth: bool = False
    preconditioned: bool = False
    starts_near: bool = False
    cheap_hessian: bool = False
    has_scale: bool = False
    declares_dispersion: bool = False
    least_squares: bool = False
    kind: Kind | None = None
    discrete: bool | None = None
    count_family: Family | None = None
    counts_events: bool = False
    needs_search: bool = True


@dataclass(frozen=True, eq=False)
class Grouping:
    """Of rows that share random effects.

    Attributes:
        codes: Each row's group. A group's unit, if it has one, has its code as its number.
        counted: The rows that the likelihood reads, in its order.
    """

    codes: np.ndarray
    counted: np.ndarray


@dataclass(frozen=True, eq=False)
class Rows:
    """The subjects' rows, as the user gave them. Long data has one for each subject.

    Attributes:
        weight: Each row's weight. A row without an outcome may have no unit in the likelihood.
        of_unit: The row of each unit of the likelihood, in the order of its data.
        has_sampling_weights: Whether weights are inverse probabilities, and not frequencies.
        copies: For rows of events out of trials, how often each is repeated; otherwise None.
        groups: If units are groups of rows, which they are. `of_unit` then has one row of each.
    """

    weight: np.ndarray
    of_unit: np.ndarray
    has_sampling_weights: bool = False
    copies: np.ndarray | None = None
    groups: Grouping | None = None

    @property
    def counted(self) -> np.ndarray:
        """The rows that the likelihood reads, in its order."""
        return self.of_unit if self.groups is None else self.groups.counted

    def independent(self, clusters: np.ndarray | None) -> np.ndarray | None:
        """The `clusters`, or failing those any groups: rows that must stay together."""
        return self.groups.codes if clusters is None and self.groups else clusters


@dataclass(frozen=True, eq=False)
class Model:
    """`rows` is None for a likelihood that is known only as a total.

    `constant` is the part of the log-likelihood that has no parameter in it. `declared` is a
    variance to use in place of the likelihood's own.
    """

    likelihood: Likelihood
    data: Data
    space: SearchSpace
    parameters: Parameters
    traits: Traits
    rows: Rows | None
    means: Means | None = None
    sensitivity: SensitivityParameter | None = None
    constant: float = 0.0
    declared: DeclaredVariance | None = None

    @property
    def estimates_sensitivity(self) -> bool:
        """Whether the departure from missing at random is estimated."""
        if self.sensitivity is None:
            return False
        return bool(self.space.free[self.sensitivity.indices].any())

    @property
    def has_sampling_weights(self) -> bool:
        return self.rows is not None and self.rows.has_sampling_weights

    @property
    def is_pseudo_likelihood(self) -> bool:
        """Whether the likelihood serves only to give the estimates, and not their uncertainty."""
        return self.has_sampling_weights or self.declared is not None

    def _count(self, weights: np.ndarray) -> int:
        return int(
            np.count_nonzero(weights) if self.has_sampling_weights else weights.sum().round()
        )

    @property
    def nobs(self) -> int | None:
        """The number of independent units."""
        return None if self.rows is None else self._count(np.asarray(self.data.weight))

    @property
    def n_outcomes(self) -> int:
        counted = np.asarray(self.likelihood.has_outcome(self.data)) > 0
        return self._count(np.asarray(self.data.weight) * counted)

    def require_rows(self, what: str) -> Rows:
        if self.rows is None:
            raise DataError(
                f"{what} needs one log-likelihood value for each independent unit, but loglik "
                "returns only their total."
            )
        return self.rows

    def require_likelihood(self, what: str) -> None:
        if self.declared is not None:
            raise DataError(
                f"{what} rests on the model's own variance, so it cannot honour the one declared "
                "by with_variance. Use .wald(); .bootstrap(), which then resamples; or, for "
                "several terms at once, fit.contrasts([...]).test()."
            )
        if self.has_sampling_weights:
            raise DataError(
                f'{what} is not valid with weight_type="sampling", where the fit maximises only a '
                "pseudo-likelihood. Use .wald(), which takes the sandwich, or "
                '.bootstrap(resample="subjects").'
            )
