"""What tells one program from another, read off its equations: lowering it takes far longer."""

import re
from enum import Enum
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive, primitives

from jaxsel.models.user.programs.reading import called_function, has_editable_rule
from jaxsel.numerics.fingerprint import array_text, digest

INTEGRAL = "jaxsel_expectation"
# The operations whose derivatives come with JAX or jaxsel. Others have rules that no program shows.
_PLAIN_OPERATIONS = {INTEGRAL, "random_wrap", "random_unwrap"} | {
    each.name
    for each in (*vars(primitives).values(), *vars(jax.lax).values())
    if isinstance(each, Primitive) and "custom" not in each.name and "callback" not in each.name
}
_ADDRESS = re.compile(" at 0x[0-9a-fA-F]+")


class Description(NamedTuple):
    """Of a program, or of a part of one.

    Attributes:
        text: The same in every process.
        is_exact: Within a process, equal texts mean equal behaviour.
        is_complete: So they do in another, with the same JAX and jaxsel.
        operations: The name of each operation in it.
        has_float32: Whether it computes any float32 value.
    """

    text: str
    is_exact: bool = True
    is_complete: bool = True
    operations: frozenset[str] = frozenset()
    has_float32: bool = False


# JAX traces a library's function once for each shape, and so it is described once.
_KNOWN: WeakKeyDictionary[Any, Description] = WeakKeyDictionary()


def _joined(parts: list[Description]) -> Description:
    texts, exact, complete, operations, float32 = zip(Description(""), *parts, strict=True)
    everything = frozenset().union(*operations)
    return Description(
        digest("\n".join(texts)), all(exact), all(complete), everything, any(float32)
    )


def describe(value: Any) -> Description:
    """Of a program, a constant or an equation's parameter."""
    if value is None or isinstance(value, int | float | str | np.dtype | Enum):
        return Description(repr(value))
    if isinstance(value, ClosedJaxpr | Jaxpr):
        if value not in _KNOWN:
            _KNOWN[value] = _of_program(value)
        return _KNOWN[value]
    if isinstance(value, tuple | list):
        if all(each is None or type(each) in (int, bool) for each in value):
            return Description(repr(value))
        return _joined([describe(each) for each in value])
    if hasattr(value, "__array__") and not isinstance(value, type):
        return Description(array_text(value))
    module = getattr(value, "__module__", None) or ""
    is_jax = module.startswith(("jax.", "jaxlib."))
    if callable(value) and not isinstance(value, jax.sharding.Mesh):
        # A callback, say. Only a function at the top of one of JAX's modules is known by its name.
        name = getattr(value, "__qualname__", f"<{type(value).__qualname__}>")
        is_known = is_jax and "<" not in name
        return Description(f"{module}.{name}", is_known, is_known)
    text = repr(value) if is_jax else type(value).__qualname__
    is_known = is_jax and not _ADDRESS.search(text)
    return Description(_ADDRESS.sub("", text), is_known, is_known)


def describe_operation(equation: Any) -> dict[str, Description]:
    """Its name, under the empty key, and each of its parameters."""
    name, params = equation.primitive.name, equation.params
    if not name.startswith(("custom_jvp", "custom_vjp")):
        own = Description(name, True, name in _PLAIN_OPERATIONS, frozenset([name]))
        return {"": own} | {key: describe(value) for key, value in params.items()}
    # A library's rule is known by the function that it belongs to.
    function = params["call_jaxpr"]
    own = Description(
        f"{name} {function.jaxpr.debug_info.func_name} {params['num_consts']}",
        not has_editable_rule(equation),
        called_function(equation) is not None,
        frozenset([name]),
    )
    return {"": own, "call_jaxpr": describe(function)}


def _of_program(program: Any) -> Description:
    body = getattr(program, "jaxpr", program)
    numbers: dict[Any, int] = {}
    words = [array_text(each) for each in getattr(program, "consts", ())]
    parts: list[Description] = []

    def mention(atoms: Any) -> None:
        for atom in atoms:
            if isinstance(atom, Literal):
                words.append(array_text(atom.val))
            elif atom in numbers:
                words.append(str(numbers[atom]))
            else:
                numbers[atom] = len(numbers)
                words.append(str(atom.aval))
        words.append(";")

    mention(body.constvars)
    mention(body.invars)
    for equation in body.eqns:
        operation = describe_operation(equation)
        words += operation
        parts += operation.values()
        mention(equation.invars)
        mention(equation.outvars)
    mention(body.outvars)
    text = " ".join(words)
    return _joined([*parts, Description(text, has_float32="float32[" in text)])
