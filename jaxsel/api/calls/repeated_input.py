"""The steps from a long frame to subjects by visits, for both models of repeated outcomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from jaxsel.api.calls.outcomes import read_outcomes
from jaxsel.api.calls.reading import Weighted, has_two_values, read_design
from jaxsel.errors import DataError, check_choice, examples, warn
from jaxsel.frames import Design, Formula, Table, read_formula, read_table, read_visits
from jaxsel.frames.indicators import Indicators
from jaxsel.frames.longitudinal.schedule import Schedule
from jaxsel.frames.longitudinal.visits import Visits
from jaxsel.frames.sample import Predictor, Sample
from jaxsel.frames.table import WHOLE_NUMBER
from jaxsel.models.outcomes.families import Family
from jaxsel.models.repeated.determinacy import Labels
from jaxsel.models.repeated.gls import GlsFit
from jaxsel.models.repeated.structures import Structure, StructureName, structure
from jaxsel.models.repeated.subjects import Subjects
from jaxsel.models.rowwise import OrthonormalDesign

# Each has a matrix of its own, and a trial has far fewer arms.
MOST_GROUPS = 20


class CovarianceOptions(NamedTuple):
    """As the user gave them. `argument` is the name of the option that gave `by`."""

    name: StructureName
    heterogeneous: bool
    by: str | None
    argument: str


class MeanDesign(NamedTuple):
    """`known` marks the rows of the grid that have every one of the `partly_known` columns."""

    design: Design
    orthonormal: OrthonormalDesign
    partly_known: tuple[str, ...]
    known: np.ndarray


def _frequencies(table: Table, subject: str, weights: str) -> np.ndarray:
    """Each row's, which is its subject's. A row may leave it out."""
    codes, subjects = table.factor(subject, "subject")
    given = table.numbers(weights, "weights", allow_missing=True)
    by_subject = np.full(len(subjects), np.nan)
    np.fmax.at(by_subject, codes, given)
    meaning = "They count how many subjects each subject stands for"
    if len(varying := np.unique(codes[given < by_subject[codes]])):
        raise DataError(
            f"The weights in column {weights!r} change within {subject} "
            f"{examples(subjects[each] for each in varying)}. {meaning}, and scale no variance."
        )
    if (fraction := np.abs(given - np.rint(given)) > WHOLE_NUMBER * np.abs(given)).any():
        raise DataError(
            f"Some weights in column {weights!r} are fractions: {examples(given[fraction])}. "
            f"{meaning}. Sampling and precision weights are not available for repeated outcomes."
        )
    return table.assign({weights: by_subject[codes]}).weights(weights)


@dataclass(frozen=True, eq=False)
class LongData:
    """`rows` are those of the complete grid, subject by subject."""

    formula: Formula
    visits: Visits
    schedule: Schedule
    rows: Weighted
    name: str
    family: Family | None

    @classmethod
    def of(
        cls,
        formula: str,
        argument: str,
        data: Any,
        subject: str,
        visit: str,
        weights: str | None,
        family: Family | None = None,
    ) -> Self:
        """Only a model that takes a `family` takes random terms."""
        read = read_formula(formula, argument, two_sided=True, takes_random=family is not None)
        table, frequencies, notes = read_table(data), None, []
        if weights is not None:
            frequencies = _frequencies(table, subject, weights)
            if (is_zero := frequencies == 0).any():
                count = len(table.take(is_zero).factor(subject, "subject")[1])
                notes.append(f"{count:,} subjects have zero weight.")
            table = table.assign({weights: frequencies}).take(~is_zero)
        name, values = str(read.left), None
        if family is not None:
            given = Weighted(table, table.weights(weights))
            family, read, given, values, name = read_outcomes(family, read, given)
            notes += given.notes
        visits = read_visits(table, subject, visit, read, (), values)
        if (family is None or family.is_continuous) and has_two_values(visits.outcome):
            warn(
                f"The outcome {read.left!r} takes only two values, but this model is of continuous "
                'outcomes. For a binary one, use js.diggle_kenward with family="binomial" and '
                f"(1 | {subject}), "
                f"or js.glm with .wald(cluster={subject!r})."
            )
        grid, weight = visits.table, visits.table.weights(weights)
        is_empty = np.isnan(visits.outcome).all(1)
        if empty := round(weight[:: len(visits.levels)] @ is_empty):
            notes.append(f"{empty:,} subjects have no outcome, and count only in means.")
        named = () if weights is None else (str(weights),)
        schedule = Schedule(str(subject), str(visit), visits.levels)
        rows = Weighted(grid, weight, False, named, tuple(notes))
        return cls(read, visits, schedule, rows, name, family)

    @cached_property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.visits.outcome)

    def by_subject(self, column: str, argument: str) -> tuple[np.ndarray, list[Any]]:
        """The codes and levels of a column that describes subjects."""
        codes, levels = self.rows.table.factor(column, argument)
        codes = codes.reshape(self.observed.shape)
        if (changes := np.ptp(codes, axis=1) > 0).any():
            raise DataError(
                f"{argument}={column!r} changes within a subject: "
                f"{examples(self.visits.subjects[changes])}."
            )
        return codes[:, 0], levels

    def partly_known(self, formula: Formula, needed: np.ndarray) -> tuple[str, ...]:
        """The covariates that have missing values. None may be in a row that is `needed`."""
        table, parts = self.rows.table, [formula, *(term.effects for term in formula.random)]
        factors = [factor for part in parts for factor in part.right.factors]
        used = {name for each in factors for name in each.variables(table.columns)}
        names = [
            name for name in sorted(used & set(table.columns)) if table.column(name).missing.any()
        ]
        for name in names:
            table.take(needed.ravel()).complete(name, formula.argument)
        return tuple(names)

    def mean_design(self, needed: np.ndarray) -> MeanDesign:
        """`needed` marks the visits of each subject at which the likelihood reads it."""
        partly_known = self.partly_known(self.formula, needed)
        known, context = self.rows.table.has_values(partly_known), "among the rows with an outcome"
        designs = read_design(self.formula, self.rows, self.observed.ravel(), context, known)
        return MeanDesign(*designs, partly_known, known)

    def gls(self, mean: MeanDesign, options: CovarianceOptions, restricted: bool) -> GlsFit:
        check_choice("covariance", options.name, get_args(StructureName))
        check_choice("heterogeneous", options.heterogeneous, [False, True, np.False_, np.True_])
        subjects, count = self.observed.shape
        labels, group = Labels(self.schedule.visit, self.visits.levels), np.zeros(subjects, int)
        if options.by is not None:
            group, levels = self.by_subject(options.by, options.argument)
            if len(levels) > MOST_GROUPS:
                raise DataError(
                    f"{options.argument}={options.by!r} has {len(levels)} levels, over the limit "
                    f"of {MOST_GROUPS}."
                )
            labels = labels._replace(by=str(options.by), groups=levels, argument=options.argument)
        design = np.ascontiguousarray(mean.orthonormal.columns.T).reshape(subjects, count, -1)
        arrays = Subjects(design, self.visits.outcome, self.rows.weight[::count], group)
        pattern = structure(options.name, count, bool(options.heterogeneous))
        return GlsFit(arrays, pattern, restricted, labels)

    def sample(
        self,
        title: str,
        mean: MeanDesign,
        labels: Labels,
        notes: tuple[str, ...] = (),
        response: tuple[Design, Predictor] | None = None,
        by: str | None = None,
    ) -> Sample:
        variables, predictors = (
            mean.design.variables,
            {"outcome": Predictor(self.formula, mean.known)},
        )
        if response is not None:
            variables, predictors["response"] = variables | response[0].variables, response[1]
        if mean.partly_known:
            unknown = " or ".join(mean.partly_known)
            notes += (f"A mean leaves out the subjects whose {unknown} is unknown at its visit.",)
        cells = {labels.by: labels.groups} if labels.by else {}
        cells[labels.visit] = labels.visits
        designs = {"outcome": mean.design, "spread": Indicators(cells)}
        if response is not None:
            levels = {} if by is None else {str(by): self.by_subject(by, "by")[1]}
            designs |= {"response": response[0], "slopes": Indicators(levels)}
        return self.rows._replace(notes=self.rows.notes + notes).sample(
            title,
            self.visits.outcome.ravel(),
            self.name,
            designs=(mean.design,),
            predictors=predictors,
            partly_known=mean.partly_known,
            variables=variables,
            by=by,
            covariance_by=labels.by,
            visits=self.schedule,
            measure_designs=designs,
        )


def covariance_words(pattern: Structure, labels: Labels) -> str:
    words = pattern.title
    if pattern.heterogeneous and pattern.name != "unstructured":
        words += ", with a variance for each visit"
    return f"{words}, for each {labels.by}" if labels.by else words
