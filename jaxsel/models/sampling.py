"""How the rows were sampled, where the likelihood's own variance does not allow for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """Primary sampling units (PSUs) drawn with replacement within strata.

    The PSUs are the clusters that go with it, or else the model's independent rows or groups.

    Attributes:
        strata: A code for each of the model's rows.
        sizes: How many PSUs each stratum has.
        weightless: How many of those have only rows of zero weight, and so none of the model's.
    """

    strata: np.ndarray
    sizes: np.ndarray
    weightless: np.ndarray

    @property
    def df(self) -> float:
        """The PSUs that have any weight, less the strata."""
        return float((self.sizes - self.weightless).sum() - len(self.sizes))

    @property
    def inflation(self) -> np.ndarray:
        """By stratum, what makes up for measuring its PSUs from their own mean."""
        return self.sizes / (self.sizes - 1)


@dataclass(frozen=True, eq=False)
class DeclaredVariance:
    """A sandwich that stands in for the inverse information throughout a fit.

    Attributes:
        clusters: A code for each of the model's rows, or None if they are independent.
        design: If it is None, the sandwich is the bias-reduced one.
        strata: The column or labels that the design was read from.
        description: A sentence for summaries.
        cluster: The column or labels that the clusters were read from.
    """

    clusters: np.ndarray | None
    design: SurveyDesign | None
    strata: Any
    description: str
    cluster: Any = None
