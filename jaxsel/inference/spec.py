"""What an interval is asked to be, and what comes back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from jaxsel.inference.profile.ends import Verdict
from jaxsel.inference.references.reference import NORMAL, Reference
from jaxsel.models.sampling import SurveyDesign
from jaxsel.numerics.types import Array
from jaxsel.runtime.execution import run
from jaxsel.runtime.job import Job

Method: TypeAlias = Literal["wald", "profile", "bootstrap"]
Alternative: TypeAlias = Literal["two-sided", "less", "greater"]
Variance: TypeAlias = Literal["information", "robust"]
DegreesOfFreedom: TypeAlias = float | Literal["residual", "satterthwaite", "kenward_roger"] | None
Cutoff: TypeAlias = float | Literal["chi2", "bootstrap"] | None
Correction: TypeAlias = Literal["exact", "modified root", "Kenward–Roger", "Satterthwaite"]
BootstrapKind: TypeAlias = Literal[
    "expanded", "percentile", "basic", "bias_corrected", "studentised"
]


@dataclass(frozen=True)
class Simulation:
    """How replicates are drawn, for a bootstrap or a calibrated cutoff.

    Attributes:
        stream: With the seed, names the random numbers. Each trial of a study has its own.
        run: Runs a job for a number of replicates: on threads, an executor or in place.
    """

    replicates: int
    seed: int
    stream: tuple[int, ...] = ()
    run: Callable[[Job, int], np.ndarray] = run


@dataclass(frozen=True, eq=False)
class IntervalSpec:
    """Everything that decides an interval, but for the fit and the contrast.

    Attributes:
        null: The natural value that the p-value tests. None is no effect, if that is possible.
        clusters: A code for each of the model's rows, for the sandwich or for resampling.
        design: The survey's strata, if the variance is a survey's. Any clusters are its PSUs.
        random_covariates: Whether the sandwich counts the sampling of the covariates.
        resample: Whether the bootstrap resamples units or clusters, in place of simulating.
        fixed_covariates: Whether the covariates are to be held fixed, so that resampled means are
            still averaged over the original rows.
        keep_parameters: Whether the bootstrap keeps each replicate's parameters.
        alternative: The side of the null that a one-sided test looks for.
        tests_draws: Whether the bootstrap gives a p-value though no null is stated.
        check: Whether to look for trouble, which a search over many refits need not do.
    """

    method: Method | Literal["score"]
    level: float = 0.95
    null: float | None = None
    variance: Variance = "information"
    clusters: np.ndarray | None = None
    design: SurveyDesign | None = None
    random_covariates: bool = False
    df: DegreesOfFreedom = None
    cutoff: Cutoff = None
    simulation: Simulation | None = None
    kind: BootstrapKind = "expanded"
    resample: bool = False
    fixed_covariates: bool = False
    keep_parameters: bool = False
    check: bool = True
    alternative: Alternative = "two-sided"
    tests_draws: bool = False

    @property
    def is_corrected(self) -> bool:
        """Whether Wald limits take their degrees of freedom from the contrast's own variance."""
        return self.df in (None, "satterthwaite", "kenward_roger")


class NullTest(NamedTuple):
    p_value: float
    better_point: Array | None = None


class Calibration(NamedTuple):
    """The calibrated cutoff at each natural value of the contrast that was tried."""

    value: np.ndarray
    cutoff: np.ndarray
    monte_carlo_error: np.ndarray
    failed: np.ndarray


@dataclass(frozen=True, eq=False)
class IntervalResult:
    """On the contrast's natural scale. Fields that a method does not fill keep their defaults.

    Attributes:
        pieces: The confidence set, as sorted (lower, upper) pairs.
        messages: By flag: the interval's own trouble.
        fit_messages: By flag: the trouble that it inherits from the fit.
        null: The value that `test` tests.
        test: Tests the null. A profile's test is a further solve, so it waits until it is wanted.
        better_point: A point above the fit's maximum, if a solve came across one.
        correction: How a default profile was calibrated for sparse counts, if it was; or whose
            error and degrees of freedom a Wald interval of repeated measures has.
    """

    estimate: float
    pieces: list[tuple[float, float]]
    se: float = np.nan
    reference: Reference = NORMAL
    messages: dict[str, str] = field(default_factory=dict)
    fit_messages: dict[str, str] = field(default_factory=dict)
    null: float = np.nan
    test: Callable[[], NullTest] = partial(NullTest, np.nan)
    better_point: Array | None = None
    asymmetry: float = np.nan
    verdicts: tuple[Verdict, Verdict] = ("crossing", "crossing")
    cutoffs: tuple[float, float] = (np.nan, np.nan)
    calibration: Calibration | None = None
    correction: Correction | None = None
    monte_carlo_error: tuple[float, float] = (0.0, 0.0)
    draws: np.ndarray | None = None
    parameter_draws: np.ndarray | None = None

    @property
    def lower(self) -> float:
        return self.pieces[0][0]

    @property
    def upper(self) -> float:
        return self.pieces[-1][1]

    @property
    def all_messages(self) -> dict[str, str]:
        return self.fit_messages | self.messages

    def contains(self, value: float) -> bool:
        return any(lower <= value <= upper for lower, upper in self.pieces)
