"""A user's function, frozen as it is now."""

import copy
import hashlib
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from jaxsel.errors import DataError
from jaxsel.numerics.jets import Array

# JAX caches traces by function and by this value, so a new one makes it read every variable again.
_OCCASION = jax.make_user_context()
_OCCASIONS = itertools.count()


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
        # Newer versions of JAX leave large arrays out of the text.
        self._key = hashlib.sha256(b"".join([text.encode(), *map(_contents, held)])).digest()

    def __call__(self, *arguments: Any) -> Any:
        results = jaxpr_as_fun(self._program)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.output), results)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._function, self._examples, self._what, self._key)


def _restore(function: Callable[..., Any], examples: Any, what: str, key: bytes) -> Snapshot:
    snapshot = Snapshot(function, *examples, what=what)
    if snapshot._key != key:
        raise DataError(
            f"{what} is not the same on a worker as when it was first used. Either a variable that "
            "it reads has changed since (fit again), or the worker has another version of JAX."
        )
    return snapshot
