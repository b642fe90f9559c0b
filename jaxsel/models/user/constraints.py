"""Users' parameters: their starting values, constraints and fixed values."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError, check_choice, suggestion
from jaxsel.models.parameters import (
    POSITIVE,
    REAL,
    UNIT,
    Bounds,
    Layout,
    Named,
    flat_names,
    unflatten,
)
from jaxsel.models.user.tied import Stereographic, element_ranges, innermost, is_sphere
from jaxsel.numerics.types import Array

# A share of the way to the middle of a range: above rounding, and below any real excess.
_INWARD = 1e-9
_NUDGE = 2e-15
# Multiples of this are all far apart, so no two coefficients get the same nudge.
_GOLDEN_RATIO = 0.618034


class Unconstrained(NamedTuple):
    """Coefficients that range over the whole real line, and the way back to the parameters.

    A parameter that is fixed whole has no coefficients, so no derivative is ever taken in it.
    """

    layout: Layout
    raw_layout: Layout
    transforms: dict[str, Any]
    constraints: dict[str, Any]
    bounds: tuple[Bounds, ...]
    fixed: Array  # for each parameter, its value or NaN
    start: Array
    free: Array

    def named(self, coefficients: Array, fixed: Array) -> Named:
        named, is_free = unflatten(self.layout, fixed), unflatten(self.layout, np.isnan(self.fixed))
        for name, raw in unflatten(self.raw_layout, coefficients).items():
            value = self.transforms[name](raw) if name in self.transforms else raw
            # A fixed element may lie on the edge of its range, where it has no coefficient.
            is_whole = is_free[name].all()
            named[name] = value if is_whole else jnp.where(is_free[name], value, named[name])
        return named

    def parameters(self, coefficients: Array, fixed: Array) -> Array:
        parts = self.named(coefficients, fixed).values()
        return jnp.concatenate([np.zeros(0), *map(jnp.ravel, parts)])

    def start_at(self, values: Mapping[str, Any], argument: str) -> Array:
        """The coefficients of `start`, with some parameters at other values."""
        start, shapes = self.start.copy(), dict(self.layout)
        raw, is_free = (
            unflatten(self.raw_layout, start),
            unflatten(self.layout, np.isnan(self.fixed)),
        )
        for name, given in values.items():
            label = f"{argument}[{name!r}]"
            if name not in raw:
                reason = (
                    "is fixed." if name in shapes else f"is not in init. {suggestion(name, raw)}"
                )
                raise DataError(f"{argument} names {name!r}, which {reason}")
            value = _numbers(given, label)
            if value.shape != shapes[name]:
                raise DataError(f"{label} has shape {value.shape}, but init has {shapes[name]}.")
            if name in self.transforms:
                # What a tied constraint decides is marked as fixed, but is part of the value.
                constraint = self.constraints[name]
                transform, value = _coordinates(
                    name, constraint, value, is_free[name] | bool(constraint.event_dim), argument
                )
                if isinstance(transform, Stereographic):
                    value = self.transforms[name].inv(transform.centre)
            raw[name][...] = value
        return np.where(self.free, start, self.start)

    @property
    def has_spheres(self) -> bool:
        return any(isinstance(each, Stereographic) for each in self.transforms.values())

    def centred_on(self, values: Array) -> "Unconstrained":
        """With each sphere's coordinates zero at these values of the parameters."""
        named = unflatten(self.layout, values)
        transforms = {
            name: Stereographic(named[name]) if isinstance(each, Stereographic) else each
            for name, each in self.transforms.items()
        }
        return self._replace(transforms=transforms)


def _numbers(value: Any, argument: str) -> Array:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{argument} must be a number or an array of them, not {value!r}."
        ) from error
    if not np.isfinite(array).all():
        raise DataError(f"{argument} must be finite, but is {value!r}.")
    return array


def interval_constraint(low: float, high: float) -> Any:
    from numpyro.distributions import constraints

    if np.isinf(high):
        return constraints.real if np.isinf(low) else constraints.greater_than(low)
    return constraints.less_than(high) if np.isinf(low) else constraints.interval(low, high)


def _constraint(name: str, spec: Any) -> Any:
    """The numpyro constraint for `spec`."""
    from numpyro.distributions import constraints

    if isinstance(spec, str):
        check_choice(f"constraints[{name!r}]", spec, ["positive", "unit"])
        spec = POSITIVE if spec == "positive" else UNIT
    if isinstance(spec, constraints.Constraint):
        if spec.is_discrete:
            raise DataError(f"constraints[{name!r}] is discrete, but parameters are continuous.")
        return spec
    is_pair = isinstance(spec, tuple | list) and len(spec) == 2
    if not is_pair or not all(isinstance(end, Real | None) for end in spec):
        raise DataError(
            f'constraints[{name!r}] must be "positive", "unit", a (low, high) pair or a numpyro '
            f"constraint, not {spec!r}."
        )
    low, high = (edge if end is None else float(end) for end, edge in zip(spec, REAL, strict=True))
    if not low < high:
        raise DataError(f"constraints[{name!r}] needs low < high, but is {spec!r}.")
    return interval_constraint(low, high)


def bijection(name: str, constraint: Any) -> Any:
    from numpyro.distributions import biject_to

    try:
        return biject_to(constraint)
    except NotImplementedError:
        raise DataError(
            f"The constraint of {name!r}, {constraint!r}, has no unconstrained coordinates. Write "
            "the parameter as a function of others that do."
        ) from None


def _is_on_or_inside(constraint: Any, value: Array) -> bool:
    """numpyro leaves out some edges, so this asks of a point just inside."""
    inner = value if is_sphere(constraint) else constraint.feasible_like(value)
    return bool(np.all(constraint(value + _INWARD * (inner - value))))


def _check_shape(name: str, constraint: Any, shape: tuple[int, ...]) -> None:
    is_matrix = innermost(constraint).event_dim == 2
    if len(shape) < constraint.event_dim or (is_matrix and shape[-1] != shape[-2]):
        wanted = "a square matrix" if is_matrix else "an array"
        raise DataError(f"init[{name!r}] has shape {shape}, but {constraint!r} needs {wanted}.")


def _coordinates(
    name: str, constraint: Any, value: Array, is_free: Array, argument: str = "init"
) -> tuple[Any, Array]:
    """The map from coordinates to a constrained parameter, and where they start."""
    label = f"{argument}[{name!r}]"
    if is_sphere(constraint):
        if value.shape[-1] < 2 or not np.all(constraint(value)):
            raise DataError(f"{label} must have length 1, and two or more elements.")
        centre = value / np.linalg.norm(value, axis=-1, keepdims=True)
        return Stereographic(centre), np.zeros_like(value[..., 1:])
    transform = bijection(name, constraint)
    if not is_free.all():
        # The start of a fixed element is never used, so it may be anywhere.
        value = np.where(is_free, value, transform(np.zeros(value.shape)))
    start, (low, high) = np.asarray(transform.inv(value)), element_ranges(constraint, value.shape)
    inside = np.all((low < value) & (value < high) | (low == high)) and np.all(constraint(value))
    if not inside or not np.isfinite(start).all():
        raise DataError(f"{label} must be strictly inside its constraint.")
    return transform, start


def fixed_values(layout: Layout, fixed: Mapping[str, Any]) -> Array:
    """For each parameter, its value or NaN."""
    names = flat_names(layout)
    values = np.full(len(names), np.nan)
    whole, single = unflatten(layout, values), unflatten(tuple((n, ()) for n in names), values)
    for name, value in fixed.items():
        if name not in whole and name not in single:
            raise DataError(
                f"fixed names {name!r}, which is not in init. {suggestion(name, names)}"
            )
        view, number = (whole | single)[name], _numbers(value, f"fixed[{name!r}]")
        if number.ndim and number.shape != view.shape:
            raise DataError(f"fixed[{name!r}] has shape {number.shape}, but init has {view.shape}.")
        view[...] = number
    return values


def unconstrain(
    init: Mapping[str, Any],
    constraints: Mapping[str, Any],
    fixed: Mapping[str, Any],
    released: Collection[str] = (),
) -> Unconstrained:
    """`released` names parameters or elements that keep their coefficients, fixed or not."""
    values = {name: _numbers(value, f"init[{name!r}]") for name, value in init.items()}
    for name in constraints.keys() - values.keys():
        raise DataError(
            f"constraints names {name!r}, which is not in init. {suggestion(name, values)}"
        )
    layout = tuple((name, value.shape) for name, value in values.items())
    held_values = fixed_values(layout, fixed)
    held_values[~np.isnan(fixed_values(layout, dict.fromkeys(released, 0)))] = np.nan
    transforms, read, free = {}, {}, []
    starts: dict[str, Array] = {}
    bounds: list[Bounds] = []
    for name, held in unflatten(layout, held_values).items():
        value, is_free = values[name], np.isnan(held)
        low, high = np.full(value.shape, -np.inf), np.full(value.shape, np.inf)
        starts[name] = np.where(is_free, value, held)
        if name in constraints:
            constraint = read[name] = _constraint(name, constraints[name])
            _check_shape(name, constraint, value.shape)
            low, high = element_ranges(constraint, value.shape)
            is_tied = innermost(constraint).event_dim > 0
            breaks_tie = is_tied and not is_free.any() and not _is_on_or_inside(constraint, held)
            if np.any(held < low) or np.any(held > high) or breaks_tie:
                raise DataError(f"fixed[{name!r}] is outside its constraint.")
            if is_free.any():
                if constraint.event_dim and not is_free.all():
                    raise DataError(
                        f"fixed must hold all of {name!r} or none: its elements are tied."
                    )
                transforms[name], starts[name] = _coordinates(name, constraint, value, is_free)
            # Such as the diagonal of a correlation matrix, which is not estimated.
            is_decided = low == high
            held[is_decided] = low[is_decided]
            low, high = np.where(is_decided, -np.inf, low), np.where(is_decided, np.inf, high)
        bounds += zip(low.ravel().tolist(), high.ravel().tolist(), strict=True)
        if is_free.any():
            free.append(np.resize(is_free, starts[name].size))
        else:
            del starts[name]
    raw_layout = tuple((name, start.shape) for name, start in starts.items())
    start = np.concatenate([np.zeros(0), *(np.ravel(start) for start in starts.values())])
    mask = np.concatenate([np.zeros(0, bool), *free])
    return Unconstrained(
        layout, raw_layout, transforms, read, tuple(bounds), held_values, start, mask
    )


def off_ties(coefficients: Array) -> Array:
    """A nudge of a few rounding errors.

    Libraries' derivatives can be wrong exactly at a tie: numpyro's Bernoulli at logit zero, or
    `betaln` with equal arguments. Round starting values and null hypotheses land on just those.
    """
    return coefficients + _NUDGE * (1 + np.arange(len(coefficients)) * _GOLDEN_RATIO % 1)
