"""Random terms, such as `(1 + week | id)`: taking them out of a formula's text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxsel.errors import DataError

# Quoted text is one token, so nothing in it is taken for an operator.
_TOKEN = re.compile(
    r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | `[^`]*` | \|\| | [\w.]+ | \S """, re.X
)
_NAME = re.compile(r"`[^`]*`|[\w.]+")
_AS_FACTOR = re.compile(r"\b(?:C|factor|as\.factor)\(\s*(`[^`]*`|[\w.]+)\s*\)")
_DEPTH = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


class TermText(NamedTuple):
    """`group` has the columns whose combinations are the groups; usually there is one."""

    effects: str
    group: tuple[str, ...]
    is_correlated: bool


def _bracketed(tokens: list[re.Match[str]]) -> Iterator[tuple[int, list[int], int]]:
    """The outermost parentheses that belong to no call, with the bars directly inside each."""
    depth, start, bars = 0, -1, list[int]()
    for place, token in enumerate(tokens):
        if token[0] == "(" and not depth:
            start, bars = -1 if place and _NAME.fullmatch(tokens[place - 1][0]) else place, []
        depth += _DEPTH.get(token[0], 0)
        if token[0] in ("|", "||") and depth == 1:
            bars.append(place)
        if token[0] == ")" and not depth and start >= 0 and bars:
            yield start, bars, place
        start = start if depth else -1


def _read_group(text: str, what: str) -> tuple[str, ...]:
    tokens = _TOKEN.findall(_AS_FACTOR.sub(r"\1", text))
    names, joins = tuple(each.strip("`") for each in tokens[::2]), set(tokens[1::2])
    if not (len(tokens) % 2 and all(map(_NAME.fullmatch, tokens[::2])) and joins <= set(":/+*")):
        raise DataError(
            f"{what} must name the column of groups after '|', as in (1 | site), not "
            f"{text.strip()!r}."
        )
    if joins - {":"}:
        raise several_factors(what, names, "nested" if "/" in joins else "crossed")
    return names


def several_factors(
    what: str, names: tuple[str, ...], relation: str = "crossed or nested"
) -> DataError:
    return DataError(
        f"{what} has the {relation} grouping factors {' and '.join(map(repr, names))}, but only "
        "one grouping factor is supported. Keep one, and enter another as a fixed term or, if it "
        "holds whole groups, as cluster= in .wald()."
    )


def split_random_terms(text: str, what: str) -> tuple[str, list[TermText]]:
    """The formula without its random terms, and those terms."""
    if "|" not in text:
        return text, []
    tokens, terms = list(_TOKEN.finditer(text)), []
    words = ["~", *(token[0] for token in tokens), "+"]
    for start, bars, end in reversed(list(_bracketed(tokens))):
        opening, bar, closing = tokens[start], tokens[bars[0]], tokens[end]
        term, effects = text[opening.start() : closing.end()], text[opening.end() : bar.start()]
        if words[start] not in "~+" or words[end + 2] not in "+-" or "~" in words[end + 2 :]:
            raise DataError(f"{what} must add the random term {term} to its right side, with '+'.")
        if len(bars) > 1 or not effects.strip():
            raise DataError(f"{what} has {term}, where a random term is like (1 + week | id).")
        group = _read_group(text[bar.end() : closing.start()], what)
        terms.append(TermText(effects.strip(), group, bar[0] == "|"))
        # A leading 1 is implied anyway, but a later one would undo a 0.
        kept = (
            text[: opening.start()] + "1"
            if words[start] == "~"
            else text[: tokens[start - 1].start()]
        )
        text = kept + text[closing.end() :]
    return text, terms[::-1]
