"""The derivative of one factor of a formula in one column, row by row.

The chain rule is applied to the factor's syntax tree. Differences of the whole factor would take a
jump for a steep slope, and no one step suits a column that spans many powers of ten.
"""

import ast
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.frames.column import read_column
from jaxsel.frames.formulas.formulaic_compat import (
    Arguments,
    State,
    divisor_of,
    knots_of,
    rerun,
    run_code,
    spread_of,
    unwrap,
)

# None stands for a slope that is zero by construction, and not merely in these rows.
Slope = np.ndarray | None

DERIVATIVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "I": np.ones_like,
    "abs": np.sign,
    "absolute": np.sign,
    "log": lambda u: 1 / u,
    "log2": lambda u: 1 / (u * np.log(2)),
    "log10": lambda u: 1 / (u * np.log(10)),
    "log1p": lambda u: 1 / (1 + u),
    "exp": np.exp,
    "expm1": np.exp,
    "exp2": lambda u: 2**u * np.log(2),
    "exp10": lambda u: 10**u * np.log(10),
    "sqrt": lambda u: 1 / (2 * np.sqrt(u)),
    "cbrt": lambda u: 1 / (3 * np.cbrt(u) ** 2),
    "square": lambda u: 2 * u,
    "sin": np.cos,
    "cos": lambda u: -np.sin(u),
    "tanh": lambda u: 1 / np.cosh(u) ** 2,
    "arcsin": lambda u: 1 / np.sqrt(1 - u**2),
    "arctan": lambda u: 1 / (1 + u**2),
    "arcsinh": lambda u: 1 / np.hypot(1, u),
}
STEPS = {"floor", "ceil", "trunc", "fix", "rint", "round", "around", "sign", "heaviside"}
STEPS |= {"floor_divide"}
OPERATORS: dict[type[ast.operator], str]
OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
OPERATORS |= {ast.Pow: "power", ast.Mod: "mod", ast.FloorDiv: "floor_divide"}
# The partial derivatives in each of two arguments. At a kink they are those of one side.
PARTIALS: dict[str, Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]] = {
    "add": lambda u, v: (1.0, 1.0),
    "subtract": lambda u, v: (1.0, -1.0),
    "multiply": lambda u, v: (v, u),
    "divide": lambda u, v: (1 / v, -u / v**2),
    "power": lambda u, v: (times(v, u ** (v - 1)), times(u**v, np.log(u))),
    "mod": lambda u, v: (1.0, -(u // v)),
    "maximum": lambda u, v: (u >= v, u < v),
    "minimum": lambda u, v: (u <= v, u > v),
}
METHODS = {"abs", "clip", "round"}  # Those of a Series that do what NumPy's functions do.
AFFINE = {"center", "scale", "standardize"}
SPLINES = {"bs", "cr", "cs", "cc"}
CUBIC = 3
WITHIN_PIECE = 0.9  # The share of the way to a knot that points go, lest rounding cross it.
RELATIVE_STEP = 1e-5  # Near the cube root of rounding, which is best at second order.
SIDES_AGREE = 1e-4  # Relative. The two sides of a smooth function differ by about 1e-9.
DIVERGES = 1.1  # Halving the step multiplies the estimate by 1.41 at the foot of a square root.
ROUNDING = 1e-13  # Relative error in a function's value, with room for the stencil's weights.


class Derivative(NamedTuple):
    slope: Slope  # (rows,), or (columns, rows) for a basis.
    has_steps: bool


def differentiate(code: str, identifier: str, scope: Mapping[str, Any], state: State) -> Derivative:
    """The slope of `code` in `identifier`. Jumps add nothing; an infinite slope is not finite."""
    rule = _ChainRule(identifier, scope, state)
    with np.errstate(all="ignore"):
        slope = rule.slope(ast.parse(code, mode="eval").body)
    return Derivative(slope, rule.has_steps)


def times(a: Any, b: Any) -> np.ndarray:
    """A product in which zero beats infinity: a term that is switched off has no slope."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


class _ChainRule:
    def __init__(self, identifier: str, scope: Mapping[str, Any], state: State) -> None:
        self._identifier = identifier
        self._scope = scope
        self._state = state
        self._x = np.asarray(scope[identifier], dtype=np.float64)
        self.has_steps = False

    def slope(self, node: ast.expr) -> Slope:
        if not self._depends(node):
            return None
        if isinstance(node, ast.Name):
            return np.ones(len(self._x))
        name, operands = _operation(node, self._scope)
        if name in STEPS or not _is_continuous(self._run(node)):
            self.has_steps = True
            return None
        if isinstance(node, ast.Call) and name in {*AFFINE, *SPLINES, "poly"}:
            return self._through_transform(node, name)
        has_keywords = isinstance(node, ast.Call) and node.keywords
        if has_keywords or not all(self._is_one_column(each) for each in operands):
            return self._by_differences(node)
        match operands:
            case [u] if name == "negative":
                return self._chain([-1.0], [u])
            case [u] if name in DERIVATIVES:
                return self._chain([DERIVATIVES[name](self._floats(u))], [u])
            case [u, v] if name in PARTIALS:
                self.has_steps |= name == "mod"
                return self._chain(PARTIALS[name](self._floats(u), self._floats(v)), [u, v])
            case [condition, u, v] if name == "where":
                self.has_steps |= self._depends(condition)
                chosen = self._floats(condition) != 0
                return self._chain([chosen, ~chosen], [u, v])
            case [u, low, high] if name == "clip" and not any(map(self._depends, (low, high))):
                return self._chain([self._floats(node) == self._floats(u)], [u])
        return self._by_differences(node)

    def _chain(self, partials: Iterable[Any], operands: list[ast.expr]) -> Slope:
        total = None
        for partial, operand in zip(partials, operands, strict=True):
            if (inner := self.slope(operand)) is not None:
                term = times(partial, inner)
                total = term if total is None else total + term
        return total

    def _through_transform(self, call: ast.Call, name: str) -> Slope:
        """Each of formulaic's stateful transforms is a polynomial between its knots."""
        if not call.args or not self._is_one_column(call.args[0]):
            return self._by_differences(call)
        code = ast.unparse(call)
        u = self._floats(call.args[0])
        options = Arguments(
            [self._run(each) for each in call.args[1:]],
            {str(each.arg): self._run(each.value) for each in call.keywords},
        )

        def basis(values: np.ndarray) -> np.ndarray:
            return _as_floats(rerun(code, name, values, options, self._state))

        if name in SPLINES:
            knots = knots_of(code, self._state)
            if name == "cc":
                u = knots[0] + (u - knots[0]) % np.ptp(knots)
            degree = _option(options, "degree", 2, CUBIC) if name == "bs" else CUBIC
            if degree == 0:
                self.has_steps = True
                return None
            reach = _reach_within_piece(u, knots)
        elif name == "poly":
            degree = _option(options, "degree", 0, 1)
            if _option(options, "raw", 1, False):
                powers = np.arange(1, degree + 1)[:, None]
                return self._chain([powers * u ** (powers - 1)], call.args[:1])
            reach = np.full_like(u, spread_of(code, self._state))
        else:
            return self._chain([1 / divisor_of(code, self._state)], call.args[:1])
        return self._chain([_polynomial_slope(basis, u, reach, degree)], call.args[:1])

    def _by_differences(self, node: ast.expr) -> Slope:
        """For a function with no rule. A jump is on one side at most, so the other is taken."""
        x = self._x
        self.has_steps |= any(
            isinstance(each, ast.Compare) and self._depends(each) for each in ast.walk(node)
        )
        step = RELATIVE_STEP * np.maximum(np.abs(x), _typical_size(x))

        def one_side(h: np.ndarray) -> np.ndarray:
            # The row's own value is left out, since it may belong to the other side of a jump.
            near, middle, far = (_as_floats(self._run(node, x + k * h)) for k in (1, 2, 3))
            return (5 * (middle - near) - 3 * (far - middle)) / (2 * h)

        left = one_side(-step)
        right = one_side(step)
        takes_left = (np.abs(left) < np.abs(right)) | ~np.isfinite(right)
        slope = np.where(takes_left, left, right)
        coarse = np.where(takes_left, one_side(-2 * step), one_side(2 * step))
        noise = ROUNDING * np.abs(self._floats(node)) / step
        is_smooth = np.abs(left - right) <= SIDES_AGREE * np.abs(slope) + noise
        diverges = np.abs(slope) > DIVERGES * np.abs(coarse) + noise
        slope = np.where(is_smooth, (left + right) / 2, np.where(diverges, np.inf, slope))
        if not slope.any() and np.ptp(self._floats(node), axis=-1).any():
            self.has_steps = True
            return None
        return slope

    def _depends(self, node: ast.expr) -> bool:
        return any(isinstance(n, ast.Name) and n.id == self._identifier for n in ast.walk(node))

    def _run(self, node: ast.expr, x: np.ndarray | None = None) -> Any:
        scope = self._scope if x is None else {**self._scope, self._identifier: pd.Series(x)}
        return run_code(ast.unparse(node), scope, self._state)

    def _floats(self, node: ast.expr) -> np.ndarray:
        return _as_floats(self._run(node))

    def _is_one_column(self, node: ast.expr) -> bool:
        return not isinstance(node, ast.Starred) and unwrap(self._run(node)).fields is None


def _operation(node: ast.expr, scope: Mapping[str, Any]) -> tuple[str, list[ast.expr]]:
    """NumPy's name for what a node does, and its operands. The name is empty if it is unknown."""
    match node:
        case ast.BinOp():
            return OPERATORS.get(type(node.op), ""), [node.left, node.right]
        case ast.UnaryOp(op=ast.USub()):
            return "negative", [node.operand]
        case ast.Call(func=ast.Name(id=name)):
            return name, node.args
        case ast.Call(func=ast.Attribute(value=ast.Name() as module, attr=name)) if (
            scope[module.id] is np
        ):
            return name, node.args
        case ast.Call(func=ast.Attribute(value=owner, attr=name)) if name in METHODS:
            return name, [owner, *node.args]
    return "", []


def _as_floats(result: Any) -> np.ndarray:
    evaluated = unwrap(result)
    floats = np.array(evaluated.parts, dtype=np.float64)
    return floats[0] if evaluated.fields is None else floats


def _is_continuous(result: Any) -> bool:
    """Columns are floats in code, so booleans, integers and text come only from steps."""
    parts = map(np.asarray, unwrap(result).parts)
    return all(read_column(np.atleast_1d(part).ravel()).kind == "float" for part in parts)


def _option(options: Arguments, name: str, position: int, default: int) -> int:
    if position < len(options.args):
        return options.args[position]
    return options.kwargs.get(name, default)


def _typical_size(x: np.ndarray) -> float:
    """A floor for the size of values. A column that keeps clear of zero needs none."""
    if x.min() > 0 or x.max() < 0:
        return 0.0
    return float(np.quantile(np.abs(x[x != 0]), 0.25)) if x.any() else 1.0


def _reach_within_piece(u: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A signed distance from each value over which the spline is one polynomial."""
    piece = np.clip(np.searchsorted(knots, u, side="right"), 1, len(knots) - 1)
    to_lower = knots[piece - 1] - u
    to_upper = knots[piece] - u
    reach = WITHIN_PIECE * np.where(to_upper > -to_lower, to_upper, to_lower)
    # Beyond an end knot, go outwards by as far as the other end of that piece lies inwards.
    return np.where((u < knots[0]) | (u > knots[-1]), -reach, reach)


def _polynomial_slope(
    function: Callable[[np.ndarray], np.ndarray], u: np.ndarray, reach: np.ndarray, degree: int
) -> np.ndarray:
    """Newton's forward-difference series, which for a polynomial is exact."""
    step = reach / degree
    differences = np.array([function(u + k * step) for k in range(degree + 1)])
    slope = np.zeros(differences.shape[1:])
    for order in range(1, degree + 1):
        differences = np.diff(differences, axis=0)
        slope -= (-1) ** order * differences[0] / order
    return slope / step
