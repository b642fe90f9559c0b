"""A treatment chosen by a probit whose error is correlated with the outcome's.

A treated row is one that Heckman's model observes. An untreated row is too, once the probit's error
is negated.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.models.correlations import Derived, with_derived
from jaxsel.models.joint.copulas import GAUSSIAN
from jaxsel.models.joint.endogenous_means import treatment_means
from jaxsel.models.joint.likelihood import Joint
from jaxsel.models.joint.margins import margin_of
from jaxsel.models.model import Model, Rows
from jaxsel.models.outcomes.regression import Outcome
from jaxsel.models.parameters import CORRELATION, POSITIVE, Parameter, Parameters
from jaxsel.models.rowwise import OrthonormalDesign, RowWise
from jaxsel.models.selection.missingness import instrument_forms, working_response
from jaxsel.models.sensitivity import Instruments, SensitivityParameter, response_correlation
from jaxsel.models.space import SearchSpace
from jaxsel.numerics import threefry
from jaxsel.numerics.blocks import Block, pack
from jaxsel.numerics.matrices import block_diag
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.types import Array

# As a share of the largest: smaller eigenvalues of a design's cross-products are rounding error.
_RANK_ROUNDING = 1e-10


class Treatment(NamedTuple):
    """Who is treated, and the design of the probit for that.

    `effect` is each row's outcome design if treated, less that if not, in the orthonormal basis.
    """

    treated: np.ndarray
    design: OrthonormalDesign
    effect: np.ndarray
    has_instrument: bool
    name: str


@dataclass(frozen=True)
class EndogenousTreatment(RowWise):
    """Predictors are the outcome's, the treatment's, and atanh(rho).

    The design is that of the treatment received. The column `effect` is what treatment adds to it.
    """

    joint: Joint

    def row_loglik(self, predictors: Predictors, block: Block) -> Array:
        *own, index, atanh_rho = predictors
        sign = jnp.where(block["treated"], 1.0, -1.0)
        mirrored = (*own, sign * index, sign * atanh_rho)
        return self.joint.loglik(block["y"], block["observed"], mirrored, 1.0)

    def sample(self, key: Array, coefficients: Array, block: Block) -> dict[str, Array]:
        for_treatment, for_outcome = jax.random.split(key)
        index = self.predictors(coefficients, block)[-2]
        error = threefry.normal(for_treatment, index.shape)
        treated = index + error > 0
        change = treated.astype(float) - block["treated"]
        drawn = {"treated": treated, "design": block["design"] + change * block["effect"]}
        return drawn | super().sample(for_outcome, coefficients, {**block, **drawn, "error": error})

    def row_sample(self, key: Array, predictors: Predictors, block: Block) -> dict[str, Array]:
        """Given the treatment's `error`. The same outcomes stay missing."""
        *own, index, atanh_rho = predictors
        noise = threefry.normal(key, index.shape)
        z = jnp.tanh(atanh_rho) * block["error"] + noise / jnp.cosh(atanh_rho)
        return {"y": jnp.where(block["observed"], self.joint.margin.outcome(z, *own), block["y"])}


def _confounding(
    names: list[str], size: int, outcome: str, treatment: str, instruments: Instruments
) -> SensitivityParameter:
    return replace(
        response_correlation(size, outcome, instruments),
        indices=np.arange(size - len(names), size),
        names=tuple(names),
        meaning=f"correlation of the errors of {outcome} and {treatment}",
        has_shifts=False,
        origin="no unmeasured confounding",
        equation="treatment",
        dependence="how strong the unmeasured confounding is",
    )


def _arms_are_separate(effect: np.ndarray) -> bool:
    """Whether the arms share no coefficient of the outcome."""
    sizes = np.linalg.eigvalsh(effect @ effect.T)
    return bool(2 * np.count_nonzero(sizes > _RANK_ROUNDING * sizes.max()) == len(effect))


def endogenous_treatment(
    outcome: Outcome,
    treatment: Treatment,
    switching: bool,
    rho: np.ndarray | None,
    has_sampling_weights: bool,
) -> Model:
    """With `switching`, each arm has its own rho and any sigma. `rho` holds them fixed."""
    weight, treated, design = outcome.weight, treatment.treated, treatment.design
    arms = ["[0]", "[1]"] if switching else [""]
    splits_sigma = switching and outcome.family.has_scale

    listed, to_natural = outcome.parameters("outcome:")
    space, widths, columns = outcome.space(), outcome.widths, outcome.columns()
    members = np.stack([~treated, treated]) if switching else np.ones((1, len(weight)))
    to_treated = np.outer([-1.0, 1.0] if switching else [0.0], np.ones(len(weight)))
    if splits_sigma:
        listed[-1:] = [Parameter(f"sigma{arm}", POSITIVE, "dispersion") for arm in arms]
        to_natural, widths = block_diag(to_natural, 1.0), (*widths[:-1], len(arms))
        space = space.joined(SearchSpace.around(space.origin[-1:], space.basis[-1:, -1:]))
        columns["design"] = np.concatenate([columns["design"][:-1], members])
    first = len(listed)
    columns["design"] = np.concatenate([columns["design"], design.columns, members])
    effect = np.zeros_like(columns["design"])
    effect[: len(treatment.effect)] = treatment.effect
    effect[-len(arms) :] = to_treated
    if splits_sigma:
        effect[first - len(arms) : first] = to_treated
    widths = (*widths, len(design.names), len(arms) if switching else 0)

    rhos = [f"rho{arm}" for arm in arms]
    listed += [Parameter(f"treatment:{name}") for name in design.names]
    listed += [Parameter(name, CORRELATION, "sensitivity") for name in rhos]
    forms = instrument_forms(outcome.design, design, weight, first, len(listed))
    instruments = Instruments(treatment.has_instrument, forms)
    sensitivity = _confounding(rhos, len(listed), outcome.name, treatment.name, instruments)
    start = np.r_[design.project(working_response(treated, "probit"), weight), np.zeros(len(arms))]
    space = sensitivity.confine(space.joined(SearchSpace.around(start, np.eye(len(start)))), rho)

    matrix = block_diag(to_natural, design.to_natural, np.eye(len(arms)))
    parameters = Parameters.elementwise(listed, matrix, ~space.free)
    if outcome.family.has_scale:
        mills = [Derived(f"lambda{arm}", f"rho{arm}", f"sigma{arm}") for arm in arms]
        parameters = with_derived(parameters, mills, rho)

    observed, is_binary = ~np.isnan(outcome.y), outcome.family.support == "binary"
    columns |= {"observed": observed, "treated": treated, "effect": effect}
    if is_binary:
        columns["y"] = outcome.y
    # Arms that share coefficients but not their spread can pull them to two modes.
    is_concave = not splits_sigma or _arms_are_separate(treatment.effect)
    traits = outcome.traits("treatment", concave=is_concave, separable=True)
    joint = Joint(margin_of(outcome.family), GAUSSIAN)
    return Model(
        likelihood=EndogenousTreatment(widths, joint),
        data=pack(columns, weight, few_calls=traits.starts_near),
        space=space,
        parameters=parameters,
        # A row's treatment varies with its outcome, so its outcomes cannot be listed by y alone.
        traits=replace(traits, count_family=None, counts_events=is_binary),
        rows=Rows(weight, np.arange(len(weight)), has_sampling_weights),
        means=treatment_means(outcome, design, joint, widths),
        sensitivity=sensitivity,
    )
