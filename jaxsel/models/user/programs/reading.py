"""A program's equations, where they come from, and what depends on what."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

_JAX, _JAXSEL = Path(jax.__file__).parent / "_src", Path(__file__).parents[3]
# Where packages are installed, and jaxsel itself. Nobody edits these between two fits.
_LIBRARIES = tuple(f"{folder}{os.sep}" for folder in (_JAX.parents[1], _JAXSEL))
# The functions in these take only arrays, and so never hold code of the user's...
_ARRAY_FUNCTIONS = (
    *(f"{_JAX / part}" for part in ("numpy", "nn", "random", "lax/other.py", "lax/linalg.py")),
    *(f"{_JAX / 'scipy' / part}" for part in ("special.py", "linalg.py", "stats")),
    f"{_JAXSEL / 'numerics'}",
)
# ...apart from these.
_TAKES_FUNCTIONS = ("piecewise", "ufunc_api", "apply_", "fromfunction", "vectorize")
_HERMITE = str(_JAXSEL / "numerics" / "quadrature" / "hermite.py")
_NUMPYRO_SAMPLERS = os.path.join("numpyro", "distributions", "util.py")


def subprograms(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        for each in value if type(value) in (tuple, list) else (value,):
            if isinstance(each, ClosedJaxpr | Jaxpr):
                yield each


def _source(value: Any) -> tuple[str, str]:
    """The name and file of the function behind a program or a derivative rule, if it is known."""
    info = getattr(getattr(value, "jaxpr", value), "debug_info", None)
    return ("", "") if info is None else (info.func_name, info.func_filename or "")


def called_function(equation: Any) -> str | None:
    """The name of the array function of JAX or jaxsel that an equation calls, if it calls one."""
    name, file = _source(equation.params.get("jaxpr") or equation.params.get("call_jaxpr"))
    is_call = equation.primitive.name in ("jit", "custom_jvp_call")
    takes_functions = any(word in name + os.path.basename(file) for word in _TAKES_FUNCTIONS)
    return name if is_call and file.startswith(_ARRAY_FUNCTIONS) and not takes_functions else None


def calls_jaxsel(equation: Any) -> bool:
    return any(_source(each)[1].startswith(_LIBRARIES[1]) for each in subprograms(equation))


def is_hermite(equation: Any) -> bool:
    """Whether it is a loop of the adaptive rule for latent variables."""
    return any(_source(each)[1] == _HERMITE for each in subprograms(equation))


def is_sealed(equation: Any) -> bool:
    """Whether it is a library's compiled function, with nothing of the user's inside."""
    if equation.primitive.name != "jit":
        return False
    is_numpyro = _source(equation.params["jaxpr"])[1].endswith(_NUMPYRO_SAMPLERS)
    return is_numpyro or called_function(equation) is not None


def equations(program: Any, sealed: bool = True) -> Iterator[Any]:
    """At every depth; without `sealed`, none from inside a sealed call."""
    for equation in program.eqns:
        yield equation
        if sealed or not is_sealed(equation):
            for inner in subprograms(equation):
                yield from equations(inner, sealed)


def has_editable_rule(equation: Any) -> bool:
    """Whether it has a derivative rule that is not a library's, and so may change at any time."""
    return equation.primitive.name.startswith(("custom_jvp", "custom_vjp")) and any(
        file and not file.startswith(_LIBRARIES)
        for _, file in map(_source, equation.params.values())
    )


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [each for each in atoms if not isinstance(each, Literal)]


def live_equations(program: Any) -> list[Any]:
    """Those that an output depends on."""
    needed, live = set(variables(program.outvars)), []
    for equation in reversed(program.eqns):
        if not needed.isdisjoint(equation.outvars):
            needed.update(variables(equation.invars))
            live.append(equation)
    return live[::-1]


def downstream(steps: Sequence[Any], sources: Sequence[Any]) -> set[Any]:
    """The variables that depend on `sources`."""
    reached = set(sources)
    for equation in steps:
        if not reached.isdisjoint(variables(equation.invars)):
            reached.update(equation.outvars)
    return reached
