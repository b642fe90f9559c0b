"""Tables of standardised means and of their comparisons. Each mean's rows are built only once."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxsel.api.fits import averages
from jaxsel.api.fits.measures import Quantity
from jaxsel.api.many.grid import (
    Grid,
    Setting,
    check_size,
    crossed,
    is_list,
    levels_of,
    listed,
    pairs_of,
)
from jaxsel.api.state import FitState, LabelledEstimand
from jaxsel.errors import DataError, warn
from jaxsel.frames import Table, read_table
from jaxsel.frames.column import read_column
from jaxsel.frames.sample import Population, Sample
from jaxsel.inference.estimands.estimand import ContrastScale, Standardisation, of_averages
from jaxsel.inference.estimands.together import MOST_ROWS_TOGETHER
from jaxsel.models.means import Covariates, Means

# Designs are built for about this many rows at once: enough to hide the cost of a call.
_ROWS_AT_ONCE = 2**14


class Row(NamedTuple):
    """`setting` is shown in the table. Its subjects are those with the values of `members`."""

    labelled: LabelledEstimand
    setting: Setting
    members: tuple[Setting, ...]


class Built(NamedTuple):
    rows: list[Row]
    column: str | None
    measure: str
    over: Table | None


class _Side(NamedTuple):
    """One mean: the columns that are set, and the subgroup that it is averaged over."""

    at: tuple[tuple[str, Any], ...]
    subgroup: tuple[tuple[str, Any], ...]


class _Mean(NamedTuple):
    average: Any
    weight: np.ndarray
    over: Table | None


def has_values(table: Table, values: Mapping[str, Any]) -> np.ndarray:
    """The rows that have them all."""
    mask = np.ones(len(table), bool)
    for name, value in values.items():
        codes, levels = table.column(name, "by").factorize()
        mask &= codes == (levels.index(value) if value in levels else len(levels))
    return mask


def _covariates(
    sample: Sample, base: Table, of_base: Setting, settings: Sequence[Setting]
) -> list[Covariates]:
    """Of the rows of `base` under each setting, from one design. `of_base` is set already."""
    count, which = len(base), np.repeat(np.arange(len(settings)), len(base))
    columns = {
        name: read_column(np.fromiter((each[name] for each in settings), object)).take(which)
        for name, first in of_base.items()
        if any(each[name] != first for each in settings)
    }
    table = base.take(np.tile(np.arange(count), len(settings))).assign(columns, "at", sample.frame)
    matrices, offset, others = sample.inputs(table)
    parts = (slice(start, start + count) for start in range(0, len(which), count))
    return [Covariates([m[:, p] for m in matrices], offset[p], others[:, p]) for p in parts]


def _average(means: Means, rows: Covariates, weight: np.ndarray, size: int) -> Any:
    """Rows outside a subgroup are left out, unless the mean is one matrix product anyway."""
    if means.row is not None and not weight.all():
        kept, (matrices, offset, columns) = np.flatnonzero(weight), rows
        rows = Covariates([each[:, kept] for each in matrices], offset[kept], columns[:, kept])
        weight = weight[kept]
    return means.average(rows, weight / weight.sum(), size, len(weight) > MOST_ROWS_TOGETHER)


def _means(
    state: FitState, quantity: Quantity, sides: Sequence[_Side], over: Table | None
) -> dict[_Side, _Mean]:
    """Those of all the `sides` whose subgroup has a subject."""
    sample, size, found = quantity.sample, len(state.model.space.origin), {}
    by_visit: dict[int, dict[tuple, None]] = {}
    for at in dict.fromkeys(side.at for side in sides):
        visit = sample.visits.position(sample.with_visit(dict(at))) if sample.visits else 0
        by_visit.setdefault(visit, {})[at] = None
    for settings in map(list, by_visit.values()):
        base = sample.population(over, dict(settings[0]))
        subgroups = _subgroups(base, [side.subgroup for side in sides], over)
        step = max(_ROWS_AT_ONCE // len(base.weight), 1)
        for first in range(0, len(settings), step):
            some = settings[first : first + step]
            built = _covariates(sample, base.table, dict(settings[0]), list(map(dict, some)))
            for at, rows in zip(some, built, strict=True):
                for subgroup, (table, weight) in subgroups.items():
                    average = _average(quantity.means, rows, weight, size)
                    found[_Side(at, subgroup)] = _Mean(average, weight, table)
    return found


def _subgroups(
    base: Population, subgroups: Sequence[tuple], over: Table | None
) -> dict[tuple, tuple[Table | None, np.ndarray]]:
    """Each one's rows, and its weights on all of `base`, whose designs they share."""
    found: dict[tuple, tuple[Table | None, np.ndarray]] = {}
    for subgroup in dict.fromkeys(subgroups):
        weight = base.weight * has_values(base.table, dict(subgroup))
        if weight.any():
            found[subgroup] = base.table.take(weight > 0) if subgroup else over, weight
    warn_of_unknown_subgroups(base.table, [name for name, _ in subgroups[0]])
    return found


def warn_of_unknown_subgroups(table: Table, names: Sequence[str]) -> None:
    if (unknown := ~table.has_values(names)).any():
        warn(
            f"{' or '.join(map(repr, names))} is missing in {table.describe_rows(unknown)}, "
            "which are in no subgroup."
        )


def _own_rows(
    quantity: Quantity, sides: Sequence[_Side], weight: np.ndarray, scale: ContrastScale
) -> Standardisation:
    tables = [quantity.sample.population(None, dict(side.at)).table for side in sides]
    return averages.standardisation(quantity, tables, weight, scale)


def _measures(state: FitState, of: Any) -> list[tuple[Quantity, Setting]]:
    """Each with what tells it from the others."""
    if not is_list(of):
        return [(Quantity.of(state, of), {})]
    if not (quantities := [Quantity.of(state, each) for each in of]):
        raise DataError("of must be a measure or a list of them, and not empty.")
    measures = [each.measure for each in quantities]
    if len({each.kind for each in measures}) == 1 and measures[0].has_threshold:
        return [(each, {"threshold": each.measure.threshold}) for each in quantities]
    return [(each, {"of": each.label}) for each in quantities]


class _Request(NamedTuple):
    """A row before its measure: `sides` are the columns that it sets beyond those of the grid."""

    cell: Setting
    sides: tuple[Setting, ...]
    shown: Setting


def _rows(
    state: FitState,
    quantity: Quantity,
    grid: Grid,
    requests: Sequence[_Request],
    over: Table | None,
    column: str | None,
    scale: ContrastScale,
) -> list[Row | None]:
    sample = quantity.sample

    def sides_of(request: _Request) -> list[_Side]:
        at, subgroup = grid.at(request.cell), tuple(grid.subgroup(request.cell).items())
        # Both sides are at one visit, unless it is visits that are compared.
        shared = at if column is None or sample.names_visit(column) else sample.with_visit(at)
        return [_Side(tuple((side | shared).items()), subgroup) for side in request.sides]

    sides = list(map(sides_of, requests))
    every = [side for each in sides for side in each]
    noun = "" if column is None else averages.comparison(quantity, scale)
    if scale == "odds_ratio" and not quantity.is_risk:
        tables = [sample.population(over, dict(at)).table for at in {side.at for side in every}]
        quantity = averages.for_scale(state, quantity, tables, scale)
    means = _means(state, quantity, every, over)

    def row(request: _Request, own: list[_Side]) -> Row | None:
        if not all(side in means for side in own):
            return None
        at, subgroup, first = grid.at(request.cell), grid.subgroup(request.cell), means[own[0]]
        compared = tuple(side[column] for side in request.sides) if column else ()
        if column is None:
            at, label, what = request.sides[0] | at, quantity.label, f"The {quantity.noun}"
        else:
            a, b = compared
            label, what = averages.comparison_words(quantity, noun, column, a, b, scale)
        estimand = of_averages(quantity.means, tuple(means[side].average for side in own), scale)
        averages.check_defined(state, estimand, quantity.means)
        words = averages.Words(label, what, column, compared, averages.pattern(subgroup))
        rows = partial(_own_rows, quantity, own, first.weight, scale) if over is None else None
        labelled = averages.labelled(quantity, estimand, first.weight, first.over, at, words, rows)
        members = tuple(subgroup | side for side in request.sides)
        return Row(labelled, request.shown, members)

    if quantity.means.caveat:
        warn(quantity.means.caveat)
    return list(map(row, requests, sides))


def _built(
    state: FitState,
    measures: list[tuple[Quantity, Setting]],
    grid: Grid,
    requests: Sequence[_Request],
    over: Any,
    column: str | None = None,
    scale: ContrastScale = "difference",
) -> Built:
    check_size(len(requests) * len(measures))
    over = None if over is None else read_table(over, "over")
    by_measure = [_rows(state, each, grid, requests, over, column, scale) for each, _ in measures]
    rows = [
        row._replace(setting=row.setting | shown)
        for of_request in zip(*by_measure, strict=True)
        for row, (_, shown) in zip(of_request, measures, strict=True)
        if row is not None
    ]
    if not rows:
        raise DataError("No row of over is in any subgroup of by.")
    quantity, shown = measures[0]
    words = quantity.label if not shown else ""
    if "threshold" in shown:
        words = "t".join(quantity.label.rsplit(f"{shown['threshold']:z.12g}", 1))
    return Built(rows, column, words, over)


def compare_all(
    state: FitState,
    column: str,
    reference: Any,
    levels: Any,
    by: Any,
    at: Any,
    over: Any,
    scale: ContrastScale,
    of: Any,
) -> Built:
    measures, sample = _measures(state, of), state.sample
    for quantity, _ in measures:
        averages.check_moves(quantity, column, {})
    column = sample.frame.resolve(column, "column")
    grid = Grid.read(sample, by, at, [column])
    if levels is None:
        values = levels_of(sample, column, "List those to compare in levels=.")
    else:
        values = listed(levels, "levels")
    # With levels given, the design checks the reference as it does them.
    if levels is not None and reference is not None and not is_list(reference):
        values += [reference] * (reference not in values)
    pairs = pairs_of(values, reference, column)
    requests = [
        _Request(cell, ({column: a}, {column: b}), {column: b, "reference": a} | cell)
        for cell in crossed(grid.axes)
        for a, b in pairs
    ]
    return _built(state, measures, grid, requests, over, column, scale)


def means(state: FitState, columns: Any, by: Any, at: Any, over: Any, of: Any) -> Built:
    measures, sample = _measures(state, of), state.sample
    names = [] if columns is None else list(columns) if isinstance(columns, Mapping) else columns
    axes = {}
    for name in listed(names, "columns") if len(np.atleast_1d(names)) else ():
        for quantity, _ in measures if not sample.names_visit(name) else ():
            averages.check_moves(quantity, name, {})
        column = sample.frame.resolve(name, "columns")
        if isinstance(columns, Mapping):
            axes[column] = listed(columns[name], f"columns[{name!r}]")
        else:
            axes[column] = levels_of(sample, column, f"List some, as in {{{name!r}: [...]}}.")
    grid = Grid.read(sample, by, at, list(axes))
    requests = [
        _Request(cell, ({name: cell[name] for name in axes},), cell)
        for cell in crossed(grid.axes | axes)
    ]
    return _built(state, measures, grid, requests, over)
