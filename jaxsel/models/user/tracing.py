"""All handling of jaxprs: freezing a user's function, and asking what it depends on."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive, jaxpr_as_fun, primitives

from jaxsel.errors import DataError
from jaxsel.numerics.fingerprint import Fingerprint, digest
from jaxsel.numerics.types import Array

# JAX caches traces by function and by this value, so a new one makes it read every variable again.
_OCCASION = jax.make_user_context()
_OCCASIONS = itertools.count()
# The folder that JAX and other packages are installed in, and jaxsel's own.
_LIBRARIES = (str(Path(jax.__file__).parents[1]), str(Path(__file__).parents[2]))
# The operations whose derivatives are JAX's own. Others carry rules that a program does not show.
_PLAIN_OPERATIONS = {
    each.name
    for each in vars(primitives).values()
    if isinstance(each, Primitive) and "custom" not in each.name and "callback" not in each.name
}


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


def _frozen(node: Any, held: list[Array]) -> Any:
    """A program with its own copies of the arrays that it reads. They are also added to `held`."""
    if type(node) in (tuple, list):
        return type(node)(_frozen(each, held) for each in node)
    if not isinstance(node, ClosedJaxpr | Jaxpr):
        return node
    before = len(held)
    body: Any = getattr(node, "jaxpr", node)
    constants = [
        c if isinstance(c, jax.Array) else copy.deepcopy(c) for c in getattr(node, "consts", ())
    ]
    held += constants
    equations = [
        each.replace(params={name: _frozen(value, held) for name, value in each.params.items()})
        for each in body.eqns
    ]
    if len(held) == before:
        return node
    body = body.replace(eqns=equations)
    return ClosedJaxpr(body, constants) if isinstance(node, ClosedJaxpr) else body


def _equations(node: Any) -> Iterator[Any]:
    if isinstance(node, tuple | list):
        for each in node:
            yield from _equations(each)
    elif isinstance(node, ClosedJaxpr | Jaxpr):
        for equation in node.eqns:
            yield equation
            yield from _equations(list(equation.params.values()))


def _has_editable_rule(equation: Any) -> bool:
    """Whether it has a derivative rule that is not a library's, and so may change at any time."""
    sources = (getattr(value, "debug_info", None) for value in equation.params.values())
    files = (getattr(source, "func_filename", None) for source in sources)
    return equation.primitive.name.startswith(("custom_jvp", "custom_vjp")) and any(
        file and not file.startswith(_LIBRARIES) for file in files
    )


def _contents(array: Array) -> bytes:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()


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
        with pure_jax(what), _OCCASION(next(_OCCASIONS)):
            traced = jax.jit(lambda *arguments: function(*arguments)).trace(*self._examples)
        held: list[Array] = []
        self._program = _frozen(traced.jaxpr, held)
        self.output = traced.out_info
        text = traced.lower(lowering_platforms=("cpu",)).as_text()
        self.uses_float32 = "f32>" in text
        # The text leaves out `stop_gradient` and, in newer versions of JAX, large arrays.
        equations = list(_equations(self._program))
        operations = [each.primitive.name for each in equations]
        self.fingerprint = Fingerprint(
            digest(text, " ".join(operations), *map(_contents, held)),
            is_complete=_PLAIN_OPERATIONS.issuperset(operations),
        )
        is_unique = any(map(_has_editable_rule, equations))
        self._key = self.fingerprint, next(_OCCASIONS) if is_unique else None

    def __call__(self, *arguments: Any) -> Any:
        results = jaxpr_as_fun(self._program)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.output), results)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._function, self._examples, self._what, self.fingerprint)


def _restore(function: Callable[..., Any], examples: Any, what: str, key: Fingerprint) -> Snapshot:
    snapshot = Snapshot(function, *examples, what=what)
    if snapshot.fingerprint != key:
        raise DataError(
            f"{what} is not the same on a worker as when it was first used. Either a variable that "
            "it reads has changed since (fit again), or the worker has another version of JAX."
        )
    return snapshot


def inputs_used(function: Callable[[Any], Any], values: dict[Any, Array]) -> set[Any]:
    """The keys of the `values` that any output of `function` is computed from."""
    program = jax.make_jaxpr(function)(values).jaxpr
    needed = set(map(id, program.outvars))
    for equation in reversed(program.eqns):
        if not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
    return {k for k, each in zip(sorted(values), program.invars, strict=True) if id(each) in needed}


def _inputs(equation: Any) -> list[Any]:
    return [v for v in equation.invars if not isinstance(v, Literal)]


def _downstream(equations: Sequence[Any], sources: Sequence[Any]) -> set[Any]:
    """The variables of a jaxpr that depend on `sources`."""
    reached = set(sources)
    for equation in equations:
        if not reached.isdisjoint(_inputs(equation)):
            reached.update(equation.outvars)
    return reached


def hoist(function: Callable[[Array], Array]) -> tuple[Callable[..., Array], list[Array], Any]:
    """Split a closure into `rest(x, scalars, constants)` and those two, which do not depend on x.

    All work that does not involve x is done at once. So a linear predictor is one scalar to
    differentiate in, however many coefficients it has.
    """
    traced = jax.make_jaxpr(function)(np.float64(0))
    whole = traced.jaxpr
    varying = _downstream(whole.eqns, whole.invars)
    early = [equation for equation in whole.eqns if varying.isdisjoint(_inputs(equation))]
    late = [equation for equation in whole.eqns if not varying.isdisjoint(_inputs(equation))]
    handed = list({v: None for equation in late for v in _inputs(equation) if v not in varying})

    def part(inputs: Sequence[Any], equations: Sequence[Any], outputs: Sequence[Any]) -> Any:
        unnamed = whole.debug_info._replace(arg_names=None, result_paths=None)
        jaxpr = Jaxpr([], inputs, outputs, equations, whole.effects, unnamed)
        return lambda *values: jax.core.eval_jaxpr(jaxpr, [], *values)

    values = part(whole.constvars, early, handed)(*traced.consts)
    # Only what comes from a tracer can have a derivative.
    sources = zip(whole.constvars, traced.consts, strict=True)
    live = _downstream(early, [v for v, value in sources if isinstance(value, jax.core.Tracer)])
    free = [v in live and jnp.issubdtype(v.aval.dtype, jnp.floating) for v in handed]
    pairs = list(zip(values, free, strict=True))
    scalars = [each for value, is_free in pairs if is_free for each in value.astype(float).ravel()]
    remainder = part([*whole.invars, *handed], late, whole.outvars)

    def rest(x: Array, scalars: Sequence[Array], constants: Sequence[Array]) -> Array:
        supply, held = iter(scalars), iter(constants)

        def rebuild(kind: Any) -> Array:
            elements = [next(supply) for _ in range(kind.size)]
            return jnp.asarray(elements, kind.dtype).reshape(kind.shape)

        inputs = [rebuild(v.aval) if f else next(held) for v, f in zip(handed, free, strict=True)]
        return remainder(x, *inputs)[0]

    return rest, scalars or [jnp.zeros(())], [value for value, is_free in pairs if not is_free]
