"""The mixed model for repeated measures, and the parts that a model of dropout builds on."""

import numpy as np
from scipy.linalg import block_diag

from jaxsel.models.means import Means
from jaxsel.models.measures import repeated_normal_means
from jaxsel.models.model import Kind, Model, Rows, Traits
from jaxsel.models.parameters import Parameter
from jaxsel.models.repeated.gls import GlsFit
from jaxsel.models.repeated.likelihood import RepeatedNormal, capacity
from jaxsel.models.repeated.parameters import (
    Layout,
    MeansAndLogSds,
    covariance_parameters,
    reported,
)
from jaxsel.models.repeated.subjects import find_gaps
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.blocks import Data, pack
from jaxsel.numerics.types import Array


def layout_of(fit: GlsFit) -> Layout:
    return Layout(len(fit.origin), fit.structure, len(fit.labels.groups))


def space_around(fit: GlsFit) -> SearchSpace:
    return SearchSpace.around(np.r_[fit.moments.beta[0], fit.theta], block_diag(*fit.steps))


def means_of(fit: GlsFit, design: OrthonormalDesign) -> Means:
    layout = layout_of(fit)
    cells = layout.groups * layout.structure.visits
    return repeated_normal_means(design.to_natural, MeansAndLogSds(layout), (), cells)


def traits_of(fit: GlsFit, kind: Kind, separable: bool) -> Traits:
    return Traits(
        n_coefficients=-(-len(fit.origin) // fit.structure.visits),
        concave=True,
        separable=separable,
        known_smooth=True,
        preconditioned=True,
        has_scale=not fit.restricted,
        declares_dispersion=True,
        kind=kind,
        discrete=False,
    )


def packed(fit: GlsFit, columns: dict[str, np.ndarray], shared: dict[str, Array]) -> Data:
    """The subjects with an outcome. Further `columns` have every subject on their first axis."""
    (design, _, observed, weight, _, pattern), patterns = fit.units, fit.patterns
    outcome = fit.subjects.outcome[fit.counted]
    own: dict[str, Array] = {
        "design": design,
        "y": np.where(observed, outcome, 0.0),
        "observed": observed,
        "gap": find_gaps(np.asarray(observed)),
        "pattern": pattern,
    }
    own |= {name: values[fit.counted] for name, values in columns.items()}
    # A power of two, so that similar data share their programs.
    padded = np.resize(np.arange(len(patterns.group)), 1 << (len(patterns.group) - 1).bit_length())
    shared = shared | {
        "origin": fit.origin,
        "pattern_group": patterns.group[padded],
        "pattern_gaps": patterns.gaps[padded].T,
    }
    return pack(
        {name: values.T for name, values in own.items()},
        weight,
        shared,
        spare=False,
        on_device=False,
    )


def mmrm(fit: GlsFit, design: OrthonormalDesign) -> Model:
    layout, space = layout_of(fit), space_around(fit)
    listed = [*map(Parameter, design.names), *covariance_parameters(fit.structure, fit.labels)]
    matrix = block_diag(design.to_natural, np.eye(len(fit.theta)))
    # REML's determinant is that of the formula's own design.
    rescaling = np.log(np.abs(np.diag(design.to_natural))).sum() if fit.restricted else 0.0
    likelihood, data = (
        RepeatedNormal(layout, fit.restricted, capacity(len(fit.counted))),
        packed(fit, {}, {}),
    )
    likelihood.prepared(data, fit.stand_ins)
    return Model(
        likelihood=likelihood,
        data=data,
        space=space,
        parameters=reported(layout, listed, matrix, ~space.free),
        traits=traits_of(fit, Kind("mmrm", "gaussian", ("identity",)), separable=False),
        rows=Rows(fit.subjects.weight, fit.counted),
        means=means_of(fit, design),
        constant=float(rescaling),
    )
