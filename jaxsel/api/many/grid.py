"""What varies between the rows of a table of contrasts, read from the user's arguments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import prod
from typing import Any

import pandas as pd

from jaxsel.api.arguments import by_column, plain
from jaxsel.errors import DataError, suggestion
from jaxsel.frames.sample import Sample

# A numeric column with more values than this is a measurement, and not a factor.
_MOST_NUMERIC_LEVELS = 20
# A larger table is most likely a slip, and its covariance alone would take gigabytes.
MOST_CONTRASTS = 10_000

Setting = dict[str, Any]


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def listed(values: Any, argument: str) -> list[Any]:
    """One value or several, as plain Python values. None may be missing or repeated."""
    each = list(values) if is_list(values) else [values]
    if not each or any(is_list(value) or value is None or pd.isna(value) for value in each):
        raise DataError(f"{argument} must be one value or a flat list of them, not {values!r:.60}.")
    each = list(map(plain, each))
    if len(set(each)) < len(each):
        raise DataError(f"{argument} lists a value twice: {values!r:.60}.")
    return each


def levels_of(sample: Sample, column: str, advice: str) -> list[Any]:
    """In the order of the visits, of a Categorical, or else sorted."""
    if sample.visits and column == sample.visits.visit:
        return list(sample.visits.levels)
    if sample.names_visit(column):
        return list(sample.values_by_visit(column) or ())
    frame = sample.frame.take(sample.frame.has_values([column]))
    levels = frame.factor(column, "column", already_checked=True)[1]
    if len(levels) > _MOST_NUMERIC_LEVELS and frame.column(column).is_numeric:
        raise DataError(
            f"{column!r} has {len(levels):,} numeric values, not a few levels. {advice}"
        )
    return levels


def pairs_of(levels: list[Any], reference: Any, column: str) -> list[tuple]:
    """Each as (reference, other)."""
    if reference is None:
        check_size(len(levels) * (len(levels) - 1) // 2)
        pairs = list(combinations(levels, 2))
    elif is_list(reference):
        raise DataError(f"reference must be one level of {column!r}, not {reference!r:.60}.")
    elif reference in levels:
        pairs = [(reference, level) for level in levels if level != reference]
    else:
        raise DataError(f"{column!r} has no level {reference!r}. {suggestion(reference, levels)}")
    if not pairs:
        raise DataError(f"{column!r} has only the level {levels[0]!r}, so nothing to compare.")
    return pairs


def check_size(count: int) -> None:
    if count > MOST_CONTRASTS:
        raise DataError(f"That is {count:,} contrasts, over the limit of {MOST_CONTRASTS:,}.")


def crossed(axes: Mapping[str, Sequence[Any]]) -> Iterator[Setting]:
    """Every combination. The last column changes fastest."""
    check_size(prod(map(len, axes.values())))
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


@dataclass(frozen=True)
class Grid:
    """`axes` are the columns that vary. Those in `subgroups` pick rows, and the others are set."""

    fixed: Setting
    axes: dict[str, list[Any]]
    subgroups: tuple[str, ...]

    @classmethod
    def read(cls, sample: Sample, by: Any, at: Any, taken: Sequence[str]) -> "Grid":
        """`taken` are the columns that the call itself varies."""
        given = {sample.frame.resolve(k, "at"): v for k, v in by_column(at).items()}
        names = [] if by is None else [sample.frame.resolve(n, "by") for n in listed(by, "by")]
        every = [*taken, *names, *given]
        for name in every:
            if every.count(name) > 1:
                raise DataError(f"{name!r} can be only one of: compared or listed, in by, in at.")
        if len(of_visit := [name for name in every if sample.names_visit(name)]) > 1:
            raise DataError(f"{of_visit[0]!r} and {of_visit[1]!r} both name the visit. Use one.")
        axes = {
            name: levels_of(sample, name, f"For a curve along it, use at={{{name!r}: [...]}}.")
            for name in names
        }
        axes |= {name: listed(v, f"at[{name!r}]") for name, v in given.items() if is_list(v)}
        fixed = {name: value for name, value in given.items() if name not in axes}
        return cls(fixed, axes, tuple(name for name in names if not sample.names_visit(name)))

    def at(self, cell: Setting) -> Setting:
        """The columns that are set in one combination."""
        return {k: v for k, v in cell.items() if k not in self.subgroups} | self.fixed

    def subgroup(self, cell: Setting) -> Setting:
        return {name: cell[name] for name in self.subgroups}
