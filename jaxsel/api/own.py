"""The calls that fit a user's own model."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from jaxsel.api.arguments import number
from jaxsel.api.fit import Fit
from jaxsel.api.reading import check_observed, names_of, read_basis, read_weighted
from jaxsel.api.study import Study
from jaxsel.errors import DataError
from jaxsel.frames import Table, read_formula, read_table
from jaxsel.models.constraints import unconstrain
from jaxsel.models.custom import custom as custom_model
from jaxsel.models.user import user_model
from jaxsel.numerics.lanes import require_float64


def _table_of(data: Any) -> Table | None:
    polars = sys.modules.get("polars")
    is_frame = isinstance(data, pd.DataFrame) or (
        polars and isinstance(data, polars.DataFrame | polars.LazyFrame)
    )
    return read_table(data) if is_frame else None


def _mappings(**given: Any) -> list[dict[str, Any]]:
    for argument, value in given.items():
        if value is not None and not (
            isinstance(value, Mapping) and all(isinstance(k, str) for k in value)
        ):
            raise DataError(f"{argument} must be a dict with names as keys, not {value!r:.60}.")
    return [dict(value or {}) for value in given.values()]


def _check_function(argument: str, value: Any) -> None:
    if not callable(value):
        raise DataError(f"{argument} must be a function, not {value!r:.60}.")


def fit(
    loglik: Callable[[Any, Any], Any],
    init: Mapping[str, Any],
    data: Any = None,
    *,
    constraints: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    simulate: Callable[[Any, Any, Any], Any] | None = None,
) -> Fit:
    """Maximise any pure JAX log-likelihood.

    Args:
        loglik: `loglik(params, data)` gives one value for each independent unit, or their total.
            With a total, `nobs` is `None` and the sandwich is refused.
        init: Starting values, as a dict of numbers or arrays.
        data: Any pytree. A frame arrives as a dict of arrays, with text as codes in level order.
        constraints: By name: `"positive"`, `"unit"`, a `(low, high)` pair or a numpyro constraint.
        fixed: Values to hold, by name; `"beta[0]"` holds one element.
        simulate: `simulate(key, params, data)` returns new data, for the parametric bootstrap.
    """
    require_float64()
    _check_function("loglik", loglik)
    if simulate is not None:
        _check_function("simulate", simulate)
    space = unconstrain(*_mappings(init=init, constraints=constraints, fixed=fixed))
    table = _table_of(data)
    no_simulator = (
        'This needs a simulator: pass simulate= to js.fit, or bootstrap with resample="subjects".'
    )
    model = user_model(
        loglik, space, data if table is None else table.arrays(), simulate, no_simulator
    )
    return Fit(model, Study(f"Maximum likelihood: {getattr(loglik, '__name__', 'loglik')}", table))


def from_numpyro(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Fit:
    """Maximum likelihood for `model(*args, **kwargs)`, a numpyro model.

    Sample sites without `obs` are the parameters, and their priors give only the support. Random
    effects are refused. The bootstrap simulates from the model itself.
    """
    from jaxsel.models.from_numpyro import numpyro_model

    def plain(value: Any) -> Any:
        if (table := _table_of(value)) is not None:
            return table.arrays()
        return value.to_numpy() if hasattr(value, "to_numpy") else value

    require_float64()
    _check_function("model", model)
    inputs = tuple(map(plain, args)), {name: plain(value) for name, value in kwargs.items()}
    return Fit(
        numpyro_model(model, inputs), Study(f"numpyro model: {getattr(model, '__name__', 'model')}")
    )


def custom(
    model: Callable[[Any], Any],
    outcome: str,
    data: Any,
    *,
    predictors: Mapping[str, str],
    init: Mapping[str, Any] | None = None,
    constraints: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    columns: Sequence[str] = (),
    weights: str | None = None,
    weight_type: str = "frequency",
) -> Fit:
    """Fit your own model for one row, with the fast derivatives of the built-in models.

    Args:
        model: `model(p)` returns the distribution of one row's outcome: a `Selected`, a numpyro
            distribution, or just the log-likelihood as a function of y. `p` maps names to that
            row's predictors, the shared parameters and the `columns`. A `sample` method gives
            the parametric bootstrap, and a `mean` gives `compare` and `mean`.
        outcome: The outcome's column. It reaches the model as NaN where it is missing.
        data: A pandas or polars frame.
        predictors: A one-sided formula for each linear predictor, by name.
        init: Starting values of the shared parameters, and of any predictor not to start at zero.
        constraints: As in `fit`.
        fixed: As in `fit`, for shared parameters.
        columns: Other numeric columns that the model reads.
        weights: A column of weights.
        weight_type: `"frequency"` or `"sampling"`.
    """
    require_float64()
    _check_function("model", model)
    formulas, shared, *others = _mappings(
        predictors=predictors, init=init, constraints=constraints, fixed=fixed
    )
    if not formulas:
        raise DataError('predictors needs at least one formula, such as {"mu": "~ arm"}.')
    rows, columns = (
        read_weighted(data, weights, weight_type),
        (columns,) if isinstance(columns, str) else tuple(columns),
    )
    if clash := set(columns) & {*formulas, *shared}:
        raise DataError(f"{min(clash)!r} is in columns, and is also a predictor or a parameter.")
    y = rows.table.numbers(outcome, "outcome", allow_missing=True)
    check_observed(y, outcome, need_missing=False)
    read = {
        k: read_basis(read_formula(f, f"predictors[{k!r}]", two_sided=False), rows)
        for k, f in formulas.items()
    }
    levels = {
        name: number(shared.pop(name), f"init[{name!r}]") for name in formulas if name in shared
    }
    built = custom_model(
        model,
        y,
        rows.weight,
        {name: basis for name, (_, basis) in read.items()},
        levels,
        unconstrain(shared, *others),
        {name: rows.table.numbers(name, "columns") for name in columns},
    )
    designs = tuple(design for design, _ in read.values())
    study = Study(
        "\n".join([f"Custom model of {outcome}", *(f"{k}: {f}" for k, f in formulas.items())]),
        rows.table,
        rows.weight,
        y,
        outcome,
        designs,
        counted_by=names_of(weights),
        columns=columns,
        variables=frozenset(columns).union(*(design.variables for design in designs)),
        is_sampled=rows.is_sampled,
        notes=rows.notes,
    )
    return Fit(built, study)
