"""One factor of a formula, such as `age` or `np.log(dose)`: its columns, and its value."""

import ast
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsel.errors import DataError, examples
from jaxsel.frames.column import Column
from jaxsel.frames.formulas.formulaic_compat import FUNCTIONS, State, replace_quoted, run_code
from jaxsel.frames.formulas.syntax import FROM_R, POWER_ADVICE

# Names that may stand as a value without being a column, as in C(arm, contr.sum).
NOT_COLUMNS = {"np", "contr", "Treatment", "Poly", "Sum", "Helmert", "Diff"}
NOT_COLUMNS |= {"int", "float", "str", "bool"}
ROW_WISE_CALLS = {"I", "C", "abs", "log", "log2", "log10", "exp", "exp2", "exp10"}
ROW_WISE_CALLS |= {"np.where", "Treatment"}
LOGARITHMS = {"log", "log2", "log10", "log1p"}


@dataclass(frozen=True)
class Marked:
    """What C(...) returns here. Coding waits until the levels have been checked and counted."""

    data: object
    contrasts: object = None
    levels: Iterable[object] | None = None
    spans_intercept: bool = True


class Variable(NamedTuple):
    identifier: str  # As it stands in the code.
    column: str


@dataclass(frozen=True)
class Expression:
    text: str
    code: str | None  # None for a bare column.
    identifiers: tuple[Variable, ...]
    row_wise: bool = True  # Whether a row's value is sure to depend on that row alone.
    logical: bool = False  # Whether it needs booleans as such; otherwise True + True must be 2.
    dotted: tuple[str, ...] = ()  # Each `a.b` in the code, which may be meant as one name.
    strings: frozenset[str] = frozenset()  # Those in the code: the levels that it names.

    def variables(self, available: Container[str] = ()) -> list[str]:
        names = [variable.column for variable in self.identifiers]
        if self.code is None:
            return names
        return [name for name in names if name not in NOT_COLUMNS or name in available]

    @property
    def is_plain_factor(self) -> bool:
        """Whether it is C(column), which needs no code to be run."""
        return len(self.identifiers) == 1 and self.code == f"C({self.identifiers[0].identifier})"

    @property
    def is_logged(self) -> bool:
        """Whether its value is a logarithm, or a sum or multiple of some."""
        return self.code is not None and _is_logged(ast.parse(self.code, mode="eval").body)

    def check_dotted_names(self, available: Container[str]) -> None:
        for name in self.dotted:
            if name in available:
                raise DataError(
                    f"In {self.text}, Python takes the dot in {name!r} for an attribute. Write the "
                    f"column in back quotes: `{name}`."
                )

    def scope(self, columns: Mapping[str, Column]) -> dict[str, Any]:
        """What each name in the code stands for."""
        scope = {**FUNCTIONS, "C": Marked}
        for identifier, name in self.identifiers:
            if name in columns:
                columns[name].check_readable(f"Column {name!r}")
                scope[identifier] = self._series(columns[name])
            else:
                scope[identifier] = eval(name, dict(FUNCTIONS))  # One of NOT_COLUMNS.
        return scope

    def evaluate(self, columns: Mapping[str, Column], state: State) -> Any:
        """Run the code. Stateful transforms learn into an empty `state`, and reuse a filled one."""
        scope = self.scope(columns)
        try:
            with np.errstate(all="ignore"):  # The caller refuses what is not finite.
                return run_code(self.code or self.text, scope, state)
        except Exception as error:
            raise DataError(self._failure(error, columns)) from error

    def _failure(self, error: Exception, columns: Mapping[str, Column]) -> str:
        sentences = [f"{self.text} cannot be computed: {str(error).rstrip('.')}."]
        sentences += [
            f"Column {name!r} holds text or categories, such as {examples(column.levels)}."
            for name, column in columns.items()
            if not column.is_numeric
        ]
        if isinstance(error, NameError):
            sentences.append(
                "A formula sees only the data's columns, np and formulaic's transforms."
            )
            if error.name in FROM_R:
                sentences.append(f"For R's {error.name}(), write {FROM_R[error.name]}.")
        if isinstance(error, TypeError) and "^" in self.text:
            sentences.append(POWER_ADVICE)
        return " ".join(sentences)

    def _series(self, column: Column) -> pd.Series:
        if column.kind == "boolean" and self.logical:
            return pd.Series(column.values.astype(bool))
        if column.is_numeric:
            # A copy, as the code could write to it; floats, as integers overflow in x**9.
            return pd.Series(column.values.astype(np.float64), copy=False)
        if column.kind == "category":
            levels = pd.Index(column.levels)
            return pd.Series(pd.Categorical.from_codes(column.values, levels, ordered=True))
        return pd.Series(
            np.array([*column.levels, None], dtype=object)[column.values], dtype=object
        )


def parse_expression(text: str, is_column: bool) -> Expression:
    if is_column:
        return Expression(text, None, (Variable(text, text),))
    quoted: dict[str, str] = {}
    tree = ast.parse(replace_quoted(text, quoted), mode="eval")
    nodes = list(ast.walk(tree))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    row_wise = all(_is_row_wise(node, called) for node in nodes)
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    dotted = tuple(ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute))
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    strings = frozenset(value for value in constants if isinstance(value, str))
    identifiers: dict[str, str] = {}

    def identify(name: str) -> ast.Name:
        # Columns get names of their own, so that one called `center` cannot hide center().
        return ast.Name(identifiers.setdefault(name, f"_column_{len(identifiers)}"), ast.Load())

    def as_number(node: ast.expr) -> ast.expr:
        # A product with 1 turns True into 1. Otherwise NumPy makes True + True true.
        if isinstance(node, ast.Constant | ast.List | ast.Tuple) or (
            isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
        ):
            return node
        return ast.BinOp(node, ast.Mult(), ast.Constant(1))

    class Rename(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            if node in called or node.id in bound:
                return node
            return identify(quoted.get(node.id, node.id))

        def visit_Call(self, node: ast.Call) -> ast.AST:
            match node:
                case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                    return identify(name)
            return self.generic_visit(node)

        def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
            self.generic_visit(node)
            if isinstance(node.op, ast.Add | ast.Sub):
                node.left = as_number(node.left)
                node.right = as_number(node.right)
            return node

        def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
            self.generic_visit(node)
            if isinstance(node.op, ast.USub):
                node.operand = as_number(node.operand)
            return node

    code = ast.unparse(Rename().visit(tree))
    logical = any(
        isinstance(node, ast.Invert | ast.BitAnd | ast.BitOr | ast.BitXor) for node in nodes
    )
    pairs = tuple(Variable(identifier, name) for name, identifier in identifiers.items())
    return Expression(text, code, pairs, row_wise, logical, dotted, strings)


def _is_logged(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=function, args=[first, *_]):
            name = ast.unparse(function).rpartition(".")[2]
            return name in LOGARITHMS or (name in ("I", "center", "scale") and _is_logged(first))
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() | ast.Mult(), right=right):
            return _is_logged(left) or _is_logged(right)
        case ast.BinOp(left=inner, op=ast.Div()) | ast.UnaryOp(operand=inner):
            return _is_logged(inner)
    return False


def _is_row_wise(node: ast.AST, called: list[ast.expr]) -> bool:
    if node in called:
        name = ast.unparse(node)
        is_ufunc = name.startswith("np.") and isinstance(getattr(np, name[3:], None), np.ufunc)
        return is_ufunc or name in ROW_WISE_CALLS or name.startswith("contr.")
    if isinstance(node, ast.Attribute):
        return ast.unparse(node.value) in ("np", "contr")
    return not isinstance(node, ast.Subscript | ast.MatMult | ast.comprehension)
