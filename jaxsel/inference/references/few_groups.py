"""The reference distribution of a contrast in a model with random effects.

It is that of `small_sample`, worked out for the normal mixed model that has the same curvature at
the conditional modes. The dispersions are the entries of the effects' covariance Σ and the log of
any residual variance, and their information is the expected one. So nothing changes abruptly when a
variance is estimated as zero. With equal groups, a contrast between them gets the exact t interval.

With V a group's covariance, Z its effects' design and X that of the mean, `within` below is
Z'V⁻¹Z and `cross` is Z'V⁻¹X.
"""

import numpy as np
from scipy.linalg import null_space

from jaxsel.inference.mle.result import MLE
from jaxsel.inference.references.reference import Reference
from jaxsel.models.random_effects.likelihood import RandomEffects
from jaxsel.models.random_effects.model import structure_of
from jaxsel.numerics.types import TINY, Array

# A smaller share of a gradient is rounding error.
_ROUNDING = 1e-8
# A direction with less than this share of the most information is not determined.
_SINGULAR = 1e-10


def _mean_basis(mle: MLE) -> np.ndarray:
    """Free directions that move neither Λ nor another dispersion."""
    count = structure.n_coefficients if (structure := structure_of(mle.model)) else 0
    assert count
    model, free = mle.model, np.eye(len(mle.point))[:, np.asarray(mle.mode.free)]
    others = mle.parameters.jacobian[:-count][model.parameters.with_role("dispersion")[:-count]]
    held = np.concatenate([others @ model.space.basis, model.space.basis[-count:]]) @ free
    return free @ null_space(held / (np.linalg.norm(held, axis=1, keepdims=True) + TINY))


def is_dispersion(mle: MLE, gradient: Array) -> bool:
    """Whether a contrast with this gradient is of the dispersions alone."""
    return not np.linalg.norm(gradient @ _mean_basis(mle)) > _ROUNDING * np.linalg.norm(gradient)


def _bounded(outcomes: float, df: float, bias: float) -> Reference:
    """At least one degree of freedom is left, as in least squares."""
    bias = float(np.clip(bias, 0.0, 1 - 1 / max(df, 1.0)))
    return Reference(float(np.clip(df * (1 - bias), 1.0, outcomes)), 1 / (1 - bias))


def group_reference(mle: MLE, gradient: Array) -> Reference:
    """For a contrast with this gradient."""
    model, likelihood = mle.model, mle.model.likelihood
    assert isinstance(likelihood, RandomEffects)
    structure, size = likelihood.structure, likelihood.structure.size
    groups = len(model.data.unit_weights)
    curvatures = likelihood.curvatures_at(mle.coefficients, model.data)[:groups]
    # A row that is not log-concave can leave a group with negative curvature.
    values, vectors = np.linalg.eigh(curvatures[..., -size:])
    of_effects = (vectors * np.maximum(values, 0.0)[:, None]) @ vectors.mT
    basis, factor = _mean_basis(mle), structure.factor(mle.coefficients)
    covariance = factor @ factor.T
    shrinkage = np.linalg.inv(np.eye(size) + of_effects @ covariance)
    within = shrinkage @ of_effects
    in_basis = model.space.basis[: -structure.n_coefficients] @ basis
    cross = shrinkage @ curvatures[..., :-size] @ in_basis
    inverse = np.linalg.pinv(basis.T @ mle.mode.information @ basis, _SINGULAR, hermitian=True)
    leverage = cross @ inverse @ cross.mT

    directions = structure.placing + structure.placing.swapaxes(0, 1)
    turned = np.einsum("gij,jka->gika", within, directions)
    information = np.einsum("gija,gjib->ab", turned, turned) / 2
    adjustment = np.einsum("gij,ija->a", leverage, directions) / 2
    step = inverse @ basis.T @ gradient
    of_means, loads = float(gradient @ basis @ step), cross @ step
    slope = np.einsum("gi,gj,ija->a", loads, loads, directions)
    outcomes = likelihood.n_outcomes(model.data)
    if is_dispersion(mle, gradient) or not of_means > 0:
        # The groups' own degrees of freedom are those that the mean leaves to each effect.
        taken = np.trace(np.linalg.pinv(within, _SINGULAR) @ leverage, 0, 1, 2).sum() / size
        return _bounded(outcomes, groups, taken / groups)

    declared = model.parameters.with_role("dispersion").sum() > structure.n_coefficients
    if declared if model.traits.declares_dispersion else not model.traits.discrete:
        # To scale the residual variance and Σ together is to scale every variance.
        share = within @ covariance
        mixed = np.einsum("gij,ija->a", within - share @ within, directions) / 2
        own = (outcomes + np.trace(share @ share - 2 * share, 0, 1, 2).sum()) / 2
        information = np.block([[information, mixed[:, None]], [mixed, own]])
        rest = model.traits.n_coefficients - np.vdot(leverage.sum(0), covariance)
        adjustment = np.append(adjustment, max(rest, 0.0) / 2)
        slope = np.append(slope, of_means - np.vdot(loads @ covariance, loads))
    scales = 1 / np.sqrt(np.abs(np.diag(information)) + TINY)
    balanced = np.linalg.pinv(information * np.outer(scales, scales), _SINGULAR, hermitian=True)
    solved = scales * (balanced @ (scales * slope)) / of_means
    return _bounded(
        outcomes, 2 / max(solved @ slope / of_means, 1 / outcomes**2), solved @ adjustment
    )
