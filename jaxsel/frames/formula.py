"""Parsing formulas, and asking formulaic which columns their terms expand to."""

from dataclasses import dataclass
from functools import lru_cache

import formulaic
import pandas as pd
from formulaic.parser.types import Factor, Term

from jaxsel.errors import DataError
from jaxsel.frames.expression import Expression, parse_expression

# A multiplier, and the factors to multiply: each one's position, and whether it loses a column.
Product = tuple[float, tuple[tuple[int, bool], ...]]


@dataclass(frozen=True)
class Terms:
    """The right side. A term lists positions in `factors`, and literal numbers as text."""

    factors: tuple[Expression, ...]
    terms: tuple[tuple[int | str, ...], ...]


@dataclass(frozen=True)
class Formula:
    text: str
    argument: str
    outcome: Expression | None
    right: Terms

    @property
    def left(self) -> str | None:
        return None if self.outcome is None else self.outcome.text


def read_formula(text: str, argument: str, *, two_sided: bool | None) -> Formula:
    """Parse a formula. `two_sided` demands or forbids a left side; None allows either."""
    if not isinstance(text, str) or not text.strip():
        example = "~ arm + age" if two_sided is False else "y ~ arm + age"
        raise DataError(f"{argument} must be a formula such as {example!r}, not {text!r:.60}.")
    formula = _parse(text, argument)
    if two_sided and formula.left is None:
        raise DataError(f"{argument}={text!r} needs the outcome on the left, as in 'y ~ arm'.")
    if two_sided is False and formula.left is not None:
        raise DataError(
            f"{argument}={text!r} must have nothing on the left of '~'. Remove {formula.left!r}."
        )
    return formula


@lru_cache(maxsize=256)
def _parse(text: str, argument: str) -> Formula:
    what = f"{argument}={text!r}"
    try:
        parsed = formulaic.Formula(text)
        sides = [parsed.lhs, parsed.rhs] if hasattr(parsed, "lhs") else [parsed]
        simple = all(isinstance(side, formulaic.SimpleFormula) for side in sides)
        read = [_read_terms(side) for side in sides] if simple else []
    except Exception as error:  # The parser lets Python's own errors through.
        raise DataError(
            f"{what} cannot be read: {str(error).partition(chr(10))[0].rstrip('.')}. Name each "
            "column, with `back quotes` if it has spaces or symbols, and put arithmetic in I(...)."
        ) from error
    if not simple:
        raise DataError(
            f"{what} has parts divided by '|'. Random effects and formulas in several parts are "
            "not supported; a logical 'or' goes inside I(...)."
        )
    if len(read) == 1:
        return Formula(text, argument, None, read[0])
    left, right = read
    if left.terms != ((0,),):
        raise DataError(
            f"{what} must have one outcome on the left. Put arithmetic in I(...), as in "
            "I(after - before); for counts out of a total, use trials=."
        )
    return Formula(text, argument, left.factors[0], right)


def _read_terms(side: formulaic.SimpleFormula) -> Terms:
    positions: dict[Expression, int] = {}

    def place(factor: Factor) -> int | str:
        method = factor.eval_method.value
        if method == "literal":
            float(factor.expr)  # A quoted string is a literal too, but no multiplier.
            return str(factor.expr)
        return positions.setdefault(
            parse_expression(factor.expr, method == "lookup"), len(positions)
        )

    terms = tuple(tuple(map(place, term.factors)) for term in side)
    return Terms(tuple(positions), terms)


@lru_cache(maxsize=256)
def expand(terms: Terms, spans_intercept: tuple[bool, ...]) -> tuple[Product, ...]:
    """The products that make up the design, by formulaic's rules for keeping full rank.

    Those rules see only which factors span the intercept, so two rows of stand-ins settle them,
    once for all data.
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
        for term in terms.terms
    ]
    formula = formulaic.SimpleFormula(renamed, _ordering="none")
    spec = formula.get_model_matrix(pd.DataFrame(stand_ins, index=[0, 1]), context={}).model_spec
    return tuple(
        (float(scoped.scale), tuple((int(f.factor.expr[1:]), f.reduced) for f in scoped.factors))
        for term in spec.structure
        for scoped in term.scoped_terms
    )
