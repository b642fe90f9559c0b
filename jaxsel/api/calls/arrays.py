"""The data that a user's own likelihood receives: arrays, with nothing that could be misread."""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from itertools import pairwise
from types import CodeType
from typing import Any, NoReturn, Self

import jax
import numpy as np

from jaxsel.errors import DataError
from jaxsel.frames import Table
from jaxsel.frames.column import read_column

_BINARY = ["add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
_OTHER = [
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "neg",
    "pos",
    "abs",
    "invert",
    "bool",
    "float",
    "index",
    "len",
    "iter",
    "getitem",
    "array",
]


@jax.tree_util.register_pytree_node_class
class Unreadable:
    """Stands for values that must not reach a likelihood. Any use raises the reason.

    It has no leaves, so it passes through `jit` and `vmap` with the rest of the data.
    """

    def __init__(self, message: str) -> None:
        self._message = message

    def tree_flatten(self) -> tuple[tuple[()], str]:
        return (), self._message

    @classmethod
    def tree_unflatten(cls, message: str, _: object) -> Self:
        return cls(message)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise DataError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        # Copying and pickling ask for optional private names.
        if name.startswith("_") and name != "__jax_array__":
            raise AttributeError(name)
        self._refuse()


for _operator in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHER):
    setattr(Unreadable, f"__{_operator}__", Unreadable._refuse)


def _compared_text(code: CodeType) -> Iterator[str]:
    """The text that `code` compares something with, as in `x == "drug"`."""
    for operand, operation in pairwise(dis.get_instructions(code)):
        is_text = operand.opname == "LOAD_CONST" and isinstance(operand.argval, str)
        if is_text and operation.opname == "COMPARE_OP":
            yield operand.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _compared_text(constant)


def frame_arrays(table: Table, reader: Callable[..., Any]) -> dict[str, np.ndarray | Unreadable]:
    """The columns that the function `reader` receives."""
    arrays, messages = table.arrays(), table.unreadable()
    # JAX answers a comparison of codes with text by a plain False, which leaves nothing to trace.
    code = getattr(inspect.unwrap(getattr(reader, "func", reader)), "__code__", None)
    compared = set(_compared_text(code)) if code else set()
    for name in arrays if compared else ():
        column = table.column(name)
        if not column.is_numeric and (named := compared.intersection(column.used_levels)):
            level = min(named)
            messages[name] = (
                f"Column {name!r} arrives as codes in level order, so it never equals {level!r}. "
                f"Compare it with that level's code, {column.used_levels.index(level)}."
            )
    return {**arrays, **{name: Unreadable(message) for name, message in messages.items()}}


def read_arrays(data: Any, argument: str) -> Any:
    """A pytree with each Series or array as a NumPy array, or as `Unreadable`."""

    def read(path: Any, leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) or not hasattr(leaf, "__array__") or not np.ndim(leaf):
            return leaf
        values = np.asarray(leaf)
        if values.dtype.kind in "fiub":
            return np.where(leaf.mask, np.nan, values) if np.ma.is_masked(leaf) else values
        if values.dtype.kind not in "mMOUST" or hasattr(leaf, "columns"):
            return leaf
        is_time = values.dtype.kind in "mM"
        column = read_column(values.ravel() if is_time else values.ravel().astype(object))
        if column.is_numeric:
            return column.values.reshape(values.shape)
        what = argument + jax.tree_util.keystr(path)
        if name := getattr(leaf, "name", None):
            what += f" (column {name!r})"
        try:
            column.check_safe_as_codes(what)
        except DataError as error:
            return Unreadable(str(error))
        return leaf

    return jax.tree.map_with_path(read, data)


def _is_not_numbers(leaf: Any) -> bool:
    if isinstance(leaf, jax.Array) or not hasattr(leaf, "__array__"):
        return isinstance(leaf, str | date | timedelta)
    return np.asarray(leaf).dtype.kind not in "fiubc"


@contextmanager
def explaining_text(named: dict[str, Any]) -> Iterator[None]:
    """Explain a failure to compute with text, which is passed on to be compared with a level."""
    try:
        yield
    except (TypeError, ValueError) as error:
        places = [
            argument + jax.tree_util.keystr(path)
            for argument, data in named.items()
            for path, leaf in jax.tree.leaves_with_path(data)
            # A lone string is an option, and not data.
            if _is_not_numbers(leaf) and (not isinstance(leaf, str) or _is_in_list(path))
        ]
        # NumPy's text times a parameter fails as though the model were not pure JAX.
        is_conversion = isinstance(error.__cause__, jax.errors.TracerArrayConversionError)
        if not places or (isinstance(error, DataError) and not is_conversion):
            raise
        raise DataError(
            f"{places[0]} holds text, dates or durations, which JAX cannot compute with. If the "
            "model reads it, convert it to numbers or codes first. The model failed with: "
            f"{str(error).partition(chr(10))[0]:.400}"
        ) from error


def _is_in_list(path: tuple[Any, ...]) -> bool:
    return bool(path) and isinstance(path[-1], jax.tree_util.SequenceKey)
