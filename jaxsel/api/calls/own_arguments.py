"""The arguments that the calls for users' own models share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np

from jaxsel.errors import DataError
from jaxsel.inference.mle.result import maximum_likelihood, with_starts
from jaxsel.inference.mle.scaling import precondition
from jaxsel.models.model import Model
from jaxsel.models.user.constraints import Unconstrained
from jaxsel.models.user.differentiability import differentiating
from jaxsel.numerics.types import Array
from jaxsel.progress import progress

Starts: TypeAlias = Sequence[Mapping[str, Any]] | Mapping[str, Any] | Literal[False] | None


def mappings(**given: Any) -> list[dict[str, Any]]:
    for argument, value in given.items():
        if value is not None and not (
            isinstance(value, Mapping) and all(isinstance(k, str) for k in value)
        ):
            raise DataError(f"{argument} must be a dict with names as keys, not {value!r:.60}.")
    return [dict(value or {}) for value in given.values()]


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with this many arguments, as far as its signature tells."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # It has no signature.
        pass
    return True


def check_function(argument: str, value: Any, *parameters: str) -> None:
    """`parameters` are what it will be called with, if that is known."""
    if not callable(value):
        raise DataError(f"{argument} must be a function, not {value!r:.60}.")
    if parameters and not takes(value, len(parameters)):
        raise DataError(
            f"{argument} is called as {argument}({', '.join(parameters)}), but yours takes "
            f"{inspect.signature(value)}."
        )


def read_starts(starts: Any) -> dict[str, dict[str, Any]] | None:
    """Each start by what to call it in a message; None to search for them."""
    if starts is None:
        return None
    if isinstance(starts, int) and not starts:
        return {}
    listed = [starts] if isinstance(starts, Mapping) else starts
    if not isinstance(listed, list | tuple):
        raise DataError(
            "starts must be a list of dicts like init, or False to climb from init alone, not "
            f"{starts!r:.60}."
        )
    labelled = {f"starts[{k}]": start for k, start in enumerate(listed)}
    return dict(zip(labelled, mappings(**labelled), strict=True))


def with_given_starts(model: Model, coefficients: Sequence[Array]) -> Model:
    """They stand in for the search for other modes. `model` has an unscaled space."""
    space = model.space
    points = (
        np.reshape(np.array(coefficients), (-1, len(space.origin))) - space.origin
    ) @ space.basis
    return replace(with_starts(model, points), traits=replace(model.traits, needs_search=False))


@progress("Fitting")
def built(
    build: Callable[[Unconstrained], Model], space: Unconstrained
) -> tuple[Model, Unconstrained]:
    """A sphere's coordinates miss one point. A first fit puts that opposite the estimate."""
    model = build(space)
    if not space.has_spheres:
        return model, space
    with differentiating("The log-likelihood"):
        values = maximum_likelihood(precondition(model)).parameters.values[-len(space.bounds) :]
    if not np.isfinite(values).all():
        return model, space
    space = space.centred_on(values)
    return build(space), space
