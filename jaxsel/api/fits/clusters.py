"""From columns of clusters and strata to the variance that they call for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from jaxsel.api.state import FitState
from jaxsel.errors import DataError, check_choice, examples
from jaxsel.frames.sample import Sample
from jaxsel.frames.table import Table
from jaxsel.inference.spec import Variance
from jaxsel.inference.variances.sandwich import Groups
from jaxsel.models.model import Model, Rows
from jaxsel.models.sampling import DeclaredVariance, SurveyDesign

_ONLY_STRATUM = "all"


def _nested(codes: np.ndarray, within: np.ndarray) -> np.ndarray:
    """A code for each combination that occurs."""
    return np.unique(within * (codes.max() + 1) + codes, return_inverse=True)[1]


def _divides_groups(rows: Rows, codes: np.ndarray) -> bool:
    groups = rows.groups
    return groups is not None and _nested(groups.codes, codes).max() > groups.codes.max()


def _check_clusters(rows: Rows, codes: np.ndarray, cluster: Any) -> None:
    if len(np.unique(codes[rows.counted])) < 2:
        raise DataError("cluster must have at least two levels.")
    if _divides_groups(rows, codes):
        raise DataError(
            f"cluster {cluster!r:.60} divides some groups of the random effects. Each cluster must "
            "hold whole groups."
        )


def _labels(table: Table, column: Any, otherwise: Iterable[Any]) -> Iterable[Any]:
    if column is None:
        return otherwise
    codes, levels = table.factor(column, "with_variance", already_checked=True)
    return [levels[code] for code in codes]


def _psus(table: Table, cluster: Any, strata: Any) -> set[tuple[Any, Any]]:
    """Each PSU's stratum and label."""
    by_stratum = _labels(table, strata, [_ONLY_STRATUM] * len(table))
    return set(zip(by_stratum, _labels(table, cluster, range(len(table))), strict=True))


def _weightless_psus(sample: Sample, cluster: Any, strata: Any) -> Counter[Any]:
    """By stratum, how many PSUs have only rows of zero sampling weight."""
    columns = [column for column in (strata, cluster) if column is not None]
    if sample.weightless is None or any(map(np.ndim, columns)):
        return Counter()
    if not (is_placed := sample.weightless.has_values(columns)).any():
        return Counter()
    psus = _psus(sample.weightless.take(is_placed), cluster, strata)
    if cluster is not None:
        psus -= _psus(sample.frame, cluster, strata)
    return Counter(stratum for stratum, _ in psus)


def _survey(state: FitState, rows: Rows, cluster: Any, strata: Any) -> DeclaredVariance:
    count, clusters = len(rows.weight), None
    codes, levels = np.zeros(count, int), [_ONLY_STRATUM]
    if strata is not None:
        codes, levels = state.sample.labels(strata, count, "strata")
    if _divides_groups(rows, codes):
        raise DataError(
            f"strata {strata!r:.60} divides some groups of the random effects. Each stratum must "
            "hold whole groups."
        )
    if cluster is not None:
        # Surveys number their PSUs afresh in each stratum.
        clusters = _nested(state.sample.labels(cluster, count, "cluster")[0], codes)
        _check_clusters(rows, clusters, cluster)
    groups = Groups.of(state.model, clusters)
    by_stratum = _weightless_psus(state.sample, cluster, strata)
    weightless = np.array([by_stratum[level] for level in levels])
    sizes = np.bincount(groups.label(codes), groups.copies, len(levels)) + weightless
    if lonely := [levels[position] for position in np.flatnonzero(sizes < 2)]:
        which = f"Stratum {lonely[0]!r} has"
        if len(lonely) > 1:
            which = f"{len(lonely):,} strata ({examples(lonely)}) have"
        raise DataError(
            f"{which} only one PSU, which leaves no variance to estimate there. Merge such a "
            "stratum with a similar one. To analyse a subpopulation, keep every row, and give "
            "those outside it a sampling weight of zero."
        )
    design = SurveyDesign(codes, sizes, weightless)
    if design.df < 1:
        raise DataError(
            "No stratum has two PSUs with any weight, which leaves no degrees of freedom."
        )
    words = f"{sizes.sum():,.0f} PSUs{_column_words(cluster)}"
    if strata is not None:
        words += f" in {len(levels):,} {'strata' if len(levels) > 1 else 'stratum'}"
    words += _column_words(strata) + ", with sampling weights" * rows.has_sampling_weights
    return DeclaredVariance(clusters, design, strata, f"Survey design: {words}.", cluster)


def _column_words(column: Any) -> str:
    return "" if column is None or np.ndim(column) else f" ({column})"


def _sandwich(state: FitState, cluster: Any) -> DeclaredVariance:
    if cluster is None:
        return DeclaredVariance(None, None, None, "Standard errors are from the sandwich.")
    rows = state.model.require_rows("cluster")
    codes, levels = state.sample.labels(cluster, len(rows.weight), "cluster")
    _check_clusters(rows, codes, cluster)
    words = f"Standard errors allow for {len(levels):,} clusters{_column_words(cluster)}."
    return DeclaredVariance(codes, None, None, words, cluster)


def check_information(model: Model, needs_sandwich: bool, others: str) -> None:
    """That the model's own variance can be asked for by name."""
    replace(model, declared=None).require_likelihood('cov="information"')
    if needs_sandwich:
        raise DataError(f'{others} use the sandwich, so cov cannot be "information".')


def declare(state: FitState, cov: Any, cluster: Any, strata: Any) -> DeclaredVariance | None:
    """What `with_variance` asks for; None for the model's own variance."""
    check_choice("cov", cov, [None, *get_args(Variance)])
    is_grouped = cluster is not None or strata is not None
    if cov == "information":
        check_information(state.model, is_grouped, "cluster and strata")
    if not (cov == "robust" or is_grouped or state.model.has_sampling_weights):
        return None
    rows = state.model.require_rows("with_variance")
    if strata is not None or rows.has_sampling_weights:
        return _survey(state, rows, cluster, strata)
    return _sandwich(state, cluster)


def variance_of_call(state: FitState, cluster: Any) -> DeclaredVariance | None:
    """The fit's declared variance, with any clusters that one call names in place of its own."""
    declared = state.model.declared
    if cluster is None:
        return declared
    if declared is None:
        return _sandwich(state, cluster)
    return declare(state, None, cluster, declared.strata)
