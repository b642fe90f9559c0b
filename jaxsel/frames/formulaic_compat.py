"""The only importer of formulaic, and all that relies on more than its documented interface.

tests/frames/test_formulaic_compat.py pins each behaviour that is assumed here.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS, encode_contrasts
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.stateful_transforms import stateful_eval

# What stateful transforms have learnt, by the code of each call.
State = dict[str, dict[str, Any]]
# The name of one column of a basis.
Field = int | str

FUNCTIONS: Mapping[str, Any] = TRANSFORMS


class ParsedFactor(NamedTuple):
    text: str
    kind: Literal["literal", "lookup", "python"]


# One side of a formula: its terms, each a product of factors.
Side = list[list[ParsedFactor]]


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


class ContrastMatrix(NamedTuple):
    names: list[str]
    by_level: np.ndarray  # (columns, levels)


def parse_sides(text: str) -> list[Side] | None:
    """The one or two sides of a formula, or None if '|' divides them into parts."""
    parsed = formulaic.Formula(text)
    sides = [parsed.lhs, parsed.rhs] if hasattr(parsed, "lhs") else [parsed]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides):
        return None
    return [
        [[ParsedFactor(f.expr, f.eval_method.value) for f in term.factors] for term in side]
        for side in sides
    ]


def replace_quoted(code: str, quoted: dict[str, str]) -> str:
    """The code with identifiers for its back-quoted names. `quoted` gains the way back."""
    return sanitize_variable_names(code, {}, quoted, template="_quoted_{}")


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
            float(scoped.scale),
            tuple(CodedFactor(int(f.factor.expr[1:]), f.reduced) for f in scoped.factors),
        )
        for term in spec.structure
        for scoped in term.scoped_terms
    )


def run_code(code: str, scope: Mapping[str, Any], state: State) -> Any:
    """Stateful transforms learn into an empty `state`, and reuse a filled one."""
    return stateful_eval(code, scope, None, state, None)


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
