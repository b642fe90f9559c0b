"""Integrals over a user's own latent variables, with two derivatives in all else that they read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxsel.errors import DataError
from jaxsel.models.user.programs.evaluation import evaluate
from jaxsel.numerics.batching import require_float64
from jaxsel.numerics.derivatives import Derivatives, elementwise_derivatives
from jaxsel.numerics.quadrature import hermite
from jaxsel.numerics.quadrature.hermite_rules import MOST_DIMENSIONS
from jaxsel.numerics.types import Array, ArrayLike

# Errors add up over the units of a likelihood, so rules are refined well past what is promised.
_WANTED_ERROR = 1e-7
_PROMISED_ERROR = 1e-5


def find_integrals(log_integrands: Callable[[Array], Array], start: Array) -> hermite.Integrals:
    """Of a batch, at points of shape (dimension, integrands). NaN where they are not accurate."""

    def derivatives(point: Array) -> Derivatives:
        return elementwise_derivatives(lambda *each: log_integrands(jnp.stack(each)), list(point))

    rules, modes = hermite.adaptive_rules(len(start)), hermite.find_modes(derivatives, start)
    found = hermite.log_integrals(jax.vmap(log_integrands), rules, modes, _WANTED_ERROR)
    return found._replace(value=jnp.where(found.error <= _PROMISED_ERROR, found.value, jnp.nan))


def fold_nodes(
    log_integrands: Callable[[Array], Array], found: hermite.Integrals, add: Any, zero: Any
) -> Any:
    """`hermite.fold_nodes`, for what `find_integrals` gave."""
    rules = hermite.adaptive_rules(len(found.placement.centre))
    return hermite.fold_nodes(jax.vmap(log_integrands), rules, found, add, zero)


@dataclass(frozen=True, eq=False)
class _Integrand:
    """The program of a user's function, apart from the arrays that it `reads`."""

    jaxpr: Any

    def __call__(self, reads: Sequence[Array], point: Array) -> Array:
        """For a batch of one."""
        program = SimpleNamespace(jaxpr=self.jaxpr, consts=reads)
        [value] = evaluate(program, point.reshape(self.jaxpr.invars[0].aval.shape))
        return jnp.asarray(value, float).reshape(1)

    def gradient(
        self, reads: Sequence[Array], found: hermite.Integrals, varied: dict[int, Array]
    ) -> dict[int, Array]:
        """Of the log integral, in the `varied` reads. The nodes stay where they are."""

        def at(own: dict[int, Array], point: Array) -> Array:
            return self([own.get(k, each) for k, each in enumerate(reads)], point)

        def add(total: Any, points: Array, shares: Array) -> Any:
            _, pull_back = jax.vjp(lambda own: jax.vmap(partial(at, own))(points), varied)
            return jax.tree.map(jnp.add, total, (shares.sum(), *pull_back(shares)))

        zero = jnp.zeros(()), jax.tree.map(jnp.zeros_like, varied)
        mass, sums = fold_nodes(partial(at, varied), found, add, zero)
        return jax.tree.map(lambda each: (each / mass).astype(each.dtype), sums)


def _moved(tangents: Sequence[Any]) -> dict[int, Array]:
    return {k: each for k, each in enumerate(tangents) if not isinstance(each, SymbolicZero)}


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(integrand: _Integrand, reads: list[Array], found: hermite.Integrals) -> Array:
    return found.value[0]


@partial(_value.defjvp, symbolic_zeros=True)
def _value_jvp(integrand: _Integrand, primals: Any, tangents: Any) -> tuple[Array, Array]:
    moved = _moved(tangents[0])
    gradient = _gradient(integrand, tuple(moved), *primals)
    change = sum((gradient[k] * tangent).sum() for k, tangent in moved.items())
    return _value(integrand, *primals), jnp.asarray(change, float)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _gradient(
    integrand: _Integrand, places: tuple[int, ...], reads: list[Array], found: hermite.Integrals
) -> dict[int, Array]:
    return integrand.gradient(reads, found, {k: reads[k] for k in places})


@jax.custom_jvp
def _one_without_slope(varied: dict[int, Array]) -> Array:
    return jnp.ones(())


@_one_without_slope.defjvp
def _no_slope(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return jnp.ones(()), jnp.asarray(sum((jnp.nan * each).sum() for each in tangents[0].values()))


@partial(_gradient.defjvp, symbolic_zeros=True)
def _gradient_jvp(
    integrand: _Integrand, places: tuple[int, ...], primals: Any, tangents: Any
) -> Any:
    moved = _moved(tangents[0])
    # To be transposed, even the zeros must be linear in the tangents.
    zero = sum(0 * each.sum() for each in moved.values())
    moved = {k: jnp.full_like(primals[0][k], zero) for k in places} | moved
    varied = {k: primals[0][k] for k in moved}

    def hessian_times(_: Any, vector: dict[int, Array]) -> dict[int, Array]:
        return jax.jvp(partial(integrand.gradient, *primals), (varied,), (vector,))[1]

    # Reverse mode cannot pass through the loop over nodes. JAX can be told that a linear map is
    # symmetric only if it is posed as a solve, whose own derivative is made NaN rather than wrong.
    one = _one_without_slope(varied)
    product = jax.lax.custom_linear_solve(
        partial(jax.tree.map, lambda each: (one * each).astype(each.dtype)),
        moved,
        hessian_times,
        symmetric=True,
    )
    return _gradient(integrand, places, *primals), {k: product[k] for k in places}


def integrate(f: Callable[[Array], Array], init: ArrayLike) -> Array:
    """The log of the integral of exp f(b), over one to three real numbers b.

    It is adaptive Gauss-Hermite quadrature, as for a random term. It has two derivatives in
    whatever else `f` reads, and works under `jit` and `vmap`.

    Args:
        f: The log of the integrand: usually the log-likelihood of one subject given b, plus the
            log density of b. It must be smooth and have one peak. Transform a bounded b, and add
            the log Jacobian.
        init: Where the search for that peak starts. `f` is given an array of this shape.

    Returns:
        One number, right to 1e-5; or NaN, if that accuracy cannot be reached.

    Raises:
        DataError: If `init` has more than three numbers, or `f` does not return one.

    Examples:
        >>> log_gamma_of_3 = js.integrate(lambda b: 3 * b[0] - jnp.exp(b[0]), jnp.zeros(1))
        >>> round(float(jnp.exp(log_gamma_of_3)), 4)
        2.0
    """
    require_float64()
    start = jnp.asarray(init, float)
    if not callable(f):
        raise DataError(f"f must be a function of the latent variables, not {f!r:.60}.")
    if not 1 <= start.size <= MOST_DIMENSIONS:
        raise DataError(
            f"init must hold one to {MOST_DIMENSIONS} numbers, not {start.size}. For each "
            "subject's own integral, call js.integrate under jax.vmap."
        )
    traced = jax.make_jaxpr(lambda b: f(b))(start)
    if [each.size for each in traced.out_avals] != [1]:
        shapes = " and ".join(str(each.shape) for each in traced.out_avals) or "nothing"
        raise DataError(
            f"f must return one number, the log of the integrand, not shape {shapes}. Sum over the "
            "subject's rows."
        )
    integrand, reads = _Integrand(traced.jaxpr), list(traced.consts)
    held, start = jax.lax.stop_gradient((reads, start.reshape(-1, 1)))
    return _value(integrand, reads, find_integrals(partial(integrand, held), start))
