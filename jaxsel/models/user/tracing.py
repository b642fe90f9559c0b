"""Freeze a user's function as the program that it runs now."""

import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from jaxsel.errors import DataError
from jaxsel.models.user.programs.description import INTEGRAL, Description, describe
from jaxsel.models.user.programs.evaluation import evaluate
from jaxsel.models.user.programs.reading import (
    equations,
    is_hermite,
    is_sealed,
    subprograms,
    variables,
)
from jaxsel.numerics.fingerprint import Fingerprint
from jaxsel.numerics.types import Array

# JAX caches traces by function and by this value, so a new one makes it read every variable again.
_OCCASION = jax.make_user_context()
_OCCASIONS = itertools.count()
# The operations with a program inside that is traced anew each time.
_NEVER_CACHED = ("custom_jvp_call", INTEGRAL)


@contextmanager
def pure_jax(what: str) -> Iterator[None]:
    """Explain the failure to trace a user's function."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise DataError(
            f"{what} must be pure JAX: use jax.numpy in place of NumPy, SciPy and math, and "
            f"jnp.where in place of `if` or a boolean index. JAX said: {str(error).splitlines()[0]}"
        ) from error


def _frozen(node: Any) -> Any:
    """A program with its own copies of the arrays that it reads. Without any, it is the same."""
    if type(node) in (tuple, list):
        parts = [_frozen(each) for each in node]
        return node if all(a is b for a, b in zip(parts, node, strict=True)) else type(node)(parts)
    if not isinstance(node, ClosedJaxpr | Jaxpr):
        return node
    body: Any = getattr(node, "jaxpr", node)
    constants = [
        c if isinstance(c, jax.Array) else copy.deepcopy(c) for c in getattr(node, "consts", ())
    ]
    steps, is_changed = list(body.eqns), bool(constants)
    for place, equation in enumerate(steps):
        values = list(equation.params.values())
        if not is_sealed(equation) and (copies := _frozen(values)) is not values:
            params = dict(zip(equation.params, copies, strict=True))
            steps[place], is_changed = equation.replace(params=params), True
    if not is_changed:
        return node
    body = body.replace(eqns=steps)
    return ClosedJaxpr(body, constants) if isinstance(node, ClosedJaxpr) else body


def _is_key(kind: Any) -> bool:
    return bool(jax.dtypes.issubdtype(kind.dtype, jax.dtypes.prng_key))


def _may_be_stale(program: ClosedJaxpr) -> bool:
    """Whether it has a `jit` or a loop of the user's, which JAX may have traced long before."""
    return any(
        any(subprograms(each)) and each.primitive.name not in _NEVER_CACHED and not is_sealed(each)
        for each in equations(program, sealed=False)
    )


class Snapshot:
    """The program that `function` runs on arguments shaped like `examples`.

    A function may read a notebook variable that later changes. A snapshot keeps the values it
    saw, and equals another only if the programs are the same, so compiled code is never stale.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any, what: str) -> None:
        self._function, self._what = function, what
        self._examples = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(np.shape(x), x.dtype), examples
        )
        program, self.output = self._trace()
        if _may_be_stale(program):
            # This traces every function of jax.numpy again too, and takes ten times as long.
            with _OCCASION(next(_OCCASIONS)):
                program, self.output = self._trace()
        self.program = _frozen(program)
        self._number = next(_OCCASIONS)

    def _trace(self) -> tuple[ClosedJaxpr, Any]:
        with pure_jax(self._what):
            anew = jax.make_jaxpr(lambda *given: self._function(*given), return_shape=True)
            return anew(*self._examples)

    @cached_property
    def _description(self) -> Description:
        return describe(self.program)

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self._description.text, self._description.is_complete)

    @property
    def uses_float32(self) -> bool:
        return self._description.has_float32

    @property
    def has_integral(self) -> bool:
        """Whether it integrates numerically, and so is slow and may fail far from the data."""
        steps = equations(self.program, sealed=False)
        return INTEGRAL in self._description.operations or any(map(is_hermite, steps))

    @property
    def has_loop(self) -> bool:
        """Whether the user's own code has one."""
        steps = equations(self.program, sealed=False)
        return any(each.primitive.name in ("while", "scan") for each in steps)

    @cached_property
    def _key(self) -> tuple[str, int | None]:
        return self._description.text, None if self._description.is_exact else self._number

    def __call__(self, *arguments: Any) -> Any:
        takes_key = any(map(_is_key, self.program.in_avals))
        results = evaluate(self.program, *jax.tree.leaves(arguments), is_simulator=takes_key)
        return jax.tree.unflatten(jax.tree.structure(self.output), results)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._function, self._examples, self._what, self.fingerprint)


def _restore(function: Callable[..., Any], examples: Any, what: str, key: Fingerprint) -> Snapshot:
    def renewed(example: Any) -> Any:
        # A random key's type comes back as a copy, which JAX does not take for its own generator.
        return jax.eval_shape(jax.random.key, 0) if _is_key(example) else example

    snapshot = Snapshot(function, *jax.tree.map(renewed, examples), what=what)
    if snapshot.fingerprint != key:
        raise DataError(
            f"{what} is not the same on a worker as when it was first used. Either a variable that "
            "it reads has changed since (fit again), or the worker has another version of JAX."
        )
    return snapshot


def _sources(program: ClosedJaxpr, keys: list[Any]) -> list[frozenset[Any]]:
    """For each output, the keys of the inputs that it is computed from."""
    body = program.jaxpr
    found = {each: frozenset([key]) for key, each in zip(keys, body.invars, strict=True)}

    def joined(atoms: Any) -> frozenset[Any]:
        return frozenset().union(*(found.get(each, ()) for each in variables(atoms)))

    for equation in body.eqns:
        found.update(dict.fromkeys(equation.outvars, joined(equation.invars)))
    return [joined([each]) for each in body.outvars]


def dependencies(function: Callable[[Any], Any], values: dict[Any, Array]) -> Any:
    """In the place of each output of `function`, the keys of the `values` that it comes from."""
    program, output = jax.make_jaxpr(function, return_shape=True)(values)
    return jax.tree.unflatten(jax.tree.structure(output), _sources(program, sorted(values)))


def inputs_used(function: Callable[[Any], Any], values: dict[Any, Array]) -> set[Any]:
    """The keys of the `values` that any output of `function` is computed from."""
    return set().union(*jax.tree.leaves(dependencies(function, values)))


def run_what_is_needed(function: Callable[[Any], Any], values: dict[Any, Array]) -> tuple[Any, Any]:
    """The result of `function`, and its `dependencies`.

    Run directly, each of its operations would be compiled for each size of data, needed or not.
    """
    outputs: list[Any] = []
    structures: list[Any] = []

    def traced(given: dict[Any, Array]) -> list[Array]:
        leaves, structure = jax.tree.flatten(function(given))
        structures.append(structure)
        outputs.extend(None if isinstance(each, jax.core.Tracer) else each for each in leaves)
        return [each for each in leaves if isinstance(each, jax.core.Tracer)]

    program = jax.make_jaxpr(traced)(values)
    computed = zip(
        evaluate(program, *jax.tree.leaves(values)), _sources(program, sorted(values)), strict=True
    )
    pairs = [next(computed) if each is None else (each, frozenset()) for each in outputs]
    results, sources = (structures[0].unflatten(each) for each in zip(*pairs, strict=True))
    return results, sources
