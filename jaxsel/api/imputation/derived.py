"""Arithmetic and transforms of an imputation's contrasts."""

from typing import Any

from jaxsel.api.contrasts.arithmetic import Operators
from jaxsel.api.imputation.analysis import ImputationVariance
from jaxsel.api.imputation.together import Formula, bootstrap_intervals, wald_intervals
from jaxsel.api.interval import BootstrapInterval, WaldInterval
from jaxsel.api.report import Report, digits
from jaxsel.errors import DataError
from jaxsel.inference.estimands.arithmetic import Operator
from jaxsel.inference.estimands.transforms import Transform
from jaxsel.inference.spec import Alternative, DegreesOfFreedom


class ImputedOperators(Operators):
    _formula: Formula

    def _combined(self, operator: Operator, other: Any, label: str) -> Any:
        if (
            not isinstance(other, ImputedOperators)
            or other._formula.state is not self._formula.state
        ):
            raise DataError(
                "The two contrasts are not of the same fit and imputation, so their covariance is "
                "unknown. Take both from one call of .impute()."
            )
        return DerivedContrast(Formula(label, operator, (self._formula, other._formula)))

    def _transformed(self, transform: Transform, label: str) -> Any:
        return DerivedContrast(Formula(label, transform, (self._formula,)))


class DerivedContrast(ImputedOperators):
    """Made of an imputation's contrasts, as `a - b` and `a.transform(f)` are."""

    def __init__(self, formula: Formula) -> None:
        self._formula = formula

    def __repr__(self) -> str:
        heading = f"{self.label}.\n{self._formula.state.description}"
        return str(Report(f"{heading}\nEstimate: {digits(self.estimate)}"))

    @property
    def label(self) -> str:
        """The contrast, in a few words."""
        return self._formula.label

    @property
    def estimate(self) -> float:
        """From conditional means."""
        return self._formula.estimate

    def wald(
        self,
        level: float = 0.95,
        *,
        cov: ImputationVariance = "jackknife",
        df: DegreesOfFreedom = None,
        null: float | None = None,
        alternative: Alternative = "two-sided",
    ) -> WaldInterval:
        """By the delta method, with the options of `ImputedContrast.wald`."""
        return wald_intervals([self._formula], level, cov, df, null, alternative)[0]

    def bootstrap(self, replicates: int, level: float = 0.95, **options: Any) -> BootstrapInterval:
        """With the options of `ImputedContrast.bootstrap`."""
        return bootstrap_intervals([self._formula], replicates, level, **options)[0]
