"""The calls that build models of repeated outcomes."""

from typing import Any, Literal

import numpy as np

from jaxsel.api.calls.outcomes import choose_family
from jaxsel.api.calls.random_terms import read_random_terms
from jaxsel.api.calls.reading import Weighted, check_response, read_design, read_slopes
from jaxsel.api.calls.repeated_input import (
    CovarianceOptions,
    LongData,
    MeanDesign,
    covariance_words,
)
from jaxsel.api.fits.fit import Fit
from jaxsel.api.fits.mmrm import MmrmFit
from jaxsel.api.fits.repeated import RepeatedFit
from jaxsel.errors import DataError, check_choice
from jaxsel.frames import Design, Formula, read_formula
from jaxsel.frames.sample import Predictor, Sample
from jaxsel.models.outcomes.families import Family, FamilyName, get_family
from jaxsel.models.outcomes.links import LinkName
from jaxsel.models.outcomes.regression import Outcome
from jaxsel.models.random_effects.dropout import random_dropout
from jaxsel.models.repeated import diggle_kenward as dropout
from jaxsel.models.repeated import model
from jaxsel.models.repeated.determinacy import Labels
from jaxsel.models.repeated.structures import StructureName
from jaxsel.models.repeated.subjects import find_gaps
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.selection.missingness import Slopes


def mmrm(
    formula: str,
    data: Any,
    *,
    subject: str,
    visit: str,
    covariance: StructureName = "unstructured",
    heterogeneous: bool = False,
    by: str | None = None,
    method: Literal["reml", "ml"] = "reml",
    weights: str | None = None,
) -> MmrmFit:
    """The mixed model for repeated measures: normal outcomes that are missing at random.

    Args:
        formula: The formula for the mean, such as `"change ~ C(week) * (arm + baseline)"`.
        data: Long data. An absent row equals a row without an outcome. Any visit may be missing,
            and a subject with no outcome counts in means.
        subject: The column that identifies subjects.
        visit: The column of visits. Contrasts are at the last, unless `at` names another.
        covariance: `"unstructured"`, `"toeplitz"`, `"ar1"`, `"compound_symmetry"` or
            `"antedependence"`. Lags count visits, not time.
        heterogeneous: Whether each visit has its own variance, as it always has if unstructured.
        by: A column, such as the arm, whose every level has its own covariance matrix.
        method: `"reml"`, for which `.wald()` is Kenward and Roger's, or `"ml"`, for which it is
            Satterthwaite's.
        weights: A column of frequencies: how many subjects each subject stands for.

    Returns:
        The fit.

    Raises:
        DataError: If the data cannot determine the covariance, a subject has two rows for a
            visit, or the order of the visits is not clear.

    Examples:
        >>> fit = js.mmrm("bdi ~ C(month) * treatment", visits, subject="id", visit="month")
        >>> interval = fit.compare("treatment", "TAU", "BtheB").wald()
        >>> round(interval.estimate, 1), round(interval.se, 1), round(interval.df, 1)
        (-2.0, 2.4, 65.8)
    """
    check_choice("method", method, ["reml", "ml"])
    long = LongData.of(formula, "formula", data, subject, visit, weights)
    mean = long.mean_design(long.observed)
    gls = long.gls(mean, CovarianceOptions(covariance, heterogeneous, by, "by"), method == "reml")
    title = (
        f"Mixed model for repeated measures by {method.upper()}, {gls.structure.visits} visits\n"
        f"Outcome: {formula}\nCovariance: {covariance_words(gls.structure, gls.labels)}"
    )
    return MmrmFit(model.mmrm(gls, mean.orthonormal), long.sample(title, mean, gls.labels), gls)


def _staying_design(
    long: LongData, staying: Formula, needed: np.ndarray
) -> tuple[Design, OrthonormalDesign, Predictor]:
    """Its rows are the visits after the first."""
    check_response(long.formula, staying)
    table, weight = long.rows[:2]
    is_later = np.arange(len(table)) % needed.shape[1] > 0
    known = table.has_values(long.partly_known(staying, needed.ravel() & is_later))
    design, orthonormal = read_design(
        staying,
        Weighted(table.take(is_later), weight[is_later]),
        dropout.response_terms(long.observed).ravel(),
        "among the visits at risk of dropout",
        known[is_later],
    )
    return design, orthonormal, Predictor(staying, is_later & known)


def _check_dependence(
    formula: Formula, family: Family, options: CovarianceOptions, subject: str
) -> None:
    """Visits depend on each other through random effects or a covariance, and not both."""
    if formula.random and options[:3] != ("unstructured", False, None):
        raise DataError(
            "With a random term, outcomes are independent given the effects. Leave out covariance, "
            "heterogeneous and covariance_by, or the random term."
        )
    if not formula.random and family != get_family("gaussian"):
        raise DataError(
            f"family={family.name!r} with the {family.link.name} link has no covariance between "
            f"visits, so it needs a random term. Add (1 | {subject}) to the outcome's formula."
        )


def _with_random_effects(
    long: LongData,
    mean: MeanDesign,
    sample: Sample,
    staying: OrthonormalDesign | None,
    slopes: Slopes,
    has_instrument: bool,
) -> Fit:
    family, (subjects, count) = long.family, long.observed.shape
    assert family is not None
    y, observed = long.visits.outcome.ravel(), long.observed.ravel()
    family.check(y[observed], long.name)
    terms = read_random_terms(
        {"outcome": long.formula}, long.rows, observed, observed, family.has_scale, mean.known
    )
    groups, codes = terms.groups, terms.groups.codes.reshape(subjects, count)
    if len(groups.labels) != subjects or np.ptp(codes, axis=1).any():
        raise DataError(
            f"The grouping factor {':'.join(terms.columns)!r} must be the subject, "
            f"{long.schedule.subject!r}, since only the effects tie a subject's visits together. "
            "For groups of subjects, use cluster= in .wald()."
        )
    outcome = Outcome(family, mean.orthonormal, y, np.zeros(len(y)), long.rows.weight, long.name)
    built = random_dropout(outcome, terms.effects, count, staying, slopes, has_instrument)
    of_unit = built.require_rows("A random effect").of_unit
    groups.units[codes[of_unit, 0]] = np.arange(len(of_unit))
    return Fit(built, terms.added_to(sample, ("outcome",)))


def diggle_kenward(
    outcome: str,
    response: str,
    data: Any,
    *,
    subject: str,
    visit: str,
    family: FamilyName = "gaussian",
    link: LinkName | None = None,
    delta: Any = None,
    by: str | None = None,
    covariance: StructureName = "unstructured",
    heterogeneous: bool = False,
    covariance_by: str | None = None,
    weights: str | None = None,
) -> Fit:
    """Repeated outcomes, and dropout that may depend on them, by maximum likelihood.

    The log-odds of still being observed at visit j are z'γ + ψ·y[j-1] + δ·y[j]. A visit missed
    before a later observed one is a gap, and is missing at random. So is every visit of a subject
    with no outcome.

    Args:
        outcome: The formula for the mean, such as `"change ~ C(week) * (arm + baseline)"`. With a
            random term for the subject, such as `(1 + week | id)`, outcomes are independent given
            the effects. Without one they are normal, with a `covariance` between visits.
        response: A one-sided formula for z.
        data: Long data. An absent row equals a row without an outcome.
        subject: The column that identifies subjects.
        visit: The column of visits. Contrasts are at the last, unless `at` names another.
        family: As in `glm`. Any but the normal needs a random term.
        link: As in `glm`.
        delta: As in `selection`. If nobody drops out it must be fixed, and has no effect.
        by: As in `selection`: a column with a δ for each level.
        covariance: As in `mmrm`.
        heterogeneous: As in `mmrm`.
        covariance_by: As `by` in `mmrm`: a column with a covariance matrix for each level.
        weights: As in `mmrm`.

    Returns:
        The fit.

    Raises:
        DataError: As `mmrm` does, and if a covariate is unknown at a visit after dropout.

    Examples:
        >>> fit = js.diggle_kenward(
        ...     "bdi ~ C(month)", "~ 1", visits, subject="id", visit="month", delta=0
        ... )
        >>> round(fit.mean().estimate, 1)
        12.5
    """
    staying = read_formula(response, "response", two_sided=False)
    kind = choose_family(family, link)
    options = CovarianceOptions(covariance, heterogeneous, covariance_by, "covariance_by")
    _check_dependence(
        read_formula(outcome, "outcome", two_sided=True, takes_random=True), kind, options, subject
    )
    long = LongData.of(outcome, "outcome", data, subject, visit, weights, kind)
    observed, count = long.observed, len(long.visits.levels)
    is_counted, gaps = np.asarray(observed.any(1, keepdims=True)), find_gaps(observed)
    has_dropout = not observed[is_counted[:, 0], -1].all()
    if delta is None and not has_dropout:
        raise DataError(
            f"The outcome {long.name!r} is observed for everyone at the last visit: nobody drops "
            "out, so delta cannot be estimated. Pass delta=0."
        )
    # Unlike a gap, a visit after dropout is integrated over or simulated.
    needed = is_counted & ~gaps
    mean = long.mean_design(needed)
    design, orthonormal, predictor = _staying_design(long, staying, needed)
    if by is not None:
        long.by_subject(by, "by")
    slopes = read_slopes(long.rows.table, delta, by, slice(count - 1, None, count))
    has_instrument = bool(design.variables - mean.design.variables)
    leaving = orthonormal if has_dropout else None, slopes, has_instrument
    notes = []
    if missed := round(long.rows.weight[::count] @ gaps.sum(1)):
        notes.append(f"{missed:,} visits missed before a later observed one are missing at random.")
    if not has_dropout:
        notes.append("Nobody drops out, so staying is not modelled, and delta has no effect.")
    title = f"Diggle-Kenward model, {count} visits\nOutcome: {outcome}\nStaying: {response}"
    modelled = (design, predictor) if has_dropout else None
    if long.formula.random:
        title = title.replace(" visits", f" visits, {kind.name} with {kind.link.name} link", 1)
        labels = Labels(long.schedule.visit, long.visits.levels)
        sample = long.sample(title, mean, labels, tuple(notes), modelled, by)
        return _with_random_effects(long, mean, sample, *leaving)
    gls = long.gls(mean, options, restricted=False)
    built = dropout.diggle_kenward(gls, long.name, mean.orthonormal, *leaving)
    if covariance != "unstructured" or covariance_by is not None:
        title += f"\nCovariance: {covariance_words(gls.structure, gls.labels)}"
    sample = long.sample(title, mean, gls.labels, tuple(notes), modelled, by)
    return RepeatedFit(built, sample)
