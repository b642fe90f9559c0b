"""The means of a model with an endogenous treatment: of everyone, and of those in one arm."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError
from jaxsel.models.joint.likelihood import Joint
from jaxsel.models.joint.margins import Continuous, Discrete
from jaxsel.models.means import MEAN, Means, Measure, Measures
from jaxsel.models.outcomes.regression import Outcome
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.numerics.blocks import Block
from jaxsel.numerics.predictors import Predictors, Widths
from jaxsel.numerics.types import Array


@dataclass(frozen=True)
class _MeanInArm:
    joint: Joint
    treated: bool

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        return self.joint.mean_given(predictors, self.treated, complement)


@dataclass(frozen=True)
class _TailInArm:
    joint: Joint
    treated: bool
    upper: bool

    def __call__(self, predictors: Predictors, block: Block, complement: bool) -> Array:
        margin, own = self.joint.margin, predictors[:-2]
        if isinstance(margin, Discrete):
            z: Array = jnp.take(margin.cuts(*own), block["cut"].astype(int), axis=0)
        else:
            assert isinstance(margin, Continuous)
            z = margin.score(block["cut"], *own)
        return self.joint.tail_given(z, self.upper != complement, predictors, self.treated)


def _reading(means: Means, widths: Widths, factors: dict[str, np.ndarray]) -> Means:
    """`factors` has each design's `to_natural`, by name, in the order of the predictors.

    Any other predictor that is not a scalar has a value for each arm.
    """
    named = dict(zip((0, len(widths) - 2), factors, strict=False))
    designs = tuple(named.get(k, "arm") for k, width in enumerate(widths) if width)
    to_natural = tuple(factors.get(name, np.eye(2)) for name in designs)
    return replace(means, widths=widths, to_natural=to_natural, designs=designs)


@dataclass(frozen=True, eq=False)
class TreatmentMeasures:
    """`of_family` gives the outcome's own measures. `widths` are those of the whole likelihood."""

    of_family: Measures
    joint: Joint
    widths: Widths
    factors: dict[str, np.ndarray]

    def of_everyone(self, means: Means) -> Means:
        return _reading(means, self.widths[:-2], {"outcome": self.factors["outcome"]})

    def __call__(self, measure: Measure) -> Means:
        return self.of_everyone(self.of_family(measure))

    def in_arm(self, measure: Measure, treated: bool) -> Means:
        """Given the treatment that a row chose, under the treatment that its covariates state."""
        family = self.joint.margin.family
        means = Means(self.widths, (), family.mean_bounds, _MeanInArm(self.joint, treated))
        if measure.kind in ("at_most", "at_least"):
            row = _TailInArm(self.joint, treated, measure.kind == "at_least")
            means = replace(self.of_family(measure), row=row)
        elif measure != MEAN:
            raise DataError(
                f"of={measure!r} is not available within one arm. Use the mean, js.at_most or "
                "js.at_least."
            )
        return _reading(means, self.widths, self.factors)


def _no_response(measure: Measure) -> Means:
    raise DataError(
        f"of={measure!r} needs a model of who is observed, and js.endogenous_treatment has none. "
        'For the chance of treatment use .propensity(), and for the treated .effect("treated").'
    )


def treatment_means(
    outcome: Outcome, treatment: OrthonormalDesign, joint: Joint, widths: Widths
) -> Means:
    means = outcome.means(_no_response)
    assert means.measures is not None
    factors = {"outcome": outcome.design.to_natural, "treatment": treatment.to_natural}
    measures = TreatmentMeasures(means.measures, joint, widths, factors)
    return replace(measures.of_everyone(means), measures=measures)
