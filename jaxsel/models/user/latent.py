"""The random effects of a numpyro model: which sites they are, and the integral over them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.distributions import ExpandedDistribution, Independent

from jaxsel.errors import DataError
from jaxsel.models.user.constraints import bijection
from jaxsel.models.user.integral import find_integrals, fold_nodes
from jaxsel.models.user.programs.reading import downstream, subprograms, variables
from jaxsel.numerics.derivatives import Derivatives, elementwise_derivatives, with_known_derivatives
from jaxsel.numerics.quadrature.hermite_rules import MOST_DIMENSIONS
from jaxsel.numerics.types import Array

Values = dict[str, Array]

# The model is examined this far from its start, where no derivative is zero by symmetry.
_JITTER = 0.01
# A direction is in a span if this share of it is left over.
_IN_SPAN = 1e-6
_PRODUCTS = ("mul", "div", "dot_general")
# No later product can undo a rescaling that has passed through one of these. Leaving them out
# spares most models a test that is compiled at each fit.
_CURVES = ("exp", "logistic", "erf", "erfc", "custom_jvp_call")


class Program(NamedTuple):
    """A model on its own data. `terms` gives each observed element's log probability in a trace."""

    run: Callable[[Values], dict[str, Any]]
    terms: Callable[[dict[str, Any]], Array]
    init: Values
    supports: dict[str, Any]

    def jittered(self, names: Collection[str]) -> Values:
        """Their unconstrained values."""
        rng, transforms = np.random.default_rng(0), self.transforms(names)
        shapes = {k: each.inverse_shape(np.shape(self.init[k])) for k, each in transforms.items()}
        return {
            k: transforms[k].inv(self.init[k]) + _JITTER * rng.normal(size=shape)
            for k, shape in shapes.items()
        }

    def transforms(self, names: Collection[str]) -> dict[str, Any]:
        return {name: bijection(name, self.supports[name]) for name in names}

    def constrained(self, free: Values) -> Values:
        return self.init | {k: each(free[k]) for k, each in self.transforms(free).items()}


def _multiplied(program: Program, names: list[str]) -> list[str]:
    """Those of `names` that may be multiplied by a smaller site, to give a distribution."""

    def distributions(values: Values) -> list[Any]:
        return [site["fn"] for site in program.run(values).values() if site.get("is_observed")]

    body = jax.make_jaxpr(distributions)(program.init).jaxpr
    inputs = dict(zip(sorted(program.init), body.invars, strict=True))
    steps = [each for each in body.eqns if each.primitive.name not in _CURVES]
    products = [e for e in steps if e.primitive.name in _PRODUCTS or any(subprograms(e))]

    def is_multiplied(name: str) -> bool:
        smaller = [each for each in inputs.values() if each.aval.size < inputs[name].aval.size]
        own, others = downstream(steps, [inputs[name]]), downstream(body.eqns, smaller)
        return any(
            own & (operands := set(variables(each.invars))) and (others - own) & operands
            for each in products
        )

    return list(filter(is_multiplied, names))


def _has_free_scale(program: Program, name: str, movable: list[str]) -> bool:
    """Whether smaller sites can undo any rescaling of a site, as `sd` can in `sd * z`."""
    smaller = [k for k in movable if np.size(program.init[k]) < np.size(program.init[name])]

    def slopes() -> Array:
        free = program.jittered(movable)
        flat, unravel = ravel_pytree({k: free[k] for k in smaller})

        def terms(varied: Array) -> Array:
            values = program.constrained(free | unravel(jnp.asarray(varied[1:])))
            return program.terms(program.run(values | {name: values[name] * varied[0]}))

        return jax.jacfwd(terms)(jnp.append(1.0, flat))

    found = np.asarray(jax.jit(slopes)())
    found = found[np.isfinite(found).all(1) & found.any(1)]
    lengths = np.linalg.norm(found, axis=0)
    if len(found) <= len(lengths) or not lengths[0]:
        return False
    wanted, *others = (found / np.where(lengths > 0, lengths, 1.0)).T
    span = np.transpose(others)
    return bool(np.linalg.norm(wanted - span @ np.linalg.lstsq(span, wanted)[0]) < _IN_SPAN)


def non_centred(program: Program, candidates: list[str], movable: list[str]) -> list[str]:
    """The `candidates` that only their prior gives a scale. As parameters they would have none."""
    least = min(np.size(value) for value in program.init.values())
    larger = [name for name in candidates if np.size(program.init[name]) > least]
    suspects = _multiplied(program, larger) if larger else []
    return [name for name in suspects if _has_free_scale(program, name, movable)]


def _elementwise(distribution: Any) -> Any:
    """Without the `to_event` that would sum its groups."""
    while isinstance(distribution, Independent) or (
        isinstance(distribution, ExpandedDistribution) and distribution.event_dim
    ):
        distribution = distribution.base_dist
    return distribution


def _group_axis(site: dict[str, Any]) -> int:
    """That of the largest plate or, without one, the longest along which the prior is a product."""
    shape, distribution = np.shape(site["value"]), site["fn"]
    batch = len(shape) - distribution.event_dim
    axes = [batch + plate.dim for plate in site["cond_indep_stack"] if plate.dim is not None]
    axes = axes or list(range(len(shape) - _elementwise(distribution).event_dim))
    if not axes:
        raise DataError(
            f"The prior of {site['name']!r} depends on another parameter, so it is a random "
            "effect. To be integrated out, it must be in a plate over groups. Otherwise write the "
            "likelihood for js.fit, with js.integrate."
        )
    return max(axes, key=shape.__getitem__)


class _Site(NamedTuple):
    """`shape` is that of its unconstrained values, with the groups last."""

    name: str
    axis: int
    shape: tuple[int, ...]


def _log_joint_terms(
    run: Callable[[Values], dict[str, Any]],
    terms: Callable[[dict[str, Any]], Array],
    sites: tuple[_Site, ...],
    transforms: dict[str, Any],
    effects: Array,
) -> tuple[Array, Array]:
    """The observed terms, and each group's log prior, at effects of shape (dimension, groups)."""
    parts = jnp.split(effects, np.cumsum([np.prod(s.shape[:-1], dtype=int) for s in sites])[:-1])
    free = {
        s.name: jnp.moveaxis(part.reshape(s.shape), -1, s.axis)
        for s, part in zip(sites, parts, strict=True)
    }
    values = {name: transforms[name](each) for name, each in free.items()}
    trace, prior = run(values), jnp.zeros(effects.shape[1])
    for name, axis, _ in sites:
        transform = getattr(transforms[name], "base_transform", transforms[name])
        density = _elementwise(trace[name]["fn"]).log_prob(values[name])
        for part in (density, transform.log_abs_det_jacobian(free[name], values[name])):
            prior += jnp.moveaxis(part, axis, 0).reshape(len(prior), -1).sum(1)
    return terms(trace), prior


def _several_factors(names: Collection[str]) -> DataError:
    return DataError(
        f"The random effects {' and '.join(map(repr, names))} tie different groups together. Only "
        "one grouping factor is supported, and no observation or prior may depend on two of its "
        "groups, as they do with crossed or nested factors."
    )


@dataclass(frozen=True, eq=False)
class LatentGroups:
    """`group` is that of each observed element; -1 if it depends on no effect."""

    sites: tuple[_Site, ...]
    transforms: dict[str, Any]
    terms: Callable[[dict[str, Any]], Array]
    shape: tuple[int, int]
    group: np.ndarray

    @classmethod
    def of(
        cls, program: Program, trace: dict[str, Any], names: list[str], movable: list[str]
    ) -> Self:
        transforms, sites = program.transforms(names), []
        for name in names:
            shape = list(transforms[name].inverse_shape(np.shape(program.init[name])))
            shape.append(shape.pop(axis := _group_axis(trace[name])))
            sites.append(_Site(name, axis, tuple(shape)))
        count = sites[0].shape[-1]
        if any(site.shape[-1] != count for site in sites):
            raise _several_factors(names)
        if (size := sum(int(np.prod(site.shape[:-1])) for site in sites)) > MOST_DIMENSIONS:
            raise DataError(
                f"A group has {size} random effects, in {' and '.join(map(repr, names))}, but may "
                f"have at most {MOST_DIMENSIONS}."
            )

        # A term's group is spelt out in binary, by moving the groups with each bit off and then on.
        rng, powers = np.random.default_rng(0), 1 << np.arange(max(count - 1, 1).bit_length())
        bits = np.arange(count) & powers[:, None] > 0
        tangents = np.concatenate([~bits, bits])[:, None] * rng.uniform(1, 2, (size, count))

        def slopes(effects: Array, tangents: Array) -> Array:
            values = program.constrained(program.jittered(movable))
            terms = partial(
                _log_joint_terms,
                lambda own: program.run(values | own),
                program.terms,
                tuple(sites),
                transforms,
            )
            return jax.vmap(lambda t: jnp.concatenate(jax.jvp(terms, (effects,), (t,))[1]))(
                tangents
            )

        moves = np.asarray(jax.jit(slopes)(rng.uniform(0, 1, (size, count)), tangents))
        if not np.isfinite(moves).all():
            raise DataError(
                "The model is NaN or infinite near its starting values. Check the data for missing "
                "values, and for outcomes that their distribution cannot have."
            )
        off, on = np.split(moves != 0, 2)
        group = np.where(off[0] | on[0], powers @ on, -1)
        if (off & on).any() or ((group[-count:] != np.arange(count)) & (group[-count:] >= 0)).any():
            raise _several_factors(names)
        return cls(tuple(sites), transforms, program.terms, (size, count), group[:-count])

    def is_unit(self, counted: np.ndarray) -> np.ndarray:
        """For each value of `loglik`, whether it has any of the `counted` observed elements."""
        members = self.group[counted & (self.group >= 0)]
        return np.r_[np.bincount(members, minlength=self.shape[1]) > 0, counted[self.group < 0]]

    def loglik(
        self, run: Callable[[Values, Any], dict[str, Any]], parameters: Values, data: Any
    ) -> Array:
        """By group, and then by element that is in none."""
        flat, unravel = ravel_pytree(dict(parameters))
        # Sizes and names among the data must stay as they are.
        structure: Any
        leaves, structure = jax.tree.flatten(data)
        arrays = {k: each for k, each in enumerate(leaves) if isinstance(each, jax.core.Tracer)}
        others = [None if k in arrays else each for k, each in enumerate(leaves)]
        alone, start = np.flatnonzero(self.group < 0), np.zeros(self.shape)

        def derivatives(*arguments: Any) -> Derivatives:
            *held, traced = arguments
            data = structure.unflatten([traced.get(k, each) for k, each in enumerate(others)])

            def terms(own: Any, effects: Array) -> tuple[Array, Array]:
                values = unravel(jnp.stack(own))
                given = self.terms, self.sites, self.transforms
                return _log_joint_terms(lambda b: run(values | b, data), *given, effects)

            def log_joint(own: Any, effects: Array) -> Array:
                observed, prior = terms(own, effects)
                return prior + jax.ops.segment_sum(observed, self.group, len(prior))

            found = find_integrals(partial(log_joint, held), jnp.asarray(start))

            def units(*own: Array) -> Array:
                add = lambda total, _, shares: total + shares.sum(0)  # noqa: E731
                mass = fold_nodes(partial(log_joint, own), found, add, start[0])
                # An element that was wrongly taken to be in no group gives NaN, not a wrong number.
                first, second = (terms(own, b)[0][alone] for b in (start, found.placement.centre))
                others = jnp.where(jnp.isclose(first, second), first, jnp.nan)
                return jnp.concatenate([found.value + jnp.log(mass), others])

            return elementwise_derivatives(units, held)

        return with_known_derivatives(derivatives, list(flat), arrays)
