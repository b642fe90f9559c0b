"""Refusing formulas that parse, but do not mean what their author surely meant."""

import ast
import re

import numpy as np

from jaxsel.errors import DataError
from jaxsel.frames.formulas.formulaic_compat import Operation, Parsed, Side

POWER_ADVICE = "In a call, '^' is Python's exclusive or. Write a power with '**', as in I(x**2)."

# What to write for names that R knows.
FROM_R = {
    **dict.fromkeys(("factor", "ordered"), "C(x)"),
    **dict.fromkeys(("ns", "rcs", "s"), "cr(x, df=4), a natural cubic spline"),
    "relevel": "C(x, contr.treatment('reference'))",
    "offset": "the argument offset=, which names a column",
    "cbind": "the events on the left, and their total as trials=",
    "ifelse": "np.where(condition, a, b)",
    "pmax": "np.maximum(a, b)",
    "pmin": "np.minimum(a, b)",
    "sqrt": "np.sqrt(x)",
    "c": "a list, as in [1, 2]",
    **dict.fromkeys(("us", "toep", "ar1", "cs", "ad"), "js.mmrm's argument covariance="),
    "strata": "the column as a term, or fit each stratum apart",
    "cluster": "fit.with_variance(cluster=...)",
}
# What to write for the habits of R and Stata that are no formula here.
_HABITS = {
    r"\bas\.factor\(": "For R's as.factor(), write C(x).",
    r"#|\b(c|i|ib\d+)\.[A-Za-z_]": "For Stata's i.x write C(x), for c.x just x, for # a colon, and "
    "for ## a star.",
    r"(^|[~+\s])\.($|[-+\s])": "Name each term, in place of the '.'.",
    r"^[^~(]*[=<>][^~]*~": "Put a comparison in I(...), as in I(status == 2).",
}


def advice_on_habits(text: str) -> str | None:
    return next((advice for habit, advice in _HABITS.items() if re.search(habit, text)), None)


def check_syntax(parsed: Parsed, what: str) -> None:
    faults = [
        *map(_fault_of_operation, parsed.operations),
        *(
            _fault_of_code(node, code)
            for code in parsed.code
            for node in ast.walk(ast.parse(code, mode="eval"))
        ),
    ]
    if fault := next(filter(None, faults), None):
        raise DataError(f"{what} would be misread. {fault}")


def _fault_of_operation(operation: Operation) -> str | None:
    """Operators act on sets of terms, so arithmetic outside I(...) can vanish without trace."""
    left = _products(operation.left)
    right = _products(operation.right)
    on_left: frozenset[str] = frozenset().union(*left)
    on_right: frozenset[str] = frozenset().union(*right)
    numbers = [f.text for term in operation.right for f in term if f.kind == "literal"]
    match operation.symbol:
        case "**" | "^" if numbers != ["1"] and _products(operation.result) == left:
            base = min(on_left, default="x")
            return (
                f"Outside a call, {operation.symbol!r} crosses terms and takes no power. Write the "
                f"power in I(...), as in I({base}**{numbers[0]})."
            )
        case "*" | ":" if on_left in left and on_right in right and on_left & on_right:
            base = min(on_left & on_right)
            return f"A term crossed with itself is that term. For its square, write I({base}**2)."
        case "/" if not left or not right:
            return "Outside a call, '/' nests terms. Put a division in I(...), as in I(1 / x)."
        case "-" if (absent := on_right - on_left) or (not right and numbers != ["1"]):
            return (
                f"Outside a call, '-' removes a term, and there is no {min(absent or numbers)!r} "
                "to remove. Put a subtraction in I(...), as in I(after - before)."
            )
    return None


def _products(terms: Side) -> set[frozenset[str]]:
    """The factors of each term, without its numbers."""
    products = {frozenset(f.text for f in term if f.kind != "literal") for term in terms}
    return products - {frozenset()}


def _fault_of_code(node: ast.AST, code: str) -> str | None:
    match node:
        case ast.BinOp(op=ast.BitXor()) if not all(map(_may_be_logical, (node.left, node.right))):
            return POWER_ADVICE
        case ast.Compare() if any(_is_bare_logic(n, code) for n in (node.left, *node.comparators)):
            return (
                "In Python, '&' and '|' bind before a comparison. Put each comparison in "
                "parentheses, as in I((age > 30) & (dose > 0))."
            )
        case ast.Call():
            name = ast.unparse(node.func)
            function = getattr(np, name.removeprefix("np."), None)
            # NumPy would write the result into the extra argument.
            if isinstance(function, np.ufunc) and len(node.args) > function.nin:
                return (
                    f"{name}() takes {function.nin} of the {len(node.args)} arguments given. Nest "
                    "the calls; for another base, write log(x) / log(base)."
                )
    return None


def _may_be_logical(node: ast.expr) -> bool:
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Invert)
    if isinstance(node, ast.BinOp):
        return _is_logic(node)
    return not isinstance(node, ast.Constant)


def _is_logic(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor)


def _is_bare_logic(node: ast.expr, code: str) -> bool:
    """Whether the node is an '&', '|' or '^' with no parentheses of its own."""
    if not _is_logic(node):
        return False
    lines = code.encode().splitlines()  # Offsets count bytes.
    before = b"".join([*lines[: node.lineno - 1], lines[node.lineno - 1][: node.col_offset]])
    last = (node.end_lineno or node.lineno) - 1
    after = b"".join([lines[last][node.end_col_offset :], *lines[last + 1 :]])
    return not (before.rstrip().endswith(b"(") and after.lstrip().startswith(b")"))
