"""The call that fits a user's model for one row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxsel.api.arguments import number
from jaxsel.api.calls.not_finite import explaining_nan_by_row
from jaxsel.api.calls.own_arguments import (
    Starts,
    built,
    check_function,
    mappings,
    read_starts,
    with_given_starts,
)
from jaxsel.api.calls.random_terms import with_random_terms
from jaxsel.api.calls.reading import (
    WeightType,
    read_design,
    read_weighted,
)
from jaxsel.api.calls.row_values import read_values
from jaxsel.api.fits.fit import Fit
from jaxsel.errors import DataError, suggestion
from jaxsel.frames import read_formula
from jaxsel.frames.sample import Predictor
from jaxsel.models.model import Model, Rows
from jaxsel.models.user.coefficients import LinearPredictors, coefficient_names
from jaxsel.models.user.constraints import Unconstrained, unconstrain
from jaxsel.models.user.departure import Departure, check_departure
from jaxsel.models.user.instruments import find_instruments
from jaxsel.models.user.row import Row
from jaxsel.models.user.rowwise import Custom
from jaxsel.models.user.rowwise import custom as custom_model
from jaxsel.numerics.batching import require_float64


def _split(given: dict[str, Any], names: Sequence[str], argument: str) -> dict[str, float]:
    """Take out of `given` the numbers for any of these predictors or coefficients."""
    return {
        name: number(given.pop(name), f"{argument}[{name!r}]") for name in names if name in given
    }


def _check_shared(argument: str, given: Mapping[str, Any], linear: Sequence[str]) -> None:
    """What is left of `given` must be about the shared parameters."""
    for name in given:
        if name in linear:
            raise DataError(
                f"{argument} names {name!r}, which is a predictor or one of its coefficients. "
                + (
                    "To bound a coefficient, put it in init and its column in columns."
                    if argument == "constraints"
                    else f"Name each of its coefficients, such as '{name}:Intercept'."
                )
            )
        if ":" in name and name.partition(":")[0] in linear:
            raise DataError(
                f"{argument} names {name!r}, which is no coefficient. {suggestion(name, linear)}"
            )


def custom(
    model: Callable[[Any], Any],
    outcome: str | Sequence[str],
    data: Any,
    *,
    predictors: Mapping[str, str] | None = None,
    init: Mapping[str, Any] | None = None,
    constraints: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    columns: Sequence[str] = (),
    weights: str | None = None,
    weight_type: WeightType = "frequency",
    departure: str | None = None,
    starts: Starts = None,
) -> Fit:
    """Fit your own model for one row, with the fast derivatives of the built-in models.

    Args:
        model: `model(p)` returns the distribution of one row's outcome: a `Selected`, a numpyro
            distribution, any object with `log_prob(y)`, or just the log-likelihood as a function
            of y. `p` maps names to that row's predictors, the shared parameters and the
            `columns`. A `sample(key)` method gives the parametric bootstrap, and a `mean` gives
            `compare` and `mean`.
        outcome: The outcome's column; or a list of columns, which `log_prob` receives and `sample`
            returns as a dict. A missing value is NaN. Integers stay integers, unless `sample`
            draws real numbers for them.
        data: As in `glm`.
        predictors: A one-sided formula for each linear predictor, by name. There may be none.
            Any may have random terms, such as `(1 | id)`, all of one grouping factor.
        init: Starting values of the shared parameters. It may also give a predictor's level, or a
            coefficient such as `"mu:age"`; by default they start at zero.
        constraints: As in `fit`, for shared parameters.
        fixed: As in `fit`, for shared parameters and coefficients.
        columns: Other numeric columns that the model reads.
        weights: A column of weights.
        weight_type: `"frequency"` or `"sampling"`.
        departure: As in `fit`. A `Selected`, or an object with a `missing_mean`, also gets shifts.
        starts: As in `fit`.

    Returns:
        The fit.

    Raises:
        DataError: If `model` is not pure JAX, describes more than one row, has no second
            derivative, or is not finite at `init`.

    Examples:
        >>> from numpyro.distributions import Poisson
        >>> row = lambda p: Poisson(jnp.exp(p["eta"]))
        >>> fit = js.custom(row, "baseline", trial, predictors={"eta": "~ drug"})
        >>> round(fit.compare("drug", "No", "Yes").estimate, 3)
        4.037
    """
    require_float64()
    check_function("model", model, "p")
    formulas, init, constraints, fixed = mappings(
        predictors=predictors, init=init, constraints=constraints, fixed=fixed
    )
    further, rows = read_starts(starts), read_weighted(data, weights, weight_type)
    columns = (columns,) if isinstance(columns, str) else tuple(columns)
    if clash := set(columns) & {*formulas, *init}:
        raise DataError(f"{min(clash)!r} is in columns, and is also a predictor or a parameter.")
    values = read_values(rows.table, outcome, columns)
    parsed = {
        name: read_formula(text, f"predictors[{name!r}]", two_sided=False, takes_random=True)
        for name, text in formulas.items()
    }
    for name, formula in parsed.items():
        if formula.random and not formula.right.terms:
            # A predictor needs a design, so one of random effects alone has an intercept of zero.
            parsed[name] = replace(formula, right=read_formula("~ 1", name, two_sided=False).right)
            fixed[f"{name}:Intercept"] = 0.0
    read = {name: read_design(formula, rows) for name, formula in parsed.items()}
    designs = {name: orthonormal for name, (_, orthonormal) in read.items()}
    terms = coefficient_names(designs)
    linear = (*formulas, *terms)
    stated, held = _split(init, linear, "init"), _split(fixed, terms, "fixed")
    for argument, given in {"init": init, "constraints": constraints, "fixed": fixed}.items():
        _check_shared(argument, given, linear)
    if departure is not None:
        check_departure(departure, init, terms)
    as_term = [departure] if departure in terms else []
    released = [] if departure is None or as_term else [departure]
    linear_predictors = LinearPredictors.of(designs, [*held, *as_term], rows.weight)
    stated = dict.fromkeys(as_term, 0.0) | stated | held
    is_held = np.array([name in held and name != departure for name in terms], bool)
    names = tuple(values.outcomes)
    fitted: list[Row] = []

    def build(space: Unconstrained) -> Model:
        row = Row(model, names[0] if values.is_single else names, tuple(formulas), columns, space)
        fitted.append(values.typed(row))
        units = Rows(rows.weight, np.arange(len(rows.table)), rows.has_sampling_weights)
        return custom_model(
            fitted[-1],
            values.y,
            units,
            linear_predictors,
            values.columns,
            stated,
            is_held,
            has_departure=departure is not None,
        )

    def start_at(label: str, given: dict[str, Any]) -> np.ndarray:
        own = _split(given, linear, label)
        if clash := own.keys() & held.keys():
            raise DataError(f"{label} names {min(clash)!r}, which is fixed.")
        return np.r_[linear_predictors.start(stated | own), space.start_at(given, label)]

    variables = {name: frozenset(design.variables) for name, (design, _) in read.items()}
    outcome_name = ", ".join(names)
    sample = rows.sample(
        "\n".join([f"Custom model of {outcome_name}", *(f"{k}: {f}" for k, f in formulas.items())]),
        values.combined,
        outcome_name,
        designs=tuple(design for design, _ in read.values()),
        predictors={name: Predictor(formula) for name, formula in parsed.items()},
        columns=columns,
        variables=frozenset(columns).union(*variables.values()),
        assumption="Missing outcomes are as the custom model describes them.",
    )
    with explaining_nan_by_row(fitted, linear_predictors, values):
        found, space = built(build, unconstrain(init, constraints, fixed, released))
        if further is not None:
            found = with_given_starts(found, [start_at(*each) for each in further.items()])
        if departure is not None:
            parameter = (
                Departure.of_term(departure, terms.index(departure), held.get(departure))
                if as_term
                else Departure.among(space, departure, fixed)
            )
            instruments = find_instruments(fitted[-1], linear_predictors, variables, values.columns)
            assert isinstance(found.likelihood, Custom)
            has_shifts = found.likelihood.mean_if_missing is not None
            found = parameter.added_to(found, instruments, values.spread, has_shifts)
        return Fit(*with_random_terms(found, sample, tuple(formulas)))
