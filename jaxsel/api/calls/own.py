"""The calls that fit any log-likelihood of a user's, or a numpyro model."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, NamedTuple

from jaxsel.api.calls.arrays import explaining_text, frame_arrays, read_arrays
from jaxsel.api.calls.not_finite import explaining_nan
from jaxsel.api.calls.own_arguments import (
    Starts,
    built,
    check_function,
    mappings,
    read_starts,
    takes,
    with_given_starts,
)
from jaxsel.api.fits.fit import Fit
from jaxsel.frames import Table, is_frame, read_table
from jaxsel.frames.sample import Sample
from jaxsel.models.user.constraints import unconstrain
from jaxsel.models.user.departure import Departure, check_departure
from jaxsel.models.user.function import UserFunction, user_model
from jaxsel.numerics.batching import require_float64


def _table_of(data: Any) -> Table | None:
    return read_table(data) if is_frame(data) else None


def _ignoring_data(loglik: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    return wraps(loglik)(lambda params, _: loglik(params))


class _Options(NamedTuple):
    """As the user gave them."""

    fixed: Any = None
    departure: Any = None
    starts: Any = None


def _fitted(
    function: UserFunction,
    init: Mapping[str, Any],
    constraints: Mapping[str, Any],
    options: _Options,
    sample: Sample,
    inputs: dict[str, Any],
    table: Table | None = None,
) -> Fit:
    """`inputs` are the data by what to call them in a message."""
    [fixed], further = mappings(fixed=options.fixed), read_starts(options.starts)
    if (departure := options.departure) is not None:
        check_departure(departure, init)
    space = unconstrain(init, constraints, fixed, [] if departure is None else [departure])
    with explaining_nan(function.loglik, function.data, table):
        with explaining_text(inputs):
            model, space = built(partial(user_model, function), space)
        if further is not None:
            coefficients = [space.start_at(values, label) for label, values in further.items()]
            model = with_given_starts(model, coefficients)
        if departure is not None:
            model = Departure.among(space, departure, fixed).added_to(model)
        return Fit(model, sample)


def fit(
    loglik: Callable[..., Any],
    init: Mapping[str, Any],
    data: Any = None,
    *,
    constraints: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    simulate: Callable[[Any, Any, Any], Any] | None = None,
    departure: str | None = None,
    starts: Starts = None,
) -> Fit:
    """Maximise any pure JAX log-likelihood.

    Args:
        loglik: `loglik(params, data)` gives one value for each independent unit, or their total.
            With a total, `nobs` is `None` and the sandwich is refused. With no `data`, it may be
            `loglik(params)`.
        init: Starting values, as a dict of numbers or arrays.
        data: Any pytree. A frame arrives as a dict of arrays, with text as codes in level order.
        constraints: By name: `"positive"`, `"unit"`, a `(low, high)` pair or a numpyro constraint.
        fixed: Values to hold, by name; `"beta[0]"` holds one element.
        simulate: `simulate(key, params, data)` returns new data, for the parametric bootstrap.
        departure: The parameter that measures departure from missing at random, and is zero
            there. It is scanned for maxima and checked, and contrasts get `sensitivity` and
            `tipping_point`.
        starts: Further starting values, in place of the search for other maxima: a list of dicts,
            each of which replaces part of `init`. `False` climbs from `init` alone.

    Returns:
        The fit.

    Raises:
        DataError: If `loglik` is not pure JAX, has no second derivative or is not finite at
            `init`, or `init` breaks a constraint.

    Examples:
        >>> loglik = lambda p, times: jnp.log(p["rate"]) - p["rate"] * times
        >>> fit = js.fit(loglik, {"rate": 1.0}, [2.0, 5.0, 1.0], constraints={"rate": "positive"})
        >>> round(float(fit.params["rate"]), 3)
        0.375
    """
    require_float64()
    if data is None and callable(loglik) and not takes(loglik, 2) and takes(loglik, 1):
        loglik = _ignoring_data(loglik)
    check_function("loglik", loglik, "params", "data")
    if simulate is not None:
        check_function("simulate", simulate, "key", "params", "data")
    init, constraints = mappings(init=init, constraints=constraints)
    table = _table_of(data)
    no_simulator = (
        'This needs a simulator: pass simulate= to js.fit, or bootstrap with resample="subjects".'
    )
    arrays = read_arrays(data, "data") if table is None else frame_arrays(table, loglik)
    function = UserFunction(loglik, arrays, simulate, no_simulator)
    sample = Sample(f"Maximum likelihood: {getattr(loglik, '__name__', 'loglik')}", table)
    options = _Options(fixed, departure, starts)
    return _fitted(function, init, constraints, options, sample, {"data": arrays}, table)


def from_numpyro(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Fit:
    """Maximum likelihood for `model(*args, **kwargs)`, a numpyro model.

    Sample sites without `obs` are the parameters, and their priors give only the support. Random
    effects are integrated out: sites in a plate over groups whose prior depends on a parameter, or
    that a parameter scales, as in `sd * z[group]`. The bootstrap simulates from the model itself.

    Args:
        model: The model.
        *args: Its arguments. A frame arrives as a dict of arrays.
        **kwargs: Likewise. But `fixed`, `departure` and `starts` are the options of `fit`, by the
            sites' names, unless the model has an argument of that name.

    Returns:
        The fit.

    Raises:
        DataError: If the model has no observed site, a discrete latent one, or random effects of
            more than one grouping factor.

    Examples:
        >>> import numpyro, numpyro.distributions as dist
        >>> def counts(y):
        ...     numpyro.sample("y", dist.Poisson(numpyro.sample("mean", dist.HalfNormal())), obs=y)
        >>> round(float(js.from_numpyro(counts, [2, 5, 1, 4]).params["mean"]), 3)
        3.0
    """
    from jaxsel.models.user.numpyro import numpyro_model

    def plain(argument: str, value: Any) -> Any:
        if (table := _table_of(value)) is not None:
            return frame_arrays(table, model)
        value = read_arrays(value, argument)
        return value.to_numpy() if hasattr(type(value), "to_numpy") else value

    require_float64()
    check_function("model", model)
    ours = set(_Options._fields).intersection(kwargs) - inspect.signature(model).parameters.keys()
    options = _Options(**{name: kwargs.pop(name) for name in ours})
    labels = [f"Argument {position + 1}" for position in range(len(args))]
    by_position = {label: plain(label, value) for label, value in zip(labels, args, strict=True)}
    by_name = {name: plain(name, value) for name, value in kwargs.items()}
    with explaining_text(inputs := by_position | by_name):
        function, init, supports = numpyro_model(model, (tuple(by_position.values()), by_name))
    sample = Sample(f"numpyro model: {getattr(model, '__name__', 'model')}")
    return _fitted(function, init, supports, options, sample, inputs)
