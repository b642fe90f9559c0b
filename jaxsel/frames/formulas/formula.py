"""Parsing formulas, and asking formulaic which columns their terms expand to."""

from dataclasses import dataclass
from functools import lru_cache

from jaxsel.errors import DataError
from jaxsel.frames.formulas.expression import Expression, parse_expression
from jaxsel.frames.formulas.formulaic_compat import (
    ParsedFactor,
    Product,
    Side,
    full_rank_products,
    parse,
)
from jaxsel.frames.formulas.random_terms import split_random_terms
from jaxsel.frames.formulas.syntax import advice_on_habits, check_syntax

CACHED_FORMULAS = 256  # Far more than one analysis uses; a simulation repeats the same few.


@dataclass(frozen=True)
class Terms:
    """The right side. A term lists positions in `factors`, and literal numbers as text."""

    factors: tuple[Expression, ...]
    terms: tuple[tuple[int | str, ...], ...]


@dataclass(frozen=True)
class RandomTerm:
    """`group` has the columns whose combinations are the groups."""

    effects: "Formula"
    group: tuple[str, ...]
    is_correlated: bool


@dataclass(frozen=True)
class Formula:
    text: str
    argument: str
    outcome: Expression | None
    right: Terms
    random: tuple[RandomTerm, ...] = ()

    @property
    def left(self) -> str | None:
        return None if self.outcome is None else self.outcome.text


def read_formula(
    text: str, argument: str, *, two_sided: bool | None, takes_random: bool = False
) -> Formula:
    """Parse a formula. `two_sided` demands or forbids a left side; None allows either."""
    if not isinstance(text, str) or not text.strip():
        example = "~ arm + age" if two_sided is False else "y ~ arm + age"
        raise DataError(f"{argument} must be a formula such as {example!r}, not {text!r:.60}.")
    formula = _parse(text, argument)
    if formula.random and not takes_random:
        raise DataError(
            f"{argument}={text!r} has a random term. Random effects go in the outcome formula of "
            "js.glm, js.selection or js.diggle_kenward, or in a predictor of js.custom."
        )
    if two_sided and formula.left is None:
        raise DataError(f"{argument}={text!r} needs the outcome on the left, as in 'y ~ arm'.")
    if two_sided is False and formula.left is not None:
        raise DataError(
            f"{argument}={text!r} must have nothing on the left of '~'. Remove {formula.left!r}."
        )
    return formula


@lru_cache(maxsize=CACHED_FORMULAS)
def _parse(text: str, argument: str) -> Formula:
    what = f"{argument}={text!r}"
    fixed, found = split_random_terms(text, what)
    random = tuple(RandomTerm(_parse(f"~ {each}", argument), *rest) for each, *rest in found)  # type: ignore[arg-type]
    try:
        parsed = parse(fixed)
        read = [] if parsed is None else [_read_terms(side) for side in parsed.sides]
    except Exception as error:  # The parser lets Python's own errors through.
        if advice := advice_on_habits(text):
            raise DataError(f"{what} cannot be read. {advice}") from error
        raise DataError(
            f"{what} cannot be read: {str(error).partition(chr(10))[0].rstrip('.')}. Name each "
            "column, with `back quotes` if it has spaces or symbols, and put arithmetic in I(...)."
        ) from error
    if parsed is None:
        raise DataError(
            f"{what} has parts divided by '|'. A random term goes in parentheses of its own, as in "
            "y ~ arm + (1 | site), and a logical 'or' goes inside I(...)."
        )
    check_syntax(parsed, what)
    if len(read) == 1:
        return Formula(text, argument, None, read[0], random)
    left, right = read
    if parsed.left_has_operator or left.terms != ((0,),):
        raise DataError(
            f"{what} must have one outcome on the left. Put arithmetic in I(...), as in "
            "I(after - before); for counts out of a total, use trials=."
        )
    return Formula(text, argument, left.factors[0], right, random)


def _read_terms(side: Side) -> Terms:
    positions: dict[Expression, int] = {}

    def place(factor: ParsedFactor) -> int | str:
        if factor.kind == "literal":
            float(factor.text)  # A quoted string is a literal too, but no multiplier.
            return factor.text
        expression = parse_expression(factor.text, is_column=factor.kind == "lookup")
        return positions.setdefault(expression, len(positions))

    terms = tuple(tuple(map(place, term)) for term in side)
    return Terms(tuple(positions), terms)


@lru_cache(maxsize=CACHED_FORMULAS)
def expand(terms: Terms, spans_intercept: tuple[bool, ...]) -> tuple[Product, ...]:
    """The products that make up the design, by formulaic's rules for keeping full rank."""
    return full_rank_products(terms.terms, spans_intercept)
