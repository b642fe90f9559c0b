"""The only importer of formulaic, and all that relies on more than its documented interface.

tests/frames/test_formulaic_compat.py pins each behaviour that is assumed here.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, Literal, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Term, Token
from formulaic.transforms import TRANSFORMS, encode_contrasts
from formulaic.utils.stateful_transforms import stateful_eval

# What stateful transforms have learnt, by the code of each call.
State = dict[str, dict[str, Any]]
# The name of one column of a basis.
Field = int | str

# formulaic's own exp10(x) is x**10.
FUNCTIONS: Mapping[str, Any] = {**TRANSFORMS, "exp10": lambda x: np.power(10.0, x)}

# Strings are matched too, so that a back quote inside one is passed over.
STRING_OR_QUOTED = re.compile(
    r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | `([^`]*)` """, re.VERBOSE
)
PLACEHOLDER = re.compile(r"_quoted_\d+_")


class ParsedFactor(NamedTuple):
    text: str
    kind: Literal["literal", "lookup", "python"]


# One side of a formula: its terms, each a product of factors.
Side = list[list[ParsedFactor]]


class Operation(NamedTuple):
    """One operator of a formula, with the terms that it joins and those that it gives."""

    symbol: str
    left: Side  # Empty for a unary operator.
    right: Side
    result: Side


class Parsed(NamedTuple):
    sides: list[Side]
    left_has_operator: bool
    operations: list[Operation]  # Those on the right of '~', except sums.
    code: list[str]  # Each call as it was typed, with identifiers for back-quoted names.


class CodedFactor(NamedTuple):
    position: int
    reduced: bool  # Whether it loses a column to the terms before it.


class Product(NamedTuple):
    scale: float
    factors: tuple[CodedFactor, ...]


class Evaluated(NamedTuple):
    """The result of a factor's code, without formulaic's wrapper."""

    parts: list[Any]  # One for each column.
    fields: list[Field] | None  # None unless there may be several columns.
    spans_intercept: bool
    dropped_field: Field | None
    has_encoder: bool


class Arguments(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]


class ContrastMatrix(NamedTuple):
    names: list[str]
    by_level: np.ndarray  # (columns, levels)


def parse(text: str) -> Parsed | None:
    """A formula of one or two sides, or None if '|' divides them into parts."""
    # formulaic renames the back-quoted names in a call with np.random, and restores them by
    # replacing substrings, which garbles some. So it never sees them.
    quoted: dict[str, str] = {}
    for token in reversed(_calls(text)):
        start = token.source_start
        end = token.source_end + 1
        text = text[:start] + replace_quoted(text[start:end], quoted) + text[end:]

    def read(terms: Sequence[Term]) -> Side:
        return [[_read_factor(factor, quoted) for factor in term.factors] for term in terms]

    def operations(node: ASTNode | Token) -> Iterator[Operation]:
        pending = [node]  # No recursion: a sum of many columns is nested as deep.
        while pending:
            node = pending.pop()
            if not isinstance(node, ASTNode):
                continue
            pending += node.args
            if node.operator.symbol != "+":
                *left, right = (read(operand.to_terms()) for operand in node.args)
                result = read(node.to_terms())
                yield Operation(node.operator.symbol, left[0] if left else [], right, result)

    formula = formulaic.Formula(text)
    sides = [formula.lhs, formula.rhs] if hasattr(formula, "lhs") else [formula]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides):
        return None
    root = DefaultFormulaParser().get_ast(text)
    has_tilde = isinstance(root, ASTNode) and root.operator.symbol == "~"
    *left, right = root.args if has_tilde else [root]
    return Parsed(
        sides=[read(side) for side in sides],
        left_has_operator=any(isinstance(node, ASTNode) for node in left),
        operations=list(operations(right)),
        code=[token.token.strip() for token in _calls(text)],
    )


def _calls(text: str) -> list[Token]:
    return [token for token in tokenize(text) if token.kind is Token.Kind.PYTHON]


def _read_factor(factor: Factor, quoted: Mapping[str, str]) -> ParsedFactor:
    text = PLACEHOLDER.sub(lambda m: f"`{quoted[m[0]]}`" if m[0] in quoted else m[0], factor.expr)
    return ParsedFactor(text, factor.eval_method.value)


def replace_quoted(code: str, quoted: dict[str, str]) -> str:
    """The code with identifiers for its back-quoted names. `quoted` gains the way back."""

    def identifier(match: re.Match[str]) -> str:
        name = match[1]
        if name is None:
            return match[0]
        known = (key for key, value in quoted.items() if value == name)
        key = next(known, f"_quoted_{len(quoted)}_")
        quoted[key] = name
        return f" {key} "

    return STRING_OR_QUOTED.sub(identifier, code).strip()


def full_rank_products(
    terms: Sequence[Sequence[int | str]], spans_intercept: Sequence[bool]
) -> tuple[Product, ...]:
    """Expand terms, which list the positions of factors and literal numbers as text.

    formulaic's rules for keeping full rank see only which factors span the intercept, so two rows
    of stand-ins settle them for all data.
    """
    stand_ins = {
        f"f{i}": pd.Categorical(["a", "b"]) if spans else [0.0, 1.0]
        for i, spans in enumerate(spans_intercept)
    }
    renamed = [
        Term(
            Factor(part, eval_method="literal")
            if isinstance(part, str)
            else Factor(f"f{part}", eval_method="lookup")
            for part in term
        )
        for term in terms
    ]
    formula = formulaic.SimpleFormula(renamed, _ordering="none")
    spec = formula.get_model_matrix(pd.DataFrame(stand_ins, index=[0, 1]), context={}).model_spec
    return tuple(
        Product(
            # Not scoped.scale, which formulaic squares when it merges two products.
            prod(float(f.expr) for f in term.term.factors if f.eval_method.value == "literal"),
            tuple(CodedFactor(int(f.factor.expr[1:]), f.reduced) for f in scoped.factors),
        )
        for term in spec.structure
        for scoped in term.scoped_terms
    )


def run_code(code: str, scope: Mapping[str, Any], state: State) -> Any:
    """Stateful transforms learn into an empty `state`, and reuse a filled one."""
    return stateful_eval(code, scope, None, state, None)


def knots_of(call: str, state: State) -> np.ndarray:
    """The distinct knots, end knots included, that the call of a spline has learnt."""
    return np.unique(state[call]["knots"])


def spread_of(call: str, state: State) -> float:
    """The standard deviation of the values from which a call of poly() has learnt."""
    squared_norms = state[call]["norms2"]
    return float(np.sqrt(squared_norms[1] / squared_norms[0]))


def divisor_of(call: str, state: State) -> float:
    """What a call of center(), scale() or standardize() divides by."""
    divisor = state[call]["scale"]
    return 1.0 if divisor is None else float(divisor)


def rerun(call: str, function: str, values: np.ndarray, options: Arguments, state: State) -> Any:
    """What the call of a stateful transform gives for other values of its first argument."""
    return FUNCTIONS[function](values, *options.args, **options.kwargs, _state=state[call])


def unwrap(result: Any) -> Evaluated:
    metadata = getattr(result, "__formulaic_metadata__", None)
    result = getattr(result, "__wrapped__", result)
    fields: list[Field] | None = None
    if isinstance(result, dict | pd.DataFrame):
        fields = [field for field in result if not str(field).startswith("__")]
        parts = [result[field] for field in fields]
    elif isinstance(result, np.ndarray) and result.ndim == 2:
        parts = list(result.T)
        fields = list(getattr(metadata, "column_names", None) or range(len(parts)))
    else:
        parts = [result]
    if metadata is None:
        return Evaluated(parts, fields, False, None, False)
    has_encoder = metadata.encoder is not None
    return Evaluated(parts, fields, metadata.spans_intercept, metadata.drop_field, has_encoder)


def contrast_matrix(
    name: str, levels: list[Any], contrasts: object, reduced: bool
) -> ContrastMatrix:
    coded = encode_contrasts(
        pd.Series(levels), contrasts, levels=levels, reduced_rank=reduced, output="numpy"
    )
    metadata = coded.__formulaic_metadata__
    names = [metadata.get_format().format(name=name, field=f) for f in metadata.column_names]
    return ContrastMatrix(names, np.array(coded.__wrapped__, dtype=np.float64).T)
