"""The step that adds a formula's random terms to a model, for every call that takes them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from jaxsel.api.calls.reading import Weighted, read_design
from jaxsel.errors import DataError, examples
from jaxsel.frames import Design, Formula, triangular_factor
from jaxsel.frames.groups import EffectsDesign, Groups, check_sizes, grouping_columns, read_groups
from jaxsel.frames.sample import Sample
from jaxsel.models.model import Model
from jaxsel.models.random_effects.model import with_random_effects
from jaxsel.models.random_effects.population import EFFECTS_DESIGN
from jaxsel.models.random_effects.structure import Effects, Structure
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.numerics.quadrature.hermite_rules import MOST_DIMENSIONS

_CONTEXT = "among the random effects, in the rows with an outcome"


class _Set(NamedTuple):
    """Effects that are correlated."""

    predictor: str
    matrix: np.ndarray
    names: tuple[str, ...]


class RandomTerms(NamedTuple):
    effects: Effects
    design: EffectsDesign
    groups: Groups
    columns: tuple[str, ...]

    def added_to(self, sample: Sample, names: tuple[str, ...]) -> Sample:
        """`names` are those of the designs of its mean."""
        designs = dict(zip(names, sample.designs, strict=True)) | {EFFECTS_DESIGN: self.design}
        sizes = np.bincount(self.groups.codes, sample.frequencies).round().astype(int)
        shown = f"{sizes.min():,}" + (f" to {sizes.max():,}" if np.ptp(sizes) else "")
        factor = ":".join(self.columns)
        note = f"Random effects for {len(sizes):,} groups of {factor}, of size {shown}."
        if sample.visits is not None:
            note = f"Outcomes are independent given the random effects of each {factor}."
        return replace(
            sample,
            measure_designs={**designs, **sample.measure_designs},
            variables=sample.variables | self.design.variables | set(self.columns),
            notes=(*sample.notes, f"{note} Means are of the population."),
            random=self.groups,
        )


def _read_sets(
    formulas: Mapping[str, Formula],
    rows: Weighted,
    informative: np.ndarray,
    known: np.ndarray | None,
) -> tuple[list[Design], list[_Set]]:
    designs, sets = [], []
    for predictor, formula in formulas.items():
        for term in formula.random:
            design, own = read_design(term.effects, rows, informative, _CONTEXT, known)
            matrix = np.linalg.solve(own.to_natural.T, own.columns)
            places = np.arange(len(matrix))
            for chosen in [places] if term.is_correlated else places[:, None]:
                sets.append(_Set(predictor, matrix[chosen], tuple(design.names[k] for k in chosen)))
            designs.append(design)
    return designs, sets


def _check_sets(formulas: Mapping[str, Formula], sets: list[_Set], weight: np.ndarray) -> None:
    names = [name for each in sets for name in each.names]
    if len(names) > MOST_DIMENSIONS:
        raise DataError(
            f"There are {len(names)} random effects ({examples(names, 8)}), but a group may have "
            f"at most {MOST_DIMENSIONS}. A factor has an effect for each level: use a number."
        )
    for predictor, formula in formulas.items():
        own = [each for each in sets if each.predictor == predictor]
        names = [name for each in own for name in each.names]
        if twice := [name for name in names if names.count(name) > 1]:
            raise DataError(
                f"{formula.argument}={formula.text!r} has the random effect {twice[0]!r} twice. A "
                "term has an intercept unless it begins with 0, as in (0 + week | id)."
            )
        if len(own) > 1:
            triangular_factor(
                np.concatenate([each.matrix for each in own]), weight, names, _CONTEXT
            )


def read_random_terms(
    formulas: Mapping[str, Formula],
    rows: Weighted,
    observed: np.ndarray,
    counted: np.ndarray,
    has_scale: bool,
    known: np.ndarray | None = None,
) -> RandomTerms:
    """`formulas` are those of the leading predictors. The likelihood reads the `counted` rows."""
    columns = grouping_columns(formulas)
    if rows.has_sampling_weights:
        raise DataError(
            'Random effects cannot be combined with weight_type="sampling", since groups and rows '
            f"would each need weights. Leave the term out, and use .wald(cluster={columns[0]!r})."
        )
    codes, labels = read_groups(rows.table, columns)
    weight = rows.weight * observed
    check_sizes(":".join(columns), np.bincount(codes, weight), has_scale)
    designs, sets = _read_sets(formulas, rows, observed, known)
    _check_sets(formulas, sets, weight)
    parts = [
        OrthonormalDesign.of(names, matrix, triangular_factor(matrix, weight, names, _CONTEXT))
        for _, matrix, names in sets
    ]
    prefix = "{}:" if len({each.predictor for each in sets}) > 1 else ""
    names = tuple(prefix.format(each.predictor) + name for each in sets for name in each.names)
    members = [(list(formulas).index(s.predictor), k) for k, s in enumerate(sets) for _ in s.names]
    has_unit = np.bincount(codes[counted], minlength=len(labels)) > 0
    numbers = np.argsort(np.argsort(~has_unit, kind="stable"))
    effects = Effects(
        structure=Structure(*zip(*members, strict=True)),
        names=names,
        design=np.concatenate([each.columns for each in parts]),
        to_natural=block_diag(*(each.to_natural for each in parts)),
        codes=numbers[codes],
    )
    spans = tuple((each.predictor, each.matrix) for each in sets)
    groups = Groups(labels, codes, np.where(has_unit, numbers, -1), names, spans)
    return RandomTerms(effects, EffectsDesign(tuple(designs)), groups, columns)


def with_random_terms(
    model: Model, sample: Sample, predictors: tuple[str, ...] = ("outcome",)
) -> tuple[Model, Sample]:
    """Unchanged if the formulas of the leading `predictors`, which the mean reads, have none."""
    formulas = {name: sample.predictors[name].formula for name in predictors}
    if not any(formula.random for formula in formulas.values()):
        return model, sample
    assert sample.outcome is not None
    rows = Weighted(sample.frame, sample.weights, sample.has_sampling_weights)
    counted = model.require_rows("A random effect").of_unit
    terms = read_random_terms(
        formulas, rows, ~np.isnan(sample.outcome), counted, model.traits.has_scale
    )
    return with_random_effects(model, terms.effects, predictors), terms.added_to(sample, predictors)
