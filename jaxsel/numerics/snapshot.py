"""A user's function, frozen as it is now."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxsel.errors import DataError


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
        try:
            # JAX caches traces by function, so it gets a new one each time.
            traced = jax.jit(lambda *arguments: function(*arguments)).trace(*self._examples)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise DataError(
                f"{what} must be pure JAX: use jax.numpy in place of NumPy, SciPy and math, and "
                f"jnp.where in place of `if` or a boolean index. JAX said: {str(error).splitlines()[0]}"
            ) from error
        constants = [c.copy() if isinstance(c, np.ndarray) else c for c in traced.jaxpr.consts]
        self._program = ClosedJaxpr(traced.jaxpr.jaxpr, constants)
        self.output = traced.out_info
        text = traced.lower(lowering_platforms=("cpu",)).as_text()
        self.uses_float32 = "f32>" in text
        self._key = hashlib.sha256(text.encode()).digest()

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
